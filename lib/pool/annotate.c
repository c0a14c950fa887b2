// SPDX-License-Identifier: MIT
#include "lib/pool/annotate.h"
#include "lib/pool/pool.h"

void annotate(uintptr_t start, uintptr_t end, bool usable)
{
	for_each_chunk(chunk, start, end) {
		uintptr_t from = max_size(start, chunk_start(chunk));
		size_t size = min_size(end, chunk_end(chunk)) - from;

		if (!chunk_on_host(chunk) || !chunk->mapped)
			continue;
		if (usable)
			checker_open((void *)from, size);
		if (!usable && !chunk->change)
			checker_close((void *)from, size);
	}
}

/* @unvisited is what is left of the chunk. A block with no size waits for work that may use it. */
static int close_before(void *data, const struct heap_block *block)
{
	struct interval *unvisited = data;

	annotate(unvisited->start, block->addr, false);
	unvisited->start =
		max_size(unvisited->start, block->addr + (block->size ?: block->capacity));
	return 0;
}

void annotate_chunk(struct chunk *chunk)
{
	struct interval unvisited = { chunk_start(chunk), chunk_end(chunk) };

	if (!ANNOTATED)
		return;
	heap_walk_part(&chunk->pool->heap, unvisited.start, unvisited.end, close_before,
		       &unvisited);
	annotate(unvisited.start, unvisited.end, false);
}
