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

# topo MACHINE FILTER: what jq makes of the machine's GPUs.
topo() {
	"$BERTH_BUILD/berth-model" "$1" -- "$BERTH_BUILD/berth" topo --json |
		jq -c "[.nodes[] | select(.name | startswith(\"amd\"))] | $2"
}

partitions_have_their_devices_address() {
	same '[4,["0000:13:00.0","0000:23:00.0"]]' \
		"$(topo mi300x-dpx '[(map(.unique_id) | unique | length), (map(.pci) | unique)]')"
}

a_carve_out_is_not_host_memory() {
	same false "$(topo strix-halo '.[0] | tojson | test("\"apu\"(:true|[],])")')"
	same true "$(topo mi300a '.[0] | tojson | test("\"apu\"(:true|[],])")')"
	on "regions versions" strix-halo
}

for target in 90000 90008 90402 100100 110000 120001; do
	check "SDMA on target $target" generation "$target"
done
check "copies are refused before gfx9" refused 80003 "knows the SDMA packets of gfx9"
check "copies are refused after gfx120x" refused 120500 "knows the SDMA packets of gfx9"
check "copies are refused on gfx1013" refused 100103 "no SDMA queues for programs"
check "a small BAR" on "regions residency sdma dmabuf threads engines" radeon-small-bar
check "two hives without PCIe peer access" on "residency" --set no_p2p=1 mi210x8
check "an APU" on "regions residency versions" mi300a
check "partitions" on "devices" mi300x-cpx
check "partitions with their own ids" partitions_have_their_devices_address
check "an APU with a carve-out" a_carve_out_is_not_host_memory
check "the packets of gfx12" on "engines" radeon-mixed
check "XNACK" on "svm hazards" --set xnack=1 mi210x8
check "Linux 6.1" on "versions engines" --driver 1.11 mi210x8
check "Linux 6.4" on "versions dmabuf hazards" --driver 1.12 mi210x8
check "Linux 6.9" on "versions" --driver 1.15 mi210x8
finish
