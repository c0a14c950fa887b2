#!/bin/bash
# SPDX-License-Identifier: MIT
# ROCr, and Berth against it, on models of machines that were captured.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

# passes ROOT PROGRAM: no test fails, and not all are skipped.
passes() {
	"$BERTH_BUILD/berth-model" "$1" -- "$BERTH_BUILD/selftests/rocr/$2" | tee "$scratch/out"
	grep -q 'Totals: pass:[1-9]' "$scratch/out"
}

for machine in mi210-8gpu-2hives mi308x-cpx-32nodes radeon-mixed-3gpu vega10-old-kernel; do
	archive=$BERTH_SHARED/topologies/kfd-$machine.tar.xz
	[ ! -f "$archive" ] || tar -xf "$archive" -C "$scratch"
	for program in runtime regions requests; do
		if [ ! -f "$archive" ]; then
			skip "$machine: $program" "no captured topologies in $BERTH_SHARED"
		elif [ ! -x "$BERTH_BUILD/selftests/rocr/$program" ]; then
			skip "$machine: $program" "ROCr's headers are not installed"
		elif [ "$machine" = mi308x-cpx-32nodes ] && [ ! -d "$BERTH_CLIENTS/rocm" ]; then
			skip "$machine: $program" "conda-forge's ROCr is not installed"
		else
			check "$machine: $program" passes "$scratch/kfd-$machine" "$program"
		fi
	done
done
finish
