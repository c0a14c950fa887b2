// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/fork.h"
#include "lib/base/handle.h"

DEFINE_GLOBAL_LOCK(handles_lock, RANK_LEAF);
/* All types share the serial, so a handle of one type is never valid for another. */
static uint32_t last_serial;

static struct handle_entry *take_entry(struct handle_table *table, uint32_t *index)
{
	struct handle_entry *entry, *page;

	if (table->first_unused) {
		*index = table->first_unused - 1;
		entry = handle_entry(table, *index);
		table->first_unused = entry->next_unused;
		return entry;
	}
	*index = table->count;
	if (*index == HANDLE_PAGES * HANDLES_PER_PAGE)
		return NULL;
	if (*index % HANDLES_PER_PAGE == 0) {
		page = calloc(HANDLES_PER_PAGE, sizeof(*page));
		if (!page)
			return NULL;
		store_release(&table->pages[*index >> HANDLE_PAGE_SHIFT], page);
	}
	table->count++;
	return handle_entry(table, *index);
}

void *handle_add(struct handle_table *table, void *object)
{
	struct handle_entry *entry;
	void *handle = NULL;
	uint32_t index;

	pthread_mutex_lock(&handles_lock);
	entry = take_entry(table, &index);
	if (entry) {
		last_serial = last_serial + 1 ?: 1;
		handle = (void *)((uintptr_t)last_serial << 32 | index);
		store_relaxed(&entry->object, object);
		store_release(&entry->handle, handle);
	}
	pthread_mutex_unlock(&handles_lock);
	return handle;
}

void *handle_remove(struct handle_table *table, const void *handle)
{
	struct handle_entry *entry = handle_entry(table, handle_index(handle));
	void *object;

	if (!entry)
		return NULL;
	pthread_mutex_lock(&handles_lock);
	object = handle_find(table, handle);
	if (object) {
		store_relaxed(&entry->handle, NULL);
		/* Leak checkers must not find the object here. */
		store_relaxed(&entry->object, NULL);
		entry->next_unused = table->first_unused;
		table->first_unused = handle_index(handle) + 1;
	}
	pthread_mutex_unlock(&handles_lock);
	return object;
}
