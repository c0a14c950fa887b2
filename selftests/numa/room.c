// SPDX-License-Identifier: MIT
/*
 * Headroom and claims on it, under cgroups that are made-up files. It calls
 * numa/numa.h as the rest of the library does. The guests try real cgroups.
 */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "numa/numa.h"
#include "selftests/evict/mounts.h"
#include "selftests/lib/harness.h"

/* A limit of 104 MiB leaves this, since 4 MiB are left free for a large request. */
#define ROOM (100 * MiB)
#define SWAP (50 * MiB)
#define SWAP_SLACK (ROOM + 4 * MiB) /* As much as the limit is never counted on. */
#define CLAIMANTS 8

#define BASE "/sys/fs/cgroup"

#define SET(file, bytes) ASSERT_EQ(0, write_file(file, "%llu\n", (unsigned long long)(bytes)))

FIXTURE(room)
{
	struct room_claim claim, other;
};

FIXTURE_VARIANT(room)
{
	const char *membership, *mountinfo, *job, *limit, *usage;
	bool v1;
};

FIXTURE_VARIANT_ADD(room, v1_beside_another_controller){
	"4:cpu,memory:/job/step\n0::/\n",
	"30 1 0:9 / " BASE "/pids rw - cgroup none rw,pids\n"
	"31 1 0:8 / " BASE "/both rw shared:4 - cgroup none rw,cpu,memory\n",
	"both/job",
	"memory.limit_in_bytes",
	"memory.usage_in_bytes",
	true,
};

FIXTURE_VARIANT_ADD(room, v2_mounted_twice){
	"0::/job/step\n",
	"30 1 0:9 / " BASE "/a\\040b rw - cgroup2 none rw\n"
	"31 1 0:9 /job " BASE "/a\\040b/job rw - cgroup2 none rw\n",
	"a b/job",
	"memory.max",
	"memory.current",
};

FIXTURE_VARIANT_ADD(room, v2_high_in_a_subtree){
	"0::/slice/job/step\n",
	"30 1 0:9 /sli " BASE "/decoy rw - cgroup2 none rw\n"
	"31 1 0:9 /slice " BASE "/part rw - cgroup2 none rw\n",
	"part/job",
	"memory.high",
	"memory.current",
};

static int replace_file(const char *path, const char *text)
{
	char copy[64];

	snprintf(copy, sizeof(copy), BASE "%s", strrchr(path, '/'));
	return write_file(copy, "%s", text) ?: mount_privately(copy, path, NULL, NULL);
}

/* Leaves the process in the folder of the job, which is the parent of its own cgroup. */
FIXTURE_SETUP(room)
{
	char *path = strdupa(variant->job);

	REQUIRE_MOUNT(mount_privately("none", BASE, "tmpfs", NULL));
	ASSERT_EQ(0, replace_file("/proc/self/cgroup", variant->membership));
	ASSERT_EQ(0, replace_file("/proc/self/mountinfo", variant->mountinfo));
	ASSERT_EQ(0, replace_file("/proc/meminfo", "MemAvailable: 9000000 kB\nSwapFree: 0 kB\n"));
	ASSERT_EQ(0, replace_file("/proc/sys/vm/swappiness", "60\n"));
	ASSERT_EQ(0, replace_file("/proc/swaps", "Filename Type Size Used Priority\n"));
	ASSERT_EQ(0, chdir(BASE));
	for (const char *name; (name = strsep(&path, "/"));)
		ASSERT_EQ(0, mkdir(name, 0700) || chdir(name));
	ASSERT_EQ(0, mkdir("step", 0700));
	SET(variant->limit, ROOM + 4 * MiB);
	SET(variant->usage, 0);
}

FIXTURE_TEARDOWN(room)
{
	host_room_release(&self->claim);
	host_room_release(&self->other);
}

/* The child of a fork() has a /proc/self of its own. */
static pid_t fork_in_job(void)
{
	pid_t pid = fork();

	if (!pid && (mount_privately(BASE "/cgroup", "/proc/self/cgroup", NULL, NULL) ||
		     mount_privately(BASE "/mountinfo", "/proc/self/mountinfo", NULL, NULL)))
		_exit(2);
	return pid;
}

TEST_F(room, is_the_least_that_any_ancestor_leaves)
{
	ASSERT_EQ(ROOM, host_room());
	SET(variant->usage, 30 * MiB);
	ASSERT_EQ(70 * MiB, host_room());
	ASSERT_EQ(0, chdir("step"));
	SET(variant->limit, 64 * MiB);
	SET(variant->usage, 10 * MiB);
	ASSERT_EQ(50 * MiB, host_room());
	SET(variant->usage, 70 * MiB);
	ASSERT_EQ(0, host_room());
}

TEST_F(room, heeds_the_limits_that_only_its_version_has)
{
	if (variant->v1) {
		ASSERT_EQ(0, chdir(".."));
		ASSERT_EQ(0, write_file("memory.stat", "hierarchical_memory_limit %d\n", 24 << 20));
		SET(variant->usage, 0);
	} else {
		SET("memory.max", 44 * MiB);
		SET("memory.high", 24 * MiB);
	}
	ASSERT_EQ(20 * MiB, host_room());
}

TEST_F(room, a_thread_may_hold_two_claims_that_fit_together)
{
	ASSERT_OK(host_room_claim(&self->claim, 60 * MiB, 40 * MiB));
	ASSERT_EQ(40 * MiB, host_room());
	ASSERT_FAILS(-ENOMEM, host_room_claim(&self->other, 41 * MiB, 0), "leave 40");
	ASSERT_FAILS(-ENOMEM, host_room_claim(&self->other, 30 * MiB, 11 * MiB), "keep free");
	ASSERT_FAILS(-ENOMEM, host_room_claim(&self->other, UINT64_MAX, 2), "cgroup");
	ASSERT_OK(host_room_claim(&self->other, 40 * MiB, 0));
	ASSERT_EQ(0, host_room());
	host_room_touched(&self->claim, 25 * MiB);
	ASSERT_EQ(25 * MiB, host_room());
	host_room_release(&self->claim);
	host_room_release(&self->other);
	ASSERT_EQ(ROOM, host_room());
}

TEST_F(room, a_small_request_leaves_less_free)
{
	SET(variant->usage, ROOM - 6 * MiB);
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, 8 * MiB + 513 * KiB, 0));
	ASSERT_OK(host_room_claim(&self->claim, 8 * MiB + 512 * KiB, 0));
	host_room_release(&self->claim);

	/* The kernel's count of the cache lags, so the first of it may be gone. */
	ASSERT_EQ(0, write_file("memory.stat", "%sactive_file %d\n", variant->v1 ? "total_" : "",
				256 << 10));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, 8 * MiB + 513 * KiB, 0));
}

TEST_F(room, a_claim_covers_the_pages_that_a_pool_faults_in)
{
	struct berth_placement populate = { sizeof(populate), .flags = BERTH_PLACE_POPULATE };
	struct berth_pool_opts opts = { .sz = sizeof(opts), .placement = &populate };
	struct berth_pool *pool;
	void *ptr;

	SET(variant->usage, ROOM - 6 * MiB);
	ASSERT_OK(berth_pool_create(&opts, &pool));
	ASSERT_FAILS(-ENOMEM, berth_alloc(pool, 10 * MiB, 0, &ptr), "cgroup");
	ASSERT_OK(host_room_claim(&self->claim, 6 * MiB, 0));
	ASSERT_OK(berth_alloc(pool, 4 * MiB, 0, &ptr));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(room, pages_that_replace_others_need_room_only_for_the_difference)
{
	struct berth_placement populate = { sizeof(populate), .flags = BERTH_PLACE_POPULATE };
	struct berth_pool_opts opts = { .sz = sizeof(opts), .placement = &populate };
	struct berth_pool *pool;
	void *ptr;

	ASSERT_OK(berth_pool_create(&opts, &pool));
	SET(variant->usage, ROOM + 4 * MiB);
	ASSERT_FAILS(-ENOMEM, host_room_claim_instead(&self->claim, 8 * MiB, 6 * MiB, false),
		     "cannot take 2 MiB");
	ASSERT_OK(host_room_claim_instead(&self->claim, 8 * MiB, 8 * MiB, true));
	ASSERT_OK(berth_alloc(pool, 8 * MiB, 0, &ptr));
	SET(variant->usage, 0);
	ASSERT_EQ(ROOM - 8 * MiB, host_room());
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(room, free_swap_counts_as_far_as_the_cgroup_may_use_it)
{
	ASSERT_EQ(0, write_file(BASE "/meminfo", "MemAvailable: 9000000 kB\nSwapFree: %d kB\n",
				(int)((SWAP + SWAP_SLACK) / KiB)));
	ASSERT_EQ(ROOM, host_room());
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + SWAP + 1, 0));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM, MiB));
	ASSERT_OK(host_room_claim(&self->claim, ROOM + SWAP, 0));
	host_room_release(&self->claim);

	SET(variant->v1 ? "memory.memsw.limit_in_bytes" : "memory.swap.max",
	    (variant->v1 ? ROOM + 4 * MiB : SWAP_SLACK) + 12 * MiB);
	SET(variant->v1 ? "memory.memsw.usage_in_bytes" : "memory.swap.current", 2 * MiB);
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + 11 * MiB, 0));
	ASSERT_OK(host_room_claim(&self->claim, ROOM + 10 * MiB, 0));
	host_room_release(&self->claim);

	SET(variant->v1 ? "memory.swappiness" : BASE "/swappiness", 0);
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + MiB, 0));
}

TEST_F(room, a_large_cgroup_leaves_a_gib_of_swap_free)
{
	SET(variant->limit, 8 * GiB);
	SET(variant->usage, 8 * GiB);
	ASSERT_EQ(0, write_file(BASE "/meminfo", "MemAvailable: 9000000 kB\nSwapFree: %d kB\n",
				(int)((GiB + SWAP) / KiB)));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, SWAP + 1, 0));
	ASSERT_OK(host_room_claim(&self->claim, SWAP, 0));
}

TEST_F(room, the_swap_cache_is_room_unless_swap_is_nearly_full)
{
	static const char meminfo[] =
		"MemAvailable: %d kB\nSwapCached: 921600 kB\nSwapFree: %d kB\n";

	ASSERT_EQ(0, write_file("memory.stat", "%sswapcached %d\n", variant->v1 ? "total_" : "",
				90 << 20));
	ASSERT_EQ(0, write_file(BASE "/meminfo", meminfo, 9000000, (int)(SWAP_SLACK / KiB)));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + 91 * MiB, 0));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + 10 * MiB, SPARE_NO_SWAP));
	ASSERT_OK(host_room_claim(&self->claim, ROOM + 90 * MiB, 0));
	host_room_release(&self->claim);

	ASSERT_EQ(0, write_file(BASE "/meminfo", meminfo, 9000000, (int)(SWAP_SLACK / KiB / 4)));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + 10 * MiB, 0));

	/* The machine's own counts too. */
	ASSERT_EQ(0, write_file(BASE "/meminfo", meminfo, 0, (int)(SWAP_SLACK / KiB)));
	ASSERT_OK(host_room_claim(&self->claim, ROOM, 0));
}

TEST_F(room, a_large_room_keeps_some_for_page_tables)
{
	SET(variant->limit, 8 * GiB);
	ASSERT_LT(host_room(), 8 * GiB - 8 * GiB / (getpagesize() / 8));
	ASSERT_GT(host_room(), 8 * GiB - 8 * GiB / 100);
}

TEST_F(room, zram_is_no_room_for_the_machine)
{
	SET(variant->limit, GiB);
	ASSERT_EQ(0, write_file(BASE "/meminfo", "MemAvailable: 102400 kB\nSwapFree: 163840 kB\n"));
	ASSERT_EQ(0, write_file(BASE "/swaps", "Filename Type Size Used Priority\n"
					       "/dev/zram0    partition\t163840\t\t10240\t\t100\n"
					       "/zram.img     file\t\t10240\t\t0\t\t-2\n"));
	ASSERT_EQ(-ENOMEM, host_room_claim(&self->claim, ROOM + 11 * MiB, 0));
	ASSERT_OK(host_room_claim(&self->claim, ROOM + 10 * MiB, 0));
}

TEST_F(room, the_machine_spares_protected_cache_too)
{
	ASSERT_EQ(0,
		  write_file(BASE "/meminfo", "MemAvailable: 92160 kB\nActive(file): 81920 kB\n"));
	ASSERT_EQ(0, mkdir("../database", 0700) || chdir("../database"));
	SET("memory.min", 50 * MiB);
	SET("memory.current", 70 * MiB);
	ASSERT_EQ(0, write_file("memory.stat", "active_file %d\n", 60 << 20));
	/* Reclaim can take 20 of its 60 MiB. Version 1 protects nothing. */
	ASSERT_EQ(variant->v1 ? 90 * MiB : 50 * MiB, host_room());
}

TEST_F(room, the_claim_of_a_stopped_process_holds_and_that_of_a_killed_one_ends)
{
	pid_t holder = fork_in_job();
	int status;

	if (!holder) {
		if (host_room_claim(&self->claim, 70 * MiB, 0) ||
		    host_room_claim(&self->other, 20 * MiB, 0))
			_exit(1);
		host_room_touched(&self->claim, 10 * MiB);
		raise(SIGSTOP);
		_exit(0);
	}
	ASSERT_EQ(holder, waitpid(holder, &status, WUNTRACED));
	ASSERT_TRUE(WIFSTOPPED(status));
	EXPECT_EQ(20 * MiB, host_room());
	EXPECT_OK(host_room_claim(&self->other, 10 * MiB, 0));
	EXPECT_EQ(-ENOMEM, host_room_claim(&self->claim, 50 * MiB, 0));
	EXPECT_TRUE(strstr(berth_last_error(), "claimed"));
	ASSERT_EQ(0, kill(holder, SIGKILL));
	ASSERT_EQ(holder, waitpid(holder, NULL, 0));
	ASSERT_OK(host_room_claim(&self->claim, 90 * MiB, 0));
}

TEST_F(room, a_forked_child_does_not_keep_a_claim_alive)
{
	int alive[2], ready[2], status;
	pid_t holder;
	char byte;

	ASSERT_EQ(0, pipe(alive) || pipe(ready));
	holder = fork_in_job();
	if (!holder) {
		close(alive[1]);
		if (host_room_claim(&self->claim, 70 * MiB, 0))
			_exit(1);
		if (!fork())
			_exit(write(ready[1], "", 1) != 1 || read(alive[0], &byte, 1));
		_exit(read(ready[0], &byte, 1) != 1);
	}
	ASSERT_EQ(holder, waitpid(holder, &status, 0));
	ASSERT_EQ(0, status);
	ASSERT_EQ(ROOM, host_room());
	close(alive[1]);
}

/* Takes 30 MiB several times. Returns non-NULL if it ever meets three other holders. */
static void *take_turns(void *shared)
{
	int *holders = shared;
	bool failed = false;

	for (int turn = 0; turn < 3 && !failed; turn++) {
		struct room_claim claim;

		/* On a busy machine, the holders can look stalled. */
		while (host_room_claim(&claim, 30 * MiB, 0))
			;
		failed = __atomic_add_fetch(holders, 1, __ATOMIC_SEQ_CST) > 3;
		usleep(2000);
		__atomic_sub_fetch(holders, 1, __ATOMIC_SEQ_CST);
		host_room_release(&claim);
	}
	return failed ? shared : NULL;
}

TEST_F(room, racing_threads_and_processes_take_turns)
{
	int *holders =
		mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pthread_t threads[CLAIMANTS / 2];
	void *failed;
	int status;

	ASSERT_NE(MAP_FAILED, holders);
	for (int i = 0; i < CLAIMANTS / 2; i++) {
		if (!fork_in_job())
			_exit(!!take_turns(holders));
	}
	for (int i = 0; i < CLAIMANTS / 2; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, take_turns, holders));
	for (int i = 0; i < CLAIMANTS / 2; i++) {
		ASSERT_EQ(0, pthread_join(threads[i], &failed));
		EXPECT_EQ(NULL, failed);
		ASSERT_LT(0, wait(&status));
		EXPECT_EQ(0, status);
	}
}

TEST_F(room, a_limit_that_cannot_be_read_is_not_taken_for_none)
{
	struct rlimit files;
	int ret = -ENOMEM;

	ASSERT_EQ(ROOM, host_room());
	ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &files));
	for (rlim_t most = 3; most < 24 && ret == -ENOMEM; most++) {
		ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, files.rlim_max }));
		ret = host_room_claim(&self->claim, 2 * ROOM, 0);
	}
	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &files));
	ASSERT_EQ(-ENOMEM, ret);
}

TEST_HARNESS_MAIN
