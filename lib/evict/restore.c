// SPDX-License-Identifier: MIT
/*
 * Restore. This thread gives the chunks their buffers one after another, while the pipeline
 * fills those that have one. A filled chunk stays in CHUNK_LOADING, so that it can go back if the
 * restore fails, until all have arrived or berth_await() has promised it to a caller.
 */
#include "lib/base/addresses.h"
#include "lib/base/thread.h"
#include "lib/evict/operation.h"
#include "lib/pool/remap.h"
#include "lib/room/room.h"

struct restore {
	struct operation *op;
	struct reclaim reclaim;
	struct room_claim claim; /* Of the host pages that it will touch. */
};

static int choose_chunk(struct operation *op, struct chunk *chunk)
{
	bool empty = chunk->state == CHUNK_EMPTY;
	struct backup *backup;
	int ret;

	if (chunk->state == CHUNK_PRESENT || chunk->change)
		return 0;
	ret = backup_get(chunk);
	if (ret)
		return ret;
	backup = chunk->backup;
	backup->was_empty = empty;
	change_add(&op->change, chunk);
	chunk_set_state(chunk, CHUNK_LOADING);
	ret = empty ? image_lay_out_zeros(&backup->image, chunk->map.size) : 0;
	backup_want_load(backup);
	return ret;
}

/* What the chunks under @key, or all of them if it is NULL, still lack. */
static size_t unbacked_bytes(struct operation *op, const struct budget_key *key)
{
	const struct backup *backup;
	size_t bytes = 0;

	list_for_each_entry(backup, &op->unbacked, link) {
		const struct chunk *chunk = backup->chunk;

		if (!chunk->map.buffer &&
		    (!key || budget_key_equal(*key, home_budget(&chunk->home))))
			bytes += chunk->map.size;
	}
	return bytes;
}

/* Whether a driver holds every page of the chunk, as of all that it allocates or registers. */
static bool is_pinned_by_driver(const struct chunk *chunk)
{
	if (!node_is_cpu(chunk->home.spec.node) || !backend_is_host(chunk->home.traits.backend))
		return true;
	for (const struct residence *residence = chunk->residences;
	     residence < chunk->residences + chunk->nr_residences; residence++)
		if (!node_is_cpu(residence->node) && (residence->blocks || residence->standing))
			return true;
	return false;
}

/* How much ordinary RAM a chunk takes once it is filled. It sets @locked if swap is of no use. */
static size_t ram_needed(const struct chunk *chunk, bool *locked)
{
	const struct placement *placement = chunk->home.spec.placement;
	const struct image *image = &chunk->backup->image;
	size_t size = chunk->map.size, tables;
	struct page_need need;

	/* Explicit huge pages come from the kernel's reserve, and what replaces them is checked then. */
	if (!chunk->home.traits.counts_as_host || placement_huge_size(placement))
		return 0;
	if (is_pinned_by_driver(chunk)) {
		*locked = true;
		return size;
	}
	need = placement_need(placement, chunk->map.addr, size);
	*locked |= need.locked;
	for (unsigned int i = 0; i < chunk->nr_residences; i++)
		if (chunk->residences[i].blocks)
			return size;
	if (!need.unit)
		return size;
	/* Base pages that lie far apart take a page table each. */
	tables = need.unit < CHUNK_STEP ? image_touched_bytes(image, size, CHUNK_STEP) / 512 : 0;
	return image_touched_bytes(image, size, need.unit) + tables;
}

/* Host pages are never refused: the kernel kills whoever touches too many. */
static int claim_ram(struct restore *restore)
{
	struct pool *pool = operation_pool(restore->op);
	struct budget_key key = { pool->home.spec.node, true };
	const struct chunk *chunk;
	bool locked = false;
	uint64_t bytes = 0;
	int ret;

	for_each_changing(chunk, &restore->op->change) {
		chunk->backup->ram_needed = ram_needed(chunk, &locked);
		bytes += chunk->backup->ram_needed;
	}
	if (!bytes)
		return 0;
	if (pool->home.traits.counts_as_host)
		key = home_budget(&pool->home);
	pool_unlock(pool);
	do
		ret = store_claim_room(&restore->claim, bytes, locked ? SPARE_NO_SWAP : 0);
	while (ret == -ENOMEM && ((!key.host && backups_drop_cached(0, bytes)) ||
				  reclaim_now(&restore->reclaim, key, bytes)));
	pool_lock(pool);
	return ret;
}

/* A refusal of the whole costs no driver call, and tells the whole size. */
static int check_budget(struct restore *restore)
{
	struct pool *pool = operation_pool(restore->op);
	struct budget_key key = home_budget(&pool->home);
	size_t needed = unbacked_bytes(restore->op, &key);
	bool again;
	int ret;

	do {
		ret = budget_check(key, needed);
		if (!ret)
			return 0;
		pool_unlock(pool);
		again = reclaim_start(&restore->reclaim, key, needed);
		pool_lock(pool);
	} while (again && !restore->reclaim.handover.provider);
	return again ? 0 : ret;
}

static int promise(struct chunk *chunk)
{
	/* A block may have been freed, and so have given up some access, since the chunk arrived. */
	int ret = chunk_reveal(chunk);

	if (ret)
		return ret;
	chunk_set_state(chunk, CHUNK_PRESENT);
	chunk->pool->asleep = false;
	return 0;
}

void restore_want(struct operation *op, struct chunk *chunk)
{
	struct backup *backup = chunk->backup;

	if (backup->wanted)
		return;
	backup->wanted = true;
	if (backup->arrived) {
		promise(chunk);
	} else if (list_empty(&backup->link)) {
		pipeline_hurry(&op->pipeline, &backup->image);
	} else {
		list_del(&backup->link);
		list_add(&backup->link, &op->unbacked);
	}
}

/* Takes the chunks that the pipeline has filled. It drops the lock to @wait for all of them. */
static int take_arrivals(struct restore *restore, bool wait)
{
	struct operation *op = restore->op;
	struct pool *pool = operation_pool(op);

	for (;;) {
		struct backup *backup;
		struct image *image;
		int ret = 0;

		/* Frees and awaits need the lock, so it is dropped even if there is no wait. */
		pool_unlock(pool);
		image = pipeline_next(&op->pipeline, wait);
		if (image) {
			host_room_touched(&restore->claim, backup_of(image)->ram_needed);
			ret = backup_note_arrival(backup_of(image));
		}
		pool_lock(pool);
		if (ret)
			pool_lose(pool);
		if (ret || !image)
			return ret;
		backup = backup_of(image);
		ret = backup->wanted ? promise(backup->chunk) : chunk_reveal(backup->chunk);
		if (ret)
			return ret;
		backup->arrived = true;
	}
}

/*
 * Whether the chunk should take over the pages of a pool that makes way. One with large gaps should
 * not: in used pages those must be zeroed, while new pages cost nothing until they are touched.
 */
static bool wants_pages(const struct backup *backup)
{
	const struct chunk *chunk = backup->chunk;
	size_t size = chunk->map.size;

	return home_is_anonymous(&chunk->home) && used_pages_suit(chunk->home.spec.placement) &&
	       image_touched_bytes(&backup->image, size, page_size()) >= size - size / 8;
}

/* Has the eviction that makes way leave a chunk's pages for the next one. It drops the lock. */
static void gather_pages(struct restore *restore)
{
	struct handover *handover = &restore->reclaim.handover;
	struct operation *op = restore->op;

	handover->wants_pages = handover->provider &&
				wants_pages(list_first_entry(&op->unbacked, struct backup, link));
	if (!handover->wants_pages)
		return;
	pool_unlock(operation_pool(op));
	reclaim_gather(&restore->reclaim);
	pool_lock(operation_pool(op));
}

/*
 * Gives the chunk the other pool's pages, and zeroes the bytes in them that the pipeline will not
 * overwrite. It drops the lock meanwhile, since only this thread uses the image and the mapping.
 */
static void use_pages(struct used_pages *used, struct backup *backup)
{
	struct chunk *chunk = backup->chunk;
	size_t given;

	if (!used->size || !chunk->aside || !chunk->fresh || !wants_pages(backup))
		return;
	pool_unlock(chunk->pool);
	given = used_pages_give(used, chunk->home.spec.placement, chunk->aside, chunk->map.size);
	if (given)
		image_clear_gaps(&backup->image, chunk->aside, given);
	pool_lock(chunk->pool);
	chunk->fresh = !given;
}

static int back_next(struct restore *restore)
{
	struct operation *op = restore->op;
	struct backup *backup = list_first_entry(&op->unbacked, struct backup, link);
	struct chunk *chunk = backup->chunk;
	struct budget_key key = home_budget(&chunk->home);
	struct pool *pool = chunk->pool;
	struct endpoint memory;
	size_t needed;
	bool again;
	int ret = chunk_back(chunk);

	if (!ret)
		use_pages(&restore->reclaim.handover.used, backup);
	used_pages_drop(&restore->reclaim.handover.used);
	if (!ret) {
		list_del(&backup->link);
		memory = chunk_endpoint(chunk_start(chunk), chunk->map.size);
		pipeline_add(&op->pipeline, &backup->image, &memory, chunk->fresh);
		if (backup->wanted)
			pipeline_hurry(&op->pipeline, &backup->image);
		return 0;
	}
	if (ret != -ENOMEM)
		return ret;
	needed = restore->reclaim.handover.provider ? 0 : unbacked_bytes(op, &key);
	pool_unlock(pool);
	again = reclaim_start(&restore->reclaim, key, needed);
	pool_lock(pool);
	return again ? 0 : ret;
}

static int fill_chunks(struct restore *restore)
{
	struct operation *op = restore->op;

	while (!list_empty(&op->unbacked) && !pipeline_failed(&op->pipeline)) {
		int ret;

		gather_pages(restore);
		ret = back_next(restore) ?: take_arrivals(restore, false);
		if (ret)
			return ret;
	}
	queue_leave(&restore->reclaim.taker);
	return take_arrivals(restore, true);
}

static int start_pipeline(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	const struct chunk *chunk;
	int ret;

	for_each_changing(chunk, &op->change)
		pipeline_expect(&op->pipeline, &chunk->backup->image, !chunk_on_host(chunk));
	op->pipeline.shares_cpus =
		op->change.turn.background && pool->home.traits.caps & BERTH_CAP_CPU_ACCESS;
	store_relaxed(&op->change.turn.total, op->pipeline.total);
	pool_unlock(pool);
	ret = pipeline_start(&op->pipeline);
	pool_lock(pool);
	return ret;
}

static int bring_chunks(struct restore *restore)
{
	struct operation *op = restore->op;
	struct pool *pool = operation_pool(op);
	struct chunk *chunk;
	int ret;

	for_each_changing(chunk, &op->change)
		list_add_tail(&chunk->backup->link, &op->unbacked);
	pool->evict->restoring = op;
	/* Those who await bytes can now say which they want first. */
	pthread_cond_broadcast(&pool->changed);
	ret = backing_check_limit(pool, unbacked_bytes(op, NULL)) ?: operation_prepare(op);
	if (ret)
		goto out;
	if (pool_is_automatic(pool)) {
		restore->reclaim.taker.key = home_budget(&pool->home);
		pool_unlock(pool);
		queue_take(&restore->reclaim.taker);
		pool_lock(pool);
	}
	ret = claim_ram(restore) ?: check_budget(restore);
	if (ret)
		goto out;
	ret = start_pipeline(op) ?: fill_chunks(restore);
out:
	pool->evict->restoring = NULL;
	return operation_stop(op, ret);
}

static void roll_back(struct chunk *chunk)
{
	if (chunk_unback(chunk))
		chunk_unback(chunk);
	chunk_set_state(chunk, chunk->backup->was_empty ? CHUNK_EMPTY : CHUNK_SAVED);
}

/* Returns whether any chunk has come back. */
static bool settle_chunks(struct operation *op, int ret)
{
	struct saved_error cause;
	struct chunk *chunk;
	bool any = false;

	error_save(&cause);
	for_each_changing(chunk, &op->change) {
		if (chunk->state == CHUNK_LOADING && ret)
			roll_back(chunk);
		else if (chunk->state == CHUNK_LOADING)
			chunk_set_state(chunk, CHUNK_PRESENT);
		any |= chunk->state == CHUNK_PRESENT;
		backup_settle(chunk, chunk->state == CHUNK_PRESENT);
	}
	backing_retry(operation_pool(op));
	error_restore(&cause);
	return any;
}

static int restore_absent(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	struct restore restore = { op, .reclaim = { pool->handle, op->survey } };
	int ret = evict_state_get(pool) ?: change_begin(&op->change);

	if (ret)
		return ret;
	/* A chunk whose blocks were all freed meanwhile is not needed again. */
	pool_release_emptied(pool);
	evict_retry_refused(pool);
	list_init(&op->unbacked);
	ret = operation_visit(op, choose_chunk);
	if (!ret && !list_empty(&op->change.chunks))
		ret = bring_chunks(&restore);
	host_room_release(&restore.claim);
	if (settle_chunks(op, ret) || (!ret && op->change.whole)) {
		pool->asleep = false;
		pool->remaps++;
		pool->evict->info.restores += !ret;
		pool->evict->info.restore_ns += op->started_ns ? clock_ns() - op->started_ns : 0;
	}
	change_end(&op->change);
	pool_unlock(pool);
	reclaim_end(&restore.reclaim);
	pool_lock(pool);
	if (!ret)
		seals_record(pool, 0);
	return ret;
}

int restore_now(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	int ret = pool_check_at_rest(pool);

	if (!ret && (pool->nr_absent || pool->asleep))
		ret = restore_absent(op);
	ret = ret ?: pool_mend_access(pool);
	remap_finish(pool);
	return ret ? fail_in(ret, "cannot restore pool \"%s\"", pool->name) : 0;
}

DEFINE_CALL(berth_restore, struct berth_pool *, pool, const struct berth_request *, request,
	    struct berth_job **, job)
{
	struct operation op = { .change.kind = CHANGE_RESTORE, .run = restore_run };

	return operation_request(pool, &op, request, job);
}

int berth_pool_restore(struct berth_pool *pool)
{
	return berth_restore(pool, NULL, NULL);
}

int berth_pool_restore_start(struct berth_pool *pool, struct berth_job **job)
{
	return job ? berth_restore(pool, NULL, job) :
		     fail(-EINVAL, "the place for the job is NULL");
}
