// SPDX-License-Identifier: MIT
/* A buffer lives while anything refers to it, in any process, and all draw on one quota. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "selftests/kfd-model/raw.h"
#include "selftests/lib/harness.h"

#define SIZE (4 * MiB)

static struct gpu *const gpu = raw.gpus;

FIXTURE(buffer)
{
	struct bo bo;
};

FIXTURE_SETUP(buffer)
{
	if (!model_kfd())
		SKIP(return, "not on the model");
	ASSERT_EQ(0, raw_open() ?: acquire(gpu));
	ASSERT_EQ(0, model_kfd()->held(0));
	ASSERT_EQ(0, bo_new(gpu, SIZE, VRAM | ALLOC(PUBLIC), &self->bo));
	ASSERT_EQ(0, model_kfd()->write(0, self->bo.addr + SIZE - 6, "bytes", 6));
}

FIXTURE_TEARDOWN(buffer)
{
}

static int release(const struct bo *bo)
{
	return bo_unmap(bo, gpu) ?: bo_free(bo);
}

static uint64_t available(void)
{
	struct kfd_ioctl_get_available_memory_args args = { .gpu_id = gpu->id };

	return kfd(AVAILABLE_MEMORY, &args) ? 1 : args.available;
}

TEST_F(buffer, goes_with_its_handle_and_comes_back_as_zeros)
{
	struct model_counts counts;
	char seen[6];

	model_kfd()->counts(&counts);
	EXPECT_TRUE(counts.buffers == 1 && counts.mappings == 1);
	ASSERT_EQ(0, release(&self->bo));
	model_kfd()->counts(&counts);
	EXPECT_TRUE(!counts.buffers && !counts.mappings);
	EXPECT_EQ(0, model_kfd()->held(0));
	ASSERT_EQ(0, bo_alloc_at(gpu, &self->bo, VRAM) ?: bo_map(&self->bo, gpu));
	ASSERT_EQ(0, model_kfd()->read(0, seen, self->bo.addr + SIZE - 6, 6));
	EXPECT_OK(bytes_check(seen, 6, 0));
}

TEST_F(buffer, lives_while_the_cpu_maps_any_of_it)
{
	char *view = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, gpu->render_fd, self->bo.offset);

	ASSERT_NE(MAP_FAILED, view);
	ASSERT_EQ(0, release(&self->bo));
	munmap(view, SIZE - 4096);
	EXPECT_EQ(SIZE, model_kfd()->held(0));
	EXPECT_STREQ("bytes", view + SIZE - 6);
	munmap(view + SIZE - 4096, 4096);
	EXPECT_EQ(0, model_kfd()->held(0));
}

TEST_F(buffer, lives_while_any_descriptor_is_open)
{
	int fd = bo_export(&self->bo), copy = dup(fd);

	ASSERT_EQ(0, release(&self->bo));
	close(fd);
	EXPECT_EQ(SIZE, model_kfd()->held(0));
	close(copy);
	EXPECT_EQ(0, model_kfd()->held(0));
}

TEST_F(buffer, lives_while_a_render_file_has_a_handle)
{
	struct drm_prime_handle prime = { .fd = bo_export(&self->bo) };
	int render = open_render(gpu);

	ASSERT_EQ(0, raw_ioctl(render, DRM_IOCTL_PRIME_FD_TO_HANDLE, &prime));
	close(prime.fd);
	ASSERT_EQ(0, release(&self->bo));
	EXPECT_EQ(SIZE, model_kfd()->held(0));
	close(render);
	EXPECT_EQ(0, model_kfd()->held(0));
}

/* Runs @job in a process that has a GPU context of its own, and then holds still until killed. */
static pid_t start_other(bool (*job)(int fd), int fd)
{
	pid_t child = fork();
	int status;

	if (!child) {
		if (raw_open() || acquire(gpu) || !job(fd))
			_exit(1);
		raise(SIGSTOP);
		_exit(0);
	}
	return waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status) ? child : -1;
}

static void kill_other(pid_t child)
{
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

static bool import_and_answer(int fd)
{
	char seen[6];
	struct bo bo;

	return !bo_import(gpu, fd, &bo) && !close(fd) && !bo_map(&bo, gpu) &&
	       !model_kfd()->read(0, seen, bo.addr + SIZE - 6, 6) && !strcmp(seen, "bytes") &&
	       !model_kfd()->write(0, bo.addr, "reply", 6);
}

TEST_F(buffer, is_shared_with_an_importer_and_dies_with_the_last_process)
{
	int fd = bo_export(&self->bo);
	pid_t importer = start_other(import_and_answer, fd);
	char seen[6];

	ASSERT_LT(0, importer);
	close(fd);
	EXPECT_EQ(0, model_kfd()->read(0, seen, self->bo.addr, 6));
	EXPECT_STREQ("reply", seen);
	EXPECT_EQ(0, release(&self->bo));
	EXPECT_EQ(SIZE, model_kfd()->held(0));
	kill_other(importer);
	EXPECT_EQ(0, model_kfd()->held(0));
}

static bool take_all(int unused)
{
	struct bo bo;

	return !bo_alloc(gpu, available(), VRAM, &bo);
}

TEST_F(buffer, cannot_be_had_while_another_process_holds_the_vram)
{
	uint64_t before = available();
	pid_t other = start_other(take_all, -1);
	struct bo bo;

	ASSERT_LT(0, other);
	EXPECT_EQ(0, available());
	EXPECT_EQ(-ENOMEM, bo_alloc(gpu, SIZE, VRAM, &bo));
	kill_other(other);
	EXPECT_EQ(before, available());
	EXPECT_EQ(0, bo_alloc(gpu, SIZE, VRAM, &bo));
}

/* The model gives a buffer's pages back by fallocate(), in the middle of its accounting. */
static bool die_while_freeing(int unused)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };
	struct bo bo;

	/* It stops, and so fails the test, unless it dies. */
	if (!bo_alloc(gpu, SIZE, VRAM, &bo) && !prctl(PR_SET_DUMPABLE, 0) &&
	    !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	    !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		bo_free(&bo);
	return true;
}

TEST_F(buffer, is_not_lost_when_its_process_is_killed_inside_the_driver)
{
	uint64_t before = available();

	ASSERT_EQ(-1, start_other(die_while_freeing, -1));
	EXPECT_EQ(SIZE, model_kfd()->held(0));
	EXPECT_EQ(before, available());
}

TEST_F(buffer, counts_as_2_mib_at_least_in_what_is_told_as_available)
{
	uint64_t before = available();
	struct bo bo;

	ASSERT_EQ(0, bo_alloc(gpu, 1, VRAM, &bo));
	EXPECT_EQ(before - 2 * MiB, available());
	EXPECT_EQ(SIZE + 4096, model_kfd()->held(0));
}

TEST_F(buffer, cannot_be_had_from_a_rival)
{
	struct bo bo;

	model_kfd()->rival(0, SIZE);
	EXPECT_EQ(-ENOMEM, bo_alloc(gpu, SIZE + 1, VRAM, &bo));
	EXPECT_EQ(0, bo_alloc(gpu, SIZE, VRAM, &bo));
	model_kfd()->rival(0, UINT64_MAX);
	EXPECT_EQ(0, bo_alloc(gpu, SIZE + 1, VRAM, &bo));
}

TEST_HARNESS_MAIN
