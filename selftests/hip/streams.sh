#!/bin/bash
# SPDX-License-Identifier: MIT
# The tests of streams and graph capture, on AMD's own HIP runtime over the KFD model.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

runtime=$BERTH_CLIENTS/rocm/lib/libamdhip64.so.6

# on_real_hip TOPIC/NAME: it passes, and skips only what needs another model or memory.
on_real_hip() {
	local variant others=()

	for variant in cpu amd cuda {cpu,amd,cuda,hip}_host; do
		others+=(-V "$variant")
	done
	cd "$BERTH_BUILD/selftests/${1%/*}"
	# shellcheck disable=SC2016 # for the inner shell
	"$BERTH_BUILD/berth-model" --set stale-tlb mi210x8 -- sh -c 'LD_PRELOAD="$LD_PRELOAD $0" exec "$@"' \
		"$runtime" "./${1#*/}" "${others[@]}" | tee "$scratch/said"
	grep -q '^# Totals: pass:[1-9]' "$scratch/said"
	same "" "$(grep '^ok.*SKIP' "$scratch/said" | grep -v 'no modelled driver to fail')"
}

for program in hip/capture stream/order evict/queued adapters/torch adapters/cupy; do
	if [ -e "$runtime" ]; then
		check "$program" on_real_hip "$program"
	else
		skip "$program" "no HIP runtime; scripts/check --full installs it with micromamba"
	fi
done
finish
