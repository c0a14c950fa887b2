#!/bin/bash
# SPDX-License-Identifier: MIT
# The tree keeps to its layers, and scripts/layers would notice if it did not.
# shellcheck source=../lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

# put FILE TEXT: adds a file to the small tree, and compiles it if it is a source.
put() {
	mkdir -p "${1%/*}" "build/${1%/*}"
	printf '%b\n' "$2" >"$1"
	[[ $1 != *.c ]] || cc -w -I. -c -o "build/${1%.c}.o" "$1"
}

# calls FILE FUNCTION CALLEE: a source whose one function calls another, with no include.
calls() {
	put "$1" "int $3(void); int $2(void) { return $3(); }"
}

# ring FOLDER COUNT: that many files, each of which calls the next.
ring() {
	for ((i = 0; i < $2; i++)); do
		calls "$1/ring$i.c" "ring$i" "ring$(((i + 1) % $2))"
	done
}

sound_tree() {
	cd "$(mktemp -d -p "$scratch")" || return
	put uapi/berth.h 'int berth_a(void), berth_b(void);'
	put numa/numa.h 'int numa_open(void); /* Not numa_private(). */'
	put numa/host.h 'int numa_private(void);'
	put numa/host.c 'int numa_open(void) { return 0; } int numa_private(void) { return 0; }'
	put lib/pool/pool.h 'struct pool { int a; }; /* struct pool { in a comment } */'
	calls lib/pool/pool.c pool_open numa_open
	calls lib/evict/evict.c berth_a pool_open
	calls tools/main.c main berth_a
}

passes() {
	sound_tree
	"$@"
	"$BERTH_SRC/scripts/layers"
}

# refuses WORDS COMMAND...: after the command the check fails, with those words.
refuses() {
	sound_tree
	"${@:2}"
	if "$BERTH_SRC/scripts/layers" 2>report; then
		return 1
	fi
	grep -F "$1" report || ! cat report
}

# Each of these links is allowed by itself.
two_features_call_each_other() {
	calls lib/evict/evict.c berth_a berth_b
	calls lib/vm/map.c berth_b berth_a
}

check "the product keeps to its layers" env -C "$BERTH_SRC" scripts/layers "$BERTH_BUILD"
check "a sound tree passes, with a cycle of six" passes ring lib/heap 6
check "an upward include fails" refuses "lib/heap/a.h may not include lib/pool/pool.h" \
	put lib/heap/a.h '#include "lib/pool/pool.h"'
check "an upward include by a relative path fails" refuses "may not include lib/pool/pool.h" \
	put lib/heap/a.h '# include "../pool/pool.h"'
check "an include past numa's one header fails" refuses "kfd/a.h may not include numa/host.h" \
	put kfd/a.h '#include <numa/host.h>'
check "an upward link fails" refuses "lib/base/a.c may not link to lib/pool/pool.c: pool_open" \
	calls lib/base/a.c a pool_open
check "a link past numa's one header fails" refuses "may not link to numa/host.c: numa_private" \
	calls lib/pool/a.c a numa_private
check "a public call from below the features fails" refuses "may not link to lib/evict/evict.c" \
	calls lib/store/a.c a berth_a
check "a private call from the command fails" refuses "tools/a.c may not link" \
	calls tools/a.c a pool_open
check "a public call from a model fails" refuses "models/a.c may not link" calls models/a.c a berth_a
check "a cycle across folders fails" refuses "crosses a folder: lib/evict/evict.c lib/vm/map.c" \
	two_features_call_each_other
check "a cycle of seven fails" refuses "more than 6 files" ring lib/heap 7
check "a second struct with one tag fails" refuses "struct pool is defined more than once" \
	put tools/a.c 'struct pool\n{ int b; };'
check "a folder in no layer fails" refuses "lib/new/a.h is in no layer" put lib/new/a.h ''
finish
