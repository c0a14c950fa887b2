// SPDX-License-Identifier: MIT
#include <inttypes.h>

#include "lib/driver/nodeset.h"
#include "lib/pool/events.h"
#include "lib/pool/remap.h"

int remap_check(const struct pool *pool, size_t exports)
{
	if (pool->pins)
		return fail(-EBUSY,
			    "pool \"%s\" is pinned (count %" PRIu64
			    "); berth_pool_unpin() it first",
			    pool->name, pool->pins);
	if (exports)
		return fail(-EBUSY, "it has live exports (%zu); berth_unexport() them first",
			    exports);
	return 0;
}

static int add_nodes(struct nodeset *set, const struct chunk *chunk)
{
	int ret = nodeset_add(set, chunk->home.spec.node);

	for (unsigned int i = 0; !ret && i < chunk->nr_residences; i++)
		if (chunk->residences[i].granted != BERTH_ACCESS_NONE)
			ret = nodeset_add(set, chunk->residences[i].node);
	return ret;
}

/* Without a @change, it finds the nodes that reach any of the pool's chunks. */
static int find_nodes(struct pool *pool, const struct change *change, struct nodeset *set)
{
	const struct chunk *chunk;
	int ret = nodeset_add(set, pool->home.spec.node);

	if (change) {
		for_each_changing(chunk, change)
			ret = ret ?: add_nodes(set, chunk);
	} else {
		list_for_each_entry(chunk, &pool->chunks, link)
			ret = ret ?: add_nodes(set, chunk);
	}
	return ret;
}

static int wait_for(struct pool *pool, const struct change *change, bool gpus, bool fences)
{
	struct nodeset set = { 0 };
	int ret = gpus ? find_nodes(pool, change, &set) : 0;

	pool_unlock(pool);
	ret = ret ?: nodeset_drain(&set);
	if (!ret && fences)
		ret = events_settle(pool);
	pool_lock(pool);
	nodeset_clear(&set);
	return ret;
}

int remap_wait_for_work(struct pool *pool, bool one_block)
{
	return wait_for(pool, NULL, true, !one_block);
}

int remap_wait_for_change(struct change *change, bool one_block)
{
	return wait_for(change->turn.pool, change, true, !one_block);
}

static void call_back(struct pool *pool, void (*callback)(struct berth_pool *pool, void *data))
{
	struct saved_error cause;

	if (!callback)
		return;
	pool_unlock(pool);
	error_save(&cause);
	callback_enter();
	callback(pool->handle, pool->evict_opts.data);
	callback_leave();
	error_restore(&cause);
	pool_lock(pool);
}

int remap_give_notice(struct pool *pool, bool one_block)
{
	const struct berth_evict_opts *opts = &pool->evict_opts;
	int ret;

	debug_assert(holding_is_ours(&pool->turn_holder) && !pool->change);
	if (opts->quiesce) {
		pool_unlock(pool);
		callback_enter();
		ret = opts->quiesce(pool->handle, opts->data);
		callback_leave();
		pool_lock(pool);
		if (ret)
			return fail(ret < 0 ? ret : -EBUSY, "its quiesce callback returned %d",
				    ret);
	}
	/*
	 * Queued work may be using the registrations that before_remap ends. So may the work
	 * behind fences, which can also use the pool only while that is open.
	 */
	ret = wait_for(pool, NULL, opts->before_remap, !one_block || opts->before_remap);
	if (ret)
		return ret;
	call_back(pool, opts->before_remap);
	pool->remap_owed = true;
	return 0;
}

void remap_finish(struct pool *pool)
{
	debug_assert(holding_is_ours(&pool->turn_holder) && !pool->change);
	/* A pool that is not sound will not be whole again, but its caller must hear of the end. */
	if (!pool->remap_owed || (pool->health == POOL_SOUND && (pool->nr_absent || pool->asleep)))
		return;
	pool->remap_owed = false;
	call_back(pool, pool->evict_opts.after_remap);
}
