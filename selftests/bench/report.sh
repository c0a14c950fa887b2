#!/bin/bash
# SPDX-License-Identifier: MIT
# The benchmark runs, and every peer's answers pass its checks. No time is judged here.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

reports_a_ratio_for() {
	python3 "$BERTH_SRC/selftests/bench/report.py" --rounds 1 "$1" >"$scratch/report"
	cat "$scratch/report"
	for peer in "${@:2}"; do
		grep -qE "  $peer +[0-9.,]+ +[0-9.,]+ +[0-9.,]+ to " "$scratch/report"
	done
}

check "pairs" reports_a_ratio_for '^pair, 256 B' rocr mimalloc jemalloc memkind
check "churn" reports_a_ratio_for '^churn, host' mimalloc
check "placement" reports_a_ratio_for '^placing' libnuma
check "threads and scale" reports_a_ratio_for 'thread|replacing' 'one thread' 'of 10\^5'
if [ -x "$BERTH_BUILD/selftests/bench/with-umf" ]; then
	check "query" reports_a_ratio_for '^query' rocr 'umf proxy'
else
	skip "query" "UMF is not installed"
fi
finish
