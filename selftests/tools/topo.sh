#!/bin/bash
# SPDX-License-Identifier: MIT
# berth topo: tables, JSON and pictures.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
# shellcheck source=selftests/tools/machines.sh
. "$BERTH_SRC/selftests/tools/machines.sh"

small_machine small

this_machine() {
	berth topo --json | holds '.root == null and (.nodes[0].name | startswith("cpu")) and
		([.nodes[].memory_bytes] | add) > 0'
}
check "this machine" this_machine

json() {
	berth topo --root small --json >topo.json
	holds '[.nodes[] | [.name, .memory_bytes, .near, .target]] == [
		["cpu0", 8589934592, "cpu0", null], ["cpu1", 8589934592, "cpu1", null],
		["amd0", 68719476736, "cpu0", "gfx90a"], ["amd1", 68719476736, "cpu0", "gfx90a"],
		["amd2", 68719476736, "cpu1", "gfx90a"]]' topo.json
	holds '.nodes[1] | .cpus == "4-7" and .allowed and .bandwidth == 90000 and
		has("latency") and .latency == null' topo.json
	holds '.nodes[2] | .hive_id == "9007199254740993" and .pci == "0000:02:00.0" and .large_bar and
		(.regions[0] | .heap == "vram-public" and .grain == "coarse" and .allocatable)' topo.json
	holds '.nodes[2].links | (.[3] | [.to, .type, .weight, .reach[0]]) ==
		["amd1", "xgmi", 15, "on-request"] and .[4].reach[0] == "never"' topo.json
}
check "JSON has nodes, regions and links" json

# row TEXT: some row of the tables begins so, blanks aside.
row() {
	tr -s ' ' <table | sed 's/^ //; s/^/^/' >rows
	has "^$1" rows
}

tables() {
	berth topo --root small >table
	row "cpu1 8 GiB 4 GiB - 4-7"
	row "amd2 64 GiB - cpu1 - gfx90a 0000:04:00.0"
	row "amd0-1 vram-public 64 GiB 4 KiB device coarse, extended-fine, fine"
	row "amd2 vram-public 64 GiB"
	grep -E 'xgmi .* 15 .* on-request +amd0-1$' table
	same "" "$(grep ' $' table)"
}
check "tables, in which nodes that are alike share rows" tables

many_gpus() {
	berth-model mi300x-cpx -- berth topo >table
	row "amd63 "
	[ "$(wc -l <table)" -lt 150 ]
	berth-model mi300x-cpx -- berth topo --svg topo.svg >out
	same "" "$(cat out)"
	# On its tile and on both axes.
	same $((3 * 64)) "$(xmllint --xpath 'count(//*[local-name()="text"][starts-with(., "amd")])' topo.svg)"
	same $((64 * 63)) "$(grep -c '<title>amd[0-9]* to amd[0-9]*: xgmi' topo.svg)"
	[ "$(xmllint --xpath 'string(/*/@width)' topo.svg)" -le 1400 ]
}
check "64 GPUs make a short table and a picture that fits a screen" many_gpus

nvidia() {
	on cuda berth topo --json | holds '[.nodes[] | select(.target == "sm_90") | .name] == ["cuda0", "cuda1"]'
	# The CPU cannot map their memory: a mark for each, and one in the key.
	same 3 "$(on cuda berth topo --svg - | grep -c '>×')"
}
check "NVIDIA GPUs" nvidia

odd_names() {
	cp -r small "$odd_name"
	printf '%s' "$odd_name" >"$odd_name/sys/class/kfd/kfd/topology/nodes/2/name"
	berth topo --root "$odd_name" --json --svg topo.svg >topo.json
	same "$odd_parsed" "$(jq -r .root topo.json)"
	xmllint --xpath 'string(/*/*[1])' topo.svg >title
	has "$odd_shown: 2 NUMA nodes, 3 GPUs" title
	berth topo --root "$odd_name" >table
	same "" "$(cat table topo.json topo.svg | iconv -f UTF-8 -t UTF-8 | grep $'\e' || true)"
}
check "names stay text" odd_names

captures() {
	local archive root
	for archive in "$BERTH_SHARED"/topologies/*.tar.xz; do
		root=$(basename "$archive" .tar.xz)
		tar -xf "$archive"
		berth topo --root "$root" >table
		berth topo --root "$root" --svg topo.svg --json | jq -r '.nodes[].name' >names
		same "$(cat names)" "$(sed '1d; /^$/,$d; s/ .*//' table)"
		same "$(sort names)" "$(xmllint --xpath '//*[@font-weight]/text()' topo.svg |
			grep -Ex '(cpu|amd)[0-9]+' | sort)"
	done
}
# shellcheck disable=SC2016
check_if "no captures in the shared folder" '[ -d "$BERTH_SHARED/topologies" ]' \
	"the three forms show the same nodes of each captured machine" captures

check "a root that is not there" fails 1 nowhere berth topo --root nowhere
check "a picture that cannot be written" fails 1 "cannot write /dev/full" berth topo --svg /dev/full

finish
