/* SPDX-License-Identifier: MIT */
/* Giving a pool's memory back and getting it again at the same addresses. Part of <berth.h>. */

/* Before the guard, so that the parts of <berth.h> that need this one come after it. */
#include <berth.h>

#ifndef BERTH_EVICT_H
#define BERTH_EVICT_H

#ifdef __cplusplus
extern "C" {
#endif

enum berth_tier {
	BERTH_TIER_AUTO,    /* RAM up to a budget, the rest on disk; disk for host memory */
	BERTH_TIER_HOST,    /* RAM near the pool */
	BERTH_TIER_DISK,    /* an unnamed file in the spill folder */
	BERTH_TIER_DISCARD, /* only the addresses; restore gives zeros */
};

/*
 * Waits for queued work, saves the live blocks and gives the backing to its
 * driver. Until restore they fault, and can be queried and freed. On failure
 * the pool is resident and whole. -EBUSY: it is pinned or has live exports.
 * Bytes that are evicted already stay where they are, unless they are discarded.
 */
BERTH_API int berth_pool_evict(struct berth_pool *pool, enum berth_tier tier);
/*
 * Puts back contents, residency and access rights. On failure the pool is
 * evicted and whole, and the call can be repeated. -EBADMSG: the spill file is
 * damaged. Restoring a resident pool does nothing.
 */
BERTH_API int berth_pool_restore(struct berth_pool *pool);

/* Part of a pool. It is widened or narrowed to chunks, whichever loses nothing. */
struct berth_range {
	void *addr;
	size_t size;
};

/* With BERTH_TIER_DISCARD: blocks that were loaded or stored sleep as under BERTH_TIER_AUTO. */
#define BERTH_REQUEST_SPARE_FILES (1ULL << 0)

struct berth_request {
	size_t sz;
	const struct berth_range *ranges; /* worked on in this order; NULL: the whole pool */
	size_t range_count;
	uint64_t flags;	      /* BERTH_REQUEST_* */
	enum berth_tier tier; /* of evict and save */
	uint32_t reserved;
};

struct berth_job;

/*
 * A NULL @request means the defaults. With a NULL @job these three return when done; else they
 * start a job, which berth_job_wait() must end.
 *
 * Evict takes only the chunks whose live bytes all lie in the ranges. The rest of the pool works,
 * and allocates. Without ranges it is berth_pool_evict().
 */
BERTH_API int berth_evict(struct berth_pool *pool, const struct berth_request *request,
			  struct berth_job **job);
/* If it fails, each chunk is as it was, except those that berth_await() has promised. */
BERTH_API int berth_restore(struct berth_pool *pool, const struct berth_request *request,
			    struct berth_job **job);
/*
 * Changes where the backup is, and never what is present. It moves the backup of evicted bytes
 * to the tier, makes that of sealed bytes ahead, and for other bytes prepares the RAM.
 */
BERTH_API int berth_save(struct berth_pool *pool, const struct berth_request *request,
			 struct berth_job **job);

/*
 * Returns once these bytes of a block are present and usable. It moves them to the front of a
 * running restore or load, or restores just them. On present bytes it takes no lock.
 */
BERTH_API int berth_await(const void *ptr, size_t size);

/* Restores the pool if need be, and refuses eviction and migration until unpinned. Pins nest. */
BERTH_API int berth_pool_pin(struct berth_pool *pool);
/* A pin that waits for a migration, but for no restore. Use berth_await() before each access. */
BERTH_API int berth_pool_pin_lazy(struct berth_pool *pool);
BERTH_API int berth_pool_unpin(struct berth_pool *pool);

#define BERTH_EVICT_KEEP_BACKUP (1ULL << 0) /* keep it, and next time save only what differs */
#define BERTH_EVICT_AUTO (1ULL << 1)	/* evict it when another needs room; use it only pinned */
#define BERTH_EVICT_PARTIAL (1ULL << 2) /* then take only the chunks that the other lacks */
#define BERTH_EVICT_NO_DISCARD (1ULL << 3) /* refuse berth_group_evict() to discard it */

#define BERTH_WANT_SLEEP (1ULL << 0) /* berth_group_evict() asks; nobody waits for room */

/* Why a pinned pool is wanted. */
struct berth_want {
	size_t sz;
	uint64_t flags; /* BERTH_WANT_* */
	uint64_t bytes; /* that the waiter is short of */
	int priority;	/* of the waiter's pool; 0 if it has none */
	uint32_t reserved;
};

/* Callbacks run with the pool resident and no lock held, on the thread that does the work. */
struct berth_evict_opts {
	size_t sz;
	uint64_t flags;		   /* BERTH_EVICT_* */
	int priority;		   /* the lowest is evicted first, then the longest unpinned */
	enum berth_tier auto_tier; /* of automatic evictions */
	int backup_node;	   /* BERTH_NODE_NONE: the NUMA node nearest the pool */
	uint32_t reserved;
	size_t ram_limit; /* most RAM for the backup; 0: by what machine and cgroup have free */
	/* Finishes the caller's work before an eviction or migration. A negative errno refuses it. */
	int (*quiesce)(struct berth_pool *pool, void *data);
	/* The pages are about to change, by eviction or migration: end registrations of them. */
	void (*before_remap)(struct berth_pool *pool, void *data);
	/*
	 * Follows before_remap, once the pool is resident again or the attempt has failed. One call
	 * follows several evictions of ranges.
	 */
	void (*after_remap)(struct berth_pool *pool, void *data);
	void *data;
	/*
	 * Somebody waits for room that this pinned BERTH_EVICT_AUTO pool holds. It comes again about
	 * every 100 ms while the wait lasts. It must return promptly, and may unpin the pool.
	 */
	void (*wanted)(struct berth_pool *pool, const struct berth_want *want, void *data);
	/*
	 * For a layer that maps a device's buffers a second time: one has come to @addr, or is about to
	 * leave it. Unlike the others, these run with the pool locked, and must not call Berth. A negative
	 * errno keeps the buffer, as a driver's refusal does.
	 */
	void (*buffer_mapped)(struct berth_pool *pool, void *addr, void *data);
	int (*buffer_unmapping)(struct berth_pool *pool, void *addr, void *data);
};

/* Replaces all of them; NULL gives the defaults. Waits for an eviction or restore to end. */
BERTH_API int berth_pool_set_evict_opts(struct berth_pool *pool,
					const struct berth_evict_opts *opts);
/* Gives them as they are, so that one can be changed and the others kept. */
BERTH_API int berth_pool_get_evict_opts(struct berth_pool *pool, struct berth_evict_opts *opts);

enum berth_evict_state {
	BERTH_STATE_RESIDENT, /* every committed byte is present */
	BERTH_STATE_EVICTING,
	BERTH_STATE_EVICTED,
	BERTH_STATE_RESTORING,
	BERTH_STATE_PARTIAL, /* some bytes are present, and some evicted */
};

/* How a spill file was written or read. A flag is missing where the system refused it. */
#define BERTH_IO_URING (1ULL << 0)	/* else pread() and pwrite(), as under 256 KiB */
#define BERTH_IO_DIRECT (1ULL << 1)	/* else through the page cache, which is then dropped */
#define BERTH_IO_TMPFILE (1ULL << 2)	/* else the file was named, and unlinked at once */
#define BERTH_IO_REGISTERED (1ULL << 3) /* the staging buffers were registered with the ring */
#define BERTH_IO_IN_RAM (1ULL << 4)	/* the spill file lives in RAM, as on tmpfs */

struct berth_evict_info {
	size_t sz;
	enum berth_evict_state state;
	int backup_node;     /* of the last backup in RAM, or 0 */
	uint64_t pins;	     /* berth_pool_pin() */
	uint64_t generation; /* grows whenever the blocks lose or change their pages */
	uint64_t evictions;
	/* The backup as it is now, or as it is kept. */
	uint64_t ram_bytes;
	uint64_t pinned_bytes; /* the part of @ram_bytes that a GPU driver has registered */
	uint64_t disk_bytes;
	/* Of the last eviction. */
	uint64_t discarded_bytes; /* live bytes whose contents were lost */
	uint64_t returned_bytes;  /* backing that the driver took back */
	/* Of the last write or read of a spill file. */
	uint64_t io; /* BERTH_IO_* */
	uint64_t staging_bytes;
	/* Of the pool's chunks, now. */
	uint64_t present_bytes;
	uint64_t absent_bytes;
	uint64_t sealed_bytes; /* of its blocks */
	uint64_t file_bytes;   /* whose backup is the caller's own file */
	/* Over the pool's life. */
	uint64_t copied_bytes;	/* out of the pool, into a backup */
	uint64_t written_bytes; /* to spill files */
	uint64_t restores;
	uint64_t evict_ns; /* spent in evictions, after their callbacks */
	uint64_t restore_ns;
};

BERTH_API int berth_pool_evict_info(struct berth_pool *pool, struct berth_evict_info *info);

/*
 * The most that this process's pools may hold of a node's device or host
 * memory; 0: no limit. Backups in RAM count on their NUMA node. What is held
 * already stays.
 */
BERTH_API int berth_node_set_limit(int node, enum berth_memory memory, size_t limit);

struct berth_usage_info {
	size_t sz;
	size_t limit;
	uint64_t held_bytes;
	uint64_t peak_held;
	uint64_t backup_bytes; /* the part of @held_bytes that is backups */
	uint64_t buffer_bytes; /* of berth_buffer_create(); no limit or other field counts them */
	/* Of the process's whole group, if it is in one. */
	uint64_t evictable_bytes; /* held by pools with BERTH_EVICT_AUTO, pinned or not */
	uint64_t group_limit;	  /* 0: none */
};

BERTH_API int berth_node_usage(int node, enum berth_memory memory, struct berth_usage_info *info);

/* Evict and restore on a thread of their own. Those of one pool run in the order of the calls. */
BERTH_API int berth_pool_evict_start(struct berth_pool *pool, enum berth_tier tier,
				     struct berth_job **job);
BERTH_API int berth_pool_restore_start(struct berth_pool *pool, struct berth_job **job);
/* Returns a descriptor that is readable once the job has ended. berth_job_wait() closes it. */
BERTH_API int berth_job_fd(struct berth_job *job);
/* In bytes. @total is 0 until it is known. */
BERTH_API int berth_job_progress(struct berth_job *job, uint64_t *done, uint64_t *total);
/* Asks it to stop. It then ends with -ECANCELED and the pool as it was, unless it is too late. */
BERTH_API int berth_job_cancel(struct berth_job *job);
/* Waits, frees the job, and gives its result and its berth_last_error(). Once for every job. */
BERTH_API int berth_job_wait(struct berth_job *job);

#ifdef __cplusplus
}
#endif

#endif
