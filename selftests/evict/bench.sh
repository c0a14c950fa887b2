#!/bin/bash
# SPDX-License-Identifier: MIT
# The benchmark runs, and reports every row. Its times are not judged here.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

bench=$BERTH_BUILD/selftests/evict/bench

reports_the_disk() {
	"$bench" -m 32 -r 2 disk | tee "$scratch/report"
	same 9 "$(grep -cE ' [0-9.]+ \([0-9.]+ to [0-9.]+\)' "$scratch/report")"
	grep 'copied or wrote 0 bytes' "$scratch/report"
}

# A busy host only slows a simulation, so no row can ever be faster than the link.
simulates_the_link() {
	"$bench" -m 32 -s 16 link | tee "$scratch/report"
	same 50 "$(grep -c '  simulated$' "$scratch/report")"
	same "" "$(grep -E 'GB/s +[0-9.]+ GB/s +[1-9]' "$scratch/report")"
}

counts_what_a_sleep_moves() {
	"$bench" -m 32 changes | tee "$scratch/report"
	same 6 "$(grep -c ' 0 bytes .* met$' "$scratch/report")"
}

reports_the_parts() {
	"$bench" -m 32 -r 2 parts | grep 'one by one .* at most 15'
}

if dd if=/dev/zero of="${BERTH_SPILL_DIR:-/var/tmp}/berth-probe-$$" bs=4k count=1 oflag=direct status=none; then
	check "the rows for the disk" reports_the_disk
else
	skip "the rows for the disk" "the spill folder has no direct I/O"
fi
rm -f "${BERTH_SPILL_DIR:-/var/tmp}/berth-probe-$$"
check "the simulated rows" simulates_the_link
check "the bytes that a sleep moves" counts_what_a_sleep_moves
check "the row for parts" reports_the_parts
finish
