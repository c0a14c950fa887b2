/* SPDX-License-Identifier: MIT */
/*
 * Migration. Two buffers cannot be mapped at one address, so a chunk's bytes
 * wait in host memory while one replaces the other, unless its back end moves
 * the pages in place. Old buffers are kept until every chunk has moved, so
 * going back needs no memory. Every call here needs the pool's lock.
 */
#ifndef LIB_MIGRATE_MIGRATE_H
#define LIB_MIGRATE_MIGRATE_H

#include "lib/evict/turn.h"

/* What the caller asked for. */
struct request {
	struct berth_pool *pool;
	const void *block; /* NULL: the whole pool */
	int node;
	const struct berth_placement *placement; /* in place of @node, if @placed */
	bool placed;
};

/* One chunk, and the home that it does not have now: the new one, or once @moved the old. */
struct move {
	struct chunk *chunk;
	struct home home;
	struct buffer *spare; /* of @home, if it has one */
	bool moved;
	bool failed;
};

/* In pool->stranded while it can go neither on nor back. */
struct migration {
	struct berth_pool *pool;
	struct turn *turn;
	struct list staging; /* segments, which together hold the largest chunk */
	struct move *lifted; /* its bytes are only in @staging */
	size_t count;
	struct move moves[];
};

/* lib/migrate/target.c */

/* The chunk of @request after @chunk, or the first for NULL. */
struct chunk *migrate_next_chunk(const struct request *request, const struct chunk *chunk);
/* Checks that @request is possible, and finds the new home. home_exit() must follow success. */
int migrate_find_target(const struct request *request, struct home *target);

/* lib/migrate/move.c. The pool is being changed, and the lock is dropped during copies. */

int migration_create(const struct request *request, const struct home *target, struct turn *turn,
		     struct migration **migration);
int migration_run(struct migration *migration);
/* Puts every chunk back as it was. After a failure it can be called again. */
int migration_undo(struct migration *migration);
/* Gives back the buffers that the chunks do not use. */
void migration_free(struct migration *migration);

#endif
