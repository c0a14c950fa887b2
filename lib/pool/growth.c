// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/driver/node.h"
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/pool/change.h"
#include "lib/pool/mappings.h"

/* A new range is this many times what the pool then holds, so that few are needed. */
#define RANGE_FACTOR 32
/* Beyond this size, a new range only doubles the pool's addresses. */
#define LARGE_RANGE (32 * GiB)
/* Under "ulimit -v", a range is at most this share of the limit, unless one block needs more. */
#define RANGE_SHARE 64
/* How many free extents are compared when the best fit would need new chunks. */
#define GROWTH_CANDIDATES 64
/*
 * A pool that recycles compares only this many. Cutting a larger hole because it has backing
 * would leave slivers that hold no whole chunk, and those can never be traded.
 */
#define RECYCLING_CANDIDATES 2
/* By default a chunk is at most 16 MiB, or this share of a large pool, up to 256 MiB. */
#define CHUNK_SHARE 512
/* With no limit, an island that blocks share is at most 8 MiB, or this share of the pool. */
#define ISLAND_SHARE 256
/*
 * Each chunk costs driver calls at every sleep and wake. So on a GPU, a block of LARGE_BLOCK or
 * more gets chunks of LARGE_CHUNK, with which those calls take under 5% of the copy's time.
 * Such a chunk lies wholly in its block, so no smaller one keeps it from being given back.
 */
#define LARGE_BLOCK (256 * MiB)
#define LARGE_CHUNK (128 * MiB)

static struct growth *growth_of(struct heap_source *source)
{
	return container_of(source, struct growth, source);
}

static int reserve(struct pool *pool, size_t size, size_t align, struct range **added)
{
	const struct home *home = &pool->first_home;
	struct range *range = calloc(1, sizeof(*range));
	void *addr;
	int ret;

	if (!range)
		return fail_no_metadata();
	pool_count_driver_call(pool);
	ret = backend_reserve(home->traits.backend, &home->spec, size,
			      max_size(align, pool->heap.step), NULL, &addr);
	/* A driver that picks the addresses of whole blocks may have been short of memory. */
	pool->starved =
		ret == -ENOMEM && !(home->traits.whole_blocks && home->traits.backend->reserve);
	if (ret) {
		free(range);
		return ret;
	}
	range_attach(&pool->heap, range, (uintptr_t)addr, size);
	*added = range;
	return 0;
}

int growth_unreserve(struct pool *pool, struct range *range)
{
	const struct home *home = &pool->first_home;
	int ret;

	range_close(&pool->heap, range);
	pool_count_driver_call(pool);
	ret = backend_unreserve(home->traits.backend, &home->spec, (void *)range->addr,
				range->size);
	if (!ret)
		range_detach(&pool->heap, range);
	return ret;
}

/* Addresses to spare let a pool go round what fragments it, and let blocks grow in place. */
static size_t range_size(const struct growth *growth, size_t size)
{
	const struct pool *pool = growth->pool;
	size_t needed = pool->held + max_size(align_up(size, pool->heap.step), growth->expected);
	size_t wanted = max_size(LARGE_RANGE, pool->heap.reserved), allowed = addresses_limit();

	if (allowed != SIZE_MAX) {
		wanted = min_size(needed, allowed / RANGE_SHARE);
		/* Programs repeat their sizes, and would not fill a remainder. */
		return wanted - wanted % size;
	}
	if (needed < wanted / RANGE_FACTOR)
		wanted = RANGE_FACTOR * needed;
	if (pool->limit && pool->limit < wanted / 8)
		wanted = 8 * pool->limit;
	return wanted;
}

static int add_range(struct growth *growth, size_t size, size_t align, struct extent **extent)
{
	struct pool *pool = growth->pool;
	size_t step = pool->heap.step, least = align_up(size, step);
	size_t wanted = max_size(align_up(range_size(growth, size), step), least);
	struct range *range;
	int ret;

	while ((ret = reserve(pool, wanted, align, &range)) == -ENOMEM && wanted > least)
		wanted = max_size(align_down(wanted / 4, step), least);
	if (!ret)
		*extent = range_open(&pool->heap, range, wanted);
	return ret;
}

int growth_make_room(struct pool *pool, size_t bytes)
{
	int ret;

	pool->lacking = bytes;
	recycle_before_growth(pool, bytes);
	if (pool->limit && pool->held + bytes > pool->limit) {
		backing_retry(pool);
		if (bytes <= pool->limit && pool->held + bytes > pool->limit)
			pool_release_idle(pool, pool->held + bytes - pool->limit);
	}
	ret = backing_check_limit(pool, bytes);
	if (ret)
		return ret;
	ret = mappings_check_room();
	pool->starved = ret;
	return ret;
}

static size_t largest_chunk(const struct growth *growth)
{
	const struct pool *pool = growth->pool;
	size_t share = (pool->held + growth->expected) / CHUNK_SHARE;

	share = min_size(max_size(share, 16 * MiB), 256 * MiB);
	/* Whatever a live block leaves unused of its chunks counts against a limit. */
	if (pool->limit)
		share = min_size(share, max_size(pool->limit / CHUNK_SHARE, 1));
	return align_up(pool->chunk_size ? pool->chunk_size : share, pool->heap.step);
}

/*
 * The largest chunk at @at, for a block that has @size bytes to back. Large ones lie in @alone, the
 * whole steps that no other block will use.
 */
static size_t largest_chunk_for(const struct growth *growth, size_t size, uintptr_t at,
				struct interval alone)
{
	const struct pool *pool = growth->pool;
	size_t largest = largest_chunk(growth);

	if (size < LARGE_BLOCK || pool->limit || pool->chunk_size ||
	    node_is_cpu(growth->home->spec.node))
		return largest;
	if (at < alone.start || at >= alone.end)
		return pool->heap.step;
	return min_size(max_size(largest, align_up(LARGE_CHUNK, pool->heap.step)), alone.end - at);
}

int growth_add_chunk(struct growth *growth, struct range *range, uintptr_t addr, size_t size)
{
	struct saved_error cause;
	struct chunk *chunk;
	int ret = chunk_add(growth->pool, growth->home, range, addr, size, &chunk);

	if (ret)
		return ret;
	if (growth->mode == GROW_ABSENT) {
		change_add(growth->pool->change, chunk);
		return 0;
	}
	/* It holds no block yet, so it has all of its bytes even if it gets no buffer. */
	chunk_set_state(chunk, CHUNK_PRESENT);
	ret = chunk_back(chunk);
	chunk->fresh = false;
	if (ret) {
		error_save(&cause);
		chunk_destroy(chunk);
		error_restore(&cause);
		return ret;
	}
	annotate_unusable(addr, size);
	return 0;
}

/* Creates one chunk of at most @largest bytes at *@at, in the gap before @end. */
static int fill_gap(struct growth *growth, uintptr_t *at, uintptr_t end, size_t largest,
		    struct interval *zeroed)
{
	size_t step = growth->pool->heap.step, size = step;
	int ret;

	while (size < largest && *at + size < end && !index_chunk(*at + size))
		size += step;
	ret = growth_add_chunk(growth, NULL, *at, size);
	if (ret)
		return ret;
	if (size > largest_chunk(growth))
		index_chunk(*at)->large = growth->pool->has_large_chunks = true;
	if (growth->home->traits.zeroed) {
		if (zeroed->end != *at)
			zeroed->start = *at;
		zeroed->end = *at + size;
	}
	*at += size;
	return 0;
}

/* Puts chunks behind [@at, @end), and lets the last reach to @reach: all of them, or no new one. */
static __noinline int fill_gaps(struct growth *growth, uintptr_t at, uintptr_t end, uintptr_t reach,
				struct interval *zeroed)
{
	struct pool *pool = growth->pool;
	struct saved_error cause;
	size_t created = 0, size = end - at, step = pool->heap.step;
	struct interval alone = { align_up(at, step), align_down(reach, step) };
	int ret;

	at = align_down(at, step);
	while (at < end) {
		struct chunk *chunk = index_chunk(at);

		if (chunk) {
			ret = chunk->ready || growth->mode == GROW_ABSENT ? 0 : chunk_back(chunk);
			at = chunk_end(chunk);
		} else {
			ret = fill_gap(growth, &at, reach,
				       largest_chunk_for(growth, size, at, alone), zeroed);
			created += !ret;
		}
		if (ret)
			goto out_undo;
	}
	return 0;

out_undo:
	error_save(&cause);
	while (created-- && !chunk_destroy(container_of(pool->chunks.prev, struct chunk, link)))
		;
	error_restore(&cause);
	return ret;
}

/* An idle large chunk goes rather than be shared, and the block then gets chunks of its own size. */
static void drop_large_chunks(struct heap_source *source __maybe_unused,
			      const struct extent *extent, struct interval block)
{
	const uintptr_t ends[] = { block.start, block.end - 1 };

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		struct chunk *chunk = index_chunk(ends[i]);

		if (chunk && chunk_is_too_large_for(chunk, block) && !chunk->users &&
		    !chunk->change && chunk_start(chunk) >= extent->addr &&
		    chunk_end(chunk) <= extent_end(extent))
			chunk_destroy(chunk);
	}
}

static int back_now(struct heap_source *source, uintptr_t addr, size_t size,
		    struct interval *zeroed)
{
	struct growth *growth = growth_of(source);
	struct pool *pool = growth->pool;
	uintptr_t at = addr, end = addr + size;
	const struct chunk *chunk;
	size_t bytes;
	int ret;

	/* An extent that has a hole somewhere usually has none here. */
	while (at < end && (chunk = index_chunk(at)) && chunk->ready)
		at = chunk_end(chunk);
	if (at >= end)
		return 0;
	bytes = pool->islands ? 0 : heap_missing(&pool->heap, addr, size);
	ret = bytes ? growth_make_room(pool, bytes) : 0;
	return ret ? ret : fill_gaps(growth, at, end, end, zeroed);
}

/* Large chunks take fewer driver calls, so one reaches as far as the blocks that are to come. */
static int back_later(struct heap_source *source, uintptr_t addr, size_t size,
		      struct interval *zeroed)
{
	struct growth *growth = growth_of(source);
	struct heap *heap = &growth->pool->heap;
	uintptr_t end = addr + size, reach = end;
	const struct extent *next =
		fit_find(&heap->fit, growth->expected + heap->step, EXTENT_STEP);

	if (next && next->prev && next->addr == end)
		reach = align_down(end + growth->expected, heap->step);
	return fill_gaps(growth, addr, end, max_size(reach, end), zeroed);
}

static int back_never(struct heap_source *source __maybe_unused, uintptr_t addr __maybe_unused,
		      size_t size __maybe_unused, struct interval *zeroed __maybe_unused)
{
	return 0;
}

/* Islands grow with the pool, so that few are needed and little lies unused. */
static size_t island_size(const struct growth *growth, size_t size)
{
	const struct pool *pool = growth->pool;
	size_t granule = growth->home->traits.granule, step = pool->heap.step, least, roomy;

	if (pool->dedicated)
		return align_up(size, granule);
	if (pool->limit && pool->limit < step)
		return max_size(align_up(size, granule), align_down(pool->limit, granule));
	least = align_up(size, step);
	roomy = max_size(pool->held, growth->expected) / 8;
	roomy = min_size(align_down(roomy, step), largest_chunk(growth));
	/* One block pins a whole island. But an exportable one may cost a descriptor. */
	if (!pool->limit && !pool->chunk_size &&
	    !(growth->home->spec.flags & BERTH_POOL_EXPORTABLE))
		roomy = min_size(roomy,
				 align_up(max_size(pool->held / ISLAND_SHARE, 8 * MiB), step));
	return pool->limit && pool->held + roomy > pool->limit ? least : max_size(least, roomy);
}

static int add_island(struct growth *growth, size_t size, size_t align, struct extent **extent,
		      struct interval *zeroed)
{
	struct pool *pool = growth->pool;
	size_t bytes = island_size(growth, size);
	struct saved_error cause;
	struct range *range;
	int ret = growth->mode == GROW_BACKED ? growth_make_room(pool, bytes) : 0;

	if (ret)
		return ret;
	ret = reserve(pool, align_up(bytes, pool->heap.step), align, &range);
	if (ret)
		return ret;
	range->island = true;
	ret = growth_add_chunk(growth, range, range->addr, bytes);
	if (ret)
		goto out_unreserve;
	*extent = range_open(&pool->heap, range, bytes);
	if (growth->home->traits.zeroed)
		*zeroed = (struct interval){ range->addr, range->addr + bytes };
	return 0;

out_unreserve:
	/* If the chunk or the range cannot be undone, a trim finds the range without an extent. */
	error_save(&cause);
	if (!index_chunk(range->addr))
		growth_unreserve(pool, range);
	error_restore(&cause);
	return ret;
}

/* The roomy *@extent would do, and still does if no closer fit can be had. */
static int split_or_add_island(struct growth *growth, size_t size, size_t align,
			       struct extent **extent, struct interval *zeroed)
{
	struct pool *pool = growth->pool;
	int ret;

	if (growth->mode != GROW_BACKED ||
	    !recycle_spares(pool, *extent, island_size(growth, size)))
		return 0;
	ret = add_island(growth, size, align, extent, zeroed);
	if (!ret)
		return 0;
	/* The extent may have been traded meanwhile. */
	*extent = fit_find(&pool->heap.fit, size, align);
	return *extent ? 0 : ret;
}

static struct extent *find_harder(struct pool *pool, size_t size, size_t align)
{
	/* At the limit the answer may be "no", which is worth a whole search. */
	bool tight = pool->limit && pool->held + size + 2 * pool->heap.step > pool->limit;
	bool recycles = !pool->islands && recycle_allowed(pool);
	size_t candidates = recycles ? RECYCLING_CANDIDATES : GROWTH_CANDIDATES;
	struct extent *extent;

	if (pool->dedicated)
		return NULL;
	extent = heap_find_cheapest(&pool->heap, size, align, tight ? SIZE_MAX : candidates);
	return extent ? extent : fit_find(&pool->heap.fit, size, align);
}

static int find_or_grow(struct heap_source *source, size_t size, size_t align,
			struct extent **extent, struct interval *zeroed)
{
	struct growth *growth = growth_of(source);
	struct pool *pool = growth->pool;
	int ret;

	if (*extent && pool->islands && !heap_cost(&pool->heap, *extent, size, align))
		return split_or_add_island(growth, size, align, extent, zeroed);
	*extent = find_harder(pool, size, align);
	if (*extent && !heap_cost(&pool->heap, *extent, size, align))
		return 0;
	if (cache_flush_extents(pool)) {
		*extent = find_harder(pool, size, align);
		if (*extent && !heap_cost(&pool->heap, *extent, size, align))
			return 0;
	}
	/* No addresses are reserved for a size that can never be backed. */
	ret = pool->limit && size > pool->limit ? backing_check_limit(pool, size) :
						  home_check_size(growth->home, size);
	if (ret)
		return ret;
	if (pool->islands || (pool->limit && pool->limit < pool->heap.step))
		return add_island(growth, size, align, extent, zeroed);
	return *extent ? 0 : add_range(growth, size, align, extent);
}

static int find_addresses(struct heap_source *source, size_t size, size_t align,
			  struct extent **extent, struct interval *zeroed __maybe_unused)
{
	return *extent ? 0 : add_range(growth_of(source), size, align, extent);
}

static bool takes_new_blocks(const struct growth *growth, const struct chunk *chunk)
{
	if (growth->mode == GROW_BACKED)
		return chunk->state == CHUNK_PRESENT;
	return growth->mode == GROW_ABSENT && chunk->change;
}

static int admit(struct heap_source *source, uintptr_t addr, size_t size, struct interval *barred)
{
	const struct growth *growth = growth_of(source);

	for_each_chunk(chunk, addr, addr + size) {
		if (takes_new_blocks(growth, chunk))
			continue;
		*barred = (struct interval){ chunk_start(chunk), chunk_end(chunk) };
		return 1;
	}
	for_each_chunk(chunk, addr, addr + size) {
		int ret = chunk_unprotect(chunk, addr, addr + size);

		if (!ret && chunk->mapped && !chunk->ready)
			ret = chunk_back(chunk);
		if (ret)
			return ret;
	}
	return 0;
}

void growth_init(struct growth *growth, struct pool *pool, const struct home *home,
		 enum growth_mode mode)
{
	static const struct heap_source sources[] = {
		[GROW_BACKED] = { find_or_grow, back_now, admit, drop_large_chunks },
		[GROW_ABSENT] = { find_or_grow, back_later, admit },
		[GROW_SPARSE] = { find_addresses, back_never, admit },
	};

	*growth = (struct growth){ sources[mode], pool, home, mode };
}

void growth_refresh(struct growth *growth)
{
	const struct pool *pool = growth->pool;

	growth->source.admit =
		pool->nr_absent || pool->nr_protected || pool->unready ? admit : NULL;
}
