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
