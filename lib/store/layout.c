// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/store/layout.h"
#include "lib/store/lists.h"
#include "numa/numa.h"

#define LARGE_MIN MiB
/* Smaller blocks share pieces of this size, each of which stays until all its blocks are freed. */
#define SHARED_PIECE (2 * MiB)
/* Padding of less than this is cheaper to copy than to step over. */
#define PADDING_MAX 512
#define RUN_ALIGN 64
/* A gap in a caller's file of less than this is cheaper to read than to step over. */
#define FILE_GAP_MAX (64 * KiB)
/* A caller's file passes through staging, which is at most this share of the bytes or the room. */
#define STAGING_SHARE 64
#define FILE_PIECE_MIN (256 * KiB)

/* A page is in RAM or in swap. mincore() could not tell the second from a page never written. */
#define PAGEMAP_USED (3ULL << 62)
#define PAGEMAP_BATCH 2048

struct layout {
	struct image *image;
	enum task task;
	struct piece *shared; /* The piece that small runs are being added to, or NULL. */
	size_t padding_end;   /* Where the padding after the last of those runs ends. */

	/* What the image holds already, by offset. */
	struct contents held;
	size_t next_held;

	struct pagemap *pagemap;
	size_t first_page, nr_entries;
	uint64_t entries[PAGEMAP_BATCH];
};

int contents_add(struct contents *contents, size_t offset, size_t size, size_t padding,
		 size_t block_size)
{
	if (lists_reserve(contents->items, contents->count, contents->capacity))
		return -ENOMEM;
	contents->items[contents->count++] =
		(struct content){ offset, size, padding < PADDING_MAX ? padding : 0,
				  block_size >= LARGE_MIN };
	return 0;
}

static void pagemap_open(struct pagemap *pagemap)
{
	uint64_t entry = 0;
	off_t at = (uintptr_t)&entry / page_size() * sizeof(entry);

	pagemap->opened = true;
	pagemap->fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	/* A sandbox may offer a file of zeros, which would lose every page. */
	if (pagemap->fd >= 0 && (pread(pagemap->fd, &entry, sizeof(entry), at) != sizeof(entry) ||
				 !(entry & PAGEMAP_USED))) {
		close(pagemap->fd);
		pagemap->fd = -1;
	}
}

void pagemap_close(struct pagemap *pagemap)
{
	if (pagemap->opened && pagemap->fd >= 0)
		close(pagemap->fd);
	pagemap->opened = false;
}

static bool is_written(struct layout *layout, size_t offset, size_t end)
{
	size_t page = (layout->image->addr + offset) / page_size();

	if (page - layout->first_page >= layout->nr_entries) {
		/* Small blocks lie close together, so it reads a little further than it must. */
		size_t count = min_size((end - offset) / page_size() + 64, PAGEMAP_BATCH);
		ssize_t got = pread(layout->pagemap->fd, layout->entries, count * sizeof(uint64_t),
				    page * sizeof(uint64_t));

		layout->first_page = page;
		layout->nr_entries = got > 0 ? got / sizeof(uint64_t) : 0;
	}
	return !layout->nr_entries || layout->entries[page - layout->first_page] & PAGEMAP_USED;
}

static int add_shared(struct layout *layout, size_t offset, size_t size, size_t padding)
{
	struct piece *piece = layout->shared;
	struct run run = { .offset = offset, .size = size };

	if (piece) {
		const struct run *last = &piece->runs[piece->nr_runs - 1];

		run.joins = offset <= layout->padding_end;
		run.at = run.joins ? last->at + (offset - last->offset) :
				     align_up(piece->end, RUN_ALIGN);
	}
	if (!piece || run.at + size > SHARED_PIECE) {
		piece = layout->shared = piece_add(layout->image, layout->task);
		run.at = 0;
		run.joins = false;
	}
	layout->padding_end = offset + size + padding;
	return piece ? piece_add_run(piece, &run) : fail_no_metadata();
}

static int add_alone(struct image *image, enum task task, size_t offset, size_t size)
{
	struct piece *piece = piece_add(image, task);

	return piece ? piece_add_run(piece, &(struct run){ .offset = offset, .size = size }) :
		       fail_no_metadata();
}

/* Whole pages get pieces of their own, which direct I/O can use where they are. */
static int add_large(struct layout *layout, size_t offset, size_t end, size_t padding)
{
	size_t start = align_up(offset, page_size()), stop = align_down(end, page_size());
	int ret = start > offset ? add_shared(layout, offset, start - offset, 0) : 0;

	while (!ret && start < stop) {
		/* Pieces end where huge pages do, so that no two threads fault the same one in. */
		size_t next = stop - start <= PIECE_MAX ? stop :
							  align_down(start + PIECE_MAX, CHUNK_STEP);

		ret = add_alone(layout->image, layout->task, start, next - start);
		start = next;
	}
	return ret || stop == end ? ret : add_shared(layout, stop, end - stop, padding);
}

static int add_bytes(struct layout *layout, const struct content *content, size_t offset,
		     size_t end)
{
	size_t padding = end == content->offset + content->size ? content->padding : 0;
	/* A large block that is written only here and there would make too many pieces. */
	bool is_end = offset == content->offset || end == content->offset + content->size;

	if (content->large && end - offset >= (is_end ? 2 * page_size() : LARGE_MIN))
		return add_large(layout, offset, end, padding);
	return add_shared(layout, offset, end - offset, padding);
}

static int add_written(struct layout *layout, const struct content *content, size_t offset,
		       size_t end)
{
	if (!layout->pagemap)
		return add_bytes(layout, content, offset, end);
	while (offset < end) {
		bool written = is_written(layout, offset, end);
		size_t next = offset;
		int ret;

		do
			next = min_size(align_up(next + 1, page_size()), end);
		while (next < end && is_written(layout, next, end) == written);
		ret = written ? add_bytes(layout, content, offset, next) : 0;
		if (ret)
			return ret;
		offset = next;
	}
	return 0;
}

/* Adds the parts of @content that lie between the runs that the image holds. */
static int add_missing(struct layout *layout, const struct content *content)
{
	size_t offset = content->offset, end = offset + content->size;

	for (; layout->next_held < layout->held.count; layout->next_held++) {
		const struct content *held = &layout->held.items[layout->next_held];
		int ret;

		if (held->offset >= end)
			break;
		ret = held->offset > offset ? add_written(layout, content, offset, held->offset) :
					      0;
		if (ret)
			return ret;
		offset = max_size(offset, held->offset + held->size);
	}
	return offset < end ? add_written(layout, content, offset, end) : 0;
}

static int compare_contents(const void *a, const void *b)
{
	const struct content *x = a, *y = b;

	return (x->offset > y->offset) - (x->offset < y->offset);
}

static int list_held(const struct image *image, struct contents *held)
{
	const struct piece *piece;

	for_each_piece(piece, image)
		for_each_run(run, piece)
			if (contents_add(held, run->offset, run->size, 0, 0))
				return -ENOMEM;
	if (held->count)
		qsort(held->items, held->count, sizeof(*held->items), compare_contents);
	return 0;
}

void image_clear_gaps(const struct image *image, char *memory, size_t size)
{
	struct contents held = { 0 };
	size_t at = 0;

	/* Without the list, all of the memory is one gap. */
	if (list_held(image, &held))
		held.count = 0;
	for (size_t i = 0; i < held.count && held.items[i].offset < size; i++) {
		if (held.items[i].offset > at)
			memset(memory + at, 0, held.items[i].offset - at);
		at = max_size(at, held.items[i].offset + held.items[i].size);
	}
	if (at < size)
		memset(memory + at, 0, size - at);
	free(held.items);
}

int image_lay_out(struct image *image, const struct contents *contents, enum task task,
		  struct pagemap *pagemap)
{
	struct layout *layout;
	int ret;

	if (!contents->count)
		return 0;
	layout = malloc(sizeof(*layout));
	if (!layout)
		return fail_no_metadata();
	if (pagemap && !pagemap->opened)
		pagemap_open(pagemap);
	layout->image = image;
	layout->task = task;
	layout->shared = NULL;
	layout->held = (struct contents){ 0 };
	layout->next_held = layout->first_page = layout->nr_entries = 0;
	layout->pagemap = pagemap && pagemap->fd >= 0 ? pagemap : NULL;
	ret = task == TASK_ZERO ? 0 : list_held(image, &layout->held);
	for (size_t i = 0; !ret && i < contents->count; i++)
		ret = add_missing(layout, &contents->items[i]);
	free(layout->held.items);
	free(layout);
	return ret;
}

int image_lay_out_zeros(struct image *image, size_t size)
{
	for (size_t offset = 0; offset < size; offset += 256 * MiB) {
		int ret = add_alone(image, TASK_NONE, offset, min_size(size - offset, 256 * MiB));

		if (ret)
			return ret;
		container_of(image->pieces.prev, struct piece, link)->zero = true;
	}
	return 0;
}

size_t file_piece_max(uint64_t total)
{
	uint64_t share;

	if (total < UNCLAIMED_MAX)
		return PIECE_MAX;
	share = max_size(total, host_room()) / STAGING_SHARE;
	return min_size(max_size(align_down(share, FILE_PIECE_MIN), FILE_PIECE_MIN), PIECE_MAX);
}

/* The piece that was begun last, if bytes at @file_offset can follow in it. */
static struct piece *piece_to_extend(struct image *image, uint64_t file_offset, size_t piece_max,
				     bool written)
{
	struct piece *piece;
	uint64_t end;

	if (list_empty(&image->pieces))
		return NULL;
	piece = container_of(image->pieces.prev, struct piece, link);
	end = piece->file_offset + piece->end;
	/* A piece is written in one go, so it may have no gap that is not ours. */
	if (piece->task != TASK_NEW || file_offset < end ||
	    file_offset - end > (written ? 0 : FILE_GAP_MAX) ||
	    file_offset >= piece->file_offset + piece_max)
		return NULL;
	return piece;
}

int image_add_from_file(struct image *image, size_t offset, size_t size, uint64_t file_offset,
			size_t piece_max, bool written)
{
	while (size) {
		struct piece *piece = piece_to_extend(image, file_offset, piece_max, written);
		struct run run = { .offset = offset };
		int ret;

		if (!piece) {
			piece = piece_add(image, TASK_NEW);
			if (!piece)
				return fail_no_metadata();
			piece->file_offset = align_down(file_offset, page_size());
		}
		run.at = file_offset - piece->file_offset;
		run.size = min_size(size, piece_max - run.at);
		ret = piece_add_run(piece, &run);
		if (ret)
			return ret;
		offset += run.size;
		file_offset += run.size;
		size -= run.size;
	}
	return 0;
}

static int compare_runs(const void *a, const void *b)
{
	const struct run *x = a, *y = b;

	return (x->offset > y->offset) - (x->offset < y->offset);
}

int image_attach_file(struct image *image, struct store_file *file, bool written)
{
	struct piece *piece;

	for_each_piece(piece, image) {
		struct run *runs = piece->runs;
		int ret;

		if (piece->task != TASK_NEW)
			continue;
		qsort(runs, piece->nr_runs, sizeof(*runs), compare_runs);
		for (size_t i = 1; i < piece->nr_runs; i++)
			runs[i].joins = runs[i].offset == runs[i - 1].offset + runs[i - 1].size &&
					runs[i].at == runs[i - 1].at + runs[i - 1].size;
		ret = piece_set_file(piece, file, piece->file_offset);
		if (ret)
			return ret;
		piece->task = written ? TASK_SAVE_TO_FILE : TASK_LOAD;
	}
	return 0;
}
