#!/bin/bash
# SPDX-License-Identifier: MIT
# This folder's programs on the model, with the GPUs and links of real machines.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/kfd/on.sh"

on_capture() {
	tar -xf "$BERTH_SHARED/topologies/$1.tar.xz" -C "$scratch"
	on "regions residency sdma userptr dmabuf devices" "$scratch/$1"
}

for capture in kfd-mi308x-cpx-32nodes kfd-mi210-8gpu-2hives kfd-radeon-mixed-3gpu; do
	if [ -d "$BERTH_SHARED/topologies" ]; then
		check "$capture" on_capture "$capture"
	else
		skip "$capture" "no captured topologies in $BERTH_SHARED"
	fi
done
finish
