/* SPDX-License-Identifier: MIT */
/* Eight processes that take turns in the room of two, while some are killed and stopped. */
#ifndef SELFTESTS_GROUP_CROWD_H
#define SELFTESTS_GROUP_CROWD_H

#include "selftests/group/spawn.h"

#define CROWD 8
#define CROWD_ROOM 2
#define CROWD_CHUNK (2 * MiB)

struct crowd_plan {
	int node;
	enum berth_memory memory;
	unsigned int chunks; /* Of each member's pool. Each holds one block of @block_size. */
	size_t block_size;
	bool mixed; /* Members load, allocate and free blocks of random sizes; see crowd-mixer.c. */
	bool no_limit;		 /* Something else, such as a cgroup, bounds the room. */
	unsigned int turns;	 /* Only those count for which the pool had to be restored. */
	unsigned int long_stops; /* Each lasts until the others have gone on without the member. */
};

/* What the members share with their supervisor. */
struct crowd_state {
	struct crowd_plan plan;
	unsigned int turns;
	unsigned int
		most_passed; /* The most turns that others took during one call of a mixer's. */
	bool over;
	/*
	 * A bit for each member from its pin until its eviction begins. Above those, a bit for each
	 * that is being killed. They are in one word, so that a member sees them all at one instant.
	 */
	uint32_t residents;
};

/*
 * Needs a test_folder. Returns how many things went wrong, and prints them. CROWD_SEED in the
 * environment chooses other victims and times.
 */
int crowd_run(const struct crowd_plan *plan);

#endif
