// SPDX-License-Identifier: MIT
/* A chunk's life: its states, its buffer and its mapping. */
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/stable.h"
#include "lib/driver/retry.h"
#include "lib/pool/annotate.h"
#include "lib/pool/change.h"
#include "lib/pool/events.h"
#include "numa/numa.h"

#define TO(state) (1U << CHUNK_##state)

/* The states that may follow each. docs/internals.md draws this table. */
static const unsigned int transitions[NR_CHUNK_STATES] = {
	/* It gets its first buffer, or a file for a backup; or a restore or commit begins. */
	[CHUNK_EMPTY] = TO(PRESENT) | TO(SAVED) | TO(LOADING),
	/* An eviction or migration begins; or the chunk is destroyed. */
	[CHUNK_PRESENT] = TO(SAVING) | TO(EMPTY),
	/* The copy is safe; or the bytes are discarded; or the change is given up. */
	[CHUNK_SAVING] = TO(SAVED) | TO(EMPTY) | TO(PRESENT),
	/* A restore begins; or the backup is discarded. Nothing leads straight to PRESENT. */
	[CHUNK_SAVED] = TO(LOADING) | TO(EMPTY),
	/* The bytes have arrived; or the change is given up. */
	[CHUNK_LOADING] = TO(PRESENT) | TO(SAVED) | TO(EMPTY),
};

/* Addresses at which a chunk was mapped aside, and which their driver would not take back. */
struct refused_range {
	struct retry retry;
	const struct backend *backend;
	struct memory_spec spec;
	void *addr;
	size_t size;
};

static struct stable_list unused_chunks;
/* Its address stands for the owner of their retries. */
static const char refused_ranges;

void chunk_set_state(struct chunk *chunk, enum chunk_state state)
{
	struct pool *pool = chunk->pool;

	pool_assert_locked(pool);
	debug_assert(transitions[chunk->state] & 1U << state);
	/* Only a change may move bytes that a block holds. */
	debug_assert(chunk->change || state == CHUNK_EMPTY || !chunk->backup);
	debug_assert(state != CHUNK_SAVED || chunk->backup || pool->change->kind == CHANGE_MIGRATE);
	debug_assert(state != CHUNK_PRESENT || !chunk->aside);
	pool->nr_absent += (chunk->state == CHUNK_PRESENT) - (state == CHUNK_PRESENT);
	store_release(&chunk->state, state);
	if (chunk->change)
		pthread_cond_broadcast(&pool->changed);
}

struct endpoint chunk_endpoint(uintptr_t addr, size_t size)
{
	struct chunk *chunk = index_chunk(addr);
	struct endpoint end = { (void *)addr, min_size(size, chunk_end(chunk) - addr), &chunk->map,
				!chunk_on_host(chunk) };

	if (chunk->aside)
		return (struct endpoint){ (char *)chunk->aside + (addr - chunk_start(chunk)),
					  end.size };
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		end.registrations[kind] = load_acquire(&chunk->registrations[kind]);
	return end;
}

static bool is_drivers(const struct chunk *chunk)
{
	return !backend_is_host(chunk->map.buffer->backend);
}

/* Whether the buffer is ordinary pages, which go with their mapping and which mremap() moves. */
static bool has_plain_pages(const struct chunk *chunk)
{
	const struct buffer *buffer = chunk->map.buffer;

	return !is_drivers(chunk) ||
	       (buffer->memory == BERTH_MEMORY_SHARED && buffer->backend->adopt);
}

static bool maps_aside(const struct chunk *chunk)
{
	if (chunk->state != CHUNK_LOADING)
		return false;
	if (!has_plain_pages(chunk))
		return chunk->map.buffer->memory == BERTH_MEMORY_HOST;
	return !placement_huge_size(chunk->home.spec.placement) || addresses_move_huge_pages();
}

/* Whether the CPU is to get access to device memory that has not been filled yet. */
static bool would_show_cpu(const struct chunk *chunk)
{
	if (chunk->state != CHUNK_LOADING || chunk_on_host(chunk))
		return false;
	for (unsigned int i = 0; i < chunk->nr_residences; i++)
		if (node_is_cpu(chunk->residences[i].node))
			return true;
	return false;
}

static int retry_unreserve(struct retry *retry)
{
	struct refused_range *range = container_of(retry, struct refused_range, retry);
	int ret = backend_unreserve(range->backend, &range->spec, range->addr, range->size);

	if (!ret)
		free(range);
	return ret;
}

/* The range holds no memory, so a refusal is no failure. The last error stays as it is. */
static void unreserve_aside(const struct chunk *chunk, void *addr)
{
	const struct memory_spec *spec = &chunk->home.spec;
	struct refused_range range = { .backend = chunk->map.buffer->backend,
				       .spec = { spec->node, spec->memory },
				       .addr = addr,
				       .size = chunk->map.size };
	struct refused_range *kept = NULL;
	struct saved_error cause;

	error_save(&cause);
	if (backend_unreserve(range.backend, spec, addr, range.size))
		kept = malloc(sizeof(*kept));
	if (kept) {
		*kept = range;
		retry_later(&kept->retry, &refused_ranges, retry_unreserve);
	}
	error_restore(&cause);
}

static int reserve_aside(const struct chunk *chunk, void **addr)
{
	const struct memory_spec *spec = &chunk->home.spec;
	const struct mapping *map = &chunk->map;
	size_t align = chunk->pool->heap.step;

	if (!has_plain_pages(chunk))
		return backend_reserve(map->buffer->backend, spec, map->size, align, NULL, addr);
	/* Each page must land on the node that it would get at the chunk's own address. */
	return addresses_reserve_in_phase(map->size, align, map->addr,
					  placement_period(spec->placement), addr);
}

static int map_aside(struct chunk *chunk)
{
	const struct backend *backend = chunk->map.buffer->backend;
	struct mapping aside = chunk->map;
	int ret = reserve_aside(chunk, &aside.addr);

	if (ret)
		return ret;
	if (is_drivers(chunk) && has_plain_pages(chunk))
		ret = host_pages_map(chunk->home.spec.placement, aside.addr, aside.size);
	else
		ret = backend->map(&aside);
	if (ret) {
		unreserve_aside(chunk, aside.addr);
		return ret;
	}
	chunk->aside = aside.addr;
	chunk->map.priv = aside.priv;
	return 0;
}

static int unmap_aside(struct chunk *chunk)
{
	struct mapping aside = chunk->map;
	int ret;

	if (has_plain_pages(chunk))
		return addresses_free(chunk->aside, aside.size);
	aside.addr = chunk->aside;
	ret = aside.buffer->backend->unmap(&aside);
	chunk->map.priv = aside.priv;
	if (!ret)
		unreserve_aside(chunk, chunk->aside);
	return ret;
}

static void announce_map(const struct chunk *chunk)
{
	const struct berth_evict_opts *opts = &chunk->pool->evict_opts;

	if (opts->buffer_mapped && !chunk->aside)
		opts->buffer_mapped(chunk->pool->handle, chunk->map.addr, opts->data);
}

static int announce_unmap(const struct chunk *chunk)
{
	const struct berth_evict_opts *opts = &chunk->pool->evict_opts;
	int ret = 0;

	if (opts->buffer_unmapping && !chunk->aside)
		ret = opts->buffer_unmapping(chunk->pool->handle, chunk->map.addr, opts->data);
	return ret < 0 ? fail(ret, "its buffer_unmapping callback returned %d", ret) : 0;
}

int chunk_map(struct chunk *chunk)
{
	int ret = 0;

	/* A mapping that an eviction could not end is still protected, and is about to be written. */
	if (chunk->mapped && chunk->state == CHUNK_LOADING)
		ret = chunk_unprotect(chunk, chunk_start(chunk), chunk_end(chunk));
	if (ret)
		return ret;
	if (!chunk->mapped) {
		ret = chunk_reset_access(chunk);
		if (ret)
			return ret;
		pool_count_driver_call(chunk->pool);
		ret = maps_aside(chunk) ? map_aside(chunk) :
					  chunk->map.buffer->backend->map(&chunk->map);
		if (ret)
			return ret;
		chunk->mapped = true;
		announce_map(chunk);
	}
	/* Copies need no access, so it can wait for chunk_reveal(). */
	return chunk->aside || would_show_cpu(chunk) ? 0 : chunk_sync_access(chunk);
}

/* After a failure the pages are gone from both places. */
static int move_into_place(struct chunk *chunk)
{
	int ret = addresses_move(chunk->aside, chunk->map.addr, chunk->map.size,
				 chunk->home.traits.granule);

	if (!ret && is_drivers(chunk))
		ret = chunk->map.buffer->backend->adopt(&chunk->map);
	chunk->aside = NULL;
	chunk->mapped = !ret;
	return ret;
}

/* A driver's host memory keeps its bytes from one mapping to the next. */
static int remap_into_place(struct chunk *chunk)
{
	int ret;

	pool_count_driver_call(chunk->pool);
	ret = unmap_aside(chunk);
	chunk->ready = false;
	chunk_forget_grants(chunk);
	if (ret)
		return ret;
	chunk->aside = NULL;
	pool_count_driver_call(chunk->pool);
	ret = chunk->map.buffer->backend->map(&chunk->map);
	chunk->mapped = !ret;
	return ret;
}

int chunk_reveal(struct chunk *chunk)
{
	if (chunk->aside) {
		int ret = has_plain_pages(chunk) ? move_into_place(chunk) : remap_into_place(chunk);

		if (ret)
			return ret;
	}
	chunk->fresh = false;
	return chunk->ready ? 0 : chunk_sync_access(chunk);
}

int chunk_unmap(struct chunk *chunk)
{
	int ret;

	if (!chunk->mapped)
		return 0;
	debug_assert(!chunk->users);
	if (chunk->pool->health == POOL_LOST)
		return fail(
			-EIO,
			"a device may still write to the %s at %p, so they stay; restart the process",
			size_text(chunk->map.size).s, chunk->map.addr);
	ret = announce_unmap(chunk) ?: chunk_unregister(chunk);
	if (ret)
		return ret;
	annotate_usable(chunk_start(chunk), chunk->map.size);
	pool_count_driver_call(chunk->pool);
	ret = chunk->aside ? unmap_aside(chunk) : chunk->map.buffer->backend->unmap(&chunk->map);
	/* A driver that refuses may have ended the access first, so it is given anew either way. */
	chunk->ready = false;
	chunk->fresh = false;
	chunk_forget_grants(chunk);
	if (ret)
		return ret;
	chunk->mapped = false;
	chunk->aside = NULL;
	chunk_forget_protection(chunk);
	return 0;
}

int chunk_back(struct chunk *chunk)
{
	int ret;

	if (chunk->state != CHUNK_PRESENT && chunk->state != CHUNK_LOADING)
		return fail(-EBUSY, "the %s at %p are evicted; call berth_pool_restore() first",
			    size_text(chunk->map.size).s, chunk->map.addr);
	if (!chunk->map.buffer) {
		ret = backing_check_limit(chunk->pool, chunk->map.size);
		if (ret)
			return ret;
		ret = backing_create(chunk->pool, &chunk->home, chunk->map.addr, chunk->map.size,
				     &chunk->map.buffer);
		if (ret)
			return ret;
		chunk->fresh = chunk->home.traits.zeroed;
	}
	return chunk_map(chunk);
}

int chunk_unback(struct chunk *chunk)
{
	int ret = chunk_unmap(chunk);

	chunk->pool->unmap_refused |= !!ret;
	if (!ret && chunk->map.buffer) {
		backing_release(chunk->pool, &chunk->home, chunk->map.buffer);
		chunk->map.buffer = NULL;
	}
	return ret;
}

void chunk_swap(struct chunk *chunk, struct home *home, struct buffer **buffer)
{
	struct buffer *old_buffer = chunk->map.buffer;
	struct home old_home = chunk->home;

	debug_assert(chunk->change && (!buffer || !chunk->mapped));
	chunk->home = *home;
	*home = old_home;
	store_release(&chunk->where, home_where(&chunk->home));
	if (buffer) {
		chunk->map.buffer = *buffer;
		*buffer = old_buffer;
	}
}

int chunk_add(struct pool *pool, const struct home *home, struct range *range, uintptr_t addr,
	      size_t size, struct chunk **added)
{
	struct chunk *chunk;
	int ret = index_prepare(addr, size);

	pool_assert_locked(pool);
	if (ret)
		return ret;
	chunk = stable_get(&unused_chunks, sizeof(*chunk));
	if (!chunk)
		return fail_no_metadata();
	debug_assert(chunk->state == CHUNK_EMPTY && !chunk->change && !chunk->backup);
	store_release(&chunk->pool, pool);
	chunk->range = range;
	chunk->large = false;
	home_copy(&chunk->home, home);
	store_release(&chunk->where, home_where(home));
	chunk->map = (struct mapping){ .addr = (void *)addr, .size = size };
	list_add_tail(&chunk->link, &pool->chunks);
	pool->nr_chunks++;
	pool->nr_absent++;
	index_set_chunk(addr, size, chunk);
	*added = chunk;
	return 0;
}

int chunk_destroy(struct chunk *chunk)
{
	struct pool *pool = chunk->pool;
	int ret = chunk_unback(chunk);

	if (ret)
		return ret;
	retry_run_quietly(&refused_ranges);
	if (chunk->backup)
		events_chunk_gone(chunk);
	if (chunk->state != CHUNK_EMPTY)
		chunk_set_state(chunk, CHUNK_EMPTY);
	if (chunk->change)
		change_remove(chunk);
	index_set_chunk(chunk_start(chunk), chunk->map.size, NULL);
	list_del(&chunk->link);
	pool->nr_chunks--;
	pool->nr_absent--;
	home_exit(&chunk->home);
	free(chunk->residences);
	chunk->residences = NULL;
	chunk->nr_residences = 0;
	stable_put(&unused_chunks, chunk);
	return 0;
}
