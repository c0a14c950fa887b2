# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced after tap.sh: the machines that are captured in the shared folder.

# unpack_capture NAME: into $scratch/NAME.
unpack_capture() {
	tar -xf "$BERTH_SHARED/topologies/$1.tar.xz" -C "${scratch:?}"
}

# with_captures NAME COMMAND...: a check, or a skip where there are none.
with_captures() {
	if [ -d "$BERTH_SHARED/topologies" ]; then
		check "$@"
	else
		skip "$1" "no captured topologies in $BERTH_SHARED"
	fi
}
