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
