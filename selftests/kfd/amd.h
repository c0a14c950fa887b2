/* SPDX-License-Identifier: MIT */
/*
 * The fixture of the KFD tests. They take their expectations from the machine
 * that they find, so each runs on every model and on real GPUs.
 */
#ifndef SELFTESTS_KFD_AMD_H
#define SELFTESTS_KFD_AMD_H

#include "selftests/kfd/spy.h"
#include "selftests/lib/harness.h"
#include "models/control.h"

#define ALLOC AMDKFD_IOC_ALLOC_MEMORY_OF_GPU
#define MAP AMDKFD_IOC_MAP_MEMORY_TO_GPU
#define UNMAP AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU
#define FLAG(name) KFD_IOC_ALLOC_MEM_FLAGS_##name

#define AMD0 BERTH_AMD(0)
#define AMD1 BERTH_AMD(1)
#define MAX_GPUS 256

/* Its setup starts no GPU, so a test may still change the environment. */
FIXTURE(amd)
{
	const struct model_control *model; /* NULL on hardware */
	struct berth_topology *topology;
	unsigned int minor; /* of the ioctl version */
	int cpu;	    /* nearest amd0 */
	int gpus[MAX_GPUS];
	size_t gpu_count;
	struct berth_pool *pools[MAX_GPUS];
	size_t pool_count;
};

FIXTURE_SETUP(amd)
{
	struct berth_node_info info = { .sz = sizeof(info) };
	struct kfd_ioctl_get_version_args version = { 0 };

	self->model = model_kfd();
	ASSERT_OK(berth_topology_open(NULL, &self->topology));
	for (size_t i = 0; !berth_topology_node(self->topology, i, &info); i++) {
		if (info.node == AMD0)
			self->cpu = info.near ? info.near : BERTH_CPU(0);
		if (BERTH_NODE_KIND(info.node) == BERTH_KIND_AMD)
			self->gpus[self->gpu_count++] = info.node;
	}
	if (!self->gpu_count)
		SKIP(return, "there is no AMD GPU");
	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_GET_VERSION, &version));
	self->minor = version.minor_version;
	spy_reset();
}

FIXTURE_TEARDOWN(amd)
{
	while (self->pool_count)
		EXPECT_OK(berth_pool_destroy(self->pools[--self->pool_count]));
	if (self->model)
		EXPECT_EQ(0, self->model->faults());
	berth_topology_close(self->topology);
}

#define REQUIRE_MODEL()                                                   \
	do {                                                              \
		if (!self->model)                                         \
			SKIP(return, "it needs to steer a driver model"); \
	} while (0)

#define REQUIRE_TWO_GPUS()                                     \
	do {                                                   \
		if (self->gpu_count < 2)                       \
			SKIP(return, "it needs two AMD GPUs"); \
	} while (0)

#define REQUIRE_UNFILTERED()                                         \
	do {                                                         \
		if (getenv("ROCR_VISIBLE_DEVICES"))                  \
			SKIP(return, "ROCR_VISIBLE_DEVICES is set"); \
	} while (0)

#define REQUIRE_MINOR(needed)                                               \
	do {                                                                \
		if (self->minor < (needed))                                 \
			SKIP(return, "it needs KFD 1.%d or later", needed); \
	} while (0)

#define OPTS(...) (&(struct berth_pool_opts){ .sz = sizeof(struct berth_pool_opts), __VA_ARGS__ })

/* A block in a new pool, which the fixture destroys. The arguments set the pool's options. */
#define NEW_BLOCK(size, ...) new_block(_metadata, self, size, OPTS(__VA_ARGS__))
#define LAST_POOL (self->pools[self->pool_count - 1])

static inline char *new_block(struct __test_metadata *_metadata, FIXTURE_DATA(amd) * self,
			      size_t size, const struct berth_pool_opts *opts)
{
	void *block = NULL;

	ASSERT_OK(berth_pool_create(opts, &self->pools[self->pool_count]));
	self->pool_count++;
	ASSERT_OK(berth_alloc(LAST_POOL, size, 0, &block));
	return block;
}

/* 0 if such a pool holds what is written to it. */
static inline int try_pool(const struct berth_pool_opts *opts)
{
	struct berth_pool *pool;
	void *block;
	int ret = berth_pool_create(opts, &pool);

	if (ret)
		return ret;
	ret = berth_alloc(pool, 5000, 0, &block);
	if (!ret)
		ret = pattern_write(block, 5000, opts->flags);
	if (!ret)
		ret = pattern_check(block, 5000, opts->flags);
	return berth_pool_destroy(pool) || ret ? -EIO : 0;
}

static inline struct berth_node_info node_info(const FIXTURE_DATA(amd) * self, int node)
{
	struct berth_node_info info = { .sz = sizeof(info) };

	if (berth_topology_find(self->topology, node, &info))
		abort();
	return info;
}

/* False past the last. */
static inline bool region_at(const FIXTURE_DATA(amd) * self, int node, size_t index,
			     struct berth_region_info *region)
{
	region->sz = sizeof(*region);
	return !berth_topology_region(self->topology, node, index, region);
}

/* How the topology says that @from gets at a region of @node. The first is coarse VRAM. */
static inline struct berth_link_info link_info(const FIXTURE_DATA(amd) * self, int from, int node,
					       size_t region)
{
	struct berth_link_info link = { .sz = sizeof(link) };

	if (berth_topology_link(self->topology, from, node, region, &link))
		abort();
	return link;
}

/* On hardware this checks nothing, and a test's other checks stand alone. */
#define EXPECT_GPU(access, node, ptr)                                                   \
	do {                                                                            \
		if (!self->model)                                                       \
			break;                                                          \
		EXPECT_EQ(BERTH_ACCESS_##access, model_access(self->model, node, ptr)); \
	} while (0)

#endif
