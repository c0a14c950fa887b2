#!/bin/bash
# SPDX-License-Identifier: MIT
# The benchmark runs, and reports every row. Its times are not judged here.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

reports_every_row() {
	"$BERTH_BUILD/selftests/preload/bench" 64 1 | tee "$scratch/report"
	same 7 "$(grep -cE '[0-9]  at (most|least) ' "$scratch/report")"
}

check "the rows for sharing" reports_every_row
finish
