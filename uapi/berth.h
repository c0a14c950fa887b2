/* SPDX-License-Identifier: MIT */
/*
 * Berth: GPU and NUMA memory that keeps its address.
 *
 * Calls return 0 or a negative errno and are thread-safe. A failed call
 * changes nothing unless its comment says so, and berth_last_error() explains
 * it. The library never prints, exits or aborts.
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
#define BERTH_VERSION_MINOR 1
#define BERTH_VERSION_PATCH 0

#define BERTH_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The version of the library that is loaded, as "0.1.0". */
BERTH_API const char *berth_version(void);

/*
 * This thread's last failure: what, which numbers, what to do. "" before the
 * first. The text stays until the thread's next call into the library.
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
#define BERTH_POOL_EXPORTABLE (1ULL << 2) /* blocks can be shared by file descriptor */
#define BERTH_POOL_EXECUTABLE (1ULL << 3) /* a GPU may fetch instructions from it */
#define BERTH_POOL_CONTIGUOUS (1ULL << 4) /* each block is physically contiguous */
#define BERTH_POOL_UNCACHED (1ULL << 5)	  /* GPUs bypass their caches */
#define BERTH_POOL_RDMA (1ULL << 6)	  /* a network card may register it */

struct berth_pool_opts {
	size_t sz;
	const char *name;
	int node; /* 0: the nearest NUMA node with memory */
	enum berth_memory memory;
	uint64_t flags;	       /* BERTH_POOL_* */
	size_t limit;	       /* most backing to hold; 0: none */
	const char *spill_dir; /* NULL: $BERTH_SPILL_DIR, else /var/tmp */
	const int *peers;      /* further nodes on which every block is resident */
	size_t peer_count;
	const struct berth_placement *placement; /* of host pages; NULL: on or near @node */
	size_t chunk_size; /* largest driver buffer, a multiple of 2 MiB; 0: 16 MiB */
	enum berth_grain grain;
	uint32_t reserved;
};

/* What a pool's memory can do. A call that needs a missing one gives -EOPNOTSUPP. */
#define BERTH_CAP_CPU_ACCESS (1ULL << 0)   /* the CPU reaches every block as it is */
#define BERTH_CAP_CPU_RESIDENT (1ULL << 1) /* it can be made resident on a CPU node */
#define BERTH_CAP_READ_ONLY (1ULL << 2)	   /* a block can be read-only on one node */
#define BERTH_CAP_EVICT (1ULL << 3)
#define BERTH_CAP_MIGRATE (1ULL << 4)	   /* to another node of its own kind */
#define BERTH_CAP_MIGRATE_HOST (1ULL << 5) /* between host and GPU */
#define BERTH_CAP_EXPORT (1ULL << 6)
#define BERTH_CAP_STREAMS (1ULL << 7)
#define BERTH_CAP_PREFETCH (1ULL << 8)	  /* prefetch and advice */
#define BERTH_CAP_VM (1ULL << 9)	  /* explicit virtual memory of this kind */
#define BERTH_CAP_VM_PARTIAL (1ULL << 10) /* ... with maps of part of a buffer */

/* The umbrella's other parts build on the types above. */
#ifdef __cplusplus
}
#endif

#include <berth/placement.h>
#include <berth/topology.h>
#include <berth/evict.h>
#include <berth/migrate.h>
#include <berth/vm.h>
#include <berth/share.h>
#include <berth/stream.h>

#endif
