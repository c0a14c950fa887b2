// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "lib/base/compiler.h"
#include "lib/base/fork.h"
#include "lib/base/stable.h"

#define ARENA_SIZE (256 * KiB)
#define CACHE_LINE 64

DEFINE_GLOBAL_LOCK(stable_lock, RANK_LEAF);

/* Chained, so that leak checkers see the records and what they point to. */
static void *arenas;
static uintptr_t unused, unused_end;

static void *carve(size_t size)
{
	size = align_up(size, CACHE_LINE);
	if (unused_end - unused < size) {
		void **arena = calloc(1, ARENA_SIZE);

		if (!arena)
			return NULL;
		*arena = arenas;
		arenas = arena;
		unused = align_up((uintptr_t)(arena + 1), CACHE_LINE);
		unused_end = (uintptr_t)arena + ARENA_SIZE;
	}
	unused += size;
	return (void *)(unused - size);
}

void *stable_get(struct stable_list *list, size_t size)
{
	void *record;

	pthread_mutex_lock(&stable_lock);
	record = list->first;
	if (record)
		memcpy(&list->first, record, sizeof(void *));
	else
		record = carve(size);
	pthread_mutex_unlock(&stable_lock);
	return record;
}

void stable_put(struct stable_list *list, void *record)
{
	pthread_mutex_lock(&stable_lock);
	memcpy(record, &list->first, sizeof(void *));
	list->first = record;
	pthread_mutex_unlock(&stable_lock);
}
