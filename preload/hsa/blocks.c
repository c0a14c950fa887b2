// SPDX-License-Identifier: MIT
/* The record of the device memory that the program has, by address. */
#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "preload/hsa/front.h"

/* Nothing is called under it but the C library. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks; /* a tsearch() tree */

/* Blocks that overlap compare as equal, so a search for one byte finds its block. */
static int compare(const void *left, const void *right)
{
	const struct rocm_block *a = left, *b = right;

	if ((uintptr_t)a->base + a->size <= (uintptr_t)b->base)
		return -1;
	return (uintptr_t)b->base + b->size <= (uintptr_t)a->base;
}

/* Takes the lock, whatever it finds. */
static struct rocm_block *lock_and_find(const void *ptr)
{
	struct rocm_block key = { .base = (char *)ptr, .size = 1 }, **found;

	pthread_mutex_lock(&lock);
	found = tfind(&key, &blocks, compare);
	return found ? *found : NULL;
}

int block_add(const struct rocm_block *block)
{
	struct rocm_block *copy = malloc(sizeof(*copy)), **slot, *old;

	if (!copy)
		return -ENOMEM;
	*copy = *block;
	pthread_mutex_lock(&lock);
	/* ROCr takes its own blocks back when it shuts down, and may hand their addresses out again. */
	while ((slot = tsearch(copy, &blocks, compare)) && *slot != copy) {
		old = *slot;
		tdelete(old, &blocks, compare);
		free(old);
	}
	pthread_mutex_unlock(&lock);
	if (!slot)
		free(copy);
	return slot ? 0 : -ENOMEM;
}

bool block_find(const void *ptr, struct rocm_block *block)
{
	struct rocm_block *found = lock_and_find(ptr);

	if (found)
		*block = *found;
	pthread_mutex_unlock(&lock);
	return found;
}

bool block_find_ours(const void *ptr, struct rocm_block *block)
{
	return block_find(ptr, block) && block->kind != BLOCK_SMALL && block->kind != BLOCK_SPECIAL;
}

bool block_remove(const void *ptr, struct rocm_block *block)
{
	struct rocm_block *found = lock_and_find(ptr);
	bool removed = found && found->base == ptr;

	if (removed) {
		*block = *found;
		tdelete(found, &blocks, compare);
		free(found);
	}
	pthread_mutex_unlock(&lock);
	return removed;
}

void block_add_peers(const void *ptr, uint64_t peers)
{
	struct rocm_block *found = lock_and_find(ptr);

	if (found)
		found->peers |= peers;
	pthread_mutex_unlock(&lock);
}

void block_set_user_data(const void *ptr, void *user_data)
{
	struct rocm_block *found = lock_and_find(ptr);

	if (found)
		found->user_data = user_data;
	pthread_mutex_unlock(&lock);
}
