#!/bin/bash
# SPDX-License-Identifier: MIT
# The loader example with a real code object on the KFD model, and ROCr's loader beside it.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

on_model() {
	"$BERTH_BUILD/berth-model" mi210x8 -- "$@"
}

# compile TARGET FLAGS...
compile() {
	clang -target amdgcn-amd-amdhsa -mcpu="$1" -nogpulib -cl-std=CL2.0 -O2 "${@:2}" \
		"$BERTH_SRC/examples/loader/kernels.cl" -o "$scratch/kernels.co"
}

load() {
	"$BERTH_BUILD/berth-model" --no-leaks mi210x8 -- "$BERTH_BUILD/examples/loader/load" \
		"$scratch/kernels.co" amd0 "$scratch/image" >"$scratch/log" 2>&1
}

loads() {
	compile gfx90a:xnack-
	load || { cat "$scratch/log" && false; }
	grep -x 'isa amdgcn-amd-amdhsa--gfx90a:xnack-' "$scratch/log"
	same "$(sed -n 's/^loaded //p' "$scratch/log")" "$(sed -n 's/^invalidate //p' "$scratch/log")"
}

# refuses TARGET WORDS
refuses() {
	compile "$1"
	load && return 1
	grep -F "$2" "$scratch/log"
}

# build_rocr_loader PREFIX
build_rocr_loader() {
	local flags=()
	[ "$1" = /usr ] || flags=(-isystem "$1/include" -L"$1/lib" "-Wl,-rpath,$1/lib")
	cc -Wall -Werror -I"$BERTH_SRC/uapi" "${flags[@]}" -o "$scratch/rocr_loader" \
		"$BERTH_SRC/selftests/loader/rocr_loader.c" -lhsa-runtime64 \
		-L"$BERTH_BUILD" -lberth -Wl,-rpath,"$BERTH_BUILD"
}

# Hidden symbols give relative relocations, and visible ones absolute.
same_image() {
	local visibility address size
	build_rocr_loader "$1"
	for visibility in hidden default; do
		compile gfx90a -fvisibility=$visibility
		load || { cat "$scratch/log" && false; }
		read -r _ address size < <(grep '^loaded' "$scratch/log")
		same "$size bytes agree, with $(readelf -r "$scratch/kernels.co" | grep -c R_AMDGPU) relocations" \
			"$(on_model "$scratch/rocr_loader" image "$scratch/kernels.co" "$scratch/image" "$address")"
	done
}

# Every processor that ROCr names, with every choice of features.
same_isas() {
	local processor names=()
	build_rocr_loader "$1"
	for processor in $(grep -aoE 'gfx[0-9a-f]{3,4}\b' "$1/lib/libhsa-runtime64.so" | sort -u); do
		names+=("amdgcn-amd-amdhsa--$processor"{,:sramecc+,:sramecc-}{,:xnack+,:xnack-})
	done
	on_model "$scratch/rocr_loader" isa "${names[@]}" >"$scratch/isas"
	[ "$(grep -c ^known "$scratch/isas")" -gt 100 ]
	same 4 "$(grep -c ^supported "$scratch/isas")"
}

# with PREFIX NAME COMMAND
with() {
	if [ -f "$1/include/hsa/hsa.h" ]; then
		check "$2" "$3" "$1"
	else
		skip "$2" "that ROCr is not installed"
	fi
}

if ! command -v clang >/dev/null || ! command -v ld.lld >/dev/null; then
	skip "a code object loads" "clang and lld are not installed"
	finish
fi
check "a code object loads, and its range is invalidated" loads
check "code for another processor is refused" refuses gfx908 "amd0 is gfx90a"
check "code that needs xnack is refused" refuses gfx90a:xnack+ "needs xnack+"
with /usr "VRAM holds what the system's ROCr puts there" same_image
with "$BERTH_CLIENTS/rocm" "VRAM holds what ROCr 6.3.3 puts there" same_image
with "$BERTH_CLIENTS/rocm" "ROCr 6.3.3 knows and supports the same ISAs" same_isas
finish
