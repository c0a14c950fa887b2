// SPDX-License-Identifier: MIT
/* The address space as a GPU sees it. */
#include <assert.h>
#include <errno.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>

#include "models/cuda/driver.h"

void *regions, *mappings;

/* Extents that overlap are equal. */
static int compare(const void *left, const void *right)
{
	const struct extent *a = left, *b = right;

	if (a->start < b->start)
		return b->start - a->start < a->size ? 0 : -1;
	return a->start - b->start >= b->size;
}

void *extent_find(void **tree, CUdeviceptr start, size_t size)
{
	void **slot = tfind(&(struct extent){ start, size }, tree, compare);

	return slot ? *slot : NULL;
}

void extent_add(void **tree, struct extent *extent)
{
	while (!tsearch(extent, tree, compare))
		free(must_calloc(1));
}

void extent_remove(void **tree, struct extent *extent)
{
	tdelete(extent, tree, compare);
}

CUdeviceptr addresses_take(size_t size, size_t align, CUdeviceptr hint)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	char *raw, *start;

	if (hint && !(hint & (align - 1))) {
		raw = mmap((void *)hint, size, PROT_NONE, flags, -1, 0);
		if (raw == (void *)hint)
			return hint;
		if (raw != MAP_FAILED)
			munmap(raw, size);
	}
	raw = size + align < size ? MAP_FAILED : mmap(NULL, size + align, PROT_NONE, flags, -1, 0);
	if (raw == MAP_FAILED)
		return 0;
	start = (char *)align_up((uintptr_t)raw, align);
	if (start != raw)
		munmap(raw, start - raw);
	munmap(start + size, raw + align - start);
	return (uintptr_t)start;
}

/* A stretch of memory in one place: in a buffer, or else with the CPU. */
struct piece {
	struct model_buffer *buffer;
	uint64_t offset;
	char *host;
	size_t size;
};

static int resolve(int gpu, CUdeviceptr start, size_t size, bool write, struct piece *piece)
{
	const struct vmm_mapping *mapping = extent_find(&mappings, start, 1);
	const struct region *region = extent_find(&regions, start, 1);
	const struct extent *extent;

	if (mapping) {
		if (!mapping->access[gpu])
			return -EFAULT;
		if (write && mapping->access[gpu] != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
			return -EACCES;
		extent = &mapping->extent;
		*piece = (struct piece){ mapping->buffer };
	} else {
		if (!region || region->kind == RESERVED)
			return -EFAULT;
		if (write && region->read_only)
			return -EACCES;
		extent = &region->extent;
		*piece = (struct piece){ region->buffer, 0, region->host };
	}
	piece->offset = start - extent->start;
	piece->size = min_size(size, extent->size - piece->offset);
	return 0;
}

int space_check(int gpu, CUdeviceptr start, size_t size, bool write)
{
	struct piece piece;

	for (size_t done = 0; done < size; done += piece.size) {
		int ret = resolve(gpu, start + done, size - done, write, &piece);

		if (ret)
			return ret;
	}
	return 0;
}

bool space_is_on_device(int gpu, CUdeviceptr address)
{
	struct piece piece;

	return !resolve(gpu, address, 1, false, &piece) && piece.buffer &&
	       piece.buffer->gpu != MODEL_HOST;
}

/*
 * Device memory is kept XOR the junk byte, so untouched pages read as junk and take no room.
 * A page that was filled with zeros is kept plain from then on, so that it takes none either.
 * The buffer's notes have a byte for each page, which is 1 if the page is plain.
 */
#define PAGE (256 * KiB)

static uint64_t scrambled[PAGE / sizeof(uint64_t)];

__attribute__((no_sanitize("address", "thread", "undefined"))) static void scramble(size_t size)
{
	typedef uint64_t wide __attribute__((vector_size(32), aligned(8), may_alias));
	wide *word = (wide *)scrambled;

	for (size_t i = 0; i * sizeof(*word) < size; i++)
		word[i] ^= JUNK * UINT64_C(0x0101010101010101);
}

static bool page_is_plain(const struct model_buffer *buffer, uint64_t offset)
{
	bool plain = buffer->gpu == MODEL_HOST;

	if (!plain)
		model_buffer_read(buffer, model_buffer_notes(buffer) + offset / PAGE, &plain, 1);
	return plain;
}

static int page_mark_plain(struct model_buffer *buffer, uint64_t offset)
{
	return model_buffer_write(buffer, model_buffer_notes(buffer) + offset / PAGE, "\1", 1);
}

void space_unscramble(struct model_buffer *buffer)
{
	for (uint64_t offset = 0; offset < buffer->size; offset += PAGE) {
		if (page_is_plain(buffer, offset))
			continue;
		if (model_buffer_hole(buffer, offset) < PAGE) {
			model_buffer_read(buffer, offset, scrambled, PAGE);
			scramble(PAGE);
			model_buffer_write(buffer, offset, scrambled, PAGE);
		}
		page_mark_plain(buffer, offset);
	}
}

/* As resolve(), but a piece of a buffer ends with its page. */
static int resolve_page(int gpu, CUdeviceptr start, size_t size, bool write, struct piece *piece)
{
	int ret = resolve(gpu, start, size, write, piece);

	if (!ret && piece->buffer)
		piece->size = min_size(piece->size, PAGE - piece->offset % PAGE);
	return ret;
}

static int piece_read(const struct piece *piece, char *to)
{
	int ret;

	if (!piece->buffer) {
		memmove(to, piece->host + piece->offset, piece->size);
		return 0;
	}
	if (page_is_plain(piece->buffer, piece->offset))
		return model_buffer_read(piece->buffer, piece->offset, to, piece->size);
	ret = model_buffer_read(piece->buffer, piece->offset, scrambled, piece->size);
	scramble(piece->size);
	memcpy(to, scrambled, piece->size);
	return ret;
}

static int piece_write(const struct piece *piece, const char *from)
{
	if (!piece->buffer) {
		assert(piece->host);
		memmove(piece->host + piece->offset, from, piece->size);
		return 0;
	}
	if (page_is_plain(piece->buffer, piece->offset))
		return model_buffer_write(piece->buffer, piece->offset, from, piece->size);
	memcpy(scrambled, from, piece->size);
	scramble(piece->size);
	return model_buffer_write(piece->buffer, piece->offset, scrambled, piece->size);
}

static int piece_fill(const struct piece *piece, uint8_t byte)
{
	static char bytes[PAGE];

	if (!piece->buffer) {
		assert(piece->host);
		memset(piece->host + piece->offset, byte, piece->size);
		return 0;
	}
	if (byte || piece->size != PAGE)
		return piece_write(piece, memset(bytes, byte, piece->size));
	return model_buffer_clear(piece->buffer, piece->offset, PAGE) ?:
		       page_mark_plain(piece->buffer, piece->offset);
}

int space_read(int gpu, void *to, CUdeviceptr from, size_t size)
{
	struct piece piece = { 0 };
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += piece.size)
		ret = resolve_page(gpu, from + done, size - done, false, &piece) ?:
			      piece_read(&piece, (char *)to + done);
	return ret;
}

int space_write(int gpu, CUdeviceptr to, const void *from, size_t size)
{
	struct piece piece = { 0 };
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += piece.size)
		ret = resolve_page(gpu, to + done, size - done, true, &piece) ?:
			      piece_write(&piece, (const char *)from + done);
	return ret;
}

int space_fill(int gpu, CUdeviceptr to, uint8_t byte, size_t size)
{
	struct piece piece = { 0 };
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += piece.size)
		ret = resolve_page(gpu, to + done, size - done, true, &piece) ?:
			      piece_fill(&piece, byte);
	return ret;
}
