// SPDX-License-Identifier: MIT
#include "lib/pool/annotate.h"
#include "lib/pool/cache.h"
#include "lib/pool/change.h"

static bool health_allows(const struct pool *pool, enum change_kind kind)
{
	switch (pool->health) {
	case POOL_SOUND:
		return true;
	case POOL_STRANDED:
		return kind == CHANGE_MIGRATE || kind == CHANGE_DESTROY;
	case POOL_LOST:
		return kind == CHANGE_DESTROY;
	default:
		return false;
	}
}

int change_begin(struct change *change)
{
	struct pool *pool = change->turn.pool;

	pool_assert_locked(pool);
	debug_assert(change->turn.running && !pool->change);
	if (!health_allows(pool, change->kind))
		return pool_refuse_health(pool);
	list_init(&change->chunks);
	pool->change = change;
	pool_refresh(pool);
	caches_stop(pool);
	caches_drain(pool);
	/* Those who wait for bytes can now see whether this change will bring them. */
	pthread_cond_broadcast(&pool->changed);
	return 0;
}

void change_add_all(struct change *change)
{
	struct chunk *chunk;

	list_for_each_entry(chunk, &change->turn.pool->chunks, link)
		change_add(change, chunk);
}

void change_leave_out(struct chunk *chunk)
{
	change_remove(chunk);
	annotate_chunk(chunk);
}

static bool lies_before(const struct list *a, const struct list *b)
{
	return chunk_start(container_of(a, struct chunk, change_link)) <
	       chunk_start(container_of(b, struct chunk, change_link));
}

void change_sort(struct change *change)
{
	list_sort(&change->chunks, lies_before);
}

int change_isolate(struct change *change)
{
	struct pool *pool = change->turn.pool;
	struct chunk *chunk;

	for_each_changing(chunk, change)
		while (chunk->users)
			pool_wait(pool);
	return health_allows(pool, change->kind) ? 0 : pool_refuse_health(pool);
}

/* A frozen chunk that stays must be writable again, and one that lost access must have it back. */
static int reopen(struct chunk *chunk)
{
	int ret = chunk_unprotect(chunk, chunk_start(chunk), chunk_end(chunk));

	return ret || chunk->ready ? ret : chunk_sync_access(chunk);
}

int pool_mend_access(struct pool *pool)
{
	struct chunk *chunk;

	if (!pool->unready)
		return 0;
	list_for_each_entry(chunk, &pool->chunks, link) {
		int ret = chunk->state == CHUNK_PRESENT && !chunk->ready ? reopen(chunk) : 0;

		if (ret)
			return ret;
	}
	pool->unready = false;
	pool_refresh(pool);
	return 0;
}

static void put_to_rest(struct chunk *chunk)
{
	bool touched = chunk_is_changing(chunk) || !chunk->ready;

	change_remove(chunk);
	if (chunk->state != CHUNK_PRESENT || chunk->pool->health == POOL_LOST)
		return;
	/* A refusal is often transient, so it gets a second try. */
	if (touched && reopen(chunk) && reopen(chunk)) {
		chunk->ready = false;
		chunk->pool->unready = true;
	}
	chunk_protect(chunk, chunk_start(chunk), chunk_end(chunk));
	annotate_chunk(chunk);
}

void change_end(struct change *change)
{
	struct pool *pool = change->turn.pool;
	struct saved_error cause;
	struct chunk *chunk, *next;

	pool_assert_locked(pool);
	debug_assert(pool->change == change);
	error_save(&cause);
	list_for_each_entry_safe(chunk, next, &change->chunks, change_link)
		put_to_rest(chunk);
	pool->change = NULL;
	heap_unpark(&pool->heap);
	/* A dedicated block that was freed meanwhile still has its buffer. */
	if (pool->dedicated && pool->health == POOL_SOUND)
		pool_release_emptied(pool);
	error_restore(&cause);
	pool_refresh(pool);
	pthread_cond_broadcast(&pool->changed);
}
