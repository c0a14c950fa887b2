// SPDX-License-Identifier: MIT
/* What all operations share: their requests, and driving the store. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/sized.h"
#include "lib/base/thread.h"
#include "lib/evict/operation.h"
#include "lib/evict/pinners.h"

static void forget_request(struct operation *op)
{
	op->ranges = NULL;
	op->blocks = NULL;
	op->file = NULL;
}

void operation_free(struct operation *op)
{
	free(op->ranges);
	free(op->blocks);
	if (op->file)
		file_put_later(op->file);
	forget_request(op);
}

int operation_submit(struct pool *pool, struct operation *op, struct berth_job **job)
{
	int ret;

	if (job) {
		op->for_pinner = thread_may_hold_pins();
		ret = job_start(pool, op, job);
		if (ret)
			operation_free(op);
		else
			forget_request(op);
		return ret;
	}
	ret = turn_take(pool, &op->change.turn);
	if (!ret) {
		ret = op->run(op);
		turn_end(&op->change.turn);
	}
	operation_free(op);
	return ret;
}

/* A chunk's record may be reused at any moment, unless it is of the pool that is locked. */
static struct chunk *own_chunk(const struct pool *pool, uintptr_t addr)
{
	struct chunk *chunk = index_chunk(addr);

	return chunk && load_acquire(&chunk->pool) == pool ? chunk : NULL;
}

static bool is_in_pool(const struct pool *pool, uintptr_t addr)
{
	struct block block;

	return own_chunk(pool, addr) || (block_find((void *)addr, &block) && block.pool == pool);
}

static int copy_ranges(struct pool *pool, struct operation *op, const struct berth_request *request)
{
	if (!request->ranges)
		return 0;
	for (size_t i = 0; i < request->range_count; i++) {
		const struct berth_range *range = &request->ranges[i];
		uintptr_t first = (uintptr_t)range->addr, last = first + range->size - 1;

		if (range->size &&
		    (last < first || !is_in_pool(pool, first) || !is_in_pool(pool, last)))
			return fail(
				-EINVAL,
				"range %zu, %zu bytes at %p, is not in pool \"%s\"; give the addresses of its blocks",
				i, range->size, range->addr, pool->name);
	}
	op->ranges = calloc(request->range_count + 1, sizeof(*op->ranges));
	if (!op->ranges)
		return fail_no_metadata();
	memcpy(op->ranges, request->ranges, request->range_count * sizeof(*op->ranges));
	op->range_count = request->range_count;
	return 0;
}

static int check_request(const struct berth_request *request)
{
	if (request->flags & ~BERTH_REQUEST_SPARE_FILES || request->reserved)
		return fail(-EINVAL, "use only BERTH_REQUEST_* flags, and leave reserved zero");
	if (request->flags && request->tier != BERTH_TIER_DISCARD)
		return fail(-EINVAL, "these flags go only with BERTH_TIER_DISCARD");
	if (!request->ranges && request->range_count)
		return fail(-EINVAL, "the array of %zu ranges is NULL", request->range_count);
	return evict_check_tier(request->tier);
}

int operation_request(struct berth_pool *handle, struct operation *op,
		      const struct berth_request *request, struct berth_job **job)
{
	struct berth_request ours;
	struct pool *pool;
	int ret = sized_in(&ours, request) ?: check_request(&ours);

	if (ret)
		return ret;
	if (op->change.kind == CHANGE_SAVE && ours.tier == BERTH_TIER_DISCARD)
		return fail(-EINVAL,
			    "nothing can be saved to BERTH_TIER_DISCARD; use berth_evict()");
	ret = pool_enter(handle, &pool);
	if (ret)
		return ret;
	op->discards_unfiled = ours.flags & BERTH_REQUEST_SPARE_FILES;
	op->tier = op->discards_unfiled ? BERTH_TIER_AUTO : ours.tier;
	op->change.whole = !ours.ranges && op->change.kind != CHANGE_SAVE;
	ret = copy_ranges(pool, op, &ours) ?: operation_submit(pool, op, job);
	pool_unlock(pool);
	return ret;
}

static int visit_range(struct operation *op, const struct berth_range *range,
		       int (*visit)(struct operation *op, struct chunk *chunk))
{
	uintptr_t at = (uintptr_t)range->addr, end = at + range->size;

	while (at < end) {
		struct chunk *chunk = own_chunk(operation_pool(op), at);
		int ret = chunk ? visit(op, chunk) : 0;

		if (ret)
			return ret;
		at = chunk ? align_up(chunk_end(chunk), INDEX_CELL) :
			     align_up(at + 1, index_leaf(at) ? INDEX_CELL : INDEX_LEAF);
	}
	return 0;
}

int operation_visit(struct operation *op, int (*visit)(struct operation *op, struct chunk *chunk))
{
	struct chunk *chunk;
	int ret = 0;

	for (size_t i = 0; !ret && i < op->range_count; i++)
		ret = visit_range(op, &op->ranges[i], visit);
	if (op->ranges)
		return ret;
	list_for_each_entry(chunk, &operation_pool(op)->chunks, link)
		ret = ret ?: visit(op, chunk);
	change_sort(&op->change);
	return ret;
}

static int check_home(struct operation *op __maybe_unused, struct chunk *chunk)
{
	return evict_check_home(&chunk->home);
}

int operation_check_caps(struct operation *op)
{
	struct pool *pool = operation_pool(op);

	if (!op->ranges)
		return evict_check_caps(pool);
	return evict_check_home(&pool->home) ?: operation_visit(op, check_home);
}

/* A GPU whose engines will copy some of the change's bytes, or 0 if the CPU reaches them all. */
static int copying_gpu(const struct change *change)
{
	const struct chunk *chunk;

	for_each_changing(chunk, change)
		if (!chunk_on_host(chunk))
			return chunk->home.spec.node;
	return 0;
}

/* Whether a backup in RAM would take the very memory that an eviction is meant to free. */
static bool would_free_nothing(struct operation *op)
{
	const struct berth_evict_opts *opts = &operation_pool(op)->evict_opts;
	const struct chunk *chunk;

	if (opts->ram_limit || opts->backup_node)
		return false;
	for_each_changing(chunk, &op->change)
		if (chunk->home.traits.counts_as_host)
			return true;
	return false;
}

static uint64_t drop_caches(int node, uint64_t bytes)
{
	uint64_t dropped = backups_drop_cached(node, bytes);

	if (dropped < bytes)
		events_drop_caches_elsewhere(node, bytes - dropped);
	return dropped;
}

int operation_prepare(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	struct turn *turn = &op->change.turn;

	op->started_ns = clock_ns();
	op->plan = (struct plan){ .store = &pool->evict->store,
				  .source = &op->source,
				  .tier = op->tier,
				  .frees_ram = would_free_nothing(op),
				  .last_use = op->change.whole,
				  .inheritable = home_is_private(&pool->home),
				  .ram_limit = pool->evict_opts.ram_limit,
				  .spill_dir = pool->spill_dir };
	/* What a save makes ahead is a cache itself, and no better than the others. */
	if (op->change.kind == CHANGE_EVICT)
		op->plan.drop_caches = drop_caches;
	op->plan.empties_ram = op->tier == BERTH_TIER_DISK ||
			       (op->tier == BERTH_TIER_AUTO && op->plan.frees_ram &&
				op->change.kind == CHANGE_EVICT && !op->discards_unfiled);
	op->pipeline = (struct pipeline){ &op->source, &turn->cancelled, &turn->done };
	return ram_open(&op->source, pool_backup_node(pool), copying_gpu(&op->change));
}

static int lay_out(struct chunk *chunk, struct pagemap *pagemap)
{
	struct backup *backup = chunk->backup;
	struct image *image = &backup->image;
	int ret;

	if (!home_is_anonymous(&chunk->home))
		pagemap = NULL;
	ret = image_lay_out(image, &backup->to_save, TASK_NEW, pagemap) ?:
		      image_lay_out(image, &backup->to_discard, TASK_ZERO, NULL);
	backup->to_save.count = 0;
	return ret ?: image_lay_out(image, &backup->to_prepare, TASK_PREPARE, NULL);
}

int operation_lay_out(struct operation *op, struct chunk *chunk)
{
	struct pagemap pagemap = { 0 };
	int ret;

	pool_unlock(operation_pool(op));
	ret = lay_out(chunk, &pagemap);
	pagemap_close(&pagemap);
	pool_lock(operation_pool(op));
	return ret;
}

static int lay_out_all(struct operation *op)
{
	struct pagemap pagemap = { 0 };
	struct chunk *chunk;
	int ret = 0;

	for_each_changing(chunk, &op->change)
		ret = ret ?: lay_out(chunk, &pagemap) ?: plan_add(&op->plan, &chunk->backup->image);
	pagemap_close(&pagemap);
	return ret;
}

int operation_start_moving(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	struct chunk *chunk;
	int ret;

	pool_unlock(pool);
	for_each_changing(chunk, &op->change)
		pipeline_expect(&op->pipeline, &chunk->backup->image, !chunk_on_host(chunk));
	store_relaxed(&op->change.turn.total, op->pipeline.total);
	ret = pipeline_start(&op->pipeline);
	pool_lock(pool);
	if (ret)
		return ret;
	for_each_changing(chunk, &op->change) {
		struct endpoint memory = chunk_endpoint(chunk_start(chunk), chunk->map.size);

		pipeline_add(&op->pipeline, &chunk->backup->image, &memory, false);
	}
	return 0;
}

/* Only this thread changes the list of the change's chunks, so it may read that unlocked. */
int operation_start_saving(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	int ret;

	pool_unlock(pool);
	ret = lay_out_all(op) ?: plan_place(&op->plan);
	pool_lock(pool);
	return ret ? ret : operation_start_moving(op);
}

void operation_drain(struct operation *op)
{
	pool_unlock(operation_pool(op));
	while (pipeline_next(&op->pipeline, true))
		;
	pool_lock(operation_pool(op));
}

int operation_stop(struct operation *op, int ret)
{
	struct pool *pool = operation_pool(op);
	struct berth_evict_info *info = &pool->evict->info;
	int node = op->source.node;
	struct traffic traffic;

	pool_unlock(pool);
	ret = pipeline_stop(&op->pipeline, ret, &traffic);
	ret = plan_finish(&op->plan, ret);
	ram_close(&op->source);
	pool_lock(pool);
	if (traffic.device_lost)
		pool_lose(pool);
	info->copied_bytes += traffic.copied;
	info->written_bytes += traffic.written;
	if (traffic.used_disk) {
		info->io = traffic.io;
		info->staging_bytes = traffic.staging_bytes;
	}
	if (!ret && op->change.kind != CHANGE_RESTORE)
		info->backup_node = load_relaxed(&pool->evict->store.ram_bytes) ? node : 0;
	return ret;
}
