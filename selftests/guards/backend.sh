#!/bin/bash
# SPDX-License-Identifier: MIT
# In a copy of the tree, three lines add the example back end, and it passes the common tests.
# shellcheck source=../release/lib.sh
. "$(dirname "$(realpath "$0")")/../release/lib.sh"

tree=$scratch/tree
parts=(Kbuild Makefile adapters cuda examples kfd lib models numa scripts selftests tools uapi)

three_lines_add_it() {
	mkdir -p "$tree/build"
	cd "$BERTH_SRC"
	cp -r "${parts[@]}" "$tree"
	cp -r "$BERTH_BUILD/kselftest" "$tree/build"
	env -C "$tree" examples/backend/enable.sh
	for part in "${parts[@]}"; do
		diff -r -x __pycache__ "$part" "$tree/$part" || true
	done | grep '^[<>]' >"$scratch/changes"
	same ">>>" "$(cut -c 1 "$scratch/changes" | tr -d '\n')"
}

# Prints "build/selftests/TOPIC/PROGRAM@memfd" for each common test.
list_runs() {
	# shellcheck disable=SC2016 # make expands it
	fresh_make -C "$tree" --eval 'runs: ; @printf "%s\n" $(filter %@memfd,$(run-files))' runs
}

# The other GPU back ends would only lengthen the build.
it_builds() {
	# shellcheck disable=SC2046 # one target a line
	fresh_make -C "$tree" CFLAGS=-O1 WERROR=1 CONFIG_KFD=n CONFIG_CUDA=n build/berth \
		$(list_runs | sed 'p; s/@memfd$//')
}

topo_shows_it() {
	"$tree/build/berth" topo >"$scratch/topo"
	grep -E '^memfd0 +64 GiB' "$scratch/topo"
	grep -E '^memfd0-1 +vram-private' "$scratch/topo"
}

# A program that skipped everything on the new kind would prove nothing.
passes() {
	BERTH_SRC=$tree BERTH_BUILD=$tree/build "$tree/$1" 2>&1 | tee "$scratch/log" |
		grep -vE '^(ok |#  RUN|# +OK )'
	if grep -E '# SKIP memfd[0-9]' "$scratch/log"; then
		return 1
	fi
	grep -E '^ok [0-9]+ ' "$scratch/log" | grep -cv '# SKIP'
}

check "three lines add the back end" three_lines_add_it
check "the library, the command and the common tests build" it_builds
[ "$tap_failed" = 0 ] || finish
check "berth topo shows its nodes" topo_shows_it
check "it keeps to the layers" env -C "$tree" scripts/layers
mapfile -t runs < <(list_runs)
check "there are common tests" test "${#runs[@]}" -gt 0
for run in "${runs[@]}"; do
	check "${run#build/selftests/}" passes "$run"
done
finish
