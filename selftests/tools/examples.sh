#!/bin/bash
# SPDX-License-Identifier: MIT
# The examples that show what the allocator did: a plot of a program, and where pages went.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

placement=$BERTH_BUILD/examples/placement/placement
snapshot=$BERTH_SHARED/traces/torch-small-snapshot.pickle

placed() {
	"$placement" >out
	same 32768 "$(awk '/^cpu[0-9]+: / { sum += $2 } END { print sum }' out)"
	fails 1 cpu4000 "$placement" 4000
}
check_if "NUMA policy calls are refused here" "$policy_calls" \
	"the placement example finds every page" placed

# plots PEAK ARGUMENT...
plots() {
	"$BERTH_SRC/examples/traces/plot.sh" plot.svg "${@:2}" >out
	has "peak live  $1" out
	xmllint --noout plot.svg
	has "live, peak $1" plot.svg
}
check "a program is recorded and plotted" plots "32 MiB" "$placement"

export PYTHONPATH=$BERTH_SRC/adapters/python PYTHONDONTWRITEBYTECODE=1
if [ -f "$snapshot" ]; then
	check "a PyTorch snapshot is plotted" plots "3.03 GiB" "$snapshot"
else
	skip "a PyTorch snapshot is plotted" "no snapshot in the shared folder"
fi
finish
