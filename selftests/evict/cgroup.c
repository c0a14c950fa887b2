// SPDX-License-Identifier: MIT
/* The default RAM budget under a cgroup's limit, read from made-up files. */
#include <sys/stat.h>

#include "selftests/evict/mounts.h"
#include "selftests/evict/tenant.h"
#include "selftests/lib/harness.h"

FIXTURE(cgroup)
{
	struct tenant tenant;
};

FIXTURE_VARIANT(cgroup)
{
	const char *membership, *root, *limit, *usage, *cache, *unlimited;
};

FIXTURE_VARIANT_ADD(cgroup, v1){
	"5:cpu:/\n4:memory:/pod/server\n0::/\n",
	"/sys/fs/cgroup/memory",
	"memory.limit_in_bytes",
	"memory.usage_in_bytes",
	"total_inactive_file",
	"9223372036854771712",
};

FIXTURE_VARIANT_ADD(cgroup, v2){
	"0::/pod/server\n", "/sys/fs/cgroup", "memory.max",
	"memory.current",   "inactive_file",  "max",
};

FIXTURE_SETUP(cgroup)
{
	REQUIRE_MOUNT(mount_privately("none", "/sys/fs/cgroup", "tmpfs", NULL));
	ASSERT_EQ(0, write_file("/sys/fs/cgroup/self", "%s", variant->membership));
	ASSERT_EQ(0, mount_privately("/sys/fs/cgroup/self", "/proc/self/cgroup", NULL, NULL));
	mkdir(variant->root, 0700);
	ASSERT_EQ(0, chdir(variant->root));

	/* The limit is on the parent, as under Kubernetes. */
	ASSERT_EQ(0,
		  mkdir("pod", 0700) || chdir("pod") || mkdir("server", 0700) || chdir("server"));
	ASSERT_EQ(0, write_file(variant->limit, "%s\n", variant->unlimited));
	ASSERT_EQ(0, write_file(variant->usage, "0\n") || chdir(".."));
	ASSERT_EQ(0, write_file(variant->limit, "%llu\n", 100ULL * MiB));
	ASSERT_EQ(0, write_file(variant->usage, "%llu\n", 88ULL * MiB));

	ASSERT_OK(berth_pool_create(NULL, &self->tenant.pool));
	ASSERT_OK(tenant_add(&self->tenant, 1, 8 * MiB));
}

FIXTURE_TEARDOWN(cgroup)
{
	EXPECT_OK(tenant_destroy(&self->tenant));
}

TEST_F(cgroup, ram_that_the_limit_does_not_leave_is_refused)
{
	ASSERT_EQ(0, write_file(variant->usage, "%llu\n", 91ULL * MiB));
	ASSERT_FAILS(-ENOMEM, berth_pool_evict(self->tenant.pool, BERTH_TIER_HOST), "cgroup");
	ASSERT_OK(tenant_check(&self->tenant));

	/* Page cache can be reclaimed, so it is room. */
	ASSERT_EQ(0, write_file("memory.stat", "%s %llu\n", variant->cache, 20ULL * MiB));
	ASSERT_OK(tenant_cycle(&self->tenant, BERTH_TIER_HOST));
}

TEST_F(cgroup, auto_takes_half_of_what_is_left)
{
	/* Only then does a host pool's backup go to RAM at all. */
	ASSERT_OK(berth_pool_set_evict_opts(self->tenant.pool,
					    EVICT_OPTS(.backup_node = BERTH_CPU(0))));
	/* 12 MiB, less 4 that are never counted on. */
	ASSERT_OK(berth_pool_evict(self->tenant.pool, BERTH_TIER_AUTO));
	ASSERT_EQ(4 * MiB, evict_info(self->tenant.pool).ram_bytes);
	ASSERT_EQ(4 * MiB, evict_info(self->tenant.pool).disk_bytes);
	ASSERT_OK(berth_pool_restore(self->tenant.pool));
	ASSERT_OK(tenant_check(&self->tenant));
}

static bool has_memory_of_its_own(int gpu)
{
	struct berth_node_info info = { .sz = sizeof(info) };
	struct berth_topology *topology;
	bool own;

	if (berth_topology_open(NULL, &topology))
		abort();
	own = !berth_topology_find(topology, gpu, &info) && !(info.flags & BERTH_NODE_APU);
	berth_topology_close(topology);
	return own;
}

TEST_F(cgroup, blocks_that_moved_to_a_gpu_need_no_ram_to_come_back)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .flags = BERTH_POOL_DEDICATED };
	struct tenant *tenant = &self->tenant;

	if (!has_memory_of_its_own(BERTH_AMD(0)))
		SKIP(return, "no AMD GPU has memory of its own");
	ASSERT_OK(tenant_destroy(tenant));
	*tenant = (struct tenant){ 0 };
	ASSERT_OK(berth_pool_create(&opts, &tenant->pool));
	ASSERT_OK(tenant_add(tenant, 3, 4 * MiB));
	for (size_t i = 0; i < tenant->count; i++)
		ASSERT_OK(berth_migrate(tenant->blocks[i], BERTH_AMD(0)));
	ASSERT_OK(tenant_cycle(tenant, BERTH_TIER_DISK));
}

TEST_HARNESS_MAIN
