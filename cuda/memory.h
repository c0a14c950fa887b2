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
	struct gpu *gpu;

	pthread_mutex_t lock; /* of the list, and of the access in each mapping */
	struct list mappings;
};

/* Managed memory has no handle: its range holds it. */
struct gpu_buffer {
	struct buffer base;
	struct gpu *gpu; /* that is current for calls about it */
	CUmemGenericAllocationHandle handle;
	bool chunk;
	bool imported;
};

/* One GPU's access to a mapping, or the CPU's. The values are CU_MEM_ACCESS_FLAGS_*. */
struct agent_access {
	uint8_t wanted;
	uint8_t actual;
	bool chosen;	    /* @wanted was set, and is not just how mappings start */
	unsigned int loans; /* copies in progress, for which it is read-write */
};

/* A struct mapping's priv. NULL for managed memory. */
struct gpu_mapping {
	struct list link;
	struct gpu_range *range;
	const struct gpu_buffer *buffer;
	char *addr;
	size_t size;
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
int gpu_describe(struct vendor *vendor, const struct memory_spec *spec,
		 struct memory_traits *traits);
CUmemAllocationProp gpu_properties(const struct gpu *gpu, const struct memory_spec *spec);
/* The BERTH_POOL_* that a pool of @memory accepts. */
uint64_t gpu_pool_flags(const struct gpu *gpu, enum berth_memory memory);
int gpu_granules(const struct gpu *gpu, const CUmemAllocationProp *prop, size_t *least,
		 size_t *best);

/* ranges.c */
int gpu_reserve(struct vendor *vendor, const struct memory_spec *spec, size_t size, size_t align,
		void *hint, void **addr);
int gpu_unreserve(const struct memory_spec *spec, void *addr, size_t size);
/* The range that holds all of the bytes, or NULL. */
struct gpu_range *range_find(void *addr, size_t size);

/* memory.c */
int gpu_create(struct vendor *vendor, const struct memory_spec *spec, void *addr, size_t size,
	       struct buffer **buffer);
int gpu_release(struct buffer *buffer);
int gpu_map(struct mapping *mapping);
int gpu_unmap(struct mapping *mapping);
int gpu_export(struct buffer *buffer, int *fd);
int gpu_import(int node, int fd, size_t size, struct buffer **buffer);

/* leftover.c */
enum leftover_kind {
	LEFTOVER_HANDLE,
	LEFTOVER_MAPPING,
	LEFTOVER_RESERVATION,
	LEFTOVER_MANAGED,
	LEFTOVER_REGISTRATION,
};

/* Gives back a handle or an address. If the driver refuses, leftovers_retry() tries again. */
void leftover_undo(const struct scope *scope, enum leftover_kind kind, unsigned long long what,
		   size_t size);
/* For trim, and before the calls that a leftover could be in the way of. */
void leftovers_retry(void);

/* access.c. Those that take an agent need a scope. */
int gpu_set_access(struct mapping *mapping, const int *nodes, size_t count,
		   enum berth_access access);
int access_open_to_cpu(struct gpu_mapping *mapping);
/* Read-write access for a copy. Each loan that is granted is returned. */
int access_borrow(struct gpu_mapping *mapping, int agent);
int access_return(struct gpu_mapping *mapping, int agent);

/* copy.c */
int gpu_copy(const struct transfer *transfers, size_t count);
int gpu_fill(const struct span *dst, uint8_t byte, size_t size);

/* host.c */
int gpu_register(const struct memory_spec *spec, void *addr, size_t size, unsigned int flags,
		 struct registration **registration);
int gpu_register_access(struct registration *registration, const int *nodes, size_t count,
			enum berth_access access);
int gpu_unregister(struct registration *registration);
int gpu_prefetch(struct mapping *mapping, void *addr, size_t size, int node);
int gpu_advise(struct mapping *mapping, void *addr, size_t size, enum berth_advice advice,
	       int node);
int gpu_move(struct mapping *mapping, const struct memory_spec *spec);

/* stream.c */
int gpu_stream_info(int node, void *stream, uint64_t *id, bool *capturing);
int gpu_stream_fence(int node, void *stream, struct berth_fence *fence);
int gpu_stream_wait(int node, void *stream, const struct berth_fence *fence);
int gpu_drain(int node);
void gpu_trim(struct vendor *vendor);

/* A stream of Berth's own, which is ordered with no other. */
struct lane {
	struct list link;
	CUstream stream;
	uint64_t capture; /* of a witness */
};

int lane_get(const struct scope *scope, struct lane **lane);
/* Tries to have one idle. A full GPU may refuse a new stream, just when an eviction needs it. */
void lane_stock(const struct scope *scope);
/* Waits if anything was @queued, and gives the lane up. Returns @ret, or -EIO if the wait fails. */
int lane_finish(const struct scope *scope, struct lane *lane, bool queued, int ret);

/* scan.c */
int gpu_scan(struct vendor *vendor, struct berth_topology *topology);

#endif
