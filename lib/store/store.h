/* SPDX-License-Identifier: MIT */
/*
 * A store keeps bytes in RAM or in files for one owner, and knows nothing of pools.
 *
 *	image.h		which bytes of a stretch of memory are kept, cut into pieces
 *	check.h		finds out which of them are still good
 *	plan.h		chooses RAM or a file for each piece
 *	pipeline.h	moves the pieces, on several threads
 *
 * Any thread may drop a piece of an image that it has to itself. All else is for one thread at
 * a time, which the owner sees to.
 */
#ifndef LIB_STORE_STORE_H
#define LIB_STORE_STORE_H

#include "lib/budget/budget.h"

struct store {
	struct payer *payer;	  /* Is charged for the RAM, unless it is NULL. */
	struct list spare;	  /* RAM that was kept or prepared, and holds nothing. */
	struct store_file *spill; /* The spill file to append to, or NULL. */

	/* Any thread may load these. */
	uint64_t ram_bytes;	   /* Spare RAM included. */
	uint64_t registered_bytes; /* The part of that which a GPU's driver knows. */
	uint64_t spill_bytes;
	uint64_t file_bytes; /* In the caller's own files. */
};

static inline void store_init(struct store *store, struct payer *payer)
{
	*store = (struct store){ .payer = payer };
	list_init(&store->spare);
}

#define store_count(counter, bytes) ((void)__atomic_add_fetch(counter, bytes, __ATOMIC_RELAXED))

#endif
