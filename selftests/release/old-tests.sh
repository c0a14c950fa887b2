#!/bin/bash
# SPDX-License-Identifier: MIT
# The last release's own test programs, built from its sources, pass against today's library
# and models. The file "corrected" names the assertions of a result since corrected.
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"

release=9c1501b4b35a
tree=$BERTH_BUILD/release-$release
corrected=$BERTH_SRC/selftests/release/corrected

# Host memory and one model of each driver.
setups='host|mi210x8|h100x2|hipx2'
# These test a model or a private header, and not the public interface.
private='^(kfd-model:|kfd:abi@|cuda:model@|group:peers@)'
# The programs that the tests start.
helpers=(build/selftests/group/{puppet,crowd-member})

# Prints "TOPIC/PROGRAM@SETUP" for each run that the release's quick tier had.
list_runs() {
	# shellcheck disable=SC2016 # make expands it
	fresh_make -C "$tree" --eval 'runs: ; @printf "%s\n" $(runs-quick)' runs |
		grep -E "@($setups)\$" | grep -vE "$private" | tr : /
}

# The programs are linked with the release's library, so they ask for its symbol versions.
build_once() {
	[ -e "$tree/built" ] && return
	rm -rf "$tree"
	mkdir -p "$tree/build"
	git -C "$BERTH_SRC" archive "$release" | tar -xm -C "$tree"
	cp -r "$BERTH_BUILD/kselftest" "$tree/build"
	list_runs | sed 's|^|build/selftests/|; s/@.*//' | sort -u >"$scratch/programs"
	# shellcheck disable=SC2046 # one target a line
	fresh_make -C "$tree" CFLAGS=-O1 $(cat "$scratch/programs") "${helpers[@]}"
	touch "$tree/built"
}

put_today_in_place() {
	# shellcheck disable=SC2046 # one target a line
	fresh_make -C "$tree" $(list_runs | sed 's|^|build/selftests/|')
	ln -sf "$BERTH_BUILD"/{libberth.so.0,berth-model} "$tree/build"
	ldd "$tree/build/selftests/core/alloc" | awk '/libberth/ { print $3 }' >"$scratch/loaded"
	same "$(realpath "$BERTH_BUILD/libberth.so.0")" "$(realpath "$(cat "$scratch/loaded")")"
}

# Leaves each run's output, and then its exit status, in a log beside its program.
run_all() {
	# shellcheck disable=SC2016 # for the inner shell
	list_runs | sed "s|^|$tree/build/selftests/|" | tr '\n' '\0' |
		xargs -0 -n 1 -P "${JOBS:-$(nproc)}" bash -c '{ "$1"; echo "exit $?"; } 2>&1 | cat >"$1.log"' -
}

# passed RUN: it ran to its end, and each test that failed did so only at corrected assertions.
passed() {
	awk '
	FILENAME == ARGV[1] { corrected["# selftests/" $1]; next }
	/^#  RUN/ { excused = 0 }
	/:Expected / {
		split($0, place, ":")
		if ((place[1] ":" place[2]) in corrected)
			excused = 1
		else
			broken = 1
	}
	/^not ok/ { failures++; broken = broken || !excused }
	/^# Totals/ { ended = 1 }
	# With no test to blame, a failure comes from the model: it found a leak or a misuse.
	/^exit [1-9]/ && !failures { broken = 1 }
	!/^(ok |#  RUN|# +OK )/
	END { exit broken || !ended }' "$corrected" "$tree/build/selftests/$1.log"
}

if ! git -C "$BERTH_SRC" cat-file -e "$release^{commit}" 2>/dev/null; then
	skip "the release's tests pass" "this tree lacks the release's history; try git fetch --unshallow"
	finish
fi
check "the release's tests build" build_once
check "they load today's library" put_today_in_place
[ "$tap_failed" = 0 ] || finish
run_all
for run in $(list_runs); do
	check "the release's $run" passed "$run"
done
finish
