/* SPDX-License-Identifier: MIT */
/*
 * A strict model of libcuda. It refuses what cuda.h forbids, and also what is
 * only reported or assumed to fail: selftests/cuda/probe tries those on hardware.
 *
 * One lock covers it all. Queued work runs only when somebody waits for it,
 * on the thread that waits. That thread drops the lock while a kernel lasts.
 * In the timed mode, work's time is booked when it is queued, and a call lets
 * time pass after it has dropped the lock.
 */
#ifndef MODELS_CUDA_DRIVER_H
#define MODELS_CUDA_DRIVER_H

#include <pthread.h>

#include "lib/base/list.h"
#include "models/common/timing.h"
#include "models/cuda/api.h"
#include "models/cuda/family.h"
#include "models/cuda/per-thread.h"
#include "models/cuda/unsupported.h"

ALL_CALLS(CALL_PROTOTYPE)
PER_THREAD_CALLS(PER_THREAD_PROTOTYPE)
UNSUPPORTED_CALLS(UNSUPPORTED_PROTOTYPE)

#define MAX_DEVICES 8
#define GRANULE (2 * MiB)
#define JUNK 0xa5
/* Fresh host memory holds junk only so far, as that takes real pages. */
#define HOST_JUNK_SIZE (16 * MiB)

/* entry.c */

#define NEEDS_CONTEXT (1U << 0)
#define UNSAFE (1U << 1)    /* during a graph capture, unless the thread's mode is relaxed */
#define ALLOCATES (1U << 2) /* when told to fail, it runs out of memory */
#define WAITS (1U << 3)	    /* when told to fail, it does its waiting first */
#define LOCAL (1U << 4) /* only reads or sets the process's own state: not counted, never failed */

struct call {
	CUresult refusal;
	CUresult outcome; /* of one that WAITS */
	bool locked;
};

struct call call_begin(const char *name, unsigned int flags);
void call_end(struct call *call);
/* Lets other threads have the lock for a moment. */
void call_pause(void);
/* Under "--set spin", the call that has the lock keeps its CPU busy until it returns. */
void call_spins(void);
/* In the timed mode, these two put off the return of the call that has the lock. */
void call_costs(enum cost_kind kind, uint64_t bytes);
void call_lasts_until(uint64_t time);
/* When this call returns, by its costs so far. 0 unless the mode is timed. */
uint64_t call_end_time(void);
/* When work that this call queues can start. 0 unless the mode is timed. */
uint64_t call_work_ready(void);

/* The first line of each call. It holds the lock until the function returns. */
#define CALL(flags)                                                                        \
	struct call call __attribute__((cleanup(call_end))) = call_begin(__func__, flags); \
	if (call.refusal)                                                                  \
	return call.refusal

extern int driver_version;
/* The model lies beneath the HIP stand-in, and follows HIP where its streams and events differ. */
extern bool under_hip;
extern CUresult sticky_error;
extern __thread bool in_host_function;

/* What a handle points to, so that a stale one is known. */
enum object_kind {
	OBJECT_MEMORY = 1,
	OBJECT_STREAM,
	OBJECT_EVENT,
	OBJECT_GRAPH,
	OBJECT_EXEC,
	OBJECT_MODULE,
	OBJECT_FUNCTION
};

/* Zeroed, but for its first field, an enum object_kind. */
void *object_new(enum object_kind kind, size_t size);
void object_forget(void *object);
/* Using a stale handle is undefined, so this also counts a fault. */
bool object_check(const void *object, enum object_kind kind);
/* The model has no way to go on without memory of its own. */
void *must_calloc(size_t size);

/* device.c and context.c */

struct CUctx_st {
	CUdevice device;
	int gpu; /* in the machine; CUDA_VISIBLE_DEVICES makes it differ */
	unsigned int refs;
	struct queue *legacy;
	unsigned int resets;	     /* how often all that belonged to it has died */
	struct model_buffer *memory; /* what it takes of the GPU, under "--set context-size" */
	bool is_green; /* what is made in it belongs to its device's primary context */
};

/* The primary contexts by device, and from MAX_DEVICES on the others, which are never reused. */
#define MAX_CONTEXTS (MAX_DEVICES + 64)

extern struct CUctx_st contexts[MAX_CONTEXTS];
extern int device_count;

void devices_init(void);
/* For a green context, this gives the primary one. */
CUcontext current_context(void);
CUgreenCtx current_green_context(void);
CUcontext green_primary(CUgreenCtx green);
bool green_is_live(CUgreenCtx green);
/*
 * Whether what was made in @context after so many @resets still exists. Using it otherwise is
 * undefined, so this counts a fault.
 */
bool context_check(CUcontext context, unsigned int resets);
bool devices_are_peers(int gpu, int other);

static inline bool device_valid(CUdevice device)
{
	return device >= 0 && device < device_count;
}

#define CHECK_DEVICE(device)       \
	if (!device_valid(device)) \
	return CUDA_ERROR_INVALID_DEVICE

/* space.c: what lies at which address */

struct extent {
	CUdeviceptr start;
	size_t size;
};

enum region_kind {
	RESERVED,
	DEVICE_ALLOC,
	MODULE_GLOBAL,
	HOST_ALLOC,
	MANAGED,
	REGISTERED
};

struct region {
	struct extent extent;
	enum region_kind kind;
	struct list link; /* among those that alloc.c made */
	uint64_t id;
	bool outlives_context;	     /* as memory from a pool does */
	CUcontext context;	     /* that was current when it was made, unless RESERVED */
	struct model_buffer *buffer; /* DEVICE_ALLOC and MODULE_GLOBAL */
	char *host;		     /* where the bytes are, if with the CPU */
	struct region *alias;	     /* REGISTERED: the same pages at the GPU's address */
	bool read_only;
	CUdevice preferred, prefetched; /* MANAGED, for the whole of it */
	bool read_mostly;
};

struct vmm_mapping {
	struct extent extent;
	struct model_buffer *buffer;
	struct memory *memory;
	uint8_t access[MAX_DEVICES]; /* by the GPU's place in the machine */
	uint8_t cpu_access;
};

extern void *regions, *mappings;

/* Something in @tree that overlaps the bytes. */
void *extent_find(void **tree, CUdeviceptr start, size_t size);
void extent_add(void **tree, struct extent *extent);
void extent_remove(void **tree, struct extent *extent);

static inline bool extent_holds(const struct extent *extent, CUdeviceptr start, size_t size)
{
	return start >= extent->start && size <= extent->size &&
	       start - extent->start <= extent->size - size;
}

/* Addresses on which the CPU faults; 0 without room. */
CUdeviceptr addresses_take(size_t size, size_t align, CUdeviceptr hint);
/* These return 0, -EFAULT or -EACCES. Pageable memory is out of a GPU's reach. */
int space_check(int gpu, CUdeviceptr start, size_t size, bool write);
int space_read(int gpu, void *to, CUdeviceptr from, size_t size);
int space_write(int gpu, CUdeviceptr to, const void *from, size_t size);
int space_fill(int gpu, CUdeviceptr to, uint8_t byte, size_t size);
bool space_is_on_device(int gpu, CUdeviceptr address);
/* Readies a device buffer for a CPU mapping. Its untouched pages become zeros. */
void space_unscramble(struct model_buffer *buffer);

/* vmm.c */
CUmemAllocationProp buffer_properties(const struct model_buffer *buffer);

/* stream.c */

struct work {
	struct list link;
	enum {
		WORK_COPY,
		WORK_FILL,
		WORK_WAIT,
		WORK_KERNEL,
		WORK_CALL
	} kind;
	CUdeviceptr dst, src;
	bool dst_pageable, src_pageable;
	size_t size;
	uint8_t byte;
	void *staged; /* a copy of pageable @src */
	struct queue *awaited;
	uint64_t until;
	CUhostFn function;
	void *data;

	/* A kernel that has a twin works on @size bytes at @src. */
	const struct twin *twin;
	uint64_t argument;
	uint64_t duration;   /* in nanoseconds; UINT64_MAX: it never ends */
	uint64_t not_before; /* the time at which it ends, unless the mode is timed */

	uint64_t serial;    /* its place among all work that was ever queued */
	const char *hazard; /* what befell its memory, if it is to fault */
};

/* What is behind a stream's handle, and outlives it while it has work. */
struct queue {
	struct list link;
	CUcontext context;
	uint64_t id;
	bool blocking;
	bool destroyed;
	unsigned int refs;
	struct list work;
	uint64_t queued, done;
	uint64_t ends;	      /* timed: when all that is queued does */
	uint64_t kernels_end; /* otherwise: when its kernels that last do */
	struct capture *capture;
	struct queue *parent;	   /* the last one that drew it into the capture */
	uint64_t captured, joined; /* steps taken in it, and those that others wait for */
};

struct CUevent_st {
	enum object_kind kind;
	CUcontext context;
	unsigned int resets; /* of its context, when it was made */
	bool sleeps;	     /* a thread that waits for it does not spin */
	struct queue *queue; /* NULL: never recorded */
	uint64_t until, ends;
	uint64_t capture;    /* its id, if recorded in one */
	bool on_two_streams; /* it was recorded on several streams of that capture */
};

extern struct list queues;

CUresult queue_find(CUstream stream, struct queue **queue);
/* Queues or captures a copy of @work. */
CUresult queue_add(struct queue *queue, const struct work *work);
/* Runs all of its work, and has the call last as long as that does. */
void queue_finish(struct queue *queue);
void context_run(CUcontext context);

static inline bool queue_is_legacy(const struct queue *queue)
{
	return queue == queue->context->legacy;
}

/* copy.c */
void transfer_run(int gpu, const struct work *work);
/* Books a copy or fill that can start at @ready, and returns when it ends. */
uint64_t transfer_book(int gpu, const struct work *work, uint64_t ready);

/* kernel.c */

/* In the timed mode, has a launch wait until the host memory that is being pinned is. */
void launch_waits(void);
/* Books the time of a kernel that is being added to @queue, and can start at @ready. */
void kernel_book(struct queue *queue, struct work *work, uint64_t ready);
/* Returns false while the kernel has yet to end. */
bool kernel_run(int gpu, const struct work *work);

/* twins.c */

#define STILL_RUNNING 1

struct twin {
	const char *name;
	/* Copies the arguments of a launch to @work. False if the kernel cannot have that shape. */
	bool (*prepare)(struct work *work, void **arguments, size_t blocks, size_t threads);
	/* Returns 0, STILL_RUNNING, or the error of a fault. NULL for a kernel that only lasts. */
	int (*run)(int gpu, const struct work *work);
};

const struct twin *twin_find(const char *name);

/* hazard.c */

/* As may_touch() in models/control.h. */
void hazard_declare(CUdeviceptr start, size_t size);
/* Marks @work if its memory is absent as it is queued. */
void hazard_check_queued(int gpu, struct work *work);
/* Marks the unfinished kernels that use @mapping. */
void hazard_unmapping(const struct extent *mapping);
/* Marks the unfinished work of @gpu that uses @mapping, to which it is getting other access. */
void hazard_remapping(int gpu, const struct extent *mapping);

/* alloc.c */

/* Timed: when the last registration of host memory ends. */
extern uint64_t pinning_ends;

CUresult allocate_device(CUdeviceptr *ptr, size_t size, CUcontext context);
/* @kinds has a bit for each enum region_kind that may be at @ptr. */
CUresult deallocate(CUdeviceptr ptr, unsigned int kinds);
/* Frees what was allocated or registered in @context. */
void regions_free_all(CUcontext context);
/* A module's variable. It is not charged to the GPU, as a context's own memory is not. */
CUresult global_create(CUdeviceptr *ptr, size_t size);
void global_destroy(CUdeviceptr ptr);

/* capture.c. Those that return an error have invalidated the captures in the way. */
CUresult capture_check_unsafe(void);
CUresult capture_check_context(CUcontext context);
/* Before work is added to @queue. */
CUresult capture_check_use(struct queue *queue);
/* Before @queue is waited for, or asked about. */
CUresult capture_check_wait(struct queue *queue);
CUresult capture_check_event(CUevent event);
/* Before @event is destroyed. */
void capture_check_destroy(CUevent event);
void capture_add(struct queue *queue, const struct work *work);
void capture_record(struct queue *queue, CUevent event);
CUresult capture_wait(struct queue *queue, CUevent event);
void capture_leave(struct queue *queue);

#endif
