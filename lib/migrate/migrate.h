/* SPDX-License-Identifier: MIT */
/*
 * Migration. Two buffers cannot be mapped at one address, so a chunk's bytes wait
 * in host memory while one replaces the other, unless its back end moves the pages
 * in place. Old buffers are kept until every chunk has moved, so going back needs
 * no new memory on a device. Every call here needs the pool's lock.
 */
#ifndef LIB_MIGRATE_MIGRATE_H
#define LIB_MIGRATE_MIGRATE_H

#include "lib/pool/events.h"
#include "lib/pool/remap.h"
#include "lib/store/image.h"

/* What the caller asked for. */
struct request {
	struct pool *pool;
	const void *block; /* NULL: the whole pool. */
	int node;
	const struct berth_placement *placement; /* In place of @node, if @placed. */
	bool placed;
};

/* One chunk, and the home that it does not have now: the new one, or once it is @moved the old. */
struct move {
	struct chunk *chunk;
	struct home home;
	struct buffer *spare; /* Of @home, if it has one. */
	bool spare_is_fresh;  /* It has held nothing but zeros. */
	bool moved;
	bool failed;
};

/* It is in pool->stranded while it can go neither on nor back. */
struct migration {
	struct pool *pool;
	struct store store;  /* Its spare RAM serves one chunk after another. */
	struct image image;  /* Of the chunk that is lifted. */
	struct move *lifted; /* Its bytes are only in @image. */
	size_t count;
	struct move moves[];
};

/* target.c */

/* The chunk of @request after @chunk, or the first for NULL. */
struct chunk *migrate_next_chunk(const struct request *request, const struct chunk *chunk);
/* Checks that @request is possible, and finds the new home. home_exit() must follow success. */
int migrate_find_target(const struct request *request, struct home *target);

/* move.c. The chunks are in the pool's change, and the lock is dropped during copies. */

int migration_create(const struct request *request, const struct home *target,
		     struct migration **migration);
int migration_run(struct migration *migration);
/* Puts every chunk back as it was. After a failure it can be called again. */
int migration_undo(struct migration *migration);
/* Gives back the buffers that the chunks do not use. */
void migration_free(struct migration *migration);

#endif
