// SPDX-License-Identifier: MIT
/* The process's pools: their handles, their ids, and what becomes of them at fork(). */
#include <stdlib.h>
#include <string.h>

#include "lib/pool/cache.h"
#include "lib/base/fork.h"
#include "lib/pool/hooks.h"
#include "lib/driver/node.h"

static void before_fork(void);
static void in_parent(void);
static void in_child(void);

DEFINE_GLOBAL_LOCK(pools_lock, RANK_POOLS, .prepare = before_fork, .parent = in_parent,
		   .child = in_child);

/* Every handle ever made, by slot. One without references is free for reuse. */
static struct berth_pool **pools;
static unsigned int nr_pools;
static uint64_t last_id;

static struct berth_pool *new_handle(void)
{
	struct berth_pool **larger = reallocarray(pools, nr_pools + 1, sizeof(*pools));
	struct berth_pool *pool;

	if (!larger)
		return NULL;
	pools = larger;
	pool = aligned_alloc(__alignof__(*pool), sizeof(*pool));
	if (!pool)
		return NULL;
	memset(pool, 0, sizeof(*pool));
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->changed, NULL);
	list_init(&pool->caches);
	pool->slot = nr_pools;
	pools[nr_pools++] = pool;
	return pool;
}

struct berth_pool *pool_take(void)
{
	/* In turn, so that a stale handle stays dead for as long as possible. */
	static unsigned int cursor;
	struct berth_pool *pool = NULL;

	pthread_mutex_lock(&pools_lock);
	for (unsigned int i = 0; i < nr_pools && !pool; i++) {
		cursor = (cursor + 1) % nr_pools;
		if (!pools[cursor]->refs)
			pool = pools[cursor];
	}
	if (!pool)
		pool = new_handle();
	if (pool)
		pool->refs = 1;
	pthread_mutex_unlock(&pools_lock);
	return pool;
}

void pool_publish(struct berth_pool *pool)
{
	pthread_mutex_lock(&pools_lock);
	store_release(&pool->id, ++last_id);
	pthread_mutex_unlock(&pools_lock);
}

void pool_withdraw(struct berth_pool *pool)
{
	pthread_mutex_lock(&pools_lock);
	store_release(&pool->id, 0);
	pthread_mutex_unlock(&pools_lock);
}

void pool_put(struct berth_pool *pool)
{
	pthread_mutex_lock(&pools_lock);
	if (!--pool->refs)
		pool_clear(pool);
	pthread_mutex_unlock(&pools_lock);
}

struct berth_pool *pool_find(uint64_t id)
{
	struct berth_pool *pool = NULL;

	pthread_mutex_lock(&pools_lock);
	for (unsigned int i = 0; id && i < nr_pools && !pool; i++)
		if (pools[i]->id == id)
			pool = pools[i];
	pthread_mutex_unlock(&pools_lock);
	return pool;
}

struct berth_pool *pool_get_after(uint64_t id)
{
	struct berth_pool *pool = NULL;

	pthread_mutex_lock(&pools_lock);
	for (unsigned int i = 0; i < nr_pools; i++)
		if (pools[i]->id > id && (!pool || pools[i]->id < pool->id))
			pool = pools[i];
	if (pool)
		pool->refs++;
	pthread_mutex_unlock(&pools_lock);
	return pool;
}

static void before_fork(void)
{
	for (unsigned int i = 0; i < nr_pools; i++) {
		pool_lock(pools[i]);
		caches_stop(pools[i]);
	}
}

static void in_parent(void)
{
	for (unsigned int i = 0; i < nr_pools; i++) {
		caches_resume(pools[i]);
		pool_unlock(pools[i]);
	}
}

static bool home_is_private(const struct home *home)
{
	return node_is_cpu(home->spec.node) && backend_is_host(home->traits.backend) &&
	       !home->keeps && !(home->spec.flags & BERTH_POOL_EXPORTABLE);
}

/* Only private host pages that no GPU knows of are copied into a child. */
static bool survives_fork(struct berth_pool *pool)
{
	struct chunk *chunk;

	if (pool_changing(pool) || !home_is_private(&pool->home))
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
	}
	return pool->state != POOL_EVICTED || evict_survives_fork(pool);
}

static void in_child(void)
{
	for (unsigned int i = 0; i < nr_pools; i++) {
		struct berth_pool *pool = pools[i];

		/* Those who waited on it, or held the pool, did not come along. */
		pthread_cond_init(&pool->changed, NULL);
		pool->users = 0;
		if (pool->state != POOL_DEAD && pool->state != POOL_FORKED && !survives_fork(pool))
			pool->state = POOL_FORKED;
		caches_drop_others(pool);
		caches_resume(pool);
		pool_unlock(pool);
	}
}
