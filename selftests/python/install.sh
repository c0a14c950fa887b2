#!/bin/bash
# SPDX-License-Identifier: MIT
# The package from a wheel and from a git URL, with no network and no source tree behind it.

# shellcheck source=selftests/python/lib.sh
. "$(dirname "$(readlink -f "$0")")/lib.sh"
# shellcheck source=selftests/docs/lib.sh
. "$BERTH_SRC/selftests/docs/lib.sh"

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

# pip judges the wheel's tags as it would for those interpreters.
suits_other_pythons() {
	local version

	[[ $(echo wheels/*.whl) = *-py3-none-manylinux_*_"$(uname -m)".whl ]]
	for version in 3.9 3.14; do
		"$venv/bin/pip" download --no-index --no-deps --python-version "$version" -d accepted \
			wheels/*.whl
	done
}

# The dynamic loader stops at an empty file, so whatever asks for the system's copy of one of
# Berth's libraries fails as it would on a system without them.
hide_system_libraries() {
	mkdir -p hidden
	ldd "$BERTH_BUILD"/{berth,berth-model,libberth.so} | awk '/=>/ { print $1 }' |
		grep -vE '^lib(c|m|dl|pthread|rt)\.so' | (cd hidden && xargs touch)
	[ -e hidden/libnuma.so.1 ]
	! LD_LIBRARY_PATH=$PWD/hidden "$BERTH_BUILD/berth" --version
}

carries_the_licences() {
	local folder

	for folder in "$venv"/lib/berth/carried "$venv"/lib/python*/site-packages/berth/carried; do
		same "$(find "$folder" -name '*.so*' | wc -l)" "$(find "$folder" -name 'LICENSE.*' | wc -l)"
		grep 'GNU LESSER GENERAL PUBLIC LICENSE' "$folder"/LICENSE.libnuma*
	done
}

from_a_git_url() {
	new_venv
	pip_offline install "git+file://$BERTH_SRC@$(git -C "$BERTH_SRC" rev-parse HEAD)"
}

carries_the_library() {
	local library
	library=$("$venv/bin/python" -c 'import berth; print(berth.library_path())')
	[[ $(realpath "$library") = "$venv"/*/berth/libberth.so.0 ]]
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
	"$venv/bin/berth-model" mi210x8 -- "$venv/bin/berth" topo | grep amd7
	"$venv/bin/berth-model" hipx2 -- "$venv/bin/berth" replay "$BERTH_SRC/examples/traces/train.csv" \
		--node hip1 | grep 'on hip1'
	"$venv/bin/berth-snapshot" --help | grep -F -- --device
}

serves_models() {
	cp "$BERTH_SRC/examples/python/model_server.py" .
	"$BERTH_CLIENTS/pytorch-cpu/bin/python" model_server.py
}

if ! "$python" -c 'import ensurepip, numpy, setuptools, wheel' 2>/dev/null; then
	skip "pip installs the package" "$python lacks venv, NumPy, setuptools or wheel"
	finish
fi
cd "$scratch" || exit
check "the system's libraries can be hidden" hide_system_libraries
mkdir installed
export PATH=$venv/bin:$PATH
export BERTH_CC_FLAGS="'-I$venv/include' '$venv/lib/libberth.so.0' '-Wl,-rpath,$venv/lib'"
for source in a_wheel a_git_url; do
	title="from ${source//_/ }"
	if [ "$source" = a_git_url ] && ! git -C "$BERTH_SRC" rev-parse -q --verify HEAD >/dev/null; then
		skip "$title" "this is no checkout"
		continue
	fi
	check "$title: pip installs the package" "from_$source"
	[ "$source" = a_git_url ] || check "$title: it suits Python 3.9 and 3.14" suits_other_pythons
	check "$title: it has the licences of the libraries that it carries" carries_the_licences
	check "$title: it prefers a library that is loaded already" prefers_a_loaded_library

	# PyTorch has a Python of its own, which gets the installed package and nothing else of the venv.
	ln -sfn "$venv"/lib/python*/site-packages/berth installed/berth
	export PYTHONPATH=$scratch/installed LD_LIBRARY_PATH=$scratch/hidden
	check "$title: it carries the library, and NumPy arrays sleep" carries_the_library
	check "$title: it has the commands" has_the_commands
	check_snippets "$title: " "$venv/bin/python" README.md
	if has_client pytorch-cpu; then
		check "$title: three transformers models take turns" serves_models
	fi
	unset PYTHONPATH LD_LIBRARY_PATH
done
finish
