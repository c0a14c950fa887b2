/* SPDX-License-Identifier: MIT */
/* Sets of NUMA ids or of CPUs, laid out as the kernel's masks are. */
#ifndef NUMA_IDSET_H
#define NUMA_IDSET_H

#include "lib/base/compiler.h"

/* The most that any kernel can be built for. */
#define NODES_MAX 1024
#define IDS_MAX 8192

#define WORD_BITS (8 * (int)sizeof(unsigned long))

struct idset {
	unsigned long words[IDS_MAX / WORD_BITS];
};

static inline bool idset_has(const struct idset *set, int id)
{
	return id >= 0 && id < IDS_MAX && (set->words[id / WORD_BITS] >> (id % WORD_BITS) & 1);
}

static inline void idset_add(struct idset *set, int id)
{
	set->words[id / WORD_BITS] |= 1UL << (id % WORD_BITS);
}

/* The first member from @id on, or -1. */
int idset_next(const struct idset *set, int id);

#define idset_for_each(id, set) \
	for (int id = idset_next(set, 0); id >= 0; id = idset_next(set, id + 1))

static inline bool idset_empty(const struct idset *set)
{
	return idset_next(set, 0) < 0;
}

int idset_count(const struct idset *set);
bool idset_equal(const struct idset *a, const struct idset *b);
void idset_and(struct idset *set, const struct idset *other);
void idset_subtract(struct idset *set, const struct idset *other);
void idset_or(struct idset *set, const struct idset *other);

/* "0-3,8" and "00000001,0000000f". Each leaves @set empty if @text is malformed. */
bool idset_parse_list(struct idset *set, const char *text);
bool idset_parse_mask(struct idset *set, const char *text);

/* As snprintf(), in list form. */
size_t idset_format(const struct idset *set, char *buf, size_t size);

/* For messages; a long list is cut short. */
struct idset_text {
	char s[96];
};

struct idset_text idset_text(const struct idset *set);

#endif
