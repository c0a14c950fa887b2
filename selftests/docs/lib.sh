# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced after tap.sh: runs the manual's snippets against whichever Berth the environment names.

snippets=$BERTH_SRC/selftests/docs/snippets.py

# run_snippet PYTHON PAGE:LINE
run_snippet() {
	cd "$(mktemp -d -p "${scratch:?}")" || return
	BERTH_RUNTIME_DIR=$PWD/groups "$1" "$snippets" run "$2"
}

# check_snippets TITLE PYTHON PAGE...: one result for each snippet of the pages.
check_snippets() {
	local title=$1 python=$2 list place client

	list=$("$python" "$snippets" list "${@:3}")
	check "${title}there are snippets to run" test -n "$list"
	while read -r place client; do
		if [ "$client" = - ] || [ -e "$BERTH_CLIENTS/$client/.specs" ]; then
			check "$title$place" run_snippet "$python" "$place" </dev/null
		else
			skip "$title$place" "$client is not installed: $(cat "$BERTH_CLIENTS/$client.missing" \
				2>/dev/null || echo "scripts/check --full does that, with micromamba")"
		fi
	done <<<"$list"
}
