/* SPDX-License-Identifier: MIT */
/* Choosing RAM or a spill file for pieces, within the budgets. No lock may be held. */
#ifndef LIB_STORE_PLAN_H
#define LIB_STORE_PLAN_H

#include "lib/store/image.h"
#include "numa/numa.h"

struct plan {
	/* The caller sets these, and zeroes the rest. */
	struct store *store;
	struct ram_source *source;
	enum berth_tier tier;
	bool frees_ram;	  /* The memory is RAM, so that a copy in RAM would free nothing. */
	bool empties_ram; /* Pieces that are in RAM already go to disk too. */
	bool last_use;	  /* Spare RAM that this plan does not use is given up. */
	bool inheritable; /* A forked child may restore the memory. */
	size_t ram_limit; /* 0: none. */
	const char *spill_dir;
	/* Frees @bytes of RAM that others can do without, on @node unless that is 0. It may be NULL. */
	uint64_t (*drop_caches)(int node, uint64_t bytes);

	/* The images that it is for, in the order in which they get RAM. */
	struct image **images;
	size_t count, capacity;

	struct room_claim claim; /* Of the new RAM, which the pipeline will touch. */
	struct store_file *file; /* The file that the pipeline will write to, or NULL. */
};

/* Whether plan_place() would give any piece of @image a task, or finds one that has. */
bool plan_has_work(const struct plan *plan, const struct image *image);
int plan_add(struct plan *plan, struct image *image);
/*
 * Gives a place and a task to each piece that has TASK_NEW, or is not where the tier wants it.
 * A piece with TASK_PREPARE gets RAM if there is some, and else nothing.
 */
int plan_place(struct plan *plan);
/* After the pipeline, whose result was @ret. Returns that, or an error that the file has left. */
int plan_finish(struct plan *plan, int ret);

/* host_room_claim(), which does not refuse for room that a chore is about to give back. */
int store_claim_room(struct room_claim *claim, uint64_t bytes, uint64_t spare);

#endif
