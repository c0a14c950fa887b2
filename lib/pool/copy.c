// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "lib/base/error.h"
#include "lib/pool/hooks.h"

/* One end of a caller's copy or fill. */
struct end {
	char *addr;
	struct berth_pool *pool; /* NULL: not in a block */
	bool write;
	bool located; /* by vm_locate() */
	struct endpoint place;
};

void place_in_chunk(struct endpoint *place, uintptr_t addr, size_t size)
{
	struct chunk *chunk = index_chunk(addr);

	place->addr = (void *)addr;
	place->size = min_size(size, chunk_end(chunk) - addr);
	place->mapping = &chunk->map;
	place->on_device = !chunk_on_host(chunk);
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		place->registrations[kind] = load_acquire(&chunk->registrations[kind]);
}

static int end_init(struct end *end, const void *ptr, size_t size, bool write)
{
	const char *role = write ? "destination" : "source";
	uintptr_t addr = (uintptr_t)ptr;
	struct block block;

	*end = (struct end){ .addr = (char *)addr, .write = write };
	if (!ptr || addr + size < addr)
		return fail(-EINVAL, "the %s, %zu bytes at %p, is not a range of memory", role,
			    size, ptr);
	if (!block_find(ptr, &block)) {
		if (index_chunk(addr))
			return fail(-EINVAL,
				    "the %s %p is in a pool, but in no live block; was it freed?",
				    role, ptr);
		return 0;
	}
	if (size > block.addr + block.size - addr)
		return fail(
			-EINVAL,
			"the %s, %zu bytes at %p, runs past its block of %zu bytes at %p; shorten it",
			role, size, ptr, block.size, (void *)block.addr);
	end->pool = block.pool;
	return 0;
}

static int end_locate(struct end *end, size_t offset, size_t size)
{
	int ret;

	if (end->pool) {
		place_in_chunk(&end->place, (uintptr_t)end->addr + offset, size);
		return 0;
	}
	end->place = (struct endpoint){ .addr = end->addr + offset, .size = size };
	ret = vm_locate(&end->place, end->write);
	end->located = ret > 0;
	return ret < 0 ? ret : 0;
}

static void end_unlocate(struct end *end)
{
	if (end->located)
		vm_unlocate(&end->place);
	end->located = false;
}

static void end_release(struct berth_pool *pool, int result)
{
	if (!pool)
		return;
	if (result == -EIO) {
		pool_lock(pool);
		pool_break(pool);
		pool_unlock(pool);
	}
	pool_unhold(pool);
}

static int copy_ends(struct end *dst, struct end *src, size_t size)
{
	struct copy_batch batch;
	int ret = 0;

	batch.backend = NULL;
	batch.count = 0;
	for (size_t done = 0; done < size && !ret;
	     done += min_size(dst->place.size, src->place.size)) {
		ret = end_locate(dst, done, size - done);
		if (!ret)
			ret = end_locate(src, done, size - done);
		if (!ret)
			ret = copy_add(&batch, &dst->place, &src->place);
		if (!ret && (dst->located || src->located))
			ret = copy_flush(&batch);
		end_unlocate(dst);
		end_unlocate(src);
	}
	return ret ? ret : copy_flush(&batch);
}

int berth_copy(void *dst_ptr, const void *src_ptr, size_t size)
{
	struct end dst, src;
	int ret;

	if (!size)
		return 0;
	ret = end_init(&dst, dst_ptr, size, true);
	if (!ret)
		ret = end_init(&src, src_ptr, size, false);
	if (ret)
		return ret;
	if ((uintptr_t)dst.addr < (uintptr_t)src.addr + size &&
	    (uintptr_t)src.addr < (uintptr_t)dst.addr + size)
		return fail(-EINVAL,
			    "the %zu bytes at %p and at %p overlap; copy through a third block",
			    size, dst_ptr, src_ptr);
	ret = pool_hold_two(dst.pool, src.pool);
	if (ret)
		return ret;
	ret = copy_ends(&dst, &src, size);
	end_release(dst.pool, ret);
	if (src.pool != dst.pool)
		end_release(src.pool, ret);
	return ret;
}

int berth_fill(void *ptr, int byte, size_t size)
{
	struct end dst;
	int ret;

	if (!size)
		return 0;
	ret = end_init(&dst, ptr, size, true);
	if (!ret && dst.pool)
		ret = pool_hold(dst.pool);
	if (ret)
		return ret;
	for (size_t done = 0; done < size && !ret; done += dst.place.size) {
		ret = end_locate(&dst, done, size - done);
		if (!ret)
			ret = endpoint_fill(&dst.place, byte);
		end_unlocate(&dst);
	}
	end_release(dst.pool, ret);
	return ret;
}
