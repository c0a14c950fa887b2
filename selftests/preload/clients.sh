#!/bin/bash
# SPDX-License-Identifier: MIT
# conda-forge's llama-server and PyTorch take turns on the model, unmodified.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/../python/lib.sh"

tests=$BERTH_SRC/selftests/preload
PATH=$(readlink -f "$BERTH_BUILD"):$PATH
model=(berth-model --vram 256M --set context-size=4M h100x1 --)

if has_client llama-cuda; then
	check "two llama-servers keep their KV caches through ten evictions each" \
		"${model[@]}" python3 "$tests/llama_turns.py" "$BERTH_CLIENTS/llama-cuda" "$scratch"
fi
if has_client pytorch-cuda; then
	# cuBLAS's workspaces would else take a third of this small GPU.
	CUBLAS_WORKSPACE_CONFIG=:4096:1 suite pytorch "${model[@]}" berth run --share -- "$BERTH_CLIENTS/pytorch-cuda/bin/python" \
		"$tests/torch_turns.py"
fi
finish
