#!/bin/bash
# SPDX-License-Identifier: MIT
# Traces of real programs, read from the shared folder.
# shellcheck source=selftests/tools/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

for name in $large_traces; do
	for node in cpu0 amd0 cuda0; do
		with_trace "$name" "$node: fits 1.04 times its peak in 2,500 chunks" fits $node
	done
done

# stays_close TRACE NODE PERCENT: with no limit, it holds at most that share of its live bytes.
stays_close() {
	on "$2" berth replay "$1" --node "$2" --json |
		holds ".peak_held * 100 <= .peak_live * $3 and .chunks_created <= 2500"
}
for name in $large_traces; do
	for node in cpu0 amd0 cuda0; do
		with_trace "$name" "$node: holds 105% with no limit" stays_close $node 105
	done
	with_trace "$name" "hip0: holds 112% with no limit" stays_close hip0 112
done

# The defaults are not fitted to the sizes in these files.
stays_close_scaled() {
	awk -F, -v OFS=, '$1 == "alloc" { $3 = sprintf("%.0f", $3 * 0.93 + 1) } 1' "$1" >scaled.csv
	stays_close scaled.csv cuda0 105 && stays_close scaled.csv hip0 112
}
for name in $large_traces; do
	with_trace "$name" "holds as little with other sizes" stays_close_scaled
done

model_agrees() {
	berth-model --report report.json mi210x8 -- berth replay "$1" --node amd0 --json |
		tee answer.json | holds '.peak_live == 24207167496'
	same "$(jq .peak_vram report.json)" "$(jq .peak_held answer.json)"
}
with_trace torch-lm-train "the model's peak VRAM is peak_held" model_agrees

verified() {
	berth replay "$1" --verify --json | holds ".verified and $2"
}
with_trace iree-mobilebert verified verified '.events == 632 and .peak_live == 2164224'
with_trace minimalloc-k verified verified '.events == 908 and .peak_live == 1048576'

finish
