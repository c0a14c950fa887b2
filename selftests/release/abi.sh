#!/bin/bash
# SPDX-License-Identifier: MIT
# The library keeps its released interface, and the check would notice if it did not.
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"

# Checks today's library against a baseline that the sed script $2 has changed in file $1.
check_against_edited() {
	rm -rf "$scratch/tree"
	mkdir -p "$scratch/tree/selftests"
	cp -r "$BERTH_SRC"/{uapi,scripts} "$scratch/tree"
	cp -r "$BERTH_SRC/selftests/release" "$scratch/tree/selftests"
	sed -i -E "$2" "$scratch/tree/selftests/release/abi/$1"
	"$scratch/tree/scripts/abi" check
}

notices() {
	if check_against_edited "$1" "$2" >"$scratch/report" 2>&1; then
		return 1
	fi
	grep "$3" "$scratch/report"
}

if [ "$(uname -m)" = x86_64 ]; then
	check "the released interface holds" "$BERTH_SRC/scripts/abi" check
	check "a lost call is noticed" notices libberth.abi "s/'berth_free'/'berth_gone'/; s/berth_free@/berth_gone@/" \
		berth_gone
	check "a moved field is noticed" notices libberth.abi \
		"/class-decl name='berth_ptr_info'/,/<\/class-decl>/s/offset-in-bits='128'/offset-in-bits='160'/" \
		berth_ptr_info
	check "a changed flag is noticed" notices constants 's/^(BERTH_POOL_STRICT) .*/\1 0x80/' \
		BERTH_POOL_STRICT
else
	skip "the released interface holds" "the baseline is for x86-64"
fi
finish
