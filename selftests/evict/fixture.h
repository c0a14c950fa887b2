/* SPDX-License-Identifier: MIT */
/* Fixture "evict": pool "weights" on each back end, with a spill folder of its own. */
#ifndef SELFTESTS_EVICT_FIXTURE_H
#define SELFTESTS_EVICT_FIXTURE_H

#include <sys/mount.h>

#include "selftests/evict/baddisk.h"
#include "selftests/evict/mounts.h"
#include "selftests/evict/tenant.h"
#include "selftests/lib/harness.h"

FIXTURE(evict)
{
	struct berth_pool *pool; /* the first tenant's */
	struct tenant weights, others[4];
	const struct model_control *model; /* NULL on the host and on hardware */
	bool on_device;
	char dir[32];
	struct bad_disk *disk;
};

BACKEND_VARIANTS(evict);

FIXTURE_SETUP(evict)
{
	REQUIRE_NODE(variant->node);
	self->model = model_of(variant->node);
	self->on_device = variant->memory == BERTH_MEMORY_DEVICE;
	strcpy(self->dir, "/var/tmp/berth-test-XXXXXX");
	ASSERT_NE(NULL, mkdtemp(self->dir));
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", self->dir, 1));
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "weights"), &self->pool));
	self->weights.pool = self->pool;
}

FIXTURE_TEARDOWN(evict)
{
	if (self->model)
		self->model->fail(0, false);
	if (self->disk)
		self->disk->stall = false;
	EXPECT_OK(tenant_destroy(&self->weights));
	for (size_t i = 0; i < ARRAY_SIZE(self->others); i++)
		EXPECT_OK(tenant_destroy(&self->others[i]));
	EXPECT_EQ(0, node_usage(variant->node, variant->memory).held_bytes);
	EXPECT_EQ(0, node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).held_bytes);
	EXPECT_EQ(0, unnamed_files(self->dir, NULL));
	if (self->disk) {
		EXPECT_TRUE(bad_disk_emptied(self->disk));
		bad_disk_unmount(self->dir, self->disk);
	}
	/* It fails if a file was left there. */
	EXPECT_EQ(0, rmdir(self->dir));
	if (self->model)
		EXPECT_EQ(0, self->model->faults());
}

/* Makes self->others[@index]; the further arguments are its pool's options. */
#define ADD_POOL(index, ...) \
	ASSERT_OK(berth_pool_create(POOL_OPTS(__VA_ARGS__), &self->others[index].pool))

#define USE_BAD_DISK() REQUIRE_MOUNT(bad_disk_mount(self->dir, &self->disk))

#define ASSERT_SAYS(words) \
	ASSERT_TRUE(strstr(berth_last_error(), words)) TH_LOG("%s", berth_last_error())

#define ASSERT_RESIDENT(tenant)                                                    \
	do {                                                                       \
		ASSERT_EQ(BERTH_STATE_RESIDENT, evict_info((tenant)->pool).state); \
		ASSERT_OK(tenant_check(tenant));                                   \
	} while (0)

#define ASSERT_EVICTED(tenant)                                       \
	do {                                                         \
		ASSERT_TRUE(is_evicted(tenant));                     \
		ASSERT_EQ(0, pool_stats((tenant)->pool).held_bytes); \
	} while (0)

#define ASSERT_RESTORES(tenant)                                \
	do {                                                   \
		ASSERT_OK(berth_pool_restore((tenant)->pool)); \
		ASSERT_RESIDENT(tenant);                       \
	} while (0)

#endif
