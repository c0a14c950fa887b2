// SPDX-License-Identifier: MIT
/* Sequences that the driver accepts, and that lose data unless the library takes care. */
#include <sys/mman.h>
#include <sys/wait.h>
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

static int theft_gpu_id;
static uint64_t thief;

/* Between an ALLOC and its export, another program deletes the new number and then takes it. */
static int export_after_theft(int fd, unsigned long request, void *args)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args alloc = { .size = SIZE,
							    .gpu_id = theft_gpu_id,
							    .flags = FLAG(VRAM) };
	struct kfd_ioctl_free_memory_of_gpu_args release = { .handle = thief };

	if (spy_pass(fd, AMDKFD_IOC_FREE_MEMORY_OF_GPU, &release) || spy_pass(fd, ALLOC, &alloc))
		return -EIO;
	thief = alloc.handle;
	return spy_pass(fd, request, args);
}

TEST_F(amd, a_buffer_whose_gem_handle_was_stolen_is_made_again)
{
	struct kfd_ioctl_import_dmabuf_args import = { .gpu_id = node_info(self, AMD0).driver_id };
	struct berth_share share = { .sz = sizeof(share) };
	void *imported;
	char *block;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_OK(berth_export(EXPORTABLE_BLOCK(), &share));
	import.dmabuf_fd = share.fd;
	ASSERT_EQ(0, spy_ask(IMPORT, &import));
	close(share.fd);
	/* The import now holds a number that is free, and that the next buffer will get. */
	ASSERT_OK(berth_pool_destroy(self->pools[--self->pool_count]));
	thief = import.handle;
	theft_gpu_id = import.gpu_id;
	spy_reset();
	spy_intercept(KFD_EXPORT_DMABUF, 1, export_after_theft);
	block = EXPORTABLE_BLOCK();
	EXPECT_EQ(2, spy_count(ALLOC));
	ASSERT_EQ(0, spy_ask(AMDKFD_IOC_FREE_MEMORY_OF_GPU,
			     &(struct kfd_ioctl_free_memory_of_gpu_args){ .handle = thief }));

	ASSERT_OK(pattern_write(block, SIZE, 1));
	ASSERT_OK(berth_export(block, &share));
	ASSERT_OK(berth_import(&share, AMD0, &imported));
	close(share.fd);
	EXPECT_OK(pattern_check(imported, SIZE, 1));
	ASSERT_OK(berth_unimport(imported));
}

#define RACE_ROUNDS 150

/* Each round makes a family of two handles, and frees it. */
static int drop_peer_views(int peer)
{
	char *range;
	int ret = berth_vm_reserve(AMD0, SIZE, 0, NULL, (void **)&range);

	for (int i = 0; i < RACE_ROUNDS && !ret; i++)
		ret = map_new_buffer(range, &peer, 1) ?: berth_vm_unmap(range, SIZE);
	return ret ?: berth_vm_free(range, SIZE);
}

static int show_blocks_to(int peer)
{
	struct berth_pool *pool;
	void *block;
	int ret = berth_pool_create(OPTS(.node = AMD0, .flags = BERTH_POOL_DEDICATED), &pool);

	for (int i = 0; i < RACE_ROUNDS && !ret; i++) {
		ret = berth_alloc(pool, SIZE, 0, &block);
		ret = ret ?: berth_make_resident(block, &peer, 1, BERTH_ACCESS_READ_WRITE);
		ret = ret ?: berth_free(block);
	}
	return ret ?: berth_pool_destroy(pool);
}

static int race(int index, const void *peer)
{
	return (index ? show_blocks_to : drop_peer_views)(*(const int *)peer);
}

/* The model counts it as a fault if a PCIe peer maps another buffer than it was asked to. */
TEST_F(amd, threads_and_processes_that_free_families_swap_no_buffers)
{
	int last = self->gpus[self->gpu_count - 1], status;
	int peer = link_info(self, last, AMD0, 0).reach ? last : AMD0;
	pid_t child;

	REQUIRE_MODEL();
	REQUIRE_MINOR(KFD_MINOR_GEM_VA);
	ASSERT_EQ(0, self->model->set("yield", "20"));
	child = fork();
	if (!child)
		_exit(run_threads(3, race, &peer) || self->model->faults());
	EXPECT_EQ(0, run_threads(3, race, &peer));
	ASSERT_EQ(child, waitpid(child, &status, 0));
	EXPECT_EQ(0, status);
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

TEST_F(amd, the_cpu_cannot_store_through_the_bar_while_a_block_is_saved)
{
	char *block = NEW_BLOCK(SIZE, .node = AMD0), seen;
	int ret = berth_make_resident(block, &self->cpu, 1, BERTH_ACCESS_READ_WRITE);

	REQUIRE_MODEL();
	/* Behind a small BAR it never can. */
	ASSERT_EQ(link_info(self, self->cpu, AMD0, 0).reach ? 0 : -EOPNOTSUPP, ret);
	ASSERT_OK(berth_fill(block, 1, SIZE));
	ASSERT_OK(berth_copy(&seen, block, 1));
	ASSERT_EQ(!ret, model_kfd_open_copies());
	ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(LAST_POOL));
	EXPECT_EQ(!!ret, cpu_faults(block, true));

	/* An eviction that fails lets stores through again. */
	ASSERT_EQ(0, self->model->set("unmap-fails-on", "0"));
	ASSERT_NE(0, berth_pool_evict(LAST_POOL, BERTH_TIER_HOST));
	ASSERT_EQ(0, self->model->set("unmap-fails-on", NULL));
	ASSERT_OK(berth_pool_restore(LAST_POOL));
	EXPECT_EQ(!!ret, cpu_faults(block, true));

	ASSERT_OK(berth_pool_migrate(LAST_POOL, self->cpu));
	EXPECT_EQ(!ret, model_kfd_open_copies());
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
