/* SPDX-License-Identifier: MIT */
/* What the adapters share. */
#ifndef ADAPTERS_COMMON_H
#define ADAPTERS_COMMON_H

#include <berth/adapters.h>

#include "lib/base/call.h"

/* Returns @handle, or NULL if its pool has been destroyed. It takes no lock and sets no error. */
struct berth_pool *pool_if_alive(struct berth_pool *handle);

/* Whether an allocation from this pool may wait for room. */
bool pool_has_timeout(struct berth_pool *handle);

/* call_leave() for an allocator's entry point, which has failed if @ptr is NULL. */
static inline void *call_leave_with(struct call *call, void *ptr)
{
	call_leave(call, ptr ? 0 : -ENOMEM);
	return ptr;
}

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
int free_after_or_wait(void *ptr, const struct berth_fence *fence);

#endif
