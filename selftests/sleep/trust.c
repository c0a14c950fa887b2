// SPDX-License-Identifier: MIT
/* A caller's file is relied on only while nothing casts doubt on it, and is read where it is nearest. */
#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define SIZE (3 * MiB)
/* The clock of a file's times runs in ticks of at most 10 ms. */
#define PAST_A_TICK_US 30000

static int create_in(const char *dir, struct berth_file_block *block)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/weights", dir);
	fd = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0 || unlink(path))
		abort();
	weights_write(fd, block, 1);
	usleep(PAST_A_TICK_US);
	return fd;
}

/* This is what "cp -p" does when both versions of a file bear one date. */
static int rewrite_keeping_date(int fd)
{
	struct stat old;

	if (fstat(fd, &old) || pwrite(fd, "junk", 4, MiB) != 4)
		return -1;
	return futimens(fd, (struct timespec[]){ old.st_atim, old.st_mtim });
}

static int lengthen(int fd)
{
	return pwrite(fd, "junk", 4, SIZE - 2) != 4;
}

static int cut_short(int fd)
{
	return ftruncate(fd, 100);
}

/* Bytes that the process has had from disks so far. */
static uint64_t disk_reads(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_inblock * 512;
}

static int drop_cache(int fd)
{
	return fsync(fd) ?: posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

#define LOAD_FROM_DIR(block, fd)                     \
	struct berth_file_block block = { 0, SIZE }; \
	int fd = create_in(self->dir, &block);       \
	ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL))

#define ASSERT_SURVIVES(block, fd)                                  \
	do {                                                        \
		ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO)); \
		ASSERT_OK(weights_check(&block, 1));                \
		ASSERT_OK(berth_free(block.ptr) ?: close(fd));      \
	} while (0)

TEST_F(evict, a_rewrite_that_keeps_size_and_date_is_noticed)
{
	LOAD_FROM_DIR(block, fd);
	ASSERT_EQ(0, rewrite_keeping_date(fd));
	ASSERT_SURVIVES(block, fd);
}

/* The page is dirty and writable before the load, so the second store would not fault. */
static void store_through_mapping(struct __test_metadata *_metadata, FIXTURE_DATA(evict) * self)
{
	struct berth_file_block block = { 0, SIZE };
	int fd = create_in(self->dir, &block);
	volatile char *map = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	ASSERT_NE(MAP_FAILED, map);
	map[MiB] = map[MiB];
	usleep(PAST_A_TICK_US);
	ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL));
	map[MiB]++;
	ASSERT_EQ(0, munmap((void *)map, SIZE));
	ASSERT_SURVIVES(block, fd);
}

TEST_F(evict, a_store_through_an_old_mapping_is_noticed)
{
	store_through_mapping(_metadata, self);
}

TEST_F(evict, a_store_through_a_mapping_on_tmpfs_is_noticed)
{
	REQUIRE_MOUNT(mount_privately("tmpfs", self->dir, "tmpfs", "size=16m"));
	store_through_mapping(_metadata, self);
	ASSERT_EQ(0, umount2(self->dir, MNT_DETACH));
}

TEST_F(evict, a_file_whose_ctime_alone_has_moved_is_compared_once_and_stays)
{
	uint64_t reads;

	LOAD_FROM_DIR(block, fd);
	ASSERT_EQ(0, fchmod(fd, 0400));
	usleep(PAST_A_TICK_US);
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO) ?: drop_cache(fd));
	reads = disk_reads();
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_LT(disk_reads() - reads, SIZE / 2);
	ASSERT_EQ(0, evict_info(self->pool).copied_bytes);
	ASSERT_SURVIVES(block, fd);
}

TEST_F(evict, a_save_to_disk_keeps_the_only_good_copy)
{
	int (*const spoilers[])(int fd) = { rewrite_keeping_date, lengthen, cut_short };

	for (size_t how = 0; how < ARRAY_SIZE(spoilers); how++) {
		LOAD_FROM_DIR(block, fd);
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
		ASSERT_EQ(0, spoilers[how](fd));
		ASSERT_OK(berth_save(self->pool, REQUEST(.tier = BERTH_TIER_DISK), NULL));
		ASSERT_EQ(0, evict_info(self->pool).ram_bytes);
		ASSERT_SURVIVES(block, fd);
	}
}

/* As on NFS, the server can lose or replace the file at any time, and no call here would show it. */
TEST_F(evict, a_file_behind_a_server_is_no_backup)
{
	struct berth_file_block block = { 0, SIZE };
	char path[PATH_MAX];
	int fd;

	USE_BAD_DISK();
	ASSERT_EQ(0, unsetenv("BERTH_SPILL_DIR"));
	snprintf(path, sizeof(path), "%s/weights", self->dir);
	fd = weights_write(open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600), &block, 1);
	ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
	ASSERT_EQ(0, evict_info(self->pool).file_bytes);
	self->disk->flip = true;
	ASSERT_OK(berth_pool_restore(self->pool));
	self->disk->flip = false;

	ASSERT_OK(berth_pool_store(self->pool, fd, &block, 1, NULL));
	ASSERT_EQ(0, evict_info(self->pool).file_bytes);
	ASSERT_EQ(0, unlink(path));
	ASSERT_SURVIVES(block, fd);
}

TEST_F(evict, files_never_take_the_last_descriptors)
{
	static struct berth_file_block blocks[100];
	struct rlimit limit;

	ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = 64;
	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &limit));
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		int fd;

		blocks[i] = (struct berth_file_block){ i, 5000 };
		fd = weights_create(&blocks[i], 1);
		ASSERT_OK(berth_pool_load(self->pool, fd, &blocks[i], 1, NULL) ?: close(fd));
	}
	ASSERT_GT(evict_info(self->pool).file_bytes, 20 * 5000);
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(weights_check(blocks, ARRAY_SIZE(blocks)));
}

static size_t cached_bytes(int fd, size_t size)
{
	void *map = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
	size_t pages = size / getpagesize(), bytes = 0;
	unsigned char *cached = malloc(pages);

	if (map == MAP_FAILED || !cached || mincore(map, size, cached))
		abort();
	for (size_t i = 0; i < pages; i++)
		bytes += (cached[i] & 1) * getpagesize();
	free(cached);
	munmap(map, size);
	return bytes;
}

TEST_F(evict, cached_bytes_come_from_the_cache_and_the_rest_passes_it_by)
{
	struct berth_file_block block = { 1, 32 * MiB };
	int fd = create_in(self->dir, &block);
	uint64_t reads = disk_reads();

	ASSERT_OK(berth_pool_load(self->pool, fd, &block, 1, NULL));
	ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO) ?: weights_check(&block, 1));
	ASSERT_LT(disk_reads() - reads, block.size / 2);

	ASSERT_EQ(0, drop_cache(fd));
	if (cached_bytes(fd, block.size)) {
		ASSERT_OK(berth_free(block.ptr) ?: close(fd));
		SKIP(return, "this file system keeps its files in RAM");
	}
	for (int i = 0; i < 3; i++)
		ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO));
	ASSERT_LT(cached_bytes(fd, block.size), block.size / 2);
	ASSERT_SURVIVES(block, fd);
}

/* Mounts a new btrfs, in a sparse file, on @dir. */
static int mount_cloning(const char *dir)
{
	char command[512];
	int ret = mounts_unshare();

	snprintf(
		command, sizeof(command),
		"PATH=$PATH:/sbin; cd %s && truncate -s 128M image && mkfs.btrfs -M image >/dev/null && "
		"mount -o loop image %s; status=$?; rm image; exit $status",
		dir, dir);
	/* NOLINTNEXTLINE(cert-env33-c): the command is the test's own. */
	return ret ?: system(command) ? -EPERM : 0;
}

TEST_F(evict, a_clone_outlasts_any_rewrite)
{
	REQUIRE_MOUNT(mount_cloning(self->dir));
	for (int step = 0; step < 6; step++) {
		LOAD_FROM_DIR(block, fd);
		if (step / 2 == 2)
			ASSERT_OK(berth_pool_store(self->pool, fd, &block, 1, NULL));
		if (step / 2)
			ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_AUTO));
		ASSERT_EQ(0, step % 2 ? ftruncate(fd, 0) : rewrite_keeping_date(fd));
		ASSERT_OK(pool_cycle(self->pool, BERTH_TIER_AUTO));
		ASSERT_EQ(SIZE, evict_info(self->pool).file_bytes);
		ASSERT_EQ(0, evict_info(self->pool).written_bytes);
		ASSERT_SURVIVES(block, fd);
	}
	ASSERT_EQ(0, umount2(self->dir, MNT_DETACH));
}

TEST_HARNESS_MAIN
