/* SPDX-License-Identifier: MIT */
/*
 * The one table through which lib/ reaches a driver. Back ends know nothing of
 * pools, and lib/ never asks which vendor it serves.
 *
 * Every operation returns 0, or a negative errno with the last error set and
 * nothing changed, so that it can be tried again. All may be called from any
 * thread. Calls that change one mapping never overlap each other, but a copy
 * may overlap a set_access() for other nodes. In the child of a fork(), a GPU
 * back end that the parent had started gives -ENODEV.
 *
 * Every back end has open, describe, create, release, map, unmap, set_access,
 * copy and fill. The other operations may be NULL, on these terms:
 *
 *	scan, near, available, move,	each by itself
 *	identify, drain, trim, import_fd,
 *	freeze, adopt
 *	reserve, unreserve		both or neither
 *	start_fingerprints, fingerprint	both or neither
 *	export_fd			if describe() never gives BERTH_CAP_EXPORT
 *	prefetch, advise		if it never gives BERTH_CAP_PREFETCH
 *	the three stream_*		together, if it never gives BERTH_CAP_STREAMS
 *	register_host, register_access,	together, if it never names the host back end
 *	unregister_host			in struct memory_traits
 *
 * examples/backend is a small back end to start from.
 */
#ifndef LIB_DRIVER_BACKEND_H
#define LIB_DRIVER_BACKEND_H

#include <berth.h>

#include "lib/base/compiler.h"
#include "lib/base/registry.h"
#include "lib/driver/kinds.h"

/* Ranges of addresses are handed out, and chunks mapped, in steps of this. */
#define CHUNK_STEP (2 * MiB)

struct backend;
struct placement; /* numa/numa.h */
struct topology;  /* lib/driver/topology.h */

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
	size_t best_granule; /* multiples of this are fastest */
	uint64_t caps;	     /* BERTH_CAP_* */
	bool zeroed;	     /* a new buffer reads as zeros */
	bool whole_blocks;   /* a block must lie inside one buffer */
	bool counts_as_host; /* it is charged to the host's budget */
	/*
	 * Usually 0. If a transient failure made describe() fall back to host pages, this is its
	 * errno, and the last error is set. A caller that cannot use host pages returns it.
	 */
	int passing_error;
};

/* Physical memory. A back end embeds this in a struct of its own. */
struct buffer {
	const struct backend *backend;
	int node;
	enum berth_memory memory;
	size_t size;
	struct refusal *refusal; /* Private to lib/, which retries a refused release(). */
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
	struct mapping *mapping;	   /* NULL unless the copying back end made it */
	struct registration *registration; /* likewise */
};

struct transfer {
	struct span dst, src;
	size_t size;
};

/* A chunk is fingerprinted in cells of this size, counted from its start. */
#define FINGERPRINT_CELL (64 * KiB)

/* A hash of one cell under a random key. Two can be compared if one node of one process took both. */
struct fingerprint {
	uint64_t sums[2];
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

	/* Starts the driver if need be, and checks that @node is there. Later calls must be cheap. */
	int (*open)(int node);
	/*
	 * Adds its nodes, regions and links (lib/driver/topology.h). The host back end
	 * goes first. @root is a captured tree or NULL. No driver is no error.
	 */
	int (*scan)(struct topology *topology, const char *root);
	/* The NUMA id nearest an open GPU, or -1. */
	int (*near)(int node);
	/*
	 * Names the GPU behind an open node, alike in every process and back end. It takes no lock.
	 * NULL: the node's own name does that.
	 */
	int (*identify)(int node, char *name, size_t size);
	/* Estimates how much memory the driver would give now. */
	int (*available)(int node, uint64_t *free_bytes, uint64_t *total_bytes);
	/*
	 * Checks @spec and fills in the zeroed @traits. It is also asked about
	 * a CPU node, when memory in ranges that it reserved migrates there.
	 */
	int (*describe)(const struct memory_spec *spec, struct memory_traits *traits);

	/*
	 * Reserves addresses that fault. NULL: the driver maps into ordinary PROT_NONE
	 * ranges (lib/base/addresses.h), so memory can migrate in place between it and
	 * any other such driver. With whole_blocks, each range gets one buffer of its
	 * size, so a driver that picks its own addresses may allocate here.
	 */
	int (*reserve)(const struct memory_spec *spec, size_t size, size_t align, void *hint,
		       void **addr);
	int (*unreserve)(const struct memory_spec *spec, void *addr, size_t size);

	/*
	 * With @addr, the buffer is a chunk: it is only ever mapped whole and there, and its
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
	/*
	 * As map(), for a BERTH_MEMORY_SHARED chunk of ordinary pages that lib/ has filled elsewhere
	 * and moved into place. A failure drops the pages. NULL: such memory is filled in place.
	 */
	int (*adopt)(struct mapping *mapping);
	/* Ends all access. The range stays reserved throughout, and faults. */
	int (*unmap)(struct mapping *mapping);
	/*
	 * Sets the access of all of @nodes or of none. They are open, distinct, and the
	 * back end's own or CPU nodes. Calls are not counted, and giving a node what it has is no error. For
	 * device memory, lib/ passes one CPU node to stand for them all.
	 */
	int (*set_access)(struct mapping *mapping, const int *nodes, size_t count,
			  enum berth_access access);
	/*
	 * Makes the CPU's stores to a chunk of device memory fault, or lets them through again.
	 * Its reads and the GPUs' access stay as they are. An unmap() ends it. NULL: the CPU never
	 * reaches device memory.
	 */
	int (*freeze)(struct mapping *mapping, bool frozen);
	/* Moves a chunk to @spec with its contents and in place, or says -EXDEV: "copy it". */
	int (*move)(struct mapping *mapping, const struct memory_spec *spec);
	/*
	 * Gives the system the whole pages among these unused bytes of a chunk, unless its kind
	 * of memory promises to keep them. They stay usable, with undefined contents.
	 */
	void (*purge)(struct mapping *mapping, void *addr, size_t size);

	/*
	 * Both return when done, and work whatever access the nodes have. At
	 * least one end of each transfer is a mapping of this back end.
	 */
	int (*copy)(const struct transfer *transfers, size_t count);
	int (*fill)(const struct span *dst, uint8_t byte, size_t size);
	/* Waits for all work on @node. NULL: the queues are the caller's. -EBUSY: capturing. */
	int (*drain)(int node);
	/*
	 * Makes all that fingerprint() needs on @node, and checks the first time that it gives the
	 * right answers. Later calls must be cheap. After a failure, lib/ compares bytes instead.
	 */
	int (*start_fingerprints)(int node);
	/*
	 * Fills in one of @cells for each FINGERPRINT_CELL of a chunk of device memory, and returns
	 * when done. The bytes do not leave the GPU, and no device memory is allocated.
	 */
	int (*fingerprint)(struct mapping *mapping, struct fingerprint *cells);
	/* Gives back idle queues and staging memory. */
	void (*trim)(void);

	/* The fd is the caller's in both, and close-on-exec. An import is a free buffer. */
	int (*export_fd)(struct buffer *buffer, int *fd);
	int (*import_fd)(int node, int fd, size_t size, struct buffer **buffer);

	/*
	 * Takes whole pages of writable host memory that overlap none of its other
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

	/* Both take whole pages of a BERTH_MEMORY_SHARED chunk, and its own or a CPU node. */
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

struct backend_entry {
	enum berth_node_kind kind;
	const struct backend *backend;
};

/*
 * Makes @table the back end of a kind of node. Back ends name themselves to lib/,
 * and not the other way round, so a build may leave any of them out.
 */
#define REGISTER_BACKEND(kind, table)                                       \
	static const struct backend_entry table##_entry = { kind, &table }; \
	REGISTRY_ADD(backends, table##_entry)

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
