#!/bin/bash
# SPDX-License-Identifier: MIT
# The KV cache example, on host memory and on the driver models.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

example=$BERTH_BUILD/examples/kv-cache/kv-cache
model=("$BERTH_BUILD/berth-model" --no-leaks)

# The example checks every token's bytes itself.
grows_in_place() {
	"$@" >"$scratch/out"
	same "100:2 1000:16 200:4 600:10 0:0" "$(awk '{ print $1 ":" $4 }' "$scratch/out" | xargs)"
	same 1 "$(awk '{ print $NF }' "$scratch/out" | sort -u | wc -l)"
}

# fails_with WORDS COMMAND...
fails_with() {
	local status=0
	"${@:2}" 2>"$scratch/err" || status=$?
	same 1 "$status"
	grep "$1" "$scratch/err"
}

check "host memory" grows_in_place "$example"
check "KFD model" grows_in_place "${model[@]}" mi210x8 -- "$example" amd0
check "CUDA model" grows_in_place "${model[@]}" h100x2 -- "$example" cuda1
check "HIP model" grows_in_place "${model[@]}" hipx2 -- "$example" hip0
check "an old KFD names the kernel needed" \
	fails_with "Linux 6" "$BERTH_BUILD/berth-model" --driver 1.11 mi210x8 -- "$example" amd0
finish
