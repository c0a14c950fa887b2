#!/bin/bash
# SPDX-License-Identifier: MIT
# KFD trees that no capture has, made up here from what kfd_topology.c and kfd_crat.c write.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/kfd/topo.sh"

root=$scratch/root
nodes=$root/sys/class/kfd/kfd/topology/nodes

# put FILE LINE...
put() {
	mkdir -p "${1%/*}"
	printf '%s\n' "${@:2}" >"$1"
}

# numa ID CPULIST
numa() {
	put "$root/sys/devices/system/node/node$1/cpulist" "$2"
	put "$root/sys/devices/system/node/node$1/meminfo" "Node $1 MemTotal: 1048576 kB"
}

cpu() {
	put "$nodes/$1/properties" "cpu_cores_count 4" "simd_count 0"
	put "$nodes/$1/mem_banks/0/properties" "heap_type 0" "size_in_bytes 1073741824" "width 64"
}

# gpu ID TARGET HEAP_TYPE [PROPERTY...]
gpu() {
	put "$nodes/$1/properties" "${@:4}" "cpu_cores_count 0" "simd_count 8" \
		"gfx_target_version $2" "location_id $(($1 << 8))"
	put "$nodes/$1/mem_banks/0/properties" "heap_type $3" "size_in_bytes 2147483648"
}

# link FROM INDEX TO TYPE [FLAGS]
link() {
	put "$nodes/$1/io_links/$2/properties" "type $4" "node_from $1" "node_to $3" "weight 20" \
		"flags ${5:-1}"
}

fresh() {
	rm -rf "$root"
	cpu 0
}

small_bar() {
	fresh
	gpu 1 110000 2
	link 1 0 0 2
	load --root "$root"
	is '[false,["vram-private","vram-private","lds","gds","scratch"]]' \
		'gpus | [.large_bar, [.regions[].heap]]'
	is '[]' 'grains("cpu0"; "amd0")'
	is 4 'grains("amd0"; "cpu0") | length'
}

apus() {
	fresh
	gpu 1 90402 1 "hive_id 7"
	gpu 2 90402 1 "hive_id 8"
	gpu 3 90010 1 "hive_id 9"
	gpu 4 110003 1
	link 1 0 0 11
	link 2 0 0 2
	link 3 0 0 11
	link 4 0 0 2
	load --root "$root"
	is '[true,false,false,true]' '[gpus.apu]'
	is '["coarse","extended-fine","fine"]' 'grains("cpu0"; "amd0")'
}

full_profile() {
	rm -rf "$root"
	gpu 0 90002 0 "cpu_cores_count 4"
	load --root "$root"
	is '[true,true,"cpu0"]' 'gpus | [.apu, .full_profile, .near]'
}

gfx12_grains() {
	fresh
	gpu 1 120001 1
	load --root "$root"
	is '["gfx1201",["coarse"]]' 'gpus | [.target, [.regions[] | select(.allocatable).grain]]'
}

# NUMA node 2 is KFD's node 1, and the "2" in a GPU's link must not be taken for the first GPU.
sparse_numa_ids() {
	fresh
	cpu 1
	numa 0 0-3
	numa 1 ""
	numa 2 4-7
	gpu 2 90010 1
	gpu 3 90010 1
	link 2 0 0 2
	link 3 0 2 2
	load --root "$root"
	is '["cpu0","cpu2"]' '[gpus.near]'
	is '[]' 'grains("amd1"; "amd0")'
	is '[["cpu0",null],["cpu1",null],["cpu2",20]]' \
		'[node("amd1").links[] | select(.reach[0] == "on-request") | [.to, .weight]]'
}

pci_numa_node() {
	fresh
	cpu 1
	gpu 2 90010 1
	gpu 3 90010 1
	link 2 0 0 2
	link 3 0 1 2
	put "$root/sys/bus/pci/devices/0000:02:00.0/numa_node" 1
	put "$root/sys/bus/pci/devices/0000:03:00.0/numa_node" -1
	load --root "$root"
	is '["cpu1","cpu1"]' '[gpus.near]'
}

one_way_peers() {
	fresh
	gpu 1 90010 1
	gpu 2 90010 1
	link 1 0 0 2
	link 1 1 2 2
	link 2 0 0 2
	link 2 1 1 2 17
	load --root "$root"
	is '[["coarse","extended-fine"],[]]' '[grains("amd0"; "amd1"), grains("amd1"; "amd0")]'
}

damaged() {
	fresh
	mkdir -p "$nodes/1"
	put "$nodes/2/properties" "not a number" "simd_count"
	gpu 3 90010 1 "hive_id 99999999999999999999999"
	link 3 0 18446744073709551615 2
	link 3 1 77 11
	load --root "$root"
	is '[["amd0",null,null]]' '[gpus | [.name, .near, .hive_id]]'
	is true 'any(.notes[]; contains("lack of properties: 1"))'
}

filter_is_for_this_machine() {
	fresh
	gpu 1 90010 1
	ROCR_VISIBLE_DEVICES='' load --root "$root"
	is '["amd0"]' '[gpus.name]'
}

check "a small BAR keeps the CPU out" small_bar
check "APUs are told from cards of the same target" apus
check "a node that is CPU and GPU has the full profile" full_profile
check "gfx120x has only coarse device memory" gfx12_grains
check "NUMA ids with gaps" sparse_numa_ids
check "the PCI device's NUMA node wins, if it has one" pci_numa_node
check "a link that forbids peer DMA is no path" one_way_peers
check "damaged nodes are left out" damaged
check "ROCR_VISIBLE_DEVICES does not filter a capture" filter_is_for_this_machine
finish
