/* SPDX-License-Identifier: MIT */
/*
 * Where a huge page is larger than the pieces, as it always is with base pages of 16 or 64 KiB,
 * several threads fill one. If they fault on it at once, the kernel charges and clears a whole page
 * for each, and then keeps one. The surplus can pass a cgroup's limit, so they take turns at the
 * first touch.
 */
#ifndef LIB_STORE_TOUCH_H
#define LIB_STORE_TOUCH_H

#include <pthread.h>

#include "lib/store/image.h"

/* Neighbouring huge pages have different locks. */
#define TOUCH_LOCKS 8

struct touch_turns {
	size_t huge_size; /* 0: pieces share no huge page, or only one thread moves them. */
	pthread_mutex_t locks[TOUCH_LOCKS];
};

void touch_turns_init(struct touch_turns *turns, size_t huge_size, size_t largest_piece);
void touch_turns_exit(struct touch_turns *turns);
/* Faults in one base page of each huge page that the piece's task will write to. */
void touch_piece(struct touch_turns *turns, const struct piece *piece);

#endif
