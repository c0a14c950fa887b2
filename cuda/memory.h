/* SPDX-License-Identifier: MIT */
/* The back end's objects, and its operations as struct backend describes them. */
#ifndef CUDA_MEMORY_H
#define CUDA_MEMORY_H

#include <pthread.h>

#include "cuda/driver.h"

/* Reserved addresses, or managed memory, whose address the driver picks. */
struct gpu_range {
	char *addr;
	size_t size;
	/* What the driver gave, which is more if it would not align it. */
	CUdeviceptr raw;
	size_t raw_size;
	bool managed;
	struct gpu_device *gpu;

	pthread_mutex_t lock; /* guards the fields below, and the access in each mapping */
	struct list mappings;
	bool had_chunk; /* a pool has mapped memory here */
};

/* Managed memory has no handle: its range holds it. */
struct gpu_buffer {
	struct buffer base;
	struct gpu_device *gpu; /* is made current for calls about the buffer */
	CUmemGenericAllocationHandle handle;
	bool chunk; /* of a pool, and not a free buffer; see backend->create() */
	bool imported;
};

/* One GPU's access to a mapping, or the CPU's. The values are CU_MEM_ACCESS_FLAGS_*. */
struct agent_access {
	uint8_t wanted;
	uint8_t actual;
	bool chosen;	    /* a caller set @wanted, so a neighbour's grant must not change it */
	unsigned int loans; /* copies in progress, which keep the access that they were lent */
};

/* A struct mapping's priv. NULL for managed memory. */
struct gpu_mapping {
	struct list link;
	struct gpu_range *range;
	const struct gpu_buffer *buffer;
	char *addr;
	size_t size;
	bool viewed;		      /* the CPU has a view of this device memory */
	bool frozen;		      /* that view is read-only */
	bool unmapped;		      /* by the driver, but view_close() has yet to succeed */
	struct agent_access agents[]; /* each GPU by its index, then the CPU */
};

static inline struct gpu_buffer *to_gpu_buffer(struct buffer *buffer)
{
	return container_of(buffer, struct gpu_buffer, base);
}

static inline int cpu_agent(const struct driver *driver)
{
	return driver->gpu_count;
}

/* On a CPU node, device memory means host memory. */
static inline enum berth_memory spec_memory(const struct memory_spec *spec)
{
	if (spec->memory == BERTH_MEMORY_DEVICE && node_is_cpu(spec->node))
		return BERTH_MEMORY_HOST;
	return spec->memory;
}

/* describe.c */
int gpu_describe(struct gpu_vendor *vendor, const struct memory_spec *spec,
		 struct memory_traits *traits);
CUmemAllocationProp gpu_properties(const struct gpu_device *gpu, const struct memory_spec *spec);
/* The BERTH_POOL_* that a pool of @memory accepts. */
uint64_t gpu_pool_flags(const struct gpu_device *gpu, enum berth_memory memory);
int gpu_granules(const struct gpu_device *gpu, const CUmemAllocationProp *prop, size_t *least,
		 size_t *best);

/* ranges.c */
int gpu_reserve(struct gpu_vendor *vendor, const struct memory_spec *spec, size_t size,
		size_t align, void *hint, void **addr);
int gpu_unreserve(const struct memory_spec *spec, void *addr, size_t size);
/* The range that holds all of the bytes, or NULL. */
struct gpu_range *range_find(void *addr, size_t size);

/* memory.c */
int gpu_create(struct gpu_vendor *vendor, const struct memory_spec *spec, void *addr, size_t size,
	       struct buffer **buffer);
int gpu_release(struct buffer *buffer);
int gpu_map(struct mapping *mapping);
int gpu_unmap(struct mapping *mapping);
int gpu_export(struct buffer *buffer, int *fd);
int gpu_import(int node, int fd, size_t size, struct buffer **buffer);

/* amdgpu.c. With no kernel driver under HIP, and for CUDA, these do nothing. */

/* Finds the KFD nodes behind a HIP GPU. The others need it done. */
int amdgpu_inspect(const struct gpu_device *gpu);
/* Whether it is an APU whose memory the firmware set aside, and so is not the host's. */
bool amdgpu_has_carve_out(const struct gpu_device *gpu);
/* Makes HIP's GPU @index see each change of its page table. False: the driver lacks memory. */
bool amdgpu_flush(int index);
/* The same for each GPU that has ever been flushed, and so may have had access to a mapping. */
int amdgpu_flush_used(const struct driver *driver);

/* rdma.c */

/* Tells whether device memory can be fit for RDMA. It fails only for lack of memory. */
CUresult rdma_try(const struct scope *scope, bool *works);
/* Creates buffer->handle as @prop says, and fit for a fabric handle too if that is possible. */
CUresult fabric_create(const struct scope *scope, struct gpu_buffer *buffer,
		       const CUmemAllocationProp *prop);

/* view.c */

/* Whether mapping @buffer also maps it for the CPU. Only then are the other two called. */
bool view_exists(const struct gpu_buffer *buffer);
/* Called after the driver's map. */
int view_open(const struct scope *scope, struct gpu_mapping *mapping);
/* Called after the driver's unmap. The addresses stay reserved, and fault on the CPU. */
int view_close(void *addr, size_t size);
int gpu_freeze(struct mapping *mapping, bool frozen);

/* leftover.c */
enum leftover_kind {
	LEFTOVER_HANDLE,
	LEFTOVER_MAPPING,
	LEFTOVER_VIEWED_MAPPING, /* one for which view_exists() */
	LEFTOVER_RESERVATION,
	LEFTOVER_MANAGED,
	LEFTOVER_REGISTRATION,
};

/* Gives back a handle or an address. If the driver refuses, leftovers_retry() tries again. */
void leftover_undo(const struct scope *scope, enum leftover_kind kind, unsigned long long what,
		   size_t size);
/* Called by trim, and before each call whose addresses a leftover might still occupy. */
void leftovers_retry(void);

/* access.c. Those that take an agent need a scope. */
int gpu_set_access(struct mapping *mapping, const int *nodes, size_t count,
		   enum berth_access access);
int access_open_to_cpu(struct gpu_mapping *mapping);
/* Gives each agent its access back, after the driver has mapped the buffer anew. */
void access_grant_again(struct gpu_mapping *mapping);
/* Ends a loan of access_lend(). */
int access_return(struct gpu_mapping *mapping, int agent);

/* copy.c */
int gpu_copy(const struct transfer *transfers, size_t count);
int gpu_fill(const struct span *dst, uint8_t byte, size_t size);

/* host.c */

/* The GPU that was current when the pages were registered. */
struct gpu_device *registrar(struct registration *registration);
int gpu_register(const struct memory_spec *spec, void *addr, size_t size, unsigned int flags,
		 struct registration **registration);
int gpu_register_access(struct registration *registration, const int *nodes, size_t count,
			enum berth_access access);
int gpu_unregister(struct registration *registration);
int gpu_prefetch(struct mapping *mapping, void *addr, size_t size, int node);
int gpu_advise(struct mapping *mapping, void *addr, size_t size, enum berth_advice advice,
	       int node);
int gpu_move(struct mapping *mapping, const struct memory_spec *spec);

/* fence.c */
int gpu_stream_fence(int node, void *stream, struct berth_fence *fence);
int gpu_stream_wait(int node, void *stream, const struct berth_fence *fence);

/* stream.c */
int gpu_stream_info(int node, void *stream, uint64_t *id, bool *capturing);
int gpu_drain(int node);
void gpu_trim(struct gpu_vendor *vendor);

/*
 * A stream of Berth's own, which is ordered with no other. Each transfer takes one for itself and
 * holds no lock while it waits, so the transfers of several threads overlap.
 */
struct own_stream {
	struct list link;
	CUstream stream;
	CUevent done; /* for a wait that sleeps; NULL until the first */
	size_t bytes; /* that are queued on it, which tells how long the wait will be */
};

/* Takes an idle stream, or creates one. */
int own_stream_get(const struct scope *scope, struct own_stream **own);
/* Tries to have one idle. A full GPU may refuse a new stream, just when an eviction needs it. */
void own_stream_stock(const struct scope *scope);
/* Waits if anything was @queued, and makes @own idle. Returns @ret, or -EIO if the wait fails. */
int own_stream_finish(const struct scope *scope, struct own_stream *own, bool queued, int ret);

/* scan.c */
int gpu_scan(struct gpu_vendor *vendor, struct topology *topology);

#endif
