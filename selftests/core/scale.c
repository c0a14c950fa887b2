// SPDX-License-Identifier: MIT
/* What a warm pool, and a very full one, ask of the system. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "selftests/lib/harness.h"
#include "models/control.h"

#define MILLION 1000000

FIXTURE(scale)
{
	struct berth_pool *pool;
};

BACKEND_VARIANTS(scale);

FIXTURE_SETUP(scale)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->pool));
}

FIXTURE_TEARDOWN(scale)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

static const size_t pair_sizes[] = { 1, 256, 4 * KiB, 100000, MiB, 4 * MiB, 64 * MiB };

static int pairs(struct berth_pool *pool)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	int ret = 0;
	void *ptr;

	for (size_t i = 0; i < 100 * ARRAY_SIZE(pair_sizes) && !ret; i++)
		ret = berth_alloc(pool, pair_sizes[i % ARRAY_SIZE(pair_sizes)], 0, &ptr) ?:
			      berth_query(ptr, &info)					 ?:
			      berth_free(ptr);
	return ret;
}

static volatile sig_atomic_t system_calls;

static void count_system_call(int sig)
{
	system_calls++;
}

/* From now on this thread's system calls are counted and not made, save those that end it. */
static int trap_system_calls(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_rt_sigreturn, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, __NR_exit, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { ARRAY_SIZE(filter), filter };

	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ?:
		       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static struct {
	int result, by_pairs, in_all;
} trapped = { -1, -1, -1 };

static void *trapped_pairs(void *pool)
{
	if (pairs(pool) || trap_system_calls())
		return NULL;
	trapped.result = pairs(pool);
	trapped.by_pairs = system_calls;
	syscall(__NR_getppid);
	trapped.in_all = system_calls;
	/* Past the C library, whose own way out makes system calls. */
	syscall(__NR_exit, 0);
	return NULL;
}

TEST_F(scale, a_warm_pair_makes_no_system_call)
{
	const struct model_control *model = model_of(variant->node);
	uint64_t driver_calls;
	pthread_t thread;

	signal(SIGSYS, count_system_call);
	ASSERT_EQ(0, pthread_create(&thread, NULL, trapped_pairs, self->pool));
	ASSERT_EQ(0, pthread_join(thread, NULL));
	ASSERT_EQ(0, trapped.result);
	ASSERT_EQ(0, trapped.by_pairs);
	ASSERT_EQ(1, trapped.in_all);

	/* A model's calls never reach the kernel, so it counts them itself. */
	ASSERT_OK(pairs(self->pool));
	driver_calls = model ? model->calls() : pool_stats(self->pool).driver_calls;
	ASSERT_OK(pairs(self->pool));
	ASSERT_EQ(driver_calls, model ? model->calls() : pool_stats(self->pool).driver_calls);
}

static size_t count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t lines = 0;

	for (int c; (c = getc(maps)) != EOF;)
		lines += c == '\n';
	fclose(maps);
	return lines;
}

static size_t malloc_in_use(void)
{
	struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd;
}

TEST_F(scale, a_million_small_blocks_cost_few_mappings_and_little_metadata)
{
	size_t mappings = count_mappings(), metadata = malloc_in_use();
	void *ptr;

	for (int i = 0; i < MILLION; i++)
		ASSERT_OK(berth_alloc(self->pool, 256, 0, &ptr));
	ASSERT_EQ(MILLION, pool_stats(self->pool).live_blocks);
	ASSERT_LE(pool_stats(self->pool).held_bytes, 256 * MILLION + 16 * MiB);
	/* The kernel's default limit is 65,530. */
	ASSERT_LT(count_mappings(), mappings + 1000);
	ASSERT_LT(malloc_in_use(), metadata + 16 * MILLION);
	ASSERT_OK(berth_pool_validate(self->pool));
}

/* Blocks of ever larger sizes, each round leaving a small one in the way of the next. */
static int fragmenting_step(struct berth_pool *pool)
{
	void *large, *pinned[12];
	int ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(pinned) && !ret; i++)
		ret = berth_alloc(pool, (20 + 6 * i) * MiB, 0, &large)		       ?:
			      berth_alloc(pool, (14 + 6 * i) * MiB / 8, 0, &pinned[i]) ?:
			      berth_free(large);
	for (size_t i = 0; i < ARRAY_SIZE(pinned) && !ret; i++)
		ret = berth_free(pinned[i]);
	return ret;
}

TEST_F(scale, a_repeating_load_settles)
{
	uint64_t driver_calls;

	/* Long enough to use up what a pool will trade to keep its peak down. */
	for (int i = 0; i < 100; i++)
		ASSERT_OK(fragmenting_step(self->pool));
	driver_calls = pool_stats(self->pool).driver_calls;
	for (int i = 0; i < 10; i++)
		ASSERT_OK(fragmenting_step(self->pool));
	ASSERT_EQ(driver_calls, pool_stats(self->pool).driver_calls);
}

TEST_HARNESS_MAIN
