// SPDX-License-Identifier: MIT
/* The failures that a test can ask the model for. */
#include "selftests/kfd-model/raw.h"
#include "selftests/lib/harness.h"

#define GPUS 4

static struct gpu *const gpu = raw.gpus;

FIXTURE(asked)
{
	struct bo bo;
	uint32_t ids[GPUS];
	struct kfd_ioctl_map_memory_to_gpu_args map;
};

FIXTURE_SETUP(asked)
{
	if (!model_kfd())
		SKIP(return, "not on the model");
	ASSERT_EQ(0, raw_open());
	for (int i = 0; i < GPUS; i++) {
		ASSERT_EQ(0, acquire(&raw.gpus[i]));
		self->ids[i] = raw.gpus[i].id;
	}
	ASSERT_EQ(0, bo_alloc(gpu, 4096, VRAM, &self->bo));
	self->map = (struct kfd_ioctl_map_memory_to_gpu_args){ self->bo.handle,
							       (uintptr_t)self->ids, GPUS };
}

FIXTURE_TEARDOWN(asked)
{
}

/* A bit for each GPU that maps @bo. */
static int mapped_on(const struct bo *bo)
{
	int mask = 0;
	char byte;

	for (int i = 0; i < GPUS; i++)
		mask |= !model_kfd()->read(i, &byte, bo->addr, 1) << i;
	return mask;
}

TEST_F(asked, the_nth_call_fails_once)
{
	uint64_t before = model_kfd()->calls_named("ALLOC_MEMORY_OF_GPU");
	struct bo bo;

	model_kfd()->fail(2, false);
	EXPECT_EQ(0, bo_alloc(gpu, 4096, VRAM, &bo));
	EXPECT_EQ(-ENOMEM, bo_alloc(gpu, 4096, VRAM, &bo));
	EXPECT_EQ(0, bo_alloc(gpu, 4096, VRAM, &bo));
	EXPECT_EQ(1, model_kfd()->failed());
	EXPECT_EQ(before + 3, model_kfd()->calls_named("ALLOC_MEMORY_OF_GPU"));
	EXPECT_EQ(3 * 4096, model_kfd()->held(0));
}

TEST_F(asked, all_calls_fail_from_the_nth_with_a_chosen_errno)
{
	ASSERT_EQ(0, model_kfd()->set("fail-errno", "5"));
	model_kfd()->fail(1, true);
	EXPECT_EQ(-EIO, bo_free(&self->bo));
	EXPECT_EQ(-EIO, bo_free(&self->bo));
	model_kfd()->fail(0, false);
	EXPECT_EQ(0, bo_free(&self->bo));
	EXPECT_EQ(2, model_kfd()->failed());
}

TEST_F(asked, a_failed_map_gets_halfway)
{
	model_kfd()->fail(1, false);
	EXPECT_EQ(-ENOMEM, kfd(MAP_MEMORY_TO_GPU, &self->map));
	EXPECT_EQ(2, self->map.n_success);
	EXPECT_EQ(0x3, mapped_on(&self->bo));
	EXPECT_EQ(0, kfd(MAP_MEMORY_TO_GPU, &self->map));
	EXPECT_EQ(0xf, mapped_on(&self->bo));
}

TEST_F(asked, map_and_unmap_stop_at_a_chosen_gpu)
{
	ASSERT_EQ(0, model_kfd()->set("map-fails-on", "3"));
	ASSERT_EQ(0, model_kfd()->set("unmap-fails-on", "1-2"));
	EXPECT_EQ(-ENOMEM, kfd(MAP_MEMORY_TO_GPU, &self->map));
	EXPECT_EQ(0x7, mapped_on(&self->bo));
	self->map.n_success = 0;
	EXPECT_EQ(-ENOMEM, kfd(UNMAP_MEMORY_FROM_GPU, &self->map));
	EXPECT_EQ(1, self->map.n_success);
	EXPECT_EQ(0x6, mapped_on(&self->bo));
}

TEST_F(asked, interrupted_calls_get_through_when_repeated)
{
	struct bo bo;

	ASSERT_EQ(0, model_kfd()->set("eintr", "1"));
	EXPECT_EQ(-EINTR, bo_alloc(gpu, 4096, VRAM, &bo));
	EXPECT_EQ(0, bo_alloc(gpu, 4096, VRAM, &bo));
	/* The last comes with all the work done. */
	for (int done = 1; done <= GPUS; done++) {
		EXPECT_EQ(-EINTR, kfd(MAP_MEMORY_TO_GPU, &self->map));
		EXPECT_EQ(done, self->map.n_success);
	}
	EXPECT_EQ(0, kfd(MAP_MEMORY_TO_GPU, &self->map));
	EXPECT_EQ(0xf, mapped_on(&self->bo));
}

TEST_F(asked, host_quotas_follow_the_ram)
{
	struct kfd_ioctl_get_available_memory_args left = { .gpu_id = gpu->id };
	bool apu = gpu->target == 90402;
	struct bo bo;

	/* Half of it for GTT, and a little under half for all of it. */
	ASSERT_EQ(0, bo_free(&self->bo) ?: model_kfd()->set("ram", "64M"));
	EXPECT_EQ(-ENOMEM, bo_alloc(gpu, 32 * MiB, GTT, &bo));
	EXPECT_EQ(0, bo_alloc(gpu, 30 * MiB, GTT, &bo));
	EXPECT_EQ(-ENOMEM, bo_alloc(gpu, 2 * MiB, USERPTR, &bo));
	ASSERT_EQ(0, kfd(AVAILABLE_MEMORY, &left));
	EXPECT_EQ(apu, left.available == 3 * MiB / 2);
	EXPECT_EQ(apu ? -ENOMEM : 0, bo_alloc(gpu, 2 * MiB, VRAM, &bo));
}

TEST_F(asked, device_files_are_denied)
{
	ASSERT_EQ(0, model_kfd()->set("no-render-node", "1"));
	EXPECT_EQ(-ENOENT, open_render(&raw.gpus[1]));
	ASSERT_EQ(0, model_kfd()->set("no_render_access", "1"));
	EXPECT_EQ(-EACCES, open_render(gpu));
	ASSERT_EQ(0, model_kfd()->set("no-kfd-access", "1"));
	EXPECT_EQ(-EACCES, raw_open());
	EXPECT_EQ(-ENOENT, model_kfd()->set("no_such_quirk", "1"));
}

TEST(a_cgroup_hides_a_gpu)
{
	struct kfd_ioctl_get_process_apertures_new_args apertures = { 0 };
	struct gpu hidden;
	int all, status;

	if (!model_kfd())
		SKIP(return, "not on the model");
	ASSERT_EQ(0, raw_open());
	hidden = raw.gpus[1];
	all = raw.gpu_count;
	ASSERT_EQ(0, model_kfd()->set("hidden", "1"));
	EXPECT_REFUSED(EPERM, "devcgroup_inode_permission", open_render(&hidden));
	/* The driver asks the cgroup when a process first opens it. */
	if (!fork())
		_exit(raw_open() || kfd(GET_PROCESS_APERTURES_NEW, &apertures) ||
		      raw.gpu_count != all - 1 || apertures.num_of_nodes != all - 1);
	ASSERT_LT(0, wait(&status));
	EXPECT_EQ(0, status);
}

TEST_HARNESS_MAIN
