// SPDX-License-Identifier: MIT
/* The OpenCL callbacks, with a real OpenCL's events and through its real ICD loader. */
#define CL_TARGET_OPENCL_VERSION 300

#include <pthread.h>

#include <CL/cl_icd.h>

#include "adapters/opencl_abi.h"
#include "selftests/lib/harness.h"

#define SAME_VALUE(name, value) _Static_assert(OCL_##name == CL_##name, #name);
OCL_CONSTANTS(SAME_VALUE)

#define SAME_TYPE(name, ...) \
	_Static_assert(__builtin_types_compatible_p(__typeof__(name), int32_t(__VA_ARGS__)), #name);
OCL_CALLS(SAME_TYPE)

#define SIZE (3 * MiB)

FIXTURE(opencl)
{
	struct berth_pool *pool;
	cl_device_id device;
	cl_context context;
	cl_event gate;
};

FIXTURE_SETUP(opencl)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .name = "scratch" };
	cl_platform_id platforms[16];
	cl_uint count = 0;

	clGetPlatformIDs(ARRAY_SIZE(platforms), platforms, &count);
	for (cl_uint i = 0; i < min_size(count, ARRAY_SIZE(platforms)) && !self->device; i++)
		clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &self->device, NULL);
	if (!self->device)
		SKIP(return, "no OpenCL CPU device; install PoCL");
	self->context = clCreateContext(NULL, 1, &self->device, NULL, NULL, NULL);
	self->gate = clCreateUserEvent(self->context, NULL);
	ASSERT_NE(NULL, self->gate);
	ASSERT_OK(berth_pool_create(&opts, &self->pool));
	ASSERT_OK(berth_current_set_default(BERTH_CURRENT_HOST, self->pool));
}

FIXTURE_TEARDOWN(opencl)
{
	ASSERT_OK(berth_pool_destroy(self->pool));
	clReleaseEvent(self->gate);
	clReleaseContext(self->context);
}

#define ALLOC() berth_onednn_ocl_alloc(SIZE, 0, self->device, self->context)
#define FREE(ptr, event) berth_onednn_ocl_free(ptr, self->device, self->context, event)

static cl_uint references(cl_event event)
{
	cl_uint count = 0;

	clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof(count), &count, NULL);
	return count;
}

TEST_F(opencl, a_block_is_reused_only_after_its_event)
{
	cl_command_queue queue =
		clCreateCommandQueueWithProperties(self->context, self->device, NULL, NULL);
	cl_mem buffer = clCreateBuffer(self->context, CL_MEM_READ_WRITE, SIZE, NULL, NULL);
	static char seen[SIZE];
	void *first = ALLOC(), *second;
	cl_event written;

	ASSERT_OK(pattern_write(first, SIZE, 1));
	ASSERT_EQ(0, clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, SIZE, first, 1, &self->gate,
					  &written));
	FREE(first, written);
	clReleaseEvent(written);
	second = ALLOC();
	ASSERT_NE(first, second);
	ASSERT_OK(pattern_write(second, SIZE, 2));

	ASSERT_EQ(0, clSetUserEventStatus(self->gate, CL_COMPLETE));
	ASSERT_EQ(0, clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, SIZE, seen, 0, NULL, NULL));
	ASSERT_OK(pattern_check(seen, SIZE, 1));
	ASSERT_EQ(first, ALLOC());
	clReleaseMemObject(buffer);
	clReleaseCommandQueue(queue);
}

TEST_F(opencl, a_failed_command_frees_its_block_and_the_event_is_released)
{
	struct berth_pool_stats stats = { .sz = sizeof(stats) };
	cl_uint before = references(self->gate);

	FREE(ALLOC(), self->gate);
	ASSERT_EQ(before + 1, references(self->gate));
	ASSERT_EQ(0, clSetUserEventStatus(self->gate, -1));
	ASSERT_OK(berth_onednn_clear_cache());
	ASSERT_EQ(before, references(self->gate));
	ASSERT_OK(berth_pool_stats(self->pool, &stats));
	ASSERT_EQ(0, stats.held_bytes);

	FREE(&stats, self->gate);
	ASSERT_EQ(before, references(self->gate));
}

static void *complete_soon(void *event)
{
	usleep(20000);
	clSetUserEventStatus(event, CL_COMPLETE);
	return NULL;
}

TEST_F(opencl, a_full_pool_waits_for_the_event)
{
	pthread_t thread;
	cl_int status;

	ASSERT_OK(berth_pool_set_limit(self->pool, 4 * MiB));
	FREE(ALLOC(), self->gate);
	ASSERT_EQ(0, pthread_create(&thread, NULL, complete_soon, self->gate));
	ASSERT_NE(NULL, ALLOC()) TH_LOG("%s", berth_last_error());
	clGetEventInfo(self->gate, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status), &status,
		       NULL);
	ASSERT_EQ(CL_COMPLETE, status);
	pthread_join(thread, NULL);
	ASSERT_FAILS(NULL, ALLOC(), "scratch");
}

/* A device of an imaginary vendor, to which the loader dispatches as to any other. */
struct _cl_device_id {
	const cl_icd_dispatch *dispatch;
	cl_ulong type, svm, intel_system;
	cl_bool unified;
	bool accepted;
};

static cl_int describe(cl_device_id device, cl_device_info what, size_t size, void *to, size_t *got)
{
	if (what == CL_DEVICE_NAME)
		snprintf(to, size, "Imaginary");
	else if (what == CL_DEVICE_HOST_UNIFIED_MEMORY && size == sizeof(cl_bool))
		*(cl_bool *)to = device->unified;
	else if (what == CL_DEVICE_TYPE)
		*(cl_ulong *)to = device->type;
	else if (what == CL_DEVICE_SVM_CAPABILITIES && device->svm)
		*(cl_ulong *)to = device->svm;
	else if (what == CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL && device->intel_system)
		*(cl_ulong *)to = device->intel_system;
	else
		return CL_INVALID_VALUE;
	return CL_SUCCESS;
}

TEST(only_devices_that_take_host_pointers_are_served)
{
	static const cl_icd_dispatch icd = { .clGetDeviceInfo = describe };
	const cl_ulong buffers =
		CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER;
	struct _cl_device_id devices[] = {
		{ &icd, CL_DEVICE_TYPE_GPU, 0, 0, CL_FALSE, false },
		{ &icd, CL_DEVICE_TYPE_GPU, buffers, 0, CL_TRUE, false },
		{ &icd, CL_DEVICE_TYPE_CPU, buffers, 0, CL_FALSE, false },
		{ &icd, CL_DEVICE_TYPE_CPU, 0, 0, CL_TRUE, false },
		{ &icd, CL_DEVICE_TYPE_CPU, buffers, 0, CL_TRUE, true },
		{ &icd, CL_DEVICE_TYPE_GPU, CL_DEVICE_SVM_FINE_GRAIN_SYSTEM, 0, CL_FALSE, true },
		{ &icd, CL_DEVICE_TYPE_GPU, 0, CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL, CL_FALSE,
		  true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		void *ptr = berth_onednn_ocl_alloc(64, 0, &devices[i], NULL);

		ASSERT_EQ(devices[i].accepted, !!ptr) TH_LOG("device %zu", i);
		if (!ptr)
			ASSERT_FAILS(NULL, ptr, "\"Imaginary\" cannot use ordinary host pointers");
		berth_onednn_ocl_free(ptr, &devices[i], NULL, NULL);
	}
	ASSERT_FAILS(NULL, berth_onednn_ocl_alloc(64, 0, NULL, NULL), "NULL");
}

TEST_HARNESS_MAIN
