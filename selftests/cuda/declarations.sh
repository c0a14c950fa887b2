#!/bin/bash
# SPDX-License-Identifier: MIT
# Every constant, type, struct and signature that Berth or its model declares, against the toolkit's.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

toolkit=${CUDA_HOME:-/usr/local/cuda}
types=(cuda/types.h cuda/front_types.h models/cuda/types.h)
headers=("${types[@]}" cuda/calls.h models/cuda/api.h models/cuda/more.h)
real=(-DHAVE_CUDA_H -idirafter "$toolkit/include")

# A statement that prints each fact that the headers state. Fields are taken from their text.
facts() {
	awk '
	/^#define CU/ && NF > 2 { print "VALUE(" $2 ");" }
	/^typedef .*;/ {
		match($0, /(CU|cu)[A-Za-z0-9_]*(\)\(.*\))?;/)
		name = substr($0, RSTART)
		sub(/[);].*/, "", name)
		print "TYPE(" name ");"
	}
	/^typedef struct \{/ { inside = 1; count = 0; next }
	inside && /^\tstruct \{/ { nested = count; next }
	inside {
		name = $NF
		gsub(/^\*|\[.*|;/, "", name)
		if (/^\}/) {
			print "TYPE(" name ");"
			for (i = 0; i < count; i++)
				print "FIELD(" name ", " fields[i] ");"
			inside = 0
			next
		}
		for (i = nested; /^\t\}/ && i < count; i++)
			fields[i] = name "." fields[i]
		fields[count++] = name
	}' "${types[@]}"
}

# print_facts COMPILER-ARGUMENTS...
print_facts() {
	cc -I. "$@" -o "$scratch/facts" -x c - <<-EOF || return
		#include <stddef.h>
		#include <stdio.h>
		#include "models/cuda/api.h"
		#define VALUE(name) printf(#name " = %lld\n", (long long)(name))
		#define TYPE(name) printf(#name ": size %zu, alignment %zu\n", sizeof(name), _Alignof(name))
		#define FIELD(type, name) printf(#type "." #name ": offset %zu, size %zu\n", \
						 offsetof(type, name), sizeof(((type *)0)->name))
		int main(void) { $(facts) }
	EOF
	"$scratch/facts"
}

same_facts() {
	print_facts >"$scratch/ours" && print_facts "${real[@]}" >"$scratch/theirs" &&
		diff "$scratch/ours" "$scratch/theirs"
}

constants_and_layouts() {
	same_facts
	same "$(cat "${types[@]}" | grep -cE '^#define CU[A-Z0-9_]+ ')" \
		"$(grep -c ' = ' "$scratch/ours")"
	grep -x 'CUmemAllocationProp.allocFlags.gpuDirectRDMACapable: offset 25, size 1' "$scratch/ours"
}

# The toolkit has a type for each version of each call, so this checks the versions too.
signatures() {
	cc -I. "${real[@]}" -fsyntax-only -x c - <<-'EOF'
		#include "models/cuda/api.h"
		#include <cudaTypedefs.h>
		#define SAME(name, version, suffix, hip, ...) \
			_Static_assert(__builtin_types_compatible_p(PFN_cu##name##_v##version, \
								    CUresult (*)(__VA_ARGS__)), #name);
		ALL_CALLS(SAME)
	EOF
}

# The model exports under these names, so that programs linked with the driver run on it.
exported_names() {
	nm -D --defined-only "$BERTH_BUILD/modules/cuda/libcuda.so.1" | awk '$3 ~ /^cu/ { print $3 }' |
		sort >"$scratch/ours"
	nm -D --defined-only "$stub" | awk '{ print $3 }' | sort >"$scratch/theirs"
	grep -x cuMemGetInfo_v2 "$scratch/ours"
	same "" "$(comm -23 "$scratch/ours" "$scratch/theirs")"
}

# notices COMPARISON FILE SED-SCRIPT WORD: it fails on a copy of the headers with one slip.
notices() {
	mkdir -p "$scratch/slip"
	cp --parents "${headers[@]}" "$scratch/slip"
	(cd "$scratch/slip" && sed -i "$3" "$2" && ! "$1" >"$scratch/noticed" 2>&1)
	grep "$4" "$scratch/noticed"
}

slips_are_noticed() {
	notices same_facts cuda/types.h 's/HOST_NUMA_ID 134/HOST_NUMA_ID 131/' HOST_NUMA_ID
	notices same_facts cuda/types.h 's/unsigned short usage/unsigned char usage/' usage
	notices signatures cuda/calls.h 's/MemAdvise, 8000/MemAdvise, 12020/' MemAdvise
}

cd "$BERTH_SRC" || exit
if ! grep -qsE '^#define CUDA_VERSION (1[3-9]|[2-9][0-9])[0-9]{3}' "$toolkit/include/cuda.h"; then
	skip declarations "no CUDA toolkit of version 13 or later; set CUDA_HOME"
	finish
fi
check "constants, types and structs" constants_and_layouts
check "signatures and their versions" signatures
check "a slip would be noticed" slips_are_noticed
stub=$toolkit/lib64/stubs/libcuda.so
if [ -e "$stub" ]; then
	check "the model's exported names" exported_names
else
	skip "the model's exported names" "no CUDA toolkit stub library"
fi
finish
