// SPDX-License-Identifier: MIT
/* Blocks whose backup is the caller's own file. */
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

/* Odd offsets and sizes, not in the file's order, with a gap, an empty block and a tied one. */
#define ODD_BLOCKS                                                                      \
	{                                                                               \
		{ 4109, 5 * MiB + 3 }, { 13, 4096 }, { 6 * MiB + 1, 70001 }, { 77, 0 }, \
			{ 5 * MiB + 4112, 1 }, { 13, 4096 },                            \
		{                                                                       \
			6 * MiB + 70002, MiB                                            \
		}                                                                       \
	}

#define LOAD(blocks, fd, job) berth_pool_load(self->pool, fd, blocks, ARRAY_SIZE(blocks), job)
#define STORE(blocks, fd, job) berth_pool_store(self->pool, fd, blocks, ARRAY_SIZE(blocks), job)
#define CHECK(blocks) weights_check(blocks, ARRAY_SIZE(blocks))

TEST_F(evict, loaded_blocks_sleep_for_free)
{
	struct berth_file_block blocks[] = ODD_BLOCKS;
	int fd = weights_create(blocks, ARRAY_SIZE(blocks));
	BERTH_OPTS(berth_pool_info, pool_info);
	struct berth_evict_info info;
	struct stat before, after;

	ASSERT_EQ(0, fstat(fd, &before));
	ASSERT_OK(berth_pool_info(self->pool, &pool_info));
	ASSERT_OK(LOAD(blocks, fd, NULL));
	ASSERT_EQ(0, fcntl(fd, F_GETFL) & O_DIRECT);
	ASSERT_EQ(NULL, blocks[3].ptr);
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		ASSERT_EQ(0, (uintptr_t)blocks[i].ptr % pool_info.alignment);
	ASSERT_OK(CHECK(blocks));
	ASSERT_EQ(0, evict_info(self->pool).sealed_bytes);

	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(CHECK(blocks));
	info = evict_info(self->pool);
	ASSERT_EQ(BERTH_STATE_RESIDENT, info.state);
	ASSERT_EQ(0, info.copied_bytes + info.written_bytes + info.ram_bytes + info.disk_bytes);
	ASSERT_EQ(pool_stats(self->pool).live_bytes, info.file_bytes);

	/* Neither a free nor a move to RAM touches the file. */
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_free(blocks[0].ptr));
	blocks[0].ptr = NULL;
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_HOST), NULL));
	ASSERT_GT(evict_info(self->pool).ram_bytes, MiB);
	ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_DISK), NULL));
	ASSERT_EQ(0, evict_info(self->pool).ram_bytes + evict_info(self->pool).disk_bytes);
	ASSERT_TRUE(weights_hold(fd, &blocks[0]));
	ASSERT_EQ(0, fstat(fd, &after));
	ASSERT_EQ(0, memcmp(&before.st_mtim, &after.st_mtim, sizeof(after.st_mtim)));
	ASSERT_EQ(0, close(fd));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(CHECK(blocks));
}

TEST_F(evict, a_job_gives_addresses_at_once_and_bytes_on_await)
{
	struct berth_file_block blocks[] = ODD_BLOCKS;
	int fd = weights_create(blocks, ARRAY_SIZE(blocks));
	struct berth_job *job;

	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(LOAD(blocks, fd, &job));
	ASSERT_EQ(0, close(fd));
	for (size_t i = ARRAY_SIZE(blocks); i--;) {
		ASSERT_OK(berth_await(blocks[i].ptr, blocks[i].size));
		ASSERT_OK(weights_check(&blocks[i], 1));
		ASSERT_OK(tenant_check(&self->weights));
	}
	ASSERT_OK(berth_job_wait(job));
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_AUTO));
	ASSERT_OK(CHECK(blocks));
}

TEST_F(evict, a_job_that_fills_host_memory_leaves_the_caller_its_cpu)
{
	struct berth_file_block blocks[] = { { 1, 40 * MiB } };
	struct berth_job *job;
	cpu_set_t cpus;
	int fd;

	if (variant->node != BERTH_CPU(0))
		SKIP(return, "these are not the host's own pages");
	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	ASSERT_EQ(0, sched_setaffinity(0, sizeof(cpus), &cpus));
	fd = weights_create(blocks, ARRAY_SIZE(blocks));
	ASSERT_OK(LOAD(blocks, fd, &job));
	ASSERT_OK(berth_job_wait(job));
	/* Each thread has 4 MiB. */
	ASSERT_LE(evict_info(self->pool).staging_bytes, 2 * (4 * MiB));
	ASSERT_OK(CHECK(blocks));
	ASSERT_EQ(0, close(fd));
}

TEST_F(evict, many_small_blocks_load_in_any_kind_of_pool)
{
	static struct berth_file_block blocks[2000];
	uint64_t random = 1, offset = 3;
	int fd;

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		blocks[i] = (struct berth_file_block){ offset, 1 + next_random(&random) % 9000 };
		offset += blocks[i].size;
	}
	fd = weights_create(blocks, ARRAY_SIZE(blocks));
	ASSERT_OK(LOAD(blocks, fd, NULL));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i += 7)
		ASSERT_OK(weights_check(&blocks[i], 1));

	ADD_POOL(0, .flags = BERTH_POOL_DEDICATED);
	ASSERT_OK(berth_pool_load(self->others[0].pool, fd, blocks, 5, NULL));
	ASSERT_OK(pool_cycle(self->others[0].pool, BERTH_TIER_AUTO));
	ASSERT_OK(weights_check(blocks, 5));
	ASSERT_EQ(0, close(fd));
}

TEST_F(evict, without_room_a_load_is_all_or_none)
{
	struct berth_file_block blocks[] = ODD_BLOCKS;
	int fd = weights_create(blocks, ARRAY_SIZE(blocks));
	struct berth_job *job;

	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 4 * MiB));
	ASSERT_FAILS(-ENOMEM, LOAD(blocks, fd, NULL), "cannot load");
	ASSERT_EQ(NULL, blocks[0].ptr);
	ASSERT_EQ(0, pool_stats(self->pool).live_blocks + pool_stats(self->pool).chunks);
	ASSERT_EQ(BERTH_STATE_RESIDENT, evict_info(self->pool).state);

	/* A job keeps its blocks, and they can still be had. */
	ASSERT_OK(LOAD(blocks, fd, &job));
	ASSERT_EQ(-ENOMEM, berth_job_wait(job));
	ASSERT_EQ(-ENOMEM, berth_await(blocks[0].ptr, blocks[0].size));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 0));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(CHECK(blocks));
	ASSERT_EQ(0, close(fd));
}

TEST_F(evict, blocks_of_a_file_that_changed_while_they_were_awake_are_saved)
{
	for (int shrink = 0; shrink < 2; shrink++) {
		struct berth_file_block blocks[] = { { 5, 3 * MiB } };
		int fd = weights_create(blocks, 1);

		ASSERT_OK(LOAD(blocks, fd, NULL));
		ASSERT_EQ(shrink ? 0 : 4, shrink ? ftruncate(fd, 100) : pwrite(fd, "junk", 4, MiB));
		weights_touch(fd);
		ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
		ASSERT_OK(CHECK(blocks));
		ASSERT_EQ(0, evict_info(self->pool).file_bytes);
		ASSERT_EQ(0, close(fd));
	}
}

TEST_F(evict, a_file_that_changes_under_a_sleeping_block_loses_that_block)
{
	struct berth_file_block blocks[] = { { 5, 100 }, { 105, 100 }, { 205, 3 * MiB } };
	int fd = weights_create(blocks, ARRAY_SIZE(blocks));

	ASSERT_OK(LOAD(blocks, fd, NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	/* Only the checksums decide now, so a new mtime alone does no harm. */
	weights_touch(fd);
	ASSERT_OK(berth_await(blocks[2].ptr + 2 * MiB + 4096, 1));
	ASSERT_OK(berth_pool_restore(self->pool));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++)
		ASSERT_OK(berth_free(blocks[i].ptr));

	ASSERT_OK(LOAD(blocks, fd, NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(4, pwrite(fd, "junk", 4, 110));
	ASSERT_FAILS(-EBADMSG, berth_pool_restore(self->pool), "/var/tmp/berth-weights-");
	ASSERT_EVICTED(&self->weights);
	ASSERT_OK(berth_free(blocks[1].ptr));
	ASSERT_EQ(0, ftruncate(fd, 2 * MiB));
	ASSERT_FAILS(-EBADMSG, berth_pool_restore(self->pool), "cut short");
	ASSERT_OK(berth_free(blocks[2].ptr));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(weights_check(blocks, 1));
	ASSERT_EQ(0, close(fd));
}

/* A block is checked and copied in slices, whose size is a power of two. */
TEST_F(evict, every_part_of_a_block_is_checked_and_so_is_their_order)
{
	struct berth_file_block blocks[] = { { 1, 16 }, { 17, MiB + 1 } };
	const size_t places[] = { 0, MiB / 2 - 1, MiB / 2, MiB };
	int fd = weights_create(blocks, ARRAY_SIZE(blocks));
	static char bytes[MiB + 1];
	char wrong;

	ASSERT_EQ(sizeof(bytes), pread(fd, bytes, sizeof(bytes), 17));
	ASSERT_OK(LOAD(blocks, fd, NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		wrong = (char)(bytes[places[i]] ^ 1);
		ASSERT_EQ(1, pwrite(fd, &wrong, 1, 17 + places[i]));
		ASSERT_EQ(-EBADMSG, berth_pool_restore(self->pool));
		ASSERT_TRUE(cpu_faults(blocks[1].ptr + places[i], false));
		ASSERT_EQ(1, pwrite(fd, bytes + places[i], 1, 17 + places[i]));
	}
	ASSERT_EQ(MiB / 2, pwrite(fd, bytes, MiB / 2, 17 + MiB / 2));
	ASSERT_EQ(MiB / 2, pwrite(fd, bytes + MiB / 2, MiB / 2, 17));
	ASSERT_EQ(-EBADMSG, berth_pool_restore(self->pool));
	ASSERT_EQ(MiB, pwrite(fd, bytes, MiB, 17));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(CHECK(blocks));
	ASSERT_EQ(0, close(fd));
}

TEST_F(evict, a_file_that_changes_before_it_is_read_is_not_trusted)
{
	struct berth_file_block blocks[] = { { 5, 3 * MiB } };
	int fd = weights_create(blocks, 1);
	struct berth_job *job;

	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 1));
	ASSERT_OK(LOAD(blocks, fd, &job));
	ASSERT_EQ(-ENOMEM, berth_job_wait(job));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 0));
	weights_touch(fd);
	ASSERT_FAILS(-EBADMSG, berth_await(blocks[0].ptr, 1), "has changed");
	ASSERT_EQ(0, close(fd));
}

/* Gives each entry a new block with the pattern of its offset. */
static int allocate(struct berth_pool *pool, struct berth_file_block *blocks, size_t count)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < count; i++)
		ret = berth_alloc(pool, blocks[i].size, 0, &blocks[i].ptr) ?:
			      pattern_write(blocks[i].ptr, blocks[i].size, blocks[i].offset);
	return ret;
}

TEST_F(evict, stored_blocks_have_the_file_as_their_backup)
{
	struct berth_file_block blocks[] = { { 4200, 5 * MiB + 3 }, { 101, 4099 }, { 6 * MiB, 9 } };
	struct berth_file_block others[] = { { 0, 101 }, { 5 * MiB + 4203, 70000 } };
	int fd = weights_create(others, ARRAY_SIZE(others));
	struct berth_job *job;
	uint64_t copied;

	ASSERT_OK(allocate(self->pool, blocks, ARRAY_SIZE(blocks)));
	/* Zeros have to be written like any other bytes. */
	ASSERT_OK(berth_fill(blocks[2].ptr, 0, 9));
	ASSERT_OK(STORE(blocks, fd, &job));
	ASSERT_OK(berth_job_wait(job));
	ASSERT_TRUE(weights_hold(fd, &blocks[0]) && weights_hold(fd, &blocks[1]));
	ASSERT_TRUE(weights_hold(fd, &others[0]) && weights_hold(fd, &others[1]));
	ASSERT_EQ(6 * MiB + 9, lseek(fd, 0, SEEK_END));
	ASSERT_EQ(0, evict_info(self->pool).sealed_bytes);

	copied = evict_info(self->pool).copied_bytes;
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(copied, evict_info(self->pool).copied_bytes);
	ASSERT_EQ(0, evict_info(self->pool).written_bytes);
	ASSERT_OK(weights_check(blocks, 2));
	ASSERT_OK(bytes_check(blocks[2].ptr, 9, 0));
	ASSERT_EQ(0, close(fd));
}

/* A daemon may close its standard streams, and some library of its may print all the same. */
TEST_F(evict, no_descriptor_takes_the_place_of_a_closed_stream)
{
	struct berth_file_block blocks[] = { { 0, 4096 } };
	int fd = weights_create(blocks, 1), output = dup(STDOUT_FILENO), taken = 0, ret;
	struct berth_job *job;

	ASSERT_OK(LOAD(blocks, fd, NULL));
	ASSERT_OK(tenant_add(&self->weights, 1, 4096) ?: pool_cycle(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(0, close(STDOUT_FILENO));
	ret = STORE(blocks, fd, NULL);
	taken |= fcntl(STDOUT_FILENO, F_GETFD) >= 0;
	ret = ret ?: berth_pool_evict(self->pool, BERTH_TIER_DISK);
	taken |= (fcntl(STDOUT_FILENO, F_GETFD) >= 0) << 1;
	ret = ret ?: berth_pool_restore_start(self->pool, &job);
	taken |= (!ret && berth_job_fd(job) == STDOUT_FILENO) << 2;
	ret = ret ?: berth_job_wait(job);
	ASSERT_EQ(STDOUT_FILENO, dup2(output, STDOUT_FILENO));
	ASSERT_OK(ret);
	ASSERT_EQ(0, taken);
	ASSERT_OK(CHECK(blocks) ?: tenant_check(&self->weights));
	ASSERT_EQ(0, close(output) ?: close(fd));
}

TEST_F(evict, a_store_never_overwrites_the_only_copy)
{
	struct berth_file_block loaded[] = { { 0, 5000 }, { 9000, 5000 } };
	struct berth_file_block over[] = { { 4999, 100 } }, between[] = { { 5000, 4000 } };
	int fd = weights_create(loaded, ARRAY_SIZE(loaded));
	struct berth_pool *sleeper;

	ADD_POOL(0, .name = "sleeper");
	sleeper = self->others[0].pool;
	ASSERT_OK(berth_pool_load(sleeper, fd, loaded, 2, NULL));
	ASSERT_OK(berth_pool_evict(sleeper, BERTH_TIER_AUTO));
	ASSERT_FAILS(-EBUSY, berth_pool_store(sleeper, fd, loaded, 1, NULL), "evicted");
	ASSERT_OK(allocate(self->pool, over, 1) ?: allocate(self->pool, between, 1));
	ASSERT_FAILS(-EBUSY, STORE(over, fd, NULL), "backup of an evicted block");
	ASSERT_EQ(0, evict_info(self->pool).sealed_bytes);
	ASSERT_OK(STORE(between, fd, NULL));
	ASSERT_OK(berth_pool_restore(sleeper));

	/* Awake, they lose only their backup. */
	ASSERT_OK(STORE(over, fd, NULL));
	ASSERT_OK(pool_cycle(sleeper, BERTH_TIER_DISK) ?: pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(CHECK(loaded) ?: CHECK(between) ?: CHECK(over));
	ASSERT_EQ(0, close(fd));
}

TEST_F(evict, a_store_that_fails_changes_nothing)
{
	struct berth_file_block blocks[] = { { 1, 3 * MiB }, { 4 * MiB, 100 } };
	struct rlimit limit, old;
	char path[64];
	int fd;

	USE_BAD_DISK();
	snprintf(path, sizeof(path), "%s/weights", self->dir);
	fd = open(path, O_CREAT | O_RDWR, 0600);
	ASSERT_GE(fd, 0);
	ASSERT_OK(allocate(self->pool, blocks, ARRAY_SIZE(blocks)));
	ASSERT_OK(berth_seal(blocks[1].ptr));

	ASSERT_EQ(0, getrlimit(RLIMIT_FSIZE, &old));
	limit = (struct rlimit){ 4 * MiB, old.rlim_max };
	ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &limit));
	EXPECT_EQ(-EFBIG, STORE(blocks, fd, NULL));
	ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &old));
	self->disk->from = 2 * MiB;
	self->disk->error = ENOSPC;
	EXPECT_EQ(-ENOSPC, STORE(blocks, fd, NULL));
	EXPECT_EQ(100, evict_info(self->pool).sealed_bytes);
	EXPECT_EQ(0, evict_info(self->pool).file_bytes);
	EXPECT_OK(CHECK(blocks) ?: berth_fill(blocks[0].ptr, 0, 1));
	EXPECT_EQ(0, close(fd) ?: unlink(path));
}

/* Stores a host pool's block over and over, and tells each time that it has. */
static void store_for_ever(int fd, struct berth_file_block *block, int done)
{
	struct berth_pool *pool;

	if (!berth_pool_create(NULL, &pool) && !allocate(pool, block, 1))
		while (!berth_pool_store(pool, fd, block, 1, NULL) && write(done, "", 1) == 1)
			;
	_exit(1);
}

TEST_F(evict, a_kill_during_a_store_harms_no_other_byte)
{
	struct berth_file_block around[] = { { 0, 4099 }, { 4099 + 9 * MiB, 5000 } };
	struct berth_file_block block = { 4099, 9 * MiB };
	int fd = weights_create(around, ARRAY_SIZE(around)), done[2], status;
	pid_t child;
	char byte;

	ASSERT_EQ(0, pipe(done));
	child = fork();
	if (!child)
		store_for_ever(fd, &block, done[1]);
	close(done[1]);
	EXPECT_EQ(1, read(done[0], &byte, 1));
	kill(child, SIGKILL);
	ASSERT_EQ(child, waitpid(child, &status, 0));
	ASSERT_EQ(SIGKILL, WTERMSIG(status));
	ASSERT_TRUE(weights_hold(fd, &around[0]) && weights_hold(fd, &around[1]));
	ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL) ?: weights_check(&block, 1));
	ASSERT_EQ(0, close(fd) ?: close(done[0]));
}

TEST_F(evict, bad_descriptors_and_offsets_are_refused)
{
	struct berth_file_block good[] = { { 0, 100 } }, bad[] = { { 0, 50 }, { 50, 51 } };
	int fd = weights_create(good, 1), ends[2], reading, writing, appending;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	reading = open(path, O_RDONLY);
	writing = open(path, O_WRONLY);
	appending = open(path, O_RDWR | O_APPEND);
	ASSERT_EQ(0, pipe(ends));
	ASSERT_FAILS(-EBADF, LOAD(good, -1, NULL), "not an open file");
	ASSERT_FAILS(-EBADF, LOAD(good, writing, NULL), "reading");
	ASSERT_FAILS(-EINVAL, LOAD(good, ends[0], NULL), "regular file");
	ASSERT_FAILS(-EINVAL, LOAD(bad, fd, NULL), "block 1, 51 bytes at offset 50, runs past");
	bad[1].offset = UINT64_MAX - 10;
	ASSERT_FAILS(-EINVAL, LOAD(bad, fd, NULL), "fits in no file");
	ASSERT_FAILS(-EINVAL, berth_pool_load(self->pool, fd, NULL, 1, NULL), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_load(NULL, fd, good, 1, NULL), "NULL");
	ASSERT_OK(berth_pool_load(self->pool, fd, NULL, 0, NULL));
	ASSERT_EQ(0, pool_stats(self->pool).live_blocks);

	bad[1].offset = 49;
	ASSERT_OK(allocate(self->pool, bad, 2));
	ASSERT_FAILS(-EINVAL, STORE(bad, fd, NULL), "overlap at offset 49");
	bad[1] = (struct berth_file_block){ 50, 52, bad[1].ptr };
	ASSERT_FAILS(-EINVAL, STORE(bad, fd, NULL), "one live block");
	ASSERT_FAILS(-EINVAL, STORE(good, fd, NULL), "one live block");
	ASSERT_FAILS(-EBADF, berth_pool_store(self->pool, reading, bad, 1, NULL), "O_RDWR");
	ASSERT_FAILS(-EINVAL, berth_pool_store(self->pool, appending, bad, 1, NULL), "O_APPEND");
	ASSERT_OK(berth_pool_store(self->pool, fd, NULL, 0, NULL));
	ASSERT_TRUE(weights_hold(fd, good));
	ASSERT_EQ(0, evict_info(self->pool).sealed_bytes);

	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISCARD));
	ASSERT_FAILS(-EBUSY, LOAD(good, fd, NULL), "berth_pool_restore()");
}

TEST_HARNESS_MAIN
