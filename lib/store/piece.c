// SPDX-License-Identifier: MIT
#include <string.h>

#include "lib/base/addresses.h"
#include "lib/store/checksum.h"
#include "lib/store/disk.h"

bool piece_needs_disk(const struct piece *piece)
{
	if (piece->task == TASK_LOAD)
		return !piece->zero && !piece->ram;
	if (piece->task == TASK_CHECK)
		return piece->file_verdict == FILE_UNSURE;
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
	if (piece->task == TASK_CHECK)
		return on_device || piece_needs_disk(piece);
	/* A store between a write and its checksum would make the two differ. */
	if (piece->task == TASK_SAVE_TO_FILE && !piece->image->memory_is_still)
		return true;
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
	while (!ret && (run = piece_next_joined(piece, &cursor, &size))) {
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

static bool holds_only_zeros(const struct piece *piece, const char *data, bool in_memory)
{
	for_each_run(run, piece) {
		const char *bytes = data + (in_memory ? run->offset : run->at);

		if (bytes[0] || memcmp(bytes, bytes + 1, run->size - 1) != 0)
			return false;
	}
	return true;
}

static int save(struct mover *mover, struct piece *piece)
{
	const struct endpoint *memory = &piece->image->memory;
	bool to_file = piece->task == TASK_SAVE_TO_FILE;
	/* A piece keeps its place in a caller's file even if it is all zeros. */
	bool may_skip = !piece_in_callers_file(piece);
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
		return piece_write(mover, piece, buffer.addr);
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
		return piece_read(mover, piece, buffer->addr, NULL) ?:
			       copy_runs(mover, piece, buffer, false);
	return piece_read(mover, piece, buffer->addr,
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
		piece_prefault(piece);
	return copy_runs(mover, piece, &buffer, false);
}

/* @bytes are those of the run as the memory has them now. */
static bool has_changed(const struct piece *piece, const struct run *run, const char *bytes)
{
	if (piece->ram)
		return memcmp(bytes, piece->ram->addr + run->at, run->size) != 0;
	return checksum_bytes(bytes, run->size, NULL) != run->checksum;
}

/* Of a device's memory, the piece's bytes are first copied to staging. */
static int compare_runs(struct mover *mover, struct piece *piece)
{
	const struct endpoint *memory = &piece->image->memory;
	bool packed = memory->on_device;
	struct endpoint source = *memory;
	int ret = 0;

	if (packed)
		ret = find_buffer(mover, piece, &source) ?: copy_runs(mover, piece, &source, true);
	if (ret)
		return ret;
	for_each_run(run, piece) {
		const char *bytes = (char *)source.addr + (packed ? run->at : run->offset);

		if (run->verdict == RUN_UNSURE)
			run->verdict = has_changed(piece, run, bytes) ? RUN_STALE : RUN_GOOD;
	}
	return 0;
}

/* A file that cannot be read is no failure here, since another copy of its bytes is at hand. */
static int check(struct mover *mover, struct piece *piece)
{
	if (piece->file_verdict == FILE_UNSURE) {
		struct endpoint buffer;
		int ret = find_buffer(mover, piece, &buffer);

		if (ret)
			return ret;
		piece->file_verdict =
			piece_read(mover, piece, buffer.addr, NULL) ? FILE_STALE : FILE_GOOD;
	}
	if (!piece_is_unsure(piece) || (piece->file_verdict == FILE_STALE && !piece->ram))
		return 0;
	return compare_runs(mover, piece);
}

/* While the memory has the bytes, a file that has lost them only costs the piece. */
static int fetch(struct mover *mover, struct piece *piece)
{
	int ret = piece_read(mover, piece, piece->ram->addr, NULL);

	if (ret != -EBADMSG || piece->image->memory_is_absent)
		return ret;
	piece->file_verdict = FILE_STALE;
	return 0;
}

static int do_task(struct mover *mover, struct piece *piece)
{
	switch (piece->task) {
	case TASK_SAVE_TO_RAM:
	case TASK_SAVE_TO_FILE:
		return save(mover, piece);
	case TASK_LOAD:
		return load(mover, piece);
	case TASK_CHECK:
		return check(mover, piece);
	case TASK_RAM_TO_FILE:
		return piece_write(mover, piece, piece->ram->addr);
	case TASK_FILE_TO_RAM:
		return fetch(mover, piece);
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
