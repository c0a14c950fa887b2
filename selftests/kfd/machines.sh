#!/bin/bash
# SPDX-License-Identifier: MIT
# This folder's programs where a GPU's generation, its links or the driver's version matter most.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/kfd/on.sh"

# generation TARGET: the tests in which its packets differ.
generation() {
	"$BERTH_BUILD/berth-model" --no-leaks --set "gfx=$1" radeon-small-bar -- \
		"$BERTH_BUILD/selftests/kfd/sdma" -t every_offset_and_length_leaves_the_neighbours_alone \
		-t long_transfers_take_several_packets -t the_ring_wraps
}

# refused TARGET WORDS
refused() {
	printf 'op,id,size\nalloc,1,4096\nfree,1,4096\n' >"$scratch/trace.csv"
	"$BERTH_BUILD/berth-model" --set "gfx=$1" radeon-small-bar -- "$BERTH_BUILD/berth" replay \
		"$scratch/trace.csv" --node amd0 --verify 2>"$scratch/error" && return 1
	grep "$2" "$scratch/error"
}

for target in 90000 90008 90402 100100 110000 120001; do
	check "SDMA on target $target" generation "$target"
done
check "copies are refused before gfx9" refused 80003 "knows the SDMA packets of gfx9"
check "copies are refused after gfx120x" refused 120500 "knows the SDMA packets of gfx9"
check "a small BAR" on "regions residency sdma dmabuf threads" radeon-small-bar
check "two hives without PCIe peer access" on "residency" --set no_p2p=1 mi210x8
check "an APU" on "regions residency versions" mi300a
check "partitions" on "devices" mi300x-cpx
check "XNACK" on "svm" --set xnack=1 mi210x8
check "Linux 6.1" on "versions" --driver 1.11 mi210x8
check "Linux 6.4" on "versions dmabuf" --driver 1.12 mi210x8
check "Linux 6.9" on "versions" --driver 1.15 mi210x8
finish
