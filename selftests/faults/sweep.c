// SPDX-License-Identifier: MIT
/*
 * Fails the nth driver call, system call or metadata allocation of a scenario, for
 * every n, once and from then on. trial.h says what must hold after each.
 */
#include <berth/loader.h>
#include <sys/mman.h>
#include <unistd.h>

#include "selftests/faults/trial.h"
#include "selftests/lib/harness.h"

#define RW BERTH_ACCESS_READ_WRITE
/* Over a chunk's border, and cheap to check. */
#define LARGE (2 * MiB + 4099)

static uint64_t caps_of(struct berth_pool *pool)
{
	struct berth_pool_info info = { .sz = sizeof(info) };

	MUST(berth_pool_info(pool, &info));
	return info.caps;
}

/* On the models, the next GPU reaches the first. */
static int neighbour(void)
{
	return subject.node == BERTH_CPU(0) ? subject.node : subject.node + 1;
}

static void start(void)
{
	struct berth_pool_opts opts = { sizeof(opts), NULL, subject.node, subject.memory };
	struct berth_pool *pool;
	char *ptr, byte = 7;

	TRY(berth_pool_create(&opts, &pool));
	watch_pool(pool);
	TRY(berth_alloc(pool, 1, 0, (void **)&ptr));
	TRY(berth_copy(ptr, &byte, 1));
	MUST(bytes_check(ptr, 1, byte));
	TRY(berth_pool_create(&opts, &pool));
	TRY(berth_alloc(pool, 1, 0, (void **)&ptr));
	TRY(berth_pool_destroy(pool));
}

static void allocate(void)
{
	struct berth_pool *pool = watched_pool(0), *dedicated = watched_pool(BERTH_POOL_DEDICATED);
	void *small, *large, *own;

	watched_block(pool, 1000);
	TRY(berth_alloc(pool, 5000, 0, &small));
	MUST(pattern_write(small, 5000, 9));
	TRY(berth_calloc(pool, 1, LARGE, 0, &large));
	MUST(bytes_check(large, LARGE, 0));
	TRY(berth_realloc(pool, LARGE, 0, &small));
	MUST(pattern_check(small, 5000, 9));
	TRY(berth_realloc(pool, 2 * LARGE, 0, &small));
	MUST(pattern_check(small, 5000, 9));
	TRY(berth_alloc(dedicated, 100, 0, &own));
	TRY(berth_free(own));
	TRY(berth_free(large));
	TRY(berth_free(small));
	TRY(berth_pool_trim(pool));
	MUST(pool_stats(pool).live_bytes != 1000);
}

static void must_reach(int node, void *ptr, size_t size)
{
	const struct model_control *model = model_of(node);
	enum berth_access access;
	char byte;

	MUST(berth_get_residency(ptr, node, &access));
	MUST(access != RW);
	for (size_t at = 0; model && at < size; at += MiB)
		MUST(model->read(BERTH_NODE_INDEX(node), &byte, (char *)ptr + at, 1));
}

static void make_resident(void)
{
	struct berth_pool *pool = watched_pool(0), *host;
	void *first = watched_block(pool, LARGE), *second = watched_block(pool, 100000), *third;
	int nodes[] = { neighbour(), BERTH_CPU(0) };
	size_t count = caps_of(pool) & (BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT) ? 2 : 1;

	MUST(berth_pool_create(NULL, &host));
	watch_pool(host);
	third = watched_block(host, 100);
	TRY(berth_make_resident(second, nodes, 1, RW));
	TRY(berth_make_resident(first, nodes, count, RW));
	must_reach(nodes[0], first, LARGE);
	TRY(berth_make_unresident(first, nodes, count));
	TRY(berth_make_unresident(first, &subject.node, 1));
	TRY(berth_make_resident(third, &subject.node, 1, RW));
	must_reach(nodes[0], second, 1);
	must_reach(subject.node, second, 1);
	must_reach(subject.node, third, 1);
	TRY(berth_make_unresident(third, &subject.node, 1));
}

static void lock(void)
{
	static char memory[40 * KiB];
	int nodes[] = { subject.node, neighbour() };
	void *device;

	MUST(node_usable(subject.node));
	MUST(pattern_write(memory, sizeof(memory), 1));
	TRY(berth_host_lock(memory + 5000, 10000, nodes, 1, &device));
	TRY(berth_host_lock(memory + 100, 30000, nodes, 2, &device));
	TRY(berth_host_unlock(memory + 5000, 10000));
	TRY(berth_host_unlock(memory + 100, 30000));
	MUST(pattern_check(memory, sizeof(memory), 1));
}

static void map(void)
{
	struct berth_buffer_opts opts = { sizeof(opts), subject.node, subject.memory };
	int nodes[] = { subject.node, neighbour() };
	struct berth_buffer *buffer;
	size_t size = 2 * MiB;
	enum berth_access less;
	char *addr;

	MUST(node_usable(subject.node));
	less = has_read_only(subject.node) ? BERTH_ACCESS_READ : RW;
	TRY(berth_vm_reserve(subject.node, 2 * size, 0, NULL, (void **)&addr));
	TRY(berth_buffer_create(&opts, size, &buffer));
	TRY(berth_vm_map(addr, size, buffer, 0));
	TRY(berth_vm_map(addr + size, size, buffer, 0));
	TRY(berth_vm_set_access(addr, 2 * size, nodes, 2, RW));
	MUST(pattern_write(addr, 5000, 1));
	TRY(berth_vm_set_access(addr + size, size, nodes, 1, less));
	TRY(berth_buffer_release(buffer));
	TRY(berth_vm_unmap(addr, size));
	MUST(pattern_check(addr + size, 5000, 1));
	TRY(berth_vm_unmap(addr, 2 * size));
	TRY(berth_vm_free(addr, 2 * size));
}

static void share(void)
{
	struct berth_share shared = { .sz = sizeof(shared) };
	struct berth_pool *pool = watched_pool(BERTH_POOL_EXPORTABLE);
	void *ptr, *imported;

	TRY(berth_alloc(pool, 5000, 0, &ptr));
	MUST(pattern_write(ptr, 5000, 1));
	TRY(berth_export(ptr, &shared));
	TRY(berth_import(&shared, subject.node, &imported));
	MUST(close(shared.fd));
	MUST(pattern_check(imported, 5000, 1));
	TRY(berth_unimport(imported));
	TRY(berth_unexport(ptr));
}

static void must_be_on(void *ptr, int node)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };

	MUST(berth_query(ptr, &info));
	MUST(info.node != node);
}

static void migrate(void)
{
	struct berth_pool *pool = watched_pool(0), *dedicated = watched_pool(BERTH_POOL_DEDICATED);
	void *shared = watched_block(pool, LARGE), *own = watched_block(dedicated, 5000);
	int away = caps_of(dedicated) & BERTH_CAP_MIGRATE_HOST ? BERTH_CPU(0) : neighbour();

	TRY(berth_pool_migrate(pool, neighbour()));
	must_be_on(shared, neighbour());
	must_reach(neighbour(), shared, LARGE);
	TRY(berth_migrate(own, away));
	must_be_on(own, away);
	TRY(berth_migrate(own, subject.node));
	must_reach(subject.node, own, 1);
}

static struct berth_pool *sleeper(void **shared)
{
	struct berth_pool *pool = watched_pool(0);
	int peer = neighbour();

	watched_block(pool, 1000);
	*shared = watched_block(pool, LARGE);
	MUST(berth_make_resident(*shared, &peer, 1, RW));
	return pool;
}

static void sleep_in(enum berth_tier tier)
{
	void *shared;
	struct berth_pool *pool = sleeper(&shared);

	TRY(berth_pool_evict(pool, tier));
	TRY(berth_pool_restore(pool));
	must_reach(neighbour(), shared, LARGE);
}

static void evict_to_ram_and_restore(void)
{
	sleep_in(BERTH_TIER_HOST);
}

static void evict_to_disk_and_restore(void)
{
	sleep_in(BERTH_TIER_DISK);
}

static void discard_and_restore(void)
{
	struct berth_pool *pool = watched_pool(0);
	struct berth_job *job;
	void *ptr;

	MUST(berth_alloc(pool, LARGE, 0, &ptr));
	MUST(berth_fill(ptr, 1, LARGE));
	TRY(berth_pool_evict_start(pool, BERTH_TIER_DISCARD, &job) ?: berth_job_wait(job));
	TRY(berth_pool_restore_start(pool, &job) ?: berth_job_wait(job));
	MUST(bytes_check(ptr, LARGE, 0));
}

static void take_turns(void)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts),
					 .flags = BERTH_EVICT_AUTO,
					 .auto_tier = BERTH_TIER_DISK };
	struct berth_pool *first = watched_pool(0), *second = watched_pool(0);
	void *ptr;

	watched_block(first, 1000);
	MUST(berth_node_set_limit(subject.node, subject.memory, 2 * MiB));
	TRY(berth_pool_set_evict_opts(first, &opts));
	TRY(berth_alloc(second, 1000, 0, &ptr));
	MUST(berth_node_set_limit(subject.node, subject.memory, 0));
	TRY(berth_pool_pin(first));
	TRY(berth_pool_unpin(first));
}

static int fence_pending(void *data)
{
	return 0;
}

static void free_later(void)
{
	struct berth_fence fence = { sizeof(fence), NULL, fence_pending, fence_pending };
	struct berth_pool *pool = watched_pool(0);
	void *ptr;

	watched_block(pool, 1000);
	MUST(berth_alloc(pool, 1000, 0, &ptr));
	TRY(berth_free_after(ptr, &fence));
	for (int i = 0; i < 2 && caps_of(pool) & BERTH_CAP_STREAMS; i++) {
		TRY(berth_alloc_on(pool, LARGE, 0, NULL, &ptr));
		TRY(berth_free_on(ptr, NULL));
	}
	TRY(berth_pool_trim(pool));
	MUST(pool_stats(pool).live_bytes != 1000);
}

static void work_on_parts(void)
{
	struct berth_pool *pool = watched_pool(0);
	struct berth_range range = { watched_block(pool, 2 * MiB), 2 * MiB };
	BERTH_OPTS(berth_request, request, &range, 1, .tier = BERTH_TIER_HOST);
	void *more;

	watched_block(pool, 1000);
	TRY(berth_evict(pool, &request, NULL));
	TRY(berth_alloc(pool, 70000, 0, &more));
	request.tier = BERTH_TIER_DISK;
	TRY(berth_save(pool, &request, NULL));
	TRY(berth_await(range.addr, range.size));
}

static void seal_and_save(void)
{
	struct berth_pool *pool = watched_pool(0);
	void *block = watched_block(pool, 70000), *more;
	BERTH_OPTS(berth_request, request, .tier = BERTH_TIER_HOST);

	watched_block(pool, 1000);
	TRY(berth_seal(block));
	TRY(berth_save(pool, &request, NULL));
	TRY(berth_pool_seal(pool));
	TRY(berth_alloc(pool, 1000, 0, &more));
	MUST(pattern_write(more, 1000, 1));
	TRY(berth_unseal(block));
	TRY(berth_pool_unseal(pool));
}

static void store_and_load(void)
{
	struct berth_pool *pool = watched_pool(0);
	struct berth_file_block block = { 13, 70000, watched_block(pool, 70000) };
	char path[] = "/var/tmp/berth-sweep-XXXXXX";
	int fd = mkstemp(path);

	MUST(fd < 0 || unlink(path));
	TRY(berth_pool_store(pool, fd, &block, 1, NULL));
	TRY(berth_pool_load(pool, fd, &block, 1, NULL));
	MUST(close(fd));
	MUST(pattern_check(block.ptr, block.size, 0));
}

/* The second sleep checks a backup that is out of date, by whatever way the faults leave open. */
static void keep_and_change(void)
{
	BERTH_OPTS(berth_evict_opts, opts, .flags = BERTH_EVICT_KEEP_BACKUP);
	struct berth_pool *pool = watched_pool(0);
	void *changing;

	watched_block(pool, 70000);
	MUST(berth_alloc(pool, 1000, 0, &changing));
	TRY(berth_pool_set_evict_opts(pool, &opts));
	for (uint64_t seed = 1; seed <= 2; seed++) {
		MUST(pattern_write(changing, 1000, seed));
		TRY(berth_pool_evict(pool, BERTH_TIER_DISK));
		TRY(berth_pool_restore(pool));
		MUST(pattern_check(changing, 1000, seed));
	}
}

static void commit(void)
{
	struct berth_pool *pool = watched_pool(0);
	void *block;

	watched_block(pool, 1000);
	if (!(caps_of(pool) & BERTH_CAP_SPARSE))
		return;
	TRY(berth_alloc_sparse(pool, GiB, 0, &block));
	TRY(berth_commit(block, 4 * MiB));
	MUST(bytes_check((char *)block + 2 * MiB - 100, 200, 0));
	TRY(berth_decommit(block, 4 * MiB));
	MUST(pool_stats(pool).live_bytes != 1000);
}

static int invalidate(void *data, int node, const void *addr, size_t size)
{
	return 0;
}

static void freeze(void)
{
	struct berth_loader_opts opts = { .sz = sizeof(opts),
					  .node = subject.node,
					  .invalidate_code = invalidate };
	char bytes[5000];
	struct berth_segment *segment;
	struct berth_loader *loader;
	void *addr;
	int last;

	MUST(node_usable(subject.node));
	last = has_executable(subject.node) ? BERTH_SEGMENT_CODE_AGENT :
					      BERTH_SEGMENT_READONLY_AGENT;
	MUST(pattern_write(bytes, sizeof(bytes), 1));
	TRY(berth_loader_create(&opts, &loader));
	for (int kind = BERTH_SEGMENT_GLOBAL_AGENT; kind <= last; kind++) {
		TRY(berth_segment_alloc(loader, kind, sizeof(bytes), 0, 0, &segment));
		TRY(berth_segment_copy(segment, 0, bytes, sizeof(bytes)));
		TRY(berth_segment_freeze(segment));
		MUST(berth_segment_address(segment, 0, &addr));
		MUST(pattern_check(addr, sizeof(bytes), 1));
	}
	TRY(berth_segment_free(segment));
	TRY(berth_loader_destroy(loader));
}

/* It does not join, since a member keeps its descriptors until it ends. */
static void visit_a_group(void)
{
	BERTH_OPTS(berth_group_device_info, device);
	char folder[] = "/var/tmp/berth-test-XXXXXX";
	struct berth_group_snapshot *snapshot;

	MUST(node_usable(subject.node));
	MUST(!mkdtemp(folder) || setenv("BERTH_RUNTIME_DIR", folder, 1));
	TRY(berth_group_set_limit("team", subject.node, subject.memory, LARGE));
	TRY(berth_group_snapshot_open("team", &snapshot));
	MUST(berth_group_snapshot_device(snapshot, 0, &device) || device.limit != LARGE);
	berth_group_snapshot_close(snapshot);
	MUST(berth_group_set_limit("team", subject.node, subject.memory, 0));
	MUST(rmdir(folder));
}

FIXTURE(sweep){};

BACKEND_VARIANTS(sweep);

/* No driver may start here: each trial is a child, and starts its own. */
FIXTURE_SETUP(sweep)
{
	if (variant->node != BERTH_CPU(0) && !model_of(variant->node))
		SKIP(return, "driver calls can be failed only on a model");
}

FIXTURE_TEARDOWN(sweep)
{
}

#define SWEEP(scenario)                                                                            \
	TEST_F_TIMEOUT(sweep, scenario, 550)                                                       \
	{                                                                                          \
		ASSERT_NE(0, sweep(scenario, (struct subject){ variant->node, variant->memory })); \
	}

SWEEP(start)
SWEEP(allocate)
SWEEP(make_resident)
SWEEP(lock)
SWEEP(map)
SWEEP(share)
SWEEP(migrate)
SWEEP(evict_to_ram_and_restore)
SWEEP(evict_to_disk_and_restore)
SWEEP(discard_and_restore)
SWEEP(work_on_parts)
SWEEP(seal_and_save)
SWEEP(store_and_load)
SWEEP(keep_and_change)
SWEEP(commit)
SWEEP(take_turns)
SWEEP(visit_a_group)
SWEEP(free_later)
SWEEP(freeze)

TEST_HARNESS_MAIN
