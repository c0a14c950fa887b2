// SPDX-License-Identifier: MIT
/* Eviction: wait for the pool's users, save what is not yet safe, and then give the backing up. */
#include <stdlib.h>

#include "lib/base/thread.h"
#include "lib/evict/operation.h"
#include "lib/pool/remap.h"

/* The caller's ranges, sorted and merged. */
struct coverage {
	struct interval *items;
	size_t count;
	const struct chunk *chunk; /* The one that is being compared with them. */
};

static int compare_intervals(const void *a, const void *b)
{
	const struct interval *x = a, *y = b;

	return (x->start > y->start) - (x->start < y->start);
}

static int coverage_init(struct coverage *coverage, const struct operation *op)
{
	struct interval *items = calloc(op->range_count + 1, sizeof(*items));
	size_t count = 0;

	if (!items)
		return fail_no_metadata();
	for (size_t i = 0; i < op->range_count; i++) {
		items[i].start = (uintptr_t)op->ranges[i].addr;
		items[i].end = items[i].start + op->ranges[i].size;
	}
	qsort(items, op->range_count, sizeof(*items), compare_intervals);
	for (size_t i = 0; i < op->range_count; i++) {
		if (count && items[i].start <= items[count - 1].end)
			items[count - 1].end = max_size(items[count - 1].end, items[i].end);
		else
			items[count++] = items[i];
	}
	*coverage = (struct coverage){ items, count };
	return 0;
}

static int compare_address(const void *address, const void *item)
{
	const struct interval *interval = item;
	uintptr_t addr = *(const uintptr_t *)address;

	return (addr >= interval->end) - (addr < interval->start);
}

/* A freed block that a graph or a fence still holds is a neighbour like any other. */
static int lies_outside(void *data, const struct heap_block *block)
{
	const struct coverage *coverage = data;
	uintptr_t start = max_size(block->addr, chunk_start(coverage->chunk));
	uintptr_t end = min_size(block->addr + (block->size ?: block->capacity),
				 chunk_end(coverage->chunk));
	const struct interval *interval;

	if (start >= end)
		return 0;
	interval = bsearch(&start, coverage->items, coverage->count, sizeof(*interval),
			   compare_address);
	return !interval || interval->end < end;
}

/* Leaves out the chunks that hold a byte of some block outside the ranges. */
static int spare_neighbours(struct operation *op)
{
	struct heap *heap = &operation_pool(op)->heap;
	struct coverage coverage;
	struct chunk *chunk, *next;
	int ret = op->ranges ? coverage_init(&coverage, op) : 0;

	if (ret || !op->ranges)
		return ret;
	list_for_each_entry_safe(chunk, next, &op->change.chunks, change_link) {
		coverage.chunk = chunk;
		if (heap_walk_part(heap, chunk_start(chunk), chunk_end(chunk), lies_outside,
				   &coverage))
			change_leave_out(chunk);
	}
	free(coverage.items);
	return 0;
}

/*
 * Bytes that are evicted already stay where they are, unless the caller discards them. An automatic
 * eviction leaves them even then, since dropping their backup would make no room.
 */
static bool drops_backups(const struct operation *op)
{
	return (op->tier == BERTH_TIER_DISCARD || op->discards_unfiled) &&
	       !op->change.turn.automatic;
}

/* An eviction that takes only enough can pass exported chunks over. */
static int check_vetoes(struct operation *op)
{
	const struct pool *pool = operation_pool(op);

	return remap_check(pool, op->enough ? 0 : pool->exports);
}

static int choose_chunk(struct operation *op, struct chunk *chunk)
{
	if (chunk_is_exported(chunk))
		return 0;
	if (chunk->state == CHUNK_PRESENT || (chunk->state == CHUNK_SAVED && drops_backups(op)))
		change_add(&op->change, chunk);
	return 0;
}

/* From here on the pool's users see these chunks as evicted. */
static int take_chunks(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	struct chunk *chunk;
	int ret;

	/* A callback may have pinned the pool. */
	if (!pool->asleep && check_vetoes(op))
		return -EBUSY;
	ret = operation_visit(op, choose_chunk) ?: spare_neighbours(op) ?: evict_keep_to_enough(op);
	if (ret)
		return ret;
	for_each_changing(chunk, &op->change) {
		ret = backup_get(chunk);
		if (ret)
			return ret;
		image_set_only_copy(&chunk->backup->image, true);
		if (chunk->state == CHUNK_PRESENT)
			chunk_set_state(chunk, CHUNK_SAVING);
	}
	ret = change_isolate(&op->change);
	/* A block that was freed behind a fence since the notice is not live, but is still in use. */
	return ret || pool->asleep ? ret : remap_wait_for_change(&op->change, false);
}

static bool has_backups(const struct change *change)
{
	const struct chunk *chunk;

	for_each_changing(chunk, change)
		if (!list_empty(&chunk->backup->image.pieces))
			return true;
	return false;
}

static int start_saving(struct operation *op)
{
	enum backup_choice choice = op->discards_unfiled ? BACKUP_FILED_AND_DISCARD : BACKUP_ALL;
	struct chunk *chunk;
	int ret = 0;

	for_each_changing(chunk, &op->change) {
		if (!ret && chunk->state == CHUNK_SAVING) {
			ret = chunk_freeze(chunk);
			chunk->backup->image.memory_is_still = true;
		}
	}
	/* Somebody waits for the first chunk, which should not wait for the check of all the others. */
	if (!ret && op->releases_early && has_backups(&op->change)) {
		op->unchecked = change_next_chunk(&op->change, NULL);
		return 0;
	}
	ret = ret ?: operation_check(op, NULL);
	for_each_changing(chunk, &op->change)
		ret = ret ?: backup_list_blocks(chunk, choice);
	return ret ?: operation_start_saving(op);
}

static int discard_block(void *data, const struct heap_block *listed)
{
	struct chunk *chunk = data;
	uintptr_t start = max_size(listed->addr, chunk_start(chunk));
	uintptr_t end = min_size(listed->addr + listed->size, chunk_end(chunk));
	struct block block;

	if (start >= end)
		return 0;
	chunk->pool->evict->info.discarded_bytes += end - start;
	/* If its pages in another chunk stay read-only, the next allocation there opens them. */
	if (listed->noted && block_find((void *)listed->addr, &block) && block_unseal(&block)) {
		block_forget_seal(&block);
		note_tidy(&block);
	}
	return 0;
}

static int discard_unfiled(void *data, const struct heap_block *listed)
{
	const struct chunk *chunk = data;

	if (listed->noted && note_at(chunk->pool, listed->addr)->has_file)
		return 0;
	return discard_block(data, listed);
}

static int stop_walk(void *data __maybe_unused, const struct heap_block *listed __maybe_unused)
{
	return 1;
}

static int walk_chunk(struct chunk *chunk, heap_visitor *visit)
{
	return heap_walk_part(&chunk->pool->heap, chunk_start(chunk), chunk_end(chunk), visit,
			      chunk);
}

/* The chunk's bytes are safe, or unwanted. Its buffer has gone, unless the driver kept it. */
static void commit_chunk(struct operation *op, struct chunk *chunk)
{
	chunk->pool->unswept |= !walk_chunk(chunk, stop_walk);
	if (op->discards_unfiled) {
		walk_chunk(chunk, discard_unfiled);
		backup_drop_discarded(chunk);
	}
	if (op->tier == BERTH_TIER_DISCARD) {
		walk_chunk(chunk, discard_block);
		chunk_set_state(chunk, CHUNK_EMPTY);
	} else if (chunk->state == CHUNK_SAVING) {
		chunk_set_state(chunk, CHUNK_SAVED);
	}
	backup_settle(chunk, true);
	change_remove(chunk);
}

/* A refusal is often transient, so each gets a second try. */
static int give_up_buffer(struct chunk *chunk)
{
	return chunk_unback(chunk) ? chunk_unback(chunk) : 0;
}

int evict_retry_refused(struct pool *pool)
{
	struct chunk *chunk;
	int error = 0;

	if (pool->unmap_refused) {
		pool->unmap_refused = false;
		list_for_each_entry(chunk, &pool->chunks, link)
			if (chunk->state != CHUNK_PRESENT && !chunk->change)
				error = give_up_buffer(chunk) ?: error;
	}
	return backing_retry(pool) ?: error;
}

/* It fails only if the driver takes nothing back, which leaves every byte where it was. */
static int give_up_buffers(struct operation *op)
{
	bool any = operation_pool(op)->held < op->held_before;
	struct chunk *chunk;
	int error = 0;

	for_each_changing(chunk, &op->change) {
		int ret;

		if (chunk->state != CHUNK_SAVING)
			continue;
		ret = give_up_buffer(chunk);
		any |= !ret;
		error = ret ?: error;
	}
	return any || !error ? 0 : fail_in(error, "the driver would take none of it back");
}

static void roll_back(struct operation *op)
{
	struct chunk *chunk;

	for_each_changing(chunk, &op->change) {
		if (chunk->state == CHUNK_SAVING)
			chunk_set_state(chunk, CHUNK_PRESENT);
		backup_settle(chunk, false);
	}
}

static void commit(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	struct berth_evict_info *info = &pool->evict->info;
	struct chunk *chunk, *next;

	if (!pool->asleep)
		info->discarded_bytes = 0;
	list_for_each_entry_safe(chunk, next, &op->change.chunks, change_link)
		commit_chunk(op, chunk);
	if (op->change.whole)
		ram_drop_spare(&pool->evict->store);
	if (pool->asleep)
		return;
	pool->asleep = op->change.whole;
	pool_release_emptied(pool);
	backing_retry(pool);
	pool->remaps++;
	info->returned_bytes = op->held_before - pool->held;
	info->evictions++;
	info->evict_ns += clock_ns() - op->started_ns;
}

static int name_failure(const struct pool *pool, int ret)
{
	return ret < 0 ? fail_in(ret, "cannot evict pool \"%s\"", pool->name) : ret;
}

/* Ends the change, whose result so far is @ret. */
static int conclude(struct operation *op, int ret)
{
	struct pool *pool = operation_pool(op);

	ret = operation_stop(op, ret) ?: give_up_buffers(op);
	if (ret)
		roll_back(op);
	else
		commit(op);
	change_end(&op->change);
	remap_finish(pool);
	return name_failure(pool, ret);
}

/* Evicting again is how a caller retries the driver, and so learns why that still refuses. */
static int evict_again(struct pool *pool)
{
	size_t held = pool->held;
	int ret = evict_retry_refused(pool);

	pool->evict->info.returned_bytes += held - pool->held;
	return held == pool->held ? ret : 0;
}

static int give_notice(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	int ret = operation_check_caps(op) ?: check_vetoes(op);

	ret = ret ?: remap_give_notice(pool, false);
	return ret ? ret : seals_verify(pool);
}

int evict_start(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	int ret = pool_check_at_rest(pool) ?: evict_state_get(pool);

	if (ret)
		goto out;
	ret = pool->asleep ? evict_again(pool) : give_notice(op);
	if (ret || (pool->asleep && !drops_backups(op)))
		goto out;
	ret = change_begin(&op->change);
	if (ret)
		goto out;
	op->held_before = pool->held;
	ret = take_chunks(op) ?: turn_check(&op->change.turn);
	if (!ret && op->tier != BERTH_TIER_DISCARD)
		ret = operation_prepare(op) ?: start_saving(op);
	else
		op->started_ns = clock_ns();
	return ret || op->tier == BERTH_TIER_DISCARD ? conclude(op, ret) : 1;

out:
	remap_finish(pool);
	return name_failure(pool, ret);
}

/*
 * Whether the chunk's pages may go to another pool. chunk_freeze() has ended their registrations,
 * and has marked the chunk as protected, so a restore reopens it if unmapping it should fail.
 */
static bool has_pages_to_leave(const struct chunk *chunk)
{
	return chunk->state == CHUNK_SAVING && chunk->mapped && home_is_anonymous(&chunk->home) &&
	       chunk->pool->health != POOL_LOST;
}

/*
 * Checks chunks until it finds one whose backup is complete, and returns that. Otherwise it starts
 * the pipeline on those that it has passed over, and returns NULL.
 */
static struct chunk *find_unchanged(struct operation *op)
{
	struct chunk *chunk, *unchanged = NULL;
	int ret = 0;

	while (!ret && !unchanged && (chunk = op->unchecked)) {
		op->unchecked = change_next_chunk(&op->change, chunk);
		ret = turn_check(&op->change.turn) ?: operation_check(op, chunk);
		ret = ret ?: backup_list_blocks(chunk, BACKUP_ALL) ?: operation_lay_out(op, chunk);
		/* The last chunk takes the way of the pipeline, which has to be started anyway. */
		if (!ret && op->unchecked && !plan_has_work(&op->plan, &chunk->backup->image))
			unchanged = chunk;
	}
	op->step_error = ret || unchanged ? ret : operation_start_saving(op);
	return unchanged;
}

/* The next chunk whose bytes are safe, or NULL if none is left or the work has failed. */
static struct chunk *next_safe_chunk(struct operation *op)
{
	struct chunk *chunk = op->unchecked && !op->step_error ? find_unchanged(op) : NULL;
	struct image *image;

	if (chunk || op->step_error)
		return chunk;
	pool_unlock(operation_pool(op));
	image = pipeline_next(&op->pipeline, true);
	pool_lock(operation_pool(op));
	return image ? backup_of(image)->chunk : NULL;
}

bool evict_step_is_ready(struct operation *op)
{
	return op->unchecked || op->step_error || pipeline_has_next(&op->pipeline);
}

bool evict_step(struct operation *op, struct used_pages *used)
{
	struct chunk *chunk = next_safe_chunk(op);

	if (!chunk || !op->releases_early || load_relaxed(&op->change.turn.cancelled))
		return chunk;
	/* The pool's own user could now only be given half a pool, so it must wait. */
	op->change.turn.automatic = false;
	if (used && has_pages_to_leave(chunk))
		used_pages_take(used, chunk->map.addr, chunk->map.size);
	give_up_buffer(chunk);
	commit_chunk(op, chunk);
	operation_pool(op)->remaps++;
	return true;
}

int evict_finish(struct operation *op)
{
	while (evict_step(op, NULL))
		;
	return conclude(op, op->step_error);
}

int evict_run(struct operation *op)
{
	int ret = evict_start(op);

	return ret > 0 ? evict_finish(op) : ret;
}

DEFINE_CALL(berth_evict, struct berth_pool *, pool, const struct berth_request *, request,
	    struct berth_job **, job)
{
	struct operation op = { .change = { .turn.frees_room = true, .kind = CHANGE_EVICT },
				.run = evict_run };

	return operation_request(pool, &op, request, job);
}

int berth_pool_evict(struct berth_pool *pool, enum berth_tier tier)
{
	BERTH_OPTS(berth_request, request, .tier = tier);

	return berth_evict(pool, &request, NULL);
}

int berth_pool_evict_start(struct berth_pool *pool, enum berth_tier tier, struct berth_job **job)
{
	BERTH_OPTS(berth_request, request, .tier = tier);

	return job ? berth_evict(pool, &request, job) :
		     fail(-EINVAL, "the place for the job is NULL");
}
