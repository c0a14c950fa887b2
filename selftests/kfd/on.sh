# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced after tap.sh: runs this folder's programs on a modelled machine.

# on "PROGRAM..." BERTH-MODEL-ARGUMENTS...
on() {
	for program in $1; do
		"$BERTH_BUILD/berth-model" --no-leaks "${@:2}" -- "$BERTH_BUILD/selftests/kfd/$program"
	done
}
