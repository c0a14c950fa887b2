#!/bin/bash
# SPDX-License-Identifier: MIT
# The adapters under the real oneDNN, UMF, OpenCL and SYCL, and their examples.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

examples=$BERTH_SRC/examples/adapters
here=$BERTH_SRC/selftests/adapters
export POCL_CACHE_DIR=$scratch/pocl

# build COMPILER CLIENT OUTPUT ARGUMENTS...
build() {
	local compiler=$1 client=$BERTH_CLIENTS/$2 output=$scratch/$3
	shift 3
	"$compiler" -O1 -Wall -Werror -D_GNU_SOURCE -pthread -I"$BERTH_SRC" -I"$BERTH_SRC/uapi" \
		-isystem "$client/include" -o "$output" "$@" -L"$BERTH_BUILD" -lberth \
		-L"$client/lib" -Wl,-rpath,"$BERTH_BUILD:$client/lib",--disable-new-dtags
}

# with CLIENT NAME COMMAND...
with() {
	if [ -d "$BERTH_CLIENTS/$1/include" ]; then
		check "${@:2}"
	else
		skip "$2" "$1 is not installed in BERTH_CLIENTS"
	fi
}

onednn_partition() {
	build c++ onednn onednn "$examples/onednn.cpp" -ldnnl
	"$scratch/onednn" | tee "$scratch/figures"
	# The scores, 384 by 384 floats, are in scratch memory.
	[ "$(sed -n 's/^peak_live //p' "$scratch/figures")" -ge $((384 * 384 * 4)) ]
	grep -x 'held 0' "$scratch/figures"
}

onednn_budget() {
	local status=0
	"$scratch/onednn" 65536 2>"$scratch/said" || status=$?
	same 1 "$status"
	grep 'pool "scratch".*limit of 64 KiB' "$scratch/said"
}

umf_example() {
	build cc umf umf-example "$examples/umf.c" -lumf
	same "still here" "$("$scratch/umf-example")"
}

# umf_tests MACHINE VARIANT...
umf_tests() {
	local run=() variant
	[ -x "$scratch/umf" ] ||
		build cc umf umf -isystem "$BERTH_BUILD/kselftest" "$here/umf.c" \
			"$BERTH_BUILD/selftests/lib/libtest.a" -lumf
	if [ "$1" = host ]; then
		"$scratch/umf" -f global
	else
		run=("$BERTH_BUILD/berth-model" --no-leaks "$1" --)
	fi
	for variant in "${@:2}"; do
		"${run[@]}" "$scratch/umf" -F global -v "$variant"
	done
}

opencl_example() {
	same "4096 of 4096 squares are right" "$("$BERTH_BUILD/examples/adapters/opencl")"
}

sycl_example() {
	local client=$BERTH_CLIENTS/sycl
	build c++ sycl sycl -std=c++17 -DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING "$examples/sycl.cpp" -lsycl
	same "1048576 of 1048576 bytes are right" "$(OCL_ICD_VENDORS=$client/etc/OpenCL/vendors \
		ONEAPI_DEVICE_SELECTOR=opencl:cpu "$scratch/sycl")"
}

with onednn "the callbacks have oneDNN's types" build cc onednn types -c "$here/onednn_types.c"
with onednn "a oneDNN partition computes rightly in Berth's scratch memory" onednn_partition
with onednn "over budget, it ends with Berth's message" onednn_budget
with umf "the UMF example" umf_example
with umf "UMF's pools and IPC on the host" umf_tests host cpu
with umf "UMF's pools and IPC on the KFD model" umf_tests mi210x8 amd amd_host
with umf "UMF's pools and IPC on the CUDA model" umf_tests h100x2 cuda cuda_host
with umf "UMF's pools and IPC on the HIP model" umf_tests hipx2 hip
if compgen -G "/etc/OpenCL/vendors/*.icd" >/dev/null; then
	check "an OpenCL kernel reads a block that was freed behind it" opencl_example
else
	skip "an OpenCL kernel reads a block that was freed behind it" "no OpenCL driver; install PoCL"
fi
with sycl "a SYCL copy reads a block that was freed behind it" sycl_example
finish
