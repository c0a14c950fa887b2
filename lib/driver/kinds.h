/* SPDX-License-Identifier: MIT */
/*
 * The one list of node kinds. The counts, tables and messages of the library, and
 * the fixture variants of the selftests, all come from it.
 */
#ifndef LIB_DRIVER_KINDS_H
#define LIB_DRIVER_KINDS_H

#include <stdbool.h>

#include <berth.h>

/* Each line has the end of a BERTH_KIND_* name, and the prefix of that kind's node names. */
/* clang-format off */
#define FOR_EACH_NODE_KIND(X, arg) \
	X(CPU, cpu, arg) \
	X(AMD, amd, arg) \
	X(CUDA, cuda, arg) \
	X(HIP, hip, arg) \
	/* A new kind goes above this line. */
/* clang-format on */

#define COUNT_NODE_KIND(KIND, prefix, unused) +1

/* The length of an array by enum berth_node_kind. Kinds start at 1, so entry 0 is unused. */
#define NR_NODE_KINDS (1 FOR_EACH_NODE_KIND(COUNT_NODE_KIND, ))

#define CHECK_NODE_KIND(KIND, prefix, limit) \
	_Static_assert(BERTH_KIND_##KIND < limit, "a kind in berth.h is missing from this list");
enum {
	NODE_KIND_LIMIT = NR_NODE_KINDS
};
FOR_EACH_NODE_KIND(CHECK_NODE_KIND, (int)NODE_KIND_LIMIT)

static inline bool kind_is_valid(int kind)
{
	return kind > 0 && kind < NR_NODE_KINDS;
}

#endif
