// SPDX-License-Identifier: MIT
/* Each feature works if the driver's version has it, and otherwise names the kernel to get. */
#include <sys/utsname.h>

#include "selftests/kfd/amd.h"

#define EXPECT_NEEDS(needed, kernel, call)                                      \
	do {                                                                    \
		if (self->minor >= (needed))                                    \
			ASSERT_OK(call);                                        \
		if (self->minor < (needed))                                     \
			ASSERT_FAILS(-EOPNOTSUPP, call, "needs Linux " kernel); \
	} while (0)

static int try_buffer(enum berth_memory memory)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts), .node = AMD0, .memory = memory };
	struct berth_buffer *buffer;
	int ret = berth_buffer_create(&opts, 2 * MiB, &buffer);

	return ret ? ret : berth_buffer_release(buffer);
}

TEST_F(amd, the_main_job_needs_only_linux_6_1)
{
	char *block = NEW_BLOCK(3 * MiB, .node = AMD0);
	char *host = NEW_BLOCK(3 * MiB, .node = self->cpu);

	ASSERT_OK(berth_make_resident(host, self->gpus, self->gpu_count, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(pattern_write(host, 3 * MiB, 1));
	ASSERT_OK(berth_copy(block, host, 3 * MiB));
	ASSERT_OK(berth_pool_evict(self->pools[0], BERTH_TIER_HOST));
	EXPECT_GPU(NONE, AMD0, block);
	ASSERT_OK(berth_pool_restore(self->pools[0]));
	EXPECT_GPU(READ_WRITE, AMD0, block);
	EXPECT_OK(pattern_check(block, 3 * MiB, 1));
}

TEST_F(amd, sharing)
{
	struct berth_buffer *buffer;

	for (int memory = BERTH_MEMORY_DEVICE; memory <= BERTH_MEMORY_HOST; memory++)
		EXPECT_NEEDS(KFD_MINOR_EXPORT, "6.4",
			     try_pool(OPTS(.node = AMD0, .memory = memory,
					   .flags = BERTH_POOL_EXPORTABLE)));
	if (self->minor < KFD_MINOR_EXPORT)
		ASSERT_FAILS(-EOPNOTSUPP, berth_buffer_import(AMD0, 0, MiB, &buffer), "Linux 6.4");
}

TEST_F(amd, explicit_virtual_memory)
{
	EXPECT_NEEDS(KFD_MINOR_GEM_VA, "6.9", try_buffer(BERTH_MEMORY_DEVICE));
}

TEST_F(amd, contiguous_memory)
{
	const struct berth_pool_opts *opts = OPTS(.node = AMD0, .flags = BERTH_POOL_CONTIGUOUS);

	if (node_info(self, AMD0).flags & BERTH_NODE_APU)
		ASSERT_FAILS(-EOPNOTSUPP, try_pool(opts), "an APU's memory");
	else
		EXPECT_NEEDS(KFD_MINOR_CONTIGUOUS, "6.11", try_pool(opts));
}

TEST_F(amd, extended_fine_grain)
{
	const struct berth_pool_opts *opts = OPTS(.node = AMD0, .grain = BERTH_GRAIN_EXTENDED_FINE);
	unsigned int needed = KFD_MINOR_EXT_COHERENT;
	struct utsname kernel;

	/* Two kernels report that version without the flag. */
	ASSERT_EQ(0, uname(&kernel));
	needed += strverscmp(kernel.release, "6.7") < 0;
	if (!strncmp(node_info(self, AMD0).target, "gfx120", strlen("gfx120")))
		ASSERT_FAILS(-EOPNOTSUPP, try_pool(opts), "gfx120x");
	else
		EXPECT_NEEDS(needed, "6.7", try_pool(opts));
}

TEST_F(amd, capabilities_follow_the_version)
{
	struct berth_pool_info info = { .sz = sizeof(info) };

	NEW_BLOCK(1, .node = AMD0);
	ASSERT_OK(berth_pool_info(LAST_POOL, &info));
	EXPECT_EQ(0, info.caps & BERTH_CAP_EXPORT);
	EXPECT_EQ(self->minor >= KFD_MINOR_GEM_VA, !!(info.caps & BERTH_CAP_VM));
	EXPECT_EQ(0, info.caps & BERTH_CAP_READ_ONLY);
	EXPECT_NE(0, info.caps & BERTH_CAP_EVICT);
}

static int from_the_future(int fd, unsigned long request, void *args)
{
	*(struct kfd_ioctl_get_version_args *)args = (struct kfd_ioctl_get_version_args){ 2, 0 };
	return 0;
}

TEST_F(amd, another_major_version_is_refused)
{
	spy_intercept(AMDKFD_IOC_GET_VERSION, 1, from_the_future);
	ASSERT_FAILS(-EOPNOTSUPP, node_usable(AMD0), "update Berth");
}

TEST_HARNESS_MAIN
