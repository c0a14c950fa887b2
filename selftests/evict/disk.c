// SPDX-License-Identifier: MIT
/* Spill files in containers that refuse things, and on disks that fail. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/io_uring.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "selftests/evict/fixture.h"

static bool has_io_uring(void)
{
	struct io_uring_params params = { 0 };
	int fd = syscall(SYS_io_uring_setup, 1, &params);

	return fd >= 0 && !close(fd);
}

#define REQUIRE_IO_URING()                                   \
	do {                                                 \
		if (!has_io_uring())                         \
			SKIP(return, "io_uring is refused"); \
	} while (0)

/* Spills and restores; both must have gone the ways in @taken, and none in @shunned. */
#define ASSERT_CYCLES(taken, shunned)                                               \
	do {                                                                        \
		ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));           \
		ASSERT_EQ(taken, evict_info(self->pool).io &((taken) | (shunned))); \
		ASSERT_RESTORES(&self->weights);                                    \
		ASSERT_EQ(taken, evict_info(self->pool).io &((taken) | (shunned))); \
	} while (0)

TEST_F(evict, the_file_has_no_name_and_is_private)
{
	int fd = open(self->dir, O_TMPFILE | O_RDWR | O_DIRECT, 0600);
	uint64_t ways = (fd < 0 ? 0 : BERTH_IO_TMPFILE | BERTH_IO_DIRECT) |
			(has_io_uring() ? BERTH_IO_URING : 0);
	struct stat file;

	close(fd);
	ASSERT_OK(tenant_add_odd(&self->weights));
	umask(0);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(ways, evict_info(self->pool).io & ways);
	ASSERT_EQ(1, unnamed_files(self->dir, &fd));
	ASSERT_EQ(0, fstat(fd, &file));
	ASSERT_EQ(0, file.st_nlink);
	ASSERT_EQ(0600, file.st_mode & 0777);
	ASSERT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
	ASSERT_RESTORES(&self->weights);
	ASSERT_EQ(0, unnamed_files(self->dir, NULL));
}

TEST_F(evict, the_pools_folder_comes_before_the_environments)
{
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", "/dev/null", 1));
	ADD_POOL(0, .spill_dir = self->dir);
	ASSERT_OK(tenant_add(&self->others[0], 1, 100));
	ASSERT_OK(berth_pool_evict(self->others[0].pool, BERTH_TIER_DISK));
	ASSERT_EQ(1, unnamed_files(self->dir, NULL));
}

TEST_F(evict, without_io_uring_threads_do_it)
{
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_EQ(0, refuse_call(SYS_io_uring_setup, -1, EPERM));
	ASSERT_CYCLES(0, BERTH_IO_URING | BERTH_IO_REGISTERED);
}

TEST_F(evict, a_ring_that_takes_no_requests_is_given_up)
{
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_EQ(0, refuse_call(SYS_io_uring_enter, -1, EPERM));
	ASSERT_CYCLES(0, BERTH_IO_URING | BERTH_IO_REGISTERED);
}

static int drop_ipc_lock(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];

	if (syscall(SYS_capget, &header, sets))
		return -errno;
	sets[0].effective &= ~(1U << CAP_IPC_LOCK);
	return syscall(SYS_capset, &header, sets) ? -errno : 0;
}

TEST_F(evict, a_small_memlock_limit_leaves_buffers_unregistered)
{
	const struct rlimit limit = { 64 * KiB, 64 * KiB };

	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_EQ(0, drop_ipc_lock());
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	/* The ring itself counts against a limit that all the user's processes share. */
	ASSERT_CYCLES(0, BERTH_IO_REGISTERED);
}

TEST_F(evict, refused_registration_keeps_the_ring)
{
	REQUIRE_IO_URING();
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_EQ(0, refuse_call(SYS_io_uring_register, -1, ENOMEM));
	ASSERT_CYCLES(BERTH_IO_URING, BERTH_IO_REGISTERED);
}

TEST_F(evict, a_file_system_without_direct_io_is_used_plainly)
{
	REQUIRE_MOUNT(mount_privately("none", self->dir, "ramfs", NULL));
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_CYCLES(BERTH_IO_TMPFILE, BERTH_IO_DIRECT);
	ASSERT_EQ(0, umount2(self->dir, MNT_DETACH));
}

TEST_F(evict, direct_writes_that_fail_midway_are_done_plainly)
{
	USE_BAD_DISK();
	ASSERT_OK(tenant_add_odd(&self->weights));
	self->disk->from = 2 * MiB;
	self->disk->direct_only = true;
	self->disk->error = EINVAL;
	ASSERT_CYCLES(has_io_uring() ? BERTH_IO_URING : 0, BERTH_IO_DIRECT | BERTH_IO_TMPFILE);
	ASSERT_TRUE(bad_disk_faulted(self->disk));
}

TEST_F(evict, short_writes_are_finished)
{
	USE_BAD_DISK();
	ASSERT_OK(tenant_add_odd(&self->weights));
	self->disk->from = MiB;
	self->disk->most = 300001;
	ASSERT_CYCLES(BERTH_IO_DIRECT, 0);
	ASSERT_TRUE(bad_disk_faulted(self->disk));

	/* Less than a page cannot be followed by a direct write. */
	self->disk->from = 5 * MiB - 64 * KiB;
	self->disk->most = 1000;
	ASSERT_EQ(0, refuse_call(SYS_io_uring_setup, -1, ENOSYS));
	ASSERT_CYCLES(0, BERTH_IO_DIRECT);
}

TEST_F(evict, a_full_disk_leaves_the_pool_resident)
{
	REQUIRE_MOUNT(mount_privately("none", self->dir, "tmpfs", "size=4m"));
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_FAILS(-ENOSPC, berth_pool_evict(self->pool, BERTH_TIER_DISK), "has 4 MiB free");
	ASSERT_RESIDENT(&self->weights);
	ASSERT_OK(tenant_free(&self->weights, 5));
	ASSERT_CYCLES(0, 0);
	ASSERT_EQ(0, umount2(self->dir, MNT_DETACH));
}

TEST_F(evict, a_limit_on_file_size_is_an_error_and_no_signal)
{
	struct rlimit limit, old;

	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_EQ(0, getrlimit(RLIMIT_FSIZE, &old));
	limit = (struct rlimit){ 4 * MiB, old.rlim_max };
	ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &limit));
	ASSERT_FAILS(-EFBIG, berth_pool_evict(self->pool, BERTH_TIER_DISK), "ulimit -f");
	ASSERT_EQ(0, setrlimit(RLIMIT_FSIZE, &old));
	ASSERT_RESIDENT(&self->weights);
}

TEST_F(evict, a_write_that_fails_midway_leaves_the_pool_resident)
{
	static const int errors[] = { ENOSPC, EIO, EDQUOT };

	USE_BAD_DISK();
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, EVICT_OPTS(.ram_limit = MiB)));
	self->disk->from = 2 * MiB;
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		if (errors[i] == EDQUOT)
			ASSERT_EQ(0, refuse_call(SYS_io_uring_setup, -1, EPERM));
		self->disk->error = errors[i];
		ASSERT_FAILS(-errors[i], berth_pool_evict(self->pool, BERTH_TIER_AUTO), self->dir);
		ASSERT_RESIDENT(&self->weights);
		ASSERT_EQ(0, evict_info(self->pool).ram_bytes + evict_info(self->pool).evictions);
		ASSERT_TRUE(bad_disk_emptied(self->disk));
	}
	self->disk->error = 0;
	ASSERT_OK(tenant_cycle(&self->weights, BERTH_TIER_AUTO));
}

TEST_F(evict, a_bad_read_leaves_the_pool_evicted_and_can_be_repeated)
{
	USE_BAD_DISK();
	ASSERT_OK(tenant_add_odd(&self->weights));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	self->disk->from = 2 * MiB;

	self->disk->error = EIO;
	ASSERT_FAILS(-EIO, berth_pool_restore(self->pool), "cannot read its spill file");
	ASSERT_EVICTED(&self->weights);

	/* The second time it goes through the page cache, which must not keep the wrong bit. */
	self->disk->flip = true;
	self->disk->direct_only = true;
	for (int error = 0; error <= EINVAL; error += EINVAL) {
		self->disk->error = error;
		ASSERT_FAILS(-EBADMSG, berth_pool_restore(self->pool), "checksum");
		ASSERT_EVICTED(&self->weights);
		ASSERT_TRUE(cpu_faults(self->weights.blocks[5], false));
	}
	self->disk->flip = false;
	ASSERT_RESTORES(&self->weights);
}

TEST_F(evict, a_damaged_file_is_reported_and_the_rest_can_be_saved)
{
	char path[32], byte;
	void *damaged;
	int fd;

	ASSERT_OK(tenant_add(&self->weights, 3, MiB));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_EQ(1, unnamed_files(self->dir, &fd));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	fd = open(path, O_RDWR);
	ASSERT_EQ(1, pread(fd, &byte, 1, MiB + 12345));
	byte ^= 1;
	ASSERT_EQ(1, pwrite(fd, &byte, 1, MiB + 12345));

	for (int fault = 0; fault < 2; fault++) {
		size_t freed = 0;

		ASSERT_FAILS(-EBADMSG, berth_pool_restore(self->pool),
			     fault ? "cut short" : "checksum");
		ASSERT_EQ(1, sscanf(strstr(berth_last_error(), "from "), "from %p", &damaged));
		ASSERT_EVICTED(&self->weights);
		while (self->weights.blocks[freed] != damaged)
			ASSERT_LT(++freed, 3);
		ASSERT_OK(tenant_free(&self->weights, freed));
		ASSERT_EQ(0, ftruncate(fd, 2 * MiB + 4096));
	}
	close(fd);
	ASSERT_RESTORES(&self->weights);
}

/* Starts a process that spills a host pool over and over. */
static pid_t start_spiller(void)
{
	struct tenant tenant = { 0 };
	pid_t child = fork();

	if (child)
		return child;
	if (!berth_pool_create(NULL, &tenant.pool) && !tenant_add(&tenant, 1, 4 * MiB))
		while (!tenant_cycle(&tenant, BERTH_TIER_DISK))
			;
	_exit(1);
}

TEST_F(evict, a_kill_during_a_spill_leaves_nothing)
{
	pid_t child;
	int status;

	USE_BAD_DISK();
	self->disk->from = 2 * MiB;
	self->disk->stall = true;
	child = start_spiller();
	ASSERT_GT(child, 0);
	EXPECT_TRUE(bad_disk_faulted(self->disk));
	EXPECT_EQ(1, (int)self->disk->files);
	kill(child, SIGKILL);
	self->disk->stall = false;
	ASSERT_EQ(child, waitpid(child, &status, 0));
	ASSERT_EQ(SIGKILL, WTERMSIG(status));
	ASSERT_TRUE(bad_disk_emptied(self->disk));
}

/* Waits up to ten seconds for the file system to have blocks in use, or none. */
static bool await_use(const char *dir, bool used)
{
	struct statvfs fs;

	for (int i = 0; i < 50000; i++, usleep(200))
		if (!statvfs(dir, &fs) && (fs.f_bfree < fs.f_blocks) == used)
			return true;
	return false;
}

TEST_F(evict, a_kill_gives_the_blocks_of_a_tmpfile_back)
{
	pid_t child;

	REQUIRE_MOUNT(mount_privately("none", self->dir, "tmpfs", "size=16m"));
	child = start_spiller();
	ASSERT_GT(child, 0);
	EXPECT_TRUE(await_use(self->dir, true));
	kill(child, SIGKILL);
	ASSERT_EQ(child, waitpid(child, NULL, 0));
	ASSERT_TRUE(await_use(self->dir, false));
	ASSERT_EQ(0, umount2(self->dir, MNT_DETACH));
}

TEST_HARNESS_MAIN
