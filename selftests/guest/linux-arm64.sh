#!/bin/sh
# SPDX-License-Identifier: MIT
exec "$(dirname "$(readlink -f "$0")")/../../scripts/guest" --machine arm64
