// SPDX-License-Identifier: MIT
/* Exporting a pool's block. */
#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/pool/annotate.h"
#include "lib/pool/block.h"

/* A block may also have an exportable buffer all to itself, in a pool that is private. */
static bool is_exportable(const struct block *block)
{
	const struct chunk *chunk = index_chunk(block->addr);

	if (block->pool->home.spec.flags & BERTH_POOL_EXPORTABLE)
		return true;
	return chunk && chunk->home.spec.flags & BERTH_POOL_EXPORTABLE &&
	       chunk_start(chunk) == block->addr && chunk->map.size == block->size;
}

static int check_exportable(const struct block *block)
{
	if (!is_exportable(block))
		return fail(-EINVAL, "pool \"%s\" is private; create it with BERTH_POOL_EXPORTABLE",
			    block->pool->name);
	if (block_is_sealed(block))
		return fail(
			-EBUSY,
			"the block at %p is sealed, and an export can be written; berth_unseal() it first",
			(void *)block->addr);
	return 0;
}

/*
 * The rest of a dedicated buffer may hold what the driver's last user left there. The block is
 * held. The lock is dropped while a GPU fills, and otherwise keeps two exporters' stores apart.
 */
static int clear_tail(const struct block *block)
{
	struct chunk *chunk = index_chunk(block->addr);
	uintptr_t tail = block->addr + block->size;
	struct endpoint end;
	int ret;

	if (!block->pool->dedicated || tail == chunk_end(chunk))
		return 0;
	end = chunk_endpoint(tail, chunk_end(chunk) - tail);
	annotate_usable(tail, end.size);
	if (end.on_device)
		pool_unlock(block->pool);
	ret = endpoint_fill(&end, 0);
	if (end.on_device)
		pool_lock(block->pool);
	/* Another holder may be exporting the block too, and clearing the same bytes. */
	if (chunk->users == 1)
		annotate_unusable(tail, end.size);
	if (ret == -EIO)
		pool_lose(block->pool);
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

static int export_block(const struct block *block, struct berth_share *share)
{
	struct pool *pool = block->pool;
	struct block again;
	int ret = pool_check_bytes(pool, block->addr, block->size, false);

	if (ret)
		return ret;
	pool_hold(pool, block->addr, block->size);
	ret = clear_tail(block);
	if (ret)
		goto out;
	if (!block_find((void *)block->addr, &again) || again.addr != block->addr)
		ret = fail(-EINVAL, "the block at %p was freed during this call",
			   (void *)block->addr);
	else
		ret = check_exportable(&again) ?: export_locked(&again, share);
out:
	pool_unhold(pool, block->addr, block->size);
	return ret;
}

DEFINE_CALL(berth_export, void *, ptr, struct berth_share *, theirs)
{
	struct berth_share share = { sizeof(share) };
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
	ret = check_exportable(&block) ?: export_block(&block, &share);
	pool_unlock(block.pool);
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
