// SPDX-License-Identifier: MIT
#include <string.h>

#include "lib/base/addresses.h"
#include "lib/store/checksum.h"
#include "lib/store/piece.h"

#define WAYS (BERTH_IO_URING | BERTH_IO_DIRECT | BERTH_IO_TMPFILE)

bool piece_needs_disk(const struct piece *piece)
{
	if (piece->task == TASK_LOAD)
		return !piece->zero && !piece->ram;
	return piece->task == TASK_SAVE_TO_FILE || piece->task == TASK_RAM_TO_FILE ||
	       piece->task == TASK_FILE_TO_RAM;
}

/* Whether the piece is whole pages of the memory, which direct I/O can use where they are. */
static bool lies_in_place(const struct piece *piece)
{
	const struct run *run = &piece->runs[0];

	return piece->nr_runs == 1 && run->size == piece->size && !(run->offset % page_size());
}

bool piece_needs_staging(const struct piece *piece, bool on_device)
{
	if (piece->zero || (piece->task != TASK_SAVE_TO_RAM && piece->task != TASK_SAVE_TO_FILE &&
			    piece->task != TASK_LOAD))
		return false;
	if (piece_needs_disk(piece))
		return on_device || !lies_in_place(piece);
	return on_device && !load_acquire(&piece->ram->registration);
}

/* The host memory in which a piece is packed while it is moved. */
static int find_buffer(struct mover *mover, const struct piece *piece, struct endpoint *buffer)
{
	const struct endpoint *memory = &piece->image->memory;
	bool disk = piece_needs_disk(piece);

	if (!piece_needs_staging(piece, memory->on_device) && !(disk && mover->cannot_pin)) {
		*buffer = disk ? endpoint_part(memory, piece->runs[0].offset, piece->size) :
				 ram_endpoint(piece->ram);
		return 0;
	}
	if (!mover->staging || mover->staging->size < piece->size) {
		struct ram *larger;
		int ret = staging_get(mover->source, max_size(mover->staging_size, piece->size),
				      &larger);

		if (ret)
			return ret;
		if (mover->staging)
			ram_drop(mover->staging);
		mover->staging = larger;
	}
	*buffer = ram_endpoint(mover->staging);
	if (disk)
		io_set_buffer(&mover->io, buffer->addr, buffer->size);
	return 0;
}

static bool is_staging(const struct mover *mover, const struct endpoint *buffer)
{
	return mover->staging && buffer->addr == mover->staging->addr;
}

/*
 * Steps *@cursor, at first the piece's first run, over the next live runs that can be copied as one.
 * Returns the first of them and sets their @size, or returns NULL at the end.
 */
static const struct run *next_joined(const struct piece *piece, const struct run **cursor,
				     size_t *size)
{
	const struct run *run = *cursor, *end = piece->runs + piece->nr_runs, *next;

	while (run < end && run->dead)
		run++;
	if (run == end)
		return NULL;
	next = run + 1;
	while (next < end && next->joins && !next->dead)
		next++;
	*size = next[-1].offset + next[-1].size - run->offset;
	*cursor = next;
	return run;
}

static int note_device(struct mover *mover, const struct piece *piece, int ret)
{
	if (ret != -EIO)
		return ret;
	mover->device_lost = true;
	if (mover->staging)
		mover->staging->abandoned = true;
	if (piece->ram && load_acquire(&piece->ram->registration))
		piece->ram->abandoned = true;
	return ret;
}

/* Copies the piece's runs from the memory to @buffer, or back. With no @buffer it fills in zeros. */
static int copy_runs(struct mover *mover, const struct piece *piece, const struct endpoint *buffer,
		     bool saving)
{
	const struct run *cursor = piece->runs, *run;
	struct copy_batch batch;
	size_t size;
	int ret = 0;

	batch.backend = NULL;
	batch.count = 0;
	while (!ret && (run = next_joined(piece, &cursor, &size))) {
		struct endpoint memory, packed;

		memory = endpoint_part(&piece->image->memory, run->offset, size);
		if (!buffer) {
			ret = endpoint_fill(&memory, 0);
			continue;
		}
		packed = endpoint_part(buffer, run->at, size);
		if (packed.addr == memory.addr)
			continue;
		ret = saving ? copy_add(&batch, &packed, &memory) :
			       copy_add(&batch, &memory, &packed);
	}
	return note_device(mover, piece, ret ?: copy_flush(&batch));
}

static void prefault_runs(const struct piece *piece)
{
	const struct run *cursor = piece->runs, *run;
	size_t size;

	while ((run = next_joined(piece, &cursor, &size)))
		pages_prefault((char *)piece->image->memory.addr + run->offset, size);
}

static bool holds_only_zeros(const struct piece *piece, const char *data, bool in_memory)
{
	for_each_run(run, piece) {
		const char *bytes = data + (in_memory ? run->offset : run->at);

		if (bytes[0] || memcmp(bytes, bytes + 1, run->size - 1) != 0)
			return false;
	}
	return true;
}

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

/* Here and below, the runs are copied on the way to their places in @memory, unless it is NULL. */
static uint64_t sum_run(const struct run *run, const char *data, char *memory)
{
	return checksum_bytes(data + run->at, run->size, memory ? memory + run->offset : NULL);
}

static void sum_runs(struct piece *piece, const char *data, char *memory)
{
	for_each_run(run, piece)
		run->checksum = sum_run(run, data, memory);
	piece->has_checksums = true;
}

static int write_piece(struct mover *mover, struct piece *piece, char *data)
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
	int ret;

	if (piece->has_checksums) {
		for_each_run(run, piece)
			if (sum_run(run, data, memory) != run->checksum)
				return fail_damaged(piece, run, "does not match its checksum");
		return 0;
	}
	/* This is the first read of a caller's file, so only its stamp can vouch for the bytes. */
	ret = file_check_stamp(piece->file);
	if (ret < 0)
		return file_fail(piece->file, false, ret);
	if (ret)
		return fail_damaged(piece, last_run(piece), "was not read before that");
	sum_runs(piece, data, memory);
	return 0;
}

static int read_piece(struct mover *mover, struct piece *piece, char *data, char *memory)
{
	struct store_file *file = piece->file;
	const struct run *last = last_run(piece);
	size_t needed = (size_t)last->at + last->size;
	struct io_request request = {
		file, false, data, piece->file_offset, align_up(needed, page_size()), needed
	};
	int ret;

	io_start(&mover->io, &request);
	if (memory)
		prefault_runs(piece);
	ret = io_finish(&mover->io, &request);
	note_ways(mover, piece, data);
	if (ret == -ENODATA)
		ret = fail_damaged(piece, last, "is cut short");
	else
		ret = ret ? file_fail(file, false, ret) : verify(piece, data, memory);
	/* What was read badly must come from the disk next time, not from the page cache. */
	if (!file->callers && (ret || !request.direct))
		file_drop_cache(file, request.offset, request.size, false);
	return ret;
}

static int save(struct mover *mover, struct piece *piece)
{
	const struct endpoint *memory = &piece->image->memory;
	bool to_file = piece->task == TASK_SAVE_TO_FILE;
	/* A piece keeps its place in a caller's file even if it is all zeros. */
	bool may_skip = !((to_file || piece->file) && piece->file->callers);
	struct endpoint buffer;
	int ret;

	if (may_skip && !memory->on_device && holds_only_zeros(piece, memory->addr, true)) {
		piece->zero = true;
		return 0;
	}
	ret = find_buffer(mover, piece, &buffer);
	if (ret)
		return ret;
	if (!to_file && !memory->on_device)
		pages_prefault(piece->ram->addr, piece->size);
	ret = copy_runs(mover, piece, &buffer, true);
	if (ret)
		return ret;
	mover->copied += piece->size;
	if (may_skip && memory->on_device && holds_only_zeros(piece, buffer.addr, false)) {
		piece->zero = true;
		return 0;
	}
	if (to_file)
		return write_piece(mover, piece, buffer.addr);
	if (is_staging(mover, &buffer)) {
		pages_prefault(piece->ram->addr, piece->size);
		memcpy(piece->ram->addr, buffer.addr, piece->end);
	}
	return 0;
}

static int load_from_file(struct mover *mover, struct piece *piece, const struct endpoint *buffer)
{
	const struct endpoint *memory = &piece->image->memory;

	if (memory->on_device)
		return read_piece(mover, piece, buffer->addr, NULL) ?:
			       copy_runs(mover, piece, buffer, false);
	/*
	 * Host memory is filled while the bytes are checked, so damaged ones may reach it. That does
	 * no harm, since a load that fails leaves the memory absent.
	 */
	return read_piece(mover, piece, buffer->addr,
			  is_staging(mover, buffer) ? memory->addr : NULL);
}

static int load(struct mover *mover, struct piece *piece)
{
	struct endpoint buffer;
	int ret;

	if (piece->zero)
		return piece->image->memory_is_zero ? 0 : copy_runs(mover, piece, NULL, false);
	ret = find_buffer(mover, piece, &buffer);
	if (ret)
		return ret;
	if (!piece->ram)
		return load_from_file(mover, piece, &buffer);
	if (is_staging(mover, &buffer))
		memcpy(buffer.addr, piece->ram->addr, piece->end);
	if (!piece->image->memory.on_device)
		prefault_runs(piece);
	return copy_runs(mover, piece, &buffer, false);
}

static int do_task(struct mover *mover, struct piece *piece)
{
	switch (piece->task) {
	case TASK_SAVE_TO_RAM:
	case TASK_SAVE_TO_FILE:
		return save(mover, piece);
	case TASK_LOAD:
		return load(mover, piece);
	case TASK_RAM_TO_FILE:
		return write_piece(mover, piece, piece->ram->addr);
	case TASK_FILE_TO_RAM:
		return read_piece(mover, piece, piece->ram->addr, NULL);
	case TASK_PREPARE:
		if (piece->ram) {
			pages_prefault(piece->ram->addr, piece->ram->size);
			ram_register(piece->ram);
		}
		return 0;
	default:
		return 0;
	}
}

int piece_move(struct mover *mover, struct piece *piece)
{
	int ret = do_task(mover, piece);

	if (ret != -EFAULT || mover->cannot_pin)
		return ret;
	mover->cannot_pin = true;
	return do_task(mover, piece);
}

void mover_close(struct mover *mover)
{
	io_close(&mover->io);
	if (mover->staging)
		staging_put(mover->staging);
	mover->staging = NULL;
}
