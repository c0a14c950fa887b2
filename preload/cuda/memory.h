/* SPDX-License-Identifier: MIT */
/*
 * The program's device memory.
 *
 * A buffer is one handle's worth of physical memory. It is a dedicated block of the GPU's pool, so
 * the library saves and restores it. The program never sees that block's address: the front maps the
 * same memory a second time, where the program wants it. Those mappings go and come with
 * the block's own. To export a buffer, the front keeps the driver's
 * handle and frees the block, so that only this buffer stays awake and no byte moves.
 *
 * A span is addresses that the front has reserved and filled with buffers, for cuMemAlloc().
 * An allocation is a span, a part of one that small allocations share, or a stream-ordered block.
 *
 * The memory lock covers all of these. It is held across the driver's calls that map and unmap,
 * but never across a wait for work, for room or for the gate. A pool's lock nests inside it.
 */
#ifndef PRELOAD_CUDA_MEMORY_H
#define PRELOAD_CUDA_MEMORY_H

#include "preload/cuda/gpu.h"

/* Records, in records.c. */

void memory_lock(void);
void memory_unlock(void);

/* Zeroed. The front has no way to go on without its own small records. */
void *record_new(size_t size) __attribute__((returns_nonnull));

/* What a record in one of the trees begins with. The extents of a tree do not overlap. */
struct front_extent {
	CUdeviceptr start;
	size_t size;
};

/* Some record whose extent overlaps these bytes, or NULL. */
void *extent_find(void **tree, CUdeviceptr start, size_t size);
void extent_add(void **tree, struct front_extent *extent);
void extent_remove(void **tree, struct front_extent *extent);

/* Buffers and mappings, in buffer.c. */

struct front_buffer {
	struct front_extent
		key; /* The handle that the program has, which is this record's address. */
	struct front_gpu *gpu;
	size_t size;
	void *block; /* NULL if it cannot sleep, and then: */
	CUmemGenericAllocationHandle real;
	enum gate_fixed why; /* NR_GATE_FIXED for an import, which its exporter counts. */
	CUmemAllocationProp prop;
	unsigned int handles;
	struct list mappings;
	struct front_extent block_key;
};

struct front_mapping {
	struct front_extent extent;
	struct list link; /* In the list of its buffer's GPU. */
	struct list buffer_link;
	struct front_buffer *buffer;
	bool present; /* The driver has it. */
	bool in_span;
	uint8_t access[GPUS_MAX]; /* CU_MEM_ACCESS_FLAGS_* */
};

/* Inside the gate, and unlocked: a buffer that can sleep, with one handle. Returns an errno. */
int buffer_create(struct front_gpu *gpu, size_t size, struct front_buffer **buffer);
/* Unlocked: takes over the driver's handle to memory that cannot sleep. */
struct front_buffer *buffer_adopt(struct front_gpu *gpu, CUmemGenericAllocationHandle real,
				  size_t size, enum gate_fixed why);
/* Inside the gate, and unlocked: what these bytes map can no longer sleep. */
CUresult mappings_detach(CUdeviceptr start, size_t size);

/* The pools' callbacks. */
void buffer_arrived(struct berth_pool *pool, void *block, void *device);
int buffer_leaving(struct berth_pool *pool, void *block, void *device);

/* These take the lock themselves. The first maps what is still missing, or returns an errno. */
int mappings_put_back(struct front_gpu *gpu);
void mappings_add_peer(struct front_gpu *gpu, const struct front_gpu *peer);

/* The calls below need the lock. */

/* The buffer for which the program holds @handle, or NULL if that is the driver's own. */
struct front_buffer *buffer_find(CUmemGenericAllocationHandle handle);
/* Drops one handle. */
void buffer_put(struct front_buffer *buffer);
/* Inside the gate: takes the buffer out of its pool, so that @real is valid from now on. */
CUresult buffer_detach(struct front_buffer *buffer);

struct front_mapping *mapping_find(CUdeviceptr start, size_t size);
/* The lowest that overlaps [@start, @end), or NULL. */
struct front_mapping *mapping_first(CUdeviceptr start, CUdeviceptr end);

#define for_each_mapping(mapping, from, to)                                    \
	for (struct front_mapping *mapping = mapping_first(from, to); mapping; \
	     mapping = mapping_first(mapping->extent.start + mapping->extent.size, to))

/*
 * For a buffer that can sleep, the thread is inside the gate. A mapping in a span is open to its GPU
 * and the peers of that, and any other to none.
 */
CUresult mapping_create(CUdeviceptr start, struct front_buffer *buffer, bool in_span);
/* Drops the record of a mapping that the driver no longer has. */
void mapping_forget(struct front_mapping *mapping);
CUresult mapping_destroy(struct front_mapping *mapping);

/* Spans and allocations, in span.c and alloc.c. */

struct front_span {
	struct front_extent extent;
	struct front_gpu *gpu;
	uint64_t serial;
	size_t users;	  /* Allocations in it. */
	struct list link; /* In its GPU's slabs, while it takes small allocations. */
	uint8_t *taken;	  /* For a slab: a byte for each unit. */
	struct list export_link;
};

struct front_allocation {
	struct front_extent extent;
	struct list link;
	struct front_gpu *gpu;
	uint64_t serial;
	CUcontext context;	 /* NULL for a stream-ordered one, which outlives its context. */
	struct front_span *span; /* Or NULL, and then it is a block of the pool, and: */
	struct mempool *mempool; /* The driver's pool that the program asked. */
	/* For an import: how often it is open, and the handle that it came by. */
	unsigned int opens;
	CUipcMemHandle handle;
};

/* Unlocked: a span with no buffers yet, and one user. */
CUresult span_reserve(struct front_gpu *gpu, size_t size, struct front_span **span);
/* Inside the gate, and unlocked: finds a place for @size bytes, waiting for room if need be. */
CUresult span_alloc(struct front_gpu *gpu, size_t size, struct front_span **span,
		    CUdeviceptr *start);
/* Locked: gives back those bytes. The span goes with its last user. */
void span_free(struct front_span *span, const struct front_extent *extent);

/* Locked: makes a record from the fields of @fields, and finds the one that holds a byte. */
struct front_allocation *allocation_add(const struct front_allocation *fields);
struct front_allocation *allocation_find(CUdeviceptr ptr);
/* Locked: stops when @visit returns nonzero, and returns that. */
int allocations_visit(int (*visit)(struct front_allocation *allocation, void *data), void *data);
/* Locked: the program no longer has it. The record is the caller's. */
void allocation_remove(struct front_allocation *allocation);
/* Unlocked: releases a removed allocation once its context's work has ended. */
CUresult allocation_free(struct front_allocation *allocation);
/* Unlocked: hands over those that a capture has kept from being released, and releases such a list. */
void allocations_take_freed(struct list *list);
void allocations_release(struct list *list);

/* Locked: a stream-ordered block has been freed. In async.c. */
void mempool_uncount(struct mempool *mempool, size_t size);
CUmemoryPool mempool_handle(const struct mempool *mempool);

/* For hooks: passes on a call that lets a device or another process use these bytes. In vmm.c. */
CUresult forward_exporting(CUdeviceptr ptr, size_t size);

/* Memory that is left to the driver, in fixed.c. These are for hooks, and unlocked. */

/* Passes on a call that allocates @size bytes and sets *@ptr, and counts them. */
CUresult fixed_alloc(struct front_gpu *gpu, const CUdeviceptr *ptr, size_t size,
		     enum gate_fixed why);
/* Passes on a call that frees the address or the array @key, which need not have been counted. */
CUresult fixed_free(uint64_t key);

#endif
