// SPDX-License-Identifier: MIT
/* Blocks whose backup is the caller's own file: berth_pool_load() and berth_pool_store(). */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/evict/operation.h"

/* A load of less than this shares chunks with the other blocks. */
#define SMALL_LOAD_MAX CHUNK_STEP

static int copy_blocks(const struct berth_file_block *blocks, size_t count, struct operation *op)
{
	if (!blocks && count)
		return fail(-EINVAL, "the array of %zu blocks is NULL", count);
	for (size_t i = 0; i < count; i++)
		if (blocks[i].size > BLOCK_MAX || blocks[i].offset > INT64_MAX - blocks[i].size)
			return fail(-EINVAL,
				    "block %zu, %zu bytes at offset %" PRIu64
				    ", fits in no file; check how it was computed",
				    i, blocks[i].size, blocks[i].offset);
	op->blocks = calloc(count + 1, sizeof(*blocks));
	if (!op->blocks)
		return fail_no_metadata();
	if (count)
		memcpy(op->blocks, blocks, count * sizeof(*blocks));
	op->block_count = count;
	return 0;
}

/* Gives each chunk behind @entry its share of the file's bytes. The chunks are in the change. */
static int add_to_images(const struct berth_file_block *entry, size_t piece_max, bool written)
{
	uintptr_t addr = (uintptr_t)entry->ptr, end = addr + entry->size;

	for_each_chunk(chunk, addr, end) {
		uintptr_t start = max_size(addr, chunk_start(chunk));
		int ret = backup_get(chunk);

		if (ret)
			return ret;
		ret = image_add_from_file(&chunk->backup->image, start - chunk_start(chunk),
					  min_size(end, chunk_end(chunk)) - start,
					  entry->offset + (start - addr), piece_max, written);
		if (ret)
			return ret;
	}
	return 0;
}

static int compare_offsets(const void *a, const void *b)
{
	const struct berth_file_block *x = a, *y = b;

	return (x->offset > y->offset) - (x->offset < y->offset);
}

static size_t total_size(const struct operation *op)
{
	size_t size = 0;

	for (size_t i = 0; i < op->block_count; i++)
		size += op->blocks[i].size;
	return size;
}

/* Neighbours in the file are read or written as one, so @sorted is by offset. */
static int attach_file(struct change *change, const struct operation *op,
		       const struct berth_file_block *sorted, bool written)
{
	size_t piece_max = file_piece_max(total_size(op));
	struct chunk *chunk;
	int ret = 0;

	for (size_t i = 0; !ret && i < op->block_count; i++)
		ret = add_to_images(&sorted[i], piece_max, written);
	if (ret)
		return ret;
	for_each_changing(chunk, change) {
		ret = backup_get(chunk) ?:
					  image_attach_file(&chunk->backup->image, op->file, written);
		if (ret)
			return ret;
	}
	return 0;
}

static int check_in_file(const struct operation *op)
{
	uint64_t size = op->file->stamp.st_size;

	for (size_t i = 0; i < op->block_count; i++)
		if (op->blocks[i].offset + op->blocks[i].size > size)
			return fail(-EINVAL,
				    "block %zu, %zu bytes at offset %" PRIu64
				    ", runs past the end of \"%s\", which has %" PRIu64 " bytes",
				    i, op->blocks[i].size, op->blocks[i].offset, op->file->name,
				    size);
	return 0;
}

static int note_file(struct block *block)
{
	struct note *note = note_get(block);

	if (!note)
		return fail_no_metadata();
	note->has_file = true;
	return 0;
}

static int allocate_blocks(struct pool *pool, struct operation *op, enum growth_mode mode)
{
	struct growth growth;

	growth_init(&growth, pool, &pool->home, mode);
	growth.expected = total_size(op);
	for (size_t i = 0; i < op->block_count; i++) {
		struct berth_file_block *entry = &op->blocks[i];
		struct block block;
		int ret;

		if (!entry->size)
			continue;
		growth.expected -= entry->size;
		ret = block_alloc(&growth, entry->size, 0, 0, &entry->ptr, NULL);
		if (ret)
			return ret;
		if (block_find(entry->ptr, &block))
			ret = note_file(&block);
		if (ret)
			return ret;
	}
	return 0;
}

static void free_blocks(struct pool *pool, struct berth_file_block *entries, size_t count)
{
	struct saved_error cause;
	struct block block;

	error_save(&cause);
	for (size_t i = 0; i < count; i++) {
		if (!entries[i].ptr || !block_find(entries[i].ptr, &block))
			continue;
		block_detach(&block, 0);
		block_release(&block);
		entries[i].ptr = NULL;
	}
	if (!pool->change)
		pool_release_idle(pool, SIZE_MAX);
	error_restore(&cause);
}

static int attach_unsorted(struct change *change, const struct operation *op)
{
	struct berth_file_block *sorted = calloc(op->block_count + 1, sizeof(*sorted));
	int ret;

	if (!sorted)
		return fail_no_metadata();
	memcpy(sorted, op->blocks, op->block_count * sizeof(*sorted));
	qsort(sorted, op->block_count, sizeof(*sorted), compare_offsets);
	ret = attach_file(change, op, sorted, false);
	free(sorted);
	return ret;
}

/* The new chunks, in the order in which the blocks reached them. */
static int list_chunks(struct change *change, struct operation *op)
{
	struct chunk *chunk;
	size_t count = 1;

	for_each_changing(chunk, change)
		count++;
	op->ranges = calloc(count, sizeof(*op->ranges));
	if (!op->ranges)
		return fail_no_metadata();
	for_each_changing(chunk, change)
		op->ranges[op->range_count++] =
			(struct berth_range){ chunk->map.addr, chunk->map.size };
	return 0;
}

/*
 * Adds the blocks to the pool as if they had been evicted to the file. They get chunks of their
 * own, so that they fault until @op has restored them.
 */
static int add_evicted(struct change *change, struct operation *op)
{
	struct pool *pool = change->turn.pool;
	struct chunk *chunk;
	int ret = change_begin(change);

	if (ret)
		return ret;
	ret = allocate_blocks(pool, op, GROW_ABSENT) ?: attach_unsorted(change, op);
	ret = ret ?: list_chunks(change, op);
	for_each_changing(chunk, change) {
		if (!ret)
			chunk_set_state(chunk, CHUNK_SAVED);
		backup_settle(chunk, !ret);
	}
	change_end(change);
	if (ret)
		free_blocks(pool, op->blocks, op->block_count);
	return ret;
}

/* The file takes the place of any backup that these bytes had. */
static void take_chunks(struct operation *op)
{
	for (size_t i = 0; i < op->block_count; i++) {
		uintptr_t addr = (uintptr_t)op->blocks[i].ptr;

		backup_forget(addr, op->blocks[i].size);
		for_each_chunk(chunk, addr, addr + op->blocks[i].size)
			change_add(&op->change, chunk);
	}
}

/* Moves the bytes of the pieces that attach_file() made, with the result @ret, and ends that work. */
static int move_pieces(struct operation *op, int ret)
{
	struct chunk *chunk;

	ret = ret ?: operation_start_moving(op);
	if (!ret)
		operation_drain(op);
	ret = operation_stop(op, ret);
	for_each_changing(chunk, &op->change)
		backup_settle(chunk, !ret);
	return ret;
}

/*
 * Reads a few bytes into blocks among the pool's others, since a chunk of their own would be mostly
 * empty. Nobody knows their addresses yet, so they need not fault meanwhile.
 */
static int load_among_others(struct turn *turn, const struct operation *request)
{
	struct operation op = { .change.kind = CHANGE_SAVE,
				.file = request->file,
				.blocks = request->blocks,
				.block_count = request->block_count };
	struct pool *pool = turn->pool;
	struct room_claim claim = { 0 };
	int ret = 0;

	turn_hand_over(turn, &op.change.turn);
	if (pool->home.traits.counts_as_host) {
		pool_unlock(pool);
		ret = store_claim_room(&claim, total_size(&op), 0);
		pool_lock(pool);
	}
	ret = ret ?: change_begin(&op.change);
	if (ret)
		goto out;
	ret = allocate_blocks(pool, &op, GROW_BACKED);
	if (!ret) {
		take_chunks(&op);
		ret = move_pieces(&op, operation_prepare(&op) ?: attach_unsorted(&op.change, &op));
	}
	change_end(&op.change);
	if (ret)
		free_blocks(pool, op.blocks, op.block_count);
out:
	host_room_release(&claim);
	turn_hand_over(&op.change.turn, turn);
	return ret;
}

/*
 * Gives the entries of @op their blocks, and @op the ranges that it still has to restore. A small
 * load that fails takes the way of a large one, which can make room and leave an error to a job.
 */
static int add_blocks(struct change *change, struct operation *op)
{
	struct pool *pool = change->turn.pool;
	int ret = evict_check_home(&pool->home) ?: evict_state_get(pool);

	if (!ret && !pool_wakes_itself(pool))
		ret = pool_check_awake(pool);
	if (ret)
		return ret;
	fingerprints_prepare(pool);
	if (pool->asleep || pool->dedicated || total_size(op) >= SMALL_LOAD_MAX)
		return add_evicted(change, op);
	op->ranges = calloc(1, sizeof(*op->ranges));
	if (op->ranges && !load_among_others(&change->turn, op))
		return 0;
	free(op->ranges);
	op->ranges = NULL;
	return add_evicted(change, op);
}

/* Without a job, the turn lasts until the blocks are read, so that it is all or none. */
static int load(struct pool *pool, struct operation *op, struct berth_file_block *theirs,
		struct berth_job **job)
{
	struct change change = { .kind = CHANGE_COMMIT };
	struct berth_file_block *blocks = op->blocks;
	size_t count = op->block_count;
	int ret = turn_take(pool, &change.turn);

	if (ret)
		return ret;
	for (size_t i = 0; i < count; i++)
		blocks[i].ptr = NULL;
	ret = add_blocks(&change, op);
	if (ret)
		goto out;
	op->blocks = NULL;
	if (job) {
		ret = operation_submit(pool, op, job);
	} else {
		turn_hand_over(&change.turn, &op->change.turn);
		ret = restore_run(op);
		turn_hand_over(&op->change.turn, &change.turn);
	}
	if (ret)
		free_blocks(pool, blocks, count);
	for (size_t i = 0; !ret && i < count; i++)
		theirs[i].ptr = blocks[i].ptr;
	free(blocks);
out:
	turn_end(&change.turn);
	return ret;
}

DEFINE_CALL(berth_pool_load, struct berth_pool *, handle, int, fd, struct berth_file_block *,
	    blocks, size_t, count, struct berth_job **, job)
{
	struct operation op = { .change.kind = CHANGE_RESTORE, .run = restore_run };
	struct pool *pool;
	int ret = copy_blocks(blocks, count, &op) ?: file_open_callers(fd, false, &op.file);

	ret = ret ?: check_in_file(&op) ?: pool_enter(handle, &pool);
	if (ret)
		goto out;
	ret = load(pool, &op, blocks, job);
	if (ret)
		error_prefix("cannot load into pool \"%s\"", pool->name);
	pool_unlock(pool);
out:
	operation_free(&op);
	return ret;
}

static int find_stored(const struct pool *pool, const struct berth_file_block *entry,
		       struct block *block)
{
	if (!block_find(entry->ptr, block) || block->pool != pool ||
	    entry->size > block->addr + block->size - (uintptr_t)entry->ptr)
		return fail(-EINVAL, "the %zu bytes at %p are not in one live block of this pool",
			    entry->size, entry->ptr);
	return 0;
}

static int check_stored(struct pool *pool, const struct operation *op)
{
	for (size_t i = 0; i < op->block_count; i++) {
		const struct berth_file_block *entry = &op->blocks[i];
		struct block block;
		int ret = find_stored(pool, entry, &block);

		if (ret)
			return ret;
		if (i && entry[-1].offset + entry[-1].size > entry->offset)
			return fail(-EINVAL, "two blocks overlap at offset %" PRIu64 " of the file",
				    entry->offset);
	}
	return 0;
}

static int note_files(struct operation *op)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < op->block_count; i++) {
		struct block block;

		ret = find_stored(operation_pool(op), &op->blocks[i], &block) ?: note_file(&block);
	}
	return ret;
}

static int write_blocks(struct operation *op)
{
	int ret = note_files(op) ?: file_prepare_overwrite(op->file, op->blocks, op->block_count);

	if (ret)
		return ret;
	take_chunks(op);
	ret = operation_prepare(op) ?: attach_file(&op->change, op, op->blocks, true);
	/* The plan syncs the file that it has. */
	op->plan.file = op->file;
	op->file = NULL;
	return move_pieces(op, ret);
}

static int store_run(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	int ret = evict_state_get(pool) ?: check_stored(pool, op);

	for (size_t i = 0; !ret && i < op->block_count; i++)
		ret = pool_check_bytes(pool, (uintptr_t)op->blocks[i].ptr, op->blocks[i].size,
				       false);
	if (ret || !op->block_count)
		goto out;
	ret = change_begin(&op->change);
	if (ret)
		goto out;
	ret = write_blocks(op);
	change_end(&op->change);
out:
	return ret ? fail_in(ret, "cannot store from pool \"%s\"", pool->name) : 0;
}

/* Sorts the blocks by offset, and leaves out the empty ones. */
static void sort_blocks(struct operation *op)
{
	size_t count = 0;

	for (size_t i = 0; i < op->block_count; i++)
		if (op->blocks[i].size)
			op->blocks[count++] = op->blocks[i];
	op->block_count = count;
	qsort(op->blocks, count, sizeof(*op->blocks), compare_offsets);
}

DEFINE_CALL(berth_pool_store, struct berth_pool *, handle, int, fd, const struct berth_file_block *,
	    blocks, size_t, count, struct berth_job **, job)
{
	struct operation op = { .change.kind = CHANGE_SAVE, .run = store_run };
	struct pool *pool;
	int ret = copy_blocks(blocks, count, &op) ?: file_open_callers(fd, true, &op.file);

	ret = ret ?: pool_enter(handle, &pool);
	if (ret)
		goto out_free;
	sort_blocks(&op);
	ret = check_stored(pool, &op);
	if (ret) {
		pool_unlock(pool);
		goto out_free;
	}
	ret = operation_submit(pool, &op, job);
	pool_unlock(pool);
	return ret;

out_free:
	operation_free(&op);
	return ret;
}
