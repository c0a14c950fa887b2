// SPDX-License-Identifier: MIT
/*
 * Sparse blocks: extents with no chunks, until the program commits parts of them. Each
 * committed step is a chunk of its own, so that any one can be given back alone.
 */
#include "lib/base/call.h"
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/pool/change.h"
#include "lib/pool/events.h"
#include "lib/pool/shortage.h"

static int reserve_block(struct pool *pool, size_t size, size_t align, void **ptr)
{
	struct block block = { .size = size, .pool = pool };
	struct interval unused;
	struct growth growth;
	struct note *note;
	int ret;

	growth_init(&growth, pool, &pool->home, GROW_SPARSE);
	ret = heap_alloc(&pool->heap, &growth.source, size, align, &block.extent, &unused);
	heap_unpark(&pool->heap);
	if (ret)
		return ret;
	block.addr = block.extent->addr;
	ret = index_prepare(block.addr, size);
	note = ret ? NULL : note_get(&block);
	if (!note) {
		heap_free(&pool->heap, block.extent, true);
		return ret ?: fail_no_metadata();
	}
	note->sparse = true;
	store_relaxed(&pool->has_sparse, true);
	index_add_block(block.extent);
	pool->blocks_out++;
	*ptr = (void *)block.addr;
	return 0;
}

static int alloc_sparse(struct pool *pool, size_t size, size_t align, void **ptr)
{
	size_t step = pool->heap.step;
	int ret;

	if (!(pool_caps(pool) & BERTH_CAP_SPARSE))
		return fail(
			-EOPNOTSUPP,
			"its blocks cannot cross chunks (it lacks BERTH_CAP_SPARSE); use an ordinary pool of device or host memory");
	if (!size) {
		*ptr = NULL;
		return 0;
	}
	ret = pool_check_usable(pool);
	return ret ? ret : reserve_block(pool, align_up(size, step), max_size(align, step), ptr);
}

DEFINE_CALL(berth_alloc_sparse, struct berth_pool *, handle, size_t, size, size_t, align, void **,
	    ptr)
{
	struct pool *pool;
	int ret = block_check_request(size, align, ptr) ?: pool_enter(handle, &pool);

	if (ret)
		return ret;
	ret = alloc_sparse(pool, size, align, ptr);
	if (ret)
		error_prefix("cannot reserve %s in pool \"%s\"", size_text(size).s, pool->name);
	pool_unlock(pool);
	return ret;
}

/* The sparse block of @pool that holds @part. It is asked again whenever the lock was dropped. */
static int find_sparse(struct pool *pool, struct interval part, struct block *block)
{
	size_t step = pool->heap.step;

	if (!block_find((void *)part.start, block) || block->pool != pool ||
	    !block_is_sparse(block))
		return fail(-EINVAL, "that is in no sparse block; see berth_alloc_sparse()");
	if ((part.start | part.end) % step)
		return fail(-EINVAL, "the address and the size must be multiples of %s",
			    size_text(step).s);
	if (part.end < part.start || part.end > block->addr + block->size)
		return fail(-EINVAL, "they run past their block of %s at %p; shorten them",
			    size_text(block->size).s, (void *)block->addr);
	return 0;
}

static void count_committed(const struct block *block, int64_t bytes)
{
	note_find(block)->committed += bytes;
	cache_count_live(block->pool, bytes);
}

/* An earlier commit failed before it had cleared this step, and the driver would not unmap it. */
static int resume_step(struct change *change, struct chunk *chunk)
{
	change_add(change, chunk);
	chunk_set_state(chunk, CHUNK_LOADING);
	return chunk_back(chunk);
}

static int add_step(struct change *change, const struct block *block, uintptr_t addr)
{
	struct pool *pool = block->pool;
	struct chunk *chunk = index_chunk(addr);
	int ret;

	if (chunk)
		return chunk->state == CHUNK_EMPTY && chunk->mapped ? resume_step(change, chunk) :
								      0;
	ret = chunk_add(pool, &pool->home, NULL, addr, pool->heap.step, &chunk);
	if (ret)
		return ret;
	change_add(change, chunk);
	chunk_set_state(chunk, pool->home.traits.zeroed ? CHUNK_PRESENT : CHUNK_LOADING);
	return residency_extend(block, chunk) ?: chunk_back(chunk);
}

/*
 * Zeroes the change's new steps. A driver waits once for each fill, but once for many copies, so
 * only the first step is filled and the others are copies of it. The pool's lock is not held: the
 * change keeps others away from its chunks.
 */
static int write_zeros(struct change *change)
{
	struct copy_batch batch = { 0 };
	struct endpoint zeros = { 0 };
	struct chunk *chunk;

	for_each_changing(chunk, change) {
		struct endpoint step = chunk_endpoint(chunk_start(chunk), chunk->map.size);
		int ret;

		if (chunk->state != CHUNK_LOADING)
			continue;
		ret = zeros.size ? copy_add(&batch, &step, &zeros) : endpoint_fill(&step, 0);
		if (ret)
			return ret;
		if (!zeros.size)
			zeros = step;
	}
	return copy_flush(&batch);
}

static int clear_steps(struct change *change)
{
	struct pool *pool = change->turn.pool;
	struct chunk *chunk;
	int ret;

	pool_unlock(pool);
	ret = write_zeros(change);
	pool_lock(pool);
	if (ret == -EIO)
		pool_lose(pool);
	for_each_changing(chunk, change)
		if (!ret && chunk->state == CHUNK_LOADING)
			ret = chunk_reveal(chunk);
	return ret;
}

/* Returns the first refusal. A chunk that the driver will not unmap stays committed. */
static int remove_steps(struct change *change, struct interval part)
{
	struct pool *pool = change->turn.pool;
	struct chunk *chunk, *next;
	struct block block;
	int error = 0;

	list_for_each_entry_safe(chunk, next, &change->chunks, change_link) {
		int ret;

		if (chunk->state == CHUNK_LOADING)
			chunk_set_state(chunk, CHUNK_EMPTY);
		ret = chunk_destroy(chunk);
		if (!ret && !find_sparse(pool, part, &block))
			count_committed(&block, -(int64_t)pool->heap.step);
		error = error ?: ret;
	}
	return error;
}

static int add_steps(struct change *change, struct interval part)
{
	struct pool *pool = change->turn.pool;
	size_t step = pool->heap.step, chunks;
	size_t missing = heap_missing(&pool->heap, part.start, part.end - part.start);
	struct saved_error cause;
	struct chunk *chunk;
	struct block block;
	int ret = find_sparse(pool, part, &block) ?: pool_check_awake(pool);

	if (!ret && missing)
		ret = home_check_size(&pool->home, missing) ?: growth_make_room(pool, missing);
	if (ret)
		return ret;
	chunks = pool->nr_chunks;
	for (uintptr_t at = part.start; !ret && at < part.end; at += step)
		ret = add_step(change, &block, at);
	count_committed(&block, (pool->nr_chunks - chunks) * step);
	if (!ret && !pool->home.traits.zeroed)
		ret = clear_steps(change);
	if (ret)
		goto out_undo;
	for_each_changing(chunk, change) {
		chunk->fresh = false;
		if (chunk->state == CHUNK_LOADING)
			chunk_set_state(chunk, CHUNK_PRESENT);
		annotate_usable(chunk_start(chunk), step);
	}
	return 0;

out_undo:
	error_save(&cause);
	remove_steps(change, part);
	error_restore(&cause);
	return ret;
}

static int commit(struct change *change, struct interval part)
{
	struct pool *pool = change->turn.pool;
	size_t missing = heap_missing(&pool->heap, part.start, part.end - part.start);
	unsigned int tries = 0;
	int ret;

	do {
		ret = change_begin(change);
		if (ret)
			return ret;
		pool->limit_hit = false;
		pool->lacking = 0;
		ret = add_steps(change, part);
		change_end(change);
	} while (ret == -ENOMEM && pool_find_room(pool, missing, &tries));
	return ret;
}

static int decommit(struct change *change, struct interval part)
{
	struct block block;
	int ret = find_sparse(change->turn.pool, part, &block) ?: change_begin(change);

	if (ret)
		return ret;
	for_each_chunk(chunk, part.start, part.end)
		change_add(change, chunk);
	ret = change_isolate(change) ?: remove_steps(change, part);
	change_end(change);
	return ret;
}

struct part_change {
	struct interval part;
	int (*work)(struct change *change, struct interval part);
};

static int change_in_turn(struct pool *pool, void *data)
{
	struct change change = { .kind = CHANGE_COMMIT };
	const struct part_change *asked = data;
	struct block block;
	int ret = find_sparse(pool, asked->part, &block) ?: turn_take(pool, &change.turn);

	if (ret)
		return ret;
	ret = asked->work(&change, asked->part);
	turn_end(&change.turn);
	return ret;
}

static int change_part(void *addr, size_t size, const char *verb,
		       int (*work)(struct change *change, struct interval part))
{
	struct part_change asked = { { (uintptr_t)addr, (uintptr_t)addr + size }, work };
	struct block block;
	struct pool *pool;
	int ret;

	if (!size)
		return 0;
	ret = block_enter_within(addr, &block);
	if (ret)
		goto out;
	pool = block.pool;
	ret = change_in_turn(pool, &asked);
	if (work == commit)
		ret = pool_wait_for_room(pool, ret, size, change_in_turn, &asked);
	pool_unlock(pool);
out:
	return ret ? fail_in(ret, "cannot %s %s at %p", verb, size_text(size).s, addr) : 0;
}

DEFINE_CALL(berth_commit, void *, addr, size_t, size)
{
	return change_part(addr, size, "commit", commit);
}

DEFINE_CALL(berth_decommit, void *, addr, size_t, size)
{
	return change_part(addr, size, "decommit", decommit);
}
