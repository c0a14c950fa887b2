// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/store/checksum.h"
#include "lib/store/disk.h"
#include "lib/store/pagecache.h"
#include "lib/store/trust.h"

#define WAYS (BERTH_IO_URING | BERTH_IO_DIRECT | BERTH_IO_TMPFILE)
/* Below this size, a system call for each run costs more than a second copy of it. */
#define OWN_READ_MIN (16 * KiB)

static void note_ways(struct mover *mover, const struct piece *piece, const char *data)
{
	uint64_t ways = load_relaxed(&piece->file->io) | (mover->io.has_ring ? BERTH_IO_URING : 0);

	mover->ways_taken |= ways;
	mover->ways_refused |= WAYS & ~ways;
	if (mover->io.fixed.iov_base == data)
		mover->ways_taken |= BERTH_IO_REGISTERED;
	else if (mover->staging && mover->staging->addr == data)
		mover->ways_refused |= BERTH_IO_REGISTERED;
}

/*
 * Here and below, the runs are copied from @data to their places in @memory on the way, if there
 * are both. With no @data they are in their places already.
 */
static uint64_t sum_run(const struct run *run, const char *data, char *memory)
{
	if (!data)
		return checksum_bytes(memory + run->offset, run->size, NULL);
	return checksum_bytes(data + run->at, run->size, memory ? memory + run->offset : NULL);
}

static void sum_runs(struct piece *piece, const char *data, char *memory)
{
	for_each_run(run, piece)
		run->checksum = sum_run(run, data, memory);
	piece->has_checksums = true;
}

int piece_write(struct mover *mover, struct piece *piece, char *data)
{
	struct store_file *file = piece->file;
	/* The bytes around the runs are not ours to write in a caller's file. */
	size_t first = file->callers ? piece->first : 0;
	size_t size = (file->callers ? piece->end : piece->size) - first;
	struct io_request request = { file, true, data + first, piece->file_offset + first,
				      size, size };
	int ret;

	io_start(&mover->io, &request);
	sum_runs(piece, data, NULL);
	ret = io_finish(&mover->io, &request);
	note_ways(mover, piece, data);
	if (ret)
		return file_fail(file, true, ret);
	mover->written += file->callers ? 0 : size;
	return request.direct ? 0 : file_drop_cache(file, request.offset, size, true);
}

static int fail_damaged(const struct piece *piece, const struct run *run, const char *how)
{
	const struct store_file *file = piece->file;

	return fail(
		-EBADMSG,
		"%s\"%s\" %s: the %s saved from %p on %s; %sfree the blocks there to restore the rest",
		file->callers ? "" : "its spill file in ", file->name,
		file->callers ? "has changed" : "is damaged", size_text(run->size).s,
		(void *)(piece->image->addr + run->offset), how,
		file->callers ? "put the file back, or " : "retry, or ");
}

/* The live run that ends last in the piece. Nothing after it has to be read. */
static const struct run *last_run(const struct piece *piece)
{
	const struct run *last = NULL;

	for_each_run(run, piece)
		if (!last || run->at > last->at)
			last = run;
	return last ?: piece->runs;
}

static int verify(struct piece *piece, const char *data, char *memory)
{
	struct file_look look;
	int ret;

	if (piece->has_checksums) {
		for_each_run(run, piece)
			if (sum_run(run, data, memory) != run->checksum)
				return fail_damaged(piece, run, "does not match its checksum");
		return 0;
	}
	/* This is the first read of a caller's file, so only its stamp can vouch for the bytes. */
	ret = file_look(piece->file, &look);
	if (ret)
		return file_fail(piece->file, false, ret);
	if (look.changed)
		return fail_damaged(piece, last_run(piece), "was not read before that");
	sum_runs(piece, data, memory);
	return 0;
}

/* @ret is the result of reading the piece. */
static int finish_read(struct piece *piece, int ret, const char *data, char *memory)
{
	if (ret == -ENODATA)
		return fail_damaged(piece, last_run(piece), "is cut short");
	return ret ? file_fail(piece->file, false, ret) : verify(piece, data, memory);
}

static int read_from_disk(struct mover *mover, struct piece *piece, size_t needed, char *data,
			  char *memory)
{
	struct store_file *file = piece->file;
	struct io_request request = {
		file, false, data, piece->file_offset, align_up(needed, page_size()), needed
	};
	int ret;

	io_start(&mover->io, &request);
	if (memory)
		piece_prefault(piece);
	ret = io_finish(&mover->io, &request);
	note_ways(mover, piece, data);
	ret = finish_read(piece, ret, data, memory);
	page_cache_undo_probe(file, piece->file_offset, needed);
	/* What was read badly must come from the disk next time, not from the page cache. */
	if (!file->callers && (ret || !request.direct))
		file_drop_cache(file, request.offset, request.size, false);
	return ret;
}

/* A buffered read needs no alignment, so large runs go straight to their places. */
static int read_from_cache(int fd, struct piece *piece, size_t needed, char *data, char *memory)
{
	const struct run *cursor = piece->runs, *run;
	size_t size;
	int ret = 0;

	if (memory)
		piece_prefault(piece);
	if (!memory || needed / piece->nr_live < OWN_READ_MIN) {
		ret = page_cache_read(fd, data, needed, piece->file_offset);
		return finish_read(piece, ret, data, memory);
	}
	while (!ret && (run = piece_next_joined(piece, &cursor, &size)))
		ret = page_cache_read(fd, memory + run->offset, size, piece->file_offset + run->at);
	return finish_read(piece, ret, NULL, memory);
}

static int read_once(struct mover *mover, struct piece *piece, char *data, char *memory)
{
	const struct run *last = last_run(piece);
	size_t needed = (size_t)last->at + last->size;
	struct file_look look = { 0 };
	int fd, ret;

	/* The look comes first, so that a write during the read gives the file a later version. */
	if (piece->file->callers)
		file_look(piece->file, &look);
	fd = page_cache_open(piece->file, piece->file_offset, needed);
	if (fd < 0) {
		ret = read_from_disk(mover, piece, needed, data, memory);
	} else {
		ret = read_from_cache(fd, piece, needed, data, memory);
		close(fd);
	}
	piece->file_version = ret ? 0 : look.version;
	return ret;
}

int piece_read(struct mover *mover, struct piece *piece, char *data, char *memory)
{
	bool had_clone = file_has_spare_clone(piece->file), had_checksums = piece->has_checksums;
	int ret = read_once(mover, piece, data, memory);

	/* If the clone took the file's place meanwhile, this read may have seen a rewrite. */
	if (!had_clone || (!ret && file_has_spare_clone(piece->file)) ||
	    !file_use_clone(piece->file))
		return ret;
	piece->has_checksums = had_checksums;
	return read_once(mover, piece, data, memory);
}
