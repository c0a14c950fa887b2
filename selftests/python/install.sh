#!/bin/bash
# SPDX-License-Identifier: MIT
# "pip install ." without a network, and the installed package with no source tree behind it.

# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"

python=${PYTHON:-/usr/bin/python3}
venv=$scratch/venv
unset BERTH_LIBRARY PYTHONPATH MAKEFLAGS

installs() {
	mkdir "$scratch/a checkout"
	tar -C "$BERTH_SRC" --exclude=./.git --exclude='./build*' -c . | tar -C "$scratch/a checkout" -x
	"$python" -m venv --system-site-packages "$venv"
	cd "$scratch/a checkout"
	CFLAGS=-O0 "$venv/bin/pip" install --no-index --no-build-isolation --no-cache-dir .
	rm -rf "$scratch/a checkout"
}

carries_the_library() {
	local library
	library=$("$venv/bin/python" -c 'import berth; print(berth.library_path())')
	[[ $library = "$venv"/*/berth/libberth.so.0 ]]
	[ -f "${library%/*}/py.typed" ]
	"$venv/bin/python" -c 'import berth, importlib.metadata as m; assert berth.version() == m.version("berth")'
	"$venv/bin/python" "$BERTH_SRC/examples/python/numpy_sleep.py"
}

prefers_a_loaded_library() {
	"$venv/bin/python" - "$BERTH_BUILD/libberth.so" <<-'END'
		import ctypes, sys, berth
		ctypes.CDLL(sys.argv[1])
		berth.Pool().close()
		assert "site-packages/berth/libberth" not in open("/proc/self/maps").read()
	END
}

has_the_converter() {
	"$venv/bin/berth-snapshot" --help | grep -F -- --device
}

if ! "$python" -c 'import ensurepip, numpy, setuptools, wheel' 2>/dev/null; then
	skip "pip installs the package" "$python lacks venv, NumPy, setuptools or wheel"
	finish
fi
cd "$scratch" || exit
check "pip installs the package" installs
check "it carries the library, and NumPy arrays sleep" carries_the_library
check "it prefers a library that is loaded already" prefers_a_loaded_library
check "it has the converter as a command" has_the_converter
finish
