/* SPDX-License-Identifier: MIT */
/* Explicit virtual memory: addresses and physical memory, each on its own. Part of <berth.h>. */
#ifndef BERTH_VM_H
#define BERTH_VM_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Physical memory with no address of its own. */
struct berth_buffer;

/* The fields mean what they do in struct berth_pool_opts. */
struct berth_buffer_opts {
	size_t sz;
	int node;
	enum berth_memory memory;
	uint64_t flags; /* BERTH_POOL_* */
	const struct berth_placement *placement;
	enum berth_grain grain;
	uint32_t reserved;
};

/* Sizes, offsets and addresses must be multiples of *@min, and are fastest as ones of *@best. */
BERTH_API int berth_vm_granularity(const struct berth_buffer_opts *opts, size_t *min, size_t *best);

/*
 * Addresses that fault until a buffer is mapped there. A range for a CPU or an
 * amd node takes the buffers of both; one for a cuda or hip node, those of that
 * kind. @align may be 0. @hint may be NULL, and is followed if it is free.
 */
BERTH_API int berth_vm_reserve(int node, size_t size, size_t align, void *hint, void **addr);

/* A whole reservation. -EBUSY while anything is mapped in it. */
BERTH_API int berth_vm_free(void *addr, size_t size);

/* Its contents start undefined, and last until it is both released and unmapped. */
BERTH_API int berth_buffer_create(const struct berth_buffer_opts *opts, size_t size,
				  struct berth_buffer **buffer);

/* Gives up the handle. Mappings of the buffer stay valid. NULL is fine. */
BERTH_API int berth_buffer_release(struct berth_buffer *buffer);

/*
 * Maps @size bytes from @offset in @buffer, with no access for any node. A buffer
 * may be mapped many times. Less than all of it needs BERTH_CAP_VM_PARTIAL.
 */
BERTH_API int berth_vm_map(void *addr, size_t size, struct berth_buffer *buffer, size_t offset);

/*
 * Unmaps every mapping in the range, which may have holes but may not cut one.
 * It first waits for the work queued on CUDA and HIP nodes that have access.
 */
BERTH_API int berth_vm_unmap(void *addr, size_t size);

/*
 * For whole, adjacent mappings, or for an imported block. Other nodes keep what
 * they have, and all CPU nodes are one. It does not wait for queued work.
 */
BERTH_API int berth_vm_set_access(void *addr, size_t size, const int *nodes, size_t count,
				  enum berth_access access);

/* For any reserved byte; BERTH_ACCESS_NONE where nothing is mapped. */
BERTH_API int berth_vm_get_access(const void *addr, int node, enum berth_access *access);

/*
 * A block that is one whole driver buffer, in a pool whose other blocks need not be. It is charged,
 * evicted and restored with its pool. The driver's handle for it can thus be mapped a second time,
 * or outlive the block. @size is a multiple of 2 MiB, or of the pool's granule if that is larger.
 * @flags is 0 or BERTH_POOL_EXPORTABLE, which makes that handle fit for the driver's own export.
 * It needs BERTH_CAP_SPARSE. It neither evicts nor waits: see berth_pool_pin_with_room().
 */
BERTH_API int berth_alloc_dedicated(struct berth_pool *pool, size_t size, uint64_t flags,
				    void **ptr);

/* As berth_free(), but the buffer is released at once, unless it is being saved or restored. */
BERTH_API int berth_free_dedicated(void *ptr);

#ifdef __cplusplus
}
#endif

#endif
