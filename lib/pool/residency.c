// SPDX-License-Identifier: MIT
/*
 * Residency of blocks. A block's note lists where it differs from its pool, and
 * each such override is a residence on the chunks that the block touches.
 */
#include <stdlib.h>
#include <string.h>

#include "lib/base/call.h"
#include "lib/driver/node.h"
#include "lib/pool/block.h"
#include "lib/pool/change.h"

#define for_each_chunk_of(chunk, block) \
	for_each_chunk(chunk, (block)->addr, (block)->addr + block_capacity(block))

/* Only a dedicated block can live elsewhere than its pool. */
static const struct home *block_home(const struct block *block)
{
	return block->pool->dedicated ? &index_chunk(block->addr)->home : &block->pool->home;
}

static bool owns(const struct block *block, const struct chunk *chunk)
{
	return block->addr <= chunk_start(chunk) &&
	       chunk_end(chunk) <= block->addr + block_capacity(block);
}

/* Adds (@sign 1) or withdraws (-1) the residences of a list of overrides. They have records. */
static void count_on_chunk(const struct block *block, struct chunk *chunk,
			   const struct override *overrides, size_t count, int sign)
{
	for (size_t i = 0; i < count; i++) {
		struct residence *residence = chunk_residence(chunk, overrides[i].node);

		if (overrides[i].access) {
			residence->blocks += sign;
			if (sign > 0)
				residence->asked = overrides[i].access;
		} else if (owns(block, chunk)) {
			/* A chunk that the block shares stays resident, for the neighbours. */
			residence->waived += sign;
		}
	}
}

static void count_residences(const struct block *block, const struct override *overrides,
			     size_t count, int sign)
{
	for_each_chunk_of(chunk, block)
		count_on_chunk(block, chunk, overrides, count, sign);
}

static int make_records(struct chunk *chunk, const struct override *overrides, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!chunk_residence(chunk, overrides[i].node))
			return fail_no_metadata();
	return 0;
}

static int make_residences(const struct block *block, const struct override *overrides,
			   size_t count)
{
	for_each_chunk_of(chunk, block)
		if (make_records(chunk, overrides, count))
			return -ENOMEM;
	return 0;
}

int residency_extend(const struct block *block, struct chunk *chunk)
{
	const struct note *note = note_find(block);
	int ret = make_records(chunk, note->overrides, note->nr_overrides);

	if (!ret)
		count_on_chunk(block, chunk, note->overrides, note->nr_overrides, 1);
	return ret;
}

/* A chunk that is absent or changing gets its access when it is next at rest and present. */
static int request_access(struct chunk *chunk)
{
	if (chunk->state == CHUNK_PRESENT && !chunk_is_changing(chunk))
		return chunk_sync_access(chunk);
	chunk->ready = false;
	return 0;
}

static int sync_block(const struct block *block)
{
	for_each_chunk_of(chunk, block) {
		int ret = request_access(chunk);

		if (ret)
			return ret;
	}
	return 0;
}

/* For undoing: one chunk's refusal must not stop the rest. False if any refused. */
static bool sync_all_it_can(const struct block *block)
{
	struct saved_error cause;
	bool ready = true;

	error_save(&cause);
	for_each_chunk_of(chunk, block)
		ready &= !request_access(chunk);
	error_restore(&cause);
	return ready;
}

/* Gives the block @overrides in place of its own, and takes over the array. */
static int replace_overrides(struct block *block, struct override *overrides, size_t count)
{
	struct note *note = note_get(block);
	int ret = note ? make_residences(block, overrides, count) : fail_no_metadata();

	if (ret)
		goto out;
	count_residences(block, note->overrides, note->nr_overrides, -1);
	count_residences(block, overrides, count, 1);
	ret = sync_block(block);
	if (ret) {
		count_residences(block, overrides, count, -1);
		count_residences(block, note->overrides, note->nr_overrides, 1);
		sync_all_it_can(block);
		goto out;
	}
	free(note->overrides);
	note->overrides = overrides;
	note->nr_overrides = count;
	overrides = NULL;
out:
	free(overrides);
	note_tidy(block);
	return ret;
}

/* The note's overrides, with capacity for @extra more. */
static struct override *copy_overrides(const struct note *note, size_t extra, size_t *count)
{
	struct override *overrides;

	*count = note ? note->nr_overrides : 0;
	overrides = calloc(*count + extra + 1, sizeof(*overrides));
	if (overrides && *count)
		memcpy(overrides, note->overrides, *count * sizeof(*overrides));
	return overrides;
}

static size_t find_override(const struct override *overrides, size_t count, int node)
{
	size_t i = 0;

	while (i < count && overrides[i].node != node)
		i++;
	return i;
}

static int set_residency(struct block *block, const int *nodes, size_t nr_nodes,
			 enum berth_access access)
{
	size_t count;
	struct override *overrides = copy_overrides(note_find(block), nr_nodes, &count);

	if (!overrides)
		return fail_no_metadata();
	for (size_t i = 0; i < nr_nodes; i++) {
		size_t at = find_override(overrides, count, nodes[i]);

		if (at < count)
			overrides[at] = overrides[--count];
		if (access || pool_stands_on(block->pool, block_home(block), nodes[i]))
			overrides[count++] = (struct override){ nodes[i], access };
	}
	return replace_overrides(block, overrides, count);
}

bool residency_drop(const struct block *block, const struct note *note)
{
	if (!note->nr_overrides)
		return true;
	count_residences(block, note->overrides, note->nr_overrides, -1);
	/* A dedicated block's chunk is about to go. */
	return block->pool->dedicated || sync_all_it_can(block);
}

int residency_copy(struct block *to, const struct block *from)
{
	size_t count;
	struct override *overrides = copy_overrides(note_find(from), 0, &count);

	return overrides ? replace_overrides(to, overrides, count) : fail_no_metadata();
}

static int check_read_only(const struct block *block, const int *nodes, size_t count)
{
	const struct chunk *chunk = index_chunk(block->addr);

	if (!block->pool->dedicated)
		return fail(
			-EINVAL,
			"read-only residency would bind the block's neighbours too; use a BERTH_POOL_DEDICATED pool");
	for (size_t i = 0; i < count; i++)
		if (!(chunk->home.traits.caps & BERTH_CAP_READ_ONLY) ||
		    (node_is_cpu(nodes[i]) && chunk_on_host(chunk)))
			return fail(
				-EOPNOTSUPP,
				"this memory of %s cannot be read-only on %s alone; map it with berth_vm_map() and use berth_vm_set_access()",
				node_text(chunk->home.spec.node).s, node_text(nodes[i]).s);
	return 0;
}

/* The CPU has host pages anyway, so only a fresh grant makes the back end fault them in. */
static void forget_cpu_grant(const struct block *block, const int *nodes, size_t count)
{
	bool any = false;

	for (size_t i = 0; i < count; i++)
		any |= node_is_cpu(nodes[i]);
	for_each_chunk_of(chunk, block)
		for (unsigned int i = 0; any && chunk_on_host(chunk) && i < chunk->nr_residences;
		     i++)
			if (node_is_cpu(chunk->residences[i].node) && !chunk->residences[i].blocks)
				chunk->residences[i].granted = BERTH_ACCESS_NONE;
}

static int change_locked(struct block *block, const int *nodes, size_t count,
			 enum berth_access access)
{
	struct pool *pool = block->pool;
	int ret;

	/* Dropping a residence needs no driver. Making one does, to learn whether it is possible. */
	if (!access)
		return pool_check_at_rest(pool) ?: set_residency(block, nodes, count, access);
	ret = pool_check_bytes(pool, block->addr, block_capacity(block), true);
	if (!ret && access == BERTH_ACCESS_READ)
		ret = check_read_only(block, nodes, count);
	if (ret)
		return ret;
	/* A sparse block may have no chunk yet to refuse a node. */
	for (size_t i = 0; block_is_sparse(block) && i < count; i++)
		if (!home_reaches(&pool->home, nodes[i]))
			return fail(-EOPNOTSUPP,
				    "%s cannot map this memory of %s; use berth_copy()",
				    node_text(nodes[i]).s, node_text(pool->home.spec.node).s);
	forget_cpu_grant(block, nodes, count);
	return set_residency(block, nodes, count, access);
}

static int change_residency(void *ptr, const int *nodes, size_t count, enum berth_access access,
			    const char *call)
{
	struct block block;
	int ret = nodes_open(nodes, count) ?: block_enter(ptr, call, &block);

	if (ret)
		return ret;
	ret = change_locked(&block, nodes, count, access);
	pool_unlock(block.pool);
	return ret ? fail_in(ret, "%s(%p)", call, ptr) : 0;
}

DEFINE_CALL(berth_make_resident, void *, ptr, const int *, nodes, size_t, count, enum berth_access,
	    access)
{
	if (access != BERTH_ACCESS_READ && access != BERTH_ACCESS_READ_WRITE)
		return fail(
			-EINVAL,
			"access %d is not BERTH_ACCESS_READ or _READ_WRITE; to take it away, call berth_make_unresident()",
			(int)access);
	return change_residency(ptr, nodes, count, access, "berth_make_resident");
}

DEFINE_CALL(berth_make_unresident, void *, ptr, const int *, nodes, size_t, count)
{
	return change_residency(ptr, nodes, count, BERTH_ACCESS_NONE, "berth_make_unresident");
}

static enum berth_access block_residency(const struct block *block, const struct chunk *chunk,
					 int node)
{
	const struct note *note = note_find(block);
	size_t at = note ? find_override(note->overrides, note->nr_overrides, node) : 0;

	if (note && at < note->nr_overrides && !(node_is_cpu(node) && chunk_on_host(chunk)))
		return note->overrides[at].access;
	return pool_stands_on(block->pool, &chunk->home, node) ? BERTH_ACCESS_READ_WRITE :
								 BERTH_ACCESS_NONE;
}

DEFINE_CALL(berth_get_residency, const void *, ptr, int, node, enum berth_access *, access)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	const struct chunk *chunk;
	struct block block;
	int ret;

	if (!access)
		return fail(-EINVAL,
			    "the place for the answer is NULL; pass an enum berth_access *");
	ret = nodes_open(&node, 1);
	if (!ret)
		ret = berth_query(ptr, &info);
	if (!ret)
		ret = block_enter(info.base, "berth_get_residency", &block);
	if (ret)
		return ret;
	chunk = index_chunk((uintptr_t)ptr);
	*access = BERTH_ACCESS_NONE;
	/* A migration leaves the bytes present, and any use of them waits for it. */
	if (chunk && (chunk->state == CHUNK_PRESENT ||
		      (chunk->change && chunk->change->kind == CHANGE_MIGRATE)))
		*access = block_residency(&block, chunk, node);
	if (*access && block_is_sealed(&block))
		*access = BERTH_ACCESS_READ;
	pool_unlock(block.pool);
	return 0;
}
