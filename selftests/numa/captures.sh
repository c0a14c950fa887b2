#!/bin/bash
# SPDX-License-Identifier: MIT
# "berth topo --root" on captured NUMA machines, whole and damaged.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/lib/captures.sh"

nodes=sys/devices/system/node

# load ROOT: leaves its topology for is().
load() {
	"$BERTH_BUILD/berth" topo --root "$1" --json >"$scratch/json"
}

# is EXPECTED FILTER
is() {
	same "$1" "$(jq -cr 'def node($id): .nodes[] | select(.name == "cpu\($id)");
		def ids(test): [.nodes[] | select(test) | .name[3:] | tonumber];
		def kib: [.nodes[].memory_bytes] | add / 1024;
		def distance($from; $to): node($from).links[] | select(.to == "cpu\($to)").weight;
		def noted($words): any(.notes[]; contains($words)); '"$2" "$scratch/json")"
}

sparse-ids() {
	is '[0,1,2,33,34,45,72,73]' 'ids(true)'
	is 100661148 kib
	is '[5]' '[.nodes[].cpus | split("-") | map(tonumber) | .[1] - .[0]] | unique'
	is 10 'distance(73; 73)'
	is "$(cut -d ' ' -f 4 "$1/$nodes/node72/distance")" 'distance(72; 33)'
	is true 'noted("has_cpu")'
}

memoryless() {
	is 11 '.nodes | length'
	is 1951314696 kib
	is '[0,1,2,3,4]' 'ids(.memory_bytes == 0)'
	is '[0,1,2,3]' 'ids(.cpus != "")'
	is '[5,6,7,8,9,10]' 'ids(.allowed)'
	is '["cpu5","cpu8","cpu6","cpu9","cpu7"]' '[.nodes[:5][].near]'
	is '[131072,26,78644,77]' '[node(5, 7) | .bandwidth, .latency]'
}

memory-tiers() {
	is '[0,1,2,4,6,8,9]' 'ids(.allowed)'
	is 6236076 kib
	is '[0,1,2]' 'ids(.cpus != "")'
	is '[1000,1000,10000,10000,100,100,100]' '[.nodes[].bandwidth]'
	is '[null]' '[.nodes[].latency] | unique'
}

cpuset-v1() {
	is 8 '.nodes | length'
	is 67106960 kib
	is '[1,2,3,4]' 'ids(.allowed)'
	is 5 'node(2).cpus'
}

cgroup2() {
	is 8 '.nodes | length'
	is 134215596 kib
	is '[0,1,2,3,4,5]' 'ids(.allowed)'
}

64-nodes() {
	is true 'ids(.allowed) == [range(64)]'
	is 516912176 kib
	is true '[.nodes[].cpus] == [range(0; 256; 4) | "\(.)-\(. + 3)"]'
}

absent() {
	is '[["cpu0",null,"0-1"]]' '[.nodes[] | [.name, .memory_bytes, .cpus]]'
	is true 'noted("no NUMA nodes")'
}

capture() {
	unpack_capture "numa-$1"
	load "$scratch/numa-$1"
	"$1" "$scratch/numa-$1"
}

# A machine of nodes 1 and 3, so without node 0. The current folder is then its node folder.
invent() {
	rm -rf "$scratch/root"
	mkdir -p "$scratch/root/$nodes"/node{1,3}
	cd "$scratch/root/$nodes" || return
	echo 1,3 | tee online has_memory has_cpu >/dev/null
	for id in 1 3; do
		printf 'Node %d MemTotal: 4096 kB\nNode %d MemFree: 1024 kB\n' "$id" "$id" >"node$id/meminfo"
		echo "$id" >"node$id/cpulist"
		echo $((1 << id)) >"node$id/cpumap"
	done
	echo 10 17 >node1/distance
	echo 17 10 >node3/distance
}

without_node_0() {
	invent
	load "$scratch/root"
	is '[[1,3],8192,17,[]]' '[ids(.allowed), kib, distance(1; 3), .notes]'
}

contradictions() {
	invent
	echo 0-3 >online
	echo 10 17 20 >node1/distance
	echo 'Node 3 MemTotal: 8 kB Node 3 MemFree: 9 kB' >node3/meminfo
	echo 7 >node3/cpulist
	mkdir node5000
	load "$scratch/root"
	is '[[1,3],null,null,"3"]' '[ids(true), distance(1; 3), (node(3) | .free_bytes, .cpus)]'
	is '[true]' '[noted("online", "distance", "more memory free", "cpulist", "node5000")] | unique'
}

bare_folders() {
	invent
	find . -type f -delete
	load "$scratch/root"
	is '[null]' '[.nodes[] | .memory_bytes, .cpus, .links[].weight] | unique'
	is true 'noted("meminfo")'
}

nonsense() {
	local text file

	invent
	for text in '' -1 0-99999 18446744073709551616 'MemTotal: 18446744073709551615 kB' \
		"$(printf 'ffffffff,%.0s' {1..300})f"; do
		for file in online has_* node1/*; do
			echo "$text" >"$file"
		done
		load "$scratch/root"
		is '[[1,3],null,4194304]' '[ids(true), .nodes[].memory_bytes]'
	done
}

for name in sparse-ids memoryless memory-tiers cpuset-v1 cgroup2 64-nodes absent; do
	with_captures "capture $name" capture "$name"
done
check "a machine without node 0" without_node_0
check "files that contradict each other are named" contradictions
check "absent files give nulls" bare_folders
check "nonsense in every file gives nulls" nonsense
finish
