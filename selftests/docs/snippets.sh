#!/bin/bash
# SPDX-License-Identifier: MIT
# snippets.sh [PAGE...]: each snippet of the manual runs, and prints what its page shows.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"
# shellcheck source=lib.sh
. "$BERTH_SRC/selftests/docs/lib.sh"
cd "$BERTH_SRC" || exit

export PATH=$BERTH_BUILD:$PATH PYTHONPATH=$BERTH_SRC/adapters/python PYTHONDONTWRITEBYTECODE=1
export BERTH_LIBRARY=$BERTH_BUILD/libberth.so
export BERTH_CC_FLAGS="'-I$BERTH_SRC/uapi' '$BERTH_LIBRARY' '-Wl,-rpath,$BERTH_BUILD'"

[ $# -gt 0 ] || set -- README.md docs/*.md
# The distribution's NumPy belongs to the distribution's Python.
check_snippets "" "${PYTHON:-/usr/bin/python3}" "$@"
finish
