#!/bin/bash
# SPDX-License-Identifier: MIT
# Real traces with gigabytes evicted, and at other scales than the recorded one.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

# evicted TRACE NODE TIER
evicted() {
	BERTH_SPILL_DIR=. on "$2" berth replay "$1" --node "$2" --verify --evict-every 500 --tier "$3" >out
	has "evictions  4, " out
	has "all intact" out
}
with_trace somas-resnet50 "cpu0: verified across evictions to RAM" evicted cpu0 host
with_trace somas-resnet50 "amd0: verified across evictions to disk" evicted amd0 disk

# The allocator's defaults must not depend on the very sizes that were recorded.
fits_scaled() {
	awk -F, -v OFS=, -v percent="$2" '$1 == "alloc" { $3 = sprintf("%.0f", $3 * percent / 100) } 1' \
		"$1" >scaled.csv
	fits scaled.csv amd0
}
for name in $large_traces; do
	for percent in 75 90 110 150 250; do
		with_trace "$name" "fits with its sizes at $percent%" fits_scaled $percent
	done
done

finish
