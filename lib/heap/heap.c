// SPDX-License-Identifier: MIT
#include "lib/pool/cache.h"
#include "lib/base/error.h"

/* How many free extents are compared when the best fit would need new chunks. */
#define GROWTH_CANDIDATES 64
/* A pool with no limit holds 1/32 more than its blocks before it recycles chunks, */
#define FAIR_SLACK 32
/* and over its life recycles no more than this many times its peak. */
#define RECYCLED_PEAKS 2
/* By default a chunk is at most 16 MiB, or this share of a large pool, up to 256 MiB. */
#define CHUNK_SHARE 512

/* Cuts @extent after @size bytes. The second part is returned free, and in no bin. */
static struct extent *split(struct berth_pool *pool, struct extent *extent, size_t size)
{
	struct extent *rest = extent_get(pool);

	store_release(&rest->addr, extent->addr + size);
	rest->size = extent->size - size;
	rest->kind = EXTENT_FREE;
	rest->holes = extent->holes;
	rest->prev = extent;
	rest->next = extent->next;
	if (rest->next)
		rest->next->prev = rest;
	extent->next = rest;
	extent->size = size;
	return rest;
}

/* The lower record survives, so a range's first never changes. Neither is in a bin. */
static void join_next(struct berth_pool *pool, struct extent *extent)
{
	struct extent *next = extent->next;

	extent->size += next->size;
	extent->holes |= next->holes;
	extent->next = next->next;
	if (next->next)
		next->next->prev = extent;
	extent_put(pool, next);
}

static bool is_free(const struct extent *extent)
{
	return extent && extent->kind == EXTENT_FREE;
}

void heap_free(struct berth_pool *pool, struct extent *extent, bool holes)
{
	extent->kind = EXTENT_FREE;
	extent->holes = holes;
	if (is_free(extent->next)) {
		fit_remove(&pool->fit, extent->next);
		join_next(pool, extent);
	}
	if (is_free(extent->prev)) {
		extent = extent->prev;
		fit_remove(&pool->fit, extent);
		join_next(pool, extent);
	}
	fit_insert(&pool->fit, extent);
}

static struct extent *carve(struct berth_pool *pool, struct extent *extent, size_t size,
			    size_t align)
{
	size_t gap = align_up(extent->addr, align) - extent->addr;

	fit_remove(&pool->fit, extent);
	if (gap) {
		extent = split(pool, extent, gap);
		fit_insert(&pool->fit, extent->prev);
	}
	if (extent->size > size)
		fit_insert(&pool->fit, split(pool, extent, size));
	extent->kind = EXTENT_BLOCK;
	store_release(&extent->pool, pool);
	return extent;
}

/* The bytes of new chunks that [@addr, @addr + @size) needs. */
static size_t missing(const struct berth_pool *pool, uintptr_t addr, size_t size)
{
	size_t bytes = 0;

	for (uintptr_t at = align_down(addr, pool->step); at < addr + size; at += pool->step)
		if (!index_chunk(at))
			bytes += pool->step;
	return bytes;
}

static size_t cost_of(const struct berth_pool *pool, const struct extent *extent, size_t size,
		      size_t align)
{
	return extent->holes ? missing(pool, align_up(extent->addr, align), size) : 0;
}

/* The smallest of those that need the least new backing, among the first @count that fit. */
static struct extent *find_cheapest(struct berth_pool *pool, size_t size, size_t align,
				    size_t count)
{
	struct extent *best = NULL;
	size_t least = SIZE_MAX;

	for (struct extent *extent = fit_first(&pool->fit, size); extent && count && least;
	     extent = fit_larger(&pool->fit, extent), count--) {
		size_t cost;

		if (!extent_fits(extent, size, align))
			continue;
		cost = cost_of(pool, extent, size, align);
		if (cost < least) {
			least = cost;
			best = extent;
		}
	}
	return best;
}

/*
 * Before a new peak that fragments alone account for, trades idle chunks for the
 * new ones. An allowance bounds the trading, so a repeating load still settles
 * into making no driver call.
 */
static void recycle_idle(struct berth_pool *pool, size_t bytes)
{
	size_t needed = max_size(pool->peak_live, pool->live + bytes);
	size_t fair = max_size(pool->peak_held, needed + needed / FAIR_SLACK);
	size_t held = pool->held;

	if (held + bytes <= fair || pool->recycled >= RECYCLED_PEAKS * pool->peak_held)
		return;
	heap_release_idle(pool, min_size(held + bytes - fair, held));
	pool->recycled += held - pool->held;
}

/* Releases idle chunks, if that is what it takes to hold @bytes more. */
static int make_room(struct berth_pool *pool, size_t bytes)
{
	if (!pool->limit && !pool->islands)
		recycle_idle(pool, bytes);
	if (pool->limit && pool->held + bytes > pool->limit) {
		backing_retry(pool);
		if (bytes <= pool->limit && pool->held + bytes > pool->limit)
			heap_release_idle(pool, pool->held + bytes - pool->limit);
	}
	return backing_check_limit(pool, bytes);
}

static size_t largest_chunk(const struct berth_pool *pool)
{
	size_t share = min_size(max_size(pool->held / CHUNK_SHARE, 16 * MiB), 256 * MiB);

	/* Whatever a live block leaves unused of its chunks counts against a limit. */
	if (pool->limit)
		share = min_size(share, max_size(pool->limit / CHUNK_SHARE, 1));
	return align_up(pool->chunk_size ? pool->chunk_size : share, pool->step);
}

/* Creates one chunk at *@at, for as much of the gap before @end as one may cover. */
static int fill_gap(struct berth_pool *pool, uintptr_t *at, uintptr_t end, struct zeroed *zeroed)
{
	struct chunk *chunk;
	size_t size = pool->step;
	int ret;

	while (size < largest_chunk(pool) && *at + size < end && !index_chunk(*at + size))
		size += pool->step;
	ret = chunk_add(pool, NULL, *at, size, &chunk);
	if (ret)
		return ret;
	if (pool->home.traits.zeroed) {
		if (zeroed->end != *at)
			zeroed->start = *at;
		zeroed->end = *at + size;
	}
	*at += size;
	return 0;
}

/* Puts ready chunks behind a stretch of an extent that is not free: all of it, or no new ones. */
static int back(struct berth_pool *pool, uintptr_t addr, size_t size, struct zeroed *zeroed)
{
	size_t bytes = pool->islands ? 0 : missing(pool, addr, size), created = 0;
	uintptr_t at = align_down(addr, pool->step);
	struct saved_error cause;
	int ret = bytes ? make_room(pool, bytes) : 0;

	while (!ret && at < addr + size) {
		struct chunk *chunk = index_chunk(at);

		if (chunk) {
			ret = chunk->ready ? 0 : chunk_back(chunk);
			at = chunk_end(chunk);
		} else {
			ret = fill_gap(pool, &at, addr + size, zeroed);
			created += !ret;
		}
	}
	if (!ret)
		return 0;
	error_save(&cause);
	while (created-- && !chunk_destroy(container_of(pool->chunks.prev, struct chunk, link)))
		;
	error_restore(&cause);
	return ret;
}

/* Islands grow with the pool, so that few are needed and little lies unused. */
static size_t island_size(const struct berth_pool *pool, size_t size)
{
	size_t granule = pool->home.traits.granule, least, roomy;

	if (pool->dedicated)
		return align_up(size, granule);
	if (pool->limit && pool->limit < pool->step)
		return max_size(align_up(size, granule), align_down(pool->limit, granule));
	least = align_up(size, pool->step);
	roomy = min_size(align_down(pool->held / 8, pool->step), largest_chunk(pool));
	return pool->limit && pool->held + roomy > pool->limit ? least : max_size(least, roomy);
}

static int add_island(struct berth_pool *pool, size_t size, size_t align, struct extent **extent,
		      struct zeroed *zeroed)
{
	size_t bytes = island_size(pool, size);
	int ret = make_room(pool, bytes);

	if (!ret)
		ret = range_add_island(pool, bytes, align, extent);
	if (!ret && pool->home.traits.zeroed)
		*zeroed = (struct zeroed){ (*extent)->addr, extent_end(*extent) };
	return ret;
}

static struct extent *find_harder(struct berth_pool *pool, size_t size, size_t align)
{
	/* At the limit the answer may be "no", which is worth a whole search. */
	bool tight = pool->limit && pool->held + size + 2 * pool->step > pool->limit;
	struct extent *extent;

	if (pool->dedicated)
		return NULL;
	extent = find_cheapest(pool, size, align, tight ? SIZE_MAX : GROWTH_CANDIDATES);
	return extent ? extent : fit_find(&pool->fit, size, align);
}

/* No good fit is backed. Looks harder, and reserves more addresses if it must. */
static __noinline int find_or_grow(struct berth_pool *pool, size_t size, size_t align,
				   struct extent **extent, struct zeroed *zeroed)
{
	int ret;

	*extent = find_harder(pool, size, align);
	if ((!*extent || cost_of(pool, *extent, size, align)) && cache_flush_extents(pool))
		*extent = find_harder(pool, size, align);
	if (*extent && !cost_of(pool, *extent, size, align))
		return 0;
	/* Before reserving addresses for a size that can never be backed. */
	ret = pool->limit && size > pool->limit ? backing_check_limit(pool, size) :
						  home_check_size(&pool->home, size);
	if (ret)
		return ret;
	if (pool->islands || (pool->limit && pool->limit < pool->step))
		return add_island(pool, size, align, extent, zeroed);
	return *extent ? 0 : range_add(pool, size, align, extent);
}

int heap_alloc(struct berth_pool *pool, size_t size, size_t align, struct extent **allocated,
	       struct zeroed *zeroed)
{
	struct extent *extent;
	int ret;

	*zeroed = (struct zeroed){ 0, 0 };
	ret = extent_stock(pool);
	if (ret)
		return ret;
	extent = pool->dedicated ? NULL : fit_find(&pool->fit, size, align);
	if (!extent || cost_of(pool, extent, size, align)) {
		ret = find_or_grow(pool, size, align, &extent, zeroed);
		if (ret)
			return ret;
	}
	extent = carve(pool, extent, pool->dedicated ? extent->size : size, align);
	if (extent->holes) {
		ret = back(pool, extent->addr, extent->size, zeroed);
		if (ret) {
			heap_free(pool, extent, true);
			return ret;
		}
	}
	*allocated = extent;
	return 0;
}

bool heap_resize(struct berth_pool *pool, struct extent *extent, size_t size)
{
	struct extent *added = extent->next;
	struct zeroed unused = { 0, 0 };

	if (size == extent->size)
		return true;
	if (extent_stock(pool))
		return false;
	if (size < extent->size) {
		heap_free(pool, split(pool, extent, size), false);
		return true;
	}
	if (!is_free(added) || extent->size + added->size < size ||
	    home_check_size(&pool->home, size))
		return false;
	added = carve(pool, added, size - extent->size, EXTENT_STEP);
	if (added->holes && back(pool, added->addr, added->size, &unused)) {
		heap_free(pool, added, true);
		return false;
	}
	join_next(pool, extent);
	return true;
}
