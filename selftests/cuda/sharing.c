// SPDX-License-Identifier: MIT
/* Letting others reach device memory: another process, another GPU, a network card. */
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "selftests/cuda/common.h"

#define SIZE (3 * MiB + 5)
#define FABRIC_VERSION 12030

/* Sends or receives @share, with its descriptor beside it. */
static bool pass(int socket, struct berth_share *share, bool sending)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ share, sizeof(*share) },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t moved;

	memcpy(CMSG_DATA(&control.header), &share->fd, sizeof(int));
	moved = sending ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, 0);
	memcpy(&share->fd, CMSG_DATA(&control.header), sizeof(int));
	return moved == sizeof(*share);
}

static void read_and_answer(struct __test_metadata *_metadata, int socket)
{
	struct berth_share share = { 0 };
	void *ptr;

	ASSERT_TRUE(pass(socket, &share, false));
	ASSERT_OK(berth_import(&share, CUDA0, &ptr));
	ASSERT_EQ(0, close(share.fd));
	ASSERT_OK(pattern_check(ptr, SIZE, 1));
	ASSERT_OK(pattern_write(ptr, SIZE, 2));
	ASSERT_OK(berth_unimport(ptr));
}

static void check_fabric_is_a_trap(struct __test_metadata *_metadata)
{
	CUmemGenericAllocationHandle handle;
	int advertised = 0;

	ASSERT_CU(cuda()->DeviceGetAttribute(&advertised,
					     CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0));
	ASSERT_TRUE(advertised);
	ASSERT_EQ(CUDA_ERROR_NOT_PERMITTED,
		  cuda()->MemCreate(&handle, 2 * MiB,
				    MEMORY_ON(0, .requestedHandleTypes = CU_MEM_HANDLE_TYPE_FABRIC),
				    0));
}

TEST(a_peer_process_needs_neither_fabric_nor_pidfd_getfd)
{
	struct berth_share share = { .sz = sizeof(share) };
	struct berth_pool *pool;
	void *first, *ptr;
	int sockets[2];
	pid_t child;

	ASSERT_EQ(0, refuse_call(SYS_pidfd_getfd, -1, EPERM));
	ASSERT_EQ(0, socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	child = fork();
	close(sockets[!child]);
	if (!child) {
		read_and_answer(_metadata, sockets[0]);
		_exit(0);
	}
	if (model_cuda() && cuda()->version >= FABRIC_VERSION)
		check_fabric_is_a_trap(_metadata);
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_EXPORTABLE), &pool));
	ASSERT_OK(berth_alloc(pool, 100000, 0, &first));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, SIZE, 1));
	ASSERT_OK(berth_export(ptr, &share));
	ASSERT_EQ(FD_CLOEXEC, fcntl(share.fd, F_GETFD));
	ASSERT_TRUE(pass(sockets[1], &share, true));
	ASSERT_EQ(0, close(share.fd));
	ASSERT_TRUE(ends_well(child));
	ASSERT_OK(pattern_check(ptr, SIZE, 2));
	ASSERT_OK(berth_unexport(ptr));
	ASSERT_OK(berth_pool_destroy(pool));
}

/* What the driver says of the buffer at @ptr; all zeros if it fails. */
static CUmemAllocationProp properties_at(void *ptr)
{
	CUmemGenericAllocationHandle handle;
	CUmemAllocationProp prop = { 0 };

	if (cuda() && !cuda()->MemRetainAllocationHandle(&handle, ptr)) {
		cuda()->MemGetAllocationPropertiesFromHandle(&prop, handle);
		cuda()->MemRelease(handle);
	}
	return prop;
}

/* Skips unless @pool can be made with BERTH_POOL_RDMA, and gives a first block. */
#define REQUIRE_RDMA_POOL(pool, ptr)                                                                                     \
	do {                                                                                                             \
		int ret_ =                                                                                               \
			berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_RDMA, .chunk_size = 2 * MiB), pool) ?: \
				berth_alloc(*(pool), SIZE, 0, ptr);                                                      \
		if (ret_ == -EOPNOTSUPP)                                                                                 \
			SKIP(return, "%s", berth_last_error());                                                          \
		ASSERT_OK(ret_);                                                                                         \
	} while (0)

TEST(a_plain_pool_is_fit_for_rdma_where_the_flag_works)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_RDMA_POOL(&pool, &ptr);
	ASSERT_OK(berth_pool_destroy(pool));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_EQ(1, properties_at(ptr).allocFlags.gpuDirectRDMACapable);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(an_rdma_pool_keeps_a_block_in_one_mapping)
{
	struct berth_pool *pool;
	CUdeviceptr base;
	size_t size;
	void *ptr;

	REQUIRE_RDMA_POOL(&pool, &ptr);
	ASSERT_OK(berth_alloc(pool, 20 * SIZE, 0, &ptr));
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda()->MemGetAddressRange(&base, &size, (uintptr_t)ptr));
	ASSERT_GE(base + size, (uintptr_t)ptr + 20 * SIZE);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_driver_whose_rdma_flag_is_broken_serves_plain_pools)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_MODEL();
	SET_ON_MODEL("wsl", "1");
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0), &pool));
	ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
	ASSERT_OK(pattern_write(ptr, SIZE, 1));
	ASSERT_OK(berth_pool_destroy(pool));
	ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_RDMA), &pool));
	ASSERT_FAILS(-EOPNOTSUPP, berth_alloc(pool, SIZE, 0, &ptr), "BERTH_POOL_RDMA");
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_pool_for_sharing_has_fabric_handles_where_they_work)
{
	static const uint64_t flags[] = { BERTH_POOL_EXPORTABLE, BERTH_POOL_RDMA };
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_MODEL();
	SET_ON_MODEL("imex", "1");
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		ASSERT_OK(berth_pool_create(OPTS(.node = CUDA0, .flags = flags[i]), &pool));
		ASSERT_OK(berth_alloc(pool, SIZE, 0, &ptr));
		ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_DISCARD));
		ASSERT_OK(berth_pool_restore(pool));
		ASSERT_EQ(cuda()->version >= FABRIC_VERSION,
			  !!(properties_at(ptr).requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC));
		ASSERT_OK(berth_pool_destroy(pool));
	}
}

TEST(the_rdma_flag_reaches_the_driver_again_after_restore)
{
	struct berth_pool *pool;
	void *ptr;

	REQUIRE_RDMA_POOL(&pool, &ptr);
	for (int round = 0; round < 2; round++) {
		ASSERT_EQ(1, properties_at(ptr).allocFlags.gpuDirectRDMACapable);
		ASSERT_OK(berth_pool_evict(pool, BERTH_TIER_DISCARD));
		ASSERT_OK(berth_pool_restore(pool));
	}
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(a_gpu_without_rdma_refuses_the_flag)
{
	struct berth_pool *pool;

	REQUIRE_MODEL();
	SET_ON_MODEL("no-rdma", "1");
	ASSERT_FAILS(-EOPNOTSUPP,
		     berth_pool_create(OPTS(.node = CUDA0, .flags = BERTH_POOL_RDMA), &pool),
		     "BERTH_POOL_RDMA");
}

TEST(gpus_that_are_not_peers_refuse_residency_but_copy)
{
	struct berth_pool *pools[2];
	int other = CUDA1;
	void *ptrs[2];

	REQUIRE_MODEL();
	SET_ON_MODEL("no-peers", "1");
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(berth_pool_create(OPTS(.node = BERTH_CUDA(i)), &pools[i]));
		ASSERT_OK(berth_alloc(pools[i], 3 * SIZE, 0, &ptrs[i]));
	}
	ASSERT_FAILS(-EOPNOTSUPP, berth_make_resident(ptrs[0], &other, 1, BERTH_ACCESS_READ_WRITE),
		     "not a peer");
	ASSERT_OK(pattern_write(ptrs[0], 3 * SIZE, 1));
	ASSERT_OK(berth_copy(ptrs[1], ptrs[0], 3 * SIZE));
	ASSERT_OK(pattern_check(ptrs[1], 3 * SIZE, 1));
	for (int i = 0; i < 2; i++)
		ASSERT_OK(berth_pool_destroy(pools[i]));
}

TEST(a_copy_between_peers_leaves_no_access_behind)
{
	struct berth_pool *pools[2];
	void *ptrs[2];

	REQUIRE_GPUS(2);
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(berth_pool_create(OPTS(.node = BERTH_CUDA(i)), &pools[i]));
		ASSERT_OK(berth_alloc(pools[i], SIZE, 0, &ptrs[i]));
	}
	ASSERT_OK(pattern_write(ptrs[0], SIZE, 1));
	ASSERT_OK(berth_copy(ptrs[1], ptrs[0], SIZE));
	ASSERT_OK(pattern_check(ptrs[1], SIZE, 1));
	for (int i = 0; i < 2; i++) {
		CUmemLocation other = { CU_MEM_LOCATION_TYPE_DEVICE, !i };
		unsigned long long flags;

		ASSERT_CU(cuda()->MemGetAccess(&flags, &other, (uintptr_t)ptrs[i]));
		ASSERT_EQ(CU_MEM_ACCESS_FLAGS_PROT_NONE, flags);
		ASSERT_OK(berth_pool_destroy(pools[i]));
	}
}

TEST_HARNESS_MAIN
