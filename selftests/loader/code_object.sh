#!/bin/bash
# SPDX-License-Identifier: MIT
# The loader example with a real code object on the KFD model, and ROCr's loader beside it.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

# rocr_loader MACHINE ARGUMENTS...
rocr_loader() {
	"$BERTH_BUILD/berth-model" "$1" -- "$scratch/rocr_loader" "${@:2}"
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
		compile gfx90a -fvisibility="$visibility"
		load || { cat "$scratch/log" && false; }
		read -r _ address size < <(grep '^loaded' "$scratch/log")
		same "$size bytes agree, with $(readelf -r "$scratch/kernels.co" | grep -c R_AMDGPU) relocations" \
			"$(rocr_loader mi210x8 image "$scratch/kernels.co" "$scratch/image" "$address")"
	done
}

# Every processor that ROCr names, with every choice of features.
same_isas() {
	local machine processor names=()
	build_rocr_loader "$1"
	while read -r processor; do
		names+=("amdgcn-amd-amdhsa--$processor"{,:sramecc+,:sramecc-}{,:xnack+,:xnack-})
	done < <(grep -aoE 'gfx([0-9a-f]{3,4}|[0-9-]+generic)\b' "$1/lib/libhsa-runtime64.so" | sort -u)
	for machine in mi210x8 mi300a radeon-small-bar radeon-mixed; do
		rocr_loader "$machine" isa "${names[@]}" >"$scratch/isas"
		[ "$(grep -c ^known "$scratch/isas")" -gt 100 ]
		grep ^supported "$scratch/isas"
	done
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
with /usr "VRAM holds what the system's ROCr sends there" same_image
with "$BERTH_CLIENTS/rocm" "VRAM holds what ROCr 6.3.3 sends there" same_image
with "$BERTH_CLIENTS/rocm" "ROCr 6.3.3 knows and supports the same ISAs" same_isas
finish
