#!/bin/bash
# SPDX-License-Identifier: MIT
# Prometheus's own checker reads berth ps --prometheus.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
# shellcheck source=selftests/tools/members.sh
. "$BERTH_SRC/selftests/tools/members.sh"

passes() {
	berth ps --prometheus >answer
	promtool check metrics <answer
}

busy_group() {
	berth limit cpu0 1G
	start cpu0 "${odd_pools[@]}"
	start cpu0 auto twin pinned cache
	berth sleep "$member" twin
	passes
	same 9 "$(grep -c '^berth_pool_held_bytes' answer)"
	# The same names without their escapes must fail, or the checker would prove nothing.
	if sed 's/\\"/"/g' answer | promtool check metrics; then return 1; fi
}

if command -v promtool >/dev/null; then
	check_group "an empty group" passes
	check_group "two members, with odd and repeated names" busy_group
else
	skip "promtool check metrics" "promtool is not installed"
fi
finish
