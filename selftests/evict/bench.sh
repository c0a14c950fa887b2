#!/bin/bash
# SPDX-License-Identifier: MIT
# The benchmark runs and reports. Its figures are not judged here.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

reports() {
	"$BERTH_BUILD/selftests/evict/bench" -m 32 -r 2 >"$scratch/report"
	same 4 "$(grep -cE '^  (spill|restore) .*\([0-9.]+ to [0-9.]+\)$' "$scratch/report")"
}

if fio --name=probe --ioengine=io_uring --size=4k --filename="$scratch/probe" >/dev/null 2>&1; then
	check "the benchmark reports its ratios" reports
else
	skip "the benchmark reports its ratios" "io_uring is refused, or fio is missing"
fi
finish
