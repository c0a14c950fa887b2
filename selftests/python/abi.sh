#!/bin/bash
# SPDX-License-Identifier: MIT
# The package's generated copy of the C interface. After a change to uapi/, run scripts/gen-python-abi.py.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

python=${PYTHON:-/usr/bin/python3}

check "it is up to date" "$python" "$BERTH_SRC/scripts/gen-python-abi.py" --check
suite test_abi "$python" -W error "$here/run_tests.py" test_abi
finish
