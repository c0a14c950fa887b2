// SPDX-License-Identifier: MIT
/* Two threads that map, use and unmap buffers side by side in one reservation. */
#include "selftests/lib/harness.h"
#include "selftests/vm/probe.h"

#define ROUNDS 40
#define TOUCHED (16 * KiB)

FIXTURE(threads)
{
	struct berth_buffer_opts opts;
	struct berth_buffer *common; /* It holds the pattern of seed 0. */
	char *base;
	size_t unit;
};

BACKEND_VARIANTS(threads);

FIXTURE_SETUP(threads)
{
	REQUIRE_NODE(variant->node);
	REQUIRE_CAP(caps_of(POOL_OPTS()), BERTH_CAP_VM);
	self->opts =
		(struct berth_buffer_opts){ sizeof(self->opts), variant->node, variant->memory };
	ASSERT_OK(berth_vm_granularity(&self->opts, NULL, &self->unit));
	ASSERT_OK(berth_vm_reserve(variant->node, 2 * self->unit, 0, NULL, (void **)&self->base));
	ASSERT_OK(berth_buffer_create(&self->opts, self->unit, &self->common));
}

FIXTURE_TEARDOWN(threads)
{
	EXPECT_OK(berth_buffer_release(self->common));
	if (self->base)
		EXPECT_OK(berth_vm_free(self->base, 2 * self->unit));
}

/* Maps @buffer at @addr, checks the pattern of @seed after writing it if @write, and unmaps. */
static int visit(const FIXTURE_DATA(threads) * self, void *addr, struct berth_buffer *buffer,
		 uint64_t seed, bool write)
{
	enum berth_access access = NONE;
	int ret = berth_vm_map(addr, self->unit, buffer, 0);

	ret = ret ?: berth_vm_set_access(addr, self->unit, &self->opts.node, 1, WRITE);
	ret = ret ?: berth_vm_get_access(addr, self->opts.node, &access);
	ret = ret ?: access == WRITE ? 0 : -EACCES;
	ret = ret ?: write ? pattern_write(addr, TOUCHED, seed) : 0;
	ret = ret ?: pattern_check(addr, TOUCHED, seed);
	return ret ?: berth_vm_unmap(addr, self->unit);
}

static int churn(int index, const void *data)
{
	const FIXTURE_DATA(threads) *self = data;
	char *half = self->base + index * self->unit;
	int ret = 0;

	for (int round = 1; round <= ROUNDS && !ret; round++) {
		struct berth_buffer *own;
		void *apart;

		ret = berth_buffer_create(&self->opts, self->unit, &own);
		ret = ret ?: visit(self, half, own, 2 * round + index, true);
		ret = ret ?: visit(self, half, self->common, 0, false);
		ret = ret ?: berth_vm_reserve(self->opts.node, self->unit, 0, NULL, &apart);
		ret = ret ?: visit(self, apart, own, 2 * round + index, false);
		ret = ret ?: berth_vm_free(apart, self->unit);
		ret = ret ?: berth_buffer_release(own);
	}
	return ret;
}

TEST_F(threads, each_finds_the_bytes_of_the_buffer_that_it_mapped)
{
	ASSERT_OK(visit(self, self->base, self->common, 0, true));
	ASSERT_EQ(0, run_threads(2, churn, self));
}

TEST_HARNESS_MAIN
