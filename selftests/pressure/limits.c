// SPDX-License-Identifier: MIT
/* At a limit of the process, Berth gives back what is idle and leaves the program room. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "selftests/lib/harness.h"

#define NR_POOLS 10000

/* Lets the process have @bytes of addresses beyond those that it has now. */
static int allow_addresses(size_t bytes)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[64] = "";
	struct rlimit limit;

	if (!file)
		return -1;
	bytes += fgets(text, sizeof(text), file) ? strtoul(text, NULL, 10) * getpagesize() : 0;
	fclose(file);
	getrlimit(RLIMIT_AS, &limit);
	limit.rlim_cur = bytes;
	return setrlimit(RLIMIT_AS, &limit);
}

static bool can_map(size_t size)
{
	void *addr = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return addr != MAP_FAILED && !munmap(addr, size);
}

TEST(small_pools_take_few_addresses)
{
	struct berth_pool *pool;
	void *block;

	ASSERT_EQ(0, allow_addresses(8 * GiB));
	for (int i = 0; i < 100; i++)
		ASSERT_OK(berth_pool_create(NULL, &pool) ?: berth_alloc(pool, 4096, 0, &block));
	ASSERT_TRUE(can_map(7 * GiB));
}

TEST(ten_thousand_pools_fit)
{
	struct berth_pool *pool;
	void *block;

	for (int i = 0; i < NR_POOLS; i++)
		ASSERT_OK(berth_pool_create(NULL, &pool) ?: berth_alloc(pool, 64 * KiB, 0, &block));
	ASSERT_TRUE(can_map(64 * GiB));
}

TEST(idle_addresses_of_other_pools_come_back)
{
	struct berth_pool *idle, *needy;
	void *block;

	ASSERT_EQ(0, allow_addresses(GiB));
	ASSERT_OK(berth_pool_create(NULL, &idle) ?: berth_pool_create(NULL, &needy));
	ASSERT_OK(berth_alloc(idle, 700 * MiB, 0, &block) ?: berth_free(block));
	ASSERT_OK(berth_alloc(needy, 700 * MiB, 0, &block));
	ASSERT_FAILS(-ENOMEM, berth_alloc(idle, 700 * MiB, 0, &block), "ulimit -v");
}

static void *nothing(void *data)
{
	return data;
}

/* The blocks all fit where vm.max_map_count has been raised. */
TEST(the_program_keeps_some_mappings)
{
	BERTH_OPTS(berth_pool_opts, opts, .flags = BERTH_POOL_DEDICATED);
	struct berth_pool *pool;
	pthread_t thread;
	void *block;
	int ret = 0;

	ASSERT_OK(berth_pool_create(&opts, &pool));
	for (int i = 0; i < 40000 && !ret; i++)
		ret = berth_alloc(pool, 4096, 0, &block);
	if (ret)
		ASSERT_FAILS(-ENOMEM, ret, "left to the program");
	ASSERT_EQ(0, pthread_create(&thread, NULL, nothing, NULL));
	ASSERT_EQ(0, pthread_join(thread, NULL));
}

TEST(the_program_keeps_some_descriptors_and_idle_ones_come_back)
{
	BERTH_OPTS(berth_pool_opts, opts, .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED);
	struct berth_pool *first, *second;
	void *block, *other;
	int ret, fd;

	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	ASSERT_OK(berth_pool_create(&opts, &first) ?: berth_pool_create(&opts, &second));
	while (!(ret = berth_alloc(first, 16 * MiB, 0, &block)))
		;
	ASSERT_FAILS(-EMFILE, ret, "ulimit -n");
	fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	ASSERT_LE(0, fd);
	close(fd);
	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_alloc(second, 16 * MiB, 0, &other));
}

/* Starts a trace into the file of @fd, and closes that. */
static int trace_into(int fd, struct berth_pool **pool)
{
	char path[32];
	int ret;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("BERTH_TRACE", path, 1);
	ret = berth_pool_create(NULL, pool);
	close(fd);
	return ret;
}

static int some_pairs(struct berth_pool *pool)
{
	void *block;
	int ret = 0;

	for (int i = 0; i < 10 && !ret; i++)
		ret = berth_alloc(pool, 100, 0, &block) ?: berth_free(block);
	return ret;
}

TEST(a_trace_outlives_the_reader_of_its_pipe)
{
	struct berth_pool *pool;
	int ends[2];

	signal(SIGPIPE, SIG_DFL);
	ASSERT_EQ(0, pipe(ends));
	ASSERT_OK(trace_into(ends[1], &pool));
	close(ends[0]);
	ASSERT_OK(some_pairs(pool));
}

TEST(a_trace_ends_at_the_limit_on_file_size)
{
	struct berth_pool *pool;
	struct rlimit old;
	int ret;

	signal(SIGXFSZ, SIG_DFL);
	ASSERT_OK(trace_into(memfd_create("trace", 0), &pool));
	getrlimit(RLIMIT_FSIZE, &old);
	ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 1, old.rlim_max }));
	ret = some_pairs(pool);
	setrlimit(RLIMIT_FSIZE, &old);
	ASSERT_OK(ret);
}

TEST(a_trace_leaves_alone_a_file_that_took_its_descriptor)
{
	int own = memfd_create("own", 0);
	struct berth_pool *pool;
	struct stat status;

	ASSERT_OK(trace_into(memfd_create("trace", 0), &pool));
	for (int fd = own + 1; fd < own + 16; fd++)
		ASSERT_EQ(fd, dup2(own, fd));
	ASSERT_OK(some_pairs(pool));
	for (int fd = own; fd < own + 16; fd++)
		ASSERT_EQ(0, fstat(fd, &status) ?: status.st_size);
}

TEST_HARNESS_MAIN
