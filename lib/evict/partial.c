// SPDX-License-Identifier: MIT
/* Which chunks a partial eviction takes: those that free the most for the bytes that it must save. */
#include <stdlib.h>

#include "lib/evict/operation.h"

struct priced_chunk {
	struct chunk *chunk;
	size_t live;
	double cost; /* The share of the chunk that has to be copied. */
};

static int add_live_bytes(void *data, const struct heap_block *block)
{
	struct priced_chunk *priced = data;
	uintptr_t start = max_size(block->addr, chunk_start(priced->chunk));
	uintptr_t end = min_size(block->addr + block->size, chunk_end(priced->chunk));

	priced->live += end - min_size(start, end);
	return 0;
}

static size_t bytes_in_backup(const struct chunk *chunk)
{
	const struct piece *piece;
	size_t bytes = 0;

	if (!chunk->backup)
		return 0;
	for_each_piece(piece, &chunk->backup->image)
		for_each_run(run, piece)
			bytes += run->size;
	return bytes;
}

static struct priced_chunk price(struct chunk *chunk)
{
	struct priced_chunk priced = { chunk };

	heap_walk_part(&chunk->pool->heap, chunk_start(chunk), chunk_end(chunk), add_live_bytes,
		       &priced);
	priced.cost = (double)(priced.live - min_size(priced.live, bytes_in_backup(chunk))) /
		      (double)chunk->map.size;
	return priced;
}

/* Among equals the lowest address goes first, since programs load their weights before the rest. */
static int compare_costs(const void *a, const void *b)
{
	const struct priced_chunk *x = a, *y = b;

	if (x->cost < y->cost || x->cost > y->cost)
		return x->cost < y->cost ? -1 : 1;
	return chunk_start(x->chunk) < chunk_start(y->chunk) ? -1 : 1;
}

int evict_keep_to_enough(struct operation *op)
{
	struct priced_chunk *priced;
	struct chunk *chunk, *next;
	size_t count = 0, taken = 0;

	if (!op->enough)
		return 0;
	priced = calloc(operation_pool(op)->nr_chunks + 1, sizeof(*priced));
	if (!priced)
		return fail_no_metadata();
	list_for_each_entry_safe(chunk, next, &op->change.chunks, change_link) {
		if (chunk->state == CHUNK_PRESENT &&
		    budget_key_equal(op->key, home_budget(&chunk->home)))
			priced[count++] = price(chunk);
		else
			change_leave_out(chunk);
	}
	qsort(priced, count, sizeof(*priced), compare_costs);
	for (size_t i = 0; i < count; i++) {
		if (taken >= op->enough)
			change_leave_out(priced[i].chunk);
		taken += priced[i].chunk->map.size;
	}
	free(priced);
	return 0;
}
