#!/bin/bash
# SPDX-License-Identifier: MIT
# conda-forge's llama-server and PyTorch take turns on the model, unmodified.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/../python/lib.sh"

tests=$BERTH_SRC/selftests/preload
PATH=$(readlink -f "$BERTH_BUILD"):$PATH
small=(berth-model --vram 256M --set context-size=4M)
model=("${small[@]}" h100x1 --)

# The model computes nothing, so this shows only that the script will get through on a GPU.
rehearse_comparison() {
	"${model[@]}" "$python" "$tests/hardware.py" results cublas | tee "$scratch/said"
	grep -x 'cublas: the same with forced sleeps' "$scratch/said"
}

if has_client llama-cuda; then
	check "two llama-servers keep their KV caches through ten evictions each" \
		"${model[@]}" python3 "$tests/llama_turns.py" "$BERTH_CLIENTS/llama-cuda" "$scratch"
fi
if has_client pytorch-cuda; then
	python=$BERTH_CLIENTS/pytorch-cuda/bin/python
	# cuBLAS's workspaces would else take a third of this small GPU.
	CUBLAS_WORKSPACE_CONFIG=:4096:1 suite pytorch "${model[@]}" berth run --share -- "$python" \
		"$tests/torch_turns.py"
	GLOO_SOCKET_IFNAME=lo check "two jobs of torchrun take turns on two GPUs" \
		timeout 600 "${small[@]}" h100x2 -- "$python" "$tests/torchrun_turns.py" "$scratch/done"
	check "gpu-check's comparison with forced sleeps runs" rehearse_comparison
fi
finish
