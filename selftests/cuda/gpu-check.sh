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

# In place of PyTorch's script, one of the pack's own tests runs as an unmodified program.
a_pack_can_share_a_gpu() {
	# No library can be preloaded from a path with a space.
	cp -a "$pack" "$scratch/plain"
	pack=$scratch/plain
	# shellcheck disable=SC2016 # for that script
	printf '%s\n' '#!/bin/sh' '[ "$1" = -c ] && exit' \
		'test -e "$2" && berth run --share -- "$BERTH_BUILD/selftests/cuda/calls" 2' \
		>"$scratch/python"
	chmod +x "$scratch/python"
	XDG_RUNTIME_DIR=$scratch PYTHON=$scratch/python gives 0 on_model h100x1 preload/results
	said 'ok +preload/results'
}

a_driver_that_keeps_memory_fails_it() {
	gives 0 on_model h100x1 essentials
	said 'evict to RAM: the driver gained 16 of 16 MiB'
	gives 1 on_model '--set keep-released=1 h100x1' essentials
	said 'evict to RAM: the driver gained 0 of 16 MiB'
	said '^FAILED on a MODEL'
}

driver_calls_are_timed_and_probed() {
	gives 0 on_model h100x1 calls
	said "waits for another stream's"
	said '^ +HostUnregister +[0-9.]+ +no$'
}

# A Python whose scripts say one line and then hang. It leaves its process id in $scratch/pid.
hanging_python() {
	# shellcheck disable=SC2016 # for that script
	printf '%s\n' '#!/bin/sh' '[ "$1" = -c ] && exit' "echo \$\$ >'$scratch/pid'" 'echo halfway there' \
		'exec sleep 200' >"$scratch/python"
	chmod +x "$scratch/python"
	export PYTHON=$scratch/python
}

# stopped_halfway SIGNAL: sends that to a run whose first step has passed and whose second hangs.
stopped_halfway() {
	local run

	log=$scratch/log-$1
	hanging_python
	# A killed run cannot remove its own temporary folder.
	export TMPDIR=$scratch
	# shellcheck disable=SC2016 # for the inner shell
	"$BERTH_BUILD/berth-model" h100x1 -- sh -c 'echo $$ >"$0"; exec "$@"' "$scratch/run" \
		"$pack/gpu-check" --log "$log" 'essentials|torch_sleep|core/alloc' >"$scratch/said" &
	run=$!
	until grep -qs '^halfway there' "$log"; do
		kill -0 "$run"
		sleep 0.05
	done
	kill "-$1" "$(cat "$scratch/run")"
	wait "$run" || true
	cat "$log"
	grep -q 'ok  *cuda/essentials@cuda: 1 passed' "$log"
	grep -q 'result: evict to disk' "$log"
	grep -q '^==> python/torch_sleep starts' "$log"
}

a_killed_run_leaves_its_log() {
	stopped_halfway KILL
	kill "$(cat "$scratch/pid")" || true
}

an_interrupted_run_lists_what_is_left() {
	stopped_halfway TERM
	grep -q 'not run  *python/torch_sleep: stopped' "$log"
	grep -q 'not run  *core/alloc@cuda: no time was left' "$log"
	grep -q '^PASSED IN PART' "$log"
}

the_deadline_ends_a_run() {
	hanging_python
	gives 1 on_model h100x1 --deadline 2 'torch_sleep|core/alloc'
	said 'not run +python/torch_sleep'
	said 'not run +core/alloc@cuda: no time was left'
	said '^NOTHING WAS CHECKED'
}

# No model is judged for speed, so a stand-in takes the benchmark's place in a copy of the pack.
a_missed_target_is_no_failure() {
	cp -a "$pack" "$scratch/slow"
	pack=$scratch/slow
	printf '%s\n' '#!/bin/sh' 'exit 3' >"$pack/build/selftests/cuda/bench"
	gives 3 on_model h100x1 bench
	said ' 0 failed, .* 1 missed a speed target'
	said '^PASSED IN PART, but MISSED a speed target'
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
	gives 2 "$pack/gpu-check" --deadline 0
	gives 2 "$pack/gpu-check" --quick
	gives 1 "$BERTH_SRC/scripts/gpu-check" --pack "$pack/lib"
	said 'holds other files'
}

check "a pack holds its libraries" packs
check "a run on the model says so" says_that_it_is_a_model
check "a failing test fails the run" a_failing_test_fails_it
check "examples that fail or are missing" examples_that_fail_or_are_missing_are_told
check "a pack can share a GPU" a_pack_can_share_a_gpu
check "a driver that keeps evicted memory fails the run" a_driver_that_keeps_memory_fails_it
check "driver calls are timed and probed" driver_calls_are_timed_and_probed
check "a killed run leaves its log" a_killed_run_leaves_its_log
check "an interrupted run lists what is left" an_interrupted_run_lists_what_is_left
check "the deadline ends a run" the_deadline_ends_a_run
check "a missed target is no failure" a_missed_target_is_no_failure
check "no GPU and no step are failures" nothing_is_no_success
check "wrong usage" wrong_usage
finish
