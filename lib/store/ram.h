/* SPDX-License-Identifier: MIT */
/* Host memory for backups and for staging: exact in size, and near its owner. */
#ifndef LIB_STORE_RAM_H
#define LIB_STORE_RAM_H

#include "lib/driver/retry.h"
#include "lib/driver/transfer.h"
#include "lib/store/chore.h"
#include "lib/store/store.h"

/* Whole pages that are registered, and given back, as one. */
struct ram {
	struct list link; /* In store->spare, or among the idle staging. */
	char *addr;
	size_t size;
	int node; /* The NUMA node that it was asked of. */
	int gpu; /* The GPU that it is for, or 0. If there is one, a forked child lacks the pages. */
	unsigned int epoch;
	struct registration *registration; /* NULL while it is pageable. Load it with acquire. */
	bool abandoned;			   /* A device may still reach it, so it is never freed. */

	struct store *store; /* Counts it, unless NULL. */
	unsigned int refs;   /* The owner has one, and so has a chore that will register it. */
	bool will_register;
	struct chore register_chore, free_chore;
	struct retry retry;
};

/* Where RAM is taken from. It maps much at a time, so that small pieces share huge pages. */
struct ram_source {
	struct placement *placement;
	int node, gpu;
	char *next; /* What is left of the last mapping. */
	size_t left;
};

/* For RAM on or near the node @near, which @gpu will copy to and from unless it is 0. */
int ram_open(struct ram_source *source, int near, int gpu);
void ram_close(struct ram_source *source);

/* Takes @size untouched bytes for @store, which will want @more after them. */
int ram_take(struct ram_source *source, struct store *store, size_t size, size_t more,
	     struct ram **ram);
/* Takes spare RAM of at least @size bytes that @source could have made. NULL if there is none. */
struct ram *ram_take_spare(struct store *store, const struct ram_source *source, size_t size);
/* Stops counting it at once, and frees it when the public call returns. */
void ram_drop(struct ram *ram);
void ram_drop_spare(struct store *store);
/* Drops about @bytes of that on @node, or on any node for 0. Returns how much went. */
uint64_t ram_drop_some_spare(struct store *store, int node, uint64_t bytes);

static inline bool ram_is_on(const struct ram *ram, int node)
{
	return !node || ram->node == node;
}

/* Faults pages in with one call, which is faster than touching each. It is only ever a help. */
void pages_prefault(void *addr, size_t size);
/* Both let a GPU copy straight to or from it, where the driver can keep it so at no cost. */
void ram_register(struct ram *ram);
void ram_register_later(struct ram *ram);

struct endpoint ram_endpoint(const struct ram *ram);

/* Staging of at least @size bytes, registered if the driver allows. Any thread may call these. */
int staging_get(const struct ram_source *source, size_t size, struct ram **staging);
/* A GPU's staging is kept for the next copy, since registering it is slow. */
void staging_put(struct ram *staging);
/* How many idle ones staging_get() would find. */
unsigned int staging_count_idle(const struct ram_source *source, size_t size);

/* Gives back idle staging, finishes the chores, and retries what drivers refused. Unlocked. */
void ram_trim(void);

#endif
