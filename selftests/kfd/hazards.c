// SPDX-License-Identifier: MIT
/* Sequences that the driver accepts, and that lose data unless the library takes care. */
#include <sys/mman.h>
#include <unistd.h>

#include "models/kfd/hazards.h"
#include "selftests/kfd/amd.h"

#define SIZE (2 * MiB)
#define IMPORT AMDKFD_IOC_IMPORT_DMABUF
#define EXPORTABLE_BLOCK() \
	NEW_BLOCK(SIZE, .node = AMD0, .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_DEDICATED)

static int map_new_buffer(char *range, const int *nodes, size_t count)
{
	struct berth_buffer_opts opts = { .sz = sizeof(opts), .node = AMD0 };
	struct berth_buffer *buffer;
	int ret = berth_buffer_create(&opts, SIZE, &buffer);

	ret = ret ?: berth_vm_map(range, SIZE, buffer, 0);
	ret = ret ?: berth_buffer_release(buffer);
	return ret ?: berth_vm_set_access(range, SIZE, nodes, count, BERTH_ACCESS_READ_WRITE);
}

/* No copy comes between a change and its check, since a copy's own MAP would flush. */
TEST_F(amd, a_gpu_sees_each_change_of_a_reservation_at_once)
{
	char *range, seen = 0;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_EQ(0, self->model->set("stale-tlb", "1"));
	ASSERT_OK(berth_vm_reserve(AMD0, SIZE, 0, NULL, (void **)&range));
	for (const char *byte = "AB"; *byte; byte++) {
		ASSERT_OK(map_new_buffer(range, self->gpus, 1));
		ASSERT_EQ(0, self->model->write(0, range, byte, 1));
		ASSERT_OK(berth_copy(&seen, range, 1));
		EXPECT_EQ(*byte, seen);
		ASSERT_OK(berth_vm_set_access(range, SIZE, self->gpus, 1, BERTH_ACCESS_READ));
		EXPECT_GPU(READ, AMD0, range);
		ASSERT_OK(berth_vm_set_access(range, SIZE, self->gpus, 1, BERTH_ACCESS_NONE));
		EXPECT_GPU(NONE, AMD0, range);
		ASSERT_OK(berth_vm_unmap(range, SIZE));
	}
	ASSERT_OK(berth_vm_free(range, SIZE));
}

TEST_F(amd, memory_is_not_freed_while_a_flush_is_owed)
{
	char *range;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_OK(berth_vm_reserve(AMD0, SIZE, 0, NULL, (void **)&range));
	ASSERT_OK(map_new_buffer(range, self->gpus, 1));
	ASSERT_EQ(0, self->model->set("map-fails-on", "0"));
	ASSERT_FAILS(-ENOMEM, berth_vm_unmap(range, SIZE), "flush");
	EXPECT_EQ(SIZE, self->model->held(0));
	EXPECT_GPU(READ_WRITE, AMD0, range);
	ASSERT_EQ(0, self->model->set("map-fails-on", NULL));
	ASSERT_OK(berth_vm_unmap(range, SIZE));
	EXPECT_EQ(0, self->model->held(0));
	ASSERT_OK(berth_vm_free(range, SIZE));
}

/* As any other program on the GPU may. Its FREE deletes the GEM handle of the exporter. */
static int import_and_free(const FIXTURE_DATA(amd) * self, int fd)
{
	struct kfd_ioctl_import_dmabuf_args import = { .gpu_id = node_info(self, AMD0).driver_id,
						       .dmabuf_fd = fd };
	struct kfd_ioctl_free_memory_of_gpu_args release = { 0 };
	int ret = spy_ask(IMPORT, &import);

	release.handle = import.handle;
	return ret ?: spy_ask(AMDKFD_IOC_FREE_MEMORY_OF_GPU, &release);
}

/* The victim gets the number that the import freed, and loses it when the exporter goes. */
TEST_F(amd, a_stray_delete_of_a_gem_handle_does_not_swap_buffers)
{
	struct berth_share share = { .sz = sizeof(share) };
	int last = self->gpus[self->gpu_count - 1];
	char *first, *victim, *successor;
	void *imported;

	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	first = EXPORTABLE_BLOCK();
	ASSERT_OK(berth_export(first, &share));
	ASSERT_EQ(0, import_and_free(self, share.fd));
	close(share.fd);
	ASSERT_OK(berth_unexport(first));
	victim = EXPORTABLE_BLOCK();
	ASSERT_OK(berth_free(first));
	ASSERT_OK(berth_pool_trim(self->pools[0]));
	successor = EXPORTABLE_BLOCK();
	ASSERT_OK(pattern_write(victim, SIZE, 1));
	ASSERT_OK(pattern_write(successor, SIZE, 2));

	if (link_info(self, last, AMD0, 0).reach)
		EXPECT_OK(berth_make_resident(victim, &last, 1, BERTH_ACCESS_READ_WRITE));
	ASSERT_OK(berth_export(victim, &share));
	ASSERT_OK(berth_import(&share, AMD0, &imported));
	close(share.fd);
	EXPECT_OK(pattern_check(imported, SIZE, 1));
	ASSERT_OK(berth_unimport(imported));
}

TEST_F(amd, ending_one_import_leaves_the_others_their_eviction_fence)
{
	struct berth_share share = { .sz = sizeof(share) };
	void *kept, *dropped;
	char *block;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_EXPORT);
	block = EXPORTABLE_BLOCK();
	ASSERT_OK(pattern_write(block, SIZE, 1));
	ASSERT_OK(berth_export(block, &share));
	ASSERT_OK(berth_import(&share, AMD0, &kept));
	spy_reset();
	ASSERT_OK(berth_import(&share, AMD0, &dropped));
	EXPECT_EQ(1, spy_count(IMPORT));
	close(share.fd);
	ASSERT_OK(berth_unimport(dropped));
	EXPECT_GPU(NONE, AMD0, dropped);
	EXPECT_EQ(0, model_kfd_hazards().unfenced);

	ASSERT_OK(berth_pool_destroy(self->pools[--self->pool_count]));
	EXPECT_EQ(0, model_kfd_hazards().unfenced);
	EXPECT_OK(pattern_check(kept, SIZE, 1));
	ASSERT_OK(berth_unimport(kept));
	EXPECT_EQ(0, self->model->held(0));
}

TEST_F(amd, mapping_an_import_again_and_again_takes_no_more_handles)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct berth_buffer *buffer;
	void *range;

	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_OK(berth_export(EXPORTABLE_BLOCK(), &share));
	ASSERT_OK(berth_buffer_import(AMD0, share.fd, SIZE, &buffer));
	close(share.fd);
	ASSERT_OK(berth_vm_reserve(AMD0, SIZE, 0, NULL, &range));
	for (int i = 0; i < 5; i++) {
		ASSERT_OK(berth_vm_map(range, SIZE, buffer, 0));
		ASSERT_OK(berth_vm_set_access(range, SIZE, self->gpus, 1, BERTH_ACCESS_READ_WRITE));
		EXPECT_GPU(READ_WRITE, AMD0, range);
		ASSERT_OK(berth_vm_unmap(range, SIZE));
		EXPECT_EQ(0, model_kfd_hazards().unfenced);
	}
	EXPECT_EQ(2, spy_count(IMPORT));
	ASSERT_OK(berth_buffer_release(buffer));
	ASSERT_OK(berth_vm_free(range, SIZE));
}

TEST_F(amd, a_peers_whole_view_keeps_the_buffer_in_vram)
{
	int last = self->gpus[self->gpu_count - 1];
	int nodes[] = { AMD0, link_info(self, last, AMD0, 0).reach ? last : AMD0 };
	char *range;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_OK(berth_vm_reserve(AMD0, SIZE, 0, NULL, (void **)&range));
	ASSERT_OK(map_new_buffer(range, nodes, ARRAY_SIZE(nodes)));
	EXPECT_GPU(READ_WRITE, nodes[1], range);
	EXPECT_EQ(0, model_kfd_hazards().foreign_vram_imports);
	ASSERT_OK(berth_vm_unmap(range, SIZE));
	EXPECT_GPU(NONE, nodes[1], range);
	EXPECT_EQ(0, self->model->held(0));
	ASSERT_OK(berth_vm_free(range, SIZE));
}

TEST_F(amd, no_page_entry_of_shared_memory_outlives_its_page)
{
	int last = self->gpus[self->gpu_count - 1];
	char *block;

	REQUIRE_MODEL();
	block = NEW_BLOCK(SIZE, .node = AMD0, .memory = BERTH_MEMORY_SHARED);
	ASSERT_OK(berth_make_resident(block, &last, 1, BERTH_ACCESS_READ_WRITE));
	EXPECT_GPU(READ_WRITE, last, block);
	ASSERT_OK(berth_advise(block, SIZE, BERTH_ADVICE_ACCESSED_BY, last));
	ASSERT_OK(berth_make_unresident(block, &last, 1));
	ASSERT_OK(berth_advise(block, SIZE, BERTH_ADVICE_NONE, 0));
	ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_HOST));
	EXPECT_EQ(0, model_kfd_hazards().dangling_svm);
	EXPECT_GPU(NONE, last, block);
}

TEST_HARNESS_MAIN
