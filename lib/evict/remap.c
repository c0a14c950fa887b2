// SPDX-License-Identifier: MIT
/* What must happen before a pool's pages change, by eviction or by migration. */
#include <stdlib.h>

#include "lib/evict/remap.h"
#include "lib/evict/state.h"
#include "lib/driver/node.h"

struct node_set {
	int *nodes;
	size_t count;
};

static int add_gpu(struct node_set *set, int node)
{
	int *nodes;

	if (node_is_cpu(node) || !backend_of_node(node)->drain)
		return 0;
	for (size_t i = 0; i < set->count; i++)
		if (set->nodes[i] == node)
			return 0;
	nodes = reallocarray(set->nodes, set->count + 1, sizeof(*nodes));
	if (!nodes)
		return fail_no_metadata();
	nodes[set->count++] = node;
	set->nodes = nodes;
	return 0;
}

static int find_gpus(struct berth_pool *pool, struct node_set *set)
{
	const struct chunk *chunk;
	int ret = add_gpu(set, pool->home.spec.node);

	list_for_each_entry(chunk, &pool->chunks, link) {
		if (!ret)
			ret = add_gpu(set, chunk->home.spec.node);
		for (unsigned int i = 0; !ret && i < chunk->nr_claims; i++)
			if (chunk->claims[i].granted != BERTH_ACCESS_NONE)
				ret = add_gpu(set, chunk->claims[i].node);
	}
	return ret;
}

int remap_drain(struct turn *turn)
{
	struct node_set set = { 0 };
	int ret = find_gpus(turn->pool, &set);

	pool_unlock(turn->pool);
	for (size_t i = 0; !ret && i < set.count; i++)
		ret = backend_of_node(set.nodes[i])->drain(set.nodes[i]);
	free(set.nodes);
	return turn_relock(turn) ?: ret;
}

int remap_give_notice(struct turn *turn, bool *warned)
{
	int ret;

	pool_unlock(turn->pool);
	ret = turn_quiesce(turn);
	ret = turn_relock(turn) ?: ret;
	/* Queued work may be using the registrations that before_remap ends. */
	if (!ret && turn->state->opts.before_remap)
		ret = remap_drain(turn);
	if (ret)
		return ret;
	pool_unlock(turn->pool);
	/* So may the work behind fences, which can also use the pool only while it is resident. */
	if (!turn->one_block || turn->state->opts.before_remap)
		ret = stream_settle(turn->pool);
	if (!ret) {
		turn_before_remap(turn);
		*warned = true;
	}
	return turn_relock(turn) ?: ret;
}

int remap_begin(struct berth_pool *pool, bool one_block, struct turn *turn)
{
	int ret;

	*turn = (struct turn){ .kind = TURN_OTHER, .one_block = one_block };
	ret = turn_take(pool, turn);
	if (ret)
		return ret;
	/* Another migration is the way out for a stranded pool. */
	ret = pool->state == POOL_STRANDED ? 0 : pool_check_resident(pool);
	if (!ret && evict_pinned(pool))
		ret = -EBUSY;
	if (!ret)
		ret = remap_give_notice(turn, &(bool){ false });
	if (ret)
		turn_end(turn);
	pool_unlock(pool);
	return ret;
}

void remap_end(struct turn *turn, bool pages_changed)
{
	pool_lock(turn->pool);
	turn->state->info.generation += pages_changed;
	pool_unlock(turn->pool);
	turn_after_remap(turn);
	pool_lock(turn->pool);
	turn_end(turn);
	pool_unlock(turn->pool);
}
