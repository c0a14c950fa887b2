#!/bin/bash
# SPDX-License-Identifier: MIT
# NVIDIA's assembler accepts the library's kernel and the tests', for old GPUs and new.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

ptxas=$(PATH=$BERTH_CLIENTS/pytorch-cuda/bin:${CUDA_HOME:-/usr/local/cuda}/bin command -v ptxas || true)

# assembles FILE: for the oldest and the newest GPU that it and the assembler both know.
assembles() {
	local gpus gpu

	gpus=$("$ptxas" --help | grep -oE "'sm_[0-9]+'" | tr -dc '0-9\n' | sort -nu |
		awk -v oldest="$(sed -n 's/^\.target sm_//p' "$1")" '$1 >= oldest')
	for gpu in "$(head -n 1 <<<"$gpus")" 90 "$(tail -n 1 <<<"$gpus")"; do
		"$ptxas" --warning-as-error -v -arch "sm_$gpu" -o "$scratch/kernel" "$1" 2>&1 |
			tee "$scratch/said"
		# For a stack, the driver might have to allocate at the launch.
		grep -q ' 0 bytes stack frame' "$scratch/said"
	done
}

cd "$BERTH_SRC" || exit
for file in cuda/*.ptx selftests/cuda/*.ptx; do
	if [ "$ptxas" ]; then
		check "$file" assembles "$file"
	else
		skip "$file" "no CUDA toolkit assembler; scripts/check --full installs it with PyTorch"
	fi
done
finish
