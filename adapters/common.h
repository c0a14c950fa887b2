/* SPDX-License-Identifier: MIT */
/* What the adapters share. */
#ifndef ADAPTERS_COMMON_H
#define ADAPTERS_COMMON_H

#include <berth/adapters.h>

#include "lib/base/error.h"

/* A name for a pool that may be destroyed meanwhile. It is never 0, and never reused. */
uint64_t pool_ticket(const struct berth_pool *pool);
/* NULL once the pool is gone. Sets no error. */
struct berth_pool *ticket_pool(uint64_t ticket);

/* Whether memory from @pool can be handed to @node: a GPU, or BERTH_CURRENT_HOST. */
int pool_serves(struct berth_pool *pool, int node);

/* The node behind a framework's device number. */
int device_node(enum berth_node_kind kind, int device, int *node);

/* The first member of a record that an adapter keeps for a node. Records are never freed. */
struct node_record {
	struct node_record *next;
	int node;
};

/* The record for @node, or NULL. Needs no lock. */
void *node_record_find(struct node_record **list, int node);
/* Or a new one, of @size bytes and otherwise zero; NULL without memory. Under the list's lock. */
void *node_record_get(struct node_record **list, int node, size_t size);

/* berth_free_after() for callers that cannot report failure. It always releases @fence. */
void free_after_or_wait(void *ptr, const struct berth_fence *fence);

#endif
