// SPDX-License-Identifier: MIT
/* Reservations, buffers, mappings and access, on every back end. */
#include <pthread.h>
#include <sys/wait.h>

#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define SLOTS 8

#define BUFFER_OPTS(...)                                                      \
	(&(struct berth_buffer_opts){ .sz = sizeof(struct berth_buffer_opts), \
				      .node = variant->node,                  \
				      .memory = variant->memory,              \
				      __VA_ARGS__ })
#define SLOT(index) (self->base + (index)*self->unit)
#define SET_ACCESS(addr, size, node, access) \
	berth_vm_set_access(addr, size, &(int){ node }, 1, access)

/* Berth's answer and the node's real access both. */
#define ASSERT_ACCESS(addr, node, expected)                          \
	do {                                                         \
		enum berth_access access;                            \
                                                                     \
		ASSERT_OK(berth_vm_get_access(addr, node, &access)); \
		ASSERT_EQ(expected, access);                         \
		ASSERT_TRUE(node_has(node, addr, expected));         \
	} while (0)

/* A reservation of SLOTS units, and two buffers: of one unit, and of two. */
FIXTURE(vm)
{
	uint64_t caps;
	size_t unit;
	char *base;
	struct berth_buffer *one, *two;
	enum berth_access less; /* than WRITE: READ, where there is that */
};

BACKEND_VARIANTS(vm);

FIXTURE_SETUP(vm)
{
	REQUIRE_NODE(variant->node);
	self->caps = caps_of(POOL_OPTS());
	REQUIRE_CAP(self->caps, BERTH_CAP_VM);
	self->less = has_read_only(variant->node) ? READ : NONE;
	ASSERT_OK(berth_vm_granularity(BUFFER_OPTS(), &self->unit, NULL));
	ASSERT_OK(
		berth_vm_reserve(variant->node, SLOTS * self->unit, 0, NULL, (void **)&self->base));
	ASSERT_OK(berth_buffer_create(BUFFER_OPTS(), self->unit, &self->one));
	ASSERT_OK(berth_buffer_create(BUFFER_OPTS(), 2 * self->unit, &self->two));
}

FIXTURE_TEARDOWN(vm)
{
	if (!self->base)
		return;
	berth_vm_unmap(self->base, SLOTS * self->unit);
	EXPECT_OK(berth_buffer_release(self->one));
	EXPECT_OK(berth_buffer_release(self->two));
	EXPECT_OK(berth_vm_free(self->base, SLOTS * self->unit));
}

TEST_F(vm, granules_are_powers_of_two)
{
	size_t min, best;

	ASSERT_OK(berth_vm_granularity(BUFFER_OPTS(), &min, &best));
	ASSERT_TRUE(is_power_of_2(min) && is_power_of_2(best));
	ASSERT_GE(min, 4 * KiB);
	ASSERT_GE(best, min);
	ASSERT_EQ(0, (uintptr_t)self->base % best);
}

TEST_F(vm, reserved_addresses_fault)
{
	char byte;

	ASSERT_ACCESS(SLOT(0), variant->node, NONE);
	ASSERT_ACCESS(SLOT(SLOTS) - 1, CPU, NONE);
	ASSERT_FAILS(-EFAULT, berth_copy(&byte, SLOT(1), 1), "nothing is mapped");
	ASSERT_FAILS(-EFAULT, berth_fill(SLOT(1), 0, 1), "nothing is mapped");
}

TEST_F(vm, reserve_follows_alignment_and_a_free_hint)
{
	const size_t size = 64 * GiB;
	void *first, *again, *elsewhere;

	ASSERT_OK(berth_vm_reserve(variant->node, size, GiB, NULL, &first));
	ASSERT_EQ(0, (uintptr_t)first % GiB);
	ASSERT_OK(berth_vm_free(first, size));
	first = (char *)first + GiB;
	ASSERT_OK(berth_vm_reserve(variant->node, GiB, 0, first, &again));
	ASSERT_EQ(first, again);
	ASSERT_OK(berth_vm_reserve(variant->node, GiB, 0, first, &elsewhere));
	ASSERT_NE(first, elsewhere);
	ASSERT_OK(berth_vm_free(again, GiB));
	ASSERT_OK(berth_vm_free(elsewhere, GiB));
}

TEST_F(vm, access_is_what_was_set)
{
	const enum berth_access steps[] = {
		WRITE, self->less, NONE, self->less, WRITE, WRITE, NONE
	};

	ASSERT_OK(berth_vm_map(SLOT(1), self->unit, self->one, 0));
	ASSERT_ACCESS(SLOT(1), variant->node, NONE);
	ASSERT_OK(pattern_write(SLOT(1), self->unit, 1));
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		ASSERT_OK(SET_ACCESS(SLOT(1), self->unit, variant->node, steps[i]));
		ASSERT_OK(pattern_check(SLOT(1), self->unit, 1));
		ASSERT_ACCESS(SLOT(1), variant->node, steps[i]);
		ASSERT_ACCESS(SLOT(2) - 1, variant->node, steps[i]);
		ASSERT_ACCESS(SLOT(2), variant->node, NONE);
	}
	ASSERT_EQ(self->less ? 0 : -EOPNOTSUPP,
		  SET_ACCESS(SLOT(1), self->unit, variant->node, READ));
	ASSERT_ACCESS(SLOT(1), variant->node, self->less);
}

TEST_F(vm, each_node_has_its_own_access)
{
	const int others[] = { CPU, variant->node + 1 };

	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(SET_ACCESS(SLOT(0), self->unit, variant->node, WRITE));
	for (size_t i = 0; i < ARRAY_SIZE(others) && !is_cpu(variant->node); i++) {
		int ret = SET_ACCESS(SLOT(0), self->unit, others[i], READ);

		if (ret == -ENODEV)
			continue;
		/* A small BAR, CUDA's device memory and GPUs without a path refuse. */
		if (variant->memory == BERTH_MEMORY_HOST || ret != -EOPNOTSUPP)
			ASSERT_OK(ret);
		ASSERT_ACCESS(SLOT(0), others[i], ret ? NONE : READ);
	}
	ASSERT_ACCESS(SLOT(0), variant->node, WRITE);
}

TEST_F(vm, a_gpu_uses_a_cpu_nodes_buffer)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts), .node = CPU };
	const int both[] = { variant->node, CPU };
	struct berth_buffer *buffer;
	char *addr;

	ASSERT_OK(berth_buffer_create(&opts, self->unit, &buffer));
	ASSERT_OK(berth_vm_reserve(CPU, self->unit, 0, NULL, (void **)&addr));
	ASSERT_OK(berth_vm_map(addr, self->unit, buffer, 0));
	if (!takes_host_addresses(variant->node))
		ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(0), self->unit, buffer, 0), "reserved for");
	if (!is_cpu(variant->node))
		ASSERT_FAILS(-EOPNOTSUPP, SET_ACCESS(addr, self->unit, variant->node, WRITE),
			     "CPU may write");
	ASSERT_OK(berth_vm_set_access(addr, self->unit, both, 2, WRITE));
	memset(addr, 7, self->unit);
	ASSERT_TRUE(node_sees(variant->node, addr, addr, self->unit));
	ASSERT_OK(berth_vm_set_access(addr, self->unit, both, 2, NONE));
	ASSERT_ACCESS(addr, variant->node, NONE);
	ASSERT_ACCESS(addr, CPU, NONE);
	ASSERT_OK(berth_vm_unmap(addr, self->unit));
	ASSERT_OK(berth_buffer_release(buffer));
	ASSERT_OK(berth_vm_free(addr, self->unit));
}

TEST_F(vm, two_mappings_share_bytes_but_not_access)
{
	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(berth_vm_map(SLOT(5), self->unit, self->one, 0));
	ASSERT_OK(SET_ACCESS(SLOT(0), self->unit, variant->node, WRITE));
	ASSERT_OK(SET_ACCESS(SLOT(5), self->unit, variant->node, self->less));
	ASSERT_OK(pattern_write(SLOT(0), self->unit, 2));
	ASSERT_OK(pattern_check(SLOT(5), self->unit, 2));
	ASSERT_ACCESS(SLOT(0), variant->node, WRITE);
	ASSERT_OK(berth_vm_unmap(SLOT(0), self->unit));
	ASSERT_ACCESS(SLOT(0), variant->node, NONE);
	ASSERT_ACCESS(SLOT(5), variant->node, self->less);
	ASSERT_OK(pattern_check(SLOT(5), self->unit, 2));
}

TEST_F(vm, contents_last_until_released_and_unmapped)
{
	const struct model_control *model = model_of(variant->node);
	bool counted = model && variant->memory == BERTH_MEMORY_DEVICE;
	uint64_t held;

	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(pattern_write(SLOT(0), self->unit, 3));
	ASSERT_OK(berth_vm_unmap(SLOT(0), self->unit));
	ASSERT_OK(berth_vm_map(SLOT(3), self->unit, self->one, 0));
	ASSERT_OK(berth_buffer_release(self->one));
	ASSERT_FAILS(-EINVAL, berth_buffer_release(self->one), "was released");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(0), self->unit, self->one, 0), "was released");
	self->one = NULL;
	ASSERT_OK(SET_ACCESS(SLOT(3), self->unit, variant->node, WRITE));
	ASSERT_OK(pattern_check(SLOT(3), self->unit, 3));
	held = counted ? model->held(0) : 0;
	ASSERT_OK(berth_vm_unmap(SLOT(3), self->unit));
	if (counted)
		ASSERT_LE(model->held(0), held - self->unit);
}

TEST_F(vm, part_of_a_buffer_maps_where_the_driver_can)
{
	char bytes[64];

	if (!(self->caps & BERTH_CAP_VM_PARTIAL)) {
		ASSERT_FAILS(-EOPNOTSUPP, berth_vm_map(SLOT(4), self->unit, self->two, self->unit),
			     "whole buffers");
		return;
	}
	memset(bytes, 0xb2, sizeof(bytes));
	ASSERT_OK(berth_vm_map(SLOT(0), 2 * self->unit, self->two, 0));
	ASSERT_OK(berth_fill(SLOT(0), 0xa1, self->unit));
	ASSERT_OK(berth_fill(SLOT(1), 0xb2, self->unit));
	ASSERT_OK(berth_vm_map(SLOT(4), self->unit, self->two, self->unit));
	ASSERT_OK(bytes_check(SLOT(4), self->unit, 0xb2));
	ASSERT_OK(SET_ACCESS(SLOT(4), self->unit, variant->node, READ));
	ASSERT_TRUE(node_sees(variant->node, SLOT(4), bytes, sizeof(bytes)));
	ASSERT_ACCESS(SLOT(5), variant->node, NONE);
}

TEST_F(vm, calls_span_adjacent_mappings)
{
	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(SET_ACCESS(SLOT(0), self->unit, variant->node, WRITE));
	ASSERT_OK(berth_vm_map(SLOT(1), 2 * self->unit, self->two, 0));
	ASSERT_OK(SET_ACCESS(SLOT(1), 2 * self->unit, variant->node, WRITE));
	ASSERT_ACCESS(SLOT(3) - 1, variant->node, WRITE);
	ASSERT_OK(SET_ACCESS(SLOT(0), 3 * self->unit, variant->node, WRITE));
	ASSERT_OK(berth_vm_map(SLOT(6), self->unit, self->one, 0));
	ASSERT_OK(pattern_write(SLOT(0) + 5, 3 * self->unit - 5, 4));
	ASSERT_OK(pattern_check(SLOT(0) + 5, 3 * self->unit - 5, 4));
	ASSERT_FAILS(-EFAULT, berth_fill(SLOT(2), 0, self->unit + 1), "nothing is mapped");
	ASSERT_OK(berth_vm_unmap(SLOT(0), SLOTS * self->unit));
	for (int i = 0; i < SLOTS; i++)
		ASSERT_ACCESS(SLOT(i), variant->node, NONE);
}

TEST_F(vm, bad_reservations_are_refused)
{
	size_t unit = self->unit;
	int node = variant->node;
	void *addr = NULL;

	ASSERT_FAILS(-EINVAL, berth_vm_reserve(node, 0, 0, NULL, &addr), "size");
	ASSERT_FAILS(-EINVAL, berth_vm_reserve(node, unit, 0, NULL, NULL), "place");
	ASSERT_FAILS(-EINVAL, berth_vm_reserve(node, unit + 1, 0, NULL, &addr), "multiple");
	ASSERT_FAILS(-EINVAL, berth_vm_reserve(node, unit, 3 * unit, NULL, &addr), "power of two");
	ASSERT_FAILS(-EINVAL, berth_vm_reserve(0, unit, 0, NULL, &addr), "not a node");
	ASSERT_EQ(-ENODEV, berth_vm_reserve(node + 9999, unit, 0, NULL, &addr));
	ASSERT_EQ(-ENOMEM, berth_vm_reserve(node, -unit, 0, NULL, &addr));
	ASSERT_EQ(-ENOMEM, berth_vm_reserve(node, unit, 1ULL << 63, NULL, &addr));
	ASSERT_EQ(NULL, addr);

	ASSERT_FAILS(-EINVAL, berth_vm_free(&addr, unit), "not reserved");
	ASSERT_FAILS(-EINVAL, berth_vm_free(SLOT(0), unit), "all of it");
	ASSERT_FAILS(-EINVAL, berth_vm_free(SLOT(1), SLOTS * unit), "pass the end");
	ASSERT_OK(berth_vm_map(SLOT(2), unit, self->one, 0));
	ASSERT_FAILS(-EBUSY, berth_vm_free(SLOT(0), SLOTS * unit), "still mapped");
}

TEST_F(vm, bad_buffers_are_refused)
{
	struct berth_buffer *buffer = NULL;
	size_t unit = self->unit;

	ASSERT_FAILS(-EINVAL, berth_buffer_create(BUFFER_OPTS(), 0, &buffer), "0 bytes");
	ASSERT_FAILS(-EINVAL, berth_buffer_create(BUFFER_OPTS(), unit - 1, &buffer), "multiple");
	ASSERT_FAILS(-EINVAL, berth_buffer_create(BUFFER_OPTS(), unit, NULL), "place");
	ASSERT_FAILS(-EINVAL, berth_buffer_create(BUFFER_OPTS(.flags = 1ULL << 50), unit, &buffer),
		     "unknown flags");
	ASSERT_FAILS(-EINVAL, berth_vm_granularity(BUFFER_OPTS(.reserved = 1), &unit, NULL),
		     "reserved");
	ASSERT_EQ(-ENOMEM, berth_buffer_create(BUFFER_OPTS(), 1ULL << 46, &buffer));
	ASSERT_EQ(-ENOMEM, berth_buffer_create(BUFFER_OPTS(), -unit, &buffer));
	ASSERT_EQ(NULL, buffer);
	ASSERT_FAILS(-EINVAL, berth_buffer_release((void *)&unit), "not a buffer");
	ASSERT_OK(berth_buffer_release(NULL));
}

TEST_F(vm, bad_mappings_are_refused)
{
	size_t unit = self->unit;
	enum berth_access access;

	ASSERT_OK(berth_vm_map(SLOT(1), 2 * unit, self->two, 0));
	ASSERT_FAILS(-EEXIST, berth_vm_map(SLOT(2), unit, self->one, 0), "already mapped");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(4) + 1, unit, self->one, 0), "multiple");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(4), 0, self->one, 0), "not a range");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(4), unit, self->one, unit), "end of a buffer");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(4), unit, self->one, -unit), "end of a buffer");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(7), 2 * unit, self->two, 0), "their reservation");
	ASSERT_FAILS(-EINVAL, berth_vm_map(NULL, unit, self->one, 0), "not reserved");
	ASSERT_FAILS(-EINVAL, berth_vm_map(SLOT(4), unit, NULL, 0), "not a buffer");

	ASSERT_FAILS(-EINVAL, berth_vm_unmap(SLOT(1), unit), "whole mappings");
	ASSERT_FAILS(-EINVAL, berth_vm_unmap(SLOT(2), 3 * unit), "whole mappings");
	ASSERT_FAILS(-EINVAL, berth_vm_unmap(SLOT(4), unit), "nothing is mapped");

	ASSERT_FAILS(-EINVAL, SET_ACCESS(SLOT(1), unit, variant->node, READ), "whole mappings");
	ASSERT_FAILS(-EINVAL, SET_ACCESS(SLOT(1), 3 * unit, variant->node, READ), "nothing is");
	ASSERT_FAILS(-EINVAL, SET_ACCESS(SLOT(1), 2 * unit, variant->node, 3), "unknown access");
	ASSERT_FAILS(-EINVAL, berth_vm_set_access(SLOT(1), 2 * unit, NULL, 1, READ), "NULL");
	ASSERT_EQ(-ENODEV,
		  berth_vm_set_access(SLOT(1), 2 * unit,
				      (int[]){ variant->node, variant->node + 9999 }, 2, READ));
	ASSERT_FAILS(-EINVAL, berth_vm_get_access(&unit, CPU, &access), "not reserved");
	ASSERT_FAILS(-EINVAL, berth_vm_get_access(SLOT(1), CPU, NULL), "place");
	ASSERT_ACCESS(SLOT(1), variant->node, NONE);
}

TEST_F(vm, a_refused_change_leaves_every_mapping_as_it_was)
{
	const struct model_control *model = model_of(variant->node);
	int ret = -1;

	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(berth_vm_map(SLOT(1), self->unit, self->one, 0));
	ASSERT_OK(berth_vm_map(SLOT(2), self->unit, self->one, 0));
	ASSERT_OK(SET_ACCESS(SLOT(0), 3 * self->unit, variant->node, WRITE));
	for (int unmap = 0; unmap < 2; unmap++, ret = -1) {
		for (uint64_t nth = 1; ret; nth++) {
			ASSERT_ACCESS(SLOT(0), variant->node, unmap ? self->less : WRITE);
			ASSERT_ACCESS(SLOT(2), variant->node, unmap ? self->less : WRITE);
			ASSERT_LT(nth, 200);
			if (model)
				model->fail(nth, false);
			ret = unmap ? berth_vm_unmap(SLOT(0), 3 * self->unit) :
				      SET_ACCESS(SLOT(0), 3 * self->unit, variant->node,
						 self->less);
			if (model)
				model->fail(0, false);
		}
	}
	ASSERT_ACCESS(SLOT(0), variant->node, NONE);
}

TEST_F(vm, a_child_cannot_change_its_parents_mappings)
{
	int status;

	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(pattern_write(SLOT(0), self->unit, 5));
	if (!fork())
		_exit(berth_fill(SLOT(0), 0, 1) != -ENODEV ||
		      berth_vm_unmap(SLOT(0), self->unit) != -ENODEV ||
		      berth_buffer_release(self->one) != -ENODEV);
	ASSERT_GT(wait(&status), 0);
	ASSERT_EQ(0, status);
	ASSERT_OK(pattern_check(SLOT(0), self->unit, 5));
}

struct reader {
	char *addr;
	bool stop;
	int error;
};

static void *read_until_stopped(void *data)
{
	struct reader *reader = data;

	while (!load_relaxed(&reader->stop) && !reader->error) {
		int ret = bytes_check(reader->addr, 4 * KiB, 9);

		reader->error = ret == -EFAULT ? 0 : ret;
	}
	return NULL;
}

TEST_F(vm, a_copy_beside_an_unmap_works_or_is_refused)
{
	struct reader reader = { SLOT(0) };
	pthread_t thread;

	ASSERT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	ASSERT_OK(berth_fill(SLOT(0), 9, self->unit));
	ASSERT_EQ(0, pthread_create(&thread, NULL, read_until_stopped, &reader));
	for (int i = 0; i < 100; i++) {
		EXPECT_OK(
			SET_ACCESS(SLOT(0), self->unit, variant->node, i % 2 ? WRITE : self->less));
		EXPECT_OK(berth_vm_unmap(SLOT(0), self->unit));
		EXPECT_OK(berth_vm_map(SLOT(0), self->unit, self->one, 0));
	}
	store_relaxed(&reader.stop, true);
	pthread_join(thread, NULL);
	ASSERT_EQ(0, reader.error);
}

FIXTURE(caps){};

BACKEND_VARIANTS(caps);

FIXTURE_SETUP(caps)
{
	REQUIRE_NODE(variant->node);
}

FIXTURE_TEARDOWN(caps)
{
}

TEST_F(caps, tell_whether_there_are_buffers)
{
	struct berth_buffer *buffer = NULL;
	bool able = caps_of(POOL_OPTS()) & BERTH_CAP_VM;
	int ret = berth_buffer_create(BUFFER_OPTS(), 2 * MiB, &buffer);

	ASSERT_EQ(able ? 0 : -EOPNOTSUPP, ret) TH_LOG("%s", berth_last_error());
	ASSERT_OK(berth_buffer_release(buffer));
}

TEST_F(caps, shared_memory_has_buffers_only_on_a_cpu)
{
	struct berth_buffer_opts opts = { sizeof(opts), variant->node, BERTH_MEMORY_SHARED };
	struct berth_buffer *buffer = NULL;

	ASSERT_EQ(is_cpu(variant->node) ? 0 : -EOPNOTSUPP,
		  berth_buffer_create(&opts, 2 * MiB, &buffer));
	ASSERT_OK(berth_buffer_release(buffer));
}

TEST_HARNESS_MAIN
