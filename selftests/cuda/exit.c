// SPDX-License-Identifier: MIT
/*
 * A process may exit at any moment. No thread of Berth's then calls the driver during or after its
 * exit handler, which the model counts as a fault, and which a real driver answers with a crash.
 */
#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define SIZE (64 * MiB)
#define MUST(call)                                                                   \
	do {                                                                         \
		if (call) {                                                          \
			ksft_print_msg("%s fails: %s\n", #call, berth_last_error()); \
			fflush(stdout);                                              \
			_exit(1);                                                    \
		}                                                                    \
	} while (0)

static const struct model_control *model;
static struct berth_pool *pool;
static struct berth_job *job; /* that was left running */
static void *block;
static bool pinning_is_cut_short;

/* It is registered before the driver's handler, and so runs after it. */
static void judge(void)
{
	uint64_t calls = model ? model->calls() : 0;
	int ret = job ? berth_job_wait(job) : 0;

	MUST(ret && ret != -ENODEV);
	usleep(100000);
	MUST(model && (model->faults() || model->calls() != calls));
	MUST(pinning_is_cut_short && evict_info(pool).pinned_bytes >= SIZE);
	_exit(0);
}

static bool exits_well(void (*program)(void))
{
	pid_t child;

	fflush(stdout);
	child = fork();
	if (child)
		return ends_well(child);
	model = model_cuda();
	if (model)
		model->allow_leaks();
	atexit(judge);
	program();
	exit(1);
}

static void make_pool(int node, size_t size, const char *slowdown)
{
	BERTH_OPTS(berth_evict_opts, keep, .flags = BERTH_EVICT_KEEP_BACKUP);

	MUST(berth_pool_create(OPTS(.node = node), &pool));
	MUST(berth_pool_set_evict_opts(pool, &keep));
	MUST(berth_alloc(pool, size, 0, &block));
	MUST(berth_fill(block, 7, size));
	MUST(model && model->set("timed", slowdown));
}

static void leave_a_job(void)
{
	make_pool(CUDA0, SIZE, "50");
	MUST(berth_pool_evict_start(pool, BERTH_TIER_HOST, &job));
}

TEST(with_a_job_running)
{
	ASSERT_TRUE(exits_well(leave_a_job));
}

/* On the model, pinning all of the backup would take five seconds. */
static void leave_a_backup_to_pin(void)
{
	make_pool(CUDA0, SIZE, "200");
	MUST(berth_pool_evict(pool, BERTH_TIER_HOST));
	pinning_is_cut_short = model;
}

TEST(without_waiting_until_a_backup_is_pinned)
{
	ASSERT_TRUE(exits_well(leave_a_backup_to_pin));
}

static void use_the_background_before_the_driver(void)
{
	MUST(berth_pool_create(NULL, &pool));
	MUST(berth_alloc(pool, SIZE, 0, &block));
	MUST(berth_fill(block, 7, SIZE));
	MUST(berth_pool_evict(pool, BERTH_TIER_HOST));
	MUST(berth_pool_destroy(pool));
	make_pool(CUDA0, SIZE, "20");
	MUST(berth_pool_evict(pool, BERTH_TIER_HOST));
}

TEST(whichever_started_first)
{
	ASSERT_TRUE(exits_well(use_the_background_before_the_driver));
}

static void *keep_filling(void *unused)
{
	while (!berth_fill(block, 1, 1))
		;
	MUST(!strstr(berth_last_error(), "exiting"));
	return NULL;
}

static void leave_a_thread(void)
{
	pthread_t thread;

	make_pool(CUDA0, MiB, NULL);
	MUST(pthread_create(&thread, NULL, keep_filling, NULL));
	pthread_detach(thread);
	usleep(10000);
}

TEST(with_a_thread_of_the_program_in_a_call)
{
	ASSERT_TRUE(exits_well(leave_a_thread));
}

static void sleep_and_wake_at_exit(void)
{
	MUST(berth_pool_evict(pool, BERTH_TIER_HOST));
	MUST(berth_pool_restore(pool));
	MUST(bytes_check(block, SIZE, 7));
	MUST(model && model->set("timed", "50"));
	MUST(berth_pool_evict_start(pool, BERTH_TIER_DISK, &job));
}

static void leave_a_handler(void)
{
	MUST(!cuda());
	atexit(sleep_and_wake_at_exit);
	make_pool(CUDA0, SIZE, NULL);
}

TEST(after_a_handler_of_the_program_has_used_a_pool)
{
	ASSERT_TRUE(exits_well(leave_a_handler));
}

static void leave_a_job_behind_an_endless_kernel(void)
{
	struct berth_job *stuck;

	make_pool(CUDA0, MiB, NULL);
	MUST(cuda_push(0) || cuda_spin(NULL, UINT64_MAX));
	MUST(berth_pool_evict_start(pool, BERTH_TIER_HOST, &stuck));
	while (model && !model->calls_named("cuCtxSynchronize"))
		usleep(1000);
}

TEST(though_a_job_waits_for_a_kernel_that_never_ends)
{
	REQUIRE_MODEL();
	ASSERT_TRUE(exits_well(leave_a_job_behind_an_endless_kernel));
}

static void *ask_the_driver(void *unused)
{
	return (void *)(intptr_t)cuda_push(0);
}

static void call_too_late(void)
{
	pthread_t thread;
	void *result;

	MUST(cuda_push(0) != CUDA_ERROR_DEINITIALIZED || model->faults());
	MUST(pthread_create(&thread, NULL, ask_the_driver, NULL) || pthread_join(thread, &result));
	_exit(model->faults() != 1);
}

static void call_the_driver_after_its_handler(void)
{
	atexit(call_too_late);
	MUST(!cuda());
}

TEST(the_model_would_notice_a_late_call)
{
	REQUIRE_MODEL();
	ASSERT_TRUE(exits_well(call_the_driver_after_its_handler));
}

TEST_HARNESS_MAIN
