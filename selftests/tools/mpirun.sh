#!/bin/bash
# SPDX-License-Identifier: MIT
# berth run --near rank under Open MPI's mpirun, on this machine alone.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# ranks_on MACHINE COUNT: each rank tells its number, its nodes, and the policy that the kernel shows.
ranks_on() {
	# shellcheck disable=SC2016
	timeout 120 mpirun --host "localhost:$2" --mca oob_tcp_if_include lo --oversubscribe -n "$2" \
		berth-model "$1" -- berth run --near rank -- sh -c \
		'echo $OMPI_COMM_WORLD_RANK $BERTH_NEAR $BERTH_NEAR_CPU $(numactl --show | head -n 2)' |
		sort >ranks
	berth-model "$1" -- berth topo --json | jq -r "[.nodes[] | select(.target)] as \$gpus |
		range($2) as \$rank | \$gpus[\$rank % (\$gpus | length)] |
		\"\(\$rank) \(.name) \(.near) policy: preferred preferred node: \(.near[3:])\"" >expected
	same "$2" "$(wc -l <ranks)"
	same "$(cat expected)" "$(cat ranks)"
}

with_mpirun() {
	if mpirun --version 2>/dev/null | grep 'Open MPI' >/dev/null; then
		check_if "NUMA policy calls are refused here" "$policy_calls" "$@"
	else
		skip "$1" "needs Open MPI"
	fi
}
with_mpirun "each of eight ranks is placed near its own AMD GPU" ranks_on mi210x8 8
with_mpirun "four ranks share two NVIDIA GPUs" ranks_on h100x2 4

finish
