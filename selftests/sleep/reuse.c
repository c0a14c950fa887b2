// SPDX-License-Identifier: MIT
/* The huge pages of a host pool that makes way go to the pool that wakes. */
#include <liburing.h>
#include <linux/userfaultfd.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "selftests/evict/tenant.h"
#include "selftests/lib/harness.h"
#include "selftests/numa/kernel.h"
#include "selftests/sleep/unmappable.h"

#define SIZE (40 * MiB)
#define HUGE_SIZE (2 * MiB)
#define OLD_BYTE 0xee

/* What the kernel has moved by UFFDIO_MOVE, whose argument ends with that count. */
static uint64_t moved;

int ioctl(int fd, unsigned long request, ...)
{
	int64_t *argument;
	va_list list;
	int ret;

	va_start(list, request);
	argument = va_arg(list, int64_t *);
	va_end(list);
	ret = ((typeof(&ioctl))dlsym(RTLD_NEXT, "ioctl"))(fd, request, argument);
	if (!ret && request == _IOWR(UFFDIO, 0x05, int64_t[5]))
		moved += argument[4];
	return ret;
}

static bool kernel_moves_pages(void)
{
	int fd = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
	unsigned int major, minor, patch;
	struct utsname system;
	char *next;

	if (fd < 0 || close(fd) || uname(&system))
		return false;
	major = strtoul(system.release, &next, 10);
	minor = strtoul(next + 1, &next, 10);
	patch = strtoul(next + 1, &next, 10);
	return major > 6 || (major == 6 && (minor >= 17 || (minor == 12 && patch >= 43)));
}

/* This reads past the end of a block too. */
__attribute__((no_sanitize_address)) static bool holds_old_byte(const volatile char *at,
								size_t size)
{
	while (size--)
		if (*at++ == (char)OLD_BYTE)
			return true;
	return false;
}

/* A pool that sleeps, and one that has taken its room. */
FIXTURE(turns)
{
	struct tenant waking;
	struct berth_pool *leaving;
	char *old;
	bool can_move;
};

FIXTURE_SETUP(turns)
{
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", "/var/tmp", 1));
}

FIXTURE_TEARDOWN(turns)
{
	EXPECT_OK(tenant_destroy(&self->waking));
	EXPECT_OK(berth_pool_validate(self->leaving));
	EXPECT_OK(berth_pool_destroy(self->leaving));
	EXPECT_EQ(0, node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST).held_bytes);
}

#define HOST_POOL(pool, ...)                                       \
	ASSERT_OK(                                                 \
		berth_pool_create(HOST_OPTS(__VA_ARGS__), pool) ?: \
			berth_pool_set_evict_opts(*(pool), EVICT_OPTS(.flags = BERTH_EVICT_AUTO)))
#define HOST_OPTS(...)              \
	(&(struct berth_pool_opts){ \
		.sz = sizeof(struct berth_pool_opts), .node = BERTH_CPU(0), __VA_ARGS__ })

/* The arguments are the options of the pool that will have to leave. */
#define TAKE_ROOM(...)                                                                       \
	do {                                                                                 \
		ASSERT_OK(berth_pool_evict(self->waking.pool, BERTH_TIER_DISK));             \
		HOST_POOL(&self->leaving, __VA_ARGS__);                                      \
		ASSERT_OK(berth_alloc(self->leaving, SIZE, HUGE_SIZE, (void **)&self->old)); \
		memset(self->old, OLD_BYTE, SIZE);                                           \
		ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, SIZE));      \
		self->can_move = kernel_moves_pages() &&                                     \
				 mapping_bytes(self->old, "AnonHugePages:") >= SIZE;         \
	} while (0)

#define ONE_BLOCK_WAKES(...)                                   \
	do {                                                   \
		HOST_POOL(&self->waking.pool, __VA_ARGS__);    \
		ASSERT_OK(tenant_add(&self->waking, 1, SIZE)); \
	} while (0)

#define SWITCH()                                                      \
	do {                                                          \
		ASSERT_OK(berth_pool_restore(self->waking.pool));     \
		ASSERT_OK(tenant_check(&self->waking));               \
		ASSERT_TRUE(cpu_faults(self->old, false));            \
		ASSERT_TRUE(cpu_faults(self->old + SIZE - 1, false)); \
	} while (0)

#define SWITCH_BACK()                                              \
	do {                                                       \
		ASSERT_OK(berth_pool_restore(self->leaving));      \
		ASSERT_OK(bytes_check(self->old, SIZE, OLD_BYTE)); \
	} while (0)

/* Everything else in a test must hold on any system, so this comes last. */
#define EXPECT_MOVED(bytes, count)                                       \
	do {                                                             \
		if (!self->can_move)                                     \
			SKIP(return, "this system moves no huge pages"); \
		EXPECT_EQ(bytes, count);                                 \
	} while (0)

TEST_F(turns, a_sealed_pool_leaves_all_its_pages)
{
	uint64_t first;

	ONE_BLOCK_WAKES();
	TAKE_ROOM();
	ASSERT_OK(berth_pool_seal(self->leaving) ?: berth_save(self->leaving, NULL, NULL));
	/* With room to spare, it is not a refusal that makes the other pool give a chunk up. */
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, 2 * SIZE - 1));
	SWITCH();
	first = moved;
	SWITCH_BACK();
	EXPECT_MOVED(SIZE, first);
}

TEST_F(turns, a_chunk_takes_what_fits_from_one_of_another_size)
{
	ONE_BLOCK_WAKES(.chunk_size = 8 * MiB);
	TAKE_ROOM(.chunk_size = SIZE);
	SWITCH();
	SWITCH_BACK();
	EXPECT_MOVED(2 * (8 * MiB), moved);
}

TEST_F(turns, no_byte_of_the_other_pool_shows)
{
	const size_t size = SIZE - 300001;
	char *start;

	HOST_POOL(&self->waking.pool, .chunk_size = SIZE);
	ASSERT_OK(berth_alloc(self->waking.pool, size, HUGE_SIZE, (void **)&start));
	/* A whole piece of zeros is not saved, and nor are pages that the kernel does not have. */
	memset(start, 0, 4 * MiB);
	memset(start + 4 * MiB, 1, size - 4 * MiB);
	ASSERT_EQ(0, madvise(start + 9 * MiB, 64 * KiB, MADV_DONTNEED));
	TAKE_ROOM(.chunk_size = SIZE);
	SWITCH();
	ASSERT_OK(bytes_check(start, 4 * MiB, 0) ?: bytes_check(start + 9 * MiB, 64 * KiB, 0));
	ASSERT_OK(bytes_check(start + 10 * MiB, size - 10 * MiB, 1));
	ASSERT_FALSE(holds_old_byte(start, SIZE));
	EXPECT_MOVED(SIZE, moved);
}

TEST_F(turns, a_device_that_still_holds_a_page_cannot_reach_the_other_pool)
{
	int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
	struct io_uring_cqe *cqe;
	struct io_uring ring;

	ONE_BLOCK_WAKES();
	TAKE_ROOM();
	if (io_uring_queue_init(1, &ring, 0) ||
	    io_uring_register_buffers(&ring, &(struct iovec){ self->old, 4096 }, 1))
		SKIP(return, "io_uring is refused");
	SWITCH();
	io_uring_prep_read_fixed(io_uring_get_sqe(&ring), zeros, self->old, 4096, 0, 0);
	ASSERT_EQ(1, io_uring_submit(&ring));
	ASSERT_EQ(0, io_uring_wait_cqe(&ring, &cqe));
	ASSERT_EQ(4096, cqe->res);
	ASSERT_OK(tenant_check(&self->waking));
	io_uring_queue_exit(&ring);
	ASSERT_EQ(0, close(zeros));
	if (!self->can_move)
		SKIP(return, "this system moves no huge pages");
	EXPECT_GT(moved, 0);
}

static int check_tenant(void *tenant)
{
	return !!tenant_check(tenant);
}

TEST_F(turns, what_the_program_set_on_the_old_mapping_stays_behind)
{
	ONE_BLOCK_WAKES(.chunk_size = SIZE);
	TAKE_ROOM(.chunk_size = SIZE);
	ASSERT_EQ(0, madvise(self->old, SIZE, MADV_WIPEONFORK));
	SWITCH();
	ASSERT_EQ(0, in_child(check_tenant, &self->waking));
	EXPECT_MOVED(SIZE, moved);
}

TEST_F(turns, a_mapping_that_cannot_be_ended_faults_and_is_filled_again)
{
	ONE_BLOCK_WAKES(.chunk_size = SIZE / 2);
	TAKE_ROOM(.chunk_size = SIZE / 2);
	ASSERT_OK(berth_pool_seal(self->leaving) ?: berth_save(self->leaving, NULL, NULL));
	ASSERT_OK(berth_node_set_limit(BERTH_CPU(0), BERTH_MEMORY_HOST, SIZE + SIZE / 2));
	unmappable = self->old;
	ASSERT_OK(berth_pool_restore(self->waking.pool) ?: tenant_check(&self->waking));
	ASSERT_EQ(SIZE / 2, pool_stats(self->leaving).held_bytes);
	ASSERT_TRUE(cpu_faults(self->old, false) || self->old[0] == (char)OLD_BYTE);
	SWITCH_BACK();
	unmappable = NULL;
}

TEST_F(turns, a_pool_that_is_mostly_unwritten_gets_no_pages)
{
	char *block;

	HOST_POOL(&self->waking.pool);
	ASSERT_OK(berth_calloc(self->waking.pool, 1, SIZE, 0, (void **)&block));
	block[0] = 1;
	TAKE_ROOM();
	SWITCH();
	ASSERT_EQ(0, moved);
	ASSERT_OK(bytes_check(block + 1, SIZE - 1, 0));
}

TEST_F(turns, base_pages_are_neither_given_nor_taken)
{
	BERTH_OPTS(berth_placement, base, .pages = BERTH_PAGES_BASE);

	ONE_BLOCK_WAKES();
	TAKE_ROOM(.placement = &base);
	SWITCH();
	SWITCH_BACK();
	ASSERT_EQ(0, moved);
}

TEST_F(turns, a_sandbox_that_refuses_the_calls_changes_nothing)
{
	ONE_BLOCK_WAKES();
	TAKE_ROOM();
	ASSERT_OK(refuse_call(SYS_ioctl, -1, ENOTTY));
	SWITCH();
	ASSERT_OK(refuse_call(SYS_userfaultfd, -1, EPERM));
	SWITCH_BACK();
	ASSERT_EQ(0, moved);
}

TEST_HARNESS_MAIN
