#!/bin/bash
# SPDX-License-Identifier: MIT
# The vLLM plugin under conda-forge's vLLM and PyTorch, on the CUDA model.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/../python/lib.sh"

for client in pytorch-cuda vllm vllm-imports; do
	has_client "$client" || finish
done

# vLLM must not reach the network or write to the home folder.
export VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 HF_HUB_OFFLINE=1 VLLM_HOST_IP=127.0.0.1
export VLLM_CACHE_ROOT=$scratch/cache VLLM_CONFIG_ROOT=$scratch/config HF_HOME=$scratch/hub
export TORCHINDUCTOR_CACHE_DIR=$scratch/inductor VLLM_LOGGING_LEVEL=ERROR
unset "${!BERTH_VLLM@}" VLLM_PLUGINS NCCL_GRAPH_REGISTER

# vLLM's own dependencies cannot all be installed, so its path is pieced together. Its package is
# for Python 3.11 and Debian's cbor2 too, but both work in PyTorch's 3.13.
mkdir "$scratch/site"
ln -s /usr/lib/python3/dist-packages/cbor2 "$scratch/site/"
vllm_path=$scratch/site
for folder in {pytorch-cuda,vllm-imports}/lib/python3.13 vllm/lib/python3.11; do
	vllm_path+=:$BERTH_CLIENTS/$folder/site-packages
done
python=$BERTH_CLIENTS/pytorch-cuda/bin/python

# on_model MACHINE COMMAND...
on_model() {
	PYTHONPATH=$PYTHONPATH:$BERTH_SRC/selftests/vllm:$vllm_path \
		LD_LIBRARY_PATH=$BERTH_CLIENTS/vllm-imports/lib \
		"$BERTH_BUILD/berth-model" --vram 512M "$1" -- "${@:2}"
}

# vLLM finds the plugin by the metadata that an installation would have.
write_metadata() {
	cd "$BERTH_SRC"
	/usr/bin/python3 setup.py -q egg_info --egg-base "$scratch/site"
}

rehearse_gpu_check() {
	"$BERTH_SRC/scripts/gpu-check" --pack "$scratch/pack" vllm
	PYTHON=$python on_model h100x1 "$scratch/pack/gpu-check" --mib 32 --log "$scratch/log" vllm |
		tee "$scratch/said"
	grep 'ok  *python/vllm_allocator' "$scratch/said"
	same 4 "$(grep -c 'result: .*: 32 MiB sleep in' "$scratch/said")"
}

gpu_check_without_vllm() {
	vllm_path=$scratch/site PYTHON=$python on_model h100x1 "$scratch/pack/gpu-check" \
		--log "$scratch/log" vllm >"$scratch/said" || true
	grep 'not run  *python/vllm_allocator: .* has no vllm' "$scratch/said"
}

check "setuptools writes the package's metadata" write_metadata
suite h100x2 on_model h100x2 "$python" -X faulthandler "$here/run_tests.py" --fork \
	test_plugin test_worker
check "gpu-check's step, on the model" rehearse_gpu_check
check "gpu-check says why it leaves the step out" gpu_check_without_vllm
finish
