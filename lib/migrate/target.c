// SPDX-License-Identifier: MIT
/* What kind of memory a migration ends in, and whether the drivers can get it there. */
#include "lib/driver/node.h"
#include "lib/migrate/migrate.h"
#include "lib/pool/events.h"
#include "numa/numa.h"

struct chunk *migrate_next_chunk(const struct request *request, const struct chunk *chunk)
{
	struct list *next;

	if (request->block)
		return chunk ? NULL : index_chunk((uintptr_t)request->block);
	next = chunk ? chunk->link.next : request->pool->chunks.next;
	return next == &request->pool->chunks ? NULL : container_of(next, struct chunk, link);
}

static int check_unshared(const struct request *request)
{
	struct pool *pool = request->pool;
	size_t exports = pool->exports;
	struct block block;

	if (request->block) {
		if (!block_find(request->block, &block) ||
		    block.addr != (uintptr_t)request->block || block.pool != pool)
			return fail(-EINVAL, "it was freed during this call");
		if (!pool->dedicated)
			return fail(
				-EINVAL,
				"it shares its pages with other blocks; use a BERTH_POOL_DEDICATED pool, or move the whole pool");
		exports = block.noted ? note_find(&block)->exports : 0;
	}
	return remap_check(pool, exports);
}

/* On a GPU, what the pool was created with; a CPU's pool gets the GPU's own. */
static enum berth_memory memory_on(const struct pool *pool, int node)
{
	const struct memory_spec *first = &pool->first_home.spec;

	if (node_is_cpu(first->node))
		return node_is_cpu(node) ? first->memory : BERTH_MEMORY_DEVICE;
	if (node_is_cpu(node) && first->memory == BERTH_MEMORY_DEVICE)
		return BERTH_MEMORY_HOST;
	return first->memory;
}

static int spec_on_node(const struct pool *pool, const struct home *from, int node,
			struct memory_spec *spec)
{
	const struct placement *old = from->spec.placement ?: pool->first_home.spec.placement;

	spec->node = node;
	spec->memory = memory_on(pool, node);
	if (!node_is_cpu(node) && spec->memory == BERTH_MEMORY_DEVICE)
		return 0;
	return placement_move(old, node, spec->flags, &spec->placement);
}

/* A GPU's host memory stays that GPU's. All else is at home where the placement puts it. */
static int spec_placed(const struct pool *pool, const struct home *from,
		       const struct berth_placement *placement, struct memory_spec *spec)
{
	int ret = placement_create(placement, from->spec.node, spec->flags, &spec->placement);

	if (!ret && (node_is_cpu(spec->node) || spec->memory != BERTH_MEMORY_HOST)) {
		spec->node = placement_node(spec->placement);
		spec->memory = memory_on(pool, spec->node);
	}
	return ret;
}

static int fail_addresses(const struct pool *pool, int node)
{
	return fail(
		-EOPNOTSUPP,
		"that memory of %s cannot be mapped at addresses that were reserved for %s; create the pool on %s, or use berth_copy()",
		node_text(node).s, node_text(pool->first_home.spec.node).s, node_text(node).s);
}

/* A driver that reserves addresses maps only its own memory there, and maps it nowhere else. */
static int describe(const struct pool *pool, const struct memory_spec *spec, struct home *target)
{
	const struct backend *backend = backend_of_node(spec->node);
	const struct backend *owner = pool->first_home.traits.backend;
	int ret;

	if (owner->reserve && !node_is_cpu(spec->node) && backend != owner)
		return fail_addresses(pool, spec->node);
	ret = home_init(target, owner->reserve ? owner : backend, spec);
	if (ret)
		return ret;
	backend = target->traits.backend;
	if (backend == owner || (!backend->reserve && !owner->reserve))
		return 0;
	home_exit(target);
	return fail_addresses(pool, spec->node);
}

static int check_caps(const struct home *from, int node)
{
	bool crosses = node_is_cpu(from->spec.node) != node_is_cpu(node);

	if (!crosses && BERTH_NODE_KIND(from->spec.node) != BERTH_NODE_KIND(node))
		return fail(-EOPNOTSUPP, "%s and %s have different drivers; use berth_copy()",
			    node_text(from->spec.node).s, node_text(node).s);
	if (from->traits.caps & (crosses ? BERTH_CAP_MIGRATE_HOST : BERTH_CAP_MIGRATE))
		return 0;
	return fail(
		-EOPNOTSUPP,
		"the driver of %s cannot move this memory to %s (it lacks BERTH_CAP_MIGRATE%s); use berth_copy(), or evict the pool",
		node_text(from->spec.node).s, node_text(node).s, crosses ? "_HOST" : "");
}

static int check_reach(const struct home *target, int node, enum berth_access access)
{
	if (home_reaches(target, node) &&
	    (access != BERTH_ACCESS_READ || target->traits.caps & BERTH_CAP_READ_ONLY))
		return 0;
	return fail(-EOPNOTSUPP, "it is resident on %s, which could not map it so on %s",
		    node_text(node).s, node_text(target->spec.node).s);
}

static int check_chunk(const struct chunk *chunk, const struct home *target)
{
	size_t granule = target->traits.granule;
	int ret = check_caps(&chunk->home, target->spec.node);

	if (!ret && (chunk_start(chunk) | chunk->map.size) % granule)
		return fail(
			-EOPNOTSUPP,
			"the %s at %p are not whole pages of %s; create the pool with those pages",
			size_text(chunk->map.size).s, chunk->map.addr, size_text(granule).s);
	for (unsigned int i = 0; i < chunk->nr_residences && !ret; i++)
		if (chunk->residences[i].blocks)
			ret = check_reach(target, chunk->residences[i].node,
					  chunk->residences[i].asked);
	return ret;
}

static int check_layout(const struct request *request, const struct home *target)
{
	const struct pool *pool = request->pool;
	const struct chunk *chunk = NULL;
	int ret = 0;

	if (pool->heap.step % target->traits.granule ||
	    (target->traits.whole_blocks && !pool->islands))
		return fail(
			-EOPNOTSUPP,
			"the pool is not laid out for that memory of %s; create a pool of it, and use berth_copy()",
			node_text(target->spec.node).s);
	for (size_t i = 0; i < pool->peer_count && !ret; i++)
		ret = check_reach(target, pool->peers[i], BERTH_ACCESS_READ_WRITE);
	while (!ret && (chunk = migrate_next_chunk(request, chunk)))
		ret = check_chunk(chunk, target);
	return ret;
}

static int open_target(const struct request *request, const struct home *from, struct home *target)
{
	struct memory_spec spec = from->spec;
	int ret;

	spec.placement = NULL;
	if (request->placed)
		ret = spec_placed(request->pool, from, request->placement, &spec);
	else
		ret = spec_on_node(request->pool, from, request->node, &spec);
	if (!ret)
		ret = check_caps(from, spec.node);
	if (!ret)
		ret = describe(request->pool, &spec, target);
	placement_put(spec.placement);
	if (!ret && node_is_cpu(spec.node))
		target->keeps = node_is_cpu(from->spec.node) ? from->keeps : from->spec.node;
	return ret;
}

int migrate_find_target(const struct request *request, struct home *target)
{
	const struct home *from = &request->pool->home;
	int ret = check_unshared(request);

	if (ret)
		return ret;
	if (request->block)
		from = &migrate_next_chunk(request, NULL)->home;
	ret = open_target(request, from, target);
	if (ret)
		return ret;
	ret = check_layout(request, target);
	if (ret)
		home_exit(target);
	return ret;
}
