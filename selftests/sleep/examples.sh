#!/bin/bash
# SPDX-License-Identifier: MIT
# The examples of sleeping, on host memory and on the driver models. Each checks its own bytes.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

model=("$BERTH_BUILD/berth-model" --no-leaks)
weights=$BERTH_BUILD/examples/weights/weights
cache=$BERTH_BUILD/examples/kv-cache/kv-cache

sleeps_for_free() {
	"$@" >"$scratch/out"
	grep "^asleep: 0 MiB held, 0 bytes copied, 0 bytes written" "$scratch/out"
	same 8 "$(grep -c '^layer . is intact' "$scratch/out")"
}

grows_in_place() {
	"$@" >"$scratch/out"
	same "100:2 1000:16 200:4 600:10 1024:16 0:0" \
		"$(awk '/ tokens in / { print $1 ":" $4 }' "$scratch/out" | xargs)"
	same 1 "$(awk '/ tokens in / { print $NF }' "$scratch/out" | sort -u | wc -l)"
	grep "^asleep: 0 MiB held, 10 MiB saved" "$scratch/out"
	grep "^the limit allows no more" "$scratch/out"
}

# fails_with WORDS COMMAND...
fails_with() {
	local status=0
	"${@:2}" 2>"$scratch/err" || status=$?
	same 1 "$status"
	grep "$1" "$scratch/err"
}

check "weights on host memory" sleeps_for_free "$weights"
check "weights on the KFD model" sleeps_for_free "${model[@]}" mi210x8 -- "$weights" amd0
check "weights on the CUDA model" sleeps_for_free "${model[@]}" h100x2 -- "$weights" cuda1
check "weights on the HIP model" sleeps_for_free "${model[@]}" hipx2 -- "$weights" hip0
check "a KV cache on host memory" grows_in_place "$cache"
check "a KV cache on the KFD model" grows_in_place "${model[@]}" mi210x8 -- "$cache" amd0
check "a KV cache on an old KFD" grows_in_place "${model[@]}" --driver 1.11 mi210x8 -- "$cache" amd0
check "a KV cache on the CUDA model" grows_in_place "${model[@]}" h100x2 -- "$cache" cuda1
check "HIP's pools have no sparse blocks" \
	fails_with BERTH_CAP_SPARSE "$BERTH_BUILD/berth-model" hipx2 -- "$cache" hip0
finish
