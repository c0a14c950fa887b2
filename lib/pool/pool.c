// SPDX-License-Identifier: MIT
/* Creating, trimming, describing and destroying pools. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pool/cache.h"
#include "lib/pool/hooks.h"
#include "lib/driver/node.h"
#include "lib/base/sized.h"
#include "lib/pool/trace.h"

#define ALIGN_CPU 64
#define ALIGN_GPU 256

static int check_opts(const struct berth_pool_opts *opts)
{
	if (opts->reserved)
		return fail(-EINVAL, "opts->reserved is %u; leave it zero", opts->reserved);
	if (opts->name && strlen(opts->name) >= POOL_NAME_MAX)
		return fail(-EINVAL, "a pool's name has at most %d bytes; shorten \"%.32s...\"",
			    POOL_NAME_MAX - 1, opts->name);
	if (opts->chunk_size % CHUNK_STEP || opts->chunk_size > BLOCK_MAX)
		return fail(-EINVAL,
			    "chunk_size %zu is not a usable multiple of 2 MiB; pass one, or 0",
			    opts->chunk_size);
	return nodes_open(opts->peers, opts->peer_count);
}

static int check_peers(const struct berth_pool *pool)
{
	const struct home *home = &pool->home;

	for (size_t i = 0; i < pool->peer_count; i++) {
		int peer = pool->peers[i];
		bool reaches = backend_is_host(home->traits.backend) ||
			       home->traits.backend == backend_of_node(peer);

		if (node_is_cpu(peer))
			reaches =
				home->traits.caps & (BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT);
		if (!reaches)
			return fail(
				-EOPNOTSUPP,
				"peer %s cannot map this memory of %s; use berth_copy(), or a pool on a CPU node",
				node_text(peer).s, node_text(home->spec.node).s);
	}
	return 0;
}

void pool_set_home(struct berth_pool *pool, const struct home *home)
{
	struct home old = pool->home;

	home_copy(&pool->home, home);
	home_exit(&old);
	store_release(&pool->where, home_where(home));
	if (!node_is_cpu(home->spec.node))
		pool->align_mask = ALIGN_GPU - 1;
}

static int copy_settings(struct berth_pool *pool, const struct berth_pool_opts *opts)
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

static int pool_init(struct berth_pool *pool, const struct berth_pool_opts *opts,
		     const struct home *home)
{
	uint64_t own_chunks = BERTH_POOL_DEDICATED | BERTH_POOL_EXPORTABLE | BERTH_POOL_CONTIGUOUS;
	int ret;

	memset(pool->name, 0, sizeof(*pool) - offsetof(struct berth_pool, name));
	snprintf(pool->name, sizeof(pool->name), "%s",
		 opts->name ? opts->name : node_text(home->spec.node).s);
	list_init(&pool->ranges);
	list_init(&pool->chunks);
	list_init(&pool->refused);
	for (size_t i = 0; i < ARRAY_SIZE(pool->partial); i++)
		list_init(&pool->partial[i]);

	store_relaxed(&pool->dedicated, opts->flags & BERTH_POOL_DEDICATED);
	pool->align_mask = ALIGN_CPU - 1;
	pool_set_home(pool, home);
	home_copy(&pool->space, home);
	pool->limit = opts->limit;
	pool->step = max_size(CHUNK_STEP, home->traits.granule);
	pool->chunk_size = opts->chunk_size;
	pool->islands = opts->flags & own_chunks || home->traits.whole_blocks;
	pool->cached = !pool->dedicated && !trace_on();

	ret = copy_settings(pool, opts);
	if (!ret)
		ret = check_peers(pool);
	if (ret)
		return ret;
	pool->state = POOL_RESIDENT;
	caches_resume(pool);
	return 0;
}

void pool_clear(struct berth_pool *pool)
{
	home_exit(&pool->home);
	home_exit(&pool->space);
	free(pool->spill_dir);
	free(pool->peers);
	pool->spill_dir = NULL;
	pool->peers = NULL;
}

int berth_pool_create(const struct berth_pool_opts *asked, struct berth_pool **created)
{
	struct berth_pool_opts opts;
	struct berth_pool *pool;
	struct home home;
	int ret;

	if (!created)
		return fail(-EINVAL, "the place for the pool is NULL; pass a struct berth_pool **");
	ret = sized_copy_in(&opts, sizeof(opts), asked, "opts");
	if (!ret)
		ret = check_opts(&opts);
	if (!ret)
		ret = trace_start();
	if (!ret)
		ret = home_open(
			&home,
			&(struct memory_spec){ opts.node, opts.memory, opts.grain, opts.flags },
			opts.placement);
	if (ret)
		return ret;

	pool = pool_take();
	if (!pool) {
		home_exit(&home);
		return fail_no_metadata();
	}
	pool_lock(pool);
	ret = pool_init(pool, &opts, &home);
	pool_unlock(pool);
	home_exit(&home);
	if (ret) {
		pool_put(pool);
		return ret;
	}
	pool_publish(pool);
	*created = pool;
	return 0;
}

/* Any back end may have made queues or staging for this pool's copies. */
static void trim_backends(void)
{
	evict_trim();
	vm_trim();
	for (int kind = 1; kind < NR_NODE_KINDS; kind++) {
		const struct backend *backend = backend_of_kind(kind);

		if (backend && backend->trim)
			backend->trim();
	}
}

static int trace_closing_free(void *unused __maybe_unused, uintptr_t addr,
			      size_t size __maybe_unused)
{
	trace_free(addr, 0);
	return 0;
}

static void free_extents(struct berth_pool *pool, struct range *range)
{
	/* Each merges into the first, so the next to go is the first or its neighbour. */
	while (range->first) {
		struct extent *extent = range->first;

		if (extent->kind == EXTENT_FREE)
			extent = extent->next;
		if (!extent)
			break;
		if (extent->kind == EXTENT_SLAB) {
			slab_destroy(pool, extent->slab);
		} else {
			store_release(&extent->asked, 0);
			index_remove_block(extent);
			heap_free(pool, extent, true);
		}
	}
	if (range->first)
		range->first->holes = true;
}

static void free_all_blocks(struct berth_pool *pool)
{
	struct range *range;
	struct chunk *chunk;

	if (trace_on())
		pool_walk_live(pool, trace_closing_free, NULL);
	notes_clear(pool);
	list_for_each_entry(range, &pool->ranges, link)
		free_extents(pool, range);
	list_for_each_entry(chunk, &pool->chunks, link) {
		chunk->ready = false;
		for (unsigned int i = 0; i < chunk->nr_claims; i++)
			chunk->claims[i].blocks = chunk->claims[i].waived = 0;
	}
	if (pool->stranded)
		migrate_destroy(pool);
	pool->live = 0;
	pool->blocks_out = 0;
}

static int prepare_destroy(struct berth_pool *pool)
{
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	pool_unlock(pool);
	ret = evict_prepare_destroy(pool);
	if (ret)
		return ret;
	ret = stream_destroy(pool);
	if (ret)
		evict_cancel_destroy(pool);
	return ret;
}

int berth_pool_destroy(struct berth_pool *pool)
{
	struct saved_error cause;
	int ret;

	if (!pool)
		return 0;
	ret = prepare_destroy(pool);
	if (ret)
		return ret;
	pool_lock(pool);
	ret = pool_begin_destroy(pool);
	if (ret >= 0)
		free_all_blocks(pool);
	pool_unlock(pool);
	if (ret < 0)
		return ret;
	evict_destroy(pool);

	pool_lock(pool);
	ret = heap_trim(pool);
	if (ret)
		error_prefix("pool \"%s\" is empty, but the driver kept %s of it%s", pool->name,
			     size_text(pool->held).s, pool->broken ? "" : "; destroy it again");
	pool_end_change(pool, ret ? POOL_RESIDENT : POOL_DEAD);
	pool_unlock(pool);
	error_save(&cause);
	trim_backends();
	if (ret) {
		error_restore(&cause);
		return ret;
	}
	pool_withdraw(pool);
	pool_put(pool);
	return 0;
}

/* Locks the pool, with no change under way and its caches and deferred frees taken back. */
static int enter_drained(struct berth_pool *pool)
{
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	if (pool->stream) {
		pool_unlock(pool);
		/* A fence that fails keeps its own block, and no other. */
		stream_settle(pool);
		pool_lock(pool);
	}
	if (pool->state != POOL_EVICTED)
		ret = pool_check_resident(pool);
	if (ret) {
		pool_unlock(pool);
		return ret;
	}
	caches_stop(pool);
	caches_drain(pool);
	caches_resume(pool);
	return 0;
}

int berth_pool_trim(struct berth_pool *pool)
{
	int ret = enter_drained(pool);

	if (ret)
		return ret;
	ret = heap_trim(pool);
	pool_unlock(pool);
	if (!ret)
		trim_backends();
	return ret;
}

/* What it holds, or if it is evicted, would hold once restored. */
static size_t backing_needed(struct berth_pool *pool)
{
	size_t bytes = pool->held;
	struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		bytes += chunk->map.buffer ? 0 : chunk->map.size;
	return bytes;
}

int berth_pool_set_limit(struct berth_pool *pool, size_t limit)
{
	int ret = enter_drained(pool);
	size_t needed;

	if (ret)
		return ret;
	if (limit && pool->held > limit)
		backing_retry(pool);
	needed = backing_needed(pool);
	if (limit && needed > limit) {
		ret = heap_release_idle(pool,
					pool->state == POOL_EVICTED ? SIZE_MAX : needed - limit);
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

int berth_pool_info(struct berth_pool *pool, struct berth_pool_info *info)
{
	struct berth_pool_info full;
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	full = (struct berth_pool_info){
		.name = pool->name,
		.node = pool->home.spec.node,
		.memory = pool->home.spec.memory,
		.flags = pool->home.spec.flags,
		.caps = pool->home.traits.caps,
		.limit = pool->limit,
		.alignment = pool->align_mask + 1,
		.granule = pool->home.traits.granule,
		.grain = grain_of(&pool->home.spec),
	};
	pool_unlock(pool);
	return sized_out(info, &full);
}

int berth_pool_stats(struct berth_pool *pool, struct berth_pool_stats *stats)
{
	struct berth_pool_stats full;
	int ret = pool_enter(pool);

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
