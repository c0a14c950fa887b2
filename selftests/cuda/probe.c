// SPDX-License-Identifier: MIT
/*
 * The driver's rules that its documents leave open, tried without Berth.
 *
 * What Berth relies on is asserted. What Berth merely avoids is tried with REFUSED(): the
 * model must refuse it, while a real driver's other answer is printed and fails nothing.
 */
#include <fcntl.h>
#include <sys/mman.h>

#include "selftests/cuda/common.h"
#include "selftests/cuda/kernels.h"

#define BAD_VALUE CUDA_ERROR_INVALID_VALUE
#define UNSAFE CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
#define POSIX_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static void compare(struct __test_metadata *_metadata, const char *rule, int modelled, int result)
{
	if (model_cuda()) {
		EXPECT_EQ(modelled, result) TH_LOG("%s", rule);
	} else {
		ksft_print_msg("rule %s: %s: the driver gives %d, the model %d\n",
			       result == modelled ? "holds" :
			       result		  ? "has another code" :
						    "is laxer",
			       rule, result, modelled);
	}
}

#define REFUSED(rule, code, call) compare(_metadata, rule, code, call)

/* Eight granules of addresses, with a buffer of two mapped at the start. */
FIXTURE(range)
{
	size_t granule;
	CUdeviceptr start;
	CUmemGenericAllocationHandle handle;
	void *stream;
};

#define G (self->granule)

FIXTURE_SETUP(range)
{
	REQUIRE_GPUS(1);
	/* A call that a driver should have refused may leave anything behind. */
	if (model_cuda())
		model_cuda()->allow_leaks();
	ASSERT_CU(cuda_push(0));
	ASSERT_CU(cuda_stream_create(0, &self->stream));
	ASSERT_CU(cuda()->MemGetAllocationGranularity(&G, MEMORY_ON(0),
						      CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	ASSERT_CU(cuda()->MemAddressReserve(&self->start, 8 * G, 0, 0, 0));
	ASSERT_CU(cuda()->MemCreate(&self->handle, 2 * G, MEMORY_ON(0), 0));
	ASSERT_CU(cuda()->MemMap(self->start, 2 * G, 0, self->handle, 0));
	ASSERT_CU(cuda()->MemSetAccess(self->start, 2 * G, ACCESS_FOR(0, READ_WRITE), 1));
}

FIXTURE_TEARDOWN(range)
{
}

static int access_at(CUdeviceptr ptr)
{
	CUmemLocation gpu = { CU_MEM_LOCATION_TYPE_DEVICE, 0 };
	unsigned long long flags;

	return cuda()->MemGetAccess(&flags, &gpu, ptr) ? -1 : (int)flags;
}

static int byte_at(CUdeviceptr ptr)
{
	unsigned char byte;

	return cuda()->Memcpy((uintptr_t)&byte, ptr, 1) ? -1 : byte;
}

TEST_F(range, two_mib_are_whole_granules)
{
	ASSERT_EQ(0, 2 * MiB % G);
}

TEST_F(range, reservations)
{
	CUdeviceptr other;

	ASSERT_CU(cuda()->MemAddressReserve(&other, 64 * GiB, GiB, 0, 0));
	ASSERT_EQ(0, other % GiB);
	ASSERT_CU(cuda()->MemAddressFree(other, 64 * GiB));
	REFUSED("reserving less than a granule", BAD_VALUE,
		cuda()->MemAddressReserve(&other, getpagesize(), 0, 0, 0));
	REFUSED("a hint inside a granule", BAD_VALUE,
		cuda()->MemAddressReserve(&other, G, 0, other + getpagesize(), 0));
	REFUSED("freeing a range that has a mapping", BAD_VALUE,
		cuda()->MemAddressFree(self->start, 8 * G));
}

TEST_F(range, buffers)
{
	CUmemGenericAllocationHandle handle;
	int fd;

	REFUSED("creating part of a granule", BAD_VALUE,
		cuda()->MemCreate(&handle, G + getpagesize(), MEMORY_ON(0), 0));
	REFUSED("creating on a GPU that is not there", CUDA_ERROR_INVALID_DEVICE,
		cuda()->MemCreate(&handle, G, MEMORY_ON(cuda_gpu_count()), 0));
	REFUSED("exporting what was not created for it", BAD_VALUE,
		cuda()->MemExportToShareableHandle(&fd, self->handle, POSIX_FD, 0));
	ASSERT_EQ(CUDA_ERROR_OUT_OF_MEMORY,
		  cuda()->MemCreate(&handle, 4096 * GiB, MEMORY_ON(0), 0));
	ASSERT_CU(cuda()->MemCreate(&handle, G, MEMORY_ON(0), 0));
}

TEST_F(range, mappings)
{
	REFUSED("mapping the start of a buffer", CUDA_ERROR_NOT_SUPPORTED,
		cuda()->MemMap(self->start + 2 * G, G, 0, self->handle, 0));
	REFUSED("mapping from an offset", CUDA_ERROR_NOT_SUPPORTED,
		cuda()->MemMap(self->start + 3 * G, G, G, self->handle, 0));
	REFUSED("mapping past the reservation", BAD_VALUE,
		cuda()->MemMap(self->start + 7 * G, 2 * G, 0, self->handle, 0));
	REFUSED("mapping over a mapping", BAD_VALUE,
		cuda()->MemMap(self->start, 2 * G, 0, self->handle, 0));
	REFUSED("unmapping part of a mapping", BAD_VALUE, cuda()->MemUnmap(self->start, G));
}

TEST_F(range, a_buffer_maps_twice_and_outlives_its_handle)
{
	CUdeviceptr twin = self->start + 2 * G;

	ASSERT_CU(cuda()->MemMap(twin, 2 * G, 0, self->handle, 0));
	ASSERT_CU(cuda()->MemRelease(self->handle));
	ASSERT_EQ(CU_MEM_ACCESS_FLAGS_PROT_NONE, access_at(twin));
	ASSERT_CU(cuda()->MemSetAccess(twin, 2 * G, ACCESS_FOR(0, READ_WRITE), 1));
	ASSERT_CU(cuda()->MemsetD8Async(self->start, 7, 4 * G, self->stream));
	ASSERT_CU(cuda()->MemsetD8Async(self->start, 9, 1, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_EQ(9, byte_at(twin));
	ASSERT_EQ(7, byte_at(twin + 1));
}

TEST_F(range, access_can_be_lowered_and_keeps_the_contents)
{
	static const int steps[] = { CU_MEM_ACCESS_FLAGS_PROT_READ, CU_MEM_ACCESS_FLAGS_PROT_NONE,
				     READ_WRITE };

	ASSERT_CU(cuda()->MemsetD8Async(self->start, 7, 2 * G, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		ASSERT_CU(cuda()->MemSetAccess(self->start, 2 * G, ACCESS_FOR(0, steps[i]), 1));
		ASSERT_EQ(steps[i], access_at(self->start));
	}
	ASSERT_EQ(7, byte_at(self->start + G));
	REFUSED("access to part of a mapping", BAD_VALUE,
		cuda()->MemSetAccess(self->start, G, ACCESS_FOR(0, READ_WRITE), 1));
	REFUSED("access across a hole", BAD_VALUE,
		cuda()->MemSetAccess(self->start, 4 * G, ACCESS_FOR(0, READ_WRITE), 1));
}

/* On a GPU whose driver does fault, the kernel's log gets a line about it. */
TEST_F(range, access_cannot_change_under_a_kernel)
{
	static const int steps[] = { CU_MEM_ACCESS_FLAGS_PROT_READ, READ_WRITE };
	int result = 0;

	ASSERT_CU(cuda_load_kernels());
	for (size_t i = 0; i < 20 && !result; i++) {
		ASSERT_CU(cuda()->MemSetAccess(self->start, 2 * G, ACCESS_FOR(0, READ_WRITE), 1));
		ASSERT_CU(cuda()->MemsetD8Async(self->start, 1, 2 * G, self->stream));
		ASSERT_CU(cuda_stream_wait(self->stream));
		/* Each ends by itself, since the driver may wait for them. */
		for (size_t launch = 0; launch < 200; launch++)
			ASSERT_CU(cuda_await(self->stream, (void *)(uintptr_t)self->start));
		for (size_t step = 0; step < ARRAY_SIZE(steps) && !result; step++)
			result = cuda()->MemSetAccess(self->start, 2 * G,
						      ACCESS_FOR(0, steps[step]), 1);
		result = result ?: cuda_stream_wait(self->stream);
	}
	REFUSED("changing access under a kernel", CUDA_ERROR_ILLEGAL_ADDRESS, result);
}

/* This is how Berth knows that a context is gone, without asking about it. */
TEST_F(range, a_context_takes_its_pinned_memory_with_it)
{
	unsigned long long id, later;
	CUcontext context;
	void *host;

	ASSERT_CU(cuda()->CtxCreate(&context, 0, 0));
	ASSERT_CU(cuda()->MemHostAlloc(&host, 1, 0));
	cuda_pop(0);
	ASSERT_CU(
		cuda()->PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (uintptr_t)host));
	ASSERT_CU(cuda()->CtxDestroy(context));
	ASSERT_TRUE(cuda()->PointerGetAttribute(&later, CU_POINTER_ATTRIBUTE_BUFFER_ID,
						(uintptr_t)host) ||
		    later != id);
}

TEST_F(range, an_import_takes_the_descriptor_by_value_and_leaves_it_open)
{
	CUmemGenericAllocationHandle ours, theirs;
	CUdeviceptr at = self->start + 2 * G;
	CUmemAllocationProp prop;
	int fd;

	ASSERT_CU(cuda()->MemCreate(&ours, G, MEMORY_ON(0, .requestedHandleTypes = POSIX_FD), 0));
	ASSERT_CU(cuda()->MemExportToShareableHandle(&fd, ours, POSIX_FD, 0));
	ASSERT_CU(cuda()->MemRelease(ours));
	ASSERT_CU(cuda()->MemImportFromShareableHandle(&theirs, (void *)(uintptr_t)fd, POSIX_FD));
	ASSERT_EQ(0, close(fd));
	ASSERT_CU(cuda()->MemGetAllocationPropertiesFromHandle(&prop, theirs));
	ASSERT_EQ(CU_MEM_LOCATION_TYPE_DEVICE, prop.location.type);
	ASSERT_CU(cuda()->MemMap(at, G, 0, theirs, 0));
	ASSERT_CU(cuda()->MemSetAccess(at, G, ACCESS_FOR(0, READ_WRITE), 1));
	ASSERT_GE(byte_at(at), 0);

	fd = open("/dev/null", O_RDWR);
	REFUSED("importing an ordinary file", BAD_VALUE,
		cuda()->MemImportFromShareableHandle(&theirs, (void *)(uintptr_t)fd, POSIX_FD));
}

TEST_F(range, host_memory_takes_the_place_of_device_memory)
{
	CUmemAccessDesc cpu = { { CU_MEM_LOCATION_TYPE_HOST_NUMA, 0 }, READ_WRITE };
	CUmemGenericAllocationHandle handle;
	int result =
		cuda()->MemCreate(&handle, 2 * G, MEMORY_AT(CU_MEM_LOCATION_TYPE_HOST_NUMA, 0), 0);

	if (cuda()->version < 12020) {
		REFUSED("host memory before 12.2", BAD_VALUE, result);
		return;
	}
	if (result)
		SKIP(return, "the driver does not allocate on NUMA node 0: error %d", result);
	REFUSED("CPU access to device memory", BAD_VALUE,
		cuda()->MemSetAccess(self->start, 2 * G, &cpu, 1));
	ASSERT_CU(cuda()->MemUnmap(self->start, 2 * G));
	ASSERT_CU(cuda()->MemMap(self->start, 2 * G, 0, handle, 0));
	ASSERT_CU(cuda()->MemSetAccess(self->start, 2 * G, &cpu, 1));
	ASSERT_CU(cuda()->MemSetAccess(self->start, 2 * G, ACCESS_FOR(0, READ_WRITE), 1));
	*(volatile char *)(uintptr_t)self->start = 42;
	ASSERT_EQ(42, byte_at(self->start));
	ASSERT_CU(cuda()->MemUnmap(self->start, 2 * G));
	ASSERT_TRUE(cpu_faults((void *)(uintptr_t)self->start, false));
}

TEST_F(range, registrations)
{
	char *host = mmap(NULL, 2 * G, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	ASSERT_CU(cuda()->MemHostRegister(host, G, CU_MEMHOSTREGISTER_PORTABLE));
	REFUSED("a copy that is partly registered", BAD_VALUE,
		cuda()->MemcpyAsync(self->start, (uintptr_t)host, 2 * G, self->stream));
	ASSERT_CU(cuda()->MemHostRegister(host + G, G, CU_MEMHOSTREGISTER_PORTABLE));
	REFUSED("a copy across two registrations", BAD_VALUE,
		cuda()->MemcpyAsync(self->start, (uintptr_t)host, 2 * G, self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	REFUSED("registering twice", CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
		cuda()->MemHostRegister(host, G, 0));
	REFUSED("unregistering from the middle", BAD_VALUE,
		cuda()->MemHostUnregister(host + getpagesize()));
}

TEST_F(range, a_pinned_copy_is_done_only_after_a_wait)
{
	char *host;

	ASSERT_CU(cuda()->MemHostAlloc((void **)&host, G, 0));
	*host = 0;
	cuda_hold();
	ASSERT_CU(cuda_write_later(self->stream, (void *)(uintptr_t)self->start, 7, G));
	ASSERT_CU(cuda()->MemcpyAsync((uintptr_t)host, self->start, G, self->stream));
	REFUSED("finding a pinned copy done at once", CUDA_ERROR_NOT_READY,
		cuda()->StreamQuery(self->stream));
	ASSERT_CU(cuda_stream_wait(self->stream));
	ASSERT_EQ(7, *host);
}

/* Each in a capture of its own, since a refusal ruins it. */
#define DURING_CAPTURE(rule, call)                               \
	do {                                                     \
		ASSERT_CU(cuda_capture_begin(self->stream));     \
		REFUSED(rule " during a capture", UNSAFE, call); \
		cuda_capture_end(self->stream, NULL);            \
	} while (0)

TEST_F(range, a_global_capture_bans_memory_calls_and_waits)
{
	CUmemGenericAllocationHandle handle;
	unsigned long long id;
	CUdeviceptr other;
	void *bystander;

	ASSERT_CU(cuda_stream_create(0, &bystander));
	DURING_CAPTURE("reserving", cuda()->MemAddressReserve(&other, G, 0, 0, 0));
	DURING_CAPTURE("creating", cuda()->MemCreate(&handle, G, MEMORY_ON(0), 0));
	DURING_CAPTURE("mapping", cuda()->MemMap(self->start + 2 * G, 2 * G, 0, self->handle, 0));
	DURING_CAPTURE("setting access",
		       cuda()->MemSetAccess(self->start, 2 * G, ACCESS_FOR(0, READ_WRITE), 1));
	DURING_CAPTURE("unmapping", cuda()->MemUnmap(self->start, 2 * G));
	DURING_CAPTURE("waiting for another stream", cuda()->StreamSynchronize(bystander));
	DURING_CAPTURE("waiting for the GPU", cuda()->CtxSynchronize());
	if (cuda()->StreamGetId)
		DURING_CAPTURE("asking the stream's id", cuda()->StreamGetId(self->stream, &id));
}

TEST_F(range, a_relaxed_thread_may_make_them)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
	CUmemGenericAllocationHandle handle;
	CUdeviceptr other;
	CUevent event;
	void *lane;

	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(cuda()->ThreadExchangeStreamCaptureMode(&mode));
	ASSERT_CU(cuda()->MemAddressReserve(&other, G, 0, 0, 0));
	ASSERT_CU(cuda()->MemCreate(&handle, G, MEMORY_ON(0), 0));
	ASSERT_CU(cuda()->MemMap(other, G, 0, handle, 0));
	ASSERT_CU(cuda()->MemSetAccess(other, G, ACCESS_FOR(0, READ_WRITE), 1));
	ASSERT_CU(cuda_stream_create(0, &lane));
	ASSERT_CU(cuda()->EventCreate(&event, CU_EVENT_DISABLE_TIMING));
	ASSERT_CU(cuda()->MemsetD8Async(other, 0, G, lane));
	ASSERT_CU(cuda()->EventRecord(event, lane));
	ASSERT_CU(cuda()->StreamSynchronize(lane));
	ASSERT_CU(cuda()->EventQuery(event));
	ASSERT_CU(cuda()->EventSynchronize(event));
	ASSERT_CU(cuda()->MemUnmap(other, G));
	ASSERT_CU(cuda()->MemRelease(handle));
	ASSERT_CU(cuda()->MemAddressFree(other, G));
	ASSERT_CU(cuda()->ThreadExchangeStreamCaptureMode(&mode));
	ASSERT_CU(cuda_capture_end(self->stream, NULL));
}

/* If a driver is laxer here, an eviction harms no capture on it, seen or unseen. */
TEST_F(range, not_even_a_relaxed_thread_may_wait_for_the_gpu)
{
	CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

	ASSERT_CU(cuda()->ThreadExchangeStreamCaptureMode(&mode));
	DURING_CAPTURE("a relaxed wait for the GPU", cuda()->CtxSynchronize());
}

TEST_F(range, a_capture_allows_questions_about_another_stream)
{
	CUstreamCaptureStatus status;
	unsigned long long id;
	void *other;

	ASSERT_CU(cuda_stream_create(0, &other));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(cuda()->StreamIsCapturing(other, &status));
	ASSERT_EQ(CU_STREAM_CAPTURE_STATUS_NONE, status);
	if (cuda()->StreamGetId)
		ASSERT_CU(cuda()->StreamGetId(other, &id));
	ASSERT_CU(cuda_capture_end(self->stream, NULL));
}

/* This is how Berth knows that a capture is still going on. */
TEST_F(range, a_stream_that_joined_a_capture_is_in_it_until_the_end)
{
	CUstreamCaptureStatus status;
	void *witness;
	CUevent event;

	ASSERT_CU(cuda_stream_create(0, &witness));
	ASSERT_CU(cuda()->EventCreate(&event, CU_EVENT_DISABLE_TIMING));
	ASSERT_CU(cuda_capture_begin(self->stream));
	ASSERT_CU(cuda()->EventRecord(event, self->stream));
	ASSERT_CU(cuda()->StreamWaitEvent(witness, event, 0));
	ASSERT_CU(cuda()->EventRecord(event, witness));
	ASSERT_CU(cuda()->StreamWaitEvent(self->stream, event, 0));
	ASSERT_CU(cuda()->EventDestroy(event));
	ASSERT_CU(cuda()->MemsetD8Async(self->start, 1, G, self->stream));
	ASSERT_CU(cuda()->StreamIsCapturing(witness, &status));
	ASSERT_EQ(CU_STREAM_CAPTURE_STATUS_ACTIVE, status);
	ASSERT_CU(cuda_capture_end(self->stream, NULL));
	ASSERT_CU(cuda()->StreamIsCapturing(witness, &status));
	ASSERT_EQ(CU_STREAM_CAPTURE_STATUS_NONE, status);
}

TEST_F(range, unknown_attributes_and_symbols)
{
	void *function = &function;
	int value;

	ASSERT_EQ(BAD_VALUE, cuda()->DeviceGetAttribute(&value, 100000, 0));
	REFUSED("a version above the driver's", BAD_VALUE,
		cuda()->GetProcAddress("cuInit", &function, cuda()->version + 1000, 0));
	if (!cuda()->GetProcAddress("cuNothing", &function, 11030, 0))
		ASSERT_EQ(NULL, function);
}

TEST_HARNESS_MAIN
