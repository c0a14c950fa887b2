// SPDX-License-Identifier: MIT
/* oneDNN's graph allocator for OpenCL devices that share the host's memory. */
#include <dlfcn.h>
#include <pthread.h>

#include "adapters/common.h"
#include "adapters/opencl_abi.h"

#define OPENCL_LIBRARY "libOpenCL.so.1"

static pthread_once_t load_once = PTHREAD_ONCE_INIT;
static struct opencl cl;
static const char *missing = OPENCL_LIBRARY;

static void load(void)
{
	/* The caller's handles came from this library, so it is loaded already. */
	void *library = dlopen(OPENCL_LIBRARY, RTLD_LAZY | RTLD_LOCAL);

	if (!library)
		return;
	missing = NULL;
#define FIND(name, ...)                  \
	cl.name = dlsym(library, #name); \
	if (!cl.name)                    \
		missing = #name;
	OCL_CALLS(FIND)
}

static int need_opencl(void)
{
	pthread_once(&load_once, load);
	if (missing)
		return fail(-EOPNOTSUPP, "cannot load %s; install an OpenCL ICD loader", missing);
	return 0;
}

/* 0 if the device is too old to know the question. */
static uint64_t device_bits(struct _cl_device_id *device, uint32_t query)
{
	uint64_t bits;

	return cl.clGetDeviceInfo(device, query, sizeof(bits), &bits, NULL) ? 0 : bits;
}

static bool runs_on_host(struct _cl_device_id *device)
{
	uint32_t unified;

	return (device_bits(device, OCL_DEVICE_TYPE) & OCL_DEVICE_TYPE_CPU) &&
	       !cl.clGetDeviceInfo(device, OCL_DEVICE_HOST_UNIFIED_MEMORY, sizeof(unified),
				   &unified, NULL) &&
	       unified;
}

static bool reaches_host(struct _cl_device_id *device)
{
	uint64_t svm = device_bits(device, OCL_DEVICE_SVM_CAPABILITIES);

	/* Even a CPU needs some kind of SVM, or its kernels cannot be given a pointer. */
	return (svm & OCL_DEVICE_SVM_FINE_GRAIN_SYSTEM) || (svm && runs_on_host(device)) ||
	       (device_bits(device, OCL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL) &
		OCL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL);
}

static int check_device(struct _cl_device_id *device)
{
	char name[256];
	int ret;

	if (!device)
		return fail(-EINVAL,
			    "the OpenCL device is NULL; pass the one that will use the block");
	ret = need_opencl();
	if (ret || reaches_host(device))
		return ret;
	if (cl.clGetDeviceInfo(device, OCL_DEVICE_NAME, sizeof(name), name, NULL))
		name[0] = '\0';
	return fail(
		-EOPNOTSUPP,
		"OpenCL device \"%s\" cannot use ordinary host pointers (fine-grained system SVM); use oneDNN's own allocator for it",
		name);
}

void *berth_onednn_ocl_alloc(size_t size, size_t align, struct _cl_device_id *device,
			     struct _cl_context *context __maybe_unused)
{
	struct call call;

	call_enter(&call);
	return call_leave_with(&call,
			       check_device(device) ? NULL : berth_onednn_alloc(size, align));
}

static int event_poll(void *event)
{
	int32_t status;

	if (cl.clGetEventInfo(event, OCL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(status), &status,
			      NULL))
		return -EIO;
	/* A negative status is a command that failed, and has ended too. */
	return status <= OCL_COMPLETE;
}

static int event_wait(void *data)
{
	struct _cl_event *event = data;

	return !cl.clWaitForEvents(1, &event) || event_poll(event) == 1 ? 0 : -EIO;
}

static void event_release(void *event)
{
	cl.clReleaseEvent(event);
}

static int free_after_event(void *ptr, struct _cl_event *event)
{
	struct berth_fence fence = { sizeof(fence), event, event_poll, event_wait, event_release };
	int ret = need_opencl();

	if (ret)
		return ret;
	/* The caller may release its own reference as soon as we return. */
	ret = cl.clRetainEvent(event);
	if (ret)
		return fail(-EINVAL,
			    "clRetainEvent gave %d, so %p stays allocated; pass a live event", ret,
			    ptr);
	return free_after_or_wait(ptr, &fence);
}

void berth_onednn_ocl_free(void *ptr, struct _cl_device_id *device __maybe_unused,
			   struct _cl_context *context __maybe_unused, struct _cl_event *event)
{
	struct call call;

	call_enter(&call);
	call_leave(&call, ptr && event ? free_after_event(ptr, event) : berth_free(ptr));
}
