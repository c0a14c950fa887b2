// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/pool/block.h"
#include "lib/base/error.h"
#include "lib/store/runs.h"

#define LARGE_MIN MiB
/* Smaller blocks share pieces of this size, each of which stays until all its blocks are freed. */
#define SHARED_PIECE (2 * MiB)
/* Padding of less than this is cheaper to copy than to step over. */
#define GAP_MAX 512
#define RUN_ALIGN 64

static uintptr_t run_end(const struct run *run)
{
	return run->addr + run->size;
}

static int runs_append(struct runs *runs, const struct run *run)
{
	if (!runs->items || runs->count == runs->room) {
		size_t room = max_size(16, 2 * runs->room);
		struct run *items = reallocarray(runs->items, room, sizeof(*items));

		if (!items)
			return fail_no_metadata();
		runs->items = items;
		runs->room = room;
	}
	runs->items[runs->count++] = *run;
	return 0;
}

static int add_small(struct runs *runs, uintptr_t addr, size_t size)
{
	struct run *last = runs->count ? &runs->items[runs->count - 1] : NULL;

	if (last && !last->large && addr - run_end(last) < GAP_MAX) {
		last->size = addr + size - last->addr;
		return 0;
	}
	return size ? runs_append(runs, &(struct run){ addr, size }) : 0;
}

static int add_block(void *data, uintptr_t addr, size_t size)
{
	uintptr_t start = addr, end = addr + size;
	struct runs *runs = data;
	int ret = 0;

	if (size < LARGE_MIN)
		return add_small(runs, addr, size);
	/* Direct I/O can use whole host pages where they are, so the ragged ends go apart. */
	if (chunk_on_host(index_chunk(addr))) {
		start = align_up(start, page_size());
		end = align_down(end, page_size());
	}
	if (start > addr)
		ret = add_small(runs, addr, start - addr);
	if (!ret)
		ret = runs_append(runs, &(struct run){ start, end - start, .large = true });
	if (!ret && end < addr + size)
		ret = add_small(runs, end, addr + size - end);
	return ret;
}

static int compare_runs(const void *a, const void *b)
{
	const struct run *x = a, *y = b;

	return (x->addr > y->addr) - (x->addr < y->addr);
}

int runs_collect(struct berth_pool *pool, struct runs *runs)
{
	uint64_t offset = 0;
	int ret;

	*runs = (struct runs){ 0 };
	ret = pool_walk_live(pool, add_block, runs);
	if (ret) {
		runs_free(runs);
		return ret;
	}
	if (runs->count)
		qsort(runs->items, runs->count, sizeof(*runs->items), compare_runs);
	for (size_t i = 0; i < runs->count; i++) {
		struct run *run = &runs->items[i];
		size_t align = run->large ? page_size() : RUN_ALIGN;

		run->offset = align_up(offset, align);
		offset = align_up(run->offset + run->size, align);
	}
	runs->size = align_up(offset, page_size());
	return 0;
}

static int add_overlaps(struct runs *runs, const struct runs *saved, const struct run *live)
{
	const struct run *old = run_at_addr(saved, live->addr);
	int ret = 0;

	for (; !ret && old && old < saved->items + saved->count && old->addr < run_end(live);
	     old++) {
		uintptr_t start = max_size(old->addr, live->addr);
		uintptr_t end = min_size(run_end(old), run_end(live));

		ret = runs_append(runs, &(struct run){ start, end - start,
						       old->offset + (start - old->addr) });
	}
	return ret;
}

int runs_still_live(struct berth_pool *pool, const struct runs *saved, struct runs *runs)
{
	struct runs live;
	int ret = runs_collect(pool, &live);

	*runs = (struct runs){ .size = saved->size };
	for (size_t i = 0; !ret && i < live.count; i++)
		ret = add_overlaps(runs, saved, &live.items[i]);
	runs_free(&live);
	if (ret)
		runs_free(runs);
	return ret;
}

void runs_free(struct runs *runs)
{
	free(runs->items);
	*runs = (struct runs){ 0 };
}

static const struct run *first_ending_after(const struct runs *runs, uint64_t point, bool by_addr)
{
	size_t low = 0, high = runs->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		const struct run *run = &runs->items[middle];

		if ((by_addr ? run->addr : run->offset) + run->size > point)
			high = middle;
		else
			low = middle + 1;
	}
	return low < runs->count ? &runs->items[low] : NULL;
}

const struct run *run_at_offset(const struct runs *runs, uint64_t offset)
{
	return first_ending_after(runs, offset, false);
}

const struct run *run_at_addr(const struct runs *runs, uintptr_t addr)
{
	return first_ending_after(runs, addr, true);
}

size_t runs_cut(const struct runs *runs, uint64_t offset, size_t most)
{
	const struct run *run = run_at_offset(runs, offset);
	uint64_t end = min_size(runs->size, offset + min_size(most, SHARED_PIECE));

	if (run->large)
		return min_size(most, align_up(run->offset + run->size, page_size()) - offset);
	for (; run < runs->items + runs->count && run->offset < end; run++)
		if (run->large)
			return run->offset - offset;
	return end - offset;
}

static int note_result(struct image_copy *copy, int ret)
{
	if (ret == -EIO)
		copy->turn->device_lost = true;
	return ret;
}

static int copy_run(struct image_copy *copy, uintptr_t addr, struct endpoint *host)
{
	while (host->size) {
		struct endpoint pool;
		int ret;

		place_in_chunk(&pool, addr, host->size);
		ret = copy->saving ? copy_add(&copy->batch, host, &pool) :
				     copy_add(&copy->batch, &pool, host);
		if (ret)
			return note_result(copy, ret);
		addr += pool.size;
		host->addr = (char *)host->addr + pool.size;
		host->size -= pool.size;
	}
	return 0;
}

int image_copy(struct image_copy *copy, uint64_t offset, const struct endpoint *part)
{
	const struct runs *runs = copy->runs;
	const struct run *run = run_at_offset(runs, offset);
	uint64_t end = offset + part->size;
	int ret = 0;

	for (; !ret && run && run < runs->items + runs->count && run->offset < end; run++) {
		uint64_t from = max_size(offset, run->offset);
		struct endpoint host = *part;

		host.addr = (char *)part->addr + (from - offset);
		host.size = min_size(end, run->offset + run->size) - from;
		ret = copy_run(copy, run->addr + (from - run->offset), &host);
	}
	return ret;
}

int image_flush(struct image_copy *copy)
{
	return note_result(copy, copy_flush(&copy->batch));
}
