// SPDX-License-Identifier: MIT
/* What the kernel sees of an evicted pool, and what the child of a fork() does. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "selftests/evict/fixture.h"

#define SIZE (32 * MiB)

/* What the page cache holds of a file. */
static size_t cached_bytes(int fd)
{
	static unsigned char present[SIZE / 4096];
	void *map = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
	size_t bytes = 0;

	if (map == MAP_FAILED || mincore(map, SIZE, present))
		return SIZE;
	for (size_t i = 0; i < SIZE / getpagesize(); i++)
		bytes += (present[i] & 1) * getpagesize();
	munmap(map, SIZE);
	return bytes;
}

FIXTURE(host)
{
	struct berth_pool *pool;
	char *block;
};

FIXTURE_VARIANT(host){};
/* Under this name the runs on the models leave it out. */
FIXTURE_VARIANT_ADD(host, cpu){};

FIXTURE_SETUP(host)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .spill_dir = "/var/tmp" };

	ASSERT_OK(berth_pool_create(&opts, &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, (void **)&self->block));
	memset(self->block, 0xa5, SIZE);
}

FIXTURE_TEARDOWN(host)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(host, a_spill_takes_the_pool_out_of_ram)
{
	/* Once before measuring, for the code and a sanitizer's shadow to be in memory. */
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	for (int buffered = 0; buffered < 2; buffered++) {
		int64_t before, after;
		int fd;

		ASSERT_OK(berth_pool_restore(self->pool));
		if (buffered)
			ASSERT_EQ(0, refuse_call(SYS_fcntl, O_DIRECT, EINVAL));
		before = status_bytes("VmRSS:");
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
		after = status_bytes("VmRSS:");
		ASSERT_EQ(1, unnamed_files("/var/tmp", &fd));
		after += cached_bytes(fd);
		TH_LOG("RSS and page cache fell by %.1f%% of the pool, I/O flags %#x",
		       100.0 * (before - after) / SIZE, (int)evict_info(self->pool).io);
		ASSERT_GE(before - after, (int64_t)(SIZE * 95 / 100));
	}
	ASSERT_FALSE(evict_info(self->pool).io & BERTH_IO_DIRECT);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(bytes_check(self->block, SIZE, 0xa5));
}

TEST_F(evict, a_backup_that_is_not_kept_leaves_ram_at_restore)
{
	const int64_t size = 4 * MiB;

	ASSERT_OK(tenant_add(&self->weights, 1, size));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_HOST));
	for (int cycle = 0; cycle < 10; cycle++) {
		/* A model's device memory is shared, and a host pool's takes the backup's place. */
		int64_t asleep, awake, before = status_bytes("RssAnon:");

		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		asleep = status_bytes("RssAnon:");
		ASSERT_OK(berth_pool_restore(self->pool));
		awake = status_bytes("RssAnon:");
		ASSERT_LT(awake - before, size / 2);
		if (self->on_device)
			ASSERT_GT(asleep - awake, size / 2);
	}
}

static int find_pool_gone(void *data)
{
	FIXTURE_DATA(evict) *self = data;

	if (berth_pool_restore(self->pool) != -ENODEV || !strstr(berth_last_error(), "fork"))
		return 1;
	if (berth_free(self->weights.blocks[5]) != -ENODEV ||
	    berth_pool_destroy(self->pool) != -ENODEV)
		return 2;
	return unnamed_files(self->dir, NULL) ? 3 : 0;
}

static int restore_and_scribble(void *data)
{
	struct tenant *tenant = data;
	int ret = berth_pool_restore(tenant->pool);

	if (!ret)
		ret = tenant_check(tenant);
	if (!ret)
		ret = tenant_cycle(tenant, BERTH_TIER_DISK);
	return -(ret ? ret : berth_fill(tenant->blocks[0], 0, tenant->sizes[0]));
}

static int free_and_restore(void *data)
{
	struct tenant *tenant = data;

	return tenant_free(tenant, 5) ? 1 : restore_and_scribble(tenant);
}

/* Neither side may punch or reuse the file, whichever of them goes on first. */
TEST_F(evict, only_a_host_pools_spill_file_is_inherited)
{
	int go[2], status;
	pid_t child;

	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = MiB)));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	if (variant->node != BERTH_CPU(0)) {
		ASSERT_EQ(0, in_child(find_pool_gone, self));
		ASSERT_RESTORES(&self->weights);
		return;
	}
	ASSERT_EQ(0, in_child(free_and_restore, &self->weights));
	ASSERT_EQ(0, pipe(go));
	child = fork();
	if (!child)
		_exit(read(go[0], &status, 1) != 1 || restore_and_scribble(&self->weights));
	ASSERT_OK(tenant_free(&self->weights, 4));
	ASSERT_RESTORES(&self->weights);
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_DISK));
	ASSERT_EQ(1, write(go[1], "", 1));
	ASSERT_EQ(child, waitpid(child, &status, 0));
	ASSERT_EQ(0, status);
}

TEST_F(evict, a_child_gets_a_host_pools_backup_in_ram_and_no_other)
{
	ASSERT_OK(tenant_add(&self->weights, 2, 70000));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(variant->node == BERTH_CPU(0) ? 0 : ENODEV,
		  in_child(restore_and_scribble, &self->weights));
	ASSERT_RESTORES(&self->weights);
}

static int wait_for_job(void *job)
{
	return -berth_job_wait(job);
}

TEST_F(evict, a_fork_during_a_spill_disturbs_neither_side)
{
	struct berth_job *job;

	USE_BAD_DISK();
	ASSERT_OK(tenant_add_odd(&self->weights));
	self->disk->stall = true;
	ASSERT_OK(berth_pool_evict_start(self->pool, BERTH_TIER_DISK, &job));
	EXPECT_TRUE(bad_disk_faulted(self->disk));
	EXPECT_EQ(ENODEV, in_child(wait_for_job, job));
	EXPECT_EQ(ENODEV, in_child(restore_and_scribble, &self->weights));
	self->disk->stall = false;
	ASSERT_OK(berth_job_wait(job));
	ASSERT_RESTORES(&self->weights);
}

TEST_HARNESS_MAIN
