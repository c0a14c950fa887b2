#!/bin/bash
# SPDX-License-Identifier: MIT
# scripts/gpu-check packs itself, runs from elsewhere, and tells the truth about how it went.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

pack="$scratch/moved here"

# gives STATUS COMMAND...: the output goes to $scratch/said.
gives() {
	local status=0

	"${@:2}" >"$scratch/said" 2>&1 || status=$?
	cat "$scratch/said"
	same "$1" "$status"
}

said() {
	grep -qE -- "$1" "$scratch/said"
}

# on_model 'MODEL-ARGUMENTS' ARGUMENTS...
on_model() {
	# shellcheck disable=SC2086 # several arguments
	"$BERTH_BUILD/berth-model" $1 -- "$pack/gpu-check" --log "$scratch/log" --mib 2 "${@:2}"
}

packs() {
	"$BERTH_SRC/scripts/gpu-check" --pack "$scratch/pack" 'cuda/|core/alloc@'
	mv "$scratch/pack" "$pack"
	LD_LIBRARY_PATH=$pack/lib ldd "$pack/build/selftests/core/alloc" >"$scratch/links"
	same "" "$(grep '=>' "$scratch/links" | grep -vF "$pack" | grep -vE 'lib(c|m|dl|gcc_s|stdc..)\.so')"
}

says_that_it_is_a_model() {
	gives 0 on_model h100x1 'probe|bench'
	said '^This is a MODEL'
	said 'ok +cuda/probe@cuda: [0-9]+ passed, 0 failed'
	said 'not judged on a model'
	said '^PASSED IN PART on a MODEL'
	grep '^ok .*range.reservations' "$scratch/log"
}

a_failing_test_fails_it() {
	gives 1 on_model '--vram 2M h100x1' probe
	said 'FAILED +cuda/probe@cuda'
	said '^FAILED on a MODEL'
}

# A Python in which PyTorch's example fails, and that lacks CuPy.
examples_that_fail_or_are_missing_are_told() {
	printf '%s\n' '#!/bin/sh' 'case "$*" in *torch_sleep.py | *cupy*) exit 1 ;; esac' >"$scratch/python"
	chmod +x "$scratch/python"
	PYTHON=$scratch/python gives 1 on_model h100x1 'python/.*_sleep'
	said 'FAILED +python/torch'
	said 'not run +python/cupy'
	said '^1 steps passed, 1 failed, 1 not run'
}

nothing_is_no_success() {
	gives 1 on_model h100x1 no-such-step
	said 'no step'
	CUDA_VISIBLE_DEVICES='' gives 1 on_model h100x1
	said 'no GPU found'
}

wrong_usage() {
	gives 2 "$pack/gpu-check" --mib
	gives 2 "$pack/gpu-check" --mib many
	gives 2 "$pack/gpu-check" --quick
	gives 1 "$BERTH_SRC/scripts/gpu-check" --pack "$pack/lib"
	said 'holds other files'
}

check "a pack holds its libraries" packs
check "a run on the model says so" says_that_it_is_a_model
check "a failing test fails the run" a_failing_test_fails_it
check "examples that fail or are missing" examples_that_fail_or_are_missing_are_told
check "no GPU and no step are failures" nothing_is_no_success
check "wrong usage" wrong_usage
finish
