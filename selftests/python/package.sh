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
export ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0
# shellcheck disable=SC2016 # for the inner shell, which runs after a model has set LD_PRELOAD
run_python=(sh -c 'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"' "$sanitizers" "$python")

# suite MODULE [MACHINE]: one result for each of its tests, and one for how Python ended.
suite() {
	local module=$1${2:+@$2} result name reason status
	${2:+"$BERTH_BUILD/berth-model" --no-leaks "$2" --} \
		"${run_python[@]}" -X faulthandler -W error "$here/run_tests.py" "$1" \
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

# gpu_example NAME MACHINE PATTERN: the example prints two lines that match.
gpu_example() {
	"$BERTH_BUILD/berth-model" "$2" -- "${run_python[@]}" "$BERTH_SRC/examples/python/$1.py" |
		tee "$scratch/said"
	same 2 "$(grep -cE "$3" "$scratch/said")"
}

suite test_abi
suite test_snapshot
suite test_pool
suite test_numpy
check "the NumPy example" numpy_example

PYTHONPATH+=:$here/standins
for machine in h100x2 hipx2; do
	suite test_frameworks "$machine"
	for example in torch_sleep cupy_sleep; do
		check "$example.py, under a stand-in on $machine" \
			gpu_example "$example" "$machine" '^(host|disk): 16 MiB freed while asleep'
	done
	check "cupy_allocator.py, under a stand-in on $machine" \
		gpu_example cupy_allocator "$machine" '^(the sum is 499500|0 blocks are left)$'
done
finish
