// SPDX-License-Identifier: MIT
/* One program: each kind of its memory sleeps, or is counted, and the driver seems unchanged. */
#include "selftests/preload/fixture.h"

static size_t held_on_gpu(void)
{
	return model_cuda()->held(0);
}

PROGRAM_TEST(every_way_to_allocate_sleeps_and_keeps_its_bytes)
{
	const size_t sizes[] = { 400, MiB, 9 * MiB + 4, 512 * 100, 700, 5 * MiB, 3 * MiB, 8 * MiB };
	CUmemPoolProps props = { CU_MEM_ALLOCATION_TYPE_PINNED,
				 0,
				 { CU_MEM_LOCATION_TYPE_DEVICE } };
	CUdeviceptr ptrs[ARRAY_SIZE(sizes)];
	CUmemoryPool pool;
	size_t pitch, fixed;

	use_gpu(0);
	fixed = held_on_gpu();
	for (int i = 0; i < 3; i++)
		ptrs[i] = allocate(sizes[i]);
	MUST(cuMemAllocPitch_v2(&ptrs[3], &pitch, 300, 100, 4));
	MUST_BE(512, pitch);
	MUST(cuMemAllocAsync(&ptrs[4], sizes[4], NULL));
	MUST(cuMemAllocAsync(&ptrs[5], sizes[5], new_stream()));
	MUST(cuMemPoolCreate(&pool, &props));
	MUST(cuMemAllocFromPoolAsync(&ptrs[6], sizes[6], pool, NULL));
	ptrs[7] = map_own(0, sizes[7], 4 * MiB, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		fill(ptrs[i], sizes[i], i);

	for (int round = 1; round <= 2; round++) {
		/* This work is still queued when the sleep begins. */
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			increment(NULL, ptrs[i], sizes[i]);
		fall_asleep();
		MUST_BE(fixed, held_on_gpu());
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			verify(ptrs[i], sizes[i], i, round);
	}
	MUST_BE(0, pool_of(getpid()).fixed_bytes);
}

PROGRAM_TEST(a_buffer_keeps_its_bytes_while_unmapped_and_its_access_while_mapped)
{
	CUmemAccessDesc read_only = { { CU_MEM_LOCATION_TYPE_DEVICE },
				      CU_MEM_ACCESS_FLAGS_PROT_READ };
	CUmemGenericAllocationHandle handle, again;
	unsigned long long flags;
	CUmemAllocationProp prop;
	CUdeviceptr first, twice;

	use_gpu(0);
	first = map_own(0, 2 * MiB, 2 * MiB, &handle);
	fill(first, 2 * MiB, 1);
	MUST(cuMemUnmap(first, 2 * MiB));
	fall_asleep();
	MUST(cuMemAddressReserve(&twice, 4 * MiB, 0, 0, 0));
	MUST(cuMemMap(twice, 2 * MiB, 0, handle, 0));
	MUST(cuMemMap(twice + 2 * MiB, 2 * MiB, 0, handle, 0));
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemMap(twice, 2 * MiB, 0, handle, 0));
	MUST(cuMemSetAccess(twice, 4 * MiB, &read_only, 1));
	MUST(cuMemRelease(handle));
	fall_asleep();

	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemAddressFree(twice, 4 * MiB));
	MUST(cuMemRetainAllocationHandle(&again, (void *)(twice + 5)));
	MUST_BE(handle, again);
	MUST(cuMemGetAllocationPropertiesFromHandle(&prop, again));
	MUST_BE(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, prop.requestedHandleTypes);
	MUST(cuMemGetAccess(&flags, &read_only.location, twice + 2 * MiB));
	MUST_BE(CU_MEM_ACCESS_FLAGS_PROT_READ, flags);
	verify(twice, 2 * MiB, 1, 0);
	verify(twice + 2 * MiB, 2 * MiB, 1, 0);
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemUnmap(twice, 3 * MiB));
}

PROGRAM_TEST(frees_waits_and_queries_wake_nothing)
{
	CUdeviceptr plain, small, ordered, own, kept, base;
	CUcontext context = use_gpu(0), owner;
	CUstream stream = new_stream();
	size_t size, free_before;

	plain = allocate(5 * MiB);
	small = allocate(100);
	kept = allocate(2 * MiB);
	MUST(cuMemAllocAsync(&ordered, 3 * MiB, stream));
	own = map_own(0, 4 * MiB, 2 * MiB, NULL);
	fill(kept, 2 * MiB, 1);
	free_before = free_memory();
	fall_asleep();

	MUST_BE(free_before, free_memory());
	MUST(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, plain + 3 * MiB));
	MUST(owner != context);
	MUST(cuMemGetAddressRange_v2(&base, &size, plain + 3 * MiB));
	MUST(base != plain || size != 5 * MiB);
	MUST(cuStreamQuery(stream));
	MUST(cuMemFree_v2(plain));
	MUST(cuMemFree_v2(small));
	MUST(cuMemFreeAsync(ordered, stream));
	MUST(cuMemUnmap(own, 4 * MiB));
	MUST(cuMemAddressFree(own, 4 * MiB));
	MUST(cuStreamSynchronize(stream));
	MUST(cuStreamDestroy_v2(stream));
	MUST(cuCtxSynchronize());
	MUST_BE(true, is_asleep());
	verify(kept, 2 * MiB, 1, 0);
	MUST_BE(2 * MiB, pool_of(getpid()).held_bytes);
}

PROGRAM_TEST(pointers_are_described_as_the_driver_would)
{
	CUpointer_attribute asked[] = { CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
					CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
					CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
					CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
					CU_POINTER_ATTRIBUTE_RANGE_SIZE,
					CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
					CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES };
	uint64_t got[ARRAY_SIZE(asked)] = { 0 };
	void *places[ARRAY_SIZE(asked)];
	CUmemGenericAllocationHandle handle;
	CUdeviceptr ptr;

	use_gpu(1);
	allocate(100);
	ptr = allocate(1000);
	MUST(ptr % 512);
	for (size_t i = 0; i < ARRAY_SIZE(asked); i++)
		places[i] = &got[i];
	MUST(cuPointerGetAttributes(ARRAY_SIZE(asked), asked, places, ptr + 7));
	MUST(memcmp(got, (uint64_t[]){ CU_MEMORYTYPE_DEVICE, 1, ptr + 7, ptr, 1000, 1, 0 },
		    sizeof(got)));
	MUST_BE(CUDA_ERROR_INVALID_VALUE,
		cuPointerGetAttribute(got, CU_POINTER_ATTRIBUTE_HOST_POINTER, ptr));
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemGetAddressRange_v2(NULL, NULL, ptr + 4096));
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemRetainAllocationHandle(&handle, (void *)ptr));
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemAlloc_v2(&ptr, 0));
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemFree_v2(ptr + 1));
	MUST(cuMemFree_v2(ptr));
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemFree_v2(ptr));
}

PROGRAM_TEST(a_free_waits_for_queued_work_and_gives_the_memory_back)
{
	CUdeviceptr from, to;
	size_t held;

	use_gpu(0);
	to = allocate(4 * MiB);
	held = held_on_gpu();
	from = allocate(4 * MiB);
	fill(from, 4 * MiB, 1);
	MUST(cuMemcpyAsync(to, from, 4 * MiB, new_stream()));
	MUST(cuMemFree_v2(from));
	MUST_BE(held, held_on_gpu());
	verify(to, 4 * MiB, 1, 0);
}

PROGRAM_TEST(a_free_during_a_capture_leaves_it_valid)
{
	CUdeviceptr kept, freed;
	CUstream stream;
	void *graph = NULL;

	use_gpu(0);
	stream = new_stream();
	MUST(cuda_load_kernels());
	kept = allocate(MiB);
	freed = allocate(MOST);
	fill(kept, MiB, 1);
	MUST(cuda_capture_begin(stream));
	increment(stream, kept, MiB);
	MUST(cuMemFree_v2(freed));
	MUST(cuda_capture_end(stream, &graph));
	allocate(MOST);
	fall_asleep();
	MUST(cuda_graph_launch(graph, stream));
	MUST(cuStreamSynchronize(stream));
	verify(kept, MiB, 1, 1);
}

PROGRAM_TEST(all_that_is_reported_free_can_be_had_and_too_much_fails_at_once)
{
	CUmemAllocationProp prop = { CU_MEM_ALLOCATION_TYPE_PINNED,
				     0,
				     { CU_MEM_LOCATION_TYPE_DEVICE } };
	CUmemGenericAllocationHandle handle;
	CUdeviceptr ptr;
	size_t alone;

	use_gpu(0);
	alone = model_cuda()->available(0);
	MUST(free_memory() > alone || free_memory() < alone - 4 * MiB);
	MUST(cuMemFree_v2(allocate(alone)));
	MUST(cuMemAllocAsync(&ptr, alone, NULL));
	MUST(cuMemFreeAsync(ptr, NULL));
	MUST(cuMemFree_v2(allocate(alone)));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&ptr, alone + 1));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAlloc_v2(&ptr, SIZE_MAX));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&ptr, alone + 1, NULL));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocAsync(&ptr, SIZE_MAX, NULL));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemCreate(&handle, alone + 2 * MiB, &prop, 0));
}

static uint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute)
{
	cuuint64_t value;

	MUST(cuMemPoolGetAttribute(pool, attribute, &value));
	return value;
}

PROGRAM_TEST(a_memory_pool_has_its_statistics_its_limit_and_its_peers)
{
	CUmemPoolProps props = { CU_MEM_ALLOCATION_TYPE_PINNED, .maxSize = 8 * MiB,
				 .location = { CU_MEM_LOCATION_TYPE_DEVICE } };
	CUmemAccessDesc peer = { { CU_MEM_LOCATION_TYPE_DEVICE, 1 },
				 CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUdeviceptr first, second, third;
	cuuint64_t zero = 0;
	CUmemoryPool pool;

	use_gpu(0);
	MUST(cuMemPoolCreate(&pool, &props));
	MUST(cuMemAllocFromPoolAsync(&first, 3 * MiB, pool, NULL));
	MUST(cuMemAllocFromPoolAsync(&second, 4 * MiB, pool, NULL));
	MUST_BE(CUDA_ERROR_OUT_OF_MEMORY, cuMemAllocFromPoolAsync(&third, 2 * MiB, pool, NULL));
	MUST(cuMemFreeAsync(second, NULL));
	MUST_BE(3 * MiB, pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
	MUST_BE(7 * MiB, pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH));
	MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &zero));
	MUST_BE(3 * MiB, pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH));
	fill(first, 3 * MiB, 1);
	MUST(cuMemPoolSetAccess(pool, &peer, 1));
	MUST(cuMemPoolDestroy(pool));
	fall_asleep();
	use_gpu(1);
	verify(first, 3 * MiB, 1, 0);
	MUST(cuMemFree_v2(first));
}

PROGRAM_TEST(every_context_and_gpu_drains_before_a_sleep)
{
	CUdeviceptr ptrs[3];
	CUcontext created;

	use_gpu(0);
	ptrs[0] = allocate(2 * MiB);
	use_gpu(1);
	ptrs[1] = allocate(2 * MiB);
	MUST(cuCtxCreate_v2(&created, 0, 0));
	ptrs[2] = allocate(2 * MiB);
	for (int i = 0; i < 3; i++)
		fill(ptrs[i], 2 * MiB, i);
	increment(new_stream(), ptrs[2], 2 * MiB);
	/* Each GPU works on the other's memory. */
	for (int gpu = 0; gpu < 2; gpu++) {
		use_gpu(gpu);
		increment(new_stream(), ptrs[!gpu], 2 * MiB);
	}
	fall_asleep();
	for (int i = 0; i < 3; i++)
		verify(ptrs[i], 2 * MiB, i, 1);
}

PROGRAM_TEST(a_destroyed_or_reset_context_frees_its_blocks)
{
	CUdeviceptr kept, managed;
	CUcontext created;

	use_gpu(0);
	kept = allocate(2 * MiB);
	fill(kept, 2 * MiB, 1);
	MUST(cuCtxCreate_v2(&created, 0, 0));
	increment(NULL, allocate(MOST), 4096);
	MUST(cuCtxDestroy_v2(created));
	MUST_BE(2 * MiB, pool_of(getpid()).held_bytes);
	verify(kept, 2 * MiB, 1, 0);

	MUST(cuMemAllocManaged(&managed, MiB, CU_MEM_ATTACH_GLOBAL));
	MUST(cuDevicePrimaryCtxReset_v2(0));
	MUST_BE(0, pool_of(getpid()).held_bytes);
	MUST_BE(CUDA_ERROR_INVALID_VALUE, cuMemFree_v2(managed));
	kept = allocate(MOST);
	fill(kept, MiB, 2);
	fall_asleep();
	verify(kept, MiB, 2, 0);
	MUST(cuDevicePrimaryCtxRelease_v2(0));
	MUST_BE(0, pool_of(getpid()).held_bytes);
	MUST_BE(CUDA_ERROR_INVALID_CONTEXT, cuDevicePrimaryCtxRelease_v2(0));
}

PROGRAM_TEST(what_cannot_sleep_works_and_is_counted)
{
	CUmemGenericAllocationHandle handle, imported;
	CUdeviceptr managed, own, in_graph;
	CUstream stream;
	size_t held;
	int fd;

	use_gpu(0);
	stream = new_stream();
	MUST(cuMemAllocManaged(&managed, 3 * MiB, CU_MEM_ATTACH_GLOBAL));
	MUST(cuda_capture_begin(stream));
	MUST(cuMemAllocAsync(&in_graph, 2 * MiB, stream));
	MUST(cuda_capture_end(stream, NULL));
	held = held_on_gpu();
	own = map_own(0, 12 * MiB, 4 * MiB, &handle);
	fill(own, 12 * MiB, 1);
	MUST(cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
					  0));
	MUST(cuMemImportFromShareableHandle(&imported, (void *)(uintptr_t)fd,
					    CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
	fall_asleep();
	MUST_BE(held + 4 * MiB, held_on_gpu());
	MUST_BE(true, EVENTUALLY(pool_of(getpid()).fixed_bytes == 9 * MiB));
	MUST(strcmp("exported 4 MiB, managed 3 MiB, graph memory 2 MiB", pool_of(getpid()).note));
	verify(own, 12 * MiB, 1, 0);

	MUST(cuMemRelease(imported));
	close(fd);
	MUST(cuMemRelease(handle));
	MUST(cuMemUnmap(own, 12 * MiB));
	MUST(cuMemFree_v2(managed));
	MUST(cuMemFreeAsync(in_graph, stream));
	MUST_BE(true, EVENTUALLY(!pool_of(getpid()).fixed_bytes));
	MUST_BE(held - 2 * MiB, held_on_gpu());
}

PROGRAM_TEST(a_discard_is_refused)
{
	CUdeviceptr ptr;

	use_gpu(0);
	ptr = allocate(MiB);
	fill(ptr, MiB, 1);
	MUST(!berth_group_evict(NULL, getpid(), NULL, BERTH_TIER_DISCARD));
	fall_asleep();
	MUST(!berth_group_evict(NULL, getpid(), NULL, BERTH_TIER_DISCARD));
	MUST(berth_group_restore(NULL, getpid(), NULL));
	verify(ptr, MiB, 1, 0);
}

static void sleep_when_idle(int index)
{
	CUdeviceptr ptr;

	use_gpu(0);
	ptr = allocate(2 * MiB);
	fill(ptr, 2 * MiB, 1);
	for (int round = 0; round < 2; round++) {
		MUST_BE(true, EVENTUALLY(is_asleep()));
		verify(ptr, 2 * MiB, 1, 0);
	}
}

SHARED_TEST(with_idle_it_sleeps_unasked)
{
	ASSERT_EQ(0, program_wait(program_start(sleep_when_idle, 0, "BERTH_SHARE_IDLE_MS=50")));
}

PROGRAM_TEST(a_forked_child_gets_the_drivers_refusal_and_harms_nothing)
{
	CUdeviceptr ptr, other;
	pid_t child;

	use_gpu(0);
	ptr = allocate(2 * MiB);
	fill(ptr, 2 * MiB, 1);
	fall_asleep();
	child = fork();
	if (!child) {
		MUST_BE(CUDA_ERROR_NOT_INITIALIZED, cuMemAlloc_v2(&other, MiB));
		MUST_BE(CUDA_ERROR_NOT_INITIALIZED, cuMemsetD8Async(ptr, 0, MiB, NULL));
		MUST_BE(CUDA_ERROR_NOT_INITIALIZED, cuMemFree_v2(ptr));
		_exit(0);
	}
	MUST(program_wait(child));
	verify(ptr, 2 * MiB, 1, 0);
	fall_asleep();
}

TEST_HARNESS_MAIN
