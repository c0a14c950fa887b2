// SPDX-License-Identifier: MIT
/*
 * In a guest: a seeded random mix of the calls that take host memory. Before each, the cgroup's
 * limit shrinks to about what the call needs. The guest fails if a call is killed, and this test
 * if one is refused although malloc() can have a tenth more. $SEED and $STEPS choose another run.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sysinfo.h>

#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

/*
 * A tenth of the least size covers what Berth cannot count on: its slack and staging, and two
 * batches of 64 pages for each CPU, by which the kernel's counts of usage and of cache may be off.
 */
#define LEAST_SIZE (10 * (2 * MiB + 2UL * 64 * getpagesize() * get_nprocs()))
#define SIZE_SPAN (12 * MiB)
#define DISK_FILE "/var/tmp/mix"
#define RAM_FILE "/dev/shm/mix"
#define CACHE_FILE "/var/tmp/mix-cache"
#define ODD_OFFSET 104
#define GROWTH (2 * MiB)
#define STAMP_STEP (512 * KiB)
/* As a limit, this is none: no step comes near it. */
#define AMPLE GiB

static const struct kind {
	const char *name;
	uint64_t flags;
	struct berth_placement placement;
} kinds[] = {
	{ "plain", 0, { 0 } },
	{ "dedicated", BERTH_POOL_DEDICATED, { 0 } },
	{ "strict", BERTH_POOL_STRICT, { 0 } },
	{ "populated", BERTH_POOL_DEDICATED, { .flags = BERTH_PLACE_POPULATE } },
	{ "locked", 0, { .flags = BERTH_PLACE_LOCK } },
	{ "interleaved", BERTH_POOL_STRICT, { .policy = BERTH_POLICY_INTERLEAVE } },
	{ "exportable", BERTH_POOL_EXPORTABLE | BERTH_POOL_STRICT, { 0 } },
};

/* One call on one pool. Its block, if it has one, has stamps that must outlast the call. */
struct step {
	const struct kind *kind;
	struct berth_pool *pool;
	size_t size;
	char *block;
	void *other;
	pid_t child;
	int fd;
};

static const int cpu = BERTH_CPU(0);

static int stamp(struct step *step)
{
	int ret = berth_alloc(step->pool, step->size, 0, (void **)&step->block);

	ret = ret ?: berth_fill(step->block, 1, step->size);
	for (size_t at = 0; !ret && at < step->size; at += STAMP_STEP)
		step->block[at] = (char)(at / STAMP_STEP);
	return ret;
}

static bool has_stamps(const struct step *step)
{
	for (size_t at = 0; step->block && at < step->size; at += STAMP_STEP) {
		if (step->block[at] != (char)(at / STAMP_STEP) || step->block[at + 1] != 1)
			return false;
	}
	return true;
}

/* These prepare a call, with no limit. */

static int nothing(struct step *step)
{
	return 0;
}

static int stamp_less(struct step *step)
{
	step->size -= GROWTH;
	return stamp(step);
}

static int share_with_child(struct step *step)
{
	int ret = stamp(step);

	step->child = fork();
	if (!step->child)
		_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) ?: pause());
	return ret;
}

static int sleep_in_ram(struct step *step)
{
	return stamp(step) ?: berth_pool_evict(step->pool, BERTH_TIER_HOST);
}

static int sleep_on_disk(struct step *step)
{
	return stamp(step) ?: berth_pool_evict(step->pool, BERTH_TIER_DISK);
}

static int open_disk_file(struct step *step)
{
	step->fd = open(DISK_FILE, O_CREAT | O_RDWR, 0600);
	return ftruncate(step->fd, step->size + ODD_OFFSET) ? -errno : 0;
}

static int open_ram_file(struct step *step)
{
	step->fd = open(RAM_FILE, O_CREAT | O_RDWR, 0600);
	return unlink(RAM_FILE) ? -errno : stamp(step);
}

/* These are the calls. */

static int allocate_and_fill(struct step *step)
{
	return berth_alloc(step->pool, step->size, 0, &step->other) ?:
		       berth_fill(step->other, 2, step->size);
}

static int allocate_zeros_resident(struct step *step)
{
	return berth_calloc(step->pool, 1, step->size, 0, &step->other) ?:
		       berth_make_resident(step->other, &cpu, 1, BERTH_ACCESS_READ_WRITE);
}

static int allocate_and_copy(struct step *step)
{
	return berth_alloc(step->pool, step->size, 0, &step->other) ?:
		       berth_copy(step->other, step->block, step->size);
}

static int reallocate(struct step *step)
{
	return berth_realloc(step->pool, step->size + GROWTH, 0, (void **)&step->block);
}

static int commit(struct step *step)
{
	int ret = berth_alloc_sparse(step->pool, GiB, 0, &step->other);

	/* Not every kind of pool has sparse blocks. */
	if (ret == -EOPNOTSUPP || ret == -EINVAL)
		return allocate_and_fill(step);
	return ret					     ?:
		       berth_commit(step->other, step->size) ?:
							       berth_fill(step->other, 2, step->size);
}

static int make_resident(struct step *step)
{
	return berth_make_resident(step->block, &cpu, 1, BERTH_ACCESS_READ_WRITE);
}

static int evict_to_ram(struct step *step)
{
	return berth_pool_evict(step->pool, BERTH_TIER_HOST);
}

static int evict_anywhere(struct step *step)
{
	return berth_pool_evict(step->pool, BERTH_TIER_AUTO);
}

static int spill_to_tmpfs(struct step *step)
{
	int ret = setenv("BERTH_SPILL_DIR", "/dev/shm", 1) ?:
			  berth_pool_evict(step->pool, BERTH_TIER_DISK);

	unsetenv("BERTH_SPILL_DIR");
	return ret == -ENOSPC ? -ENOMEM : ret;
}

static int save_to_ram(struct step *step)
{
	BERTH_OPTS(berth_request, request, .tier = BERTH_TIER_HOST);

	return berth_save(step->pool, &request, NULL);
}

static int restore(struct step *step)
{
	return berth_pool_restore(step->pool);
}

static int load(struct step *step)
{
	return berth_pool_load(step->pool, step->fd,
			       &(struct berth_file_block){ ODD_OFFSET, step->size }, 1, NULL);
}

static int store(struct step *step)
{
	return berth_pool_store(step->pool, step->fd,
				&(struct berth_file_block){ 0, step->size, step->block }, 1, NULL);
}

static int migrate(struct step *step)
{
	return berth_pool_migrate(step->pool, BERTH_CPU(1));
}

static int create_buffer(struct step *step)
{
	BERTH_OPTS(berth_buffer_opts, opts, cpu,
		   .placement = PLACEMENT(.flags = BERTH_PLACE_POPULATE));
	struct berth_buffer *buffer;

	return berth_buffer_create(&opts, step->size, &buffer) ?: berth_buffer_release(buffer);
}

static int lock_own_memory(struct step *step)
{
	void *own = malloc(step->size);
	int ret = berth_host_lock(own, step->size, &cpu, 1, NULL) ?:
			  berth_host_unlock(own, step->size);

	free(own);
	return ret;
}

#define CALL(prepare, call, ...)                                \
	{                                                       \
#prepare ", " #call, prepare, call, __VA_ARGS__ \
	}

static const struct call {
	const char *name;
	int (*prepare)(struct step *step);
	int (*call)(struct step *step);
	bool needs_ram; /* What it asks for is RAM itself, for which swap is no substitute. */
} calls[] = {
	CALL(nothing, allocate_and_fill),
	CALL(nothing, allocate_zeros_resident),
	CALL(stamp, allocate_and_copy),
	CALL(stamp_less, reallocate),
	CALL(nothing, commit),
	CALL(share_with_child, make_resident),
	CALL(stamp, evict_to_ram, true),
	CALL(stamp, evict_anywhere),
	CALL(stamp, spill_to_tmpfs),
	CALL(sleep_on_disk, save_to_ram, true),
	CALL(sleep_in_ram, restore),
	CALL(sleep_on_disk, restore),
	CALL(open_disk_file, load),
	CALL(open_ram_file, store),
	CALL(share_with_child, migrate, true),
	CALL(nothing, create_buffer),
	CALL(nothing, lock_own_memory, true),
};

/* Asks the kernel, by a child that is the OOM killer's first choice. */
static bool malloc_fits(size_t size)
{
	int status = -1;
	pid_t probe = fork();

	if (!probe) {
		int adjustment = open("/proc/self/oom_score_adj", O_WRONLY);
		volatile char *bytes = malloc(size);

		if (prctl(PR_SET_NAME, "malloc-probe") || write(adjustment, "1000", 4) != 4)
			_exit(0);
		for (size_t at = 0; at < size; at += 4 * KiB)
			bytes[at] = 1;
		_exit(0);
	}
	waitpid(probe, &status, 0);
	return WIFEXITED(status);
}

/*
 * Leaves @ram and @swap beyond what cannot be reclaimed. The kernel may kill if the pages on their
 * way to swap fill it, so Berth leaves a place there for all that the limit holds. That comes on top.
 */
static int shrink(size_t ram, size_t swap)
{
	long used = cgroup_get("memory.current") - cgroup_stat("active_file") -
		    cgroup_stat("inactive_file");

	return cgroup_set("memory.swap.max", cgroup_get("memory.swap.current") + swap + used + ram) ?:
		       cgroup_set("memory.max", used + ram);
}

/* A malloc() that needs what shrink() put on top lives or dies by the speed of the disk. */
static int take_swap_slack_away(void)
{
	return cgroup_set("memory.swap.max",
			  cgroup_get("memory.swap.max") - cgroup_get("memory.max"));
}

FIXTURE(mix){};

FIXTURE_VARIANT(mix)
{
	enum swap swap;
	bool limits_swap; /* By default a cgroup may use all of the machine's. */
};

FIXTURE_VARIANT_ADD(mix, without_swap){ SWAP_NONE };
FIXTURE_VARIANT_ADD(mix, with_swap){ SWAP_DISK };
FIXTURE_VARIANT_ADD(mix, with_limited_swap){ SWAP_DISK, true };

FIXTURE_SETUP(mix)
{
	ASSERT_EQ(0, swap_set(variant->swap));
	ASSERT_EQ(0, cgroup_enter("memory.max", "max"));
	/* The probe's every death would otherwise list all processes. */
	ASSERT_EQ(0, shell("echo 0 >/proc/sys/vm/oom_dump_tasks; truncate -s 8M " CACHE_FILE));
}

FIXTURE_TEARDOWN(mix)
{
	unlink(DISK_FILE);
	unlink(CACHE_FILE);
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

TEST_F_TIMEOUT(mix, is_never_killed_and_never_refused_in_vain, 1000)
{
	uint64_t seed = setting("SEED", 1), state = 2 * seed + variant->swap;
	size_t steps = setting("STEPS", 2 * ARRAY_SIZE(calls)), refusals = 0;
	/* The harness puts this on the line of the result, even if the test is killed. */
	char *message = _metadata->results->reason;
	size_t capacity = sizeof(_metadata->results->reason);

	for (size_t i = 0; i < steps; i++) {
		/* Every call has its turn, and all else is random. */
		const struct call *call = &calls[(i + seed) % ARRAY_SIZE(calls)];
		const struct kind *kind = &kinds[next_random(&state) % ARRAY_SIZE(kinds)];
		size_t size = LEAST_SIZE + align_down(next_random(&state) % SIZE_SPAN, 2 * MiB);
		size_t room = size * (90 + next_random(&state) % 36) / 100;
		size_t swap = variant->swap ? room * (next_random(&state) % 30) / 100 : 0;
		bool needs_ram = call->needs_ram || kind->placement.flags & BERTH_PLACE_LOCK;
		struct berth_placement placement = kind->placement;
		BERTH_OPTS(berth_pool_opts, opts, .flags = kind->flags, .placement = &placement);
		struct step step = { kind, .size = size, .fd = -1 };
		int length, ret;

		length = snprintf(message, capacity,
				  "seed %ju, step %zu: %s, %s, %zu MiB in %zu with %zu of swap",
				  (uintmax_t)seed, i, call->name, kind->name, size / MiB,
				  room / MiB, swap / MiB);
		placement.sz = sizeof(placement);
		ASSERT_OK(berth_pool_create(&opts, &step.pool));
		/* Trimming waits for what earlier calls left to be freed. */
		ASSERT_OK(call->prepare(&step) ?: berth_pool_trim(step.pool));
		if (next_random(&state) % 2)
			ASSERT_EQ(0, shell("cat " CACHE_FILE " >/dev/null"));

		ASSERT_EQ(0, shrink(needs_ram ? room : room - swap,
				    variant->limits_swap ? swap : AMPLE));
		ret = call->call(&step);
		snprintf(message + length, capacity - length, ": %s",
			 ret ? berth_last_error() : "done");
		if (getenv("VERBOSE"))
			TH_LOG("%s", message);
		ASSERT_TRUE(!ret || ret == -ENOMEM);
		if (ret) {
			refusals++;
			ASSERT_EQ(0, variant->limits_swap ? take_swap_slack_away() : 0);
			ASSERT_EQ(0, needs_ram ? cgroup_set("memory.swap.max", 0) : 0);
			ASSERT_FALSE(malloc_fits(size + size / 10));
		}
		ASSERT_EQ(0, shrink(AMPLE, AMPLE));

		ASSERT_OK(berth_pool_restore(step.pool) ?: berth_pool_validate(step.pool));
		ASSERT_TRUE(has_stamps(&step));
		if (step.child)
			ASSERT_EQ(step.child,
				  kill(step.child, SIGKILL) ?: waitpid(step.child, NULL, 0));
		close(step.fd);
		ASSERT_OK(berth_pool_destroy(step.pool));
		/*
		 * Pages that are freed on their way to swap keep their place there until the next
		 * reclaim. No figure tells how many, so shrink() would leave an unknown room.
		 */
		ASSERT_EQ(0, variant->swap ? swap_empty() : 0);
	}
	*message = '\0';
	TH_LOG("seed %ju: %zu of %zu calls were refused", (uintmax_t)seed, refusals, steps);
	ASSERT_LT(0, refusals);
	ASSERT_LT(refusals, steps);
}

TEST_HARNESS_MAIN
