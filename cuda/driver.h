/* SPDX-License-Identifier: MIT */
/* A loaded CUDA driver or HIP runtime, and its GPUs. */
#ifndef CUDA_DRIVER_H
#define CUDA_DRIVER_H

#include "cuda/calls.h"
#include "cuda/fingerprint.h"
#include "cuda/types.h"
#include "lib/driver/backend.h"
#include "lib/base/list.h"
#include "lib/driver/node.h"

extern const struct backend cuda_backend, hip_backend;

struct calls {
	DRIVER_CALLS(CALL_MEMBER)
	LATER_DRIVER_CALLS(LATER_CALL_MEMBER)
};

struct driver;

#define RELAYS_MAX 16

/* A stream of Berth's own that does nothing but wait for one of the program's. See fence.c. */
struct relay {
	CUstream stream;
	CUstream source; /* only ever compared, since the program may have destroyed it */
};

/* What Berth has learnt by trying a feature that the driver advertises. */
enum trial {
	TRIAL_PENDING,
	TRIAL_PASSED,
	TRIAL_FAILED,
};

/* One GPU. Its fields are fixed once its driver has started, but for those that say otherwise. */
struct gpu_device {
	struct driver *driver;
	int node;
	CUdevice device;
	CUcontext context; /* CUDA's primary one: set at first use, and never released */
	int near;	   /* a NUMA id, or -1 */
	char pci[20];
	bool has_vmm, has_fd, has_rdma, has_fabric, has_registration, has_host_numa;
	bool has_managed, has_prefetch;
	bool is_integrated;	/* its device memory is the host's RAM */
	bool has_large_bar;	/* the CPU can read what hipMalloc gives */
	bool uses_host_pointer; /* for registered memory, whatever its device address */

	/* Each is an enum trial, and atomic. Threads that race to try one reach the same result. */
	int rdma, fabric;

	struct list idle_streams, idle_events; /* under stream.c's idle_lock */
	struct list witnesses;		       /* under capture.c's witness_lock */
	struct relay relays[RELAYS_MAX];       /* under fence.c's relay_lock */
	unsigned int next_relay;	       /* likewise */
	struct fingerprinter fingerprinter;    /* under its own locks */

	/* Guards what context.c knows of the program's contexts, and is held across driver calls. */
	pthread_mutex_t contexts_lock;
	struct known_context *contexts;
};

struct driver {
	struct gpu_vendor *vendor;
	struct calls calls;
	int version;
	int gpu_count;
	struct gpu_device *gpus;

	/* These four are atomic. */
	unsigned int memory_count; /* of Berth's ranges and registrations */
	unsigned int open_scopes;
	bool closed; /* by the exit handler, to all threads but the one that exits */
	bool exit_is_watched;

	/* The rest tells the releases of HIP apart. */

	/* A released buffer's memory never returns to the GPU. */
	bool never_frees;
	/* An unmap leaves a CPU mapping of the buffer behind, which keeps its memory. */
	bool leaves_cpu_mapping;
	/* Asking about a destroyed stream gives an error, where later releases may crash. */
	bool checks_stream_handles;
	/* A copy with ends on two GPUs runs on the one that was not asked to, and faults there. */
	bool copies_on_wrong_gpu;
};

/*
 * Berth makes its driver calls between scope_enter() and scope_leave(). In between, one GPU is
 * current on this thread, and the calls do not invalidate any thread's graph capture.
 */
struct scope {
	struct gpu_device *gpu;
	const struct calls *calls;
	CUstreamCaptureMode capture_mode;
	/* The context that was current, if it is one that the program created on this GPU. */
	CUcontext callers;
	/* The context of the stream at hand, if the program created it with cuCtxCreate. */
	CUcontext foreign;
	/* What vendor->push() saves for vendor->pop(). */
	int device;
	bool had_error;
};

/* All that differs between CUDA and HIP. */
struct gpu_vendor {
	const char *name;
	const char *visible_devices;
	enum berth_node_kind kind;
	const struct backend *backend;

	/* Fills in the calls and the version. -ENOENT: there is no such library. */
	int (*load)(struct driver *driver);
	/* Fills in near and the abilities of a GPU. */
	int (*inspect)(struct gpu_device *gpu);
	/* -EOPNOTSUPP, with no message: the driver does not know @attribute. */
	int (*attribute)(const struct gpu_device *gpu, CUdevice_attribute attribute, int *value);
	/* Makes scope->gpu current on this thread, and puts back what was. */
	int (*push)(struct scope *scope);
	void (*pop)(struct scope *scope);
	/* Finds the GPU of a created stream, and its context if the vendor has contexts. */
	int (*stream_device)(const struct scope *scope, CUstream stream, CUdevice *device,
			     CUcontext *context);
	/* Gives the id that backend->stream_info() reports. */
	int (*stream_id)(const struct scope *scope, CUstream stream, uint64_t *id);
	CUresult (*import)(const struct driver *driver, int fd,
			   CUmemGenericAllocationHandle *handle);

	/* Its calls may fail on a range with several mappings, or on a block across two. */
	bool single_mappings;
	/* A map that failed may report success. */
	bool silent_map;
	/* It maps for reading and writing whatever access is asked. */
	bool always_writable;
	/* It may forget a new reservation that starts where a recently freed one did. */
	bool confuses_reservations;
	/* Device memory is fit for RDMA only if it was created with a flag. */
	bool has_rdma_flag;
	/* An event points to the stream that recorded it, and each query follows that pointer. */
	bool events_keep_stream;
	/* A stream that waited for a captured event must be joined again, even if it is empty. */
	bool joins_empty_streams;

	/* Set by driver_start(): the running driver, and the process_epoch() it began in. */
	struct driver *driver;
	unsigned int epoch;
};

extern struct gpu_vendor cuda_vendor, hip_vendor;

/* -ENOENT: there is no such library. */
int driver_start(struct gpu_vendor *vendor, struct driver **driver);
/* NULL unless it runs in this process. */
struct driver *driver_running(const struct gpu_vendor *vendor);

/* The GPU behind @node. For a CPU node, any of @vendor's, and one in use if possible. */
int gpu_find(struct gpu_vendor *vendor, int node, struct gpu_device **gpu);
/* The same for a node that is a GPU. */
int gpu_of(int node, struct gpu_device **gpu);
/* -ENODEV in the child of a fork(), and while another thread is in exit(). */
int gpu_check_process(const struct gpu_device *gpu);
/* For vendor->attribute(): asks for an attribute by the vendor's own number. */
int gpu_ask(const struct gpu_device *gpu, unsigned int number, int *value);
/* An attribute as a flag, or @unknown. Does nothing once *@ret is an error. */
bool gpu_has(const struct gpu_device *gpu, CUdevice_attribute attribute, bool unknown, int *ret);
int gpu_reaches(const struct gpu_device *from, const struct gpu_device *to, bool *reaches);
/* Finds the GPU of a CUDA context. */
CUresult context_device(const struct scope *scope, CUcontext context, CUdevice *device);

int scope_enter(struct scope *scope, struct gpu_device *gpu);
void scope_leave(struct scope *scope);

/* Yields the result of the driver call @call, made with @context current unless that is NULL. */
#define in_context(calls, context, call)                                              \
	({                                                                            \
		CUcontext context_ = (context);                                       \
		CUresult outcome_ = context_ ? (calls)->CtxPushCurrent(context_) : 0; \
		if (!outcome_) {                                                      \
			outcome_ = (call);                                            \
			if (context_)                                                 \
				(calls)->CtxPopCurrent(&context_);                    \
		}                                                                     \
		outcome_;                                                             \
	})

#define in_stream_context(scope, call) in_context((scope)->calls, (scope)->foreign, call)

/* context.c */

/* From now on gpu_drain() waits for @context, which is live and on the scope's GPU. */
int context_remember(const struct scope *scope, CUcontext context);
/* Goes through the remembered contexts that are still live, from NULL until it gives NULL. */
CUcontext context_next(const struct scope *scope, CUcontext previous);
/* Whether any are remembered, although Berth has no memory left that they could use. */
bool contexts_are_stale(struct gpu_device *gpu);
void contexts_forget(const struct scope *scope);

/* exit.c */

/* -ENODEV if another thread is in exit(). */
int exit_check(const struct driver *driver);
/* The same, but after success exit() waits for exit_gate_leave(). */
int exit_gate_enter(struct driver *driver);
void exit_gate_leave(struct driver *driver);
/* Registers Berth's exit handler if need be. The driver has a context, and so has done its own. */
void exit_watch(struct driver *driver);

/* Sets the last error to "NODE: cannot WHAT: the driver's word; advice" and returns an errno. */
__cold __printf(3, 4) int gpu_explain(const struct gpu_device *gpu, CUresult result,
				      const char *what, ...);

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

static inline void count_memory(struct driver *driver, int change)
{
	__atomic_add_fetch(&driver->memory_count, change, __ATOMIC_RELAXED);
}

/*
 * For a stream of a green context this gives the primary one. The call's first version refuses
 * such a stream before CUDA 13.
 */
static inline CUresult stream_context(const struct calls *calls, CUstream stream,
				      CUcontext *context)
{
	CUgreenCtx green;

	if (calls->StreamGetCtx_v2)
		return calls->StreamGetCtx_v2(stream, context, &green);
	return calls->StreamGetCtx(stream, context);
}

static inline int gpu_index(const struct gpu_device *gpu)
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
