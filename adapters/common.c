// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "adapters/common.h"
#include "lib/pool/pool.h"

struct berth_pool *pool_if_alive(struct berth_pool *handle)
{
	struct pool *pool = handle_find(&pool_handles, handle);

	return pool && load_relaxed(&pool->handle) == handle ? handle : NULL;
}

bool pool_has_timeout(struct berth_pool *handle)
{
	struct pool *pool = handle_find(&pool_handles, handle);

	return pool && pool->wait_ms;
}

int pool_serves(struct berth_pool *pool, int node)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	char home[BERTH_NODE_NAME_MAX], wanted[BERTH_NODE_NAME_MAX];
	int ret = berth_pool_info(pool, &info);

	if (ret ||
	    (node == BERTH_CURRENT_HOST ? info.caps & BERTH_CAP_CPU_ACCESS : info.node == node))
		return ret;
	berth_node_name(info.node, home, sizeof(home));
	if (node == BERTH_CURRENT_HOST)
		return fail(-EINVAL,
			    "the CPU cannot reach pool \"%s\" on %s; use a pool of host memory",
			    info.name, home);
	berth_node_name(node, wanted, sizeof(wanted));
	return fail(-EINVAL, "pool \"%s\" is on %s, not %s; use a pool on that GPU", info.name,
		    home, wanted);
}

int device_node(enum berth_node_kind kind, int device, int *node)
{
	if (device != BERTH_NODE_INDEX(device))
		return fail(-EINVAL, "%d is not a device number; they count from 0", device);
	*node = BERTH_NODE(kind, device);
	return 0;
}

void *node_record_find(struct node_record **list, int node)
{
	struct node_record *record = load_acquire(list);

	while (record && record->node != node)
		record = record->next;
	return record;
}

void *node_record_get(struct node_record **list, int node, size_t size)
{
	struct node_record *record = node_record_find(list, node);

	if (record)
		return record;
	record = calloc(1, size);
	if (record) {
		*record = (struct node_record){ .next = *list, .node = node };
		store_release(list, record);
	}
	return record;
}

int free_after_or_wait(void *ptr, const struct berth_fence *fence)
{
	int ret = berth_free_after(ptr, fence);

	if (!ret)
		return 0;
	/* With no room to remember the fence, the block can still be freed the slow way. */
	if (ret == -ENOMEM && !fence->wait(fence->data))
		ret = berth_free(ptr);
	if (fence->release)
		fence->release(fence->data);
	return ret;
}
