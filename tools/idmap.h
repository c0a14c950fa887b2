/* SPDX-License-Identifier: MIT */
/* Records by 64-bit id, in memory proportional to the most there ever were. Zeroed is empty. */
#ifndef TOOLS_IDMAP_H
#define TOOLS_IDMAP_H

#include "lib/base/compiler.h"

struct id_record {
	uint64_t id;
	uint64_t line; /* of the trace, where it first appeared; 0 marks an empty slot */
	uint64_t size;
	uint64_t stream;
	void *ptr;
};

struct idmap {
	struct id_record *slots;
	size_t capacity; /* a power of two */
	size_t count;
};

/* A record stays where it is until the next add or remove. */
struct id_record *idmap_find(const struct idmap *map, uint64_t id);
/* Its id is not in @map yet. NULL if out of memory. */
struct id_record *idmap_add(struct idmap *map, const struct id_record *record);
void idmap_remove(struct idmap *map, struct id_record *record);
/* In no order; NULL before the first and after the last. */
struct id_record *idmap_next(const struct idmap *map, struct id_record *after);
void idmap_free(struct idmap *map);

/* splitmix64's finalizer: ids are often addresses, alike in their low bits. */
static inline uint64_t mix64(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

#endif
