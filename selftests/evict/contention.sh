#!/bin/bash
# SPDX-License-Identifier: MIT
# Many turns, with more threads than processors, so that pins cancel evictions at every stage.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

take_turns() {
	seq 8 | TURNS=600 xargs -P 8 -I {} \
		"$BERTH_BUILD/selftests/evict/thread" -r evict.cpu.pools_take_turns_on_one_budget
}

check "no pin fails where there is room for all" take_turns
finish
