// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/base/handle.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/driver/topology.h"
#include "lib/loader/loader.h"

/*
 * Host code loses its write permission, which pages that a driver has merely
 * registered do not survive: KFD faults them in again for writing, and keeps
 * the process's queues stopped until that works. With these flags the buffer is
 * the driver's own, and the CPU's rights to it are independent of the GPU's.
 */
#define GPU_HOST_CODE (BERTH_POOL_EXECUTABLE | BERTH_POOL_DEDICATED)

static const struct berth_pool_opts homes[NR_HOMES] = {
	[HOME_PROGRAM] = { .name = "loader-program", .memory = BERTH_MEMORY_HOST },
	[HOME_HOST_DATA] = { .name = "loader-data", .memory = BERTH_MEMORY_HOST },
	[HOME_HOST_CODE] = { .name = "loader-code",
			     .memory = BERTH_MEMORY_HOST,
			     .flags = GPU_HOST_CODE },
	[HOME_DEVICE_DATA] = { .name = "loader-data" },
	[HOME_DEVICE_CODE] = { .name = "loader-code", .flags = BERTH_POOL_EXECUTABLE },
};

static struct handle_table handles;

int loader_find(const struct berth_loader *handle, struct loader **loader)
{
	*loader = handle_find(&handles, handle);
	if (*loader)
		return 0;
	return fail(-EINVAL, "loader is %s; pass one from berth_loader_create()",
		    handle ? "destroyed" : "NULL");
}

static int create_pool(struct loader *loader, enum segment_home home)
{
	struct berth_pool_opts opts = homes[home];

	opts.sz = sizeof(opts);
	opts.node = loader->opts.node;
	if (node_is_cpu(opts.node))
		opts.flags &= BERTH_POOL_DEDICATED;
	if (home == HOME_PROGRAM) {
		opts.peers = loader->peers;
		opts.peer_count = loader->peer_count;
	}
	return berth_pool_create(&opts, &loader->pools[home]);
}

int loader_pool(struct loader *loader, enum segment_home home, struct berth_pool **pool)
{
	int ret = 0;

	pthread_mutex_lock(&loader->lock);
	if (!loader->pools[home])
		ret = create_pool(loader, home);
	*pool = loader->pools[home];
	pthread_mutex_unlock(&loader->lock);
	return ret;
}

int loader_operation_result(const struct loader *loader, const char *name, int ret)
{
	if (!ret)
		return 0;
	if (ret > 0)
		return fail(-EIO,
			    "the runtime's %s returned %d on %s; return 0 or a negative errno",
			    name, ret, node_text(loader->opts.node).s);
	return fail(ret, "the runtime's %s failed on %s: %s", name, node_text(loader->opts.node).s,
		    errno_text(ret).s);
}

int loader_describe_node(int node, struct topology **topology, struct berth_node_info *info)
{
	const struct berth_node_info *found;
	const struct backend *backend;
	int ret;

	ret = node_open(node, &backend);
	if (ret)
		return ret;
	ret = topology_scan(NULL, BERTH_NODE_KIND(node), topology);
	if (ret)
		return ret;
	found = topology_find_node(*topology, node);
	if (!found) {
		topology_free(*topology);
		return fail(-ENODEV, "%s is not in this topology; \"berth topo\" lists its nodes",
			    node_text(node).s);
	}
	*info = *found;
	return 0;
}

static int find_peers(struct loader *loader, const struct topology *topology)
{
	size_t count = topology_count(topology);
	int node = loader->opts.node;

	loader->peers = calloc(count, sizeof(*loader->peers));
	if (!loader->peers)
		return fail_no_metadata();
	for (size_t i = 0; i < count; i++) {
		int other = topology_node_at(topology, i)->node;

		if (other != node && BERTH_NODE_KIND(other) == BERTH_NODE_KIND(node))
			loader->peers[loader->peer_count++] = other;
	}
	return 0;
}

static int learn_node(struct loader *loader)
{
	struct topology *topology;
	struct berth_node_info info;
	int ret;

	ret = loader_describe_node(loader->opts.node, &topology, &info);
	if (ret)
		return ret;
	loader->full_profile = node_is_cpu(info.node) || (info.flags & BERTH_NODE_FULL_PROFILE);
	if (!node_is_cpu(info.node))
		ret = find_peers(loader, topology);
	topology_free(topology);
	return ret;
}

static int check_opts(const struct berth_loader_opts *opts)
{
	if ((opts->flags & ~BERTH_LOADER_HOST_CODE) || opts->reserved)
		return fail(-EINVAL,
			    "unknown loader flags %#llx or reserved field %u; use BERTH_LOADER_*",
			    (unsigned long long)opts->flags, opts->reserved);
	if (!opts->image_create != !opts->image_destroy)
		return fail(-EINVAL, "give both image_create and image_destroy, or neither");
	if (!opts->sampler_create != !opts->sampler_destroy)
		return fail(-EINVAL, "give both sampler_create and sampler_destroy, or neither");
	return 0;
}

DEFINE_CALL(berth_loader_create, const struct berth_loader_opts *, opts, struct berth_loader **,
	    result)
{
	struct berth_loader *handle;
	struct loader *loader;
	int ret;

	if (!opts || !result)
		return fail(-EINVAL, "%s is NULL; a loader needs a node and a place for the result",
			    opts ? "loader" : "opts");
	loader = calloc(1, sizeof(*loader));
	if (!loader)
		return fail_no_metadata();

	ret = sized_in(&loader->opts, opts) ?: check_opts(&loader->opts) ?: learn_node(loader);
	if (ret)
		goto out_free;
	pthread_mutex_init(&loader->lock, NULL);
	list_init(&loader->segments);
	handle = handle_add(&handles, loader);
	if (!handle) {
		ret = fail_no_metadata();
		goto out_free;
	}
	*result = handle;
	return 0;

out_free:
	free(loader->peers);
	free(loader);
	return ret;
}

DEFINE_CALL(berth_loader_destroy, struct berth_loader *, handle)
{
	struct loader *loader;
	int ret;

	if (!handle)
		return 0;
	ret = loader_find(handle, &loader);
	if (ret)
		return ret;
	ret = loader_free_segments(loader);
	if (ret)
		return ret;
	for (size_t i = 0; i < NR_HOMES; i++) {
		ret = loader->pools[i] ? berth_pool_destroy(loader->pools[i]) : 0;
		if (ret)
			return ret;
		loader->pools[i] = NULL;
	}
	handle_remove(&handles, handle);
	pthread_mutex_destroy(&loader->lock);
	free(loader->peers);
	free(loader);
	return 0;
}
