# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced by the tests of the berth command.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib/tap.sh"

BERTH_BUILD=$(readlink -f "$BERTH_BUILD")
BERTH_SHARED=$(readlink -m "$BERTH_SHARED")
PATH=$BERTH_BUILD:$BERTH_BUILD/selftests/tools:$PATH:$BERTH_CLIENTS/bin
cd "$scratch" || exit
export BERTH_RUNTIME_DIR=$scratch/groups
unset BERTH_GROUP BERTH_TRACE BERTH_SPILL_DIR LOCAL_RANK OMPI_COMM_WORLD_LOCAL_RANK MPI_LOCALRANKID \
	MV2_COMM_WORLD_LOCAL_RANK FLUX_TASK_LOCAL_ID PALS_LOCAL_RANKID SLURM_LOCALID \
	{ROCR,HIP,CUDA}_VISIBLE_DEVICES

# has WORDS FILE
has() {
	grep -qF -- "$1" "$2" && return
	echo "no \"$1\" in:"
	cat "$2"
	return 1
}

# fails STATUS WORDS COMMAND...: it exits so, says WORDS on standard error, and answers nothing.
fails() {
	local expected=$1 words=$2 status=0
	shift 2
	"$@" >out 2>err || status=$?
	has "$words" err && same "$expected" "$status" && same "" "$(cat out)"
}

# holds FILTER [FILE]: the jq filter is true of the JSON.
holds() {
	local json
	json=$(cat "${2:--}")
	[ -n "$json" ] && jq -e "$1" <<<"$json" >/dev/null && return
	printf 'not true: %s\nof: %s\n' "$1" "$(head -n 50 <<<"$json")"
	return 1
}

# check_if REASON CONDITION NAME COMMAND...: a check, or a skip unless the shell CONDITION holds.
check_if() {
	local reason=$1 condition=$2
	shift 2
	if eval "$condition" >/dev/null 2>&1; then check "$@"; else skip "$1" "$reason"; fi
}

# with_trace NAME TITLE COMMAND ARGUMENT...: a check of COMMAND PATH ARGUMENT..., on a shared trace.
with_trace() {
	local path=$BERTH_SHARED/traces/$1.csv
	if [ -f "$path" ]; then
		check "$1: $2" "$3" "$path" "${@:4}"
	else
		skip "$1: $2" "no such trace in the shared folder"
	fi
}

# measure TRACE: its events and peak live bytes, found without Berth.
measure() {
	awk -F, 'NR > 1 {
		if ($1 == "alloc") live += size[$2] = $3; else live -= size[$2]
		if (live > peak) peak = live
	} END { printf "%d %.0f\n", NR - 1, peak }' "$1"
}

# fits TRACE NODE: it runs in 1.04 times its peak live bytes, and creates at most 2,500 chunks.
fits() {
	local events peak limit
	read -r events peak < <(measure "$1")
	limit=$((peak * 104 / 100))
	on "$2" berth replay "$1" --node "$2" --limit $limit --json | holds "
		.events == $events and .peak_live == $peak and .peak_held <= $limit and
		.chunks_created <= 2500"
}
export large_traces="torch-zo-finetune torch-lm-train torch-ddp-train somas-resnet50 somas-pangu-2.6b"

# A name with markup, quotes, an escape sequence, a newline and invalid UTF-8; and how it is shown.
export odd_name=$'<b>&"\e[31m\n\xff\xc3\xa9'
export odd_shown='<b>&"\x1b[31m\x0a\xffé'
# What a JSON parser reads back: the name itself, but for the byte that JSON cannot hold.
export odd_parsed=$'<b>&"\e[31m\n\\xffé'

# on NODE COMMAND...: on the model that has the node, where a leak is a failure.
on() {
	case $1 in
	amd*) berth-model --no-leaks mi210x8 -- "${@:2}" ;;
	cuda*) berth-model --no-leaks h100x2 -- "${@:2}" ;;
	hip*) berth-model --no-leaks hipx2 -- "${@:2}" ;;
	*) "${@:2}" ;;
	esac
}

# Conditions for check_if.
export no_gpus='[ ! -e /dev/kfd ] && [ ! -e /dev/nvidiactl ]'
export policy_calls='numactl --membind=0 true'
