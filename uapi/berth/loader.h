/* SPDX-License-Identifier: MIT */
/* What a code-object loader needs from memory: ISA names, segments, images and samplers. */
#ifndef BERTH_LOADER_H
#define BERTH_LOADER_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

enum berth_isa_feature {
	BERTH_ISA_ABSENT, /* the processor does not have it */
	BERTH_ISA_ANY,	  /* the code runs with it on or off */
	BERTH_ISA_OFF,
	BERTH_ISA_ON,
};

#define BERTH_ISA_GENERIC (1ULL << 0) /* it stands for a family of processors */

struct berth_isa {
	size_t sz;
	char processor[32]; /* "gfx90a", "gfx11-generic" */
	uint64_t flags;	    /* BERTH_ISA_GENERIC */
	enum berth_isa_feature sramecc;
	enum berth_isa_feature xnack;
};

/* From a name such as "amdgcn-amd-amdhsa--gfx90a:xnack-". Starts no driver. */
BERTH_API int berth_isa_parse(const char *name, struct berth_isa *isa);
/* 0 if @node, as this process has it set up, runs code built for @isa; else -ENOEXEC. */
BERTH_API int berth_isa_supported(const struct berth_isa *isa, int node);

/*
 * A loader holds the segments of one node. The runtime that embeds it owns the
 * compute queues and the image library, so it supplies the operations that
 * need them. Each returns 0 or a negative errno, and runs with no lock held.
 */
struct berth_loader;
struct berth_segment;

#define BERTH_LOADER_HOST_CODE (1ULL << 0) /* keep code in host memory, for a debugger */

struct berth_loader_opts {
	size_t sz;
	int node;
	uint32_t reserved;
	uint64_t flags; /* BERTH_LOADER_* */
	void *data;	/* the first argument of each operation */
	/* Empties @node's instruction and scalar caches of this range. Code on a GPU needs it. */
	int (*invalidate_code)(void *data, int node, const void *addr, size_t size);
	/* Both of a pair, or neither. The descriptors and handles are the runtime's own. */
	int (*image_create)(void *data, int node, const void *descriptor, const void *pixels,
			    unsigned int permission, uint64_t *image);
	int (*image_destroy)(void *data, int node, uint64_t image);
	int (*sampler_create)(void *data, int node, const void *descriptor, uint64_t *sampler);
	int (*sampler_destroy)(void *data, int node, uint64_t sampler);
};

BERTH_API int berth_loader_create(const struct berth_loader_opts *opts,
				  struct berth_loader **loader);
/* Frees the segments that are left. NULL is fine. */
BERTH_API int berth_loader_destroy(struct berth_loader *loader);

enum berth_segment_kind {
	BERTH_SEGMENT_GLOBAL_PROGRAM, /* host memory, resident on every GPU of the node's kind */
	BERTH_SEGMENT_GLOBAL_AGENT,   /* these three: device memory under HSA's base profile, */
	BERTH_SEGMENT_READONLY_AGENT, /* and host memory under the full one or on a CPU node */
	BERTH_SEGMENT_CODE_AGENT,
};

#define BERTH_SEGMENT_ZERO (1ULL << 0) /* bytes that no copy covers are zero */

BERTH_API int berth_segment_alloc(struct berth_loader *loader, enum berth_segment_kind kind,
				  size_t size, size_t align, uint64_t flags,
				  struct berth_segment **segment);
/* From host memory. -EINVAL: out of bounds; -EPERM: frozen. */
BERTH_API int berth_segment_copy(struct berth_segment *segment, size_t offset, const void *src,
				 size_t size);
/* Where the node finds byte @offset, which may equal the size. Known before the freeze. */
BERTH_API int berth_segment_address(const struct berth_segment *segment, size_t offset,
				    void **addr);
/* Where the CPU finds it. For device memory this is the staged copy, kept until the free. */
BERTH_API int berth_segment_host_address(const struct berth_segment *segment, size_t offset,
					 void **addr);
/* Makes the contents usable by the node and ends copying. After a failure, try again. */
BERTH_API int berth_segment_freeze(struct berth_segment *segment);
/* The node must have finished with it. NULL is fine. */
BERTH_API int berth_segment_free(struct berth_segment *segment);

/* These call the runtime's operations. Without them: -EOPNOTSUPP. */
BERTH_API int berth_image_create(struct berth_loader *loader, const void *descriptor,
				 const void *pixels, unsigned int permission, uint64_t *image);
BERTH_API int berth_image_destroy(struct berth_loader *loader, uint64_t image);
BERTH_API int berth_sampler_create(struct berth_loader *loader, const void *descriptor,
				   uint64_t *sampler);
BERTH_API int berth_sampler_destroy(struct berth_loader *loader, uint64_t sampler);

#ifdef __cplusplus
}
#endif

#endif
