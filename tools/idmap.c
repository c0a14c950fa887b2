// SPDX-License-Identifier: MIT
/* Linear probing. A removal closes its gap, so no tombstones pile up over a long trace. */
#include <stdlib.h>

#include "tools/idmap.h"

#define FIRST_CAPACITY 64

static struct id_record *slot_for(const struct idmap *map, uint64_t id)
{
	size_t mask = map->capacity - 1, at = mix64(id) & mask;

	while (map->slots[at].line && map->slots[at].id != id)
		at = (at + 1) & mask;
	return &map->slots[at];
}

struct id_record *idmap_find(const struct idmap *map, uint64_t id)
{
	struct id_record *slot = map->count ? slot_for(map, id) : NULL;

	return slot && slot->line ? slot : NULL;
}

struct id_record *idmap_next(const struct idmap *map, struct id_record *after)
{
	for (size_t at = after ? after - map->slots + 1 : 0; at < map->capacity; at++)
		if (map->slots[at].line)
			return &map->slots[at];
	return NULL;
}

static bool grow(struct idmap *map)
{
	struct idmap larger = { .capacity = max_size(2 * map->capacity, FIRST_CAPACITY),
				.count = map->count };

	larger.slots = calloc(larger.capacity, sizeof(*larger.slots));
	if (!larger.slots)
		return false;
	for (struct id_record *record = NULL; (record = idmap_next(map, record));)
		*slot_for(&larger, record->id) = *record;
	free(map->slots);
	*map = larger;
	return true;
}

struct id_record *idmap_add(struct idmap *map, const struct id_record *record)
{
	struct id_record *slot;

	if (map->count >= map->capacity / 4 * 3 && !grow(map))
		return NULL;
	slot = slot_for(map, record->id);
	*slot = *record;
	map->count++;
	return slot;
}

void idmap_remove(struct idmap *map, struct id_record *record)
{
	size_t mask = map->capacity - 1, gap = record - map->slots;

	for (size_t at = (gap + 1) & mask; map->slots[at].line; at = (at + 1) & mask) {
		size_t from_home = (at - mix64(map->slots[at].id)) & mask;

		if (from_home >= ((at - gap) & mask)) {
			map->slots[gap] = map->slots[at];
			gap = at;
		}
	}
	map->slots[gap].line = 0;
	map->count--;
}

void idmap_free(struct idmap *map)
{
	free(map->slots);
	*map = (struct idmap){ 0 };
}
