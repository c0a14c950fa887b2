#!/bin/bash
# SPDX-License-Identifier: MIT
# The headers, the exports and the man pages tell of the same calls.
# shellcheck source=lib.sh
. "$(dirname "$(realpath "$0")")/lib.sh"
cd "$BERTH_SRC" || exit

declared() {
	cat uapi/berth.h uapi/berth/*.h | tr '\n' ' ' | grep -oE 'BERTH_API [a-z][^(]*\(' |
		grep -oE 'berth_[a-z0-9_]+\($' | tr -d '(' | sort
}

exports_are_the_declared_calls() {
	diff <(declared) <(nm -D --defined-only "$BERTH_BUILD/libberth.so" |
		awk '$2 != "A" && $3 !~ /^__odr_asan/ { sub(/@.*/, "", $3); print $3 }' | sort)
}

static_library_has_no_other_global() {
	diff <(declared) <(nm -g --defined-only "$BERTH_BUILD/libberth.a" |
		awk 'NF == 3 && $3 !~ /^(__odr_asan|DW\.ref)/ { print $3 }' | sort)
}

every_call_has_a_man_page() {
	scripts/install-man "$scratch/man"
	diff <(declared) <(find "$scratch/man/man3" -name '*.3' -printf '%f\n' | sed 's/\.3$//' | sort)
	same "" "$(grep -L '^\.SH ERRORS' docs/man/*.3)"
}

# Padding would be bytes that a caller leaves unset, and that a later field could not use.
each_header_compiles_alone() {
	local header

	for header in uapi/berth.h uapi/berth/*.h; do
		echo "#include <${header#uapi/}>" |
			"$@" -Iuapi -Wall -Wextra -Wpedantic -Wpadded -Werror -fsyntax-only -
	done
}

every_struct_begins_with_its_size() {
	same "" "$(grep -hA1 -E '^struct berth_[a-z_]+ \{' uapi/berth.h uapi/berth/*.h |
		grep -vE '^(struct |--$|	size_t sz;)' || true)"
}

versions_agree() {
	same "berth $(sed -n '1s/.*(\(.*\)).*/\1/p' debian/changelog)" "$("$BERTH_BUILD/berth" --version)"
}

check "the shared library exports what the headers declare" exports_are_the_declared_calls
check "the static library has no other global" static_library_has_no_other_global
check "every call has a man page with its errors" every_call_has_a_man_page
check "the headers are C11" each_header_compiles_alone cc -x c -std=c11
check "the headers are C++17" each_header_compiles_alone c++ -x c++ -std=c++17
check "every struct begins with sz" every_struct_begins_with_its_size
check "the package has the library's version" versions_agree
check "a thread may exit, and the process fork, after dlclose" \
	"$BERTH_BUILD/selftests/release/unload" "$BERTH_BUILD/libberth.so"
finish
