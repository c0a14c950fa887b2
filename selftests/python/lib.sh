# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Sourced: runs the Python package from the source tree, over the library that was just built.

# shellcheck source=../lib/tap.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lib/tap.sh"

here=$BERTH_SRC/selftests/python
export BERTH_LIBRARY=$BERTH_BUILD/libberth.so PYTHONPATH=$BERTH_SRC/adapters/python:$here
export BERTH_RUNTIME_DIR=$scratch/groups
export PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1

# suite TITLE COMMAND...: one result for each test that run_tests.py ran, and one for how it ended.
suite() {
	local title=$1 result name reason status
	shift
	"$@" >"$scratch/results" 2>"$scratch/errors"
	status=$?
	while IFS=$'\t' read -r result name reason; do
		case $result in
		pass | fail) check "$title: $name" test "$result" = pass ;;
		skip) skip "$title: $name" "$reason" ;;
		*) echo "# $name" ;;
		esac
	done <"$scratch/results"
	check "$title: ends in silence" \
		same 0 "$status$(grep -v '^berth-model: kernels dispatched' "$scratch/errors")"
}

# has_client NAME: whether that line of "clients" is installed. If not, it reports a skip.
has_client() {
	[ -e "$BERTH_CLIENTS/$1/.specs" ] && return
	skip "$1" "$1 is not installed: $(cat "$BERTH_CLIENTS/$1.missing" 2>/dev/null ||
		echo "scripts/check --full does that, with micromamba")"
	return 1
}
