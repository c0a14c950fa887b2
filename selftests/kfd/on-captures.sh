#!/bin/bash
# SPDX-License-Identifier: MIT
# This folder's programs on the model, with the GPUs and links of real machines.
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
. "$BERTH_SRC/selftests/kfd/on.sh"
. "$BERTH_SRC/selftests/lib/captures.sh"

on_capture() {
	unpack_capture "$1"
	on "regions residency sdma userptr dmabuf devices" "$scratch/$1"
}

for capture in kfd-mi308x-cpx-32nodes kfd-mi210-8gpu-2hives kfd-radeon-mixed-3gpu; do
	with_captures "$capture" on_capture "$capture"
done
finish
