# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced by selftest scripts: TAP output, a scratch folder, and where things are.

BERTH_SRC=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
BERTH_BUILD=${BERTH_BUILD:-$BERTH_SRC/build}
BERTH_SHARED=${BERTH_SHARED:-$BERTH_SRC/../shared}
BERTH_CLIENTS=${BERTH_CLIENTS:-${XDG_CACHE_HOME:-$HOME/.cache}/berth/clients}
export BERTH_SRC BERTH_BUILD BERTH_SHARED BERTH_CLIENTS

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tap_count=0
tap_failed=0
echo "TAP version 13"

# check NAME COMMAND...: passes if the command does, under "set -e". Shows its output if not.
check() {
	local name=$1 status
	shift
	tap_count=$((tap_count + 1))
	(
		set -e -o pipefail
		"$@"
	) >"$scratch/.output" 2>&1
	status=$?
	if [ "$status" -eq 0 ]; then
		echo "ok $tap_count $name"
	else
		tail -n 60 "$scratch/.output" | sed 's/^/# /'
		echo "not ok $tap_count $name"
		tap_failed=1
	fi
}

# skip NAME REASON
skip() {
	tap_count=$((tap_count + 1))
	echo "ok $tap_count $1 # SKIP $2"
}

# same EXPECTED ACTUAL
same() {
	[ "$1" = "$2" ] && return
	printf 'expected: %s\n     got: %s\n' "$1" "$2"
	return 1
}

finish() {
	echo "1..$tap_count"
	exit "$tap_failed"
}
