#!/bin/bash
# SPDX-License-Identifier: MIT
# The model-switching example, on host memory and on each driver model.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

# switches TIER NODE [MACHINE]: TIER is where the models that may use RAM sleep.
switches() {
	local model=()

	[ $# -lt 3 ] || model=("$BERTH_BUILD/berth-model" --no-leaks "$3" --)
	"${model[@]}" "$BERTH_BUILD/examples/switch/switch" "$2" >"$scratch/said"
	same "chat woken from $1
vision woken from $1
vision already resident
embed woken from disk
chat woken from $1
72 MiB of models ran in 24 MiB" "$(tr -s ' ' <"$scratch/said" | sed 's/ weights intact.*//')"
	same 3 "$(grep -o '0x.*' "$scratch/said" | sort -u | wc -l)"
}

check "three models share a NUMA node" switches disk cpu0
check "three models share a GPU of the KFD model" switches RAM amd0 mi210x8
check "three models share a GPU of the CUDA model" switches RAM cuda0 h100x2
finish
