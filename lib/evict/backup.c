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
	backup->seal_serial = chunk->pool->seal_serial;
	chunk->backup = backup;
	return 0;
}

void backup_drop_fingerprints(struct backup *backup)
{
	free(backup->fingerprints);
	backup->fingerprints = NULL;
}

static void forget_change(struct backup *backup)
{
	free(backup->to_save.items);
	free(backup->to_prepare.items);
	free(backup->to_discard.items);
	backup->to_save = backup->to_prepare = backup->to_discard = (struct contents){ 0 };
	list_del(&backup->link);
	backup->block_freed = backup->will_stay = false;
	backup->was_empty = backup->arrived = backup->wanted = false;
}

void backup_destroy(struct chunk *chunk)
{
	if (!chunk->backup)
		return;
	forget_change(chunk->backup);
	backup_drop_fingerprints(chunk->backup);
	image_clear(&chunk->backup->image, false);
	free(chunk->backup);
	chunk->backup = NULL;
}

void backup_want_load(struct backup *backup)
{
	const struct pool *pool = backup->chunk->pool;
	const struct piece *piece;

	backup->seal_serial = pool->seal_serial;
	backup->will_stay = keeps_backup(pool) || pool->sealed_bytes;
	for_each_piece(piece, &backup->image)
		backup->will_stay |= piece_in_callers_file(piece) && !piece->file->transient;
	backup->will_stay &= !backup->was_empty;
	image_want_load(&backup->image);
}

struct listing {
	struct chunk *chunk;
	enum backup_choice choice;
};

/* Where a block with this @note, which may be NULL, is listed. NULL: nowhere. */
static struct contents *list_for(const struct listing *listing, const struct note *note)
{
	struct backup *backup = listing->chunk->backup;
	bool sealed = note && note->sealed;

	switch (listing->choice) {
	case BACKUP_SEALED:
		return sealed ? &backup->to_save : NULL;
	case BACKUP_SEALED_AND_PREPARE:
		return sealed ? &backup->to_save : &backup->to_prepare;
	case BACKUP_FILED_AND_DISCARD:
		if (!note || !note->has_file)
			return &backup->to_discard;
		return backup->image.memory_is_absent ? NULL : &backup->to_save;
	default:
		return &backup->to_save;
	}
}

static int list_block(void *data, const struct heap_block *block)
{
	const struct listing *listing = data;
	struct chunk *chunk = listing->chunk;
	uintptr_t start = max_size(block->addr, chunk_start(chunk));
	uintptr_t end = min_size(block->addr + block->size, chunk_end(chunk));
	struct contents *contents =
		list_for(listing, block->noted ? note_at(chunk->pool, block->addr) : NULL);

	if (start >= end || !contents)
		return 0;
	return contents_add(contents, start - chunk_start(chunk), end - start,
			    block->capacity - block->size, block->size);
}

int backup_list_blocks(struct chunk *chunk, enum backup_choice choice)
{
	struct listing listing = { chunk, choice };

	return heap_walk_part(&chunk->pool->heap, chunk_start(chunk), chunk_end(chunk), list_block,
			      &listing);
}

static bool find_owner(const struct chunk *chunk, const struct run *run, struct block *block)
{
	return block_find((void *)(chunk_start(chunk) + run->offset), block);
}

static bool is_live(void *chunk, const struct piece *piece __maybe_unused, const struct run *run)
{
	struct block block;

	return find_owner(chunk, run, &block);
}

/* Whether a present chunk has a use for the run, unless its pool keeps all of the backup. */
static bool is_worth_keeping(void *chunk, const struct piece *piece, const struct run *run)
{
	struct block block;

	return piece_in_callers_file(piece) ||
	       (find_owner(chunk, run, &block) && block_is_sealed(&block));
}

static bool is_not_discarded(void *chunk, const struct piece *piece, const struct run *run)
{
	struct block block;

	return piece->task == TASK_ZERO ||
	       (find_owner(chunk, run, &block) && block.noted && note_find(&block)->has_file);
}

static void filter_all(struct chunk *chunk, run_filter *keep, bool keep_ram)
{
	image_filter(&chunk->backup->image, 0, chunk->map.size, keep, chunk, keep_ram);
}

void backup_drop_discarded(struct chunk *chunk)
{
	filter_all(chunk, is_not_discarded, false);
}

/* Drops what a present chunk has no use for, and with @all_ram its RAM unless the pool keeps that. */
static void trim_cache(struct chunk *chunk, bool all_ram)
{
	if (keeps_backup(chunk->pool))
		return;
	filter_all(chunk, is_worth_keeping, false);
	if (all_ram)
		image_drop_ram(&chunk->backup->image, 0, UINT64_MAX);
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
	image->memory_is_still = false;
	image_set_only_copy(image, image->memory_is_absent);
	image_leave_transient(image);
	if (backup->block_freed)
		filter_all(chunk, is_live, false);
	if (chunk->state == CHUNK_EMPTY || backup->was_empty)
		image_clear(image, keep_ram);
	else if (chunk->state == CHUNK_PRESENT)
		trim_cache(chunk, chunk->change->kind == CHANGE_RESTORE);
	else
		backup_drop_fingerprints(backup);
	forget_change(backup);
	if (chunk->state != CHUNK_SAVED && list_empty(&image->pieces))
		backup_destroy(chunk);
}

void backups_tidy(struct pool *pool)
{
	struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (chunk->backup && !chunk->backup->image.memory_is_absent)
			trim_cache(chunk, true);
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

/* Whether another thread has the chunk's image. A migration moves bytes through one of its own. */
static bool image_is_busy(const struct chunk *chunk)
{
	return chunk->change && chunk->change->kind != CHANGE_MIGRATE;
}

void backup_block_freed(struct pool *pool __maybe_unused, uintptr_t addr, size_t size)
{
	for_each_chunk(chunk, addr, addr + size) {
		if (chunk->backup && image_is_busy(chunk))
			chunk->backup->block_freed = true;
		else if (chunk->backup)
			forget_bytes(chunk, addr, size);
	}
}

void backup_unsealed(struct pool *pool, uintptr_t addr, size_t size)
{
	for_each_chunk(chunk, addr, addr + size) {
		uintptr_t start = max_size(addr, chunk_start(chunk));

		if (chunk->backup && !keeps_backup(pool) && !image_is_busy(chunk) &&
		    !chunk->backup->image.memory_is_absent)
			image_filter(&chunk->backup->image, start - chunk_start(chunk),
				     addr + size - start, is_worth_keeping, chunk, false);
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
	CHECK(image->memory_is_absent == (chunk->state == CHUNK_SAVED), chunk_start(chunk));
	for_each_piece(piece, image)
		for_each_run(run, piece)
			CHECK(!image->memory_is_absent || is_live(chunk, piece, run),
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
