// SPDX-License-Identifier: MIT
/* After 99% of a churned host pool is freed, a trim leaves about as much RAM as glibc's would. */
#include <malloc.h>
#include <math.h>
#include <sys/prctl.h>

#include "selftests/lib/harness.h"

#define BLOCKS_MAX 100000

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

FIXTURE(trimmed){};

FIXTURE_VARIANT(trimmed)
{
	size_t count, least, most;
};

/* Each has about 100 MiB live, in sizes that are log-uniform. */
FIXTURE_VARIANT_ADD(trimmed, small){ BLOCKS_MAX, 64, 4 * KiB };
FIXTURE_VARIANT_ADD(trimmed, medium){ 10000, 256, 64 * KiB };
FIXTURE_VARIANT_ADD(trimmed, large){ 1000, 256, MiB };

FIXTURE_SETUP(trimmed)
{
}

FIXTURE_TEARDOWN(trimmed)
{
}

/* The process's anonymous memory, which leaves out the pages of code that a run brings in. */
static long resident_kib(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	char line[128];
	long kib = -1;

	while (file && fgets(line, sizeof(line), file))
		if (!strncmp(line, "Anonymous:", strlen("Anonymous:")))
			kib = strtol(line + strlen("Anonymous:"), NULL, 10);
	if (file)
		fclose(file);
	return kib;
}

/* Replaces *@block by one of @size, which may be 0. Without a @pool it uses glibc. */
static int replace(struct berth_pool *pool, void **block, size_t size)
{
	int ret;

	if (pool) {
		ret = berth_free(*block) ?: berth_alloc(pool, size, 0, block);
	} else {
		free(*block);
		*block = size ? malloc(size) : NULL;
		ret = size && !*block ? -ENOMEM : 0;
	}
	if (!ret && size)
		memset(*block, 1, size);
	return ret;
}

/* The KiB that are left resident, or an errno. */
static long left_after_trim(const FIXTURE_VARIANT(trimmed) * load, struct berth_pool *pool)
{
	static void *blocks[BLOCKS_MAX];
	double span = (double)load->most / (double)load->least;
	size_t count = load->count;
	uint64_t random = 1;
	long before;
	int ret = 0;

	memset(blocks, 0, sizeof(blocks));
	before = resident_kib();
	for (size_t i = 0; count && i < 3 * count && !ret; i++) {
		size_t index = i < count ? i : next_random(&random) % count;
		double share = (double)(next_random(&random) % 1000) / 1000;

		ret = replace(pool, &blocks[index], (double)load->least * pow(span, share));
	}
	for (size_t i = 0; i < count && !ret; i++)
		ret = i % 100 ? replace(pool, &blocks[i], 0) : 0;
	/* The kernel might otherwise fill a huge page up again before it is counted. */
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	if (pool)
		ret = ret ?: berth_pool_trim(pool);
	else
		malloc_trim(0);
	return ret ?: resident_kib() - before;
}

TEST_F(trimmed, at_most_twice_what_glibc_keeps)
{
	struct berth_pool *pool;
	long ours, theirs;

	if (SANITIZED)
		SKIP(return, "a sanitizer has replaced glibc's malloc()");
	ASSERT_OK(berth_pool_create(NULL, &pool));
	ours = left_after_trim(variant, pool);
	theirs = left_after_trim(variant, NULL);
	TH_LOG("Berth keeps %ld KiB, and glibc %ld KiB", ours, theirs);
	ASSERT_LT(0, ours);
	ASSERT_LE(ours, 2 * theirs);
}

TEST_HARNESS_MAIN
