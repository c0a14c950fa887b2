// SPDX-License-Identifier: MIT
/* A pool's eviction options and figures, and the events by which eviction attaches to pools. */
#include <stdlib.h>

#include "lib/base/sized.h"
#include "lib/budget/wakeup.h"
#include "lib/evict/backup.h"
#include "lib/evict/state.h"

#define EVICT_FLAGS \
	(BERTH_EVICT_KEEP_BACKUP | BERTH_EVICT_AUTO | BERTH_EVICT_PARTIAL | BERTH_EVICT_NO_DISCARD)

void evict_note_unpin(struct pool *pool)
{
	if (!pool->evict)
		return;
	pool->evict->unpinned = next_stamp();
	wakeup_post();
}

int evict_state_get(struct pool *pool)
{
	pool_assert_locked(pool);
	if (pool->evict)
		return 0;
	pool->evict = calloc(1, sizeof(*pool->evict));
	if (!pool->evict)
		return fail_no_metadata();
	store_init(&pool->evict->store, &pool->payer);
	evict_note_unpin(pool);
	return 0;
}

int evict_check_tier(enum berth_tier tier)
{
	if ((unsigned int)tier > BERTH_TIER_DISCARD)
		return fail(-EINVAL, "%d is not a tier; use a BERTH_TIER_* value", (int)tier);
	return 0;
}

int evict_check_home(const struct home *home)
{
	if (home->traits.caps & BERTH_CAP_EVICT)
		return 0;
	return fail(
		-EOPNOTSUPP,
		"%s's driver cannot give this kind of memory its addresses back, so it cannot be evicted; use device memory, or update the driver",
		node_text(home->spec.node).s);
}

int evict_check_caps(struct pool *pool)
{
	const struct chunk *chunk;
	int ret = evict_check_home(&pool->home);

	list_for_each_entry(chunk, &pool->chunks, link)
		ret = ret ?: evict_check_home(&chunk->home);
	return ret;
}

static int check_opts(const struct berth_evict_opts *opts)
{
	int ret = evict_check_tier(opts->auto_tier);

	if (ret)
		return ret;
	if (opts->flags & ~EVICT_FLAGS)
		return fail(-EINVAL, "unknown flags %#llx; use BERTH_EVICT_* values",
			    opts->flags & ~EVICT_FLAGS);
	if (opts->reserved)
		return fail(-EINVAL, "the reserved field of the options must be zero");
	if (!opts->backup_node)
		return 0;
	if (!node_is_cpu(opts->backup_node))
		return fail(-EINVAL, "backups go to a NUMA node; give BERTH_CPU(n) or 0");
	return nodes_open(&opts->backup_node, 1);
}

static int set_opts(struct pool *pool, const struct berth_evict_opts *opts)
{
	int ret = opts->flags & BERTH_EVICT_AUTO ? evict_check_caps(pool) : 0;
	bool kept = keeps_backup(pool);

	ret = ret ?: evict_state_get(pool);
	if (ret)
		return ret;
	pool->evict_opts = *opts;
	payer_set_evictable(&pool->payer, pool_is_automatic(pool));
	wakeup_post();
	if (kept && !keeps_backup(pool)) {
		ram_drop_spare(&pool->evict->store);
		backups_tidy(pool);
	} else if (!kept && keeps_backup(pool)) {
		fingerprints_prepare(pool);
	}
	return 0;
}

DEFINE_CALL(berth_pool_set_evict_opts, struct berth_pool *, handle, const struct berth_evict_opts *,
	    opts)
{
	struct berth_evict_opts new;
	struct turn turn = { 0 };
	struct pool *pool;
	int ret = sized_in(&new, opts) ?: check_opts(&new);

	ret = ret ?: pool_enter(handle, &pool);
	if (ret)
		return ret;
	ret = turn_take(pool, &turn);
	if (!ret) {
		ret = set_opts(pool, &new);
		turn_end(&turn);
	}
	pool_unlock(pool);
	return ret;
}

DEFINE_CALL(berth_pool_get_evict_opts, struct berth_pool *, handle, struct berth_evict_opts *, opts)
{
	struct berth_evict_opts now;
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	now = pool->evict_opts;
	pool_unlock(pool);
	return sized_out(opts, &now);
}

static enum berth_evict_state public_state(const struct pool *pool,
					   const struct berth_evict_info *info)
{
	if (pool->change && pool->change->kind == CHANGE_EVICT)
		return BERTH_STATE_EVICTING;
	if (pool->change && pool->change->kind == CHANGE_RESTORE)
		return BERTH_STATE_RESTORING;
	if (pool->asleep || (info->absent_bytes && !info->present_bytes))
		return BERTH_STATE_EVICTED;
	return info->absent_bytes ? BERTH_STATE_PARTIAL : BERTH_STATE_RESIDENT;
}

/* A migration or a commit changes chunks' states too, but no caller can see those bytes absent. */
static bool is_evicted(const struct chunk *chunk)
{
	const struct pool *pool = chunk->pool;

	if (chunk->state == CHUNK_PRESENT || chunk->state == CHUNK_SAVING)
		return false;
	return !pool->migrating && !pool->stranded && (chunk->backup || !chunk->change);
}

/* An adopted model asks before each forward, so a pool that is whole and at rest needs no walk. */
static void count_bytes(const struct pool *pool, struct berth_evict_info *info)
{
	const struct chunk *chunk;

	if (!pool->nr_absent && !pool->change && !pool->stranded) {
		info->present_bytes = pool->held - pool->refused;
		return;
	}
	list_for_each_entry(chunk, &pool->chunks, link)
		*(is_evicted(chunk) ? &info->absent_bytes : &info->present_bytes) +=
			chunk->map.size;
}

void evict_describe(struct pool *pool, struct berth_evict_info *info)
{
	const struct evict_state *state = pool->evict;

	*info = state ? state->info : (struct berth_evict_info){ 0 };
	if (state) {
		info->ram_bytes = load_relaxed(&state->store.ram_bytes);
		info->pinned_bytes = load_relaxed(&state->store.registered_bytes);
		info->disk_bytes = load_relaxed(&state->store.spill_bytes);
		info->file_bytes = load_relaxed(&state->store.file_bytes);
	}
	count_bytes(pool, info);
	info->state = public_state(pool, info);
	info->pins = pool->pins;
	info->generation = pool->remaps;
	info->sealed_bytes = pool->sealed_bytes;
}

DEFINE_CALL(berth_pool_evict_info, struct berth_pool *, handle, struct berth_evict_info *, info)
{
	struct berth_evict_info now;
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	evict_describe(pool, &now);
	if (pool->health == POOL_LOST)
		ret = pool_refuse_health(pool);
	pool_unlock(pool);
	return ret ? ret : sized_out(info, &now);
}

static void evict_destroy(struct pool *pool)
{
	struct chunk *chunk;

	if (!pool->evict)
		return;
	list_for_each_entry(chunk, &pool->chunks, link) {
		backup_destroy(chunk);
		if (chunk->state == CHUNK_SAVED)
			chunk_set_state(chunk, CHUNK_EMPTY);
	}
	ram_drop_spare(&pool->evict->store);
	spill_forget(&pool->evict->store);
	free(pool->evict);
	pool->evict = NULL;
	pool->evict_opts.flags = 0;
	payer_set_evictable(&pool->payer, false);
}

DEFINE_POOL_EVENTS(attach_eviction, .block_freed = backup_block_freed, .unsealed = backup_unsealed,
		   .chunk_gone = backup_destroy, .destroy = evict_destroy,
		   .lost_at_fork = backups_lost_at_fork, .trim = ram_trim,
		   .validate = backups_validate);
