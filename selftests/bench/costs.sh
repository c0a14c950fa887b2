#!/bin/bash
# SPDX-License-Identifier: MIT
# No call costs more as pools, blocks, fences or past streams pile up. This counts instructions,
# so a busy machine changes nothing.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

costs() {
	python3 -B "$BERTH_SRC/selftests/bench/costs.py" "$@" >"$scratch/report"
	cat "$scratch/report"
}

stays_flat() {
	grep -E "^[0-9,]+ $1 " "$scratch/report" | tee "$scratch/rows"
	same "$2" "$(grep -c ', met$' "$scratch/rows")"
}

check "the calls are timed" costs --rounds 1
check "their instructions are counted" costs --instructions
check "beside ten times the pools" stays_flat pools 10
check "beside ten times the blocks" stays_flat blocks 10
check "beside ten times the fences" stays_flat fences 10
check "beside ten times the past streams" stays_flat streams 13
finish
