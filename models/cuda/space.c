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

/* Device memory is kept XOR the junk byte, so untouched pages read as junk and take no room. */
static uint64_t scrambled[256 * KiB / sizeof(uint64_t)];

__attribute__((no_sanitize("address", "thread", "undefined"))) static void scramble(size_t size)
{
	typedef uint64_t wide __attribute__((vector_size(32), aligned(8), may_alias));
	wide *word = (wide *)scrambled;

	for (size_t i = 0; i * sizeof(*word) < size; i++)
		word[i] ^= JUNK * UINT64_C(0x0101010101010101);
}

static int piece_read(const struct piece *piece, char *to)
{
	int ret = 0;

	if (!piece->buffer) {
		memmove(to, piece->host + piece->offset, piece->size);
		return 0;
	}
	if (piece->buffer->gpu == MODEL_HOST)
		return model_buffer_read(piece->buffer, piece->offset, to, piece->size);
	for (size_t done = 0; done < piece->size && !ret; done += sizeof(scrambled)) {
		size_t size = min_size(piece->size - done, sizeof(scrambled));

		ret = model_buffer_read(piece->buffer, piece->offset + done, scrambled, size);
		scramble(size);
		memcpy(to + done, scrambled, size);
	}
	return ret;
}

static int piece_write(const struct piece *piece, const char *from)
{
	int ret = 0;

	if (!piece->buffer) {
		assert(piece->host);
		memmove(piece->host + piece->offset, from, piece->size);
		return 0;
	}
	if (piece->buffer->gpu == MODEL_HOST)
		return model_buffer_write(piece->buffer, piece->offset, from, piece->size);
	for (size_t done = 0; done < piece->size && !ret; done += sizeof(scrambled)) {
		size_t size = min_size(piece->size - done, sizeof(scrambled));

		memcpy(scrambled, from + done, size);
		scramble(size);
		ret = model_buffer_write(piece->buffer, piece->offset + done, scrambled, size);
	}
	return ret;
}

int space_read(int gpu, void *to, CUdeviceptr from, size_t size)
{
	struct piece piece = { 0 };
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += piece.size)
		ret = resolve(gpu, from + done, size - done, false, &piece) ?:
			      piece_read(&piece, (char *)to + done);
	return ret;
}

int space_write(int gpu, CUdeviceptr to, const void *from, size_t size)
{
	struct piece piece = { 0 };
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += piece.size)
		ret = resolve(gpu, to + done, size - done, true, &piece) ?:
			      piece_write(&piece, (const char *)from + done);
	return ret;
}
