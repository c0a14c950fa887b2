// SPDX-License-Identifier: MIT
/*
 * In a guest: Berth and the kernel agree on what a call takes, and on what is room. A call that
 * does not fit gives -ENOMEM, and one that fits succeeds. The guest fails if anything is killed.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

#define SIZE (64 * MiB)
#define CACHE_FILE "/var/tmp/cached"
#define RAM_DIR "/var/tmp/ram"

#define POPULATED PLACEMENT(.flags = BERTH_PLACE_POPULATE)

/* Lets the cgroup take @bytes more than it has now. */
#define LEAVE(bytes) ASSERT_EQ(0, cgroup_set("memory.max", cgroup_get("memory.current") + (bytes)))
#define LIFT_LIMIT() LEAVE(4 * GiB)
#define ASSERT_SHORT(call) ASSERT_FAILS(-ENOMEM, call, "cgroup")

#define FILL(flags, placement)                                                    \
	do {                                                                      \
		ASSERT_OK(placed_alloc(&self->block, 0, flags, placement, SIZE)); \
		placed_touch(&self->block);                                       \
	} while (0)

#define USE_SWAP(swap)                                                \
	do {                                                          \
		int ret = swap_set(swap);                             \
                                                                      \
		if (ret == -ENODEV)                                   \
			SKIP(return, "this kernel has no such swap"); \
		ASSERT_EQ(0, ret);                                    \
	} while (0)

static const int cpu = BERTH_CPU(0);

FIXTURE(room)
{
	struct placed block;
};

FIXTURE_SETUP(room)
{
	ASSERT_EQ(0, swap_set(SWAP_NONE));
	ASSERT_EQ(0, cgroup_enter("memory.max", "max"));
}

FIXTURE_TEARDOWN(room)
{
	unlink(CACHE_FILE);
}

static int make_resident(const struct placed *block)
{
	return berth_make_resident(block->ptr, &cpu, 1, BERTH_ACCESS_READ_WRITE);
}

TEST_F(room, pages_that_were_only_read_need_room)
{
	ASSERT_OK(placed_alloc(&self->block, 0, BERTH_POOL_DEDICATED, NULL, SIZE));

	for (size_t at = 0; at < SIZE; at += 4 * KiB)
		ASSERT_EQ(0, ((volatile char *)self->block.ptr)[at]);
	LEAVE(SIZE / 2);
	ASSERT_SHORT(make_resident(&self->block));
	LEAVE(SIZE + SIZE / 10);
	ASSERT_OK(make_resident(&self->block));
}

TEST_F(room, so_do_pages_that_a_child_shares)
{
	pid_t child;

	FILL(BERTH_POOL_STRICT | BERTH_POOL_DEDICATED, NULL);
	child = fork();
	if (!child)
		_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) ?: pause());
	LEAVE(SIZE / 2);
	EXPECT_EQ(-ENOMEM, make_resident(&self->block));
	EXPECT_EQ(-ENOMEM, berth_pool_migrate(self->block.pool, BERTH_CPU(1)));
	EXPECT_EQ(-ENOMEM, berth_fill(self->block.ptr, 1, SIZE));
	ASSERT_EQ(0, kill(child, SIGKILL));
	ASSERT_EQ(child, waitpid(child, NULL, 0));
	ASSERT_OK(make_resident(&self->block));
	ASSERT_TRUE(placed_intact(&self->block));
}

/* The bytes wait in RAM while they are copied, and the child keeps the old pages. */
TEST_F(room, a_move_by_copy_is_refused_before_it_gives_up_its_pages)
{
	pid_t child;

	FILL(BERTH_POOL_DEDICATED, NULL);
	child = fork();
	if (!child)
		_exit(prctl(PR_SET_PDEATHSIG, SIGKILL) ?: pause());
	LEAVE(SIZE + SIZE / 2);
	ASSERT_SHORT(berth_pool_place(self->block.pool, PLACEMENT(.pages = BERTH_PAGES_BASE)));
	ASSERT_TRUE(placed_intact(&self->block));
	ASSERT_EQ(child, kill(child, SIGKILL) ?: waitpid(child, NULL, 0));
	ASSERT_OK(berth_pool_place(self->block.pool, PLACEMENT(.pages = BERTH_PAGES_BASE)));
	ASSERT_TRUE(placed_intact(&self->block));
}

TEST_F(room, a_fill_a_copy_and_a_lock_claim_the_pages_that_they_fault_in)
{
	char *own = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct placed exportable;

	ASSERT_OK(placed_alloc(&self->block, 0, 0, NULL, SIZE));
	ASSERT_OK(placed_alloc(&exportable, 0, BERTH_POOL_EXPORTABLE, NULL, SIZE));
	LEAVE(SIZE / 2);
	ASSERT_SHORT(berth_fill(self->block.ptr, 1, SIZE));
	ASSERT_SHORT(berth_fill(exportable.ptr, 1, SIZE));
	ASSERT_SHORT(berth_copy(self->block.ptr, own, SIZE));
	ASSERT_SHORT(berth_host_lock(own, SIZE, &cpu, 1, NULL));
	LEAVE(SIZE + SIZE / 10);
	ASSERT_OK(berth_fill(self->block.ptr, 1, SIZE));
	ASSERT_OK(berth_copy(self->block.ptr, own, SIZE));
}

/* The limit creeps up until the allocation is let in. Its tables are more than the fixed slack. */
TEST_F_TIMEOUT(room, page_tables_take_room_too, 300)
{
	size_t size = 2560 * MiB;
	int ret = -ENOMEM;

	for (size_t more = 0; ret == -ENOMEM && more < size / 100; more += 256 * KiB) {
		LEAVE(size + more);
		ret = placed_alloc(&self->block, 0, BERTH_POOL_DEDICATED, POPULATED, size);
	}
	ASSERT_OK(ret);
}

TEST_F(room, a_restore_counts_whole_huge_pages_of_any_size)
{
	size_t huge = read_number("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
	size_t size = max_size(SIZE, 8 * huge);

	ASSERT_OK(placed_alloc(&self->block, 0, BERTH_POOL_DEDICATED, NULL, size));
	/* With base pages for now, so that the backup holds only these. */
	ASSERT_EQ(0, madvise(self->block.ptr, size, MADV_NOHUGEPAGE));
	for (size_t at = 0; at < size; at += huge)
		((char *)self->block.ptr)[at] = 1;
	ASSERT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_HOST));
	LEAVE(size / 2);
	ASSERT_SHORT(berth_pool_restore(self->block.pool));
	LEAVE(size + size / 10);
	ASSERT_OK(berth_pool_restore(self->block.pool));
	for (size_t at = 0; at < size; at += huge)
		ASSERT_EQ(1, ((char *)self->block.ptr)[at]);
}

TEST_F_TIMEOUT(room, an_evictions_lists_need_room, 120)
{
	struct berth_pool *pool;
	char *kept = NULL;
	int ret;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	for (int i = 0; i < 400000; i++) {
		ASSERT_OK(berth_alloc(pool, 48, 0, (void **)&kept));
		*kept = 1;
	}
	LEAVE(10 * MiB);
	ret = berth_pool_evict(pool, BERTH_TIER_DISK);
	ASSERT_TRUE(!ret || ret == -ENOMEM);
	LIFT_LIMIT();
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_restore(pool));
	ASSERT_EQ(1, *kept);
}

TEST_F(room, swap_is_no_room_for_locked_pages)
{
	struct placed plain;

	USE_SWAP(SWAP_DISK);
	ASSERT_OK(placed_alloc(&self->block, 0, 0, PLACEMENT(.flags = BERTH_PLACE_LOCK), SIZE));
	ASSERT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_DISCARD));
	LEAVE(SIZE - 8 * MiB);
	ASSERT_SHORT(berth_pool_restore(self->block.pool));
	ASSERT_OK(placed_alloc(&plain, 0, 0, POPULATED, SIZE));
}

/* Pages that were read back from swap keep their place there. No more swap is counted on. */
TEST_F_TIMEOUT(room, the_swap_cache_is_room, 120)
{
	struct berth_placement *base_pages = PLACEMENT(.pages = BERTH_PAGES_BASE);
	struct placed more;

	USE_SWAP(SWAP_DISK);
	ASSERT_OK(placed_alloc(&self->block, 0, 0, base_pages, SIZE / 2));
	placed_touch(&self->block);
	ASSERT_EQ(0, madvise(self->block.ptr, SIZE / 2, MADV_PAGEOUT));
	ASSERT_TRUE(placed_intact(&self->block));
	LEAVE(SIZE / 4);
	ASSERT_EQ(0, cgroup_set("memory.swap.max",
				cgroup_get("memory.swap.current") + cgroup_get("memory.max")));
	ASSERT_OK(placed_alloc(&more, 0, 0, POPULATED, SIZE / 2));
	ASSERT_SHORT(placed_alloc(&more, 0, BERTH_POOL_DEDICATED, POPULATED, SIZE));
}

TEST_F(room, zram_relieves_a_cgroup_but_not_the_machine)
{
	uint64_t ram, total;

	USE_SWAP(SWAP_ZRAM);
	ASSERT_OK(berth_node_available(BERTH_CPU(1), &ram, &total));
	ASSERT_EQ(0, cgroup_set("cpuset.mems", 1));
	ASSERT_SHORT(placed_alloc(&self->block, 0, BERTH_POOL_DEDICATED, POPULATED, ram + SIZE));
	LEAVE(SIZE - 8 * MiB);
	ASSERT_OK(placed_alloc(&self->block, 0, 0, POPULATED, SIZE));
}

static int fill_cache(void)
{
	return shell("dd if=/dev/zero of=" CACHE_FILE " bs=1M count=%d conv=fsync 2>/dev/null",
		     (int)(SIZE / MiB));
}

TEST_F(room, a_siblings_cache_is_room_unless_it_is_protected)
{
	ASSERT_EQ(0, cgroup_enter_child("theirs") ?: fill_cache());
	ASSERT_EQ(0, cgroup_enter_child("ours") ?: cgroup_set("theirs/memory.min", 2 * SIZE));
	LEAVE(SIZE / 4);
	ASSERT_SHORT(placed_alloc(&self->block, 0, 0, POPULATED, SIZE));
	ASSERT_EQ(0, cgroup_set("theirs/memory.min", 0));
	ASSERT_OK(placed_alloc(&self->block, 0, 0, POPULATED, SIZE));
}

TEST_F(room, its_own_protected_cache_is_room_once_it_outgrows_the_protection)
{
	ASSERT_EQ(0, cgroup_enter_child("ours") ?: fill_cache());
	LEAVE(SIZE / 4);
	ASSERT_EQ(0, cgroup_set("ours/memory.min", 2 * SIZE));
	ASSERT_SHORT(placed_alloc(&self->block, 0, 0, POPULATED, SIZE));
	ASSERT_EQ(0, cgroup_set("ours/memory.min", SIZE));
	ASSERT_OK(placed_alloc(&self->block, 0, 0, POPULATED, SIZE));
}

TEST_F_TIMEOUT(room, cached_names_are_room, 120)
{
	char name[256];

	ASSERT_OK(placed_alloc(&self->block, 0, 0, NULL, SIZE / 4));
	placed_touch(&self->block);
	ASSERT_OK(berth_pool_evict(self->block.pool, BERTH_TIER_DISK));
	for (int i = 0; i < 50000; i++) {
		snprintf(name, sizeof(name), "/var/tmp/%0240d", i);
		ASSERT_EQ(-1, access(name, F_OK));
	}
	LEAVE(SIZE / 8);
	ASSERT_OK(berth_pool_restore(self->block.pool));
	ASSERT_TRUE(placed_intact(&self->block));
}

FIXTURE(ram_file)
{
	struct placed block;
};

FIXTURE_VARIANT(ram_file)
{
	const char *mount;
	bool in_ram;
};

#define OVERLAY "mkdir -p l u w m && mount -t overlay o -o lowerdir=l,upperdir=u,workdir=w m"

FIXTURE_VARIANT_ADD(ram_file, tmpfs){ "mkdir m", true };
FIXTURE_VARIANT_ADD(ram_file, ramfs){ "mkdir m && mount -t ramfs none m", true };
FIXTURE_VARIANT_ADD(ram_file, overlay_over_tmpfs){ OVERLAY, true };
FIXTURE_VARIANT_ADD(ram_file, overlay_over_a_disk){
	"mkdir -p /var/layers && mount --bind /var/layers . && cd " RAM_DIR " && " OVERLAY,
	false,
};

FIXTURE_SETUP(ram_file)
{
	ASSERT_EQ(0, swap_set(SWAP_NONE) ?: cgroup_enter("memory.max", "max"));
	ASSERT_EQ(0, shell("mkdir -p " RAM_DIR) ?: hide_folder(RAM_DIR));
	if (shell("grep -q overlay /proc/filesystems"))
		SKIP(return, "this kernel has no overlays");
	ASSERT_EQ(0, shell("cd " RAM_DIR " && %s", variant->mount));
	ASSERT_EQ(0, setenv("BERTH_SPILL_DIR", RAM_DIR "/m", 1));
	FILL(0, NULL);
}

FIXTURE_TEARDOWN(ram_file)
{
}

TEST_F(ram_file, a_spill_and_a_store_need_room_if_it_lives_in_ram)
{
	struct berth_file_block stored = { 0, SIZE, self->block.ptr };
	struct berth_evict_info info = { .sz = sizeof(info) };
	int fd = open(RAM_DIR "/m/file", O_CREAT | O_RDWR, 0600);
	struct berth_pool *pool = self->block.pool;

	ASSERT_EQ(0, unlink(RAM_DIR "/m/file"));
	LEAVE(SIZE / 2);
	ASSERT_EQ(variant->in_ram ? -ENOSPC : 0, berth_pool_evict(pool, BERTH_TIER_DISK));
	LIFT_LIMIT();
	ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_DISK));
	ASSERT_OK(berth_pool_evict_info(pool, &info));
	ASSERT_EQ(variant->in_ram ? BERTH_IO_IN_RAM : 0, info.io & BERTH_IO_IN_RAM);
	ASSERT_OK(berth_pool_restore(pool) ?: berth_pool_trim(pool));
	ASSERT_TRUE(placed_intact(&self->block));
	if (!variant->in_ram)
		return;
	LEAVE(SIZE / 2);
	ASSERT_FAILS(-ENOMEM, berth_pool_store(pool, fd, &stored, 1, NULL), "is held in RAM");
	LEAVE(SIZE + SIZE / 10);
	ASSERT_OK(berth_pool_store(pool, fd, &stored, 1, NULL));
}

TEST_HARNESS_MAIN
