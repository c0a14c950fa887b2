/* SPDX-License-Identifier: MIT */
/*
 * Berth: GPU and NUMA memory that keeps its address.
 *
 * Calls are thread-safe. Unless its comment says otherwise, a call returns 0 or
 * a negative errno, and if it fails changes nothing; berth_last_error() then
 * explains. The library never prints, exits or aborts unless it is asked to. No
 * call is a cancellation point. A handle that has been destroyed gives -EINVAL.
 *
 * A struct that the caller passes begins with @sz, its size as the caller
 * compiled it. Fields are only ever appended, and zero means the default.
 * Unknown flags give -EINVAL; nonzero bytes past the known size give -E2BIG.
 */
#ifndef BERTH_H
#define BERTH_H

#include <stddef.h>
#include <stdint.h>

#define BERTH_VERSION_MAJOR 0
#define BERTH_VERSION_MINOR 3
#define BERTH_VERSION_PATCH 0

#define BERTH_API __attribute__((visibility("default")))

/*
 * Declares a struct with its size set, the given fields filled in and the rest zero:
 *
 *	BERTH_OPTS(berth_pool_opts, opts, .name = "weights", .node = BERTH_CPU(0));
 */
#define BERTH_OPTS(type, name, ...) struct type name = { .sz = sizeof(struct type), __VA_ARGS__ }

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is loaded, as "0.3.0". */
BERTH_API const char *berth_version(void);

/*
 * This thread's last failure: what, which numbers, what to do. "" before the
 * first. A call that succeeds leaves it alone.
 */
BERTH_API const char *berth_last_error(void);

/*
 * Nodes. A node is kind << 24 | index, with kinds from 1, so that a bare
 * number is never mistaken for one.
 */
enum berth_node_kind {
	BERTH_KIND_CPU = 1, /* a NUMA node, by its Linux id */
	BERTH_KIND_AMD,	    /* an AMD GPU, through KFD */
	BERTH_KIND_CUDA,    /* an NVIDIA GPU */
	BERTH_KIND_HIP,	    /* an AMD GPU, through the process's HIP runtime */
};

#define BERTH_NODE(kind, index) ((int)(kind) << 24 | (int)(index))
#define BERTH_NODE_KIND(node) ((node) >> 24)
#define BERTH_NODE_INDEX(node) (0xffffff & (node))

#define BERTH_CPU(n) BERTH_NODE(BERTH_KIND_CPU, n)
#define BERTH_AMD(n) BERTH_NODE(BERTH_KIND_AMD, n)
#define BERTH_CUDA(n) BERTH_NODE(BERTH_KIND_CUDA, n)
#define BERTH_HIP(n) BERTH_NODE(BERTH_KIND_HIP, n)

/* Not cpu0. In an option it asks for the default, and in an answer it is unknown. */
#define BERTH_NODE_NONE 0

/* Room for any node's name and its NUL. */
#define BERTH_NODE_NAME_MAX 16

/* Between "amd0" and BERTH_AMD(0). Neither starts a driver or asks whether the node is there. */
BERTH_API int berth_node_parse(const char *name, int *node);
BERTH_API int berth_node_name(int node, char *buf, size_t size);

/* On a CPU node all three are host memory. */
enum berth_memory {
	BERTH_MEMORY_DEVICE, /* the GPU's own */
	BERTH_MEMORY_HOST,   /* pinned host memory near the GPU */
	BERTH_MEMORY_SHARED, /* moved by the driver between host and GPUs */
};

enum berth_grain {
	BERTH_GRAIN_DEFAULT,	   /* coarse for device memory, else fine */
	BERTH_GRAIN_COARSE,	   /* coherent at kernel boundaries */
	BERTH_GRAIN_FINE,	   /* coherent while kernels run */
	BERTH_GRAIN_EXTENDED_FINE, /* fine, with system-scope atomics */
	BERTH_GRAIN_KERNARG,	   /* fine and uncached host memory, for kernel arguments */
};

enum berth_access {
	BERTH_ACCESS_NONE,
	BERTH_ACCESS_READ,
	BERTH_ACCESS_READ_WRITE,
};

/* Pools. Pools share no backing, so a pool is the unit of budgets and of eviction. */
struct berth_pool;
struct berth_placement;

#define BERTH_POOL_STRICT (1ULL << 0)	  /* fail rather than use another NUMA node or page size */
#define BERTH_POOL_DEDICATED (1ULL << 1)  /* each block is one whole driver buffer */
#define BERTH_POOL_EXPORTABLE (1ULL << 2) /* blocks can be shared by fd; implies DEDICATED */
#define BERTH_POOL_EXECUTABLE (1ULL << 3) /* a GPU may fetch instructions from it */
#define BERTH_POOL_CONTIGUOUS (1ULL << 4) /* each block is one buffer, in one piece if it can be */
#define BERTH_POOL_UNCACHED (1ULL << 5)	  /* GPUs bypass their caches */
#define BERTH_POOL_RDMA (1ULL << 6)	  /* a network card may register it */
#define BERTH_POOL_PACKED (1ULL << 7)	  /* exportable blocks share buffers, which importers see */

struct berth_pool_opts {
	size_t sz;
	const char *name;
	int node; /* BERTH_NODE_NONE: host memory, by the process's memory policy */
	enum berth_memory memory;
	uint64_t flags;	       /* BERTH_POOL_* */
	size_t limit;	       /* most backing to hold; 0: none */
	const char *spill_dir; /* NULL: $BERTH_SPILL_DIR, else /var/tmp */
	const int *peers;      /* further nodes on which every block is resident */
	size_t peer_count;
	const struct berth_placement *placement; /* of host pages; NULL: on or near @node */
	size_t chunk_size; /* largest driver buffer, a multiple of 2 MiB; 0: by pool size */
	enum berth_grain grain;
	uint32_t reserved;
	/*
	 * How long its allocations, loads, restores and pins wait for room, before -ETIMEDOUT.
	 * 0: they give -ENOMEM; -1: no limit. See berth_pool_pin_wait() for the other errors.
	 */
	int wait_ms;
	uint32_t reserved2;
};

/* What a pool's memory can do. A call that needs a missing one gives -EOPNOTSUPP. */
#define BERTH_CAP_CPU_ACCESS (1ULL << 0)   /* the CPU reaches every block as it is */
#define BERTH_CAP_CPU_RESIDENT (1ULL << 1) /* it can be made resident on a CPU node */
#define BERTH_CAP_READ_ONLY (1ULL << 2)	   /* a block can be read-only on one node */
#define BERTH_CAP_EVICT (1ULL << 3)
#define BERTH_CAP_MIGRATE (1ULL << 4)	   /* to another node of its own kind */
#define BERTH_CAP_MIGRATE_HOST (1ULL << 5) /* between host and GPU */
#define BERTH_CAP_EXPORT (1ULL << 6)	   /* only with BERTH_POOL_EXPORTABLE */
#define BERTH_CAP_STREAMS (1ULL << 7)
#define BERTH_CAP_PREFETCH (1ULL << 8)	  /* prefetch and advice */
#define BERTH_CAP_VM (1ULL << 9)	  /* explicit virtual memory of this kind */
#define BERTH_CAP_VM_PARTIAL (1ULL << 10) /* ... with maps of part of a buffer */
#define BERTH_CAP_SPARSE (1ULL << 11)	  /* berth_alloc_sparse() */

/* NULL @opts: host memory that follows the process's memory policy, as malloc() does. */
BERTH_API int berth_pool_create(const struct berth_pool_opts *opts, struct berth_pool **pool);

/*
 * Frees what is left in the pool; NULL is fine. If the driver refuses to take
 * memory back, the pool is left empty but alive, and the call can be repeated.
 */
BERTH_API int berth_pool_destroy(struct berth_pool *pool);

/* Empties all threads' caches, and gives the driver every chunk that holds no block. */
BERTH_API int berth_pool_trim(struct berth_pool *pool);

/* 0: none. -EBUSY if the pool's blocks need more than @limit now. */
BERTH_API int berth_pool_set_limit(struct berth_pool *pool, size_t limit);

/* After -EIO, this tells whether the call is worth repeating. */
enum berth_health {
	BERTH_HEALTH_SOUND,    /* nothing is lost; the call can be repeated */
	BERTH_HEALTH_STRANDED, /* a migration was cut short; repeat that migration */
	BERTH_HEALTH_LOST,     /* a device failed and may still write to it; restart the process */
};

struct berth_pool_info {
	size_t sz;
	const char *name; /* lives as long as the pool */
	int node;
	enum berth_memory memory;
	uint64_t flags; /* BERTH_POOL_* */
	uint64_t caps;	/* BERTH_CAP_* */
	size_t limit;
	size_t alignment; /* of a block, by default */
	size_t granule;	  /* of a dedicated block */
	enum berth_grain grain;
	uint32_t reserved;
	enum berth_health health;
	uint32_t reserved2;
};

BERTH_API int berth_pool_info(struct berth_pool *pool, struct berth_pool_info *info);

struct berth_pool_stats {
	size_t sz;
	uint64_t live_bytes; /* as requested; of a sparse block, as committed */
	uint64_t live_blocks;
	uint64_t peak_live;  /* exact with one thread; else off by at most what threads cache */
	uint64_t held_bytes; /* taken from the driver */
	uint64_t peak_held;
	uint64_t chunks;
	uint64_t chunks_created;
	uint64_t driver_calls; /* that obtain, map or give back memory */
};

BERTH_API int berth_pool_stats(struct berth_pool *pool, struct berth_pool_stats *stats);

/* Checks the pool's records against each other. -EUCLEAN names the first fault. */
BERTH_API int berth_pool_validate(struct berth_pool *pool);

/*
 * Blocks. @align is a power of two, or 0; a block is never aligned to less than
 * 256 on a GPU and 64 on a CPU. Size 0 gives NULL and success. *@ptr is left
 * alone on failure. A new block is resident on its pool's node and peers.
 */
BERTH_API int berth_alloc(struct berth_pool *pool, size_t size, size_t align, void **ptr);

/* @count times @size bytes of zeros. */
BERTH_API int berth_calloc(struct berth_pool *pool, size_t count, size_t size, size_t align,
			   void **ptr);

/*
 * Resizes *@ptr, in place if it can, keeping contents and residency. NULL
 * allocates from @pool and size 0 frees. @pool is the block's own, or NULL.
 */
BERTH_API int berth_realloc(struct berth_pool *pool, size_t size, size_t align, void **ptr);

/* Queued work on the block must have finished. -EINVAL: foreign, interior or freed. NULL is fine. */
BERTH_API int berth_free(void *ptr);

/*
 * A block with addresses and no backing. Its size is rounded up to the step of berth_commit().
 * It needs BERTH_CAP_SPARSE, and cannot be resized, sealed or exported.
 */
BERTH_API int berth_alloc_sparse(struct berth_pool *pool, size_t size, size_t align, void **ptr);

/*
 * Back part of a sparse block with zeros, or give that backing up. @addr and @size are multiples
 * of 2 MiB, or of the pool's granule if that is larger. What is so already stays as it is.
 * Queued work on a part must have finished before it is decommitted.
 */
BERTH_API int berth_commit(void *addr, size_t size);
BERTH_API int berth_decommit(void *addr, size_t size);

struct berth_ptr_info {
	size_t sz;
	void *base;
	size_t size; /* as requested */
	struct berth_pool *pool;
	int node;
	enum berth_memory memory;
};

/* For any byte of a live block, evicted or not; else -ENOENT. Takes no lock. */
BERTH_API int berth_query(const void *ptr, struct berth_ptr_info *info);

/*
 * Lets @nodes use the block at @ptr: all of them, or on failure none. Not
 * counted. BERTH_ACCESS_READ needs a dedicated pool and BERTH_CAP_READ_ONLY.
 */
BERTH_API int berth_make_resident(void *ptr, const int *nodes, size_t count,
				  enum berth_access access);

/*
 * Contents and backing stay. Queued work on the block must have finished. A
 * chunk stays mapped while a neighbour needs it, so access need not fault.
 */
BERTH_API int berth_make_unresident(void *ptr, const int *nodes, size_t count);

/* What @node may rely on for the block that holds @ptr: nothing while that byte is absent. */
BERTH_API int berth_get_residency(const void *ptr, int node, enum berth_access *access);

/*
 * Between any two kinds of memory, Berth's or the program's, resident or not.
 * Both return when done, and are not ordered with streams. The two ranges must
 * not overlap. A failure leaves @dst undefined.
 */
BERTH_API int berth_copy(void *dst, const void *src, size_t size);
BERTH_API int berth_fill(void *dst, int byte, size_t size);

#ifdef __cplusplus
}
#endif

/* The other parts build on the types above. */
#include <berth/placement.h>
#include <berth/topology.h>
#include <berth/evict.h>
#include <berth/seal.h>
#include <berth/group.h>
#include <berth/migrate.h>
#include <berth/vm.h>
#include <berth/share.h>
#include <berth/stream.h>

#endif
