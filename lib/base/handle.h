/* SPDX-License-Identifier: MIT */
/*
 * Handles: what the program holds in place of a pointer to one of our objects.
 *
 * A handle has an index into its type's table in its low half, and a serial number in its
 * high half. The index is reused and the serial is not, so a handle whose object has gone
 * finds nothing, even if a new object has taken the old one's place and memory.
 */
#ifndef LIB_BASE_HANDLE_H
#define LIB_BASE_HANDLE_H

#include "lib/base/compiler.h"

#define HANDLE_PAGE_SHIFT 10
#define HANDLES_PER_PAGE (1U << HANDLE_PAGE_SHIFT)
#define HANDLE_PAGES 4096

struct handle_entry {
	void *handle; /* NULL while the entry is unused. */
	void *object;
	uint32_t next_unused;
};

/* One for each type, zeroed. Its pages are never freed, so lookups need no lock. */
struct handle_table {
	struct handle_entry *pages[HANDLE_PAGES];
	uint32_t count;	       /* Of the entries that were ever used. */
	uint32_t first_unused; /* One more than its index, or 0 if there is none. */
};

/* No two live handles of one type have the same index, and indexes are as low as they can be. */
static inline uint32_t handle_index(const void *handle)
{
	return (uint32_t)(uintptr_t)handle;
}

static inline struct handle_entry *handle_entry(struct handle_table *table, uint32_t index)
{
	struct handle_entry *page = NULL;

	if (likely(index < HANDLE_PAGES * HANDLES_PER_PAGE))
		page = load_acquire(&table->pages[index >> HANDLE_PAGE_SHIFT]);
	return likely(page) ? &page[index % HANDLES_PER_PAGE] : NULL;
}

/* The object of @handle, or NULL if that is NULL, stale or no handle of this type. */
static inline void *handle_find(struct handle_table *table, const void *handle)
{
	struct handle_entry *entry = handle_entry(table, handle_index(handle));

	if (unlikely(!entry || !handle || load_acquire(&entry->handle) != handle))
		return NULL;
	return load_relaxed(&entry->object);
}

/* Returns a new handle for @object, or NULL without memory. */
void *handle_add(struct handle_table *table, void *object);
/* For an object that could be chosen only once its handle was known. */
static inline void handle_set(struct handle_table *table, const void *handle, void *object)
{
	struct handle_entry *page = table->pages[handle_index(handle) >> HANDLE_PAGE_SHIFT];

	store_relaxed(&page[handle_index(handle) % HANDLES_PER_PAGE].object, object);
}
/* Makes @handle stale and returns its object. Of threads that race to do so, the rest get NULL. */
void *handle_remove(struct handle_table *table, const void *handle);

#endif
