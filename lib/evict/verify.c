// SPDX-License-Identifier: MIT
/*
 * BERTH_VERIFY_SEALS=1: finds writes to sealed blocks where no driver makes them fault. It reads
 * every sealed byte at each eviction, so it is for debugging.
 */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "lib/base/array.h"
#include "lib/evict/operation.h"
#include "lib/pool/remap.h"

#define WINDOW MiB

struct sealed_block {
	uintptr_t addr;
	size_t size;
	bool present; /* It could be read, and so has @checksum. */
	uint64_t checksum;
};

struct sealed_blocks {
	struct sealed_block *items;
	size_t count, capacity;
};

static bool verifying(const struct pool *pool)
{
	const char *setting = pool->sealed_bytes ? secure_getenv("BERTH_VERIFY_SEALS") : NULL;

	return setting && *setting && strcmp(setting, "0") != 0;
}

static int add_block(struct sealed_blocks *blocks, const struct note *note, bool with_checksum)
{
	struct block block;

	if (!note || !note->sealed || note->has_checksum != with_checksum ||
	    !block_find((void *)note->addr, &block))
		return 0;
	if (!array_reserve(blocks->items, blocks->count, blocks->capacity))
		return fail_no_metadata();
	blocks->items[blocks->count++] = (struct sealed_block){ block.addr, block.size };
	return 0;
}

static int add_all(struct sealed_blocks *blocks, const struct pool *pool, bool with_checksum)
{
	for (size_t i = 0; i < pool->notes.nr_buckets; i++)
		for (const struct note *note = pool->notes.buckets[i]; note; note = note->next)
			if (add_block(blocks, note, with_checksum))
				return -ENOMEM;
	return 0;
}

static void sum_block(struct sealed_block *block, void *window)
{
	for (size_t done = 0; done < block->size; done += WINDOW) {
		size_t size = min_size(block->size - done, WINDOW);

		if (berth_copy(window, (void *)(block->addr + done), size))
			return;
		block->checksum = XXH3_64bits_withSeed(window, size, block->checksum);
	}
	block->present = true;
}

static int sum_blocks(struct pool *pool, struct sealed_blocks *blocks)
{
	void *window = malloc(WINDOW);

	if (!window)
		return fail_no_metadata();
	pool_unlock(pool);
	for (size_t i = 0; i < blocks->count; i++)
		sum_block(&blocks->items[i], window);
	pool_lock(pool);
	free(window);
	return 0;
}

/* The block's note, if it was read and is still sealed. */
static struct note *note_of(const struct pool *pool, const struct sealed_block *block)
{
	struct note *note = block->present ? note_at(pool, block->addr) : NULL;

	return note && note->sealed ? note : NULL;
}

/* A block that gets no checksum now is only left unchecked, so this does not fail. */
void seals_record(struct pool *pool, uintptr_t addr)
{
	struct sealed_blocks blocks = { 0 };

	if (!verifying(pool))
		return;
	if (addr)
		add_block(&blocks, note_at(pool, addr), false);
	else
		add_all(&blocks, pool, false);
	sum_blocks(pool, &blocks);
	for (size_t i = 0; i < blocks.count; i++) {
		struct note *note = note_of(pool, &blocks.items[i]);

		if (note) {
			note->checksum = blocks.items[i].checksum;
			note->has_checksum = true;
		}
	}
	free(blocks.items);
}

int seals_verify(struct pool *pool)
{
	struct sealed_blocks blocks = { 0 };
	int ret;

	if (!verifying(pool))
		return 0;
	ret = remap_wait_for_work(pool, false) ?: add_all(&blocks, pool, true);
	ret = ret ?: sum_blocks(pool, &blocks);
	for (size_t i = 0; !ret && i < blocks.count; i++) {
		const struct sealed_block *block = &blocks.items[i];
		const struct note *note = note_of(pool, block);

		if (note && note->has_checksum && note->checksum != block->checksum)
			ret = fail(
				-EBADMSG,
				"the sealed block of %s at %p has been written; berth_unseal() a block before writing to it",
				size_text(block->size).s, (void *)block->addr);
	}
	free(blocks.items);
	return ret;
}
