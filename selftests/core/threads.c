// SPDX-License-Identifier: MIT
/* Several threads on one pool. The full check runs these under ThreadSanitizer. */
#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "selftests/lib/harness.h"
#include "models/control.h"

#define NR_WORKERS 3
#define NR_SHARED 32
#define STEPS 1500

struct crowd {
	struct berth_pool *pool;
	int node, peer;
	void *shared[NR_SHARED]; /* blocks on their way to another thread */
	unsigned int started, finished;
	char complaint[1024];
	pthread_barrier_t barrier;
};

FIXTURE(threads)
{
	struct crowd *crowd;
};

BACKEND_VARIANTS(threads);

FIXTURE_SETUP(threads)
{
	REQUIRE_NODE(variant->node);
	self->crowd = calloc(1, sizeof(*self->crowd));
	self->crowd->node = variant->node;
	self->crowd->peer = find_peer(variant->node, variant->memory);
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->crowd->pool));
}

FIXTURE_TEARDOWN(threads)
{
	if (!self->crowd)
		return;
	if (self->crowd->pool)
		EXPECT_OK(berth_pool_validate(self->crowd->pool));
	EXPECT_OK(berth_pool_destroy(self->crowd->pool));
	free(self->crowd);
}

/* Keeps the first failure: the harness's checks are for the main thread alone. */
static bool expect(struct crowd *crowd, int ret, const char *what)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

	if (!ret)
		return true;
	pthread_mutex_lock(&lock);
	if (!crowd->complaint[0])
		snprintf(crowd->complaint, sizeof(crowd->complaint), "%s: %d: %s", what, ret,
			 berth_last_error());
	pthread_mutex_unlock(&lock);
	return false;
}

#define EXPECT(call) expect(crowd, call, #call)
/* While the pool is evicted, or on its way there or back, calls are turned away. */
#define PATIENTLY(call)                             \
	({                                          \
		int result;                         \
		while ((result = (call)) == -EBUSY) \
			usleep(200);                \
		expect(crowd, result, #call);       \
	})

/* Every block's pattern follows from its address, so any thread can check it. */
static void check_and_free(struct crowd *crowd, void *ptr)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	if (!ptr || !EXPECT(berth_query(ptr, &info)))
		return;
	EXPECT(info.base != ptr || info.pool != crowd->pool);
	PATIENTLY(pattern_check(ptr, min_size(info.size, 512), (uintptr_t)ptr));
	EXPECT(berth_free(ptr));
}

static void change_residency(struct crowd *crowd, void *ptr)
{
	const struct model_control *model = crowd->peer ? model_of(crowd->peer) : NULL;
	int node = crowd->peer ?: crowd->node;
	char byte;

	PATIENTLY(berth_make_resident(ptr, &node, 1, BERTH_ACCESS_READ_WRITE));
	if (model && PATIENTLY(berth_pool_pin(crowd->pool))) {
		EXPECT(model->read(BERTH_NODE_INDEX(node), &byte, ptr, 1));
		EXPECT(berth_pool_unpin(crowd->pool));
	}
	PATIENTLY(berth_make_unresident(ptr, &node, 1));
}

static void *work(void *data)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct crowd *crowd = data;
	uint64_t state = __atomic_add_fetch(&crowd->started, 1, __ATOMIC_RELAXED);

	for (int step = 0; step < STEPS; step++) {
		uint64_t choice = next_random(&state);
		size_t size = 1 + next_random(&state) % ((size_t)64 << choice % 14);
		void **shared = &crowd->shared[choice / 16 % NR_SHARED], *ptr;

		if (!PATIENTLY(berth_alloc(crowd->pool, size, 0, &ptr)))
			break;
		PATIENTLY(pattern_write(ptr, min_size(size, 512), (uintptr_t)ptr));
		if (step % 16 == 0)
			change_residency(crowd, ptr);
		/* Another thread may be freeing this one; either answer is right. */
		if (!berth_query(__atomic_load_n(shared, __ATOMIC_RELAXED), &info))
			EXPECT(info.pool != crowd->pool);
		check_and_free(crowd, __atomic_exchange_n(shared, ptr, __ATOMIC_ACQ_REL));
	}
	__atomic_add_fetch(&crowd->finished, 1, __ATOMIC_RELEASE);
	return NULL;
}

static void disturb(struct crowd *crowd)
{
	for (int round = 0; __atomic_load_n(&crowd->finished, __ATOMIC_ACQUIRE) < NR_WORKERS;
	     round++) {
		EXPECT(berth_pool_validate(crowd->pool));
		EXPECT(berth_pool_trim(crowd->pool));
		if (round % 4 == 0) {
			PATIENTLY(berth_pool_evict(crowd->pool, BERTH_TIER_HOST));
			EXPECT(berth_pool_restore(crowd->pool));
		}
		usleep(5000);
	}
}

static void run_crowd(struct __test_metadata *_metadata, struct crowd *crowd)
{
	pthread_t workers[NR_WORKERS];

	for (int i = 0; i < NR_WORKERS; i++)
		ASSERT_EQ(0, pthread_create(&workers[i], NULL, work, crowd));
	disturb(crowd);
	for (int i = 0; i < NR_WORKERS; i++)
		ASSERT_EQ(0, pthread_join(workers[i], NULL));
	for (int i = 0; i < NR_SHARED; i++)
		check_and_free(crowd, crowd->shared[i]);
	ASSERT_STREQ("", crowd->complaint);
	ASSERT_EQ(0, pool_stats(crowd->pool).live_bytes);
	ASSERT_OK(berth_pool_trim(crowd->pool));
	ASSERT_EQ(0, pool_stats(crowd->pool).held_bytes);
}

TEST_F_TIMEOUT(threads, allocate_free_query_trim_map_and_evict_together, 300)
{
	run_crowd(_metadata, self->crowd);
}

TEST_F_TIMEOUT(threads, the_same_where_membarrier_is_refused, 300)
{
	ASSERT_EQ(0, refuse_call(__NR_membarrier, -1, EPERM));
	run_crowd(_metadata, self->crowd);
}

static void *fill_cache(void *data)
{
	struct crowd *crowd = data;
	void *ptr;

	for (size_t size = 64; size <= 2 * MiB; size *= 2)
		if (EXPECT(berth_alloc(crowd->pool, size, 0, &ptr)))
			EXPECT(berth_free(ptr));
	return NULL;
}

/* Idles with a full cache while the main thread acts, and then uses whatever pool is there. */
static void *idle(void *data)
{
	struct crowd *crowd = data;

	fill_cache(crowd);
	pthread_barrier_wait(&crowd->barrier);
	pthread_barrier_wait(&crowd->barrier);
	return crowd->pool ? fill_cache(crowd) : NULL;
}

static pthread_t start_idler(struct crowd *crowd)
{
	pthread_t thread;

	pthread_barrier_init(&crowd->barrier, NULL, 2);
	if (pthread_create(&thread, NULL, idle, crowd))
		abort();
	pthread_barrier_wait(&crowd->barrier);
	return thread;
}

static const char *finish_idler(struct crowd *crowd, pthread_t thread)
{
	pthread_barrier_wait(&crowd->barrier);
	pthread_join(thread, NULL);
	return crowd->complaint;
}

TEST_F(threads, an_idle_threads_cache_is_taken_before_running_out)
{
	pthread_t thread = start_idler(self->crowd);
	size_t held = pool_stats(self->crowd->pool).held_bytes;
	void *ptr;

	ASSERT_OK(berth_pool_set_limit(self->crowd->pool, held));
	ASSERT_OK(berth_alloc(self->crowd->pool, held, 0, &ptr));
	ASSERT_OK(berth_free(ptr));
	ASSERT_STREQ("", finish_idler(self->crowd, thread));
}

TEST_F(threads, destroy_while_an_idle_thread_caches_blocks)
{
	pthread_t thread = start_idler(self->crowd);

	ASSERT_OK(berth_pool_destroy(self->crowd->pool));
	self->crowd->pool = NULL;
	ASSERT_STREQ("", finish_idler(self->crowd, thread));
}

TEST_F(threads, a_new_pool_gets_no_block_of_a_destroyed_one)
{
	pthread_t thread = start_idler(self->crowd);

	ASSERT_OK(berth_pool_destroy(self->crowd->pool));
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &self->crowd->pool));
	ASSERT_STREQ("", finish_idler(self->crowd, thread));
	ASSERT_NE(0, pool_stats(self->crowd->pool).chunks_created);
}

TEST_F(threads, a_thread_that_exits_leaves_its_blocks_to_the_next)
{
	uint64_t held = 0;
	pthread_t thread;

	for (int i = 0; i < 50; i++) {
		ASSERT_EQ(0, pthread_create(&thread, NULL, fill_cache, self->crowd));
		ASSERT_EQ(0, pthread_join(thread, NULL));
		held = held ?: pool_stats(self->crowd->pool).held_bytes;
	}
	ASSERT_STREQ("", self->crowd->complaint);
	ASSERT_EQ(held, pool_stats(self->crowd->pool).held_bytes);
}

TEST_HARNESS_MAIN
