// SPDX-License-Identifier: MIT
/* Sealed blocks: those that the program has promised not to write. */
#include "lib/pool/change.h"
#include "lib/pool/events.h"

int block_check_sealable(const struct block *block)
{
	const struct note *note = block->noted ? note_find(block) : NULL;

	if (note && note->exports)
		return fail(
			-EBUSY,
			"the block at %p is exported, so others may write to it; berth_unexport() it first",
			(void *)block->addr);
	if (note && note->sparse)
		return fail(-EINVAL, "the block at %p is sparse, and so cannot be sealed",
			    (void *)block->addr);
	return 0;
}

int block_seal(struct block *block)
{
	struct note *note = note_get(block);

	pool_assert_locked(block->pool);
	if (!note)
		return fail_no_metadata();
	if (!note->sealed) {
		note->sealed = true;
		note->has_checksum = false;
		block->pool->sealed_bytes += block->size;
		note->seal_serial = ++block->pool->seal_serial;
	}
	return 0;
}

void block_forget_seal(const struct block *block)
{
	struct note *note = note_find(block);

	if (!note->sealed)
		return;
	debug_assert(block->pool->sealed_bytes >= block->size);
	note->sealed = false;
	block->pool->sealed_bytes -= block->size;
	events_unsealed(block->pool, block->addr, block->size);
}

int block_unseal(struct block *block)
{
	uintptr_t end = block->addr + block_capacity(block);

	pool_assert_locked(block->pool);
	if (!block_is_sealed(block))
		return 0;
	/* A chunk that is changing is protected afresh when the change ends. */
	for_each_chunk(chunk, block->addr, end) {
		int ret = 0;

		if (chunk->state == CHUNK_PRESENT && !chunk_is_changing(chunk))
			ret = chunk_unprotect(chunk, block->addr, end);
		if (ret)
			return ret;
	}
	block_forget_seal(block);
	note_tidy(block);
	return 0;
}
