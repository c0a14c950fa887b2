// SPDX-License-Identifier: MIT
/* Prefetch and advice for memory that the driver moves. */
#include "lib/base/addresses.h"
#include "lib/base/call.h"
#include "lib/driver/node.h"
#include "lib/pool/block.h"

struct hint {
	bool prefetch;
	enum berth_advice advice;
	int node; /* 0 for advice that names none */
};

static int check_chunk(const struct chunk *chunk, int node)
{
	const struct home *home = &chunk->home;

	if (!(home->traits.caps & BERTH_CAP_PREFETCH))
		return fail(
			-EOPNOTSUPP,
			"the driver does not move this memory of %s on its own; use a pool of BERTH_MEMORY_SHARED on a GPU, or migrate it",
			node_text(home->spec.node).s);
	if (node && !node_is_cpu(node) && backend_of_node(node) != home->traits.backend)
		return fail(-EOPNOTSUPP, "%s has another driver than this memory of %s",
			    node_text(node).s, node_text(home->spec.node).s);
	return 0;
}

/* A prefetch is a copy, so it runs unlocked. Advice must not overlap a change of access. */
static int hint_chunk(struct chunk *chunk, void *addr, size_t size, const struct hint *hint)
{
	const struct backend *backend = chunk->home.traits.backend;
	int ret = check_chunk(chunk, hint->node);

	if (ret)
		return ret;
	if (hint->prefetch)
		return backend->prefetch(&chunk->map, addr, size, hint->node);
	pool_lock(chunk->pool);
	ret = backend->advise(&chunk->map, addr, size, hint->advice, hint->node);
	pool_unlock(chunk->pool);
	return ret;
}

static int hint_pages(uintptr_t addr, uintptr_t end, const struct hint *hint)
{
	int ret = 0;

	while (!ret && addr < end) {
		struct chunk *chunk = index_chunk(addr);
		size_t size = min_size(end, chunk_end(chunk)) - addr;

		ret = hint_chunk(chunk, (void *)addr, size, hint);
		addr += size;
	}
	return ret;
}

static int give_hint(const void *ptr, size_t size, const struct hint *hint)
{
	uintptr_t addr = (uintptr_t)ptr;
	struct block block;
	int ret;

	if (!size)
		return 0;
	ret = block_enter_within(ptr, &block);
	if (ret)
		return ret;
	if (size > block.addr + block.size - addr)
		ret = fail(-EINVAL,
			   "%zu bytes at %p run past their block of %zu bytes at %p; shorten them",
			   size, ptr, block.size, (void *)block.addr);
	else
		ret = pool_check_bytes(block.pool, addr, size, false);
	if (ret)
		goto out;
	pool_hold(block.pool, addr, size);
	pool_unlock(block.pool);
	ret = hint_pages(align_down(addr, page_size()), align_up(addr + size, page_size()), hint);
	pool_lock(block.pool);
	pool_unhold(block.pool, addr, size);
out:
	pool_unlock(block.pool);
	return ret;
}

DEFINE_CALL(berth_prefetch, const void *, ptr, size_t, size, int, node)
{
	int ret = nodes_open(&node, 1);

	return ret ? ret : give_hint(ptr, size, &(struct hint){ .prefetch = true, .node = node });
}

DEFINE_CALL(berth_advise, const void *, ptr, size_t, size, enum berth_advice, advice, int, node)
{
	bool names_node = advice == BERTH_ADVICE_PREFERRED || advice == BERTH_ADVICE_ACCESSED_BY;
	struct hint hint = { .advice = advice, .node = names_node ? node : 0 };
	int ret;

	if ((unsigned int)advice > BERTH_ADVICE_READ_MOSTLY)
		return fail(-EINVAL, "unknown advice %d; use a BERTH_ADVICE_* value", (int)advice);
	ret = nodes_open(&node, names_node);
	return ret ? ret : give_hint(ptr, size, &hint);
}
