/* SPDX-License-Identifier: MIT */
/* Shared by the files of the host back end, and by no others. */
#ifndef NUMA_HOST_H
#define NUMA_HOST_H

#include <sys/types.h>

#include "numa/machine.h"
#include "numa/numa.h"

#define HOST_POOL_FLAGS                                                     \
	(BERTH_POOL_STRICT | BERTH_POOL_DEDICATED | BERTH_POOL_EXPORTABLE | \
	 BERTH_POOL_EXECUTABLE | BERTH_POOL_UNCACHED | BERTH_POOL_RDMA)

/* Where a best-effort placement has had to differ from what was asked. */
enum shortfall {
	SHORT_NO_MEMORY = 1 << 0, /* A node has no memory. */
	SHORT_CPUSET = 1 << 1,
	SHORT_NO_FIGURES = 1 << 2, /* The firmware tells no bandwidths. */
	SHORT_HUGE_PAGES = 1 << 3,
};

/* A NUMA id, and its part of an interleaved range. */
struct node_weight {
	int id;
	unsigned int weight;
};

struct placement {
	unsigned int refs;
	const struct host_machine *machine;
	enum berth_policy asked_policy;
	enum berth_policy policy; /* The same, or what stands for the thread's own policy. */
	enum berth_pages pages;
	uint64_t flags; /* BERTH_PLACE_* */
	bool strict;
	bool inherits; /* Its pages have no policy, and so follow the thread that touches them. */

	/*
	 * Only these two fields change after creation. Any thread that obtains pages
	 * may record a shortfall or a refusal, atomically, and none is ever cleared.
	 */
	unsigned int shortfalls;
	int refusal; /* The errno of a policy call that failed. */

	struct idset wanted; /* The nodes asked for, before any was replaced by a usable one. */
	struct idset nodes;  /* The nodes of @shares. */
	bool weighted;	     /* The weights of @shares differ. */
	/* Stripes repeat after @total_weight of them. See plan_stripes() for @stride. */
	uint64_t total_weight, stride;
	size_t share_count;
	struct node_weight shares[];
};

/* placement.c */

/* The NUMA id that @node is, or that an open GPU hangs from; it may lack memory. */
int host_home(const struct host_machine *machine, int node, int *id);
/* placement_create(), without trying whether the kernel takes the policy. */
int placement_resolve(const struct berth_placement *asked, int node, bool strict,
		      struct placement **placement);
/* The NUMA id for the @index'th stripe of an interleaved range. */
int placement_stripe(const struct placement *placement, uint64_t index);
/* Handles @err from the policy call @call: a strict placement fails, and others record it. */
int placement_refused(struct placement *placement, const char *call, int err);
int placement_fall_short(struct placement *placement, enum shortfall shortfall);

/* claim.c */

/*
 * host_room_claim() for pages that are about to be faulted in, unless the thread's claims cover
 * them. @placement may be NULL. Swap is no room for @locked pages.
 */
int placement_claim(const struct placement *placement, struct room_claim *claim, uint64_t bytes,
		    bool locked);

/* pages.c */

/* A writable mapping. */
struct pages {
	char *addr;
	size_t size;
	size_t huge_size; /* of explicit huge pages, or 0 */
	int file;	  /* The descriptor of its memfd, or 0 for private pages. */
	bool untouched;	  /* None is present, so the kernel need not be asked which. */
	bool locked;	  /* By mlockall(). */
};

/* The MPOL_* that the placement's memory has, except while Berth faults it in. */
int placement_mode(const struct placement *placement);
/* Whether the placement's pages are faulted in as soon as they are obtained. */
bool placement_eager(const struct placement *placement);
/* Whether it keeps transparent huge pages out, because it asks to or because of its stripes. */
bool placement_has_base_pages(const struct placement *placement);

/* Makes a PROT_NONE mapping writable without faulting it in, and sets @pages->locked. */
int pages_open(struct pages *pages);
/* Maps pages of a file or explicit huge pages over a reservation, and then does the same. */
int pages_map_over(struct pages *pages, int flags, off_t offset);
/* host_pages_map(), which also sets @pages->huge_size and @pages->locked. */
int pages_map(struct placement *placement, struct pages *pages);
/* Places a fresh mapping. On failure the caller drops it. */
int pages_place(struct placement *placement, const struct pages *pages, bool lock);
/* Handles @err from asking for explicit huge pages. Returns 0 if other pages may be used. */
int pages_no_huge(struct placement *placement, size_t size, int err);
/* Places a mapping that is in use. -EXDEV: some pages are pinned, or shared with a child. */
int pages_move(struct placement *placement, const struct pages *pages);
int pages_populate(const struct placement *placement, const struct pages *pages);
void pages_advise(const struct placement *placement, const struct pages *pages);
int pages_lock(const struct pages *pages);

/* need.c */

/* Whether mlockall() has locked the untouched mapping at @addr. */
bool reservation_is_locked(void *addr);
/* Whether mlockall() has the kernel fault in each new mapping whole. */
bool new_mappings_are_populated(void);
/* Claims what faulting all of @pages in for writing takes. */
int pages_claim(const struct placement *placement, const struct pages *pages,
		struct room_claim *claim);

/* buffer.c: operations of struct backend. */

int host_create(const struct memory_spec *spec, void *addr, size_t size, struct buffer **buffer);
int host_release(struct buffer *buffer);
int host_map(struct mapping *mapping);
int host_unmap(struct mapping *mapping);
int host_set_access(struct mapping *mapping, const int *nodes, size_t count,
		    enum berth_access access);
int host_move(struct mapping *mapping, const struct memory_spec *spec);
void host_purge(struct mapping *mapping, void *addr, size_t size);
int host_copy(const struct transfer *transfers, size_t count);
int host_fill(const struct span *dst, uint8_t byte, size_t size);
int host_export_fd(struct buffer *buffer, int *fd);
int host_import_fd(int node, int fd, size_t size, struct buffer **buffer);

#endif
