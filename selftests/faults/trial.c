// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "selftests/faults/trial.h"

#define MAX_WATCHED 8
#define TRIAL_SECONDS 120

struct subject subject;

static struct berth_pool *pools[MAX_WATCHED];
static struct {
	void *ptr;
	size_t size;
} blocks[MAX_WATCHED];
static size_t nr_pools, nr_blocks;

/* What a trial tells the sweep. */
static struct {
	bool driver_stays_down; /* what the sweep tells a trial */
	bool injected;
	size_t open_files, lost;
} * outcome;

void trial_must(int result, const char *call, int line)
{
	if (!result)
		return;
	printf("# line %d: %s gave %d: %s\n", line, call, result, berth_last_error());
	printf("# the first fault was in %s\n", inject_first() ?: "nothing");
	fflush(stdout);
	_exit(1);
}

void watch_pool(struct berth_pool *pool)
{
	MUST(nr_pools == MAX_WATCHED);
	pools[nr_pools++] = pool;
}

struct berth_pool *watched_pool(uint64_t flags)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts),
					.node = subject.node,
					.memory = subject.memory,
					.flags = flags,
					.chunk_size = 2 * MiB };
	struct berth_pool *pool;

	MUST(berth_pool_create(&opts, &pool));
	watch_pool(pool);
	return pool;
}

void *watched_block(struct berth_pool *pool, size_t size)
{
	MUST(nr_blocks == MAX_WATCHED);
	MUST(berth_alloc(pool, size, 0, &blocks[nr_blocks].ptr));
	MUST(pattern_write(blocks[nr_blocks].ptr, size, nr_blocks));
	blocks[nr_blocks].size = size;
	return blocks[nr_blocks++].ptr;
}

static void check_watched(bool may_be_away)
{
	for (size_t i = 0; i < nr_pools; i++)
		MUST(berth_pool_validate(pools[i]));
	for (size_t i = 0; i < nr_blocks; i++) {
		int ret = pattern_check(blocks[i].ptr, blocks[i].size, i);
		/* The retry must bring these back, and the last check sees to it. */
		bool away = (ret == -EBUSY && strstr(berth_last_error(), "is evicted")) ||
			    (ret == -EIO && strstr(berth_last_error(), "repeat the migration"));

		MUST(may_be_away && away ? 0 : ret);
	}
}

/* Out of memory, the errno of the system call that failed, or a driver that did not start. */
static bool documented(int result)
{
	return result == -ENOMEM || result == -EMFILE || result == -ENOSPC || result == -EIO ||
	       result == -EAGAIN ||
	       (result == -ENODEV && strstr(berth_last_error(), "cannot start"));
}

static bool says_device_lost(int result)
{
	return result == -EIO && strstr(berth_last_error(), "restart the process");
}

static bool watched_pool_is_lost(void)
{
	for (size_t i = 0; i < nr_pools; i++) {
		void *ptr = NULL;

		if (says_device_lost(berth_alloc(pools[i], 1, 0, &ptr)))
			return true;
		MUST(berth_free(ptr));
	}
	return false;
}

/*
 * The one outcome with no retry. A copy was queued, and then no wait for it would work, so
 * the device may still write, and its pool refuses to hand out memory ever again.
 */
static void end_with_device_lost(void)
{
	MUST(!outcome->driver_stays_down);
	for (size_t i = 0; i < nr_pools; i++)
		MUST(berth_pool_validate(pools[i]));
	model_of(subject.node)->allow_leaks();
	outcome->injected = true;
	outcome->lost++;
	_exit(0);
}

void trial_retried(int result, const char *call, int line)
{
	if (says_device_lost(result))
		end_with_device_lost();
	trial_must(result, call, line);
}

void trial_failed(int result, const char *call, int line)
{
	inject_end();
	if (!inject_first() || !documented(result) || strlen(berth_last_error()) < 20)
		trial_must(result, call, line);
	if (outcome->driver_stays_down && watched_pool_is_lost())
		end_with_device_lost();
	check_watched(true);
}

static size_t count_open_files(void)
{
	DIR *dir = opendir("/proc/self/fd");
	size_t count = 0;

	MUST(!dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static void check_nothing_held(void)
{
	const struct model_control *model = model_of(subject.node);
	struct berth_usage_info usage = { .sz = sizeof(usage) };
	struct model_counts counts = { 0 };

	MUST(berth_node_usage(subject.node, subject.memory, &usage));
	MUST(usage.held_bytes != 0);
	MUST(berth_node_usage(BERTH_CPU(0), BERTH_MEMORY_HOST, &usage));
	MUST(usage.held_bytes != 0);
	if (model)
		model->counts(&counts);
	MUST(counts.mappings != 0);
	MUST(counts.buffers != 0);
	MUST(counts.reservations != 0);
	MUST(counts.registrations != 0);
}

static void run_trial(void (*scenario)(void))
{
	alarm(TRIAL_SECONDS);
	scenario();
	check_watched(false);
	while (nr_pools--)
		MUST(berth_pool_destroy(pools[nr_pools]));
	/* Making and destroying a pool gives back what the drivers had refused to take. */
	MUST(node_usable(subject.node));
	check_nothing_held();
	outcome->injected = inject_first();
	outcome->open_files = count_open_files();
	/* Not _exit(): LeakSanitizer, where it is linked, looks now. */
	exit(0);
}

static bool trial_passes(void (*scenario)(void), enum fault fault, uint64_t nth, bool onward)
{
	int status = -1;
	pid_t pid;

	fflush(stdout);
	pid = fork();
	if (!pid) {
		inject_plan(fault, nth, onward, model_of(subject.node));
		run_trial(scenario);
	}
	waitpid(pid, &status, 0);
	if (WIFSIGNALED(status))
		printf("# killed by signal %d\n", WTERMSIG(status));
	return !status;
}

/*
 * LeakSanitizer reads 10 MB of global data as each trial ends. One look from the parent maps those
 * pages, which spares every trial thousands of page faults.
 */
static void warm_up_leak_check(void)
{
#ifdef __SANITIZE_ADDRESS__
	MUST(__lsan_do_recoverable_leak_check());
#endif
}

size_t sweep(void (*scenario)(void), struct subject on)
{
	static const char *const names[] = { "allocation", "system call", "driver call" };
	size_t runs = 0, failures = 0, open_files;

	subject = on;
	warm_up_leak_check();
	outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	if (outcome == MAP_FAILED || !trial_passes(scenario, FAULT_METADATA, UINT64_MAX, false))
		return 0;
	open_files = outcome->open_files;
	for (int plan = 0; plan < 2 * NR_FAULTS; plan++) {
		outcome->injected = true;
		outcome->driver_stays_down = plan / 2 == FAULT_DRIVER && plan % 2;
		for (uint64_t nth = 1; outcome->injected && failures < 5; nth++, runs++) {
			bool passed = trial_passes(scenario, plan / 2, nth, plan % 2);

			if (passed && outcome->open_files <= open_files)
				continue;
			printf("# %s %ju%s: %s\n", names[plan / 2], (uintmax_t)nth,
			       plan % 2 ? " and onward" : "",
			       passed ? "a file descriptor leaked" : "failed");
			failures++;
		}
	}
	printf("# %zu runs, %zu of them ending with the device lost\n", runs, outcome->lost);
	return failures ? 0 : runs;
}
