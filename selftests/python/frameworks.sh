#!/bin/bash
# SPDX-License-Identifier: MIT
# The Python package under conda-forge's PyTorch and CuPy, on the CUDA model and on the CPU.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

export CUPY_CACHE_DIR=$scratch/cupy TORCHINDUCTOR_CACHE_DIR=$scratch/inductor
# Importing PyTorch takes seconds, so each test runs in a fork of one process.
run_tests=(-X faulthandler "$here/run_tests.py" --fork)
model=("$BERTH_BUILD/berth-model" --vram 512M)

models_take_turns() {
	"$BERTH_CLIENTS/pytorch-cpu/bin/python" "$BERTH_SRC/examples/python/model_server.py" >"$scratch/said"
	cat "$scratch/said"
	grep -x '9 requests, the same logits each time, [0-9]* evictions, 0 bytes written' "$scratch/said"
}

training_example() {
	"$BERTH_CLIENTS/pytorch-cpu/bin/python" "$BERTH_SRC/examples/python/torch_training.py" |
		tee "$scratch/said"
	grep 'the same losses' "$scratch/said"
	grep -E 'freed (0\.9[5-9]|1\.)' "$scratch/said"
}

has_client hugging-face || finish
# These work with any PyTorch, so the other clients borrow them.
mkdir "$scratch/site"
ln -s "$BERTH_CLIENTS"/hugging-face/lib/python3.13/site-packages/{accelerate,peft,psutil}* "$scratch/site"
export HF_HUB_OFFLINE=1 HF_HOME=$scratch/hub

if has_client pytorch-cuda; then
	export CUDA_PATH=$BERTH_CLIENTS/pytorch-cuda/targets/x86_64-linux
	python=$BERTH_CLIENTS/pytorch-cuda/bin/python
	TEST_NODE=cuda0 suite h100x2 "${model[@]}" h100x2 -- "$python" "${run_tests[@]}" \
		test_runtime test_torch test_torch_graphs test_cupy test_examples test_weights \
		test_torch_seals test_torch_sleepers test_switch
	suite no-peers "${model[@]}" --set no-peers h100x2 -- "$python" "${run_tests[@]}" test_no_peers
	# The HIP model lies on top of the CUDA one, so a CUDA build that says otherwise can use it.
	TEST_NODE=hip0 LD_PRELOAD=$BERTH_BUILD/modules/cuda/libcudart.so.12 suite hipx2 \
		"${model[@]}" hipx2 -- "$python" "${run_tests[@]}" test_hip test_weights
	PYTHONPATH=$PYTHONPATH:$scratch/site check "gpu-check's cases for PyTorch, on the model" \
		"$BERTH_BUILD/berth-model" --vram 2G h100x1 -- "$python" "$here/pytorch_defaults.py"
fi
if has_client pytorch-cpu; then
	PYTHONPATH=$PYTHONPATH:$scratch/site suite cpu "$BERTH_CLIENTS/pytorch-cpu/bin/python" "${run_tests[@]}" \
		test_torch_cpu test_block test_weights test_adopt test_guards test_switch test_compile \
		test_pretrained.{Families,Options}
	check "cpu: three transformers models take turns, and nothing is written" models_take_turns
	check "cpu: a trainer and its copy take turns, and learn the same" training_example
fi
suite oldest "$BERTH_CLIENTS/hugging-face/bin/python" "${run_tests[@]}" \
	test_guards.{Asleep,Automatic,Awake} test_compile test_pretrained.Pipelines
finish
