#!/bin/bash
# SPDX-License-Identifier: MIT
# "berth topo --root" on KFD trees captured from real machines, against their published answers.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/kfd/topo.sh"
. "$BERTH_SRC/selftests/lib/captures.sh"

load_capture() {
	unpack_capture "$1"
	load --root "$scratch/$1"
}

mi308x() {
	load_capture kfd-mi308x-cpx-32nodes
	is '[1081864880128,1082256592896]' '[cpus.memory_bytes]'
	is '{"gfx942":32}' '[gpus.target] | tally'
	is '{"51522830336":8,"51539607552":24}' '[gpus.memory_bytes] | tally'
	is '[4,4,4,4,4,4,4,4]' '[gpus] | group_by(.unique_id) | map(length)'
	is '[1,1,1,1,1,1,1,1]' '[gpus] | group_by(.unique_id) | map(map(.pci) | unique | length)'
	is '["0000","0001"]' '[gpus.pci[:4]] | unique'
	is '["2095653680343411291"]' '[gpus.hive_id] | unique'
	is '[[true,false,null]]' '[gpus | [.large_bar, .apu, .product]] | unique'
	is '[["cpu0"],["cpu1"]]' '[gpus.near] | [.[:16], .[16:]] | map(unique)'
	is '{"cpu/21":2,"pcie/20":64,"pcie/41":64,"xgmi/13":96,"xgmi/41":896}' links
}

mi210() {
	load_capture kfd-mi210-8gpu-2hives
	is '["cpu0","cpu1"]' '[cpus.name]'
	is '{"gfx90a":8}' '[gpus.target] | tally'
	is '[null]' '[.nodes[].memory_bytes, gpus.driver_id] | unique'
	is '[["cpu0"],["cpu1"]]' '[gpus.near] | [.[:4], .[4:]] | map(unique)'
	is '[1,1,2]' '[gpus.hive_id] | [.[:4], .[4:], .] | map(unique | length)'
	is false '[gpus.pci] | . == sort'
	is '{"cpu/32":2,"pcie/20":16,"pcie/52":16,"pcie/72":32,"xgmi/15":24}' links
	is '["coarse","extended-fine","fine"]' 'grains("amd3"; "amd0")'
	is '["coarse","extended-fine"]' 'grains("amd4"; "amd0")'
	is '["coarse","extended-fine"]' 'grains("cpu0"; "amd0")'
}

vega10() {
	load_capture kfd-vega10-old-kernel
	is '[["cpu0",67155521536],["amd0",17163091968]]' '[.nodes[] | [.name, .memory_bytes]]'
	is '[13261,true,"cpu0",null,null]' 'gpus | [.driver_id, .large_bar, .near, .target, .hive_id]'
	is '{"pcie/20":2}' links
}

radeons() {
	load_capture kfd-radeon-mixed-3gpu
	is '[33453576192,17163091968,8573157376,8573157376]' '[.nodes[].memory_bytes]'
	is '["gfx906","gfx1102","gfx1032"]' '[gpus.target]'
	is '[51887,null,50463]' '[gpus.driver_id]'
	is '[[true,null,"cpu0"]]' '[gpus | [.large_bar, .hive_id, .near]] | unique'
	is 2 '[gpus | select(.unique_id == null)] | length'
	is '{"pcie/20":6,"pcie/40":6}' links
}

for machine in mi308x mi210 vega10 radeons; do
	with_captures "$machine" "$machine"
done
finish
