#!/bin/bash
# SPDX-License-Identifier: MIT
# berth run. numactl --show tells what the command really got.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

placed() {
	check_if "NUMA policy calls are refused here" "$policy_calls" "$@"
}

# like_numactl OPTIONS NUMACTL-OPTIONS
like_numactl() {
	local ours theirs
	read -ra ours <<<"$1"
	read -ra theirs <<<"$2"
	same "$(numactl "${theirs[@]}" numactl --show)" "$(berth run "${ours[@]}" -- numactl --show 2>&1)"
}
placed "--bind" like_numactl "--bind 0" "--membind=0"
placed "--bind by name" like_numactl "--bind cpu0" "--membind=0"
placed "--interleave" like_numactl "--interleave all" "--interleave=all"
placed "--preferred" like_numactl "--preferred 0" "--preferred=0"
placed "--near" like_numactl "--near cpu0" "--preferred=0 --cpunodebind=0"
placed "--near with a policy" like_numactl "--near cpu0 --bind 0" "--membind=0 --cpunodebind=0"

near_pci() {
	local device node

	device=$(find /sys/bus/pci/devices -mindepth 1 -printf '%f\n' | sort | tail -n 1)
	node=$(berth run --near "$device" printenv BERTH_NEAR)
	[[ $node == cpu[0-9]* ]]
	# As nvidia-smi writes it.
	same "$node" "$(berth run --near "0000${device^^}" printenv BERTH_NEAR)"
}
check_if "this machine has no PCI device" "ls /sys/bus/pci/devices/*" "--near a PCI device" near_pci
check "a PCI device that is not there" fails 1 "no PCI device fffe:ff:1f.7" berth run --near fffe:ff:1f.7 true
for address in c1:00 c1:20.0 0:0:0:0.0 c1:00.0x; do
	check "$address is no PCI address" fails 2 "write one like" berth run --near $address true
done

for options in --interleave=all "-i 0" "-p 0" "-N 0 -m 0" "-N 0" -m0 "-N 0 --localalloc" -l \
	"--cpunodebind=0 --membind=0" "-N 0 -m same" "-N all" "-C +0" --physcpubind=all "-a -C all"; do
	placed "as numactl: $options" like_numactl "$options" "$options"
done
placed "an abbreviation" like_numactl "--pref 0" "--preferred=0"
placed "several preferred nodes" like_numactl "-P 0" "--preferred=0"
check "a CPU that is not there" fails 2 "names no CPU" berth run -C 9999 true

# kernel_mode WORDS OPTION...: the policy is as numa_maps words it, or the kernel is said to lack it.
kernel_mode() {
	berth run "${@:2}" cat /proc/self/numa_maps >maps 2>&1 || has "too old" maps
	grep -q "too old" maps || has "$1" maps
}
placed "--weighted-interleave" kernel_mode "weighted interleave:0" -w 0
placed "--balancing" kernel_mode " bind" -b -m 0

leaves_cpus() {
	local cpus
	read -ra cpus < <(numactl --show | sed -n 's/^physcpubind: //p')
	taskset -c "${cpus[0]}" berth run -C "${cpus[1]}" grep Cpus_allowed_list /proc/self/status >out 2>err
	same "${cpus[1]}" "$(cut -f 2 out)"
	has "gave this task CPUs ${cpus[0]}, and it leaves them for CPUs ${cpus[1]}," err
	fails 1 "would have to leave" taskset -c "${cpus[0]}" berth run --strict -C "${cpus[1]}" echo ran
	same ran "$(taskset -c "${cpus[0]}" berth run --strict --all -C "${cpus[1]}" echo ran 2>&1)"
}
# shellcheck disable=SC2016 # for check_if
check_if "this process has one CPU, or no policy calls" '[ "$(nproc)" -gt 1 ] && $policy_calls' \
	"leaving the launcher's CPUs warns or fails" leaves_cpus

check "--group" same night "$(berth run --group night printenv BERTH_GROUP)"
check "--huge keeps other tunables" same glibc.malloc.hugetlb=1:glibc.malloc.arena_max=2 \
	"$(GLIBC_TUNABLES=glibc.malloc.arena_max=2 berth run --huge printenv GLIBC_TUNABLES 2>/dev/null)"

# Whether a huge page is free is chance, so this asks whether the block may have them.
huge_malloc() {
	same 1 "$(berth run --huge python3 -c '
import ctypes, re
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_size_t
block = malloc(64 << 20) + (8 << 20)
for start, end, eligible in re.findall(r"^(\w+)-(\w+) .*?THPeligible: *(\d)",
                                       open("/proc/self/smaps").read(), re.M | re.S):
    if int(start, 16) <= block < int(end, 16):
        print(eligible)')"
}
check_if "no transparent huge pages for malloc" "berth run --huge --strict true" \
	"--huge reaches malloc" huge_malloc

passes_through() {
	local status=0
	same "--help|a b|" "$(berth run --near cpu0 printf '%s|' --help 'a b')"
	berth run --near cpu0 -- sh -c 'exit 7' || status=$?
	same 7 "$status"
}
check "arguments and exit status are the command's" passes_through

check "a command that is not there" fails 1 "cannot run ./nothing: No such" \
	berth run --near cpu0 ./nothing
check "a node that is not there" fails 1 cpu1000 berth run --bind 1000 --best-effort echo ran
check "a GPU that is not there" fails 1 amd8 on amd berth run --near amd8 echo ran

refused_policy() {
	fails 1 "berth: " refuse set_mempolicy berth run --bind 0 echo ran
	fails 1 "berth: " refuse set_mempolicy berth run --near cpu0 --strict echo ran
	same ran "$(refuse set_mempolicy berth run --bind 0 --best-effort echo ran 2>err)"
	has "warning: not placed as asked" err
	same ran "$(refuse set_mempolicy berth run --near cpu0 echo ran 2>err)"
	has "warning: not placed as asked" err
}
check_if "seccomp filters are refused here" "refuse mbind true" \
	"a refused policy fails or warns, never passes in silence" refused_policy

# near NODE VARIABLE=VALUE...
near() {
	same "$1" "$(on "$1" env "${@:2}" berth run --near rank printenv BERTH_NEAR)"
}
check "the rank of torchrun" near amd1 LOCAL_RANK=1
check "the rank of MPICH" near amd2 MPI_LOCALRANKID=2
check "the rank of Slurm" near amd7 SLURM_LOCALID=7
check "mpirun inside Slurm" near amd3 SLURM_LOCALID=0 OMPI_COMM_WORLD_LOCAL_RANK=3
check "torchrun inside mpirun" near amd4 OMPI_COMM_WORLD_LOCAL_RANK=0 LOCAL_RANK=4
check "Flux inside Slurm" near amd3 SLURM_LOCALID=0 FLUX_TASK_LOCAL_ID=3
check "torchrun inside Flux" near amd1 FLUX_TASK_LOCAL_ID=3 LOCAL_RANK=1

# really_uses INDEX VARIABLE=VALUE...: rank 1 goes near that one of all the machine's GPUs.
really_uses() {
	local name
	name=$(on amd env LOCAL_RANK=1 "${@:2}" berth run --near rank printenv BERTH_NEAR)
	same "$(on amd berth topo --json | jq ".nodes[] | select(.name == \"amd$1\").pci")" \
		"$(on amd env "${@:2}" berth topo --json | jq ".nodes[] | select(.name == \"$name\").pci")"
}
while read -ra words; do
	check "${words[*]:1}" really_uses "${words[@]}"
done <<EOF
5 ROCR_VISIBLE_DEVICES=4,5
5 HIP_VISIBLE_DEVICES=4,5
4 CUDA_VISIBLE_DEVICES=5,4
5 ROCR_VISIBLE_DEVICES=2,4,5 HIP_VISIBLE_DEVICES=1,2
2 ROCR_VISIBLE_DEVICES=2,4,5 CUDA_VISIBLE_DEVICES=2,0
7 HIP_VISIBLE_DEVICES=6,7 CUDA_VISIBLE_DEVICES=1,0
3 HIP_VISIBLE_DEVICES= CUDA_VISIBLE_DEVICES=2,3
6 HIP_VISIBLE_DEVICES=3,3,6
3 HIP_VISIBLE_DEVICES=3,8,6
3 HIP_VISIBLE_DEVICES=3,06
EOF

by_uuid() {
	local id
	id=$(on amd berth topo --json | jq -r '.nodes[] | select(.name == "amd6").unique_id')
	really_uses 6 "HIP_VISIBLE_DEVICES=0,GPU-$(printf %016x "$id")"
}
check "HIP_VISIBLE_DEVICES by UUID" by_uuid
check "a list that hides every GPU" fails 1 "no GPU is visible" \
	on amd env LOCAL_RANK=0 HIP_VISIBLE_DEVICES=-1 berth run --near rank --strict true
check "NVIDIA's driver does not read HIP's list" near cuda1 LOCAL_RANK=1 HIP_VISIBLE_DEVICES=0
check "rank:hip" same amd2 \
	"$(on amd env LOCAL_RANK=0 HIP_VISIBLE_DEVICES=2 berth run --near rank:hip printenv BERTH_NEAR)"
check "more ranks than GPUs" near amd2 LOCAL_RANK=10
check "NVIDIA GPUs" near cuda1 LOCAL_RANK=1
check "no rank" fails 1 "no local rank is set" berth run --near rank echo ran
check "a bad rank" fails 1 'LOCAL_RANK="-1" is negative' env LOCAL_RANK=-1 berth run --near rank true

without_gpus() {
	export LOCAL_RANK=0
	same cpu0 "$(berth run --near rank printenv BERTH_NEAR 2>err)"
	has "no GPU is visible" err
	fails 1 "no GPU is visible" berth run --near rank --strict echo ran
	fails 1 "no node of that kind" berth run --near rank:amd echo ran
}
check_if "this machine has GPUs" "$no_gpus" "ranks on a machine without GPUs" without_gpus

finish
