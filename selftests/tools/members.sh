# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced: members of a group, for the tests of the commands that look at one.

export BERTH_GROUP=night
declare -A to_member from_member

# start NODE [KIND NAME]...: runs member.c until stop or the end of the check, and sets $member.
start() {
	local pipes to from line
	pipes=$(mktemp -d -p .)
	mkfifo "$pipes"/{in,out}
	(
		# An earlier member ends only when nobody has its input open.
		for to in "${to_member[@]}"; do exec {to}>&-; done
		exec "${launcher[@]}" member "$@" <"$pipes/in" >"$pipes/out"
	) &
	member=$!
	trap 'kill -KILL "${!to_member[@]}" 2>/dev/null || true; wait' EXIT
	exec {to}>"$pipes/in" {from}<"$pipes/out"
	to_member[$member]=$to
	from_member[$member]=$from
	read -r -u "$from" line
	same ready "$line"
}
launcher=()

# stop PID VERDICTS: ends that member, which must say so of its pools.
stop() {
	local to=${to_member[$1]}
	unset "to_member[$1]"
	exec {to}>&-
	same "$2" "$(cat <&"${from_member[$1]}")"
	wait "$1"
}

# check_group NAME COMMAND...: a check with a runtime folder of its own.
check_group() {
	BERTH_RUNTIME_DIR=$(mktemp -d -p "$PWD") check "$@"
}

# Names that could end a string, a label or a line early. The last two are shown alike.
odd_pools=(auto "$odd_name" auto 'a\"} 1' auto '' auto twin auto twin auto $'\e' auto '\x1b')
export odd_pools
