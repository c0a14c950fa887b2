// SPDX-License-Identifier: MIT
/* Images: keeping track of their pieces, and giving those up. layout.c makes them. */
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/assert.h"
#include "lib/store/image.h"
#include "lib/store/lists.h"

/* A piece's place in a file, on its way to being punched. */
struct file_release {
	struct chore chore;
	struct store_file *file;
	uint64_t offset, size;
};

void image_init(struct image *image, struct store *store, uintptr_t addr)
{
	*image = (struct image){ .store = store, .addr = addr };
	list_init(&image->pieces);
	list_init(&image->link);
}

/* See file_prepare_overwrite() for the order. */
void image_set_only_copy(struct image *image, bool only_copy)
{
	__atomic_store_n(&image->only_copy, only_copy, __ATOMIC_SEQ_CST);
}

struct piece *piece_add(struct image *image, enum task task)
{
	struct piece *piece = calloc(1, sizeof(*piece));

	if (piece) {
		piece->image = image;
		piece->task = task;
		piece->zero = task == TASK_ZERO;
		list_add_tail(&piece->link, &image->pieces);
	}
	return piece;
}

int piece_add_run(struct piece *piece, const struct run *run)
{
	if (lists_reserve(piece->runs, piece->nr_runs, piece->capacity))
		return -ENOMEM;
	debug_assert(!piece->ram && !piece->file && run->at >= piece->end);
	if (!piece->nr_runs)
		piece->first = run->at;
	piece->runs[piece->nr_runs++] = *run;
	piece->nr_live++;
	piece->end = (size_t)run->at + run->size;
	piece->size = align_up(piece->end, page_size());
	return 0;
}

static void count_in_file(struct piece *piece, int sign)
{
	struct store *store = piece->image->store;

	if (!piece->file->callers) {
		store_count(&store->spill_bytes, sign * piece->size);
		return;
	}
	for_each_run(run, piece)
		store_count(&store->file_bytes, sign * (int64_t)run->size);
}

int piece_set_file(struct piece *piece, struct store_file *file, uint64_t offset)
{
	debug_assert(!piece->file);
	piece->release = malloc(sizeof(*piece->release));
	if (!piece->release)
		return fail_no_metadata();
	piece->file = file;
	piece->file_offset = offset;
	piece->has_checksums = false;
	piece->file_version = 0;
	file_attach(file, piece);
	count_in_file(piece, 1);
	return 0;
}

static void release_in_file(struct chore *chore)
{
	struct file_release *release = container_of(chore, struct file_release, chore);

	file_punch(release->file, release->offset, release->size);
	file_put(release->file);
	free(release);
}

void piece_leave_file(struct piece *piece)
{
	struct store_file *file = piece->file;

	if (!file)
		return;
	count_in_file(piece, -1);
	file_detach(file, piece);
	*piece->release = (struct file_release){ .file = file,
						 .offset = piece->file_offset,
						 .size = piece->size };
	chore_add(&piece->release->chore, release_in_file, file->callers ? 0 : piece->size);
	piece->file = NULL;
	piece->release = NULL;
}

static void leave_ram(struct piece *piece, bool keep)
{
	struct ram *ram = piece->ram;

	if (ram && keep && !ram->abandoned)
		list_add_tail(&ram->link, &piece->image->store->spare);
	else if (ram)
		ram_drop(ram);
	piece->ram = NULL;
}

void piece_drop(struct piece *piece, bool keep_ram)
{
	piece_leave_file(piece);
	leave_ram(piece, keep_ram);
	list_del(&piece->link);
	free(piece->runs);
	free(piece);
}

void piece_drop_if_useless(struct piece *piece, bool keep_ram)
{
	if (!piece->nr_live || (!piece->zero && !piece->ram && !piece->file))
		piece_drop(piece, keep_ram);
}

void image_clear(struct image *image, bool keep_ram)
{
	struct piece *piece, *next;

	for_each_piece_safe(piece, next, image)
		piece_drop(piece, keep_ram);
}

void piece_kill_run(struct piece *piece, struct run *run)
{
	if (run->dead)
		return;
	if (piece_in_callers_file(piece))
		store_count(&piece->image->store->file_bytes, -(int64_t)run->size);
	store_relaxed(&run->dead, true);
	piece->nr_live--;
}

bool piece_is_unsure(const struct piece *piece)
{
	for_each_run(run, piece)
		if (run->verdict == RUN_UNSURE)
			return true;
	return false;
}

const struct run *piece_next_joined(const struct piece *piece, const struct run **cursor,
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

void piece_prefault(const struct piece *piece)
{
	const struct run *cursor = piece->runs, *run;
	size_t size;

	while ((run = piece_next_joined(piece, &cursor, &size)))
		pages_prefault((char *)piece->image->memory.addr + run->offset, size);
}

/* The index of the first run that ends after @offset. */
static size_t run_from(const struct piece *piece, size_t offset)
{
	size_t low = 0, high = piece->nr_runs;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (piece->runs[middle].offset + piece->runs[middle].size > offset)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

void image_filter(struct image *image, size_t offset, size_t size, run_filter *keep, void *data,
		  bool keep_ram)
{
	struct piece *piece, *next;

	for_each_piece_safe(piece, next, image) {
		for (struct run *run = piece->runs + run_from(piece, offset);
		     run < piece->runs + piece->nr_runs && run->offset < offset + size; run++)
			if (!run->dead && !(keep && keep(data, piece, run)))
				piece_kill_run(piece, run);
		piece_drop_if_useless(piece, keep_ram);
	}
}

void image_forget(struct image *image, size_t offset, size_t size)
{
	image_filter(image, offset, size, NULL, NULL, false);
}

uint64_t image_drop_ram(struct image *image, int node, uint64_t bytes)
{
	struct piece *piece, *next;
	uint64_t dropped = 0;

	for_each_piece_safe(piece, next, image) {
		if (dropped >= bytes || !piece->ram || !ram_is_on(piece->ram, node))
			continue;
		dropped += piece->ram->size;
		leave_ram(piece, false);
		piece_drop_if_useless(piece, false);
	}
	return dropped;
}

void image_leave_transient(struct image *image)
{
	struct piece *piece, *next;

	for_each_piece_safe(piece, next, image) {
		if (!piece->file || !piece->file->transient ||
		    (image->memory_is_absent && !piece->ram))
			continue;
		piece_leave_file(piece);
		piece_drop_if_useless(piece, false);
	}
}

void image_want_load(struct image *image)
{
	struct piece *piece;

	for_each_piece(piece, image)
		piece->task = TASK_LOAD;
}

static void take_result(struct piece *piece, bool keep_ram)
{
	if (piece->zero || piece->task == TASK_RAM_TO_FILE || piece->task == TASK_LEAVE_RAM)
		leave_ram(piece, false);
	else if (piece->task == TASK_PREPARE)
		leave_ram(piece, true);
	else if (piece->ram && keep_ram)
		ram_register_later(piece->ram);
	/* The caller's file costs nothing to keep, and outlives the RAM. */
	if (piece->zero || (piece->task == TASK_FILE_TO_RAM && !piece->file->callers))
		piece_leave_file(piece);
}

static void undo_plan(struct piece *piece, bool keep_ram)
{
	switch (piece->task) {
	case TASK_LOAD:
	case TASK_LEAVE_RAM:
		return;
	case TASK_RAM_TO_FILE:
		piece_leave_file(piece);
		return;
	case TASK_SAVE_TO_FILE:
		piece_leave_file(piece);
		break;
	default:
		leave_ram(piece, keep_ram);
	}
	piece->zero = false;
}

void image_settle(struct image *image, bool done, bool keep_ram)
{
	struct piece *piece, *next;

	for_each_piece_safe(piece, next, image) {
		if (!piece->task)
			continue;
		if (piece->file_verdict == FILE_STALE) {
			piece_drop(piece, keep_ram);
			continue;
		}
		if (done)
			take_result(piece, keep_ram);
		else
			undo_plan(piece, keep_ram);
		piece->task = TASK_NONE;
		piece_drop_if_useless(piece, keep_ram);
	}
}

size_t image_touched_bytes(const struct image *image, size_t memory_size, size_t unit)
{
	uintptr_t low = 0, high = 0; /* The pages that were counted last. */
	const struct piece *piece;
	size_t bytes = 0;

	/* Pieces that are out of order may share a page, which is then counted twice. */
	for_each_piece(piece, image) {
		if (piece->zero)
			continue;
		for_each_run(run, piece) {
			uintptr_t start = align_down(image->addr + run->offset, unit);
			uintptr_t end = align_up(image->addr + run->offset + run->size, unit);

			if (start < low || start > high)
				low = high = start;
			bytes += end - min_size(end, high);
			high = max_size(high, end);
		}
	}
	return min_size(bytes, memory_size);
}

static bool piece_is_sound(const struct piece *piece, size_t memory_size)
{
	size_t live = 0, reached = 0;

	for (const struct run *run = piece->runs; run < piece->runs + piece->nr_runs; run++) {
		if (run->offset < reached || run->offset + run->size > memory_size ||
		    (size_t)run->at + run->size > piece->size)
			return false;
		reached = run->offset + run->size;
		live += !run->dead;
	}
	return live && live == piece->nr_live && !piece->task &&
	       piece->zero == (!piece->ram && !piece->file) &&
	       (!piece->ram || piece->ram->size >= piece->size);
}

int image_validate(const struct image *image, size_t memory_size)
{
	const struct piece *piece;

	for_each_piece(piece, image)
		if (piece->image != image || !piece_is_sound(piece, memory_size))
			return fail(-EUCLEAN, "at %#zx, expected a sound piece of a backup",
				    (size_t)image->addr);
	return 0;
}
