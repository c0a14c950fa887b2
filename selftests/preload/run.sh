#!/bin/bash
# SPDX-License-Identifier: MIT
# "berth run --share" as a user meets it: its options, its children, and the other commands.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/../tools/lib.sh"

tenant=$BERTH_BUILD/examples/share/tenant
model=(berth-model --vram 64M h100x1 --)
export ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS:-}

bad_options_are_named() {
	fails 2 "--slice needs --share" berth run --slice 1 -- true
	fails 2 "--priority needs --share" berth run --priority 0 -- true
	for seconds in 0 -1 1,5 nan inf 2m ""; do
		fails 2 "--idle: \"$seconds\" is not a number of seconds" berth run --share --idle "$seconds" -- true
	done
	fails 2 "is not a whole number" berth run --share --priority 1.5 -- true
	fails 2 "is not a whole number" berth run --share --priority 99999999999 -- true
	fails 1 "is not a group's name" berth run --share --group ../x -- true
	berth run --share --slice 0.5 --idle 30s --priority -1 -- true
}

the_group_is_chosen_in_order() {
	same default "$(berth run --share -- printenv BERTH_GROUP)"
	same mine "$(BERTH_GROUP=mine berth run --share -- printenv BERTH_GROUP)"
	same other "$(BERTH_GROUP=mine berth run --share --group other -- printenv BERTH_GROUP)"
}

the_users_settings_stay() {
	same 0 "$(berth run --share -- printenv NCCL_GRAPH_REGISTER)"
	same 1 "$(NCCL_GRAPH_REGISTER=1 berth run --share -- printenv NCCL_GRAPH_REGISTER)"
	LD_PRELOAD=libm.so.6 berth run --share -- berth run --share -- printenv LD_PRELOAD >out
	has libm.so.6: out
	same 1 "$(grep -o libberth-share.so out | wc -l)"
}

ranks_with_a_run_each_are_one_job() {
	local job=(berth run --share -- printenv BERTH_SHARE_JOB)

	test "$("${job[@]}")" != "$("${job[@]}")"
	same "$(LOCAL_RANK=0 MASTER_PORT=1 "${job[@]}")" "$(LOCAL_RANK=1 MASTER_PORT=1 "${job[@]}")"
	test "$(LOCAL_RANK=0 MASTER_PORT=1 "${job[@]}")" != "$(LOCAL_RANK=0 MASTER_PORT=2 "${job[@]}")"
}

without_a_gpu_nothing_starts() {
	rm -rf "$BERTH_RUNTIME_DIR"
	berth run --share -- cat /proc/self/maps /proc/self/status >out
	has libberth-share.so out
	has $'Threads:\t1' out
	same "" "$(grep -E 'libberth\.so|share-cuda|libcuda' out)"
	test ! -e "$BERTH_RUNTIME_DIR"
}

it_never_runs_unshared() {
	fails 1 "berth: cannot share the GPU" berth-model --set no-vmm h100x1 -- \
		berth run --share -- "$tenant" chat
	fails 1 "berth: cannot share the GPU" "${model[@]}" \
		berth run --share -- env BERTH_RUNTIME_DIR=/dev/null "$tenant" chat
	same 1 "$(wc -l <err)"
}

two_plain_programs_take_turns() {
	BERTH_BUILD=$BERTH_BUILD "${model[@]}" "$BERTH_SRC/examples/share/turns.sh" | tee out
	has "out of memory" out
	same 6 "$(grep -c 'bytes are intact' out)"
	grep -E 'tenant .* asleep' out
}

# It runs on the model. The tenant is a grandchild, and comes by exec.
steer() {
	local pid

	mkfifo requests answers
	berth run --share -- sh -c '"$@"; true' - "$tenant" chat <requests >answers &
	exec 7>requests 8<answers
	read -r _ <&8
	pid=$(berth ps --json | jq '[.. | .pid? // empty][0]')
	fails 1 "needs its contents" berth sleep --tier discard "$pid"
	berth sleep "$pid"
	until berth ps | grep asleep; do sleep 0.1; done
	berth wake "$pid"
	until berth ps | grep idle; do sleep 0.1; done
	echo >&7
	read -r answer <&8
	has intact <(echo "$answer")
	exec 7>&-
	wait
}

sleep_and_wake_work_and_discard_does_not() {
	export -f steer fails has same
	tenant=$tenant timeout 120 "${model[@]}" bash -ec steer
}

check "bad options are named" bad_options_are_named
check "the group is --group, else \$BERTH_GROUP, else default" the_group_is_chosen_in_order
check "the user's own settings stay" the_users_settings_stay
check "ranks with a run each are one job" ranks_with_a_run_each_are_one_job
check "a process that never uses the GPU starts nothing" without_a_gpu_nothing_starts
check "a program never runs unshared" it_never_runs_unshared
check "two plain programs take turns" two_plain_programs_take_turns
check "sleep and wake work, and a discard is refused" sleep_and_wake_work_and_discard_does_not
finish
