// SPDX-License-Identifier: MIT
/* The CUDA model catches what a real driver lets pass by luck. probe.c has its refusals. */
#include <limits.h>
#include <sys/stat.h>

#include "selftests/cuda/common.h"

#define G (2 * MiB)

FIXTURE(mapped)
{
	const struct model_control *model;
	CUmemGenericAllocationHandle handle;
	CUdeviceptr start;
	void *ptr, *stream;
};

FIXTURE_SETUP(mapped)
{
	REQUIRE_MODEL();
	self->model = model_cuda();
	self->model->allow_leaks();
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_CU(cuda()->MemAddressReserve(&self->start, 2 * G, 0, 0, 0));
	ASSERT_CU(cuda()->MemCreate(&self->handle, G, MEMORY_ON(0), 0));
	ASSERT_CU(cuda()->MemMap(self->start, G, 0, self->handle, 0));
	ASSERT_CU(cuda()->MemSetAccess(self->start, G, ACCESS_FOR(0, READ_WRITE), 1));
	self->ptr = (void *)(uintptr_t)self->start;
}

FIXTURE_TEARDOWN(mapped)
{
}

/* As @gpu sees it, or a negative errno. */
static int peek(int gpu, const void *ptr)
{
	unsigned char byte;

	return model_cuda()->read(gpu, &byte, ptr, 1) ?: byte;
}

TEST_F(mapped, device_memory_faults_on_the_cpu)
{
	ASSERT_TRUE(cpu_faults(self->ptr, false));
}

TEST_F(mapped, fresh_memory_holds_junk)
{
	void *host;

	ASSERT_GT(peek(0, self->ptr), 0);
	ASSERT_GT(peek(0, self->ptr + G - 1), 0);
	ASSERT_CU(cuda()->MemHostAlloc(&host, G, 0));
	ASSERT_NE(0, *(char *)host);
}

TEST_F(mapped, a_fill_with_zeros_spares_its_neighbours)
{
	ASSERT_CU(cuda_write_later(self->stream, self->ptr + G / 2, 7, G / 2));
	ASSERT_CU(cuda_write_later(self->stream, self->ptr + 1, 0, G - 2));
	ASSERT_CU(cuda_write_later(self->stream, self->ptr + G / 2, 9, 1));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_GT(peek(0, self->ptr), 0);
	ASSERT_EQ(0, peek(0, self->ptr + 1));
	ASSERT_EQ(9, peek(0, self->ptr + G / 2));
	ASSERT_EQ(0, peek(0, self->ptr + G / 2 + 1));
	ASSERT_EQ(7, peek(0, self->ptr + G - 1));
}

/* The bytes of RAM that the models' GPU memory takes in this run. */
static size_t backing_bytes(void)
{
	const char *folder = strstr(getenv("BERTH_MODEL_CUDA") ?: "", "folder=");
	char path[PATH_MAX];
	struct stat status;

	if (!folder)
		return SIZE_MAX;
	folder += strlen("folder=");
	snprintf(path, sizeof(path), "%.*s/memory", (int)strcspn(folder, "\n"), folder);
	return stat(path, &status) ? SIZE_MAX : (size_t)status.st_blocks * 512;
}

TEST_F(mapped, a_fill_with_zeros_takes_no_room)
{
	CUdeviceptr large;

	ASSERT_CU(cuda()->MemAlloc(&large, 256 * MiB));
	ASSERT_CU(cuda()->MemsetD8Async(large, 0, 256 * MiB, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_EQ(0, peek(0, (void *)(uintptr_t)large + 100 * MiB));
	ASSERT_LT(backing_bytes(), 16 * MiB);
}

TEST_F(mapped, a_pointer_tells_its_kind)
{
	CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
	unsigned int type;
	void *host, *data = &type;

	ASSERT_CU(cuda()->MemHostAlloc(&host, G, 0));
	ASSERT_CU(cuda()->PointerGetAttribute(&type, attribute, (uintptr_t)host + 1));
	ASSERT_EQ(CU_MEMORYTYPE_HOST, type);
	ASSERT_CU(cuda()->PointerGetAttribute(&type, attribute, self->start));
	ASSERT_EQ(CU_MEMORYTYPE_DEVICE, type);
	ASSERT_EQ(CUDA_ERROR_INVALID_VALUE,
		  cuda()->PointerGetAttribute(&type, attribute, (uintptr_t)&type));
	ASSERT_CU(cuda()->PointerGetAttributes(1, &attribute, &data, (uintptr_t)&type));
	ASSERT_EQ(0, type);
}

TEST(a_kernel_without_a_twin_becomes_a_node)
{
	CUfunction kernel;
	CUmodule module;
	CUgraph graph;
	size_t nodes;
	void *stream;

	REQUIRE_MODEL();
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_stream_create(0, &stream));
	ASSERT_CU(cuda()->ModuleLoadData(&module, ""));
	ASSERT_CU(cuda()->ModuleGetFunction(&kernel, module, "any"));
	ASSERT_CU(cuda_capture_begin(stream));
	ASSERT_CU(cuda()->LaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL));
	ASSERT_CU(cuda()->StreamEndCapture(stream, &graph));
	ASSERT_CU(cuda()->GraphGetNodes(graph, NULL, &nodes));
	ASSERT_EQ(1, nodes);
	ASSERT_CU(cuda()->GraphDestroy(graph));
	ASSERT_CU(cuda()->ModuleUnload(module));
}

static CUgraph capture_fills(void *stream, CUdeviceptr ptr, uint8_t byte, int count)
{
	CUgraph graph = NULL;

	cuda_capture_begin(stream);
	while (count--)
		cuda()->MemsetD8Async(ptr, byte, 1, stream);
	cuda()->StreamEndCapture(stream, &graph);
	return graph;
}

TEST_F(mapped, a_graph_takes_new_parameters_but_no_new_shape)
{
	CUgraphExecUpdateResultInfo info;
	CUgraph graphs[3];
	CUgraphExec exec;

	if (!cuda()->GraphExecUpdate)
		SKIP(return, "the driver is older than CUDA 12");
	for (int i = 0; i < 3; i++)
		graphs[i] = capture_fills(self->stream, self->start, i, 1 + i / 2);
	ASSERT_CU(cuda()->GraphInstantiateWithFlags(&exec, graphs[0], 0));
	ASSERT_CU(cuda()->GraphExecUpdate(exec, graphs[1], &info));
	ASSERT_EQ(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
		  cuda()->GraphExecUpdate(exec, graphs[2], &info));
	ASSERT_EQ(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, info.result);
	ASSERT_CU(cuda_graph_launch(exec, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_EQ(1, peek(0, self->ptr));
}

TEST_F(mapped, a_per_thread_variant_reads_null_as_the_threads_stream)
{
	__typeof__(cuda()->MemsetD8Async) fill;

	ASSERT_CU(cuda()->GetProcAddress("cuMemsetD8Async", (void **)&fill, 11080,
					 CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
	ASSERT_CU(fill(self->start, 7, 1, NULL));
	ASSERT_TRUE(cuda_stream_busy(CU_STREAM_PER_THREAD));
	ASSERT_CU(cuda_stream_wait(CU_STREAM_PER_THREAD));
	ASSERT_EQ(7, peek(0, self->ptr));
}

TEST(contexts_and_modules_can_take_memory_and_a_reset_ends_what_a_context_had)
{
	CUcontext context;
	CUdeviceptr ptr;
	CUmodule module;
	void *stream;

	REQUIRE_MODEL();
	SET_ON_MODEL("context-size", "50G");
	SET_ON_MODEL("module-size", "1G");
	ASSERT_CU(cuda_push(0));
	ASSERT_EQ(CUDA_ERROR_OUT_OF_MEMORY, cuda()->CtxCreate(&context, 0, 0));
	ASSERT_CU(cuda()->ModuleLoadData(&module, ""));
	ASSERT_CU(cuda()->MemAlloc(&ptr, GiB));
	ASSERT_CU(cuda()->StreamCreate((CUstream *)&stream, 0));
	ASSERT_EQ(52 * GiB, model_cuda()->held(0));
	ASSERT_CU(cuda()->ModuleUnload(module));
	ASSERT_CU(cuda()->DevicePrimaryCtxReset(0));
	ASSERT_EQ(50 * GiB, model_cuda()->held(0));
	ASSERT_EQ(CUDA_ERROR_INVALID_HANDLE, cuda()->StreamQuery(stream));
	ASSERT_CU(cuda()->DevicePrimaryCtxRelease(0));
	ASSERT_EQ(0, model_cuda()->held(0));
}

TEST_F(mapped, access_is_for_one_gpu_and_one_mapping)
{
	ASSERT_EQ(-EFAULT, peek(1, self->ptr));
	ASSERT_EQ(-EFAULT, peek(0, self->ptr + G));
	ASSERT_CU(cuda()->MemSetAccess(self->start, G, ACCESS_FOR(1, CU_MEM_ACCESS_FLAGS_PROT_READ),
				       1));
	ASSERT_EQ(peek(0, self->ptr), peek(1, self->ptr));
	ASSERT_EQ(-EACCES, self->model->write(1, self->ptr, "", 1));
}

TEST_F(mapped, work_runs_only_when_its_own_stream_is_waited_for)
{
	void *other;

	ASSERT_CU(cuda_stream_create(0, &other));
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 7, G));
	ASSERT_CU(cuda_stream_wait(other));
	ASSERT_CU(cuda_stream_wait(NULL));
	ASSERT_CU(cuda_push(1) ?: cuda_pop(cuda()->CtxSynchronize()));
	ASSERT_TRUE(cuda_stream_busy(self->stream));
	ASSERT_NE(7, peek(0, self->ptr));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_EQ(7, peek(0, self->ptr));
}

TEST_F(mapped, an_event_covers_the_work_before_it_and_no_more)
{
	CUevent event;

	ASSERT_CU(cuda()->EventCreate(&event, 0));
	ASSERT_CU(cuda()->EventQuery(event));
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 1, G));
	ASSERT_CU(cuda()->EventRecord(event, self->stream));
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 2, G));
	ASSERT_EQ(CUDA_ERROR_NOT_READY, cuda()->EventQuery(event));
	ASSERT_CU(cuda()->EventSynchronize(event));
	ASSERT_EQ(1, peek(0, self->ptr));
}

TEST_F(mapped, an_unmap_under_queued_work_is_a_sticky_fault)
{
	ASSERT_CU(cuda_write_later(self->stream, self->ptr, 7, G));
	ASSERT_CU(cuda()->MemUnmap(self->start, G));
	ASSERT_EQ(CUDA_ERROR_ILLEGAL_ADDRESS, cuda_stream_wait(self->stream));
	ASSERT_EQ(1, self->model->faults());
	ASSERT_EQ(CUDA_ERROR_ILLEGAL_ADDRESS, cuda()->MemRelease(self->handle));
}

TEST_F(mapped, a_second_release_is_a_fault)
{
	ASSERT_CU(cuda()->MemRelease(self->handle));
	ASSERT_EQ(CUDA_ERROR_INVALID_VALUE, cuda()->MemRelease(self->handle));
	ASSERT_EQ(1, self->model->faults());
}

TEST_F(mapped, memory_returns_after_its_last_handle_and_mapping)
{
	uint64_t held = self->model->held(0);

	ASSERT_CU(cuda()->MemRelease(self->handle));
	ASSERT_EQ(0, held_by(self->model).buffers);
	ASSERT_EQ(1, held_by(self->model).mappings);
	ASSERT_EQ(held, self->model->held(0));
	ASSERT_CU(cuda()->MemUnmap(self->start, G));
	ASSERT_EQ(held - G, self->model->held(0));
	ASSERT_EQ(1, held_by(self->model).reservations);
}

TEST_F(mapped, the_nth_call_fails_and_no_other)
{
	CUmemGenericAllocationHandle handle;

	self->model->fail(3, false);
	for (int nth = 1; nth <= 4; nth++)
		ASSERT_EQ(nth == 3 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS,
			  cuda()->MemCreate(&handle, G, MEMORY_ON(0), 0));
	ASSERT_EQ(1, self->model->failed());
}

TEST_F(mapped, an_unsafe_call_ruins_a_capture)
{
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_EQ(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuda()->MemUnmap(self->start, G));
	ASSERT_EQ(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, cuda_capture_end(self->stream, NULL));
}

static void *create_stream(void *result)
{
	CUstream stream;

	*(CUresult *)result = cuda()->StreamCreate(&stream, 0);
	return NULL;
}

TEST_F(mapped, a_new_thread_has_no_context)
{
	CUresult result;
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, create_stream, &result));
	ASSERT_EQ(0, pthread_join(thread, NULL));
	ASSERT_EQ(CUDA_ERROR_INVALID_CONTEXT, result);
}

TEST_F(mapped, a_child_cannot_start_the_driver)
{
	pid_t child = fork();

	if (!child)
		_exit(cuda()->Init(0) != CUDA_ERROR_NOT_INITIALIZED);
	ASSERT_TRUE(ends_well(child));
}

TEST(a_name_gives_the_signature_of_the_version_asked)
{
	void *old, *new;

	REQUIRE_MODEL();
	ASSERT_CU(cuda()->GetProcAddress("cuCtxGetDevice", &old, 2000, 0));
	ASSERT_CU(cuda()->GetProcAddress("cuCtxGetDevice", &new, cuda()->version, 0));
	ASSERT_EQ(cuda()->version >= 13000, old != new);
	ASSERT_EQ(cuda()->version >= 12000, !!cuda()->StreamGetId);
}

TEST_HARNESS_MAIN
