/* SPDX-License-Identifier: MIT */
/*
 * The one table through which lib/ reaches a driver. Back ends know nothing of
 * pools, and lib/ never asks which vendor it serves.
 *
 * Every operation returns 0, or a negative errno with the last error set and
 * nothing changed, so that it can be tried again. All may be called from any
 * thread. Calls that change one mapping never overlap each other, but a copy
 * may overlap a set_access() for other nodes. An operation that a driver lacks
 * is NULL. In the child of a fork(), a GPU back end that the parent had
 * started gives -ENODEV.
 */
#ifndef LIB_DRIVER_BACKEND_H
#define LIB_DRIVER_BACKEND_H

#include <berth.h>

#include "lib/base/compiler.h"
#include "lib/driver/kinds.h"

/* Ranges of addresses are handed out, and chunks mapped, in steps of this. */
#define CHUNK_STEP (2 * MiB)

struct backend;
struct placement; /* numa/numa.h */

/* A kind of memory. */
struct memory_spec {
	int node;
	enum berth_memory memory;
	enum berth_grain grain;
	uint64_t flags; /* BERTH_POOL_* */
	/* Of its host pages. Never NULL, unless it is a GPU's device memory. */
	struct placement *placement;
};

/* How to obtain a kind of memory, and what it can do. */
struct memory_traits {
	/*
	 * Who creates its buffers. A GPU back end names the host back end to
	 * say: take host pages, and give my nodes access by register_host().
	 */
	const struct backend *backend;
	size_t granule;	     /* buffer sizes and addresses are multiples of this */
	size_t best_granule; /* and best of this */
	uint64_t caps;	     /* BERTH_CAP_* */
	bool zeroed;	     /* a new buffer reads as zeros */
	bool whole_blocks;   /* a block must lie inside one buffer */
	bool counts_as_host; /* for budgets */
	int passing_error;   /* which made it host pages this time, with the last error set; or 0 */
};

/* Physical memory. A back end embeds this in a struct of its own. */
struct buffer {
	const struct backend *backend;
	int node;
	enum berth_memory memory;
	size_t size;
	struct refusal *refusal; /* lib/'s */
};

/* Part of a buffer at an address. lib/ fills in all but @priv. */
struct mapping {
	struct buffer *buffer;
	void *addr;
	size_t offset;
	size_t size;
	void *priv; /* the back end's, from map() to unmap() */
};

/* Host pages made known to a GPU driver. A back end embeds this too. */
struct registration {
	const struct backend *backend;
	void *addr;
	size_t size;
	void *device_addr; /* what its GPUs use for @addr */
};

/* One end of a copy. It lies inside one mapping or registration, or is plain host memory. */
struct span {
	void *addr;
	struct mapping *mapping;	   /* only if it is the copying back end's own */
	struct registration *registration; /* likewise */
};

struct transfer {
	struct span dst, src;
	size_t size;
};

/* register_host() flags. */
#define REGISTER_SAME_ADDRESS (1U << 0) /* device_addr must equal addr, else -EOPNOTSUPP */

struct backend {
	const char *name;
	/*
	 * Its registrations do not lock their pages, and the driver stops the process's queues
	 * whenever the kernel moves one. So lib/ keeps little memory registered while it is idle.
	 */
	bool registrations_stall;

	/* Starts the driver if need be, and checks that @node is there. Cheap after the first. */
	int (*open)(int node);
	/*
	 * Adds its nodes, regions and links (lib/driver/topology.h). The host back end
	 * goes first. @root is a captured tree or NULL. No driver is no error.
	 */
	int (*scan)(struct berth_topology *topology, const char *root);
	/* The NUMA id nearest an open GPU, or -1. */
	int (*near)(int node);
	/* What the driver would give now, as an estimate. */
	int (*available)(int node, uint64_t *free_bytes, uint64_t *total_bytes);
	/*
	 * Checks @spec and fills in the zeroed @traits. It is also asked about
	 * a CPU node, when memory in ranges that it reserved migrates there.
	 */
	int (*describe)(const struct memory_spec *spec, struct memory_traits *traits);

	/*
	 * Addresses that fault. NULL: the driver maps into ordinary PROT_NONE
	 * ranges (lib/base/addresses.h), and so can follow any other such driver at
	 * an address. With whole_blocks, each range gets one buffer of its
	 * size, so a driver that picks its own addresses may allocate here.
	 */
	int (*reserve)(const struct memory_spec *spec, size_t size, size_t align, void *hint,
		       void **addr);
	int (*unreserve)(const struct memory_spec *spec, void *addr, size_t size);

	/*
	 * With @addr, a chunk: it is only ever mapped whole and there, and its
	 * contents are undefined after unmap(). Another buffer may still be
	 * mapped at @addr, so create() leaves the range alone. With NULL, a
	 * free buffer: it is mapped any number of times and keeps its contents.
	 * @spec need not outlive the call.
	 */
	int (*create)(const struct memory_spec *spec, void *addr, size_t size,
		      struct buffer **buffer);
	/* The buffer is not mapped. */
	int (*release)(struct buffer *buffer);
	/* No node gets access, except that the CPU has it to a chunk with BERTH_CAP_CPU_ACCESS. */
	int (*map)(struct mapping *mapping);
	/* Ends all access. The range stays reserved throughout, and faults. */
	int (*unmap)(struct mapping *mapping);
	/*
	 * For all of @nodes or none. They are open, distinct, and its own or
	 * CPU nodes. Not counted; giving a node what it has is no error. For
	 * device memory, lib/ passes one CPU node to stand for them all.
	 */
	int (*set_access)(struct mapping *mapping, const int *nodes, size_t count,
			  enum berth_access access);
	/* Moves a chunk to @spec with its contents and in place, or says -EXDEV: "copy it". */
	int (*move)(struct mapping *mapping, const struct memory_spec *spec);

	/*
	 * Both return when done, and work whatever access the nodes have. At
	 * least one end of each transfer is a mapping of this back end.
	 */
	int (*copy)(const struct transfer *transfers, size_t count);
	int (*fill)(const struct span *dst, uint8_t byte, size_t size);
	/* Waits for all work on @node. NULL: the queues are the caller's. -EBUSY: capturing. */
	int (*drain)(int node);
	/* Gives back idle queues and staging memory. */
	void (*trim)(void);

	/* The fd is the caller's in both, and close-on-exec. An import is a free buffer. */
	int (*export_fd)(struct buffer *buffer, int *fd);
	int (*import_fd)(int node, int fd, size_t size, struct buffer **buffer);

	/*
	 * Whole pages of writable host memory, overlapping none of its other
	 * registrations. @spec gives a node of its own, the grain and flags.
	 * No node has access at first. -E2BIG: try smaller pieces.
	 */
	int (*register_host)(const struct memory_spec *spec, void *addr, size_t size,
			     unsigned int flags, struct registration **registration);
	/* As set_access(), for nodes of its own. */
	int (*register_access)(struct registration *registration, const int *nodes, size_t count,
			       enum berth_access access);
	/* Ends all access. */
	int (*unregister_host)(struct registration *registration);

	/* Of whole pages in a chunk of BERTH_MEMORY_SHARED. @node is its own or a CPU node. */
	int (*prefetch)(struct mapping *mapping, void *addr, size_t size, int node);
	int (*advise)(struct mapping *mapping, void *addr, size_t size, enum berth_advice advice,
		      int node);

	/*
	 * @id tells @stream from every other, live or destroyed, and per-thread
	 * streams apart; 0 if the driver cannot. Safe during graph capture.
	 */
	int (*stream_info)(int node, void *stream, uint64_t *id, bool *capturing);
	/* A fence behind the work now queued on @stream, which is not capturing. */
	int (*stream_fence)(int node, void *stream, struct berth_fence *fence);
	/* Puts later work on @stream, which is not capturing, behind a stream_fence(). */
	int (*stream_wait)(int node, void *stream, const struct berth_fence *fence);
};

/*
 * Makes @table the back end of a kind of node. Back ends name themselves to lib/,
 * and not the other way round, so a build may leave any of them out.
 */
#define REGISTER_BACKEND(kind, table)                                        \
	__attribute__((constructor(101))) static void register_##table(void) \
	{                                                                    \
		backend_register(kind, &table);                              \
	}                                                                    \
	struct backend

void backend_register(enum berth_node_kind kind, const struct backend *backend);

/* The back end of an enum berth_node_kind, or NULL if this build has none. */
const struct backend *backend_of_kind(int kind);

static inline const struct backend *backend_of_node(int node)
{
	return backend_of_kind(BERTH_NODE_KIND(node));
}

/* Whether the buffers of @backend are ordinary host pages, which a GPU driver can register. */
static inline bool backend_is_host(const struct backend *backend)
{
	return backend == backend_of_kind(BERTH_KIND_CPU);
}

/* Has every back end give back its idle queues and staging memory. */
void backends_trim(void);

/* Reserving for @backend: by its own operations, or as above if it has none. */
int backend_reserve(const struct backend *backend, const struct memory_spec *spec, size_t size,
		    size_t align, void *hint, void **addr);
int backend_unreserve(const struct backend *backend, const struct memory_spec *spec, void *addr,
		      size_t size);

#endif
