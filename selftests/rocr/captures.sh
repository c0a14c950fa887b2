#!/bin/bash
# SPDX-License-Identifier: MIT
# ROCr, and Berth against it, on models of machines that were captured.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/lib/captures.sh"

# passes CAPTURE PROGRAM: no test fails, and not all are skipped.
passes() {
	[ -d "$scratch/$1" ] || unpack_capture "$1"
	"$BERTH_BUILD/berth-model" "$scratch/$1" -- "$BERTH_BUILD/selftests/rocr/$2" | tee "$scratch/out"
	grep -q 'Totals: pass:[1-9]' "$scratch/out"
}

for machine in mi210-8gpu-2hives mi308x-cpx-32nodes radeon-mixed-3gpu vega10-old-kernel; do
	for program in runtime regions requests; do
		if [ ! -x "$BERTH_BUILD/selftests/rocr/$program" ]; then
			skip "$machine: $program" "ROCr's headers are not installed"
		elif [ "$machine" = mi308x-cpx-32nodes ] && [ ! -d "$BERTH_CLIENTS/rocm" ]; then
			skip "$machine: $program" "conda-forge's ROCr is not installed"
		else
			with_captures "$machine: $program" passes "kfd-$machine" "$program"
		fi
	done
done
finish
