// SPDX-License-Identifier: MIT
/* dma-bufs, and the reservations that are built on them. */
#include <amdgpu_drm.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/kfd/amd.h"

#define GEM_VA DRM_IOCTL_AMDGPU_GEM_VA
#define SIZE (2 * MiB)

#define BUFFER_OPTS(...) \
	(&(struct berth_buffer_opts){ .sz = sizeof(struct berth_buffer_opts), __VA_ARGS__ })

TEST_F(amd, an_export_is_the_drivers_dma_buf)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct kfd_ioctl_get_dmabuf_info_args info = { 0 };
	void *block;

	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	NEW_BLOCK(100000, .node = AMD0, .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED);
	ASSERT_OK(berth_alloc(LAST_POOL, 100000, 0, &block));
	ASSERT_OK(berth_export(block, &share));
	EXPECT_EQ((uintptr_t)block - spy_call(ALLOC, 0).alloc.va_addr, share.offset);
	EXPECT_EQ(FD_CLOEXEC, fcntl(share.fd, F_GETFD));
	info.dmabuf_fd = share.fd;
	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_GET_DMABUF_INFO, &info));
	EXPECT_EQ(share.buffer_size, info.size);
	EXPECT_EQ(node_info(self, AMD0).driver_id, info.gpu_id);
	close(share.fd);
}

TEST_F(amd, pools_and_imports_do_without_gem_va)
{
	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	for (int memory = BERTH_MEMORY_DEVICE; memory <= BERTH_MEMORY_HOST; memory++) {
		char *block = NEW_BLOCK(SIZE, .node = AMD0, .memory = memory,
					.flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED);
		struct berth_share share = { .sz = sizeof(share) };
		void *imported;

		ASSERT_OK(pattern_write(block, SIZE, memory));
		ASSERT_OK(berth_export(block, &share));
		ASSERT_OK(berth_import(&share, AMD0, &imported));
		close(share.fd);
		ASSERT_OK(berth_free(block));
		EXPECT_OK(pattern_check(imported, SIZE, memory));
		EXPECT_GPU(READ_WRITE, AMD0, imported);
		ASSERT_OK(berth_unimport(imported));
		EXPECT_GPU(NONE, AMD0, imported);
	}
	EXPECT_EQ(0, spy_count(GEM_VA));
}

TEST_F(amd, another_gpu_imports_what_it_has_a_path_to)
{
	int last = self->gpus[self->gpu_count - 1];

	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	REQUIRE_TWO_GPUS();
	for (int memory = BERTH_MEMORY_DEVICE; memory <= BERTH_MEMORY_HOST; memory++) {
		char *block = NEW_BLOCK(SIZE, .node = AMD0, .memory = memory,
					.flags = BERTH_POOL_EXPORTABLE);
		struct berth_share share = { .sz = sizeof(share) };
		void *imported;

		ASSERT_OK(berth_export(block, &share));
		if (memory == BERTH_MEMORY_DEVICE && !link_info(self, last, AMD0, 0).reach) {
			ASSERT_FAILS(-EOPNOTSUPP, berth_import(&share, last, &imported), "no path");
		} else {
			ASSERT_OK(berth_import(&share, last, &imported));
			EXPECT_GPU(READ_WRITE, last, imported);
			EXPECT_GPU(NONE, AMD0, imported);
			ASSERT_OK(pattern_write(imported, SIZE, memory));
			EXPECT_OK(pattern_check(block, SIZE, memory));
			ASSERT_OK(berth_unimport(imported));
		}
		close(share.fd);
	}
}

/* As a worker that is given one GPU does. It has the exporter's descriptors. */
static int import_in_worker(int fd)
{
	struct berth_share share = { sizeof(share), fd, .size = SIZE, .buffer_size = SIZE };
	void *imported;
	int ret = berth_import(&share, AMD0, &imported);

	if (ret)
		return -ret;
	ret = pattern_write(imported, SIZE, 1);
	return berth_unimport(imported) || ret ? EIO : 0;
}

static __attribute__((constructor)) void run_worker(void)
{
	const char *fd = getenv("WORKER_FD");

	if (fd)
		_exit(import_in_worker(atoi(fd)));
}

TEST_F(amd, a_process_that_does_not_see_the_exporting_gpu_imports_too)
{
	struct berth_share share = { .sz = sizeof(share) };
	char *block, number[16];
	int status, expected;
	pid_t child;

	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	REQUIRE_TWO_GPUS();
	REQUIRE_UNFILTERED();
	block = NEW_BLOCK(SIZE, .node = AMD0,
			  .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED);
	ASSERT_OK(berth_export(block, &share));
	child = fork();
	if (!child) {
		snprintf(number, sizeof(number), "%d", dup(share.fd));
		setenv("WORKER_FD", number, 1);
		setenv("ROCR_VISIBLE_DEVICES", "1", 1);
		execl("/proc/self/exe", "worker", NULL);
		_exit(errno);
	}
	close(share.fd);
	ASSERT_EQ(child, waitpid(child, &status, 0));
	expected = self->minor >= KFD_MINOR_GEM_VA && link_info(self, AMD1, AMD0, 0).reach ?
			   0 :
			   EOPNOTSUPP;
	EXPECT_EQ(W_EXITCODE(expected, 0), status);
	if (!expected)
		EXPECT_OK(pattern_check(block, SIZE, 1));
}

TEST_F(amd, only_a_dma_buf_of_the_right_size_is_imported)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct berth_buffer *buffer;
	int fd = open("/dev/null", O_RDWR);

	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	ASSERT_FAILS(-EINVAL, berth_buffer_import(AMD0, fd, SIZE, &buffer), "not a dma-buf");
	close(fd);
	ASSERT_OK(berth_export(NEW_BLOCK(SIZE, .node = AMD0, .flags = BERTH_POOL_EXPORTABLE),
			       &share));
	ASSERT_FAILS(-EINVAL, berth_buffer_import(AMD0, share.fd, 2 * share.buffer_size, &buffer),
		     "pass its size");
	close(share.fd);
}

TEST_F(amd, a_reservation_has_rights_for_each_gpu)
{
	int last = self->gpus[self->gpu_count - 1];
	struct berth_buffer *buffer;
	char *range, *tail;

	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_OK(berth_buffer_create(BUFFER_OPTS(.node = AMD0, .memory = BERTH_MEMORY_HOST,
						  .flags = BERTH_POOL_EXPORTABLE),
				      2 * SIZE, &buffer));
	ASSERT_OK(berth_vm_reserve(AMD0, 3 * SIZE, 0, NULL, (void **)&range));
	tail = range + 2 * SIZE;
	ASSERT_OK(berth_vm_map(range, 2 * SIZE, buffer, 0));
	ASSERT_OK(berth_vm_map(tail, SIZE, buffer, SIZE));
	ASSERT_OK(berth_buffer_release(buffer));
	EXPECT_GPU(NONE, AMD0, range);

	ASSERT_OK(berth_vm_set_access(range, 3 * SIZE, self->gpus, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(berth_vm_set_access(tail, SIZE, &last, 1, BERTH_ACCESS_READ));
	ASSERT_OK(berth_vm_set_access(tail, SIZE, &self->cpu, 1, BERTH_ACCESS_READ));
	EXPECT_GPU(READ_WRITE, AMD0, range);
	EXPECT_GPU(READ, last, tail);
	ASSERT_OK(berth_fill(range + SIZE, 5, SIZE));
	EXPECT_EQ(5, *tail);
	EXPECT_TRUE(cpu_faults(tail, true));

	ASSERT_OK(berth_vm_unmap(range, 3 * SIZE));
	EXPECT_GPU(NONE, last, tail);
	ASSERT_OK(berth_vm_free(range, 3 * SIZE));
}

TEST_F(amd, a_read_only_import_is_enforced_or_refused)
{
	struct berth_share share = { .sz = sizeof(share) };
	void *imported;

	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	ASSERT_OK(berth_export(NEW_BLOCK(SIZE, .node = AMD0,
					 .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED),
			       &share));
	ASSERT_OK(berth_import(&share, AMD0, &imported));
	close(share.fd);
	if (self->minor < KFD_MINOR_GEM_VA) {
		ASSERT_FAILS(-EOPNOTSUPP,
			     berth_vm_set_access(imported, SIZE, self->gpus, 1, BERTH_ACCESS_READ),
			     "Linux 6.9");
	} else {
		ASSERT_OK(berth_vm_set_access(imported, SIZE, self->gpus, 1, BERTH_ACCESS_READ));
		EXPECT_GPU(READ, AMD0, imported);
		ASSERT_OK(berth_vm_set_access(imported, SIZE, self->gpus, 1,
					      BERTH_ACCESS_READ_WRITE));
	}
	EXPECT_GPU(READ_WRITE, AMD0, imported);
	ASSERT_OK(berth_unimport(imported));
}

/* A leftover CPU mapping or descriptor would keep the memory from everyone else. */
TEST_F(amd, eviction_leaves_nothing_that_holds_the_memory)
{
	struct berth_share share = { .sz = sizeof(share) };
	char *block;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	block = NEW_BLOCK(SIZE, .node = AMD0, .flags = BERTH_POOL_EXPORTABLE);
	if (node_info(self, AMD0).flags & BERTH_NODE_LARGE_BAR)
		ASSERT_OK(berth_make_resident(block, &self->cpu, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(berth_export(block, &share));
	close(share.fd);
	ASSERT_OK(berth_unexport(block));
	EXPECT_GE(self->model->held(0), SIZE);
	ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_DISCARD));
	EXPECT_EQ(0, self->model->held(0));
}

TEST_HARNESS_MAIN
