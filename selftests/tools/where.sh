#!/bin/bash
# SPDX-License-Identifier: MIT
# berth where.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
# shellcheck source=selftests/tools/machines.sh
. "$BERTH_SRC/selftests/tools/machines.sh"

small_machine root
small_process root

sums() {
	berth where 42 --root root --json >where.json
	holds '[.pid, .command, .total_bytes] == [42, "trainer", 4378624]' where.json
	holds '[.nodes[] | [.name, .bytes, .anonymous_bytes, .file_bytes, .hugetlb_bytes]] == [
		["cpu0", 73728, 61440, 12288, 0], ["cpu1", 4222976, 28672, 0, 4194304],
		["cpu72", 81920, 81920, 0, 0]]' where.json
	holds '[.policies[] | [.policy, .bytes]] == [["default", 32768], ["bind=static:1", 4194304],
		["weighted interleave:0,72", 122880], ["prefer (many):0-1", 28672]]' where.json
	berth where 42 --root root | tr -s ' ' >table
	has "cpu1 4.03 MiB 96.4% 28 KiB - 4 MiB" table
}
check "sums by node, kind and policy" sums

gpu_memory() {
	put root/sys/class/kfd/kfd/proc/42/vram_1000 0
	put root/sys/class/kfd/kfd/proc/42/vram_1002 5368709120
	berth where 42 --root root --json | holds '.nodes[3:] == [{name: "amd2", bytes: 5368709120}]'
}
check "memory on AMD GPUs" gpu_memory

huge_pages() {
	put root/proc/46/numa_maps '200000 default anon=1024 N1=1024 kernelpagesize_kB=4' \
		'800000 interleave:0-1 anon=2048 N0=1024 N1=1024 kernelpagesize_kB=4' \
		'1000000 default anon=9 N0=9 kernelpagesize_kB=4'
	berth where 46 --root root --json | holds '[.nodes[].transparent_huge_bytes] == [null, null]'
	put root/proc/46/smaps '00200000-00600000 rw-p 0 00:00 0' 'AnonHugePages:  2048 kB' \
		'00800000-01000000 rw-s 0 00:00 0' 'AnonHugePages: 0 kB' 'ShmemPmdMapped: 8192 kB' \
		'01000000-01009000 rw-p 0 00:00 0' 'AnonHugePages: 0 kB'
	berth where 46 --root root --json | holds '[.nodes[].transparent_huge_bytes / 1048576] == [4, 6]'
	berth where 46 --root root | tr -s ' ' >table
	has "ANONYMOUS THP" table
	has "8 MiB 6 MiB" table
}
check "transparent huge pages" huge_pages

# unshown NODE WORDS
unshown() {
	on "$1" berth where $$ --json | holds ".notes[0] | startswith(\"$1-\") and contains(\"$2\")"
	on "$1" berth where $$ 2>err
	has "$2" err
}
check "modelled AMD GPUs are said not to be shown" unshown amd0 "has no record"
check "so are NVIDIA's" unshown cuda0 nvidia-smi

no_numa() {
	put root/proc/43/status $'Name:\tx' $'RssAnon:\t   8 kB' $'RssFile:\t  4 kB' $'RssShmem:\t 4 kB'
	berth where 43 --root root --json |
		holds '[.nodes[] | [.name, .anonymous_bytes, .file_bytes]] == [["cpu0", 8192, 8192]]'
}
check "a kernel without NUMA" no_numa

odd_command() {
	put root/proc/44/comm "$odd_name"
	: >root/proc/44/numa_maps
	same "$odd_parsed" "$(berth where 44 --root root --json | jq -r .command)"
	same "44 ($odd_shown): 0 B resident" "$(berth where 44 --root root)"
}
check "a command's name stays text" odd_command

damaged() {
	put root/proc/45/numa_maps "1000 default" "2000 default N5000=1 kernelpagesize_kB=4"
	fails 1 "numa_maps:2: this is not a line" berth where 45 --root root
}
check "a damaged capture" damaged

# The shell holds 8 MB in a variable while it asks about itself.
live_process() {
	# shellcheck disable=SC2016
	berth run --bind 0 bash -c 'printf -v held %8000000s; berth where $$ --json; : "$held"' |
		holds '.command == "bash" and (.nodes[0] | .name == "cpu0" and .anonymous_bytes > 8e6) and
			any(.policies[]; .policy == "bind:0" and .bytes > 8e6)'
}
check_if "NUMA policy calls are refused here" "$policy_calls" "a live process" live_process

check "no such process" fails 1 "there is no process 99999999" berth where 99999999

finish
