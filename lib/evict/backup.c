// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/evict/backup.h"
#include "lib/evict/state.h"

int backup_get(struct chunk *chunk)
{
	struct backup *backup;

	if (chunk->backup)
		return 0;
	backup = calloc(1, sizeof(*backup));
	if (!backup)
		return fail_no_metadata();
	image_init(&backup->image, &chunk->pool->evict->store, chunk_start(chunk));
	list_init(&backup->link);
	backup->chunk = chunk;
	chunk->backup = backup;
	return 0;
}

static void forget_change(struct backup *backup)
{
	free(backup->to_save.items);
	free(backup->to_prepare.items);
	backup->to_save = backup->to_prepare = (struct contents){ 0 };
	list_del(&backup->link);
	backup->block_freed = backup->seal_changed = false;
	backup->was_empty = backup->arrived = backup->wanted = false;
}

void backup_destroy(struct chunk *chunk)
{
	if (!chunk->backup)
		return;
	forget_change(chunk->backup);
	image_clear(&chunk->backup->image, false);
	free(chunk->backup);
	chunk->backup = NULL;
}

struct listing {
	struct chunk *chunk;
	enum backup_choice choice;
};

static int list_block(void *data, const struct heap_block *block)
{
	const struct listing *listing = data;
	struct chunk *chunk = listing->chunk;
	struct contents *contents = &chunk->backup->to_save;
	uintptr_t start = max_size(block->addr, chunk_start(chunk));
	uintptr_t end = min_size(block->addr + block->size, chunk_end(chunk));

	if (start >= end)
		return 0;
	if (listing->choice != BACKUP_ALL &&
	    !(block->noted && note_at(chunk->pool, block->addr)->sealed)) {
		if (listing->choice == BACKUP_SEALED)
			return 0;
		contents = &chunk->backup->to_prepare;
	}
	return contents_add(contents, start - chunk_start(chunk), end - start,
			    block->capacity - block->size, block->size);
}

int backup_list_blocks(struct chunk *chunk, enum backup_choice choice)
{
	struct listing listing = { chunk, choice };

	return heap_walk_part(&chunk->pool->heap, chunk_start(chunk), chunk_end(chunk), list_block,
			      &listing);
}

/* No block is allocated during a change, so one that is there is the one that was saved. */
static bool is_live(void *chunk, size_t offset)
{
	struct block block;

	return block_find((void *)(chunk_start(chunk) + offset), &block);
}

static bool is_sealed(void *chunk, size_t offset)
{
	struct block block;

	return block_find((void *)(chunk_start(chunk) + offset), &block) && block_is_sealed(&block);
}

void backup_settle(struct chunk *chunk, bool done)
{
	bool keep_ram = keeps_backup(chunk->pool);
	struct backup *backup = chunk->backup;
	struct image *image;

	if (!backup)
		return;
	image = &backup->image;
	image_settle(image, done, keep_ram);
	image->memory_is_absent = chunk->state != CHUNK_PRESENT;
	image_set_only_copy(image, image->memory_is_absent);
	if (chunk->state == CHUNK_SAVED) {
		if (backup->block_freed)
			image_filter(image, is_live, chunk, false);
	} else if (chunk->state == CHUNK_EMPTY || backup->seal_changed || backup->was_empty ||
		   !chunk->pool->sealed_bytes) {
		image_clear(image, keep_ram);
	} else {
		image_filter(image, is_sealed, chunk, keep_ram);
		if (chunk->change->kind == CHANGE_RESTORE && !keep_ram)
			image_drop_ram(image);
	}
	forget_change(backup);
	if (chunk->state != CHUNK_SAVED && list_empty(&image->pieces))
		backup_destroy(chunk);
}

static void forget_bytes(struct chunk *chunk, uintptr_t addr, size_t size)
{
	uintptr_t start = max_size(addr, chunk_start(chunk));

	image_forget(&chunk->backup->image, start - chunk_start(chunk), addr + size - start);
}

void backup_forget(uintptr_t addr, size_t size)
{
	for_each_chunk(chunk, addr, addr + size)
		if (chunk->backup)
			forget_bytes(chunk, addr, size);
}

void backup_block_freed(struct pool *pool __maybe_unused, uintptr_t addr, size_t size)
{
	for_each_chunk(chunk, addr, addr + size) {
		if (chunk->backup && chunk->change)
			chunk->backup->block_freed = true;
		else if (chunk->backup)
			forget_bytes(chunk, addr, size);
	}
}

/* Nothing can write to an absent chunk, so its backup stays true whatever happens to the seals. */
void backup_seal_changed(struct pool *pool __maybe_unused, uintptr_t addr, size_t size)
{
	for_each_chunk(chunk, addr, addr + size) {
		if (!chunk->backup || chunk->state == CHUNK_SAVED ||
		    (chunk->state == CHUNK_LOADING && !chunk->backup->arrived))
			continue;
		if (chunk->change)
			chunk->backup->seal_changed = true;
		else
			forget_bytes(chunk, addr, size);
	}
}

bool backups_lost_at_fork(struct pool *pool)
{
	const struct chunk *chunk;
	const struct piece *piece;

	list_for_each_entry(chunk, &pool->chunks, link) {
		if (!chunk->backup)
			continue;
		for_each_piece(piece, &chunk->backup->image)
			if ((piece->ram && piece->ram->gpu) || (piece->file && piece->file->fd < 0))
				return true;
	}
	return false;
}

static int validate_backup(struct chunk *chunk)
{
	const struct image *image = &chunk->backup->image;
	const struct piece *piece;
	int ret = image_validate(image, chunk->map.size);

	if (ret)
		return ret;
	CHECK(chunk->backup->chunk == chunk && chunk->state != CHUNK_EMPTY, chunk_start(chunk));
	for_each_piece(piece, image)
		for_each_run(run, piece)
			CHECK(chunk->state == CHUNK_PRESENT ? is_sealed(chunk, run->offset) :
							      is_live(chunk, run->offset),
			      chunk_start(chunk) + run->offset);
	return 0;
}

int backups_validate(struct pool *pool)
{
	struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link) {
		int ret = 0;

		/* A migration keeps the bytes of the chunks that it has saved. */
		if (chunk->backup && !chunk->change && !pool->stranded)
			ret = validate_backup(chunk);
		if (ret)
			return ret;
	}
	return 0;
}
