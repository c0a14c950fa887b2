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
	same "" "$(grep -L '^\.SH ERRORS' man/*.3)"
}

# Padding would be bytes that a caller leaves unset, and that a later field could not use.
each_header_compiles_alone() {
	local header

	for header in uapi/berth.h uapi/berth/*.h; do
		echo "#include <${header#uapi/}>" |
			"$@" -Iuapi -Wall -Wextra -Wpedantic -Wpadded -Werror -fsyntax-only -
	done
}

# The two exceptions are elements of arrays, which could not grow even with a size.
every_struct_begins_with_its_size() {
	same "" "$(grep -hA1 -E '^struct berth_[a-z_]+ \{' uapi/berth.h uapi/berth/*.h |
		sed -E '/^struct berth_(range|file_block) /,+1d' |
		grep -vE '^(struct |--$|	size_t sz;)' || true)"
}

# The macro sets sz and the named fields, and zeroes the others.
options_macro_works() {
	"$@" -Iuapi -Wall -Werror -o "$scratch/opts" - <<-'END'
		#include <berth.h>
		int main(void)
		{
			BERTH_OPTS(berth_pool_opts, opts, .name = "weights", .limit = 7);
			BERTH_OPTS(berth_pool_info, info);

			return opts.sz != sizeof(opts) || opts.name[0] != 'w' || opts.limit != 7 ||
			       opts.node || opts.reserved || info.sz != sizeof(info) || info.caps;
		}
	END
	"$scratch/opts"
}

versions_agree() {
	same "berth $(sed -n '1s/.*(\(.*\)).*/\1/p' debian/changelog)" "$("$BERTH_BUILD/berth" --version)"
}

check "the shared library exports what the headers declare" exports_are_the_declared_calls
check "the static library has no other global" static_library_has_no_other_global
check "every call has a man page with its errors" every_call_has_a_man_page
check "the headers are C11" each_header_compiles_alone cc -x c -std=c11
check "the headers are C++17" each_header_compiles_alone c++ -x c++ -std=c++17
check "BERTH_OPTS works in C11" options_macro_works cc -x c -std=c11
check "BERTH_OPTS works in C++17" options_macro_works c++ -x c++ -std=c++17
check "every struct begins with sz" every_struct_begins_with_its_size
check "the package has the library's version" versions_agree
check "a thread may exit, and the process fork, after dlclose" \
	"$BERTH_BUILD/selftests/release/unload" "$BERTH_BUILD/libberth.so"
finish
