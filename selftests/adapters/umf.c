// SPDX-License-Identifier: MIT
/* The UMF provider under the real UMF: its table, its pools, and IPC between two processes. */
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <berth/adapters.h>
#include <umf/ipc.h>
#include <umf/memory_pool.h>
#include <umf/pools/pool_disjoint.h>
#include <umf/pools/pool_proxy.h>
#include <umf/pools/pool_scalable.h>

#include "adapters/umf/abi.h"
#include "selftests/lib/harness.h"

#define SAME_PLACE(field)                                                  \
	_Static_assert(offsetof(struct provider_ops, field) ==             \
			       offsetof(umf_memory_provider_ops_t, field), \
		       #field)
#define SAME_ERROR(name) _Static_assert((int)PROVIDER_##name == (int)UMF_RESULT_ERROR_##name, #name)

SAME_PLACE(initialize);
SAME_PLACE(finalize);
SAME_PLACE(alloc);
SAME_PLACE(free);
SAME_PLACE(get_last_native_error);
SAME_PLACE(get_recommended_page_size);
SAME_PLACE(get_min_page_size);
SAME_PLACE(get_name);
SAME_PLACE(ext_allocation_merge);
SAME_PLACE(ext_allocation_split);
SAME_PLACE(ext_get_ipc_handle_size);
SAME_PLACE(ext_get_ipc_handle);
SAME_PLACE(ext_put_ipc_handle);
SAME_PLACE(ext_open_ipc_handle);
SAME_PLACE(ext_close_ipc_handle);
SAME_PLACE(ext_ctl);
SAME_ERROR(OUT_OF_HOST_MEMORY);
SAME_ERROR(MEMORY_PROVIDER_SPECIFIC);
SAME_ERROR(INVALID_ARGUMENT);
SAME_ERROR(INVALID_ALIGNMENT);
SAME_ERROR(NOT_SUPPORTED);
_Static_assert(PROVIDER_VERSION == UMF_MAKE_VERSION(1, 0), "version");

#define BLOCKS 200
#define SHARED_SIZE (300 * KiB)

struct stack {
	struct berth_pool *pool;
	umf_memory_provider_handle_t provider;
	umf_memory_pool_handle_t heap;
};

static int build(struct stack *stack, const struct berth_pool_opts *opts,
		 const umf_memory_pool_ops_t *kind)
{
	umf_disjoint_pool_params_handle_t params = NULL;
	int ret;

	if (berth_pool_create(opts, &stack->pool) ||
	    umfMemoryProviderCreate(berth_umf_provider(), stack->pool, &stack->provider))
		return -1;
	if (kind == umfDisjointPoolOps()) {
		umfDisjointPoolParamsCreate(&params);
		umfDisjointPoolParamsSetSlabMinSize(params, MiB);
		umfDisjointPoolParamsSetMaxPoolableSize(params, MiB);
		umfDisjointPoolParamsSetCapacity(params, 2);
	}
	ret = umfPoolCreate(kind, stack->provider, params, 0, &stack->heap);
	if (params)
		umfDisjointPoolParamsDestroy(params);
	return ret;
}

/* Returns how many blocks UMF left in the pool, or -1. */
static long take_down(struct stack *stack)
{
	struct berth_pool_stats stats = { .sz = sizeof(stats) };

	if (umfPoolDestroy(stack->heap) || umfMemoryProviderDestroy(stack->provider) ||
	    berth_pool_stats(stack->pool, &stats) || berth_pool_destroy(stack->pool))
		return -1;
	return stats.live_blocks;
}

static const char *native_error(const struct stack *stack, int32_t *code)
{
	const char *message = "";

	umfMemoryProviderGetLastNativeError(stack->provider, &message, code);
	return message;
}

static void exercise(struct __test_metadata *_metadata, const struct berth_pool_opts *opts,
		     const umf_memory_pool_ops_t *kind)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	size_t sizes[BLOCKS];
	void *blocks[BLOCKS] = { 0 };
	struct stack stack;
	uint64_t random = 1;

	ASSERT_OK(build(&stack, opts, kind));
	for (int turn = 0; turn < 3 * BLOCKS; turn++) {
		size_t i = next_random(&random) % BLOCKS, align = 8 << next_random(&random) % 11;

		if (blocks[i]) {
			ASSERT_OK(pattern_check(blocks[i], sizes[i], i));
			ASSERT_OK(umfFree(blocks[i]));
		}
		sizes[i] = 1 + next_random(&random) % (16 << turn % 15);
		blocks[i] = umfPoolAlignedMalloc(stack.heap, sizes[i], align);
		ASSERT_OK(berth_query(blocks[i], &info));
		ASSERT_EQ(stack.pool, info.pool);
		ASSERT_EQ(0, (uintptr_t)blocks[i] % align);
		ASSERT_OK(pattern_write(blocks[i], sizes[i], i));
	}
	ASSERT_OK(berth_pool_evict(stack.pool, BERTH_TIER_HOST));
	ASSERT_OK(berth_pool_restore(stack.pool));
	for (size_t i = 0; i < BLOCKS; i++) {
		if (blocks[i]) {
			ASSERT_OK(pattern_check(blocks[i], sizes[i], i));
			ASSERT_OK(umfFree(blocks[i]));
		}
	}
	ASSERT_EQ(0, take_down(&stack));
}

/* It keeps its records in the memory itself, so it needs the host's. */
TEST(scalable_pool)
{
	exercise(_metadata, NULL, umfScalablePoolOps());
}

TEST(no_parameters_mean_the_current_pool)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	struct stack stack;
	const char *name;
	int32_t code;
	void *ptr;

	ASSERT_OK(berth_pool_create(NULL, &stack.pool));
	ASSERT_OK(berth_current_set_default(BERTH_CURRENT_HOST, stack.pool));
	ASSERT_OK(umfMemoryProviderCreate(berth_umf_provider(), NULL, &stack.provider));
	ASSERT_OK(umfMemoryProviderGetName(stack.provider, &name));
	ASSERT_STREQ("berth", name);
	ASSERT_OK(umfMemoryProviderAlloc(stack.provider, 1, 0, &ptr));
	ASSERT_OK(berth_query(ptr, &info));
	ASSERT_EQ(stack.pool, info.pool);

	ASSERT_OK(berth_pool_destroy(stack.pool));
	ASSERT_NE(0, umfMemoryProviderFree(stack.provider, ptr, 1));
	ASSERT_TRUE(strstr(native_error(&stack, &code), "destroyed"));
	ASSERT_OK(umfMemoryProviderDestroy(stack.provider));
}

FIXTURE(umf)
{
	struct stack stack;
};
BACKEND_VARIANTS(umf);
FIXTURE_SETUP(umf)
{
}
FIXTURE_TEARDOWN(umf)
{
}

TEST_F(umf, disjoint_pool)
{
	exercise(_metadata, POOL_OPTS(), umfDisjointPoolOps());
}

TEST_F(umf, proxy_pool)
{
	exercise(_metadata, POOL_OPTS(), umfProxyPoolOps());
}

TEST_F(umf, errors_carry_the_librarys_message)
{
	umf_ipc_handle_t handle;
	struct stack *stack = &self->stack;
	int32_t code;
	size_t size;
	void *ptr;

	ASSERT_OK(build(stack, POOL_OPTS(.name = "tight", .limit = 2 * MiB), umfProxyPoolOps()));
	ASSERT_EQ(NULL, umfPoolMalloc(stack->heap, 3 * MiB));
	ASSERT_EQ(UMF_RESULT_ERROR_MEMORY_PROVIDER_SPECIFIC,
		  umfPoolGetLastAllocationError(stack->heap));
	ASSERT_TRUE(strstr(native_error(stack, &code), "tight"));
	ASSERT_EQ(ENOMEM, code);
	ASSERT_EQ(UMF_RESULT_ERROR_INVALID_ALIGNMENT,
		  umfMemoryProviderAlloc(stack->provider, 1, 48, &ptr));
	ASSERT_EQ(UMF_RESULT_ERROR_INVALID_ARGUMENT,
		  umfMemoryProviderFree(stack->provider, &size, 8));

	ptr = umfPoolMalloc(stack->heap, 64);
	ASSERT_NE(0, umfGetIPCHandle(ptr, &handle, &size));
	ASSERT_TRUE(strstr(native_error(stack, &code), "EXPORTABLE"));
	ASSERT_OK(umfFree(ptr));
	ASSERT_EQ(0, take_down(stack));
}

TEST_F(umf, a_split_block_goes_with_its_last_piece)
{
	struct berth_ptr_info info = { .sz = sizeof(info) };
	const size_t page = 64 * KiB;
	umf_memory_provider_handle_t provider;
	void *block, *next;
	char *at;

	ASSERT_OK(build(&self->stack, POOL_OPTS(), umfProxyPoolOps()));
	provider = self->stack.provider;
	ASSERT_OK(umfMemoryProviderAlloc(provider, 4 * page, 0, &block));
	ASSERT_OK(umfMemoryProviderAlloc(provider, page, 0, &next));
	at = block;
	for (size_t i = 0; i < 3; i++)
		ASSERT_OK(umfMemoryProviderAllocationSplit(provider, at + i * page, (4 - i) * page,
							   page));
	ASSERT_NE(0, umfMemoryProviderAllocationSplit(provider, at, 2 * page, page));
	ASSERT_NE(0, umfMemoryProviderAllocationMerge(provider, at + 3 * page, next, 2 * page));
	ASSERT_OK(umfMemoryProviderAllocationMerge(provider, at + page, at + 2 * page, 2 * page));

	ASSERT_OK(umfMemoryProviderFree(provider, at, page));
	ASSERT_NE(0, umfMemoryProviderFree(provider, at, page));
	ASSERT_NE(0, umfMemoryProviderFree(provider, at + 2 * page, page));
	ASSERT_OK(umfMemoryProviderFree(provider, at + 3 * page, page));
	ASSERT_OK(berth_query(at, &info));
	ASSERT_OK(umfMemoryProviderFree(provider, at + page, 2 * page));
	ASSERT_EQ(-ENOENT, berth_query(at, &info));
	ASSERT_OK(umfMemoryProviderFree(provider, next, page));
	ASSERT_EQ(0, take_down(&self->stack));
}

/* The child: it checks the parent's pattern and writes its own. Exits with the errno. */
static int import(const struct berth_pool_opts *opts, int socket, bool confined)
{
	umf_ipc_handler_handle_t handler;
	uint64_t handle[64];
	struct stack stack;
	int32_t code = 0;
	void *ptr;

	if ((confined && refuse_call(SYS_pidfd_getfd, -1, EPERM)) ||
	    read(socket, handle, sizeof(handle)) <= 0 || build(&stack, opts, umfProxyPoolOps()) ||
	    umfPoolGetIPCHandler(stack.heap, &handler))
		return ECHILD;
	if (umfOpenIPCHandle(handler, (umf_ipc_handle_t)handle, &ptr))
		printf("# importer: %s\n", native_error(&stack, &code));
	else if (pattern_check(ptr, SHARED_SIZE, 1) || pattern_write(ptr, SHARED_SIZE, 2) ||
		 umfCloseIPCHandle(ptr))
		code = EILSEQ;
	fflush(stdout);
	return take_down(&stack) ? ECHILD : code;
}

static void share(struct __test_metadata *_metadata, const struct berth_pool_opts *opts,
		  bool confined, bool freed_first, int expected)
{
	umf_ipc_handle_t handle;
	int sockets[2], status;
	struct stack stack;
	void *before, *ptr;
	size_t size;
	pid_t child;

	/* Before any driver starts. */
	ASSERT_EQ(0, socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));
	child = fork();
	close(sockets[child ? 0 : 1]);
	if (!child)
		_exit(import(opts, sockets[0], confined));
	prctl(PR_SET_PTRACER, child);

	ASSERT_OK(build(&stack, opts, freed_first ? umfProxyPoolOps() : umfDisjointPoolOps()));
	before = umfPoolMalloc(stack.heap, SHARED_SIZE);
	ptr = umfPoolMalloc(stack.heap, SHARED_SIZE);
	ASSERT_OK(pattern_write(ptr, SHARED_SIZE, 1));
	ASSERT_OK(umfGetIPCHandle(ptr, &handle, &size));
	if (freed_first)
		ASSERT_OK(umfFree(ptr));
	ASSERT_EQ(size, write(sockets[1], handle, size));
	ASSERT_EQ(child, waitpid(child, &status, 0));
	ASSERT_EQ(expected << 8, status);

	ASSERT_OK(umfPutIPCHandle(handle));
	if (!freed_first) {
		ASSERT_OK(pattern_check(ptr, SHARED_SIZE, expected ? 1 : 2));
		ASSERT_OK(umfFree(ptr));
	}
	ASSERT_OK(umfFree(before));
	ASSERT_EQ(0, take_down(&stack));
}

/* Asking about the test's own process shows whether a seccomp profile forbids the call. */
static bool has_pidfd_getfd(void)
{
	return syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, getpid(), 0), STDOUT_FILENO, 0) >=
	       0;
}

#define SHAREABLE POOL_OPTS(.flags = BERTH_POOL_EXPORTABLE)

TEST_F(umf, another_process_reads_and_writes_a_block)
{
	if (variant->node != BERTH_CPU(0) && !has_pidfd_getfd())
		SKIP(return, "pidfd_getfd is forbidden here");
	share(_metadata, SHAREABLE, false, false, 0);
}

TEST(host_memory_is_shared_without_pidfd_getfd)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .flags = BERTH_POOL_EXPORTABLE };

	share(_metadata, &opts, true, false, 0);
}

TEST_F(umf, a_handle_to_a_freed_block_is_stale)
{
	if (!has_pidfd_getfd())
		SKIP(return, "pidfd_getfd is forbidden here");
	share(_metadata, SHAREABLE, false, true, ESTALE);
}

TEST_HARNESS_MAIN
