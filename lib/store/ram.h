/* SPDX-License-Identifier: MIT */
/* Host memory for backups and staging: exact in size, near the pool, pinned for its GPU. */
#ifndef LIB_STORE_RAM_H
#define LIB_STORE_RAM_H

#include "lib/pool/copy.h"
#include "lib/store/prefault.h"
#include "lib/evict/turn.h"

/* Whole pages that are pinned, and given back, as one. */
struct segment {
	struct list link;
	char *addr;
	size_t size;
	int node; /* the NUMA node that it was asked of */
	int gpu;  /* that it is for, or 0. If so, the child of a fork() lacks its pages. */
	struct registration *pin; /* NULL: pageable */
	unsigned int process;
	struct berth_pool *payer; /* whose backup it counts as, or NULL */
};

/* Maps pages a stretch at a time, so that small segments share huge pages and mappings. */
struct ram_source {
	struct placement *placement;
	int node, gpu;
	size_t pin_max; /* the most that the driver may take at once; 0: it takes no more */
	char *next;	/* what is left of the stretch */
	size_t left;
	/* The stretch, as the one run of an image. */
	struct run stretch;
	struct runs image;
	struct prefault prefault;
};

/* A GPU whose memory is in the pool, or 0. The pool is changing. */
int pool_gpu(struct berth_pool *pool);

/* For the pool of @turn, which is changing it. */
int ram_open(struct ram_source *source, struct turn *turn);
/* Starts a stretch. The last one is used up. */
int ram_map(struct ram_source *source, size_t size);
/* Takes from the stretch @size bytes, or fewer but at least @least if only fewer can be pinned. */
int ram_cut(struct ram_source *source, size_t size, size_t least, struct segment **segment);
void ram_close(struct ram_source *source);

/* Whether @source could have made it. */
bool segment_suits(const struct segment *segment, const struct ram_source *source);
struct endpoint segment_place(const struct segment *segment, size_t offset, size_t size);
void segment_count(const struct segment *segment, struct berth_evict_info *info);
/* Appends all of @from to @to. */
void segments_move(struct list *to, struct list *from);

/* These keep the last error. Pages that a driver will not let go wait for segments_retry(). */
void segment_release(struct segment *segment);
void segments_release(struct list *segments);
void segments_retry(void);
/* Leaves the pages for good, as a device may still reach them. */
void segment_abandon(struct segment *segment);

#endif
