// SPDX-License-Identifier: MIT
/* The program's own pages, locked for GPUs. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/kfd/amd.h"

static char *map_pages(size_t size, int protection)
{
	char *pages = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		abort();
	return pages;
}

TEST_F(amd, a_lock_covers_whole_pages_at_the_cpus_address)
{
	const size_t page = getpagesize(), size = 3 * page;
	char *pages = map_pages(6 * page, PROT_READ | PROT_WRITE), *ptr = pages + page + 100;
	size_t covered = 0;
	void *device_ptr;

	ASSERT_OK(berth_host_lock(ptr, size, self->gpus, self->gpu_count, &device_ptr));
	EXPECT_EQ(ptr, device_ptr);
	for (size_t i = 0; i < spy_count(ALLOC); i++) {
		struct kfd_ioctl_alloc_memory_of_gpu_args alloc = spy_call(ALLOC, i).alloc;

		EXPECT_EQ(FLAG(USERPTR) | FLAG(COHERENT) | KFD_ALLOC_WRITABLE | FLAG(NO_SUBSTITUTE),
			  alloc.flags);
		EXPECT_EQ(alloc.mmap_offset, alloc.va_addr);
		EXPECT_EQ(0, alloc.va_addr % page);
		covered += alloc.size;
	}
	EXPECT_EQ(4 * page, covered);
	for (size_t i = 0; i < self->gpu_count; i++) {
		EXPECT_GPU(NONE, self->gpus[i], pages + page - 1);
		EXPECT_GPU(READ_WRITE, self->gpus[i], ptr);
		EXPECT_GPU(READ_WRITE, self->gpus[i], ptr + size - 1);
		EXPECT_GPU(NONE, self->gpus[i], pages + 5 * page);
	}
	ASSERT_OK(berth_host_unlock(ptr, size));
	EXPECT_GPU(NONE, AMD0, ptr);
	EXPECT_EQ(spy_count(ALLOC), spy_count(AMDKFD_IOC_FREE_MEMORY_OF_GPU));
}

/* The driver refuses a second mapping of an address, so overlaps must share. */
TEST_F(amd, overlapping_locks_outlive_each_other)
{
	char *pages = map_pages(3 * MiB, PROT_READ | PROT_WRITE), *later = pages + MiB + 1;

	ASSERT_OK(berth_host_lock(pages, 2 * MiB, self->gpus, 1, NULL));
	ASSERT_OK(berth_host_lock(later, MiB + 5, self->gpus, 1, NULL));
	ASSERT_OK(berth_host_lock(later, MiB + 5, self->gpus, 1, NULL));
	ASSERT_OK(berth_host_unlock(pages, 2 * MiB));
	ASSERT_OK(berth_host_unlock(later, MiB + 5));
	EXPECT_GPU(READ_WRITE, AMD0, later);
	EXPECT_GPU(READ_WRITE, AMD0, later + MiB + 4);
	ASSERT_OK(berth_host_unlock(later, MiB + 5));
	EXPECT_GPU(NONE, AMD0, pages);
	EXPECT_GPU(NONE, AMD0, later);
}

TEST_F(amd, the_engine_reads_and_writes_locked_pages_in_place)
{
	char *pages = map_pages(2 * MiB, PROT_READ | PROT_WRITE);
	char *block = NEW_BLOCK(MiB, .node = AMD0);

	ASSERT_OK(berth_host_lock(pages, 2 * MiB, self->gpus, 1, NULL));
	ASSERT_OK(pattern_write(pages + 1, MiB - 1, 1));
	spy_reset();
	ASSERT_OK(berth_copy(block, pages + 1, MiB - 1));
	ASSERT_OK(berth_copy(pages + MiB, block, MiB - 1));
	EXPECT_OK(pattern_check(pages + MiB, MiB - 1, 1));
	for (size_t i = 0; i < spy_count(ALLOC); i++)
		EXPECT_EQ(0, spy_call(ALLOC, i).alloc.flags & FLAG(USERPTR));
	ASSERT_OK(berth_host_unlock(pages, 2 * MiB));
}

TEST_F(amd, read_only_pages_are_refused)
{
	char *pages = map_pages(MiB, PROT_READ);

	ASSERT_FAILS(-EPERM, berth_host_lock(pages, MiB, self->gpus, 1, NULL), "is read-only");
	EXPECT_GPU(NONE, AMD0, pages);
}

/* That is how ROCr and HIP lock memory where the driver has SVM. */
TEST_F(amd, pages_that_another_runtime_registered_are_refused)
{
	struct kfd_ioctl_svm_args *args = alloca(sizeof(*args) + sizeof(args->attrs[0]));
	char *pages = map_pages(MiB, PROT_READ | PROT_WRITE);

	ASSERT_OK(node_usable(AMD0));
	*args = (struct kfd_ioctl_svm_args){ (uintptr_t)pages, MiB, KFD_IOCTL_SVM_OP_SET_ATTR, 1 };
	args->attrs[0].type = KFD_IOCTL_SVM_ATTR_ACCESS;
	args->attrs[0].value = node_info(self, AMD0).driver_id;
	if (spy_ask(AMDKFD_IOC_SVM + (sizeof(args->attrs[0]) << _IOC_SIZESHIFT), args))
		SKIP(return, "the driver has no SVM");
	ASSERT_FAILS(-EADDRINUSE, berth_host_lock(pages, MiB, self->gpus, 1, NULL), "HIP or ROCr");
}

static int busy_with_pages(int fd, unsigned long request, void *args)
{
	return -EAGAIN;
}

TEST_F(amd, pages_that_moved_meanwhile_are_collected_again)
{
	char *pages = map_pages(MiB, PROT_READ | PROT_WRITE);

	spy_intercept(ALLOC, 1, busy_with_pages);
	ASSERT_OK(berth_host_lock(pages, MiB, self->gpus, 1, NULL));
	EXPECT_EQ(2, spy_count(ALLOC));
	ASSERT_OK(berth_host_unlock(pages, MiB));
}

static bool child_faults(void *ptr)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(cpu_faults(ptr, false));
	return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status);
}

/* Sharing registered pages with a child pauses all queues, but the caller's own are not ours. */
TEST_F(amd, a_child_gets_locked_pages_but_not_a_pools)
{
	char *block = NEW_BLOCK(2 * MiB, .node = self->cpu, .flags = BERTH_POOL_DEDICATED);
	char *pages = map_pages(MiB, PROT_READ | PROT_WRITE);

	ASSERT_OK(berth_host_lock(pages, MiB, self->gpus, 1, NULL));
	EXPECT_FALSE(child_faults(pages));
	ASSERT_OK(berth_host_unlock(pages, MiB));

	ASSERT_OK(berth_make_resident(block, self->gpus, 1, BERTH_ACCESS_READ_WRITE));
	EXPECT_TRUE(child_faults(block));
	ASSERT_OK(berth_make_unresident(block, self->gpus, 1));
	EXPECT_FALSE(child_faults(block));
}

TEST_F(amd, a_coarse_lock_leaves_shared_pages_fine_grained)
{
	size_t page = getpagesize();
	char *pages =
		mmap(NULL, 5 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	spy_reset();
	ASSERT_OK(berth_host_lock_coarse(pages + 100, 4 * page, self->gpus, 1, NULL));
	ASSERT_EQ(3, spy_count(ALLOC));
	for (size_t i = 0; i < 3; i++) {
		struct kfd_ioctl_alloc_memory_of_gpu_args alloc = spy_call(ALLOC, i).alloc;

		EXPECT_EQ(alloc.size == page, !!(alloc.flags & FLAG(COHERENT)));
	}
	EXPECT_GPU(READ_WRITE, AMD0, pages + 2 * page);
	ASSERT_FAILS(-EBUSY, berth_host_lock(pages + page, 1, self->gpus, 1, NULL), "coarse");
	ASSERT_OK(berth_host_lock(pages, 100, self->gpus, 1, NULL));
	ASSERT_OK(berth_host_unlock(pages + 100, 4 * page));
	ASSERT_OK(berth_host_lock(pages + page, 1, self->gpus, 1, NULL));
	ASSERT_OK(berth_host_unlock(pages + page, 1));
	ASSERT_OK(berth_host_unlock(pages, 100));
	munmap(pages, 5 * page);
}

TEST_HARNESS_MAIN
