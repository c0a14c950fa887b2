// SPDX-License-Identifier: MIT
/* The process's pools: their handles, their records, and what becomes of them at fork(). */
#include <stdlib.h>
#include <string.h>

#include "lib/base/addresses.h"
#include "lib/base/array.h"
#include "lib/base/fork.h"
#include "lib/pool/cache.h"
#include "lib/pool/events.h"
#include "lib/pool/turn.h"

static void before_fork(void);
static void in_parent(void);
static void in_child(void);

DEFINE_GLOBAL_LOCK(pools_lock, RANK_POOLS, .prepare = before_fork, .parent = in_parent,
		   .child = in_child);

struct handle_table pool_handles;

/* Every record ever made, by the index of its handles, which is also its slot for caches. */
static struct pool **records;
static size_t nr_records, capacity;
/* Those that have references, oldest first. */
static DEFINE_LIST(pools);

static struct pool *record_at(size_t index)
{
	struct pool *pool;

	if (index < nr_records)
		return records[index];
	if (!array_reserve(records, nr_records, capacity))
		return NULL;
	pool = aligned_alloc(__alignof__(*pool), sizeof(*pool));
	if (!pool)
		return NULL;
	memset(pool, 0, sizeof(*pool));
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->changed, NULL);
	list_init(&pool->caches);
	list_init(&pool->turns);
	holding_init(&pool->turn_holder);
	records[nr_records++] = pool;
	return pool;
}

struct pool *pool_take(void)
{
	struct berth_pool *handle;
	struct pool *pool = NULL;

	pthread_mutex_lock(&pools_lock);
	handle = handle_add(&pool_handles, NULL);
	if (handle)
		pool = record_at(handle_index(handle));
	if (pool) {
		handle_set(&pool_handles, handle, pool);
		pool->listed_as = handle;
		pool->refs = 1;
		list_add_tail(&pool->link, &pools);
	} else {
		handle_remove(&pool_handles, handle);
	}
	pthread_mutex_unlock(&pools_lock);
	return pool;
}

static void put_locked(struct pool *pool)
{
	if (--pool->refs)
		return;
	list_del(&pool->link);
	handle_remove(&pool_handles, pool->listed_as);
}

void pool_get(struct pool *pool)
{
	pthread_mutex_lock(&pools_lock);
	debug_assert(pool->refs);
	pool->refs++;
	pthread_mutex_unlock(&pools_lock);
}

void pool_put(struct pool *pool)
{
	pthread_mutex_lock(&pools_lock);
	put_locked(pool);
	pthread_mutex_unlock(&pools_lock);
}

struct pool *pool_next(struct pool *pool)
{
	struct list *link = pool ? &pool->link : &pools;
	struct pool *next = NULL;

	pthread_mutex_lock(&pools_lock);
	if (link->next != &pools) {
		next = container_of(link->next, struct pool, link);
		next->refs++;
	}
	if (pool)
		put_locked(pool);
	pthread_mutex_unlock(&pools_lock);
	return next;
}

static void before_fork(void)
{
	for (size_t i = 0; i < nr_records; i++) {
		pool_lock(records[i]);
		caches_stop(records[i]);
	}
}

static void in_parent(void)
{
	for (size_t i = 0; i < nr_records; i++) {
		caches_resume(records[i]);
		pool_unlock(records[i]);
	}
}

/* Only private host pages that no GPU knows of are copied into a child. */
static bool survives_fork(struct pool *pool)
{
	struct chunk *chunk;

	if (pool->change || !home_is_private(&pool->home))
		return false;
	for (size_t i = 0; i < pool->peer_count; i++)
		if (!node_is_cpu(pool->peers[i]))
			return false;
	list_for_each_entry(chunk, &pool->chunks, link) {
		if (!home_is_private(&chunk->home))
			return false;
		for (int kind = 0; kind < NR_NODE_KINDS; kind++)
			if (chunk->registrations[kind])
				return false;
		/* The threads that were copying did not come along. */
		chunk->users = 0;
	}
	return !events_lost_at_fork(pool);
}

/*
 * A mapping that fork() did not copy leaves a hole, where the index still has the pool. The child's
 * own memory must not land there. The driver may have made that mapping, so every chunk is tried.
 */
static void fill_holes(struct pool *pool)
{
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (chunk->mapped)
			addresses_fill_hole(chunk->map.addr, chunk->map.size);
}

static void in_child(void)
{
	for (size_t i = 0; i < nr_records; i++) {
		struct pool *pool = records[i];

		pthread_cond_init(&pool->changed, NULL);
		turns_drop_others(pool);
		if (pool->health != POOL_DEAD && pool->health != POOL_FORKED &&
		    !survives_fork(pool)) {
			pool->health = POOL_FORKED;
			pool->open = false;
			pool->change = NULL;
			fill_holes(pool);
		}
		caches_drop_others(pool);
		caches_resume(pool);
		pool_unlock(pool);
	}
}
