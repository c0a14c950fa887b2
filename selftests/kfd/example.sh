#!/bin/bash
# SPDX-License-Identifier: MIT
# The queue example, on every built-in AMD machine.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

model=$BERTH_BUILD/berth-model
example=$BERTH_BUILD/examples/queues/queues

# runs NODE BERTH-MODEL-ARGUMENTS...: the example checks the bytes itself.
runs() {
	"$model" --no-leaks --report "$scratch/report" --set stale-tlb "${@:2}" -- "$example" "$1" \
		>"$scratch/out"
	same "an queued quiesced asleep: awake queued the" "$(cut -d ' ' -f 1 "$scratch/out" | xargs)"
	grep -E 'the driver has [1-9][0-9]* MiB back' "$scratch/out"
	same 0 "$(jq .faults "$scratch/report")"
}

amd_machines() {
	"$model" --list | sed -n '/^Machines of KFD/,/^$/s/^  \([^ ]*\) .*/\1/p'
}

builds_elsewhere() {
	cp -r "$BERTH_SRC/examples/queues" "$scratch"
	cd "$scratch/queues"
	cc -D_GNU_SOURCE -idirafter compat -I "$BERTH_SRC/uapi" -fsyntax-only -Wall -Werror ./*.c
}

refuses_a_cpu() {
	"$example" cpu0 2>"$scratch/error" && return 1
	grep "amd nodes" "$scratch/error"
}

check "there are at least seven machines" test "$(amd_machines | wc -l)" -ge 7
for machine in $(amd_machines); do
	check "$machine" runs amd0 "$machine"
done
for node in amd1 amd2 amd3; do
	check "radeon-mixed, $node" runs "$node" radeon-mixed
done
check "Strix Halo on a kernel that publishes no save area" runs amd0 --set old-save-area strix-halo
check "it builds outside the tree" builds_elsewhere
check "Linux 6.1" runs amd0 --driver 1.11 mi210x8
check "a CPU node is refused" refuses_a_cpu
finish
