// SPDX-License-Identifier: MIT
/* Creating, trimming, describing and destroying pools. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "lib/pool/cache.h"
#include "lib/pool/change.h"
#include "lib/pool/events.h"
#include "lib/pool/trace.h"

static int check_opts(const struct berth_pool_opts *opts)
{
	if (opts->reserved)
		return fail(-EINVAL, "opts->reserved is %u; leave it zero", opts->reserved);
	if (opts->reserved2)
		return fail(-E2BIG, "opts sets a field that this version lacks; upgrade Berth");
	if (opts->wait_ms < -1)
		return fail(-EINVAL, "wait_ms is %d; give 0 or more, or -1 for no limit",
			    opts->wait_ms);
	if (opts->name && strlen(opts->name) >= POOL_NAME_MAX)
		return fail(-EINVAL, "a pool's name has at most %d bytes; shorten \"%.32s...\"",
			    POOL_NAME_MAX - 1, opts->name);
	if (opts->chunk_size % CHUNK_STEP || opts->chunk_size > BLOCK_MAX)
		return fail(-EINVAL,
			    "chunk_size %zu is not a usable multiple of 2 MiB; pass one, or 0",
			    opts->chunk_size);
	return nodes_open(opts->peers, opts->peer_count);
}

static int check_peers(const struct berth_pool_opts *opts, const struct home *home)
{
	for (size_t i = 0; i < opts->peer_count; i++)
		if (!home_reaches(home, opts->peers[i]))
			return fail(
				-EOPNOTSUPP,
				"peer %s cannot map this memory of %s; use berth_copy(), or a pool on a CPU node",
				node_text(opts->peers[i]).s, node_text(home->spec.node).s);
	return 0;
}

static int copy_settings(struct pool *pool, const struct berth_pool_opts *opts)
{
	if (opts->spill_dir) {
		pool->spill_dir = strdup(opts->spill_dir);
		if (!pool->spill_dir)
			return fail_no_metadata();
	}
	if (opts->peer_count) {
		pool->peers = calloc(opts->peer_count, sizeof(*pool->peers));
		if (!pool->peers)
			return fail_no_metadata();
		memcpy(pool->peers, opts->peers, opts->peer_count * sizeof(*pool->peers));
		pool->peer_count = opts->peer_count;
	}
	return 0;
}

static void free_settings(struct pool *pool)
{
	home_exit(&pool->home);
	home_exit(&pool->first_home);
	free(pool->spill_dir);
	free(pool->peers);
	pool->spill_dir = NULL;
	pool->peers = NULL;
	pool->peer_count = 0;
}

/*
 * Drivers export whole buffers, and cannot take an import back. So an exportable block has a buffer
 * that no other block ever uses, unless the program trusts its importers with all of the pool.
 */
static int settle_packing(uint64_t *flags)
{
	uint64_t sharing = *flags & (BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED);

	if (*flags & BERTH_POOL_PACKED && sharing != BERTH_POOL_EXPORTABLE)
		return fail(-EINVAL,
			    "BERTH_POOL_PACKED is for an exportable pool that is not dedicated");
	if (*flags & BERTH_POOL_PACKED)
		*flags &= ~BERTH_POOL_PACKED;
	else if (*flags & BERTH_POOL_EXPORTABLE)
		*flags |= BERTH_POOL_DEDICATED;
	return 0;
}

/* The flags that would create a pool like @pool. */
static uint64_t public_flags(const struct pool *pool)
{
	uint64_t flags = pool->home.spec.flags;

	return flags & BERTH_POOL_EXPORTABLE && !pool->dedicated ? flags | BERTH_POOL_PACKED :
								   flags;
}

static int pool_init(struct pool *pool, const struct berth_pool_opts *opts, const struct home *home)
{
	uint64_t own_chunks = BERTH_POOL_DEDICATED | BERTH_POOL_EXPORTABLE | BERTH_POOL_CONTIGUOUS;
	size_t begin = offsetof(struct pool, life_begins);
	int ret;

	memset((char *)pool + begin, 0, offsetof(struct pool, life_ends) - begin);
	snprintf(pool->name, sizeof(pool->name), "%s",
		 opts->name ? opts->name : node_text(home->spec.node).s);
	list_init(&pool->chunks);
	payer_init(&pool->payer, pool->name);
	store_relaxed(&pool->dedicated, home->spec.flags & BERTH_POOL_DEDICATED);
	store_relaxed(&pool->has_sparse, false);
	size_classes_init();
	heap_init(&pool->heap, handle_index(pool->listed_as),
		  max_size(CHUNK_STEP, home->traits.granule), pool->dedicated);
	growth_init(&pool->growth, pool, &pool->home, GROW_BACKED);
	pool_set_home(pool, home);
	home_copy(&pool->first_home, home);
	pool->limit = opts->limit;
	pool->wait_ms = opts->wait_ms;
	pool->chunk_size = opts->chunk_size;
	pool->islands = opts->flags & own_chunks || home->traits.whole_blocks;
	if (pool->islands && !pool->dedicated)
		pool->heap.roomy = ISLAND_ROOMY;
	pool->cached = !pool->dedicated && !trace_on();

	ret = copy_settings(pool, opts);
	if (ret) {
		free_settings(pool);
		return ret;
	}
	store_relaxed(&pool->handle, pool->listed_as);
	pool->health = POOL_SOUND;
	pool_refresh(pool);
	return 0;
}

static int create_at(const struct berth_pool_opts *opts, const struct home *home,
		     struct berth_pool **created)
{
	struct pool *pool;
	int ret = check_peers(opts, home);

	if (ret)
		return ret;
	pool = pool_take();
	if (!pool)
		return fail_no_metadata();
	pool_lock(pool);
	ret = pool_init(pool, opts, home);
	if (!ret)
		*created = pool->handle;
	pool_unlock(pool);
	if (ret)
		pool_put(pool);
	return ret;
}

DEFINE_CALL(berth_pool_create, const struct berth_pool_opts *, asked, struct berth_pool **, created)
{
	struct berth_pool_opts opts;
	struct memory_spec spec;
	struct home home;
	int ret;

	if (!created)
		return fail(-EINVAL, "the place for the pool is NULL; pass a struct berth_pool **");
	ret = sized_copy_in(&opts, sizeof(opts), asked, "opts") ?: check_opts(&opts);
	if (ret)
		return ret;
	spec = (struct memory_spec){ opts.node, opts.memory, opts.grain, opts.flags };
	ret = settle_packing(&spec.flags);
	if (ret)
		return ret;
	ret = trace_start() ?: events_prepare_create() ?: home_open(&home, &spec, opts.placement);
	if (ret)
		return ret;
	ret = create_at(&opts, &home, created);
	home_exit(&home);
	return ret;
}

/* Any back end may have made queues or staging for a pool's copies. */
static void trim_process(void)
{
	struct saved_error cause;

	error_save(&cause);
	events_trim();
	backends_trim();
	error_restore(&cause);
}

static int trace_closing_free(void *pool, const struct heap_block *block)
{
	if (block->size && !(block->noted && note_at(pool, block->addr)->sparse))
		trace_free(block->addr, 0);
	return 0;
}

static void free_all_blocks(struct pool *pool)
{
	struct chunk *chunk;

	if (trace_on())
		heap_walk(&pool->heap, trace_closing_free, pool);
	notes_clear(pool);
	heap_clear(&pool->heap);
	list_for_each_entry(chunk, &pool->chunks, link) {
		chunk->ready = false;
		for (unsigned int i = 0; i < chunk->nr_residences; i++)
			chunk->residences[i].blocks = chunk->residences[i].waived = 0;
	}
	pool->live = 0;
	pool->blocks_out = 0;
}

/* If the driver keeps some memory, the pool is left empty but alive. */
static int destroy_changing(struct change *change)
{
	struct pool *pool = change->turn.pool;
	struct chunk *chunk, *next;
	int ret;

	change_add_all(change);
	change_isolate(change);
	free_all_blocks(pool);
	events_destroy(pool);
	pool->asleep = false;
	pool->pins = 0;
	if (pool->health == POOL_STRANDED)
		pool->health = POOL_SOUND;
	ret = pool_release_all(pool);
	if (ret) {
		/* What is left holds no block, so it needs no access. */
		list_for_each_entry_safe(chunk, next, &change->chunks, change_link)
			change_remove(chunk);
		return fail_in(ret, "pool \"%s\" is empty, but the driver kept %s of it%s",
			       pool->name, size_text(pool->held).s,
			       pool->health == POOL_LOST ? "" : "; destroy it again");
	}
	debug_assert(!pool->held && !pool->nr_chunks && list_empty(&pool->payer.accounts));
	caches_free(pool);
	free_settings(pool);
	store_relaxed(&pool->handle, NULL);
	pool->health = POOL_DEAD;
	return 0;
}

static int check_no_job(struct pool *pool)
{
	const struct turn *turn;

	list_for_each_entry(turn, &pool->turns, link)
		if (turn->background && turn->handle == pool->handle &&
		    !holding_is_ours(&pool->turn_holder) && !events_in_fence(pool))
			return fail(-EBUSY,
				    "pool \"%s\" has a job under way; berth_job_wait() first",
				    pool->name);
	return 0;
}

static int destroy_in_turn(struct change *change)
{
	struct pool *pool = change->turn.pool;
	int ret;

	pool_unlock(pool);
	ret = events_prepare_destroy(pool);
	pool_lock(pool);
	ret = ret ?: change_begin(change);
	if (ret)
		return ret;
	ret = destroy_changing(change);
	change_end(change);
	return ret;
}

DEFINE_CALL(berth_pool_destroy, struct berth_pool *, handle)
{
	struct change change = { .turn.frees_room = true, .kind = CHANGE_DESTROY };
	struct pool *pool;
	int ret;

	if (!handle)
		return 0;
	ret = pool_enter(handle, &pool);
	if (ret)
		return ret;
	turn_cancel_automatic(pool);
	ret = check_no_job(pool) ?: turn_take(pool, &change.turn);
	if (ret) {
		pool_unlock(pool);
		return ret;
	}
	ret = destroy_in_turn(&change);
	turn_end(&change.turn);
	pool_unlock(pool);
	trim_process();
	if (!ret)
		pool_put(pool);
	return ret;
}

/* Locks the pool, with no change under way and its caches and deferred frees taken back. */
static int enter_drained(struct berth_pool *handle, struct pool **pool)
{
	int ret = pool_enter(handle, pool);

	if (!ret && (*pool)->stream) {
		pool_unlock(*pool);
		/* A fence that fails keeps its own block, and no other. */
		events_settle(*pool);
		ret = pool_enter(handle, pool);
	}
	if (ret)
		return ret;
	ret = pool_check_at_rest(*pool);
	if (ret)
		pool_unlock(*pool);
	else
		caches_empty(*pool);
	return ret;
}

DEFINE_CALL(berth_pool_trim, struct berth_pool *, handle)
{
	struct pool *pool;
	int ret = enter_drained(handle, &pool);

	if (ret)
		return ret;
	ret = pool_release_all(pool) ?: pool_mend_access(pool);
	pool_purge(pool);
	pool_unlock(pool);
	if (!ret)
		trim_process();
	return ret;
}

/* What it holds, or if it is evicted, would hold once restored. */
static size_t backing_needed(struct pool *pool)
{
	size_t bytes = pool->held;
	struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		bytes += chunk->map.buffer ? 0 : chunk->map.size;
	return bytes;
}

DEFINE_CALL(berth_pool_set_limit, struct berth_pool *, handle, size_t, limit)
{
	struct pool *pool;
	size_t needed;
	int ret = enter_drained(handle, &pool);

	if (ret)
		return ret;
	if (limit && pool->held > limit)
		backing_retry(pool);
	needed = backing_needed(pool);
	if (limit && needed > limit) {
		ret = pool_release_idle(pool, pool->nr_absent ? SIZE_MAX : needed - limit);
		needed = backing_needed(pool);
	}
	if (!ret && limit && needed > limit)
		ret = fail(-EBUSY,
			   "pool \"%s\" needs %s for its blocks, more than %s; free some first",
			   pool->name, size_text(needed).s, size_text(limit).s);
	if (!ret)
		pool->limit = limit;
	pool_unlock(pool);
	return ret;
}

static enum berth_grain grain_of(const struct memory_spec *spec)
{
	if (spec->grain)
		return spec->grain;
	return spec->placement ? BERTH_GRAIN_FINE : BERTH_GRAIN_COARSE;
}

static enum berth_health public_health(const struct pool *pool)
{
	if (pool->health == POOL_LOST)
		return BERTH_HEALTH_LOST;
	return pool->health == POOL_STRANDED ? BERTH_HEALTH_STRANDED : BERTH_HEALTH_SOUND;
}

DEFINE_CALL(berth_pool_info, struct berth_pool *, handle, struct berth_pool_info *, info)
{
	struct berth_pool_info full;
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	full = (struct berth_pool_info){
		.name = pool->name,
		.node = pool->home.spec.node,
		.memory = pool->home.spec.memory,
		.flags = public_flags(pool),
		.caps = pool_caps(pool),
		.limit = pool->limit,
		.alignment = pool->align_mask + 1,
		.granule = pool->home.traits.granule,
		.grain = grain_of(&pool->home.spec),
		.health = public_health(pool),
	};
	pool_unlock(pool);
	return sized_out(info, &full);
}

DEFINE_CALL(berth_pool_stats, struct berth_pool *, handle, struct berth_pool_stats *, stats)
{
	struct berth_pool_stats full;
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	caches_stop(pool);
	full = (struct berth_pool_stats){
		.live_bytes = pool->live,
		.live_blocks = pool->blocks_out - caches_count_blocks(pool),
		.peak_live = pool->peak_live,
		.held_bytes = pool->held,
		.peak_held = pool->peak_held,
		.chunks = pool->nr_chunks,
		.chunks_created = pool->chunks_created,
		.driver_calls = pool->driver_calls,
	};
	caches_resume(pool);
	pool_unlock(pool);
	return sized_out(stats, &full);
}
