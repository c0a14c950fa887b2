#!/bin/bash
# SPDX-License-Identifier: MIT
# Work on one chunk costs nothing for the others. This counts instructions, and judges no time.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

instructions() {
	valgrind -q --tool=callgrind --toggle-collect=work_on_chunks \
		--callgrind-out-file="$scratch/counts" "$BERTH_BUILD/selftests/sleep/one-by-one" "$@"
	sed -n 's/^totals: //p' "$scratch/counts"
}

costs_the_same() {
	local few many

	few=$(instructions 200 "$@")
	many=$(instructions 2000 "$@")
	echo "$few instructions with 200 chunks, and $many with 2000"
	((few > 0 && many < few * 11 / 10))
}

if command -v valgrind >/dev/null; then
	check "in a pool of shared chunks" costs_the_same
	check "in a dedicated pool" costs_the_same dedicated
else
	skip "the cost of one chunk" "valgrind is not installed"
fi
finish
