#!/bin/bash
# SPDX-License-Identifier: MIT
# One binary with no driver, with the toolkit's stub, and with each generation of drivers.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

model=$BERTH_BUILD/berth-model
printf '%s\n' op,id,size,stream alloc,1,3000000,0 alloc,2,100,1 free,1,3000000,0 free,2,100,1 \
	>"$scratch/trace.csv"

# replay NODE LAUNCHER...
replay() {
	"${@:2}" "$BERTH_BUILD/berth" replay "$scratch/trace.csv" --verify --evict-every 2 --node "$1"
}

# refused NODE WORDS LAUNCHER...: and host memory works all the same.
refused() {
	local status=0

	replay "$1" "${@:3}" 2>"$scratch/error" || status=$?
	cat "$scratch/error"
	same 1 "$status"
	grep -q "$2" "$scratch/error"
	replay cpu0 "${@:3}"
}

# A later version would give some of these names to functions with other parameters.
asks_for_each_symbol_at_its_own_version() {
	replay cuda0 "$model" --no-leaks --driver "$1" --log "$scratch/log" h100x2 --
	same "$(sed -n 's/^\tX(\([A-Za-z0-9]*\), \([0-9]*\),.*/cu\1 \2/p' "$BERTH_SRC/cuda/calls.h" |
		awk -v newest="$2" '$2 <= newest')" \
		"$(sed -n 's/^cuGetProcAddress //p' "$scratch/log")"
	grep -x 'cuGetProcAddress cuCtxSynchronize 2000' "$scratch/log"
}

a_leak_is_reported() {
	local status=0

	"$model" --no-leaks --fail 40+ h100x2 -- "$BERTH_BUILD/berth" replay "$scratch/trace.csv" \
		--verify --node cuda0 >/dev/null 2>"$scratch/error" || status=$?
	cat "$scratch/error"
	same 1 "$status"
	grep -q '^berth-model: .*leak' "$scratch/error"
}

if PATH=$PATH:/sbin ldconfig -p | grep -F libcuda.so.1 >/dev/null; then
	skip "no driver" "this machine has a CUDA driver"
else
	check "no driver" refused cuda0 "no CUDA driver" env -u LD_LIBRARY_PATH
fi
stub=${CUDA_HOME:-/usr/local/cuda}/lib64/stubs/libcuda.so
if [ -e "$stub" ]; then
	ln -s "$stub" "$scratch/libcuda.so.1"
	check "the toolkit's stub library" refused cuda0 "stub library" env LD_LIBRARY_PATH="$scratch"
else
	skip "the toolkit's stub library" "no CUDA toolkit stub library"
fi
check "a driver that is too old" refused cuda0 "11.8 or later" "$model" --driver 11.4 h100x2 --
check "a HIP runtime that is too old" refused hip0 "use ROCm 6." "$model" --driver 6.0 hipx2 --
check "a HIP runtime that never frees memory" refused hip0 "cannot be evicted" "$model" --driver 6.4 hipx2 --
check "driver 11.8" asks_for_each_symbol_at_its_own_version 11.8 11080
check "driver 12.2" asks_for_each_symbol_at_its_own_version 12.2 12020
check "driver 13.0" asks_for_each_symbol_at_its_own_version 13.0 13000
check "green contexts on driver 12.9" "$model" --no-leaks --driver 12.9 h100x1 -- \
	"$BERTH_BUILD/selftests/cuda/green"
check "the model reports what a dead driver leaves" a_leak_is_reported
finish
