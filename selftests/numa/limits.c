// SPDX-License-Identifier: MIT
/* Resource limits and closed descriptors give errors, and never a signal or a damaged file. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"

#define SIZE (4 * MiB)
#define STRICT BERTH_POOL_STRICT
#define EXPORTABLE (BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED)

static int lowest_free_fd(void)
{
	int fd = open("/dev/null", O_RDONLY);

	close(fd);
	return fd;
}

/* Tries to allocate while the soft limit on @resource is @most. */
static int alloc_under(int resource, rlim_t most, struct berth_pool *pool, size_t size)
{
	struct rlimit before;
	void *ptr;
	int ret;

	if (getrlimit(resource, &before) ||
	    setrlimit(resource, &(struct rlimit){ most, before.rlim_max }))
		abort();
	ret = berth_alloc(pool, size, 0, &ptr);
	setrlimit(resource, &before);
	return ret;
}

TEST(a_limit_on_file_size_is_an_error_for_every_page_size)
{
	for (int pages = BERTH_PAGES_TRANSPARENT; pages <= BERTH_PAGES_2M; pages++) {
		struct berth_pool_opts opts = { .sz = sizeof(opts),
						.flags = EXPORTABLE,
						.placement = PLACEMENT(.pages = pages) };
		struct berth_pool *pool;

		ASSERT_OK(berth_pool_create(&opts, &pool));
		ASSERT_FAILS(-ENOMEM, alloc_under(RLIMIT_FSIZE, MiB, pool, 64), "ulimit -f");
		ASSERT_OK(alloc_under(RLIMIT_FSIZE, GiB, pool, 64));
		ASSERT_OK(berth_pool_destroy(pool));
	}
}

TEST(a_limit_on_descriptors_is_an_error)
{
	struct placed block;

	REQUIRE_POLICIES();
	ASSERT_OK(placed_alloc(&block, 0, EXPORTABLE, NULL, SIZE));
	ASSERT_FAILS(-EMFILE, alloc_under(RLIMIT_NOFILE, 3, block.pool, 64 * MiB), "ulimit -n");
	ASSERT_OK(berth_pool_destroy(block.pool));

	/* Without a descriptor no limit can be read, and to go on might be fatal. */
	ASSERT_OK(placed_alloc(&block, 0, STRICT, NULL, SIZE));
	ASSERT_FAILS(-ENOMEM, alloc_under(RLIMIT_NOFILE, 3, block.pool, 64 * MiB), "ulimit -n");
	ASSERT_OK(berth_pool_destroy(block.pool));
}

TEST(a_closed_standard_stream_does_not_lead_into_a_pool)
{
	struct placed block;

	close(STDIN_FILENO);
	ASSERT_OK(placed_alloc(&block, 0, EXPORTABLE, NULL, SIZE));
	placed_touch(&block);
	ASSERT_EQ(-1, write(STDIN_FILENO, "output", 6));
	ASSERT_TRUE(placed_intact(&block));
	ASSERT_OK(berth_pool_destroy(block.pool));
}

TEST(a_descriptor_that_the_program_has_reused_is_left_alone)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts), .node = BERTH_CPU(first_allowed()) };
	struct berth_buffer *buffer;
	int theirs, fd;
	void *addr;

	REQUIRE_POLICIES();
	theirs = memfd_create("the program's own", 0);
	ASSERT_OK(berth_vm_reserve(opts.node, SIZE, 0, NULL, &addr));
	fd = lowest_free_fd();
	ASSERT_OK(berth_buffer_create(&opts, SIZE, &buffer));
	ASSERT_NE(-1, fcntl(fd, F_GETFD));
	ASSERT_EQ(fd, dup2(theirs, fd));
	ASSERT_FAILS(-EBADF, berth_vm_map(addr, SIZE, buffer, 0), "has closed descriptor");
	ASSERT_OK(berth_buffer_release(buffer));
	ASSERT_NE(-1, fcntl(fd, F_GETFD));
	ASSERT_OK(berth_vm_free(addr, SIZE));
}

/* Whether exportable memory gets huge pages is the machine's choice. The report must agree. */
TEST(a_strict_pool_reports_base_pages_that_it_did_not_ask_for)
{
	long huge = read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
	size_t size = huge < 0 ? SIZE : 2 * huge;
	struct placed block;

	REQUIRE_POLICIES();
	ASSERT_OK(placed_alloc(&block, 0, STRICT | BERTH_POOL_EXPORTABLE, NULL, size));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(mapping_bytes(block.ptr, "ShmemPmdMapped:") < size ? BERTH_PLACED_OTHER_PAGES : 0,
		  block.info.flags);
	ASSERT_OK(berth_pool_destroy(block.pool));

	ASSERT_EQ(0, prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0));
	ASSERT_OK(placed_alloc(&block, 0, STRICT | BERTH_POOL_DEDICATED, NULL, size));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(BERTH_PLACED_OTHER_PAGES, block.info.flags);
	ASSERT_TRUE(strstr(block.info.reason, "base pages"));
	ASSERT_OK(berth_pool_destroy(block.pool));

	ASSERT_OK(placed_alloc(&block, 0, STRICT, PLACEMENT(.pages = BERTH_PAGES_BASE), size));
	ASSERT_OK(placed_report(&block));
	ASSERT_EQ(0, block.info.flags);
	ASSERT_OK(berth_pool_destroy(block.pool));
}

TEST_HARNESS_MAIN
