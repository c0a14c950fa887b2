/* SPDX-License-Identifier: MIT */
/*
 * Threads that fault host pages in ahead of a copy. The kernel clears a new
 * page more slowly than a disk or a GPU fills it. It is only ever a help: what
 * they cannot do is left to the copy's own faults.
 */
#ifndef LIB_STORE_PREFAULT_H
#define LIB_STORE_PREFAULT_H

#include "lib/store/runs.h"

#define PREFAULT_THREADS 4

struct prefault_worker {
	struct prefault *prefault;
	pthread_t thread;
	uint64_t offset; /* at which it is working; UINT64_MAX when it has ended */
};

/* Zeroed, it is a stopped one. */
struct prefault {
	const struct runs *runs;
	pthread_mutex_t lock;
	pthread_cond_t moved;
	uint64_t next; /* the offset that no worker has taken yet */
	struct prefault_worker workers[PREFAULT_THREADS];
	unsigned int nr_workers;
};

/* Goes through @runs by offset. They are host memory, and stay mapped until prefault_stop(). */
void prefault_start(struct prefault *prefault, const struct runs *runs);
/* Returns once the workers have passed @offset, so that no page is cleared twice. */
void prefault_wait(struct prefault *prefault, uint64_t offset);
void prefault_stop(struct prefault *prefault);

#endif
