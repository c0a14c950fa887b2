#!/bin/bash
# SPDX-License-Identifier: MIT
# The Python package with NumPy alone.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

# The distribution's NumPy belongs to the distribution's Python.
python=${PYTHON:-/usr/bin/python3}

if ! "$python" -c 'import numpy' 2>/dev/null; then
	skip "the Python package" "$python has no NumPy"
	finish
fi

# Python is not built with the sanitizers, and does not free all that it holds at exit.
sanitizers=$(ldd "$BERTH_LIBRARY" | awk '/lib[at]san/ { print $3 }')
export ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0
# shellcheck disable=SC2016 # for the inner shell, which runs after a model has set LD_PRELOAD
run_python=(sh -c 'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"' "$sanitizers" "$python")
run_tests=("${run_python[@]}" -X faulthandler -W error "$here/run_tests.py")

numpy_example() {
	"${run_python[@]}" "$BERTH_SRC/examples/python/numpy_sleep.py" | tee "$scratch/said"
	grep -x 'asleep: 0 held, 32 MiB on disk' "$scratch/said"
}

for module in test_snapshot test_pool test_parts test_numpy test_block test_weights_files \
	test_group; do
	suite "$module" "${run_tests[@]}" "$module"
done
check "the NumPy example" numpy_example
# The sanitizers have their own handler for faults, which would take the place of the default one.
ASAN_OPTIONS=$ASAN_OPTIONS:handle_segv=0 suite test_faults "${run_tests[@]}" test_faults

TEST_NODE=cpu suite test_sharing "${run_tests[@]}" test_sharing
for machine in h100x2:cuda0 hipx2:hip0 mi210x8:amd0; do
	TEST_NODE=${machine#*:} suite "test_sharing@${machine%:*}" \
		"$BERTH_BUILD/berth-model" --no-leaks "${machine%:*}" -- "${run_tests[@]}" test_sharing
done
finish
