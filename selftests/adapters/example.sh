#!/bin/bash
# SPDX-License-Identifier: MIT
# The example that needs no framework. clients.sh runs the others.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

check "the current pool's example" same $'pushed: weights\nanother thread: scratch\npopped: scratch' \
	"$("$BERTH_BUILD/examples/adapters/current")"
finish
