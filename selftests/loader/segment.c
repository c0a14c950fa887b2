// SPDX-License-Identifier: MIT
/* Where segments go, and what freezing does. */
#include <berth/loader.h>

#include "selftests/lib/harness.h"
#include "models/control.h"

#define SIZE 70001
#define NR_KINDS (BERTH_SEGMENT_CODE_AGENT + 1)

struct invalidation {
	int calls, result, node;
	const void *addr;
	size_t size;
	unsigned char first_byte; /* as the node would have found it */
};

static int invalidate_code(void *data, int node, const void *addr, size_t size)
{
	struct invalidation *seen = data;

	*seen = (struct invalidation){ seen->calls + 1, seen->result, node, addr, size };
	return seen->result ? seen->result : berth_copy(&seen->first_byte, addr, 1);
}

static bool mapped_as(const void *addr, const char *rights)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *rest;
	bool found = false;

	while (maps && fgets(line, sizeof(line), maps))
		if (strtoul(line, &rest, 16) <= (uintptr_t)addr &&
		    (uintptr_t)addr < strtoul(rest + 1, &rest, 16))
			found = !strncmp(rest + 1, rights, strlen(rights));
	if (maps)
		fclose(maps);
	return found;
}

static uint64_t node_flags(int node)
{
	struct berth_node_info info = { .sz = sizeof(info) };
	struct berth_topology *topology;

	if (berth_topology_open(NULL, &topology))
		return 0;
	berth_topology_find(topology, node, &info);
	berth_topology_close(topology);
	return info.flags;
}

FIXTURE(loader)
{
	struct berth_loader_opts opts;
	struct berth_loader *loader;
	struct invalidation seen;
	bool on_gpu, in_vram, code_in_vram;
	unsigned char bytes[SIZE];
};

FIXTURE_VARIANT(loader)
{
	int node;
	uint64_t flags;
};

FIXTURE_VARIANT_ADD(loader, cpu){ BERTH_CPU(0), 0 };
FIXTURE_VARIANT_ADD(loader, amd){ BERTH_AMD(0), 0 };
FIXTURE_VARIANT_ADD(loader, amd_host){ BERTH_AMD(0), BERTH_LOADER_HOST_CODE };

FIXTURE_SETUP(loader)
{
	REQUIRE_NODE(variant->node);
	self->opts = (struct berth_loader_opts){ .sz = sizeof(self->opts),
						 .node = variant->node,
						 .flags = variant->flags,
						 .data = &self->seen,
						 .invalidate_code = invalidate_code };
	self->on_gpu = variant->node != BERTH_CPU(0);
	self->in_vram = self->on_gpu && !(node_flags(variant->node) & BERTH_NODE_FULL_PROFILE);
	self->code_in_vram = self->in_vram && !variant->flags;
	ASSERT_OK(pattern_write(self->bytes, SIZE, 1));
	ASSERT_OK(berth_loader_create(&self->opts, &self->loader));
}

FIXTURE_TEARDOWN(loader)
{
	ASSERT_OK(berth_loader_destroy(self->loader));
}

TEST_F(loader, kinds_are_placed_by_the_profile)
{
	const bool in_vram[NR_KINDS] = { false, self->in_vram, self->in_vram, self->code_in_vram };

	for (int kind = 0; kind < NR_KINDS; kind++) {
		struct berth_ptr_info block = { .sz = sizeof(block) };
		struct berth_pool_info pool = { .sz = sizeof(pool) };
		struct berth_segment *segment;
		void *addr, *host;

		ASSERT_OK(berth_segment_alloc(self->loader, kind, SIZE, 64 * KiB, 0, &segment));
		ASSERT_OK(berth_segment_address(segment, 0, &addr));
		ASSERT_OK(berth_segment_host_address(segment, 0, &host));
		ASSERT_EQ(0, (uintptr_t)addr % (64 * KiB));
		ASSERT_EQ(in_vram[kind], addr != host);

		ASSERT_OK(berth_query(addr, &block));
		ASSERT_OK(berth_pool_info(block.pool, &pool));
		ASSERT_EQ(variant->node, pool.node);
		ASSERT_EQ(in_vram[kind] ? BERTH_MEMORY_DEVICE : BERTH_MEMORY_HOST, pool.memory);
		ASSERT_EQ(in_vram[kind] ? BERTH_GRAIN_COARSE : BERTH_GRAIN_FINE, pool.grain);
		ASSERT_EQ(self->on_gpu && kind == BERTH_SEGMENT_CODE_AGENT,
			  !!(pool.flags & BERTH_POOL_EXECUTABLE));
	}
}

TEST_F(loader, the_node_sees_the_copies_and_zeros_after_freeze)
{
	const struct model_control *model = model_of(variant->node);
	static unsigned char expected[SIZE], seen[SIZE];

	memcpy(expected + 1000, self->bytes, 5000);
	memcpy(expected + SIZE - 3, self->bytes, 3);
	for (int kind = 0; kind < NR_KINDS; kind++) {
		struct berth_segment *segment;
		void *addr, *host;

		/* Leaves junk where the next one goes. */
		ASSERT_OK(berth_segment_alloc(self->loader, kind, SIZE, 0, 0, &segment));
		ASSERT_OK(berth_segment_copy(segment, 0, self->bytes, SIZE));
		ASSERT_OK(berth_segment_freeze(segment));
		ASSERT_OK(berth_segment_free(segment));

		ASSERT_OK(berth_segment_alloc(self->loader, kind, SIZE, 0, BERTH_SEGMENT_ZERO,
					      &segment));
		ASSERT_OK(berth_segment_copy(segment, 1000, self->bytes, 5000));
		ASSERT_OK(berth_segment_copy(segment, SIZE - 3, self->bytes, 3));
		ASSERT_OK(berth_segment_freeze(segment));
		ASSERT_OK(berth_segment_address(segment, 0, &addr));
		ASSERT_OK(model ? model->read(0, seen, addr, SIZE) : berth_copy(seen, addr, SIZE));
		ASSERT_EQ(0, memcmp(expected, seen, SIZE));
		ASSERT_OK(berth_segment_host_address(segment, 1000, &host));
		ASSERT_EQ(0, memcmp(self->bytes, host, 5000));
	}
}

TEST_F(loader, device_memory_changes_only_at_freeze)
{
	struct berth_segment *segment;
	void *addr;

	ASSERT_OK(berth_segment_alloc(self->loader, BERTH_SEGMENT_GLOBAL_AGENT, SIZE, 0, 0,
				      &segment));
	ASSERT_OK(berth_segment_address(segment, 0, &addr));
	ASSERT_OK(berth_fill(addr, 0x5a, SIZE));
	ASSERT_OK(berth_segment_copy(segment, 0, self->bytes, SIZE));
	ASSERT_OK(self->in_vram ? bytes_check(addr, SIZE, 0x5a) : pattern_check(addr, SIZE, 1));
	ASSERT_OK(berth_segment_freeze(segment));
	ASSERT_OK(pattern_check(addr, SIZE, 1));

	/* A second freeze must not undo what kernels have written since. */
	ASSERT_OK(berth_fill(addr, 0x77, SIZE));
	ASSERT_OK(berth_segment_freeze(segment));
	ASSERT_OK(bytes_check(addr, SIZE, 0x77));
}

TEST_F(loader, a_program_segment_is_resident_on_every_gpu)
{
	struct berth_segment *segment;
	enum berth_access access;
	void *addr;

	ASSERT_OK(berth_segment_alloc(self->loader, BERTH_SEGMENT_GLOBAL_PROGRAM, 64, 0, 0,
				      &segment));
	ASSERT_OK(berth_segment_address(segment, 0, &addr));
	ASSERT_FALSE(cpu_faults(addr, true));
	for (int node = BERTH_AMD(0); self->on_gpu && !node_usable(node); node++) {
		ASSERT_OK(berth_get_residency(addr, node, &access));
		ASSERT_EQ(BERTH_ACCESS_READ_WRITE, access);
	}
}

TEST_F(loader, copies_out_of_bounds_or_after_freeze_are_refused)
{
	for (int kind = 0; kind < NR_KINDS; kind++) {
		struct berth_segment *segment;
		void *addr;

		ASSERT_OK(berth_segment_alloc(self->loader, kind, 100, 0, BERTH_SEGMENT_ZERO,
					      &segment));
		ASSERT_FAILS(-EINVAL, berth_segment_copy(segment, 0, self->bytes, 101), "has 100");
		ASSERT_FAILS(-EINVAL, berth_segment_copy(segment, 100, self->bytes, 1), "bounds");
		ASSERT_FAILS(-EINVAL, berth_segment_copy(segment, SIZE_MAX, self->bytes, 2),
			     "bounds");
		ASSERT_FAILS(-EINVAL, berth_segment_copy(segment, 2, self->bytes, SIZE_MAX),
			     "bounds");
		ASSERT_FAILS(-EINVAL, berth_segment_copy(segment, 0, NULL, 1), "NULL");
		ASSERT_FAILS(-EINVAL, berth_segment_address(segment, 101, &addr), "bounds");
		ASSERT_OK(berth_segment_copy(segment, 100, NULL, 0));
		ASSERT_OK(berth_segment_freeze(segment));
		ASSERT_FAILS(-EPERM, berth_segment_copy(segment, 0, self->bytes, 1), "frozen");
		ASSERT_OK(berth_segment_address(segment, 0, &addr));
		ASSERT_OK(bytes_check(addr, 100, 0));
	}
}

TEST_F(loader, frozen_code_is_invalidated_and_host_code_is_read_only)
{
	struct berth_segment *code, *neighbour, *data;
	void *addr;

	ASSERT_OK(berth_segment_alloc(self->loader, BERTH_SEGMENT_CODE_AGENT, 100, 0, 0, &code));
	ASSERT_OK(
		berth_segment_alloc(self->loader, BERTH_SEGMENT_CODE_AGENT, 100, 0, 0, &neighbour));
	ASSERT_OK(
		berth_segment_alloc(self->loader, BERTH_SEGMENT_READONLY_AGENT, 100, 0, 0, &data));
	ASSERT_OK(berth_segment_copy(code, 0, "\x42", 1));
	ASSERT_OK(berth_segment_address(code, 0, &addr));
	ASSERT_OK(berth_segment_freeze(data));
	ASSERT_EQ(0, self->seen.calls);
	ASSERT_FALSE(mapped_as(addr, "rwx"));

	ASSERT_OK(berth_segment_freeze(code));
	ASSERT_EQ(self->on_gpu, self->seen.calls);
	if (self->on_gpu) {
		ASSERT_EQ(variant->node, self->seen.node);
		ASSERT_EQ(addr, self->seen.addr);
		ASSERT_EQ(100, self->seen.size);
		ASSERT_EQ(0x42, self->seen.first_byte);
	}
	ASSERT_EQ(!self->code_in_vram, mapped_as(addr, "r-x"));
	ASSERT_OK(berth_segment_copy(neighbour, 0, self->bytes, 100));
}

TEST_F(loader, a_failed_invalidation_leaves_the_segment_open)
{
	struct berth_segment *code;

	ASSERT_OK(berth_segment_alloc(self->loader, BERTH_SEGMENT_CODE_AGENT, 100, 0, 0, &code));
	if (self->on_gpu) {
		self->seen.result = -ETIMEDOUT;
		ASSERT_FAILS(-ETIMEDOUT, berth_segment_freeze(code), "invalidate_code");
		self->seen.result = 1;
		ASSERT_FAILS(-EIO, berth_segment_freeze(code), "negative errno");
		self->seen.result = 0;
	}
	ASSERT_OK(berth_segment_copy(code, 0, self->bytes, 100));
	ASSERT_OK(berth_segment_freeze(code));
}

TEST_F(loader, gpu_code_needs_the_invalidation_callback)
{
	struct berth_segment *segment;
	struct berth_loader *bare;
	int ret;

	self->opts.invalidate_code = NULL;
	ASSERT_OK(berth_loader_create(&self->opts, &bare));
	ASSERT_OK(berth_segment_alloc(bare, BERTH_SEGMENT_GLOBAL_AGENT, 64, 0, 0, &segment));
	ret = berth_segment_alloc(bare, BERTH_SEGMENT_CODE_AGENT, 64, 0, 0, &segment);
	if (self->on_gpu)
		ASSERT_FAILS(-EOPNOTSUPP, ret, "code caches");
	else
		ASSERT_OK(ret);
	ASSERT_OK(berth_loader_destroy(bare));
}

TEST_F(loader, bad_requests_are_refused)
{
	struct berth_segment *segment = NULL;
	struct berth_loader *other = NULL;

	ASSERT_FAILS(-EINVAL, berth_segment_alloc(self->loader, NR_KINDS, 1, 0, 0, &segment),
		     "kind");
	ASSERT_FAILS(-EINVAL, berth_segment_alloc(self->loader, 0, 0, 0, 0, &segment), "size");
	ASSERT_FAILS(-EINVAL, berth_segment_alloc(self->loader, 0, 1, 3, 0, &segment), "power");
	ASSERT_FAILS(-EINVAL, berth_segment_alloc(self->loader, 0, 1, 0, 2, &segment), "flags");
	ASSERT_FAILS(-ENOMEM, berth_segment_alloc(self->loader, 1, SIZE_MAX, 0, 0, &segment),
		     "segment");
	ASSERT_FAILS(-EINVAL, berth_segment_alloc(NULL, 0, 1, 0, 0, &segment), "NULL");
	ASSERT_FAILS(-EINVAL, berth_segment_freeze(NULL), "NULL");
	ASSERT_EQ(NULL, segment);

	self->opts.flags = 2;
	ASSERT_FAILS(-EINVAL, berth_loader_create(&self->opts, &other), "flags");
	self->opts.flags = 0;
	self->opts.node += 5000;
	ASSERT_EQ(-ENODEV, berth_loader_create(&self->opts, &other));
	ASSERT_EQ(NULL, other);
}

/* Each step is tried again after its failure, as a runtime might. */
static void load_with_retries(struct __test_metadata *_metadata, struct berth_loader *loader,
			      int kind, const void *bytes)
{
	struct berth_segment *segment;
	void *addr;

	if (berth_segment_alloc(loader, kind, SIZE, 0, BERTH_SEGMENT_ZERO, &segment))
		ASSERT_OK(berth_segment_alloc(loader, kind, SIZE, 0, 0, &segment));
	ASSERT_OK(berth_segment_copy(segment, 0, bytes, SIZE));
	if (berth_segment_freeze(segment))
		ASSERT_OK(berth_segment_freeze(segment));
	ASSERT_OK(berth_segment_address(segment, 0, &addr));
	if (pattern_check(addr, SIZE, 1))
		ASSERT_OK(pattern_check(addr, SIZE, 1));
	if (berth_loader_destroy(loader))
		ASSERT_OK(berth_loader_destroy(loader));
}

TEST_F(loader, every_driver_call_may_fail)
{
	const struct model_control *model = model_of(variant->node);
	struct berth_loader *loader;

	if (!model)
		SKIP(return, "only a model can fail a driver call");
	for (int kind = 0; kind < NR_KINDS; kind++) {
		for (uint64_t nth = 1; nth == 1 || model->failed(); nth++) {
			model->fail(0, false);
			ASSERT_OK(berth_loader_create(&self->opts, &loader));
			model->fail(nth, false);
			load_with_retries(_metadata, loader, kind, self->bytes);
		}
	}
}

TEST_HARNESS_MAIN
