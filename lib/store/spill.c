// SPDX-License-Identifier: MIT
/*
 * Moving pieces between a pool and its spill file. While some are with the
 * disk, this thread copies and sums others. A pass that the system refuses is
 * followed by another, in a plainer way, over the pieces that are left.
 */
#include <stdlib.h>
#include <xxhash.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/store/backup.h"
#include "lib/store/io.h"
#include "numa/numa.h"

/* The most of a file that may gather in the page cache without direct I/O. */
#define CACHED_MAX (64 * MiB)

/* One piece on its way. */
struct lane {
	struct io_request request;
	struct piece *piece;
	struct endpoint staging;
	char *data; /* the staging, or the pool's own pages */
	size_t moved;
};

struct spill {
	struct backup *backup;
	struct spill_file *file;
	struct image_copy *copy;
	bool writing;

	/* The ways that have not been refused. */
	bool use_ring;
	bool in_place;

	struct list segments; /* of the staging, which is one stretch */
	size_t lane_size, cached_max;
	struct lane lanes[IO_DEPTH];
	unsigned int depth;

	/* Of this pass. */
	struct io_queue queue;
	struct lane *idle[IO_DEPTH];
	unsigned int nr_idle;
	size_t cached;
	int error;    /* that ends the spill */
	int io_error; /* that another way might avoid */
	bool ring_failed;
};

/* The same sum by the widest vectors that the CPU has. Only some builds of xxHash have it. */
XXH64_hash_t XXH3_64bits_dispatch(const void *data, size_t size) __attribute__((weak));

static uint64_t checksum(const void *data, size_t size)
{
	return XXH3_64bits_dispatch ? XXH3_64bits_dispatch(data, size) : XXH3_64bits(data, size);
}

/* The piece where the pool has it, if direct I/O can use it there. */
static char *in_place(const struct spill *spill, const struct piece *piece)
{
	const struct run *run = run_at_offset(spill->copy->runs, piece->offset);
	uintptr_t addr = run->addr + (piece->offset - run->offset);

	if (!spill->in_place || run->offset > piece->offset || addr % page_size() ||
	    run->offset + run->size < piece->offset + piece->size)
		return NULL;
	/* A piece is smaller than a chunk, so it touches two at most. */
	if (!chunk_on_host(index_chunk(addr)) ||
	    !chunk_on_host(index_chunk(addr + piece->size - 1)))
		return NULL;
	return (char *)addr;
}

static int copy_staged(struct spill *spill, const struct lane *lane)
{
	struct endpoint part = lane->staging;
	int ret;

	if (lane->data != part.addr)
		return 0;
	part.size = lane->piece->size;
	ret = image_copy(spill->copy, lane->piece->offset, &part);
	return ret ? ret : image_flush(spill->copy);
}

static bool stopping(const struct spill *spill)
{
	return spill->error || spill->io_error;
}

/* Asks for what is left of the lane's piece. False if it is not out. */
static bool submit(struct spill *spill, struct lane *lane)
{
	int ret;

	if (stopping(spill))
		return false;
	lane->request.data = lane->data + lane->moved;
	lane->request.size = lane->piece->size - lane->moved;
	lane->request.offset = lane->piece->offset - spill->backup->ram_end + lane->moved;
	ret = io_queue_submit(&spill->queue, &lane->request);
	if (ret) {
		spill->io_error = ret;
		spill->ring_failed = true;
	}
	return !ret;
}

static void start_piece(struct spill *spill, struct piece *piece)
{
	struct lane *lane = spill->idle[spill->nr_idle - 1];
	char *own = in_place(spill, piece);

	lane->piece = piece;
	lane->data = own ? own : lane->staging.addr;
	lane->moved = 0;
	if (spill->writing)
		spill->error = copy_staged(spill, lane);
	else
		prefault_wait(&spill->backup->prefault, piece->offset + piece->size);
	if (!submit(spill, lane))
		return;
	spill->nr_idle--;
	if (spill->writing)
		piece->checksum = checksum(lane->data, piece->size);
}

static int fail_damaged(const struct spill *spill, const struct piece *piece, const char *how)
{
	const struct run *run = run_at_offset(spill->copy->runs, piece->offset);
	uintptr_t addr = run->addr + (max_size(piece->offset, run->offset) - run->offset);

	return fail(
		-EBADMSG,
		"its spill file in \"%s\" is damaged: the %s saved from %p on %s; retry, or free the blocks there to restore the rest",
		spill->file->dir, size_text(piece->size).s, (void *)addr, how);
}

static int finish_piece(struct spill *spill, struct lane *lane)
{
	struct piece *piece = lane->piece;
	int ret = 0;

	if (!spill->writing) {
		if (checksum(lane->data, piece->size) != piece->checksum)
			return fail_damaged(spill, piece, "does not match its checksum");
		ret = copy_staged(spill, lane);
	}
	spill->cached += spill->file->io & BERTH_IO_DIRECT ? 0 : piece->size;
	if (!ret && spill->cached >= spill->cached_max) {
		spill->cached = 0;
		ret = spill_file_settle(spill->file, spill->writing);
	}
	piece->pending = false;
	return ret ? ret : turn_advance(spill->copy->turn, piece->size);
}

/* Takes a request's result. True if more of its piece is to be asked for. */
static bool take_result(struct spill *spill, struct lane *lane)
{
	ssize_t result = lane->request.result;

	if (result == -EINTR)
		return true;
	if (!result && !spill->writing) {
		spill->error = fail_damaged(spill, lane->piece, "is cut short");
		return false;
	}
	/* Direct I/O can go on only from an aligned point. */
	if (result > 0 && spill->file->io & BERTH_IO_DIRECT)
		result = (size_t)result < page_size() ? -EINVAL :
							(ssize_t)align_down(result, page_size());
	if (result <= 0) {
		if (!spill->io_error)
			spill->io_error = result ? result : -EIO;
		return false;
	}
	lane->moved += result;
	if (lane->moved < lane->piece->size)
		return true;
	spill->error = finish_piece(spill, lane);
	return false;
}

static void reap(struct spill *spill)
{
	struct lane *lane = container_of(io_queue_wait(&spill->queue), struct lane, request);

	if (spill->error || !take_result(spill, lane) || !submit(spill, lane))
		spill->idle[spill->nr_idle++] = lane;
}

static void run_pass(struct spill *spill)
{
	struct backup *backup = spill->backup;
	struct spill_file *file = spill->file;

	spill->io_error = 0;
	spill->ring_failed = false;
	io_queue_open(&spill->queue, file->fd, spill->writing, spill->depth, spill->use_ring);
	spill->use_ring = spill->queue.has_ring;
	file->io &= ~(BERTH_IO_URING | BERTH_IO_REGISTERED);
	file->io |= spill->use_ring ? BERTH_IO_URING : 0;
	if (io_queue_register(&spill->queue, spill->lanes[0].staging.addr, backup->staging_bytes))
		file->io |= BERTH_IO_REGISTERED;

	for (size_t i = backup->nr_in_ram; i < backup->count && !stopping(spill); i++) {
		if (!backup->pieces[i].pending)
			continue;
		start_piece(spill, &backup->pieces[i]);
		while (!spill->nr_idle)
			reap(spill);
	}
	while (spill->nr_idle < spill->depth)
		reap(spill);
	io_queue_close(&spill->queue);
}

/* Gives up the way that the last pass's error speaks against. False if the disk itself failed. */
static bool fall_back(struct spill *spill)
{
	int err = spill->io_error;

	if (err == -EIO || err == -ENOSPC || err == -EDQUOT || err == -EFBIG) {
		if (!spill->ring_failed)
			return false;
	} else if (!spill->ring_failed && err == -EFAULT && spill->in_place) {
		/* The pool's pages are a driver's, which the kernel cannot pin. */
		spill->in_place = false;
		return true;
	} else if (!spill->ring_failed && (err == -EINVAL || !spill->use_ring) &&
		   spill->file->io & BERTH_IO_DIRECT) {
		return !spill_file_buffer(spill->file);
	}
	if (!spill->use_ring)
		return false;
	spill->use_ring = false;
	return true;
}

/* Marks the pieces to move, and sizes the lanes by them and by the RAM that is free. */
static void plan(struct spill *spill)
{
	const struct backup *backup = spill->backup;
	uint64_t spare = max_size(host_room() / 4, 2 * SPILL_PIECE);
	size_t count = 0;

	for (size_t i = backup->nr_in_ram; i < backup->count; i++) {
		struct piece *piece = &backup->pieces[i];
		const struct run *run = run_at_offset(spill->copy->runs, piece->offset);

		piece->pending =
			!piece->dropped && run && run->offset < piece->offset + piece->size;
		if (piece->pending) {
			spill->lane_size = max_size(spill->lane_size, piece->size);
			count++;
		}
	}
	spill->depth = min_size(min_size(count, IO_DEPTH), spare / SPILL_PIECE);
	spill->cached_max = min_size(CACHED_MAX, spare);
}

/* One registration for them all, if the driver allows. */
static int cut_lanes(struct spill *spill, struct ram_source *source)
{
	struct segment *segment = NULL;
	size_t used = 0;

	for (unsigned int i = 0; i < spill->depth; i++) {
		if (!segment || used + spill->lane_size > segment->size) {
			int ret = ram_cut(source, source->left, spill->lane_size, &segment);

			if (ret)
				return ret;
			list_add_tail(&segment->link, &spill->segments);
			used = 0;
		}
		spill->lanes[i].staging = segment_place(segment, used, spill->lane_size);
		spill->idle[spill->nr_idle++] = &spill->lanes[i];
		used += spill->lane_size;
	}
	return 0;
}

static int make_staging(struct spill *spill)
{
	struct ram_source source;
	int ret = ram_open(&source, spill->copy->turn);

	if (ret)
		return ret;
	/* As a power of two it divides whatever ram_cut() shortens a segment to. */
	spill->lane_size = (size_t)2 << ilog2(spill->lane_size - 1);
	spill->backup->staging_bytes = spill->depth * spill->lane_size;
	ret = ram_map(&source, spill->backup->staging_bytes);
	if (!ret)
		ret = cut_lanes(spill, &source);
	ram_close(&source);
	return ret;
}

static void free_staging(struct spill *spill)
{
	struct segment *segment, *next;

	list_for_each_entry_safe(segment, next, &spill->segments, link) {
		if (spill->copy->turn->device_lost)
			segment_abandon(segment);
		else
			segment_release(segment);
	}
}

static int run_passes(struct spill *spill)
{
	do
		run_pass(spill);
	while (!spill->error && spill->io_error && fall_back(spill));

	if (spill->error)
		return spill->error;
	if (spill->io_error)
		return spill_file_fail(spill->file, spill->writing, spill->io_error);
	return spill_file_settle(spill->file, spill->writing);
}

int spill_move(struct backup *backup, struct image_copy *copy)
{
	struct spill *spill = malloc(sizeof(*spill));
	int ret = 0;

	if (!spill)
		return fail_no_metadata();
	*spill = (struct spill){
		.backup = backup,
		.file = &backup->file,
		.copy = copy,
		.writing = copy->saving,
		.use_ring = true,
		.in_place = true,
	};
	list_init(&spill->segments);
	plan(spill);
	if (spill->depth) {
		ret = make_staging(spill);
		if (!ret)
			ret = run_passes(spill);
		free_staging(spill);
	}
	/* What was read badly must be read from the disk again, not from the page cache. */
	if (ret && !spill->writing)
		spill_file_settle(spill->file, false);
	free(spill);
	return ret;
}
