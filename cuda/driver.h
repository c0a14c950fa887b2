/* SPDX-License-Identifier: MIT */
/* A loaded CUDA driver or HIP runtime, and its GPUs. */
#ifndef CUDA_DRIVER_H
#define CUDA_DRIVER_H

#include "cuda/calls.h"
#include "cuda/types.h"
#include "lib/driver/backend.h"
#include "lib/base/list.h"
#include "lib/driver/node.h"

extern const struct backend cuda_backend, hip_backend;

struct calls {
	DRIVER_CALLS(CALL_MEMBER)
};

struct driver;

/* Fixed once its driver has started, but for the fields that say otherwise. */
struct gpu {
	struct driver *driver;
	int node;
	CUdevice device;
	CUcontext context; /* CUDA's primary one: set at first use, and never released */
	int near;	   /* a NUMA id, or -1 */
	char pci[20];
	bool has_vmm, has_fd, has_rdma, has_registration, has_host_numa;
	bool has_managed, has_prefetch;
	bool uses_host_pointer; /* for registered memory, whatever its device address */

	/* Under stream.c's lock. */
	struct list idle_streams, idle_events, witnesses;
};

struct driver {
	struct vendor *vendor;
	struct calls calls;
	int version;
	int gpu_count;
	struct gpu *gpus;
};

/* A stretch in which one GPU is current and graph captures do not mind our calls. */
struct scope {
	struct gpu *gpu;
	const struct calls *calls;
	CUstreamCaptureMode capture_mode;
	/* The vendor's, from push() to pop(). */
	int device;
	bool had_error;
};

/* All that differs between CUDA and HIP. */
struct vendor {
	const char *name;
	const char *visible_devices;
	enum berth_node_kind kind;
	const struct backend *backend;

	/* Fills in the calls and the version. -ENOENT: there is no such library. */
	int (*load)(struct driver *driver);
	/* Fills in near and the abilities of a GPU. */
	int (*inspect)(struct gpu *gpu);
	/* -EOPNOTSUPP, with no message: the driver does not know @attribute. */
	int (*attribute)(const struct gpu *gpu, CUdevice_attribute attribute, int *value);
	/* Makes scope->gpu current on this thread, and puts back what was. */
	int (*push)(struct scope *scope);
	void (*pop)(struct scope *scope);
	/* Of a created stream. */
	int (*stream_device)(const struct scope *scope, CUstream stream, CUdevice *device);
	int (*stream_id)(const struct scope *scope, CUstream stream, uint64_t *id);
	CUresult (*import)(const struct driver *driver, int fd,
			   CUmemGenericAllocationHandle *handle);

	/* Its calls may fail on a range with several mappings, or on a block across two. */
	bool single_mappings;
	/* A map that failed may report success. */
	bool silent_map;
	/* It maps for reading and writing whatever access is asked. */
	bool always_writable;

	/* driver.c's. */
	struct driver *driver;
	unsigned int generation;
};

extern struct vendor cuda_vendor, hip_vendor;

/* -ENOENT: there is no such library. */
int driver_start(struct vendor *vendor, struct driver **driver);
/* NULL unless it runs in this process. */
struct driver *driver_running(const struct vendor *vendor);

/* The GPU behind @node. For a CPU node, any of @vendor's, and one in use if possible. */
int gpu_find(struct vendor *vendor, int node, struct gpu **gpu);
/* The same for a node that is a GPU. */
int gpu_of(int node, struct gpu **gpu);
/* -ENODEV in the child of a fork(). */
int gpu_check_process(const struct gpu *gpu);
/* For vendor->attribute(): asks for an attribute by the vendor's own number. */
int gpu_ask(const struct gpu *gpu, unsigned int number, int *value);
/* An attribute as a flag, or @unknown. Does nothing once *@ret is an error. */
bool gpu_has(const struct gpu *gpu, CUdevice_attribute attribute, bool unknown, int *ret);
int gpu_reaches(const struct gpu *from, const struct gpu *to, bool *reaches);

int scope_enter(struct scope *scope, struct gpu *gpu);
void scope_leave(struct scope *scope);

/* Sets the last error to "NODE: cannot WHAT: the driver's word; advice" and returns an errno. */
__cold __printf(3, 4) int gpu_explain(const struct gpu *gpu, CUresult result, const char *what,
				      ...);

/* Lets the compiler see that a failure is not 0. */
static inline int negative(int err)
{
	return err < 0 ? err : -EIO;
}

#define gpu_fail(gpu, result, ...) negative(gpu_explain(gpu, result, __VA_ARGS__))

/* 0 if @call succeeds. The message's arguments are evaluated only if it does not. */
#define gpu_try(gpu, call, ...)                                    \
	({                                                         \
		CUresult result_ = (call);                         \
		result_ ? gpu_fail(gpu, result_, __VA_ARGS__) : 0; \
	})

static inline int gpu_index(const struct gpu *gpu)
{
	return BERTH_NODE_INDEX(gpu->node);
}

/* The driver numbers streams from 0, which to lib/ means unknown. */
static inline uint64_t cuda_id_of(unsigned long long number)
{
	return number + 1;
}

static inline CUdeviceptr device_ptr(const void *addr)
{
	return (uintptr_t)addr;
}

#endif
