#!/bin/bash
# SPDX-License-Identifier: MIT
# berth doctor, with things taken away from it.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

export BERTH_SPILL_DIR=$scratch

# finds EXIT-STATUS CHECK STATUS WORDS COMMAND...
finds() {
	local status=0
	"${@:5}" --json >doctor.json || status=$?
	holds "any(.checks[]; .check == \"$2\" and .status == \"$3\" and (.detail | contains(\"$4\")))" \
		doctor.json
	holds 'all(.checks[]; (.remedy != null) == (.status == "warning" or .status == "problem"))' \
		doctor.json
	same "$1" "$status"
}

without_gpus() {
	finds 0 host ok "read back" berth doctor
	holds '[.checks[] | select(.check == "amd" or .check == "cuda") | .status] ==
		["absent", "absent"] and .problems == 0' doctor.json
}
check_if "this machine has GPUs" "$no_gpus" "having no GPU is no problem" without_gpus

# healthy KIND NODES
healthy() {
	finds 0 "$1" ok "$2" on "$1" berth doctor
	holds "[.checks[] | select(.check == \"$1\") | .status] == [\"ok\"]" doctor.json
}
check "AMD GPUs that work get no warning" healthy amd amd0-7
check "nor do NVIDIA GPUs" healthy cuda cuda0-1
check "each GPU sleeps and wakes" finds 0 cuda ok "put to sleep, woken" on cuda berth doctor

# remedied WORDS MODEL-ARGUMENT...: there is one problem, and its remedy has the words.
remedied() {
	if berth-model "${@:2}" -- berth doctor --json >doctor.json; then return 1; fi
	holds "[.checks[] | select(.status == \"problem\")] | length == 1 and
		(.[0].remedy | contains(\"$1\")) and (.[0].detail | test(\"(amd0: ){2}\") | not)" doctor.json
}
check "a fabric manager that is not ready" remedied fabricmanager --set init-error=802 h100x2
check "a library of another version" remedied "differ in version" --set init-error=803 h100x2
check "a driver that fails for no stated reason" remedied dmesg --set init-error=999 h100x2
check "a driver that cannot reach its GPUs is not absent" remedied "try again" --set init-error=304 h100x2
check_if "this machine has GPUs" "$no_gpus" "a driver's library without a GPU is no problem" \
	finds 0 cuda absent "no GPU" berth-model --set init-error=100 h100x2 -- berth doctor
BERTH_KFD_TIMEOUT_MS=300 check "a copy engine that hangs" remedied "reset the GPU" --set sdma-hang mi300x
check "an old KFD" finds 0 amd warning "cannot share" berth-model --driver 1.11 mi210x8 -- berth doctor
check "a driver that fails" finds 1 amd problem "" berth-model --fail 1+ mi210x8 -- berth doctor

no_permission() {
	finds 1 amd problem "amd0-7: no permission" berth-model --set "$1=1" mi210x8 -- berth doctor
	holds '.problems == 1 and any(.checks[].remedy; . and contains("join the group"))' doctor.json
}
check "no permission for /dev/kfd" no_permission no_kfd_access
check "eight closed render nodes are one problem" no_permission no_render_access

# The verdicts are those that the kernel's own files call for.
huge_pages() {
	local mm=/sys/kernel/mm transparent=absent explicit=absent

	[ ! -r "$mm"/transparent_hugepage/enabled ] || transparent=ok
	if grep -qsF '[never]' "$mm"/transparent_hugepage/enabled; then transparent=warning; fi
	if grep -qsvx 0 "$mm"/hugepages/hugepages-{2048,1048576}kB/free_hugepages; then explicit=ok; fi
	berth doctor --json >doctor.json || true
	holds "[.checks[] | select(.check | startswith(\"huge\")) | .status] ==
		[\"$transparent\", \"$explicit\"]" doctor.json
}
check "huge pages" huge_pages

filtered() {
	check_if "seccomp filters are refused here" "refuse mbind true" "$@"
}
filtered "mbind refused" finds 0 policy-calls warning mbind refuse mbind berth doctor
filtered "io_uring refused" finds 0 io_uring warning "plain I/O" refuse io_uring_setup berth doctor

# Root keeps its right to lock unless that is taken away too.
limited=(prlimit --memlock=65536)
[ "$(id -u)" -ne 0 ] || limited+=(setpriv --bounding-set=-ipc_lock)
check_if "cannot drop the right to lock memory" "${limited[*]} true" "a small memlock limit" \
	finds 0 memlock warning "64 KiB" "${limited[@]}" berth doctor

# shellcheck disable=SC2016
check_if "/dev/shm is not a writable tmpfs" '[ -w /dev/shm ] && [ "$(stat -fc %T /dev/shm)" = tmpfs ]' \
	"a spill folder on tmpfs" finds 0 spill warning "frees no RAM" berth doctor --spill-dir /dev/shm
check "a spill folder that is not there" finds 1 spill problem "nowhere: No such" \
	env BERTH_SPILL_DIR=nowhere berth doctor
check "a spill folder that takes no files" finds 1 spill problem /proc berth doctor --spill-dir /proc

text() {
	if berth doctor --spill-dir "$odd_name" >out; then return 1; fi
	has "problem  spill         $odd_shown: No such" out
	has "-> set BERTH_SPILL_DIR" out
	grep -E '^1 problem, [0-9]+ warnings?$' out
}
check "in text, a problem has its remedy" text

finish
