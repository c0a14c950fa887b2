#!/bin/bash
# SPDX-License-Identifier: MIT
# All of scripts/gpu-check on one modelled GPU whose controls the tests cannot find, so that
# they take the paths that they will take on hardware.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

# The distribution's, for which its NumPy is installed.
export PYTHON=${PYTHON:-/usr/bin/python3}

rehearse() {
	"$BERTH_SRC/scripts/gpu-check" --pack "$scratch/pack"
	JOBS=2 "$BERTH_BUILD/berth-model" h100x1 -- env LD_LIBRARY_PATH="$BERTH_BUILD/selftests/cuda/plain" \
		"$scratch/pack/gpu-check" --mib 16 --deadline 1400 --log "$scratch/log" | tee "$scratch/said" |
		grep -vE '^ +(ok|rule|skipped) '
	grep 'ok  *core/alloc@cuda: [1-9]' "$scratch/said"
	grep 'result: migrate to the host: the driver gained' "$scratch/said"
	grep 'ok  *migrate/migrate@cuda: [1-9]' "$scratch/said"
	same "" "$(grep 'not checked' "$scratch/log")"
	grep 'rule holds: mapping from an offset' "$scratch/said"
	grep 'SKIP needs the CUDA model' "$scratch/log"
	! "$PYTHON" -c 'import numpy' || grep 'ok  *python/numpy' "$scratch/said"
	grep '^PASSED.* on a MODEL' "$scratch/said"
}

# The other PyTorch steps need kernels to run.
captures_with_pytorch() {
	PYTHON=$1 "$BERTH_BUILD/berth-model" --vram 2G h100x1 -- "$scratch/pack/gpu-check" \
		--log "$scratch/log" torch_capture | tee "$scratch/said"
	grep 'ok  *python/torch_capture: disk: the driver gained' "$scratch/said"
}

check "gpu-check on a model without controls" rehearse
pytorch=$BERTH_CLIENTS/pytorch-cuda/bin/python
if [ -x "$pytorch" ]; then
	check "its graphs in a PyTorch pool" captures_with_pytorch "$pytorch"
else
	skip "its graphs in a PyTorch pool" "no PyTorch; scripts/check --full installs it with micromamba"
fi
finish
