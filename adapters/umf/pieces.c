// SPDX-License-Identifier: MIT
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "adapters/umf/provider.h"

struct split_piece {
	char *addr;
	size_t size;
};

struct split {
	char *base; /* first, like a piece's address, so one comparison serves both */
	struct split_piece *pieces; /* the live ones, by address */
	size_t count;
};

static int compare(const void *a, const void *b)
{
	uintptr_t left = (uintptr_t) * (char *const *)a, right = (uintptr_t) * (char *const *)b;

	return (left > right) - (left < right);
}

static void free_split(void *data)
{
	struct split *split = data;

	free(split->pieces);
	free(split);
}

void splits_init(struct splits *splits)
{
	pthread_mutex_init(&splits->lock, NULL);
	splits->tree = NULL;
}

void splits_destroy(struct splits *splits)
{
	tdestroy(splits->tree, free_split);
	pthread_mutex_destroy(&splits->lock);
}

static struct split *find_split(struct splits *splits, const struct berth_ptr_info *block)
{
	struct split **found = tfind(&block->base, &splits->tree, compare);

	return found ? *found : NULL;
}

/* The new record has one piece: the whole block. */
static struct split *add_split(struct splits *splits, const struct berth_ptr_info *block)
{
	struct split *split = malloc(sizeof(*split));

	if (!split)
		return NULL;
	*split = (struct split){ block->base, malloc(sizeof(struct split_piece)), 1 };
	if (!split->pieces || !tsearch(split, &splits->tree, compare)) {
		free_split(split);
		return NULL;
	}
	split->pieces[0] = (struct split_piece){ block->base, block->size };
	return split;
}

static struct split_piece *find_piece(const struct split *split, void *ptr)
{
	return split ? bsearch(&ptr, split->pieces, split->count, sizeof(struct split_piece),
			       compare) :
		       NULL;
}

static void remove_piece(struct split *split, struct split_piece *piece)
{
	split->count--;
	memmove(piece, piece + 1, (split->pieces + split->count - piece) * sizeof(*piece));
}

static int cut(struct split *split, void *ptr, size_t size, size_t first_size)
{
	struct split_piece *pieces = reallocarray(split->pieces, split->count + 1, sizeof(*pieces));
	struct split_piece *piece;

	if (!pieces)
		return fail_no_metadata();
	split->pieces = pieces;
	piece = find_piece(split, ptr);
	if (!piece || piece->size != size || !first_size || first_size >= size)
		return fail(
			-EINVAL,
			"cannot split %zu bytes at %p after %zu; name a whole allocation and a point inside it",
			size, ptr, first_size);

	memmove(piece + 1, piece, (pieces + split->count - piece) * sizeof(*piece));
	split->count++;
	piece[0].size = first_size;
	piece[1] = (struct split_piece){ piece->addr + first_size, size - first_size };
	return 0;
}

int piece_split(struct splits *splits, const struct berth_ptr_info *block, void *ptr, size_t size,
		size_t first_size)
{
	struct split *split;
	int ret;

	pthread_mutex_lock(&splits->lock);
	split = find_split(splits, block);
	if (!split)
		split = add_split(splits, block);
	ret = split ? cut(split, ptr, size, first_size) : fail_no_metadata();
	pthread_mutex_unlock(&splits->lock);
	return ret;
}

int piece_merge(struct splits *splits, const struct berth_ptr_info *block, void *low, void *high,
		size_t size)
{
	struct split_piece *first, *second;
	struct split *split;
	int ret = 0;

	pthread_mutex_lock(&splits->lock);
	split = find_split(splits, block);
	first = find_piece(split, low);
	second = find_piece(split, high);
	if (first && second && first->addr + first->size == second->addr &&
	    first->size + second->size == size) {
		first->size = size;
		remove_piece(split, second);
	} else {
		ret = fail(
			-EINVAL,
			"cannot merge %p and %p into %zu bytes; only neighbours split from one block merge",
			low, high, size);
	}
	pthread_mutex_unlock(&splits->lock);
	return ret;
}

int piece_free(struct splits *splits, const struct berth_ptr_info *block, void *ptr)
{
	struct split *split;
	struct split_piece *piece;
	bool last;

	pthread_mutex_lock(&splits->lock);
	split = find_split(splits, block);
	piece = find_piece(split, ptr);
	last = piece && split->count == 1;
	if (last)
		tdelete(split, &splits->tree, compare);
	else if (piece)
		remove_piece(split, piece);
	pthread_mutex_unlock(&splits->lock);

	if (!split)
		return berth_free(ptr);
	if (!piece)
		return fail(-EINVAL, "%p does not begin a live piece of its block; free each once",
			    ptr);
	if (!last)
		return 0;
	free_split(split);
	return berth_free(block->base);
}
