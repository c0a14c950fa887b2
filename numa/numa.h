/* SPDX-License-Identifier: MIT */
/*
 * Host pages and their placement: all that the rest of the library may use of numa/.
 *
 * A struct placement is a checked and resolved struct berth_placement. It is
 * reference-counted, and does not change once it is made.
 */
#ifndef NUMA_NUMA_H
#define NUMA_NUMA_H

#include "lib/driver/backend.h"

extern const struct backend host_backend;

/* The allowed NUMA node with memory that is nearest the calling thread, as BERTH_CPU(n). */
int host_local_node(int *node);
/* The same, but nearest @node, which is opened to find its place. */
int host_near_node(int node, int *numa_node);

/*
 * Resolves the caller's @asked, which may be NULL, for memory on or near the
 * open @node. With a @node of 0 and no policy, the memory follows the calling
 * thread's own policy. Of @flags it heeds BERTH_POOL_STRICT.
 */
int placement_create(const struct berth_placement *asked, int node, uint64_t flags,
		     struct placement **placement);
/* The pages and flags of @old, which may be NULL, on or near @node. For migration. */
int placement_move(const struct placement *old, int node, uint64_t flags,
		   struct placement **placement);
struct placement *placement_get(struct placement *placement);
void placement_put(struct placement *placement); /* NULL is fine */

/* The first NUMA node that @placement names, as BERTH_CPU(n). */
int placement_node(const struct placement *placement);
/* The size of the explicit huge pages that @placement asks for, or 0. It may be NULL. */
size_t placement_huge_size(const struct placement *placement);
/* The size of this kernel's transparent huge pages, whether or not @placement has any. */
size_t placement_transparent_size(const struct placement *placement);
/* Whether @placement only names one node, so that a driver could do the placing. */
bool placement_is_plain(const struct placement *placement);
/*
 * Interleaved pages get their node by their address, and a huge page must be aligned. So pages
 * that are filled elsewhere must lie a multiple of this away. 0: any chunk's alignment will do.
 */
size_t placement_period(const struct placement *placement);

/* What it takes to fill new memory. */
struct page_need {
	size_t unit; /* The most that touching one byte faults in. 0: mapping it faults all in. */
	bool locked; /* By the placement or by mlockall(), so swap is no room for it. */
};

/* For the @size bytes that will be mapped with @placement at the reserved @addr. */
struct page_need placement_need(const struct placement *placement, void *addr, size_t size);

/*
 * Turns a reserved range into private, zeroed, writable pages placed so. For
 * staging, backups and the GPU back ends; addresses_reset() undoes it.
 */
int host_pages_map(struct placement *placement, void *addr, size_t size);

/* Pages whose mapping has ended, on their way to a new one. Start it zeroed. */
struct used_pages {
	char *addr;
	size_t size; /* 0: it is empty. */
	bool opened;
	int mover; /* Once opened: a userfaultfd, or -1 if the system refuses one. */
};

/* Whether memory of @placement can be given such pages on this kernel. */
bool used_pages_suit(const struct placement *placement);
/*
 * Fills an empty @used, if it can, from private pages whose bytes are not needed any more.
 * Either way their addresses may fault from now on, and the caller goes on to unmap them.
 */
void used_pages_take(struct used_pages *used, void *addr, size_t size);
/*
 * Moves pages, with their old bytes, to the start of an untouched mapping whose @placement they
 * suit and that no other thread knows. Returns how many bytes of it are no longer zeros.
 */
size_t used_pages_give(struct used_pages *used, const struct placement *placement, void *addr,
		       size_t size);
/* Both free the pages that are left. The second must follow the last use. */
void used_pages_drop(struct used_pages *used);
void used_pages_close(struct used_pages *used);

/*
 * About how much more RAM this thread can fault in before it is killed or
 * throttled: the least that its nodes, its cgroup and that cgroup's ancestors
 * leave, less all claims. BERTH_UNKNOWN if nothing tells. It reserves nothing.
 */
uint64_t host_room(void);

/* Every claim leaves more than this free, so a step that takes no more need not claim it. */
#define UNCLAIMED_MAX MiB

/* Room that is set aside for pages that are about to be touched. A zeroed claim is empty. */
struct room_claim {
	struct claim_record *record;
};

/*
 * Sets @bytes aside, against all threads and processes under the same limits.
 * Returns 0, or -ENOMEM with @claim empty. @spare more bytes of RAM must stay
 * free, so free swap counts as room only if @spare is 0.
 *
 * Where only the claims of other threads are in the way, it waits while those
 * make progress. A thread may hold several claims. If numa/ itself faults pages
 * in for a thread whose claims are large enough, it takes them to be part of those.
 * Claims leave out page tables, for which the room itself allows.
 */
int host_room_claim(struct room_claim *claim, uint64_t bytes, uint64_t spare);
/* The @spare for pages that cannot go to swap, and need no other margin. */
#define SPARE_NO_SWAP 1

/*
 * Claims @bytes for pages that replace @freed bytes, which the caller is about to unmap. Only the
 * difference must fit, so a caller that has given its pages up is never refused the new ones.
 */
int host_room_claim_instead(struct room_claim *claim, uint64_t bytes, uint64_t freed, bool locked);

#define PAGES_PINNED (1U << 0)	/* They are to be locked, or handed to a driver. */
#define PAGES_SHARED (1U << 1)	/* They are a memfd's, and not private. */
#define PAGES_FOREIGN (1U << 2) /* They are the program's, and only its private ones count. */

/* Claims the new pages that faulting this mapped memory in for writing takes, unless they are few. */
int host_room_claim_pages(struct room_claim *claim, const void *addr, size_t size,
			  unsigned int flags);
/* Takes @bytes that the kernel now counts off a long claim, so that others need not wait. */
void host_room_touched(struct room_claim *claim, uint64_t bytes);
/* Ends a claim, which may be empty, once its pages are touched or given up. Any thread may. */
void host_room_release(struct room_claim *claim);

/* What unmapping these whole private pages would free: those that no other process shares. */
size_t host_owned_bytes(const void *addr, size_t size);

/* How many of @wanted threads there is room for. Under mlockall() each takes its whole stack. */
unsigned int host_threads_that_fit(unsigned int wanted);

/* Where the bytes of a file live. */
enum file_medium {
	MEDIUM_DISK,
	MEDIUM_RAM_OR_SWAP, /* A tmpfs. */
	MEDIUM_RAM,	    /* A ramfs. */
};

/* It sees through an overlay, for a regular file that has been opened for writing. */
enum file_medium host_file_medium(int fd);

/* The addresses [@start, @end). */
struct stretch {
	uintptr_t start, end;
};

/* berth_where() over @stretches, which are ascending and apart, and need not all be mapped. */
int host_where(const struct stretch *stretches, size_t nr_stretches,
	       struct berth_pages_info *entries, size_t *count);
/* Tells how the pages of such @stretches compare with the @placement that they were given. */
int placement_report(const struct placement *placement, const struct stretch *stretches,
		     size_t nr_stretches, struct berth_placement_info *info);

#endif
