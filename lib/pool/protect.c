// SPDX-License-Identifier: MIT
/*
 * Making memory read-only: a chunk while it is saved, and the pages of sealed blocks.
 *
 * Host pages are protected one by one, but not while a GPU has them registered: KFD faults
 * such pages in again for writing, and stops the process's queues until that works. A GPU's
 * mapping is never made read-only, since its driver takes it down to change it, and a kernel
 * that runs meanwhile would fault.
 */
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/pool/block.h"
#include "lib/pool/mappings.h"

static void note_protected(struct chunk *chunk, bool protected)
{
	chunk->pool->nr_protected += protected - chunk->protected;
	chunk->protected = protected;
}

void chunk_forget_protection(struct chunk *chunk)
{
	note_protected(chunk, false);
}

/* Explicit huge pages are protected whole. */
static struct interval pages_around(const struct chunk *chunk, uintptr_t start, uintptr_t end)
{
	size_t page = chunk->home.traits.granule;

	return (struct interval){ max_size(align_down(start, page), chunk_start(chunk)),
				  min_size(align_up(end, page), chunk_end(chunk)) };
}

static int set_rights(struct interval pages, int rights)
{
	if (!mprotect((void *)pages.start, pages.end - pages.start, rights))
		return 0;
	return fail(-ENOMEM, "cannot make the %s at %p %s: %s; check vm.max_map_count",
		    size_text(pages.end - pages.start).s, (void *)pages.start,
		    rights & PROT_WRITE ? "writable" : "read-only", errno_text(errno).s);
}

/* The CPU may reach device memory through a BAR, by a mapping that only the back end knows. */
static int freeze_device(struct chunk *chunk, bool frozen)
{
	const struct backend *backend = chunk->map.buffer->backend;
	int ret = backend->freeze ? backend->freeze(&chunk->map, frozen) : 0;

	if (!ret)
		note_protected(chunk, frozen);
	return ret;
}

/* This also opens a guard page of the program's for reading, so that saving it cannot fault. */
int chunk_freeze(struct chunk *chunk)
{
	int ret;

	if (!chunk->mapped)
		return 0;
	if (!chunk_on_host(chunk))
		return freeze_device(chunk, true);
	ret = chunk_unregister(chunk);
	if (ret)
		return ret;
	note_protected(chunk, true);
	return set_rights((struct interval){ chunk_start(chunk), chunk_end(chunk) }, PROT_READ);
}

int chunk_unprotect(struct chunk *chunk, uintptr_t start, uintptr_t end)
{
	struct interval pages = pages_around(chunk, start, end);
	int ret;

	if (!chunk->protected)
		return 0;
	call_hold_cancel();
	if (!chunk_on_host(chunk))
		return freeze_device(chunk, false);
	/* Opening all of the chunk joins its mappings, where opening a part would add to them. */
	if (pages.end - pages.start < chunk->map.size && !mappings_may_split())
		pages = (struct interval){ chunk_start(chunk), chunk_end(chunk) };
	ret = set_rights(pages, PROT_READ | PROT_WRITE);
	if (!ret && pages.end - pages.start == chunk->map.size)
		note_protected(chunk, false);
	return ret;
}

/* A walk over the blocks in @window that gathers runs of pages with only sealed blocks. */
struct sealed_pages {
	struct chunk *chunk;
	struct interval window;
	struct interval run;
	uintptr_t floor; /* Pages below this hold a block that is not sealed. */
};

static bool is_sealed(const struct chunk *chunk, const struct heap_block *block)
{
	return block->noted && note_at(chunk->pool, block->addr)->sealed;
}

static void protect_run(struct sealed_pages *walk)
{
	struct interval run = { max_size(walk->run.start, walk->window.start),
				min_size(walk->run.end, walk->window.end) };

	walk->run = (struct interval){ 0, 0 };
	if (run.start >= run.end || !mappings_may_split())
		return;
	note_protected(walk->chunk, true);
	set_rights(run, PROT_READ);
}

static int gather_pages(void *data, const struct heap_block *block)
{
	struct sealed_pages *walk = data;
	struct interval pages =
		pages_around(walk->chunk, block->addr, block->addr + block->capacity);

	if (!is_sealed(walk->chunk, block)) {
		walk->run.end = min_size(walk->run.end, pages.start);
		protect_run(walk);
		walk->floor = pages.end;
		return 0;
	}
	if (pages.start > walk->run.end) {
		protect_run(walk);
		walk->run.start = max_size(pages.start, walk->floor);
	}
	walk->run.end = pages.end;
	return 0;
}

static bool is_registered(const struct chunk *chunk)
{
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		if (chunk->registrations[kind])
			return true;
	return false;
}

static void protect_host(struct chunk *chunk, uintptr_t start, uintptr_t end)
{
	struct sealed_pages walk = { chunk, pages_around(chunk, start, end) };

	if (!backend_is_host(chunk->map.buffer->backend) || is_registered(chunk))
		return;
	heap_walk_part(&chunk->pool->heap, walk.window.start, walk.window.end, gather_pages, &walk);
	protect_run(&walk);
}

void chunk_protect(struct chunk *chunk, uintptr_t start, uintptr_t end)
{
	struct saved_error cause;

	if (!chunk->pool->sealed_bytes || !chunk->ready || chunk->state != CHUNK_PRESENT ||
	    chunk->change || !chunk_on_host(chunk))
		return;
	error_save(&cause);
	protect_host(chunk, start, end);
	error_restore(&cause);
}
