#!/bin/bash
# SPDX-License-Identifier: MIT
# From the tarball, the package and a clone alike, an installed Berth works with its sources gone.
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"
cd "$scratch" || exit
readme_example >example.c
export BERTH_RUNTIME_DIR=$scratch/groups

# with_cmake LIBDIR
with_cmake() {
	cat >CMakeLists.txt <<-END
		cmake_minimum_required(VERSION 3.13)
		project(example C)
		find_package(berth 99 QUIET PATHS "$1/cmake")
		if(berth_FOUND)
			message(FATAL_ERROR "Berth claims a version that it has not reached")
		endif()
		find_package(berth 0.1 REQUIRED PATHS "$1/cmake")
		add_executable(shared example.c)
		target_link_libraries(shared berth::berth)
		add_executable(static example.c)
		target_link_libraries(static berth::static)
	END
	rm -rf cmake-build
	cmake -S . -B cmake-build
	env -u MAKEFLAGS cmake --build cmake-build
	ldd cmake-build/shared | grep -F "$1/libberth.so.0"
	same "still here: hello" "$(cmake-build/shared)"
	same "still here: hello" "$(cmake-build/static)"
}

# works PREFIX LIBDIR
works() {
	export PATH=$1/bin:$PATH PKG_CONFIG_PATH=$2/pkgconfig
	# shellcheck disable=SC2046 # several flags
	cc -Wall -Werror -o example example.c $(pkg-config --cflags --libs berth)
	same "still here: hello" "$(LD_LIBRARY_PATH=$2 ./example)"
	# shellcheck disable=SC2046
	cc -o static example.c $(pkg-config --cflags --libs --static berth | sed 's/-lberth/-l:libberth.a/')
	same "still here: hello" "$(./static)"
	with_cmake "$2"
	berth replay "$1/share/berth/train.csv" --verify --evict-every 900 | grep 'all intact'
	berth-model mi210x8 -- berth replay "$1/share/berth/train.csv" --node amd0 | grep 'on amd0'
	berth-model h100x2 -- berth replay "$1/share/berth/train.csv" --node cuda1 | grep 'on cuda1'
	berth-model h100x2 -- cat /proc/self/maps | grep -F "$2/berth/cuda/libcudart.so.12"
	berth-model --vram 64M h100x1 -- berth run --share -- "$BERTH_BUILD/examples/share/tenant" chat \
		</dev/null | grep loaded
	berth run --share -- printenv LD_PRELOAD | grep -F "$2/berth/share/libberth-share.so"
	compgen -G "$1/share/man/man5/berth-trace.5*"
	compgen -G "$1/share/man/man3/berth_free.3*"
}

from_tarball() {
	fresh_make -C "$BERTH_SRC" O="$scratch/dist" dist
	tar -xf dist/berth-*.tar.gz
	fresh_make -C berth-*/ CFLAGS=-O0 install PREFIX="$scratch/tarball"
	rm -rf berth-*/
	works "$scratch/tarball" "$scratch/tarball/lib"
}

# From sources that were never built, and beside a file of somebody else's.
uninstall() {
	touch tarball/share/berth/mine.csv
	tar -xf dist/berth-*.tar.gz
	fresh_make -C berth-*/ uninstall PREFIX="$scratch/tarball"
	[ ! -e "$(echo berth-*/)build" ]
	same "tarball/share/berth tarball/share/berth/mine.csv" \
		"$(find tarball ! -type d -o -name '*berth*' | paste -sd ' ')"
	fresh_make -C berth-*/ uninstall PREFIX="$scratch/tarball"
	rm -rf berth-*/
}

# As a newcomer does it: the README's first command, and then an install to another LIBDIR.
from_clone() {
	git clone -q "file://$BERTH_SRC" clone
	env -u O -u MAKEFLAGS CFLAGS=-O0 clone/scripts/quickstart >quickstart.log
	same 2 "$(grep -c 'all intact' quickstart.log)"
	grep -E "^== Three models take turns on (a driver model|this machine's GPU)" quickstart.log
	grep 'its bytes are intact' quickstart.log
	fresh_make -C clone CFLAGS=-O0 install DESTDIR="$scratch/staged" PREFIX="$scratch/cloned" \
		LIBDIR="$scratch/cloned/lib64"
	same "" "$(git -C clone status --short)"
	# Only the selftests may need the kernel's source.
	[ ! -e clone/build/kselftest ]
	mv "staged$scratch/cloned" cloned
	rm -rf clone
	works "$scratch/cloned" "$scratch/cloned/lib64"
}

# Unpacked into a root of its own: a test leaves the machine's packages alone.
from_package() {
	local package

	DEB_BUILD_OPTIONS=noautodbgsym fresh_make -C "$BERTH_SRC" O="$scratch/dist" deb
	for package in dist/deb/*.deb; do
		dpkg-deb -x "$package" root
	done
	dpkg-deb -f dist/deb/libberth0_*.deb Depends | grep liburing
	rm -rf dist/deb
	export PKG_CONFIG_SYSROOT_DIR=$scratch/root
	works "$scratch/root/usr" "$scratch/root/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)"
}

if git -C "$BERTH_SRC" rev-parse -q --verify HEAD >/dev/null; then
	check "from the tarball" from_tarball
	check "make uninstall removes all of that, and nothing else" uninstall
	check "from a clone, by the quickstart" from_clone
	if command -v dpkg-buildpackage >/dev/null; then
		check "from the Debian packages" from_package
	else
		skip "from the Debian packages" "there is no dpkg-buildpackage"
	fi
else
	skip "installing" "a release is made from git, and this is no checkout"
fi
finish
