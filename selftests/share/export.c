// SPDX-License-Identifier: MIT
/* Sharing blocks and buffers by file descriptor, on every back end. */
#include <fcntl.h>

#include "selftests/lib/harness.h"
#include "selftests/share/peer.h"
#include "selftests/vm/probe.h"

#define SIZE (3 * MiB + 123)

/* A block of SIZE with pattern 1, in an exportable pool. */
FIXTURE(share)
{
	struct peer peer;
	struct berth_pool *pool;
	struct berth_share share;
	uint64_t caps;
	void *block;
};

BACKEND_VARIANTS(share);

FIXTURE_SETUP(share)
{
	ASSERT_EQ(0, peer_start(&self->peer, variant->node, variant->memory));
	REQUIRE_NODE(variant->node);
	self->caps = caps_of(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE));
	REQUIRE_CAP(self->caps, BERTH_CAP_EXPORT);
	self->share = (struct berth_share){ .sz = sizeof(self->share), .fd = -1 };
	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, SIZE, 0, &self->block));
	ASSERT_OK(pattern_write(self->block, SIZE, 1));
}

FIXTURE_TEARDOWN(share)
{
	peer_stop(&self->peer);
	if (self->pool)
		EXPECT_OK(berth_pool_validate(self->pool));
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(share, both_processes_see_each_others_writes)
{
	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_EQ(SIZE, self->share.size);
	ASSERT_EQ(FD_CLOEXEC, fcntl(self->share.fd, F_GETFD));
	ASSERT_EQ(0, peer_import(&self->peer, &self->share));
	ASSERT_EQ(0, close(self->share.fd));
	ASSERT_EQ(0, peer_check(&self->peer, 1));
	ASSERT_EQ(0, peer_write(&self->peer, 2));
	ASSERT_OK(pattern_check(self->block, SIZE, 2));
	ASSERT_OK(pattern_write(self->block, SIZE, 3));
	ASSERT_EQ(0, peer_check(&self->peer, 3));
}

TEST_F(share, a_fragment_of_a_packed_pool_leaves_its_neighbours_alone)
{
	void *blocks[3];

	ASSERT_OK(berth_pool_destroy(self->pool));
	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_PACKED),
				    &self->pool));
	for (int i = 0; i < 3; i++) {
		ASSERT_OK(berth_alloc(self->pool, 1000, 0, &blocks[i]));
		ASSERT_OK(pattern_write(blocks[i], 1000, i));
	}
	ASSERT_OK(berth_export(blocks[1], &self->share));
	ASSERT_NE(0, self->share.offset);
	ASSERT_EQ(0, peer_import(&self->peer, &self->share));
	close(self->share.fd);
	ASSERT_EQ(0, peer_check(&self->peer, 1));
	ASSERT_EQ(0, peer_write(&self->peer, 7));
	for (int i = 0; i < 3; i++)
		ASSERT_OK(pattern_check(blocks[i], 1000, i == 1 ? 7 : i));
}

TEST_F(share, an_importer_sees_no_neighbour_and_no_later_block)
{
	char *blocks[3], *ptr;

	for (int i = 0; i < 3; i++) {
		ASSERT_OK(berth_alloc(self->pool, 1000, 0, (void **)&blocks[i]));
		ASSERT_OK(berth_fill(blocks[i], i + 1, 1000));
	}
	ASSERT_OK(berth_export(blocks[1], &self->share));
	ASSERT_EQ(0, self->share.offset);
	/* An importer may map all that the descriptor has. */
	self->share.size = self->share.buffer_size;
	ASSERT_OK(berth_import(&self->share, variant->node, (void **)&ptr));
	close(self->share.fd);
	ASSERT_OK(berth_free(blocks[1]));
	ASSERT_OK(berth_alloc(self->pool, 1000, 0, (void **)&blocks[1]));
	ASSERT_OK(berth_fill(blocks[1], 9, 1000));
	ASSERT_OK(bytes_check(ptr, 1000, 2));
	ASSERT_OK(bytes_check(ptr + 1000, self->share.size - 1000, 0));
	ASSERT_OK(berth_unimport(ptr));
}

TEST_F(share, only_an_exportable_pool_of_shared_buffers_is_packed)
{
	const uint64_t both = BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED;
	struct berth_pool *pool;

	ASSERT_FAILS(-EINVAL, berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_PACKED), &pool),
		     "exportable");
	ASSERT_FAILS(-EINVAL,
		     berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_PACKED | both), &pool),
		     "not dedicated");
}

TEST_F(share, the_importer_may_exit_first)
{
	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_EQ(0, peer_import(&self->peer, &self->share));
	close(self->share.fd);
	ASSERT_EQ(0, peer_write(&self->peer, 2));
	peer_stop(&self->peer);
	ASSERT_OK(pattern_check(self->block, SIZE, 2));
	ASSERT_TRUE(node_has(variant->node, self->block, WRITE));
}

TEST_F(share, the_exporter_may_exit_first)
{
	const struct model_control *model = model_of(variant->node);
	bool counted = model && variant->memory == BERTH_MEMORY_DEVICE;
	void *before, *after;
	uint64_t held;

	ASSERT_EQ(0, peer_export(&self->peer, SIZE, &self->share));
	ASSERT_EQ(0, peer_write(&self->peer, 4));
	ASSERT_OK(berth_import(&self->share, variant->node, &before));
	peer_stop(&self->peer);
	ASSERT_OK(pattern_check(before, SIZE, 4));
	ASSERT_OK(berth_unimport(before));

	/* Now only the descriptor holds the memory. */
	ASSERT_OK(berth_import(&self->share, variant->node, &after));
	close(self->share.fd);
	ASSERT_OK(pattern_check(after, SIZE, 4));
	ASSERT_TRUE(node_has(variant->node, after, WRITE));
	held = counted ? model->held(0) : 0;
	ASSERT_OK(berth_unimport(after));
	if (counted)
		ASSERT_LE(model->held(0), held - SIZE);
}

TEST_F(share, an_import_outlives_the_pool)
{
	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_EQ(0, peer_import(&self->peer, &self->share));
	close(self->share.fd);
	ASSERT_OK(berth_pool_destroy(self->pool));
	self->pool = NULL;
	ASSERT_EQ(0, peer_check(&self->peer, 1));
}

TEST_F(share, an_imports_access_can_change)
{
	int node = variant->node;
	void *ptr;
	int ret;

	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_OK(berth_import(&self->share, node, &ptr));
	close(self->share.fd);
	if (variant->memory == BERTH_MEMORY_HOST)
		ASSERT_TRUE(node_has(CPU, ptr, WRITE));
	ret = berth_vm_set_access(ptr, SIZE, &node, 1, READ);
	/* Registered host pages cannot be read-only for one GPU. */
	ASSERT_EQ(self->caps & BERTH_CAP_VM && has_read_only(node) ? 0 : -EOPNOTSUPP, ret);
	ASSERT_TRUE(node_has(node, ptr, ret ? WRITE : READ));
	ASSERT_OK(berth_vm_set_access(ptr, SIZE, &node, 1, NONE));
	ASSERT_TRUE(node_has(node, ptr, NONE));
	ASSERT_TRUE(node_has(node, self->block, WRITE));
	ASSERT_OK(berth_unimport(ptr));
}

TEST_F(share, any_node_imports_a_cpu_nodes_block)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .flags = BERTH_POOL_EXPORTABLE };
	struct berth_pool *pool;
	void *block, *ptr;

	ASSERT_OK(berth_pool_create(&opts, &pool));
	ASSERT_OK(berth_alloc(pool, 5000, 0, &block));
	ASSERT_OK(pattern_write(block, 5000, 6));
	ASSERT_OK(berth_export(block, &self->share));
	ASSERT_EQ(BERTH_SHARE_HOST, self->share.flags);
	ASSERT_OK(berth_import(&self->share, variant->node, &ptr));
	close(self->share.fd);
	ASSERT_TRUE(node_sees(variant->node, ptr, block, 5000));
	ASSERT_OK(berth_unimport(ptr));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(share, a_dedicated_block_shows_no_stale_bytes)
{
	uint64_t flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED;
	struct berth_pool *pool;
	char *block, *ptr;

	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = flags), &pool));
	ASSERT_OK(berth_alloc(pool, 2 * MiB, 0, (void **)&block));
	ASSERT_OK(berth_fill(block, 0x5e, 2 * MiB));
	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_alloc(pool, 2 * MiB - 1001, 0, (void **)&block));
	ASSERT_OK(berth_fill(block, 1, 2 * MiB - 1001));
	ASSERT_OK(berth_export(block, &self->share));
	ASSERT_EQ(0, self->share.offset);
	ASSERT_EQ(2 * MiB, self->share.buffer_size);
	ASSERT_OK(berth_import(&self->share, variant->node, (void **)&ptr));
	close(self->share.fd);
	ASSERT_OK(bytes_check(ptr + self->share.size, 1001, 0));

	/* Nor does the importer see the pool's next block. */
	ASSERT_OK(berth_free(block));
	ASSERT_OK(berth_alloc(pool, 2 * MiB - 1001, 0, (void **)&block));
	ASSERT_OK(berth_fill(block, 2, 2 * MiB - 1001));
	ASSERT_OK(bytes_check(ptr, self->share.size, 1));
	ASSERT_OK(berth_unimport(ptr));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(share, exports_hold_off_eviction_until_each_is_undone)
{
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(berth_export(self->block, &self->share));
		close(self->share.fd);
	}
	for (int i = 0; i < 2; i++) {
		ASSERT_FAILS(-EBUSY, berth_pool_evict(self->pool, BERTH_TIER_HOST), "export");
		ASSERT_FAILS(-EBUSY, berth_pool_migrate(self->pool, CPU), "export");
		ASSERT_OK(berth_unexport(self->block));
	}
	ASSERT_FAILS(-EINVAL, berth_unexport(self->block), "not exported");
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_FAILS(-EBUSY, berth_export(self->block, &self->share), "evicted");
	ASSERT_OK(berth_pool_restore(self->pool));

	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_EQ(0, peer_import(&self->peer, &self->share));
	close(self->share.fd);
	ASSERT_EQ(0, peer_check(&self->peer, 1));
	ASSERT_OK(berth_free(self->block));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
}

TEST_F(share, a_partial_eviction_takes_all_but_what_is_exported)
{
	BERTH_OPTS(berth_evict_opts, partial, .flags = BERTH_EVICT_AUTO | BERTH_EVICT_PARTIAL);
	struct berth_pool *other;
	void *private, *block;

	ASSERT_OK(berth_alloc(self->pool, 8 * MiB, 0, &private));
	ASSERT_OK(pattern_write(private, 8 * MiB, 2));
	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_EQ(0, peer_import(&self->peer, &self->share));
	close(self->share.fd);
	ASSERT_OK(berth_pool_set_evict_opts(self->pool, &partial));
	ASSERT_OK(berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE), &other));
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 16 * MiB));

	ASSERT_EQ(-ENOMEM, berth_alloc(other, 14 * MiB, 0, &block));
	ASSERT_OK(berth_alloc(other, 8 * MiB, 0, &block));
	ASSERT_EQ(self->share.buffer_size, pool_stats(self->pool).held_bytes);
	ASSERT_EQ(0, peer_write(&self->peer, 3));
	ASSERT_OK(berth_pool_destroy(other));
	ASSERT_OK(berth_pool_pin(self->pool));
	EXPECT_OK(pattern_check(self->block, SIZE, 3));
	EXPECT_OK(pattern_check(private, 8 * MiB, 2));
	ASSERT_OK(berth_pool_unpin(self->pool));
}

TEST_F(share, a_buffer_passes_by_descriptor)
{
	struct berth_buffer_opts opts = { sizeof(opts), variant->node, variant->memory };
	struct berth_buffer *buffer, *imported;
	const size_t size = 2 * MiB;
	char *addr;
	int fd;

	REQUIRE_CAP(self->caps, BERTH_CAP_VM);
	ASSERT_OK(berth_buffer_create(&opts, size, &buffer));
	ASSERT_FAILS(-EINVAL, berth_buffer_export(buffer, &fd), "BERTH_POOL_EXPORTABLE");
	ASSERT_OK(berth_buffer_release(buffer));
	opts.flags = BERTH_POOL_EXPORTABLE;
	ASSERT_OK(berth_buffer_create(&opts, size, &buffer));
	ASSERT_FAILS(-EINVAL, berth_buffer_export(buffer, NULL), "place");
	ASSERT_OK(berth_buffer_export(buffer, &fd));
	ASSERT_FAILS(-EINVAL, berth_buffer_import(variant->node, fd, size, NULL), "place");
	ASSERT_OK(berth_buffer_import(variant->node, fd, size, &imported));
	close(fd);

	ASSERT_OK(berth_vm_reserve(variant->node, 2 * size, 0, NULL, (void **)&addr));
	ASSERT_OK(berth_vm_map(addr, size, buffer, 0));
	ASSERT_OK(berth_vm_map(addr + size, size, imported, 0));
	ASSERT_OK(berth_vm_set_access(addr, 2 * size, &variant->node, 1, WRITE));
	ASSERT_OK(pattern_write(addr, size, 8));
	ASSERT_OK(pattern_check(addr + size, size, 8));
	ASSERT_OK(berth_buffer_export(imported, &fd));
	close(fd);
	ASSERT_OK(berth_buffer_release(buffer));
	ASSERT_OK(berth_buffer_release(imported));
	ASSERT_OK(berth_vm_unmap(addr, 2 * size));
	ASSERT_OK(berth_vm_free(addr, 2 * size));
}

TEST_F(share, bad_exports_are_refused)
{
	struct berth_pool *private;
	void *block;

	ASSERT_FAILS(-EINVAL, berth_export((char *)self->block + 1, &self->share), "its start");
	ASSERT_FAILS(-EINVAL, berth_export(&block, &self->share), "not a live block");
	ASSERT_FAILS(-EINVAL, berth_unexport(NULL), "not a live block");
	ASSERT_EQ(-EINVAL, berth_export(self->block, NULL));
	ASSERT_FAILS(-EINVAL, berth_export(self->block, &(struct berth_share){ .sz = 16 }), "sz");
	ASSERT_OK(berth_pool_create(POOL_OPTS(), &private));
	ASSERT_OK(berth_alloc(private, 1, 0, &block));
	ASSERT_FAILS(-EINVAL, berth_export(block, &self->share), "BERTH_POOL_EXPORTABLE");
	ASSERT_OK(berth_pool_destroy(private));
	ASSERT_EQ(-1, self->share.fd);
}

/* Imports self->share with @field set to @value. */
#define IMPORT_WITH(field, value)                            \
	({                                                   \
		struct berth_share changed = self->share;    \
                                                             \
		changed.field = value;                       \
		berth_import(&changed, variant->node, &ptr); \
	})

TEST_F(share, bad_imports_are_refused)
{
	void *ptr = NULL;
	int ends[2], ret;

	ASSERT_EQ(0, pipe(ends));
	ASSERT_OK(berth_export(self->block, &self->share));
	ASSERT_FAILS(-EINVAL, berth_import(NULL, variant->node, &ptr), "needs a share");
	ASSERT_FAILS(-EINVAL, berth_import(&self->share, variant->node, NULL), "place");
	ASSERT_FAILS(-EINVAL, berth_import(&self->share, 0, &ptr), "not a node");
	ASSERT_FAILS(-EINVAL, IMPORT_WITH(flags, 1 << 9), "unknown flags");
	ASSERT_FAILS(-EINVAL, IMPORT_WITH(size, 0), "no block");
	ASSERT_FAILS(-EINVAL, IMPORT_WITH(offset, UINT64_MAX), "no block");
	/* HIP 6 does not say why a map failed. */
	ret = IMPORT_WITH(buffer_size, 64 * MiB);
	ASSERT_TRUE(ret == -EINVAL || (ret == -ENOMEM && !is_cpu(variant->node)));
	ASSERT_EQ(-EINVAL, IMPORT_WITH(fd, ends[0]));
	ASSERT_EQ(-EBADF, IMPORT_WITH(fd, -1));
	ASSERT_EQ(-EBADF, IMPORT_WITH(fd, 999));
	if (!self->share.flags)
		ASSERT_FAILS(-EINVAL, berth_import(&self->share, CPU, &ptr), "such a GPU");
	ASSERT_EQ(NULL, ptr);

	ASSERT_OK(berth_import(&self->share, variant->node, &ptr));
	close(self->share.fd);
	ASSERT_FAILS(-EINVAL, berth_unimport((char *)ptr + 1), "not an imported block");
	ASSERT_FAILS(-EINVAL, berth_unimport(self->block), "not an imported block");
	ASSERT_FAILS(-EINVAL, berth_vm_unmap(ptr, SIZE), "berth_unimport");
	ASSERT_EQ(-EINVAL, berth_free(ptr));
	ASSERT_OK(berth_unimport(ptr));
	ASSERT_FAILS(-EINVAL, berth_unimport(ptr), "not an imported block");
	ASSERT_OK(berth_unimport(NULL));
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

TEST_F(caps, an_exportable_pool_exports_or_is_refused)
{
	struct berth_pool *pool;
	int ret = berth_pool_create(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE), &pool);

	if (!ret) {
		ASSERT_OK(berth_pool_destroy(pool));
		ASSERT_TRUE(caps_of(POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE)) & BERTH_CAP_EXPORT);
		return;
	}
	ASSERT_EQ(-EOPNOTSUPP, ret);
}

TEST_HARNESS_MAIN
