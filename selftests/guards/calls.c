// SPDX-License-Identifier: MIT
/* What every public call promises: no cancellation acts in it, and success sets no error. */
#include <berth/adapters.h>
#include <berth/loader.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "selftests/lib/harness.h"

#define MARK "\"the mark\""
#define SIZE (3 * MiB)

FIXTURE(calls)
{
	struct berth_pool_opts opts;
	struct berth_pool *pool, *other;
	void *block; /* It holds the pattern of seed 1. */
	int file;

	/* Of the tour, which can neither print nor close, since a cancellation would act there. */
	const char *last_call, *faulty_call;
	char complaint[1024];
	int exported;
	bool finished;
};

BACKEND_VARIANTS(calls);

static void set_mark(void)
{
	int node;

	berth_node_parse("the mark", &node);
}

#define ASSERT_MARK_STAYS() \
	ASSERT_TRUE(strstr(berth_last_error(), MARK)) TH_LOG("%s", berth_last_error())

FIXTURE_SETUP(calls)
{
	self->opts = *POOL_OPTS();
	self->file = self->exported = -1;
	REQUIRE_NODE(variant->node);
	self->file = open("/var/tmp", O_TMPFILE | O_RDWR, 0600);
	ASSERT_LE(0, self->file);
	ASSERT_OK(berth_pool_create(&self->opts, &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->block));
	ASSERT_OK(pattern_write(self->block, SIZE, 1));
	set_mark();
}

FIXTURE_TEARDOWN(calls)
{
	close(self->file);
	close(self->exported);
	/* A thread that died in a call would have left the pool locked. */
	if (self->last_call && !self->finished)
		return;
	EXPECT_OK(berth_pool_destroy(self->pool));
	EXPECT_OK(berth_pool_destroy(self->other));
}

/* Notes the first call that failed, unless for a missing capability, or that lost the mark. */
static bool judge(FIXTURE_DATA(calls) * self, int ret, bool optional)
{
	bool fine = ret < 0 ? optional && ret == -EOPNOTSUPP : !!strstr(berth_last_error(), MARK);

	if (!fine && !self->faulty_call) {
		self->faulty_call = self->last_call;
		snprintf(self->complaint, sizeof(self->complaint), "%d, %s", ret,
			 berth_last_error());
	}
	set_mark();
	return ret >= 0;
}

/* Both yield whether the call succeeded. */
#define MUST(call) (self->last_call = #call, judge(self, call, false))
#define MAY(call) (self->last_call = #call, judge(self, call, true))

static void tour_machine(FIXTURE_DATA(calls) * self)
{
	struct berth_topology *topology;
	uint64_t free_bytes, total;
	int node;

	/* The drivers that are not there fail on the way. */
	if (MUST(berth_topology_open(NULL, &topology)))
		MUST((berth_topology_close(topology), 0));
	MUST(berth_node_near(self->opts.node, &node));
	MAY(berth_node_available(self->opts.node, &free_bytes, &total));
	MAY(berth_node_drain(self->opts.node));
}

static int fence_poll(void *data)
{
	return 0;
}

/* The program's own code is safe too, while the library is calling it. */
static int fence_wait(void *data)
{
	pthread_testcancel();
	return 0;
}

static void tour_blocks(FIXTURE_DATA(calls) * self)
{
	BERTH_OPTS(berth_fence, fence, .poll = fence_poll, .wait = fence_wait);
	BERTH_OPTS(berth_ptr_info, info);
	struct berth_pool *pool = NULL;
	void *ptr = NULL;

	MUST(berth_pool_create(&self->opts, &pool));
	for (size_t size = 64; size <= 16 * MiB; size *= 8) {
		MUST(berth_alloc(pool, size, 0, &ptr));
		MUST(berth_realloc(pool, 2 * size, 0, &ptr));
		MUST(berth_fill(ptr, 1, 64));
		MUST(berth_copy(ptr, self->block, 64));
		MUST(berth_query(ptr, &info));
		MUST(berth_make_resident(ptr, &self->opts.node, 1, BERTH_ACCESS_READ_WRITE));
		MUST(berth_free(ptr));
		MUST(berth_calloc(pool, 1, size, 0, &ptr));
		MUST(berth_free_after(ptr, &fence));
		if (MAY(berth_alloc_on(pool, size, 0, NULL, &ptr)))
			MUST(berth_free_on(ptr, NULL));
		MUST(berth_pool_trim(pool));
	}
	if (MAY(berth_alloc_sparse(pool, 4 * MiB, 0, &ptr))) {
		MUST(berth_commit(ptr, 2 * MiB));
		MUST(berth_decommit(ptr, 2 * MiB));
	}
	MUST(berth_alloc(pool, 64, 0, &ptr));
	MUST(berth_pool_set_limit(pool, GiB));
	MUST(berth_pool_validate(pool));
	MAY(berth_pool_migrate(pool, BERTH_CPU(0)));
	MUST(berth_pool_destroy(pool));
}

static void tour_eviction(FIXTURE_DATA(calls) * self)
{
	BERTH_OPTS(berth_request, to_disk, .tier = BERTH_TIER_DISK);
	struct berth_file_block stored = { 0, SIZE, self->block }, loaded = { 0, SIZE };
	struct berth_pool *pool = self->pool;
	struct berth_job *job = NULL;
	size_t count;

	MUST(berth_pool_evict(pool, BERTH_TIER_DISK));
	MUST(berth_pool_restore(pool));
	MUST(berth_pool_evict_start(pool, BERTH_TIER_HOST, &job));
	MUST(berth_job_fd(job));
	MUST(berth_job_wait(job));
	MUST(berth_save(pool, &to_disk, NULL));
	MUST(berth_pool_pin_lazy(pool));
	MUST(berth_await(self->block, SIZE));
	MUST(berth_pool_unpin(pool));
	MUST(berth_seal(self->block));
	MUST(berth_evict(pool, NULL, NULL));
	MUST(berth_pool_pin(pool));
	MUST(berth_pool_unpin(pool));
	MUST(berth_pool_unseal(pool));
	MUST(berth_pool_evict(pool, BERTH_TIER_HOST));
	MUST(berth_pool_pin_wait(pool, -1));
	MUST(berth_pool_unpin(pool));
	MUST(berth_pool_pin_with_room(pool, MiB, -1));
	MUST(berth_pool_unpin(pool));
	MUST(berth_pool_set_status(pool, NULL));
	MUST(berth_node_make_room(self->opts.node, MiB, 0));
	MUST(berth_pool_list(NULL, 0, &count));
	MUST(berth_pool_store(pool, self->file, &stored, 1, NULL));
	MUST(berth_pool_load(pool, self->file, &loaded, 1, NULL));
	MUST(berth_free(loaded.ptr));
	MUST(berth_unseal(self->block));
}

static void tour_mappings(FIXTURE_DATA(calls) * self)
{
	BERTH_OPTS(berth_buffer_opts, opts, self->opts.node, self->opts.memory);
	struct berth_buffer *buffer;
	size_t size = 2 * MiB;
	void *addr = NULL;

	if (!MAY(berth_buffer_create(&opts, size, &buffer)))
		return;
	MUST(berth_vm_reserve(opts.node, size, 0, NULL, &addr));
	MUST(berth_vm_map(addr, size, buffer, 0));
	MUST(berth_vm_set_access(addr, size, &opts.node, 1, BERTH_ACCESS_READ_WRITE));
	MUST(berth_buffer_release(buffer));
	MUST(berth_vm_unmap(addr, size));
	MUST(berth_vm_free(addr, size));
}

static void tour_sharing(FIXTURE_DATA(calls) * self)
{
	static char own[64];
	struct berth_pool_opts opts = self->opts;
	BERTH_OPTS(berth_share, share);
	void *ptr = NULL, *view = NULL;
	struct berth_pool *pool;

	if (MAY(berth_host_lock(own, sizeof(own), &opts.node, 1, NULL)))
		MUST(berth_host_unlock(own, sizeof(own)));
	opts.flags = BERTH_POOL_EXPORTABLE;
	if (!MAY(berth_pool_create(&opts, &pool)))
		return;
	MUST(berth_alloc(pool, 64, 0, &ptr));
	if (MUST(berth_export(ptr, &share)))
		self->exported = share.fd;
	MUST(berth_import(&share, opts.node, &view));
	MUST(berth_unimport(view));
	MUST(berth_unexport(ptr));
	MUST(berth_pool_destroy(pool));
}

static void tour_loader_and_adapters(FIXTURE_DATA(calls) * self)
{
	BERTH_OPTS(berth_loader_opts, opts, .node = BERTH_CPU(0));
	struct berth_segment *segment = NULL;
	struct berth_loader *loader = NULL;
	struct berth_pool *pool = NULL;
	void *ptr;

	MUST(berth_loader_create(&opts, &loader));
	MUST(berth_segment_alloc(loader, BERTH_SEGMENT_CODE_AGENT, 64, 64, 0, &segment));
	MUST(berth_segment_copy(segment, 0, "code", 4));
	MUST(berth_segment_freeze(segment));
	MUST(berth_loader_destroy(loader));

	MUST((ptr = berth_onednn_alloc(MiB, 64)) ? 0 : -ENOMEM);
	MUST((berth_onednn_free(ptr), 0));
	MUST(berth_onednn_clear_cache());
	MUST(berth_current_get(BERTH_CURRENT_HOST, &pool));
	MUST(berth_pool_destroy(pool));
}

/* ASan cannot clean up after a cancelled frame that has locals, so these stay out of tour(). */
static __attribute__((noinline)) void tour_all(FIXTURE_DATA(calls) * self)
{
	set_mark();
	pthread_cancel(pthread_self());
	tour_machine(self);
	tour_blocks(self);
	tour_eviction(self);
	tour_mappings(self);
	tour_sharing(self);
	tour_loader_and_adapters(self);
	self->finished = true;
}

static void *tour(void *self)
{
	tour_all(self);
	pthread_testcancel();
	return NULL;
}

TEST_F(calls, none_acts_on_a_cancellation_or_sets_an_error_in_success)
{
	pthread_t thread;
	void *result;

	ASSERT_EQ(0, pthread_create(&thread, NULL, tour, self));
	ASSERT_EQ(0, pthread_join(thread, &result));
	ASSERT_TRUE(self->finished) TH_LOG("cancelled in %s", self->last_call);
	ASSERT_EQ(NULL, self->faulty_call) TH_LOG("%s: %s", self->faulty_call, self->complaint);
	/* The cancellation was held off, and not lost. */
	ASSERT_EQ(PTHREAD_CANCELED, result);
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(pattern_check(self->block, SIZE, 1));
}

TEST_F(calls, an_allocation_that_evicts_another_pool_sets_no_error)
{
	BERTH_OPTS(berth_evict_opts, opts, BERTH_EVICT_AUTO, .auto_tier = BERTH_TIER_DISK);
	BERTH_OPTS(berth_evict_info, info);
	void *ptr;

	ASSERT_OK(berth_pool_set_evict_opts(self->pool, &opts));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 64 * MiB));
	ASSERT_OK(berth_pool_create(&self->opts, &self->other));
	ASSERT_OK(berth_alloc(self->other, 62 * MiB, 0, &ptr));
	ASSERT_OK(berth_pool_evict_info(self->pool, &info));
	ASSERT_EQ(BERTH_STATE_EVICTED, info.state);
	ASSERT_MARK_STAYS();
}

TEST_F(calls, a_spill_that_falls_back_sets_no_error)
{
	BERTH_OPTS(berth_evict_info, info);

	ASSERT_EQ(0, refuse_call(SYS_io_uring_setup, -1, ENOSYS));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(berth_pool_evict_info(self->pool, &info));
	ASSERT_EQ(0, info.io & BERTH_IO_URING);
	ASSERT_MARK_STAYS();
}

static int count_call(struct berth_pool *pool, void *count)
{
	++*(int *)count;
	return 0;
}

TEST_F(calls, changing_one_eviction_option_keeps_quiesce)
{
	int count = 0;
	BERTH_OPTS(berth_evict_opts, first, .quiesce = count_call, .data = &count);
	BERTH_OPTS(berth_evict_opts, opts);

	ASSERT_OK(berth_pool_set_evict_opts(self->pool, &first));
	ASSERT_OK(berth_pool_get_evict_opts(self->pool, &opts));
	opts.priority = 5;
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, &opts));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(1, count);
	ASSERT_OK(berth_pool_get_evict_opts(self->pool, &first));
	ASSERT_EQ(5, first.priority);
}

TEST_HARNESS_MAIN
