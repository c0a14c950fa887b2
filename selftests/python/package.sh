#!/bin/bash
# SPDX-License-Identifier: MIT
# The Python package, from the source tree, over the library that was just built.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

here=$BERTH_SRC/selftests/python
# The distribution's NumPy belongs to the distribution's Python.
python=${PYTHON:-/usr/bin/python3}
export BERTH_LIBRARY=$BERTH_BUILD/libberth.so PYTHONPATH=$BERTH_SRC/adapters/python:$here
export PYTHONDONTWRITEBYTECODE=1 OPENBLAS_NUM_THREADS=1

if ! "$python" -c 'import numpy' 2>/dev/null; then
	skip "the Python package" "$python has no NumPy"
	finish
fi

# Python is not built with the sanitizers, and does not free all that it holds at exit.
sanitizers=$(ldd "$BERTH_LIBRARY" | awk '/lib[at]san/ { print $3 }')
run_python=(env ${sanitizers:+"LD_PRELOAD=$sanitizers"} ASAN_OPTIONS=detect_leaks=0 "$python")

# suite MODULE [COMMAND...]: one result for each of its tests, and one for how Python ended.
suite() {
	local module=$1 result name reason status
	shift
	"$@" "${run_python[@]}" -X faulthandler -W error "$here/run_tests.py" "$module" \
		>"$scratch/results" 2>"$scratch/errors"
	status=$?
	while IFS=$'\t' read -r result name reason; do
		case $result in
		pass | fail) check "$module: $name" test "$result" = pass ;;
		skip) skip "$module: $name" "$reason" ;;
		*) echo "# $name" ;;
		esac
	done <"$scratch/results"
	check "$module: ends in silence" same 0 "$status$(cat "$scratch/errors")"
}

numpy_example() {
	"${run_python[@]}" "$BERTH_SRC/examples/python/numpy_sleep.py" | tee "$scratch/said"
	grep -x 'asleep: 0 held, 32 MiB on disk' "$scratch/said"
}

suite test_abi
suite test_snapshot
suite test_pool
suite test_numpy
suite test_frameworks "$BERTH_BUILD/berth-model" --no-leaks h100x2 --
check "the NumPy example" numpy_example
finish
