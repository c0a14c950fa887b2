#!/bin/bash
# SPDX-License-Identifier: MIT
# berth ps, sleep, wake, limit and room, on live members. "group.sh NODE" is the part that a model runs.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
# shellcheck source=selftests/tools/members.sh
. "$BERTH_SRC/selftests/tools/members.sh"

size=4194304

# shows FILTER: it is true of "berth ps --json".
shows() {
	berth ps --json | holds "$1"
}

# The table, with one blank between its columns and T for each time.
table() {
	berth ps | sed -E 's/ +/ /g; s/^ //; s/in [0-9.]+ m?s/in T/g' >table
}

sleeps_and_wakes() {
	start "$1" auto weights auto cache manual own
	shows "[.pools[] | [.pid, .number, .name, .node, .state, .auto, .held_bytes]] == [
		[$member, 0, \"weights\", \"$1\", \"resident\", true, $size],
		[$member, 1, \"cache\", \"$1\", \"resident\", true, $size],
		[$member, 2, \"own\", \"$1\", \"resident\", false, $size]]"
	berth sleep "$member" weights --tier disk
	berth sleep "$member" cache --tier host
	shows "[.pools[] | [.state, .held_bytes, .ram_bytes, .disk_bytes, .evictions, .restores]] == [
		[\"evicted\", 0, 0, $size, 1, 0], [\"evicted\", 0, $size, 0, 1, 0],
		[\"resident\", $size, 0, 0, 0, 0]]"
	berth wake "$member"
	shows '.pools[:2] | all(.state == "resident" and .restores == 1 and
		.evict_seconds > 0 and .restore_seconds > 0)'
	berth sleep "$member" cache --tier discard
	berth sleep "$member"
	shows '[.pools[].state] == ["evicted", "evicted", "resident"]'
	stop "$member" "intact zeros intact"
	shows '[.members, .pools, .devices] == [[], [], []]'
}

takes_turns() {
	local first
	berth limit "$1" 6M
	start "$1" auto a
	first=$member
	start "$1" auto b
	shows "(.pools | sort_by(.name) | map(.state)) == [\"evicted\", \"resident\"] and
		(.devices | map(select(.node == \"$1\") | [.held_bytes, .limit_bytes])) ==
		[[$size, 6291456]]"
	berth wake "$first"
	shows '(.pools | sort_by(.name) | map(.state)) == ["resident", "evicted"]'
	stop "$first" intact
	stop "$member" intact
	berth limit "$1" 0
}

host_memory_of_a_gpu() {
	berth limit "$1" 1G --memory host
	start "$1" host staging
	shows "(.pools | map([.memory, .priority])) == [[\"host\", -3]] and
		(.devices | map([.device, .memory, .held_bytes, .limit_bytes])) ==
		[[.pools[0].device, \"host\", $size, 1073741824]]"
	table
	has "staging $1:host $(berth ps --json | jq -r '.pools[0].device') resident" table
}

# A model's GPU has 256 MiB.
frees_the_gpu() {
	local first
	start "$1" auto a manual own
	first=$member
	start "$1" shared b
	berth sleep --all 2>err
	has "4 MiB stays on $1: pool \"own\" of process $first lacks BERTH_EVICT_AUTO" err
	has "1 MiB stays on $1: pool \"b\" of process $member has memory that cannot sleep" err
	shows "[.devices[] | select(.node == \"$1\").held_bytes] == [$size]"
	berth wake --all
	shows '.pools | all(.state == "resident")'
	fails 1 "by process $first (member)" berth room "$1" 100% --timeout 0
	berth room "$1" 1M
	shows '.pools | all(.state == "resident")'
	stop "$first" "intact intact"
	stop "$member" intact
	berth limit "$1" 25%
	same "64 MiB" "$(berth limit "$1")"
	berth limit "$1" 0
}

# A model's processes share their GPUs only within one run of it.
if [ $# -gt 0 ]; then
	check_group "sleep and wake" sleeps_and_wakes "$1"
	check_group "a limit" takes_turns "$1"
	check_group "sleep --all, room and a share" frees_the_gpu "$1"
	check_group "host memory" host_memory_of_a_gpu "$1"
	finish
fi

check_group "sleep and wake on host memory" sleeps_and_wakes cpu0
check_group "a limit makes members take turns" takes_turns cpu0
for machine in mi210x8:amd1 h100x2:cuda1 hipx2:hip1; do
	check "both, and host memory, on the model $machine" berth-model --vram 256M \
		"${machine%:*}" -- "$BERTH_SRC/selftests/tools/group.sh" "${machine#*:}"
done

for_people() {
	berth limit cpu0 1G
	start cpu0 auto weights pinned cache manual own
	berth sleep "$member" weights
	berth wake "$member" weights
	berth sleep "$member" weights
	table
	same "group night: 1 member, 3 pools

PID COMMAND POOL NODE STATE AUTO PINS HELD RAM DISK SLEEPS WAKES
$member member weights cpu0 evicted yes 0 0 B 0 B 4 MiB 2 in T 1 in T
$member member cache cpu0 resident yes 1 4 MiB 0 B 0 B 0 0
$member member own cpu0 resident no 0 4 MiB 0 B 0 B 0 0

NODE MEMORY HELD LIMIT
cpu0 host 8 MiB 1 GiB" "$(cat table)"
}
check_group "the table" for_people

limit_alone() {
	same "group night: 0 members, 0 pools" "$(berth ps)"
	berth limit cpu0 1.5G --group day
	shows '.devices == []'
	berth ps --group day --json | holds '. == {group: "day", members: [], pools: [], devices: [
		{device: "cpu0", node: "cpu0", memory: "host", held_bytes: 0, limit_bytes: 1610612736}],
		waiters: []}'
	same "1.5 GiB none" "$(berth limit cpu0 --group day) $(berth limit cpu0)"
	berth limit cpu0 0 --group day
	same "" "$(ls -A "$BERTH_RUNTIME_DIR")"
}
check_group "a limit needs no member, and 0 leaves nothing behind" limit_alone

every_group() {
	unset BERTH_GROUP
	same "no groups" "$(berth ps)"
	fails 1 'there is no group "default"' berth sleep --all
	berth limit cpu0 1G
	berth limit cpu0 2G --group day
	same "group day:,group default:" "$(berth ps | grep -o '^group [a-z]*:' | paste -sd,)"
	shows '[.groups[] | [.group, .devices[0].limit_bytes / 1073741824]] == [["day", 2], ["default", 1]]'
	berth ps --prometheus >metrics
	same "1 2" "$(grep -c '^# TYPE berth_device_limit' metrics) $(grep -c ^berth_device_limit metrics)"
}
check_group "with no group named, ps shows all and the others mean \"default\"" every_group

who_waits() {
	local holder
	berth limit cpu0 6M
	start cpu0 pinned busy
	holder=$member
	start cpu0 waiting newcomer
	until shows '.waiters[0].cause == "pins"' >/dev/null; do sleep 0.02; done
	shows ".waiters | map([.pid, .pool, .node, .lacking_bytes, .waits_for]) ==
		[[$member, \"newcomer\", \"cpu0\", $size, [{pid: $holder, number: 0, name: \"busy\"}]]]"
	table
	grep -x "$member member newcomer cpu0 4 MiB [0-9.]* m\?s $holder busy" table
	berth ps --prometheus | grep -x 'berth_waiters{group="night"} 1'
}
check_group "ps shows who waits for whom" who_waits

status() {
	start cpu0 shared llama
	shows '.pools | map([.activity, .fixed_bytes, .waited_seconds, .note]) ==
		[["busy", 1048576, 1.5, "exported 1 MiB"]]'
	table
	has "llama cpu0 resident busy yes 1 4 MiB 1 MiB 0 B 0 B 0 0 1.5 s" table
	has "$member llama exported 1 MiB" table
	berth sleep --all llama
	shows ".pools[0].absent_bytes == $size"
	fails 1 'no member has a pool "other"' berth sleep --all other
}
check_group "ps shows what a program says of itself" status

# An age of 0 makes everything old.
outlives_tmpfiles() {
	berth limit cpu0 6M
	berth limit cpu0 1G --group empty
	start cpu0 auto a
	touch "$BERTH_RUNTIME_DIR/litter"
	systemd-tmpfiles --clean - <<<"d $BERTH_RUNTIME_DIR - - - 0"
	[ ! -e "$BERTH_RUNTIME_DIR/litter" ]
	same "1 GiB" "$(berth limit cpu0 --group empty)"
	shows '(.members | length) == 1 and .devices[0].limit_bytes == 6291456'
}
if command -v systemd-tmpfiles >/dev/null; then
	check_group "a group and its limit outlive systemd-tmpfiles" outlives_tmpfiles
else
	skip "a group and its limit outlive systemd-tmpfiles" "systemd-tmpfiles is not installed"
fi

run_joins() {
	unset BERTH_GROUP
	launcher=(berth run --group day --)
	start cpu0 auto weights
	berth ps --group day --json |
		holds ".members == [{pid: $member, command: \"member\", silent: false}]"
	berth sleep "$member" --group day
	berth wake "$member" weights --group day
	fails 1 'is not in group "night"' berth sleep "$member" --group night
	stop "$member" intact
}
check_group "berth run --group makes its command a member" run_joins

refusals() {
	start cpu0 pinned busy manual own
	fails 1 "pinned" berth sleep "$member" busy
	fails 1 'pool "own" lacks BERTH_EVICT_AUTO' berth sleep "$member" own
	fails 1 "no pool \"$odd_shown\"" berth wake "$member" "$odd_name"
	fails 1 "process $$ is not in group" berth wake $$
	fails 1 "cpu4000" berth limit cpu4000 1G
	shows '[.pools[].state] == ["resident", "resident"]'
}
check_group "what cannot be steered is refused" refusals

# all_refuse WORDS OPTION...
all_refuse() {
	fails 1 "$1" berth ps "${@:2}"
	fails 1 "$1" berth sleep 1 "${@:2}"
	fails 1 "$1" berth wake 1 "${@:2}"
	fails 1 "$1" berth limit cpu0 1G "${@:2}"
	fails 1 "$1" berth run "${@:2}" -- echo ran
}
check_group "a path is no group's name" all_refuse "is not a group's name" --group ../day

open_folder() {
	mkdir -m 777 "$BERTH_RUNTIME_DIR/day"
	all_refuse "has mode 777" --group day
}
check_group "a folder that is open to others is refused" open_folder

names() {
	start cpu0 "${odd_pools[@]}"
	berth sleep "$member" twin
	berth sleep "$member" "$odd_name"
	berth sleep "$member" ''
	berth ps --json >ps.json
	same "$(printf '%s\n' "$odd_parsed evicted" 'a\"} 1 resident' ' evicted' 'twin evicted'{,} \
		$'\e resident' '\x1b resident')" "$(jq -r '.pools[] | .name + " " + .state' ps.json)"
	table
	has " $odd_shown cpu0 evicted" table
	same 13 "$(wc -l <table)"
	berth ps --prometheus >metrics
	has 'pool="<b>&\"\\x1b[31m\\x0a\\xffé"' metrics
	has 'pool="a\\\"} 1"' metrics
	same "" "$(grep -v '^#' metrics | sed 's/ [^ ]*$//' | sort | uniq -d)"
	cat ps.json table metrics | iconv -f UTF-8 -t UTF-8 | tr -cd '\0-\11\13-\37' >controls
	[ ! -s controls ]
}
check_group "names stay text, and twins stay apart" names

metrics() {
	local pool
	berth limit cpu0 1G
	start cpu0 auto weights pinned cache
	berth sleep "$member" weights
	berth ps --prometheus >metrics
	pool="group=\"night\",pid=\"$member\",number=\"0\",pool=\"weights\""
	pool+=',node="cpu0",device="cpu0",memory="host"'
	same "berth_pool_state{$pool,state=\"evicted\"} 1
berth_pool_disk_bytes{$pool} $size
berth_pool_evictions_total{$pool} 1
berth_pool_evict_seconds_total{$pool} T" \
		"$(grep weights metrics | grep -vE ' 0(\.0+)?$' | sed -E 's/ [0-9]+\.[0-9]{9}$/ T/')"
	grep '^berth_pool_pins{.*"cache".*} 1$' metrics
	has "berth_member_up{group=\"night\",pid=\"$member\",command=\"member\"} 1" metrics
	has "berth_device_held_bytes{group=\"night\",device=\"cpu0\",memory=\"host\"} $size" metrics
	has 'berth_device_limit_bytes{group="night",device="cpu0",memory="host"} 1073741824' metrics
}
check_group "the metrics" metrics

stopped() {
	local asleep
	start cpu0 auto a
	asleep=$member
	start cpu0 auto b
	kill -STOP "$asleep"
	until grep -q '^State:.*stopped' /proc/"$asleep"/status; do sleep 0.01; done
	shows "[.members[] | select(.silent).pid] == [$asleep] and [.pools[].name] == [\"b\"] and
		.devices[0].held_bytes == 2 * $size"
	table
	has "$asleep member - - stopped or hung" table
	berth ps --prometheus | grep "^berth_member_up.*\"$asleep\".* 0$"
	fails 1 "process $asleep (member) is stopped" berth sleep "$asleep"
	kill -CONT "$asleep"
	stop "$asleep" intact
}
check_group "a stopped member is shown as such" stopped

# The watch starts before the sleep, so only a fresh look at the group can show it.
watches() {
	local answers
	start cpu0 auto weights
	exec {answers}< <(berth ps --watch=0.02 --json | jq --unbuffered -r '.pools[0].state')
	timeout 60 grep -qx resident <&"$answers"
	berth sleep "$member"
	timeout 60 grep -qx evicted <&"$answers"
	exec {answers}<&-
	same 2 "$(head -n 6 < <(berth ps --watch=0.02) | grep -c '^group night')"
	# shellcheck disable=SC2016 # for the inner shell
	fails 1 "cannot write standard output" sh -c 'exec "$@" >/dev/full' - berth ps --watch
}
check_group "--watch" watches

finish
