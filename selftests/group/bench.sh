#!/bin/bash
# SPDX-License-Identifier: MIT
# The benchmark runs, and reports every row. Its times are not judged here.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

reports_every_row() {
	"$BERTH_BUILD/selftests/group/bench" -m 16 -r 2 | tee "$scratch/report"
	same 5 "$(grep -cE ' ms +[0-9.]+ \([0-9.]+ to [0-9.]+\)' "$scratch/report")"
	same 2 "$(grep -cE '(switches|moved), at most' "$scratch/report")"
}

check "the rows for groups" reports_every_row
finish
