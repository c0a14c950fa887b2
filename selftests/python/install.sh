#!/bin/bash
# SPDX-License-Identifier: MIT
# The package from a wheel and from a git URL, with no network and no source tree behind it.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"

python=${PYTHON:-/usr/bin/python3}
venv=$scratch/venv
unset BERTH_LIBRARY PYTHONPATH MAKEFLAGS

pip_offline() {
	CFLAGS=-O0 "$venv/bin/pip" "$1" --no-index --no-build-isolation --no-cache-dir "${@:2}"
}

new_venv() {
	"$python" -m venv --clear --system-site-packages "$venv"
}

from_a_wheel() {
	mkdir "a checkout"
	tar -C "$BERTH_SRC" --exclude=./.git --exclude='./build*' -c . | tar -C "a checkout" -x
	new_venv
	pip_offline wheel --no-deps -w wheels "./a checkout"
	rm -rf "a checkout"
	pip_offline install wheels/berth-*.whl
}

from_a_git_url() {
	new_venv
	pip_offline install "git+file://$BERTH_SRC@$(git -C "$BERTH_SRC" rev-parse HEAD)"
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

has_the_commands() {
	"$venv/bin/berth" topo | grep cpu
	"$venv/bin/berth-snapshot" --help | grep -F -- --device
}

# PyTorch has a Python of its own, which gets the installed package and nothing else of the venv.
serves_models() {
	mkdir -p installed
	ln -sfn "$venv"/lib/python*/site-packages/berth installed/berth
	cp "$BERTH_SRC/examples/python/model_server.py" .
	PYTHONPATH=$PWD/installed "$BERTH_CLIENTS/pytorch-cpu/bin/python" model_server.py
}

if ! "$python" -c 'import ensurepip, numpy, setuptools, wheel' 2>/dev/null; then
	skip "pip installs the package" "$python lacks venv, NumPy, setuptools or wheel"
	finish
fi
cd "$scratch" || exit
for source in a_wheel a_git_url; do
	title="from ${source//_/ }"
	if [ "$source" = a_git_url ] && ! git -C "$BERTH_SRC" rev-parse -q --verify HEAD >/dev/null; then
		skip "$title" "this is no checkout"
		continue
	fi
	check "$title: pip installs the package" "from_$source"
	check "$title: it carries the library, and NumPy arrays sleep" carries_the_library
	check "$title: it prefers a library that is loaded already" prefers_a_loaded_library
	check "$title: it has the commands" has_the_commands
	if has_client pytorch-cpu; then
		check "$title: three transformers models take turns" serves_models
	fi
done
finish
