#!/bin/bash
# SPDX-License-Identifier: MIT
# Runs each parser under libFuzzer, ASan and UBSan, from a fixed seed for a fixed number of runs.
# FUZZ_SEED and FUZZ_SCALE=N look elsewhere and N times as long. Findings stay in build/fuzz.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(readlink -f "$0")")/../lib/tap.sh"
# shellcheck source=selftests/tools/machines.sh
. "$BERTH_SRC/selftests/tools/machines.sh"

out=$(readlink -f "$BERTH_BUILD")/fuzz
targets=(trace size nodes isa numa-maps root message)
cd "$scratch" || exit

if ! echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
	clang -fsanitize=fuzzer,address -x c -o probe - 2>/dev/null; then
	skip "the parsers" "needs clang with libFuzzer"
	finish
fi

# seed TARGET TEXT...
seed() {
	local target=$1 text count=0
	shift
	mkdir -p "$target"
	for text; do
		printf '%b' "$text" >"$target/$count"
		count=$((count + 1))
	done
}

# The sizes and ids that matter are too long to come by chance.
cat >words <<'EOF'
"18446744073709551615"
"4294967296"
"2147483648"
"16777216"
"1024"
"\x0c"
"\xef\xbb\xbf"
"\xc2\xa0"
"\x0d\x0a"
EOF

seed trace "$(head -n 70 "$BERTH_SRC/examples/traces/train.csv")" \
	'\xef\xbb\xbfTitle\r\nSIZE;"Op";id;n\r\n1.048.576;alloc;0x1f;"a\n""b"""\r\nNaN;free;31;\r\n' \
	'# berth-trace 1\nop\tid\tsize\nalloc\t="1"\t4.096E+03\nop\tid\tsize\nfree\t1\t4K\n\x1a' \
	'\xff\xfeo\0p\0,\0i\0d\0,\0s\0i\0z\0e\0\n\0\xa0\0f\0r\0e\0e\0,\0\x31\0'
seed size 4096 0x1f 1.5G '64 MiB' 1,048,576.00 "1'024B" 4.096E+03 16383.999P '\xf0\x9f\x98\x80'
seed nodes cpu0 amd63 cuda16777215 hip1 all 0-3,5 '!1' +0-1 '!+0' cpu0,amd3
seed isa amdgcn-amd-amdhsa--{gfx90a:xnack-,gfx942:sramecc+:xnack+,gfx1100,gfx10-3-generic}
# A version and a type, after which the target fills in the rest.
seed message '\x01\0gb\x0'{0..6}'\0\0\0'
seed numa-maps
seed root
export FUZZ_ROOT=$scratch/machine
small_process process
cp process/proc/42/numa_maps numa-maps/
small_machine "$FUZZ_ROOT"
find "$FUZZ_ROOT" -type f -printf '/%P\n' | while read -r file; do
	echo "$file" | cat - "$FUZZ_ROOT$file" >"root/${file//\//_}"
done

build() {
	env -u MAKEFLAGS make -s -C "$BERTH_SRC" -j"$(nproc)" O="$out" CC=clang FUZZ=y \
		SANITIZE=address,undefined CFLAGS='-O1 -gline-tables-only -fsanitize=fuzzer-no-link' \
		"${targets[@]/#/$out/selftests/fuzz/fuzz-}"
}

# fuzz TARGET RUNS LONGEST-INPUT
fuzz() {
	local runs=$(($2 * ${FUZZ_SCALE:-1}))

	"$out/selftests/fuzz/fuzz-$1" -seed="${FUZZ_SEED:-1}" -runs="$runs" -max_len="$3" \
		-dict=words -timeout=20 -close_fd_mask=1 -verbosity=0 -print_final_stats=1 -artifact_prefix="$out/$1-" "$1" 2>&1 |
		tee log
	grep -qx "stat::number_of_executed_units: $runs" log
}

check "the targets build" build
check "traces" fuzz trace 60000 1024
check "sizes" fuzz size 150000 128
check "node names and lists" fuzz nodes 40000 64
check "ISA names" fuzz isa 100000 96
check "numa_maps" fuzz numa-maps 60000 1024
check "a group's messages" fuzz message 100000 1024
check "captured machines" fuzz root 3000 1024
finish
