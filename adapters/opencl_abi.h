/* SPDX-License-Identifier: MIT */
/* The part of OpenCL that the adapter uses. A selftest compares it with Khronos's headers. */
#ifndef ADAPTERS_OPENCL_ABI_H
#define ADAPTERS_OPENCL_ABI_H

#include <berth/adapters.h>

#define OCL_CONSTANTS(X)                                       \
	X(DEVICE_TYPE, 0x1000)                                 \
	X(DEVICE_TYPE_CPU, 1 << 1)                             \
	X(DEVICE_NAME, 0x102b)                                 \
	X(DEVICE_HOST_UNIFIED_MEMORY, 0x1035)                  \
	X(DEVICE_SVM_CAPABILITIES, 0x1053)                     \
	X(DEVICE_SVM_FINE_GRAIN_SYSTEM, 1 << 2)                \
	X(DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL, 0x4194) \
	X(UNIFIED_SHARED_MEMORY_ACCESS_INTEL, 1 << 0)          \
	X(EVENT_COMMAND_EXECUTION_STATUS, 0x11d3)              \
	X(COMPLETE, 0)

#define OCL_ENUMERATOR(name, value) OCL_##name = (value),
enum {
	OCL_CONSTANTS(OCL_ENUMERATOR)
};

/* All return a cl_int. */
#define OCL_CALLS(X)                                                                   \
	X(clGetDeviceInfo, struct _cl_device_id *, uint32_t, size_t, void *, size_t *) \
	X(clGetEventInfo, struct _cl_event *, uint32_t, size_t, void *, size_t *)      \
	X(clRetainEvent, struct _cl_event *)                                           \
	X(clReleaseEvent, struct _cl_event *)                                          \
	X(clWaitForEvents, uint32_t, struct _cl_event *const *)

#define OCL_FIELD(name, ...) int32_t (*name)(__VA_ARGS__);
struct opencl {
	OCL_CALLS(OCL_FIELD)
};

#endif
