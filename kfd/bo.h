/* SPDX-License-Identifier: MIT */
/* A KFD buffer object: one handle, one address, and the GPUs that map it there. */
#ifndef KFD_BO_H
#define KFD_BO_H

#include <pthread.h>

#include "kfd/device.h"
#include "kfd/nofork.h"
#include "lib/driver/retry.h"

/* What one GPU has of a buffer object. It should be mapped if it is wanted, kept or held. */
struct bo_use {
	unsigned int holds; /* by copies in flight */
	bool wanted;	    /* by whoever has set its access */
	bool kept;	    /* after a copy, if the buffer stays_mapped */
	bool mapped;	    /* as the driver has it, even after a rollback that failed */
};

struct kfd_bo {
	struct kfd_gpu *gpu;	      /* that made the handle */
	const struct kfd_node *owner; /* of device memory, where known */
	uint32_t flags;		      /* KFD_IOC_ALLOC_MEM_FLAGS_* */
	uint64_t handle;
	uint64_t mmap_offset;
	char *addr;
	size_t size;
	bool owns_range;       /* @addr is reserved for it alone, and goes when it does */
	bool stays_mapped;     /* on a GPU that has copied it, until access is taken away there */
	bool lost;	       /* a copy that timed out may yet touch it; never cleared */
	struct nofork nofork;  /* of pages in a range that it owns */
	struct list dedicated; /* among those that berth_kfd_handle() finds */
	struct retry retry;
	struct kfd_bo *next_idle; /* among its GPU's staging buffers */
	/* Once it is exported or imported: the other handles of its dma-buf. See dmabuf.c. */
	struct bo_family *family;
	struct list sibling;
	unsigned int users;
	bool imported;
	pthread_mutex_t lock; /* guards @uses; held across MAP and UNMAP */
	struct bo_use uses[]; /* by GPU index */
};

/*
 * Both put the buffer at @addr or, with NULL, in a range of its own. USERPTR takes the pages at
 * @addr. The @size, @flags and @owner of an import only describe it, and two imports of one
 * dma-buf may give the same object.
 */
int kfd_bo_alloc(struct kfd_gpu *gpu, void *addr, size_t size, uint32_t flags, struct kfd_bo **bo);
int kfd_bo_import(struct kfd_gpu *gpu, int fd, void *addr, size_t size, uint32_t flags,
		  const struct kfd_node *owner, struct kfd_bo **bo);
/* kfd_bo_alloc() for a buffer that Berth, or the driver, may export later. */
int kfd_bo_alloc_exportable(struct kfd_gpu *gpu, void *addr, size_t size, uint32_t flags,
			    struct kfd_bo **bo);
int kfd_bo_export(struct kfd_bo *bo, int *fd);
/* Undoes one allocation or import. The last one unmaps the buffer from every GPU. */
int kfd_bo_free(struct kfd_bo *bo);

/* The bare EXPORT, IMPORT and FREE, for dmabuf.c. */
int kfd_bo_export_handle(const struct kfd_bo *bo, int *fd);
int kfd_bo_import_handle(struct kfd_gpu *gpu, int fd, void *addr, size_t size, uint32_t flags,
			 struct kfd_bo **bo);
int kfd_bo_free_handle(struct kfd_bo *bo);

/* Has the driver settle the dma-buf of a new @bo. -ESTALE, with no text: it is another buffer's. */
int kfd_bo_fix_identity(const struct kfd_bo *bo);
/* Opens a dma-buf in @gpu's render file, through libdrm, which counts a GEM handle's users. */
int kfd_import_gem(const struct kfd_gpu *gpu, int fd, amdgpu_bo_handle *gem);

/* Host memory for Berth's own use, in a range of its own, open to the CPU and to @gpu. */
int kfd_bo_alloc_control(struct kfd_gpu *gpu, size_t size, struct kfd_bo **bo);
int kfd_bo_alloc_staging(struct kfd_gpu *gpu, size_t size, struct kfd_bo **bo);
/* kfd_bo_free() that leaves the last error alone, and a refusal to kfd_bo_retry(). NULL is fine. */
void kfd_bo_discard(struct kfd_bo *bo);
void kfd_bo_retry(void);

/* -EOPNOTSUPP with the reason, unless @gpu, or the CPU, can be given access. */
int kfd_bo_check_access(const struct kfd_bo *bo, const struct kfd_gpu *gpu);
int kfd_bo_check_cpu(const struct kfd_bo *bo);
/* -EIO if it is lost. */
int kfd_bo_check_lost(const struct kfd_bo *bo);

/* In one ioctl, for all of the GPUs among @nodes or none. CPU nodes are skipped. */
int kfd_bo_set_access(struct kfd_bo *bo, const int *nodes, size_t count, enum berth_access access);
int kfd_bo_unmap_all(struct kfd_bo *bo);
/* Lists the nodes that have access, in room for KFD_MAX_GPUS, and returns their count. */
size_t kfd_bo_wanted(struct kfd_bo *bo, int *nodes);
bool kfd_bo_is_mapped(struct kfd_bo *bo, const struct kfd_gpu *gpu);

/* Keeps it mapped on @gpu for a copy, whatever is wanted meanwhile. */
int kfd_bo_hold(struct kfd_bo *bo, const struct kfd_gpu *gpu);
int kfd_bo_unhold(struct kfd_bo *bo, const struct kfd_gpu *gpu);
/* Turns a hold into one that never ends. */
void kfd_bo_lose(struct kfd_bo *bo);

/* Lets berth_kfd_handle() find @bo by its address, and ends that. Ending it twice is harmless. */
void kfd_dedicated_add(struct kfd_bo *bo);
void kfd_dedicated_del(struct kfd_bo *bo);

int kfd_refuse_read_only(int node);

#endif
