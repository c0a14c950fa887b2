// SPDX-License-Identifier: MIT
/* Turning a chunk's residences into access in the drivers. */
#include <stdlib.h>

#include "lib/driver/nodeset.h"
#include "lib/driver/registration.h"
#include "lib/pool/change.h"
#include "numa/numa.h"

/* Nodes in one driver call. */
#define BATCH 256

struct residence *chunk_residence(struct chunk *chunk, int node)
{
	struct residence *residences = chunk->residences;

	for (unsigned int i = 0; i < chunk->nr_residences; i++)
		if (nodes_alike(residences[i].node, node))
			return &residences[i];
	residences = reallocarray(residences, chunk->nr_residences + 1, sizeof(*residences));
	if (!residences)
		return NULL;
	chunk->residences = residences;
	residences[chunk->nr_residences] = (struct residence){ .node = node };
	return &residences[chunk->nr_residences++];
}

/* The nodes that every block has resident: three that follow from its home, and the peers. */
#define HOME_NODES 3

static int host_node(const struct memory_spec *spec)
{
	if (node_is_cpu(spec->node))
		return spec->node;
	return spec->placement ? placement_node(spec->placement) : BERTH_CPU(0);
}

/* Returns 0 where there is none at @index. */
static int standing_node(const struct pool *pool, const struct home *home, size_t index)
{
	switch (index) {
	case 0:
		return home->spec.node;
	case 1:
		return home->keeps;
	case 2:
		return home->traits.caps & BERTH_CAP_CPU_ACCESS ? host_node(&home->spec) : 0;
	default:
		return pool->peers[index - HOME_NODES];
	}
}

bool pool_stands_on(const struct pool *pool, const struct home *home, int node)
{
	for (size_t i = 0; i < HOME_NODES + pool->peer_count; i++)
		if (nodes_alike(standing_node(pool, home, i), node))
			return true;
	return false;
}

static int mark_standing(struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->nr_residences; i++)
		chunk->residences[i].standing = false;
	for (size_t i = 0; i < HOME_NODES + chunk->pool->peer_count; i++) {
		int node = standing_node(chunk->pool, &chunk->home, i);
		struct residence *residence;

		if (!node)
			continue;
		residence = chunk_residence(chunk, node);
		if (!residence)
			return fail_no_metadata();
		residence->standing = true;
	}
	return 0;
}

void chunk_forget_grants(struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->nr_residences; i++) {
		struct residence *residence = &chunk->residences[i];
		/* Host pages are open to the CPU, and faulted in only if a block asks. */
		bool open =
			node_is_cpu(residence->node) && chunk_on_host(chunk) && !residence->blocks;

		residence->granted = open ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_NONE;
	}
}

int chunk_reset_access(struct chunk *chunk)
{
	int ret = mark_standing(chunk);

	chunk_forget_grants(chunk);
	return ret;
}

static enum berth_access wanted(const struct residence *residence)
{
	if (residence->blocks)
		return residence->asked;
	return residence->standing && !residence->waived ? BERTH_ACCESS_READ_WRITE :
							   BERTH_ACCESS_NONE;
}

/* The kind of GPU whose registration serves @node; 0 if the buffer's own back end does. */
static int registering_kind(const struct chunk *chunk, int node)
{
	int kind = BERTH_NODE_KIND(node);

	return node_is_cpu(node) || backend_of_kind(kind) == chunk->map.buffer->backend ? 0 : kind;
}

static int unregister(struct chunk *chunk, int kind)
{
	int ret;

	if (!chunk->registrations[kind])
		return 0;
	pool_count_driver_call(chunk->pool);
	ret = registration_end(&chunk->registrations[kind]);
	/* A driver that refuses may have ended the access first, so it is given anew either way. */
	for (unsigned int i = 0; i < chunk->nr_residences; i++) {
		struct residence *residence = &chunk->residences[i];

		if (BERTH_NODE_KIND(residence->node) == kind && residence->granted) {
			residence->granted = BERTH_ACCESS_NONE;
			chunk->ready = false;
		}
	}
	return ret;
}

int chunk_unregister(struct chunk *chunk)
{
	int ret = 0;

	for (int kind = 1; kind < NR_NODE_KINDS && !ret; kind++)
		ret = unregister(chunk, kind);
	return ret;
}

static int call_driver(struct chunk *chunk, int kind, const int *nodes, size_t count,
		       enum berth_access access)
{
	const struct backend *owner = chunk->map.buffer->backend;
	struct room_claim room = { 0 };
	int ret;

	/* Drivers fault host pages in for writing. */
	if (chunk_on_host(chunk)) {
		ret = chunk_unprotect(chunk, chunk_start(chunk), chunk_end(chunk));
		if (ret)
			return ret;
	}
	pool_count_driver_call(chunk->pool);
	if (!kind)
		return owner->set_access(&chunk->map, nodes, count, access);
	if (!backend_is_host(owner))
		return fail(
			-EOPNOTSUPP,
			"%s cannot map memory of %s, which another driver owns; use berth_copy(), or a pool on a CPU node",
			node_text(nodes[0]).s, node_text(chunk->home.spec.node).s);
	if (!chunk->registrations[kind]) {
		ret = home_claim_room(&chunk->home, chunk->map.addr, chunk->map.size, true, &room);
		if (ret)
			return ret;
		pool_count_driver_call(chunk->pool);
	}
	ret = registration_grant(&chunk->registrations[kind], &chunk->home.spec, &chunk->map, nodes,
				 count, access);
	host_room_release(&room);
	return ret;
}

/* Settles @first, and with it each later residence that wants the same of the same driver. */
static int settle(struct chunk *chunk, struct residence *first)
{
	enum berth_access access = wanted(first);
	int kind = registering_kind(chunk, first->node);
	struct residence *batch[BATCH];
	int nodes[BATCH], ret;
	size_t count = 1;

	batch[0] = first;
	nodes[0] = first->node;
	for (struct residence *residence = first + 1;
	     residence < chunk->residences + chunk->nr_residences; residence++) {
		if (count < BATCH && wanted(residence) == access && residence->granted != access &&
		    registering_kind(chunk, residence->node) == kind) {
			batch[count] = residence;
			nodes[count++] = residence->node;
		}
	}
	ret = call_driver(chunk, kind, nodes, count, access);
	while (!ret && count--)
		batch[count]->granted = access;
	return ret;
}

static bool kind_has_access(const struct chunk *chunk, int kind)
{
	for (unsigned int i = 0; i < chunk->nr_residences; i++)
		if (BERTH_NODE_KIND(chunk->residences[i].node) == kind &&
		    chunk->residences[i].granted)
			return true;
	return false;
}

int chunk_sync_access(struct chunk *chunk)
{
	int ret;

	if (!chunk->mapped)
		return 0;
	ret = mark_standing(chunk);
	for (unsigned int i = 0; i < chunk->nr_residences && !ret; i++)
		if (chunk->residences[i].granted != wanted(&chunk->residences[i]))
			ret = settle(chunk, &chunk->residences[i]);
	chunk->ready = !ret;
	/* A copy may be using a registration. One that stays costs only the locked pages. */
	if (ret || chunk->users || chunk->change)
		return ret;
	for (int kind = 1; kind < NR_NODE_KINDS; kind++)
		if (chunk->registrations[kind] && !kind_has_access(chunk, kind))
			unregister(chunk, kind);
	return 0;
}
