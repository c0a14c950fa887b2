#!/bin/bash
# SPDX-License-Identifier: MIT
# Berth lives under SystemCallFilter=@system-service. systemd itself says which calls that allows.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

# calls_of SET: those of the sets within it too.
calls_of() {
	local name

	for name in $(systemd-analyze syscall-filter "$1" | sed '1d; /#/d'); do
		if [[ $name == @* ]]; then calls_of "$name"; else echo "$name"; fi
	done
}

confined() {
	"$BERTH_BUILD/selftests/numa/confine" "$@" <"$scratch/calls"
}

# chroot is in none of those sets. Its death by SIGSYS gives the status 159.
kills() {
	local status=0

	ulimit -c 0
	confined env PATH="$PATH:/usr/sbin" chroot / true || status=$?
	same 159 "$status"
}

if ! command -v systemd-analyze >/dev/null; then
	skip "systemd's filter" "systemd-analyze is not installed"
	finish
fi
calls_of @system-service >"$scratch/calls"
check "the filter kills" kills
for program in numa/placement numa/where numa/manners migrate/migrate share/lock sleep/random; do
	check "$program lives" confined "$BERTH_BUILD/selftests/$program@host"
done
check "berth doctor lives" confined "$BERTH_BUILD/berth" doctor --spill-dir "$scratch"
finish
