// SPDX-License-Identifier: MIT
/* Turning a chunk's claims into access in the drivers. */
#include <stdlib.h>

#include "lib/driver/node.h"
#include "lib/pool/pool.h"
#include "numa/numa.h"

/* Nodes in one driver call. */
#define BATCH 256

struct claim *chunk_claim(struct chunk *chunk, int node)
{
	struct claim *claims = chunk->claims;

	for (unsigned int i = 0; i < chunk->nr_claims; i++)
		if (claims[i].node == node || (node_is_cpu(node) && node_is_cpu(claims[i].node)))
			return &claims[i];
	claims = reallocarray(claims, chunk->nr_claims + 1, sizeof(*claims));
	if (!claims)
		return NULL;
	chunk->claims = claims;
	claims[chunk->nr_claims] = (struct claim){ .node = node };
	return &claims[chunk->nr_claims++];
}

static size_t nr_standing(const struct chunk *chunk)
{
	return chunk->pool->peer_count + 3;
}

static int host_node(const struct chunk *chunk)
{
	const struct memory_spec *spec = &chunk->home.spec;

	if (node_is_cpu(spec->node))
		return spec->node;
	return spec->placement ? placement_node(spec->placement) : BERTH_CPU(0);
}

/* 0 where there is none at @index. */
static int standing_node(const struct chunk *chunk, size_t index)
{
	switch (index) {
	case 0:
		return chunk->home.spec.node;
	case 1:
		return chunk->home.keeps;
	case 2:
		return chunk_on_host(chunk) ? host_node(chunk) : 0;
	default:
		return chunk->pool->peers[index - 3];
	}
}

bool chunk_stands_on(const struct chunk *chunk, int node)
{
	for (size_t i = 0; i < nr_standing(chunk); i++) {
		int standing = standing_node(chunk, i);

		if (standing == node || (node_is_cpu(node) && node_is_cpu(standing)))
			return true;
	}
	return false;
}

static int mark_standing(struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->nr_claims; i++)
		chunk->claims[i].standing = false;
	for (size_t i = 0; i < nr_standing(chunk); i++) {
		int node = standing_node(chunk, i);
		struct claim *claim;

		if (!node)
			continue;
		claim = chunk_claim(chunk, node);
		if (!claim)
			return fail_no_metadata();
		claim->standing = true;
	}
	return 0;
}

void chunk_forget_grants(struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->nr_claims; i++) {
		struct claim *claim = &chunk->claims[i];
		/* Host pages are open to the CPU, and faulted in only if a block asks. */
		bool open = node_is_cpu(claim->node) && chunk_on_host(chunk) && !claim->blocks;

		claim->granted = open ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_NONE;
	}
}

int chunk_reset_access(struct chunk *chunk)
{
	int ret = mark_standing(chunk);

	chunk_forget_grants(chunk);
	return ret;
}

static enum berth_access wanted(const struct claim *claim)
{
	if (claim->blocks)
		return claim->asked;
	return claim->standing && !claim->waived ? BERTH_ACCESS_READ_WRITE : BERTH_ACCESS_NONE;
}

/* The kind of GPU whose registration serves @node; 0 if the buffer's own back end does. */
static int pin_kind(const struct chunk *chunk, int node)
{
	int kind = BERTH_NODE_KIND(node);

	return node_is_cpu(node) || backend_of_kind(kind) == chunk->map.buffer->backend ? 0 : kind;
}

static int pin(struct chunk *chunk, int node)
{
	const struct backend *backend = backend_of_node(node);
	struct memory_spec spec = chunk->home.spec;
	struct registration *registration;
	int ret;

	if (!backend_is_host(chunk->map.buffer->backend) || !backend->register_host)
		return fail(
			-EOPNOTSUPP,
			"%s cannot map memory of %s, which another driver owns; use berth_copy(), or a pool on a CPU node",
			node_text(node).s, node_text(spec.node).s);
	if (BERTH_NODE_KIND(spec.node) != BERTH_NODE_KIND(node))
		spec.node = node;
	spec.memory = BERTH_MEMORY_HOST;
	chunk->pool->driver_calls++;
	ret = backend->register_host(&spec, chunk->map.addr, chunk->map.size, REGISTER_SAME_ADDRESS,
				     &registration);
	if (ret)
		return ret == -E2BIG ? -ENOMEM : ret;
	store_release(&chunk->registrations[BERTH_NODE_KIND(node)], registration);
	return 0;
}

static int unpin(struct chunk *chunk, int kind)
{
	struct registration *registration = chunk->registrations[kind];
	int ret;

	if (!registration)
		return 0;
	chunk->pool->driver_calls++;
	ret = registration->backend->unregister_host(registration);
	if (!ret)
		store_release(&chunk->registrations[kind], NULL);
	/* A driver that refuses may have ended the access first, so it is given anew either way. */
	for (unsigned int i = 0; i < chunk->nr_claims; i++) {
		struct claim *claim = &chunk->claims[i];

		if (BERTH_NODE_KIND(claim->node) == kind && claim->granted) {
			claim->granted = BERTH_ACCESS_NONE;
			chunk->ready = false;
		}
	}
	return ret;
}

int chunk_unpin(struct chunk *chunk)
{
	int ret = 0;

	for (int kind = 1; kind < NR_NODE_KINDS && !ret; kind++)
		ret = unpin(chunk, kind);
	return ret;
}

static int call_driver(struct chunk *chunk, int kind, const int *nodes, size_t count,
		       enum berth_access access)
{
	int ret = kind && !chunk->registrations[kind] ? pin(chunk, nodes[0]) : 0;

	if (ret)
		return ret;
	chunk->pool->driver_calls++;
	if (kind)
		return chunk->registrations[kind]->backend->register_access(
			chunk->registrations[kind], nodes, count, access);
	return chunk->map.buffer->backend->set_access(&chunk->map, nodes, count, access);
}

/* Settles @first, and with it each later claim that wants the same of the same driver. */
static int settle(struct chunk *chunk, struct claim *first)
{
	enum berth_access access = wanted(first);
	int kind = pin_kind(chunk, first->node);
	struct claim *batch[BATCH];
	int nodes[BATCH], ret;
	size_t count = 1;

	batch[0] = first;
	nodes[0] = first->node;
	for (struct claim *claim = first + 1; claim < chunk->claims + chunk->nr_claims; claim++) {
		if (count < BATCH && wanted(claim) == access && claim->granted != access &&
		    pin_kind(chunk, claim->node) == kind) {
			batch[count] = claim;
			nodes[count++] = claim->node;
		}
	}
	ret = call_driver(chunk, kind, nodes, count, access);
	while (!ret && count--)
		batch[count]->granted = access;
	return ret;
}

static bool kind_has_access(const struct chunk *chunk, int kind)
{
	for (unsigned int i = 0; i < chunk->nr_claims; i++)
		if (BERTH_NODE_KIND(chunk->claims[i].node) == kind && chunk->claims[i].granted)
			return true;
	return false;
}

int chunk_sync_access(struct chunk *chunk)
{
	int ret;

	if (!chunk->mapped)
		return 0;
	ret = mark_standing(chunk);
	for (unsigned int i = 0; i < chunk->nr_claims && !ret; i++)
		if (chunk->claims[i].granted != wanted(&chunk->claims[i]))
			ret = settle(chunk, &chunk->claims[i]);
	chunk->ready = !ret;
	/* A copy may be using a registration. One that stays costs only the pinning. */
	if (ret || chunk->pool->users || pool_changing(chunk->pool))
		return ret;
	for (int kind = 1; kind < NR_NODE_KINDS; kind++)
		if (chunk->registrations[kind] && !kind_has_access(chunk, kind))
			unpin(chunk, kind);
	return 0;
}
