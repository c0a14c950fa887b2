/* SPDX-License-Identifier: MIT */
/*
 * The parts of kfd_backend. A buffer is one of three kinds:
 *
 *   chunk.c  a pool's chunk of VRAM or GTT, which ALLOC and MAP put at its one address
 *   view.c   a free buffer or an import, mapped anywhere by GEM_VA or a second handle
 *   svm.c    a chunk of ordinary pages that the driver moves to and from GPUs
 *
 * Other host memory comes from the host back end and is registered (userptr.c).
 */
#ifndef KFD_KFD_H
#define KFD_KFD_H

#include "kfd/bo.h"
#include "lib/driver/backend.h"

extern const struct backend kfd_backend;

/* As in struct backend, with the process checked. */
struct buffer_ops {
	int (*map)(struct mapping *mapping);
	int (*unmap)(struct mapping *mapping);
	int (*set_access)(struct mapping *mapping, const int *nodes, size_t count,
			  enum berth_access access);
	int (*freeze)(struct mapping *mapping, bool frozen); /* only a chunk has it */
	int (*release)(struct buffer *buffer);
};

struct kfd_buffer {
	struct buffer base;
	const struct buffer_ops *ops;
	struct kfd_bo *bo; /* NULL for SVM. Copies use its address, not a mapping's. */
	bool host_mapped;  /* the CPU can use any mapping of it */
};

struct kfd_registration {
	struct registration base;
	struct kfd_bo *bo;
	struct nofork nofork;
};

static inline struct kfd_buffer *to_kfd_buffer(const struct buffer *buffer)
{
	return container_of(buffer, struct kfd_buffer, base);
}

static inline struct kfd_registration *to_kfd_registration(const struct registration *registration)
{
	return container_of(registration, struct kfd_registration, base);
}

static inline struct buffer kfd_buffer_base(int node, enum berth_memory memory, size_t size)
{
	return (struct buffer){
		.backend = &kfd_backend, .node = node, .memory = memory, .size = size
	};
}

int kfd_describe(const struct memory_spec *spec, struct memory_traits *traits);
/* ALLOC's flags for @spec as a buffer of the driver's own, and as registered pages. */
uint32_t kfd_alloc_flags(const struct memory_spec *spec);
uint32_t kfd_userptr_flags(const struct memory_spec *spec);

int kfd_chunk_create(const struct memory_spec *spec, void *addr, size_t size,
		     struct buffer **buffer);

int kfd_view_create(const struct memory_spec *spec, size_t size, struct buffer **buffer);
int kfd_view_import(int node, int fd, size_t size, struct buffer **buffer);

int kfd_svm_check(const struct kfd_gpu *gpu);
int kfd_svm_create(const struct memory_spec *spec, size_t size, struct buffer **buffer);
int kfd_svm_adopt(struct mapping *mapping);
int kfd_svm_move(struct mapping *mapping, const struct memory_spec *spec);
int kfd_svm_prefetch(struct mapping *mapping, void *addr, size_t size, int node);
int kfd_svm_advise(struct mapping *mapping, void *addr, size_t size, enum berth_advice advice,
		   int node);

int kfd_userptr_register(const struct memory_spec *spec, void *addr, size_t size,
			 unsigned int flags, struct registration **registration);
int kfd_userptr_access(struct registration *registration, const int *nodes, size_t count,
		       enum berth_access access);
int kfd_userptr_unregister(struct registration *registration);

int kfd_copy(const struct transfer *transfers, size_t count);
int kfd_fill(const struct span *dst, uint8_t byte, size_t size);

int kfd_scan(struct topology *topology, const char *root);

#endif
