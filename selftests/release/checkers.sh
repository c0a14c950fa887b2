#!/bin/bash
# SPDX-License-Identifier: MIT
# Built for ASan or Valgrind, a host pool lets them find a user's overruns, and nothing else.
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"

# finds_only_mistakes SETTING COMPLAINT [LAUNCHER...]
finds_only_mistakes() {
	local out=$scratch/${1%%=*} size use mistake
	local run=("${@:3}" "$out/selftests/release/overrun")

	fresh_make -C "$BERTH_SRC" O="$out" CFLAGS='-O0 -gdwarf-4' CONFIG_KFD=n CONFIG_CUDA=n "$1" \
		"${run[-1]}"
	for size in 100 3000001; do
		for use in none write-while-migrating export-twice-at-once write-behind-fence; do
			"${run[@]}" "$size" "$use"
		done
		for mistake in past-end past-end-of-export past-end-after-fence after-free after-fence \
			freed-before-restore; do
			if "${run[@]}" "$size" "$mistake" 2>"$scratch/report"; then
				echo "$mistake went unseen in a block of $size"
				return 1
			fi
			grep "$2" "$scratch/report"
		done
	done
}

unset LD_PRELOAD
check "AddressSanitizer" finds_only_mistakes SANITIZE=address use-after-poison
check "Valgrind" finds_only_mistakes CONFIG_VALGRIND=y 'Invalid write' valgrind -q --error-exitcode=1
finish
