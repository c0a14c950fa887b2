// SPDX-License-Identifier: MIT
/* Exporting a pool's block. */
#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/pool/annotate.h"
#include "lib/pool/block.h"
#include "lib/pool/copy.h"

/* The pool is locked and resident. */
static int check_exportable(const struct block *block)
{
	if (block->pool->home.spec.flags & BERTH_POOL_EXPORTABLE)
		return 0;
	return fail(-EINVAL, "pool \"%s\" is private; create it with BERTH_POOL_EXPORTABLE",
		    block->pool->name);
}

/* The rest of a dedicated buffer may hold what the driver's last user left there. */
static int clear_tail(const struct block *block)
{
	struct chunk *chunk = index_chunk(block->addr);
	uintptr_t tail = block->addr + block->size;
	struct endpoint place;
	int ret;

	if (!block->pool->dedicated || tail == chunk_end(chunk))
		return 0;
	place_in_chunk(&place, tail, chunk_end(chunk) - tail);
	annotate_usable(tail, place.size);
	ret = endpoint_fill(&place, 0);
	pool_lock(block->pool);
	/* Another holder may be exporting the block too, and clearing the same bytes. */
	if (block->pool->users == 1)
		annotate_unusable(tail, place.size);
	if (ret == -EIO)
		pool_break(block->pool);
	pool_unlock(block->pool);
	return ret;
}

static int export_locked(struct block *block, struct berth_share *share)
{
	struct chunk *chunk = index_chunk(block->addr);
	struct buffer *buffer = chunk->map.buffer;
	struct note *note = note_get(block);
	int ret;

	if (!note)
		return fail_no_metadata();
	ret = buffer->backend->export_fd(buffer, &share->fd);
	if (ret) {
		note_tidy(block);
		return ret;
	}
	note->exports++;
	block->pool->exports++;
	share->flags = backend_is_host(buffer->backend) ? BERTH_SHARE_HOST : 0;
	share->offset = block->addr - chunk_start(chunk);
	share->size = block->size;
	share->buffer_size = buffer->size;
	return 0;
}

DEFINE_CALL(berth_export, void *, ptr, struct berth_share *, theirs)
{
	struct berth_share share = { sizeof(share) };
	struct berth_pool *pool;
	struct block block;
	int ret = sized_can_out(theirs);

	if (ret)
		return ret;
	/* A shorter struct would lose the descriptor, or what the importer needs. */
	if (theirs->sz < offsetof(struct berth_share, buffer_size) + sizeof(share.buffer_size))
		return fail(-EINVAL, "share->sz is %zu; set it to the size of the struct",
			    theirs->sz);
	ret = block_enter(ptr, "berth_export", &block);
	if (ret)
		return ret;
	pool = block.pool;
	ret = check_exportable(&block);
	pool_unlock(pool);
	if (!ret)
		ret = pool_hold(pool);
	if (ret)
		return ret;
	ret = clear_tail(&block);
	if (!ret)
		ret = block_enter(ptr, "berth_export", &block);
	if (!ret) {
		ret = export_locked(&block, &share);
		pool_unlock(block.pool);
	}
	pool_unhold(pool);
	return ret ? ret : sized_out(theirs, &share);
}

DEFINE_CALL(berth_unexport, void *, ptr)
{
	struct block block;
	struct note *note;
	int ret = block_enter(ptr, "berth_unexport", &block);

	if (ret)
		return ret;
	note = note_find(&block);
	if (note && note->exports) {
		note->exports--;
		block.pool->exports--;
		note_tidy(&block);
	} else {
		ret = fail(-EINVAL, "%p is not exported; call this once for each berth_export",
			   ptr);
	}
	pool_unlock(block.pool);
	return ret;
}
