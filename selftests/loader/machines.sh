#!/bin/bash
# SPDX-License-Identifier: MIT
# Segments under HSA's full profile, which no built-in machine has, and the sampler example.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

# A Raven APU, whose CPU and GPU are one node.
full_profile() {
	local node=$scratch/root/sys/class/kfd/kfd/topology/nodes/0
	local on_model=("$BERTH_BUILD/berth-model" --no-leaks "$scratch/root" --)
	mkdir -p "$node/mem_banks/0"
	printf '%s\n' "cpu_cores_count 4" "simd_count 44" "gfx_target_version 90002" \
		"num_sdma_engines 1" "num_sdma_queues_per_engine 2" "location_id 256" >"$node/properties"
	printf '%s\n' "heap_type 0" "size_in_bytes 4294967296" >"$node/mem_banks/0/properties"
	"${on_model[@]}" "$BERTH_BUILD/berth" topo --json | jq -e '.nodes[] | select(.name == "amd0").full_profile'
	"${on_model[@]}" "$BERTH_BUILD/selftests/loader/segment" -v amd >"$scratch/results"
	grep '^# Totals: .* fail:0 .* skip:0' "$scratch/results"
}

sampler_example() {
	"$BERTH_BUILD/berth-model" --no-leaks mi210x8 -- "$BERTH_BUILD/examples/loader/images" amd0 |
		tee "$scratch/said"
	grep -x 'the segment holds sampler 1' "$scratch/said"
	grep 'no image operations' "$scratch/said"
}

check "under the full profile every segment is host memory" full_profile
check "the sampler example" sampler_example
finish
