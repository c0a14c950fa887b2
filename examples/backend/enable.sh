#!/bin/sh
# SPDX-License-Identifier: MIT
# Adds this back end to the tree in the current folder. Any new back end needs these three lines.
set -e

sed -i '/^enum berth_node_kind {/,/^};/s/^};/\tBERTH_KIND_MEMFD,\n&/' uapi/berth.h
sed -i 's/^\t.* A new kind goes above this line.*/\tX(MEMFD, memfd, arg) \\\n&/' lib/driver/kinds.h
# It comes before the selftests, which need to know its family.
sed -i '1i subdir-y += examples/backend' Kbuild
