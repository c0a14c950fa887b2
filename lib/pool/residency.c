// SPDX-License-Identifier: MIT
/*
 * Residency of blocks. A block's note lists where it differs from its pool, and
 * each such override is a claim on the chunks that the block touches.
 */
#include <stdlib.h>
#include <string.h>

#include "lib/pool/block.h"
#include "lib/driver/node.h"

static struct chunk *next_chunk(const struct block *block, const struct chunk *chunk)
{
	uintptr_t at = chunk ? chunk_end(chunk) : block->addr;

	return at < block->addr + block_capacity(block) ? index_chunk(at) : NULL;
}

#define for_each_chunk(chunk, block) \
	for (struct chunk *chunk = next_chunk(block, NULL); chunk; chunk = next_chunk(block, chunk))

static bool owns(const struct block *block, const struct chunk *chunk)
{
	return block->addr <= chunk_start(chunk) &&
	       chunk_end(chunk) <= block->addr + block_capacity(block);
}

/* Adds (@sign 1) or withdraws (-1) the claims of a list of overrides. They have records. */
static void count_claims(const struct block *block, const struct override *overrides, size_t count,
			 int sign)
{
	for_each_chunk(chunk, block) {
		for (size_t i = 0; i < count; i++) {
			struct claim *claim = chunk_claim(chunk, overrides[i].node);

			if (overrides[i].access) {
				claim->blocks += sign;
				if (sign > 0)
					claim->asked = overrides[i].access;
			} else if (owns(block, chunk)) {
				/* A chunk that it shares stays, for the neighbours. */
				claim->waived += sign;
			}
		}
	}
}

static int make_claim_records(const struct block *block, const struct override *overrides,
			      size_t count)
{
	for_each_chunk(chunk, block)
		for (size_t i = 0; i < count; i++)
			if (!chunk_claim(chunk, overrides[i].node))
				return fail_no_metadata();
	return 0;
}

static int sync_block(const struct block *block)
{
	for_each_chunk(chunk, block) {
		int ret = chunk_sync_access(chunk);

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
	for_each_chunk(chunk, block)
		ready &= !chunk_sync_access(chunk);
	error_restore(&cause);
	return ready;
}

/* Gives the block @overrides in place of its own, and takes over the array. */
static int replace_overrides(struct block *block, struct override *overrides, size_t count)
{
	struct note *note = note_get(block);
	int ret = note ? make_claim_records(block, overrides, count) : fail_no_metadata();

	if (!ret) {
		count_claims(block, note->overrides, note->nr_overrides, -1);
		count_claims(block, overrides, count, 1);
		ret = sync_block(block);
		if (ret) {
			count_claims(block, overrides, count, -1);
			count_claims(block, note->overrides, note->nr_overrides, 1);
			sync_all_it_can(block);
		}
	}
	if (ret) {
		free(overrides);
	} else {
		free(note->overrides);
		note->overrides = overrides;
		note->nr_overrides = count;
	}
	note_tidy(block);
	return ret;
}

/* The note's overrides, with room for @extra more. */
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
		if (access || chunk_stands_on(index_chunk(block->addr), nodes[i]))
			overrides[count++] = (struct override){ nodes[i], access };
	}
	return replace_overrides(block, overrides, count);
}

bool residency_drop(const struct block *block, const struct note *note)
{
	count_claims(block, note->overrides, note->nr_overrides, -1);
	/* A dedicated block's chunk is about to go. */
	return !note->nr_overrides || block->pool->dedicated || sync_all_it_can(block);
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
	for_each_chunk(chunk, block)
		for (unsigned int i = 0; any && chunk_on_host(chunk) && i < chunk->nr_claims; i++)
			if (node_is_cpu(chunk->claims[i].node) && !chunk->claims[i].blocks)
				chunk->claims[i].granted = BERTH_ACCESS_NONE;
}

static int change_residency(void *ptr, const int *nodes, size_t count, enum berth_access access,
			    const char *call)
{
	struct block block;
	int ret = nodes_open(nodes, count);

	if (!ret)
		ret = block_enter(ptr, call, &block);
	if (ret)
		return ret;
	/* Dropping a claim needs no driver. Making one does, to learn whether it is possible. */
	if (access || block.pool->state != POOL_EVICTED)
		ret = pool_check_resident(block.pool);
	if (!ret && access == BERTH_ACCESS_READ)
		ret = check_read_only(&block, nodes, count);
	if (!ret && access)
		forget_cpu_grant(&block, nodes, count);
	if (!ret)
		ret = set_residency(&block, nodes, count, access);
	pool_unlock(block.pool);
	return ret ? fail_in(ret, "%s(%p)", call, ptr) : 0;
}

int berth_make_resident(void *ptr, const int *nodes, size_t count, enum berth_access access)
{
	if (access != BERTH_ACCESS_READ && access != BERTH_ACCESS_READ_WRITE)
		return fail(
			-EINVAL,
			"access %d is not BERTH_ACCESS_READ or _READ_WRITE; to take it away, call berth_make_unresident()",
			(int)access);
	return change_residency(ptr, nodes, count, access, "berth_make_resident");
}

int berth_make_unresident(void *ptr, const int *nodes, size_t count)
{
	return change_residency(ptr, nodes, count, BERTH_ACCESS_NONE, "berth_make_unresident");
}

static enum berth_access block_residency(const struct block *block, int node)
{
	const struct chunk *chunk = index_chunk(block->addr);
	const struct note *note = note_find(block);
	size_t at = note ? find_override(note->overrides, note->nr_overrides, node) : 0;

	if (note && at < note->nr_overrides && !(node_is_cpu(node) && chunk_on_host(chunk)))
		return note->overrides[at].access;
	return chunk_stands_on(chunk, node) ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_NONE;
}

int berth_get_residency(const void *ptr, int node, enum berth_access *access)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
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
	*access = block_residency(&block, node);
	pool_unlock(block.pool);
	return 0;
}
