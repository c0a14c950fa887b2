// SPDX-License-Identifier: MIT
/* Notes on blocks, in a hash table by address. Most blocks have none, and pay nothing. */
#include <stdlib.h>

#include "lib/pool/block.h"

static struct note **bucket_of(const struct note_table *table, uintptr_t addr)
{
	return &table->buckets[(addr * 0x9e3779b97f4a7c15ULL >> 32) & (table->nr_buckets - 1)];
}

static void insert(struct note_table *table, struct note *note)
{
	struct note **bucket = bucket_of(table, note->addr);

	note->next = *bucket;
	*bucket = note;
	table->count++;
}

static bool grow(struct note_table *table)
{
	struct note_table larger = { .nr_buckets = max_size(16, 2 * table->nr_buckets) };

	larger.buckets = calloc(larger.nr_buckets, sizeof(*larger.buckets));
	if (!larger.buckets)
		return false;
	for (size_t i = 0; i < table->nr_buckets; i++) {
		for (struct note *note = table->buckets[i], *next; note; note = next) {
			next = note->next;
			insert(&larger, note);
		}
	}
	free(table->buckets);
	*table = larger;
	return true;
}

struct note *note_at(const struct pool *pool, uintptr_t addr)
{
	const struct note_table *table = &pool->notes;
	struct note *note = table->count ? *bucket_of(table, addr) : NULL;

	while (note && note->addr != addr)
		note = note->next;
	return note;
}

struct note *note_get(struct block *block)
{
	struct note_table *table = &block->pool->notes;
	struct note *note = note_find(block);

	if (note)
		return note;
	if (table->count == table->nr_buckets && !grow(table))
		return NULL;
	note = calloc(1, sizeof(*note));
	if (!note)
		return NULL;
	note->addr = block->addr;
	insert(table, note);
	block->noted = true;
	block_store_state(block);
	return note;
}

void note_free(struct pool *pool, struct note *note)
{
	struct note **link = bucket_of(&pool->notes, note->addr);

	while (*link != note)
		link = &(*link)->next;
	*link = note->next;
	pool->notes.count--;
	pool->exports -= note->exports;
	free(note->overrides);
	free(note);
}

void note_tidy(struct block *block)
{
	struct note *note = note_find(block);

	if (!note || note->nr_overrides || note->exports || note->captured || note->sparse ||
	    note->sealed || note->has_file)
		return;
	note_free(block->pool, note);
	block->noted = false;
	block_store_state(block);
}

void note_end_exports(const struct block *block)
{
	struct note *note = block->noted ? note_find(block) : NULL;

	if (!note)
		return;
	block->pool->exports -= note->exports;
	note->exports = 0;
}

static int stop_at_export(void *pool, const struct heap_block *block)
{
	return block->noted && note_at(pool, block->addr)->exports;
}

bool chunk_is_exported(const struct chunk *chunk)
{
	struct pool *pool = chunk->pool;

	return pool->exports && heap_walk_part(&pool->heap, chunk_start(chunk), chunk_end(chunk),
					       stop_at_export, pool);
}

uint64_t pool_exported_bytes(const struct pool *pool)
{
	const struct chunk *chunk;
	uint64_t bytes = 0;

	if (!pool->exports)
		return 0;
	list_for_each_entry(chunk, &pool->chunks, link)
		bytes += chunk_is_exported(chunk) ? chunk->map.size : 0;
	return bytes;
}

void notes_end_capture(struct pool *pool)
{
	struct block block;

	for (size_t i = 0; i < pool->notes.nr_buckets; i++) {
		for (struct note *note = pool->notes.buckets[i], *next; note; note = next) {
			next = note->next;
			note->captured = false;
			if (block_find((void *)note->addr, &block))
				note_tidy(&block);
		}
	}
}

void notes_clear(struct pool *pool)
{
	for (size_t i = 0; i < pool->notes.nr_buckets; i++) {
		for (struct note *note = pool->notes.buckets[i], *next; note; note = next) {
			next = note->next;
			free(note->overrides);
			free(note);
		}
	}
	free(pool->notes.buckets);
	pool->notes = (struct note_table){ NULL, 0, 0 };
	pool->exports = 0;
	pool->sealed_bytes = 0;
}
