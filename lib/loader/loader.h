/* SPDX-License-Identifier: MIT */
/* A loader: the pools behind one node's segments, and the runtime's operations. */
#ifndef LIB_LOADER_LOADER_H
#define LIB_LOADER_LOADER_H

#include <pthread.h>

#include <berth/loader.h>

#include "lib/base/list.h"

/* Where a segment lives. Each has a pool, made for its first segment. */
enum segment_home {
	HOME_PROGRAM,
	HOME_HOST_DATA,
	HOME_HOST_CODE,
	HOME_DEVICE_DATA,
	HOME_DEVICE_CODE,
	NR_HOMES,
};

/* The object behind a struct berth_loader. */
struct loader {
	struct berth_loader_opts opts;
	bool full_profile;
	int *peers; /* the other GPUs of the node's kind */
	size_t peer_count;

	/* Guards what follows, and each segment's state. Never held across an operation. */
	pthread_mutex_t lock;
	struct berth_pool *pools[NR_HOMES];
	struct list segments;
};

struct topology;

/* Finds the loader of a caller's @handle, or fails with -EINVAL. */
int loader_find(const struct berth_loader *handle, struct loader **loader);

/* @info's strings live until the caller frees @topology. Starts no other kind's driver. */
int loader_describe_node(int node, struct topology **topology, struct berth_node_info *info);

int loader_pool(struct loader *loader, enum segment_home home, struct berth_pool **pool);

/* Turns the result of the runtime's operation @name into ours. */
int loader_operation_result(const struct loader *loader, const char *name, int ret);

int loader_free_segments(struct loader *loader);

#endif
