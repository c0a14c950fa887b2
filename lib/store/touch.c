// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/store/touch.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

void touch_turns_init(struct touch_turns *turns, size_t huge_size, size_t largest_piece)
{
	turns->huge_size = huge_size > min_size(largest_piece, PIECE_MAX) ? huge_size : 0;
	for (size_t i = 0; i < TOUCH_LOCKS; i++)
		pthread_mutex_init(&turns->locks[i], NULL);
}

void touch_turns_exit(struct touch_turns *turns)
{
	for (size_t i = 0; i < TOUCH_LOCKS; i++)
		pthread_mutex_destroy(&turns->locks[i]);
}

/* *@last is the number of the huge page that the caller touched last. */
static void touch_byte(struct touch_turns *turns, uintptr_t addr, uintptr_t *last)
{
	pthread_mutex_t *lock;

	if (addr / turns->huge_size == *last)
		return;
	*last = addr / turns->huge_size;
	lock = &turns->locks[*last % TOUCH_LOCKS];
	pthread_mutex_lock(lock);
	madvise((void *)align_down(addr, page_size()), page_size(), MADV_POPULATE_WRITE);
	pthread_mutex_unlock(lock);
}

/* These bytes are no more than a piece, and so lie in two huge pages at most. */
static void touch_ends(struct touch_turns *turns, uintptr_t addr, size_t size, uintptr_t *last)
{
	touch_byte(turns, addr, last);
	touch_byte(turns, addr + size - 1, last);
}

void touch_piece(struct touch_turns *turns, const struct piece *piece)
{
	const struct endpoint *memory = &piece->image->memory;
	uintptr_t last = UINTPTR_MAX;

	if (!turns->huge_size || piece->zero)
		return;
	if (piece->task == TASK_LOAD && !memory->on_device) {
		for_each_run(run, piece)
			touch_ends(turns, (uintptr_t)memory->addr + run->offset, run->size, &last);
	} else if (piece->ram && (piece->task == TASK_SAVE_TO_RAM ||
				  piece->task == TASK_FILE_TO_RAM || piece->task == TASK_PREPARE)) {
		touch_ends(turns, (uintptr_t)piece->ram->addr, piece->size, &last);
	}
}
