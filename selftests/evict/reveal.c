// SPDX-License-Identifier: MIT
/* A read by the CPU during a restore faults, or gives the saved bytes. */
#include <poll.h>
#include <sys/syscall.h>

#include "selftests/lib/harness.h"

#define SIZE (8 * MiB)
#define BYTE 0x5a
#define RESTORES 4

FIXTURE(reveal)
{
	struct berth_pool *pool;
	int pipe[2];
};

BACKEND_VARIANTS(reveal);

FIXTURE_SETUP(reveal)
{
	REQUIRE_NODE(variant->node);
	ASSERT_EQ(0, pipe(self->pipe));
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
}

FIXTURE_TEARDOWN(reveal)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

/* The byte at @ptr, or -1 if reading it faults. The kernel reads it, out of a sanitizer's sight. */
static int peek(const int *pipe, const char *ptr)
{
	unsigned char byte;

	return syscall(SYS_write, pipe[1], ptr, 1) == 1 && read(pipe[0], &byte, 1) == 1 ? byte : -1;
}

TEST_F(reveal, the_cpu_never_sees_a_chunk_that_is_half_filled)
{
	BERTH_OPTS(berth_pool_info, info);
	int cpu = BERTH_CPU(0), wrong = 0;
	char *block;

	ASSERT_OK(berth_pool_info(self->pool, &info));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, (void **)&block));
	ASSERT_OK(pattern_write(block, SIZE, 1));
	ASSERT_OK(berth_copy(block + SIZE - 1, &(char){ BYTE }, 1));
	if (info.caps & BERTH_CAP_CPU_RESIDENT) {
		ASSERT_OK(berth_make_resident(block, &cpu, 1, BERTH_ACCESS_READ_WRITE));
	} else if (peek(self->pipe, block) >= 0) {
		SKIP(return, "this driver opens device memory to the CPU as it maps it");
	}
	for (int i = 0; i < RESTORES; i++) {
		struct pollfd ended = { .events = POLLIN };
		struct berth_job *job;

		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		ASSERT_OK(berth_pool_restore_start(self->pool, &job));
		for (ended.fd = berth_job_fd(job); !poll(&ended, 1, 0); usleep(50)) {
			int byte = peek(self->pipe, block + SIZE - 1);

			wrong += byte >= 0 && byte != BYTE;
		}
		ASSERT_OK(berth_job_wait(job));
	}
	ASSERT_EQ(0, wrong);
	ASSERT_EQ(info.caps & BERTH_CAP_CPU_RESIDENT ? BYTE : -1,
		  peek(self->pipe, block + SIZE - 1));
}

TEST_HARNESS_MAIN
