/* SPDX-License-Identifier: MIT */
/* How features above the pools hear of what happens to them. A pool names no feature. */
#ifndef LIB_POOL_EVENTS_H
#define LIB_POOL_EVENTS_H

#include "lib/pool/block.h"

struct shortage;

/* Any of these may be NULL. "Locked" means under the pool's lock. */
struct pool_events {
	/* Unlocked: a pool is about to be made. It may refuse. */
	int (*prepare_create)(void);
	/* Locked: a block was freed that is sealed or has a file, or whose pool is not open. */
	void (*block_freed)(struct pool *pool, uintptr_t addr, size_t size);
	/* Locked: a block has lost its seal. */
	void (*unsealed)(struct pool *pool, uintptr_t addr, size_t size);
	/* Locked: takes over a detached block that a captured graph may still use. */
	void (*keep_captured)(struct block *block);
	/* Locked: a chunk that has a backup is being destroyed. */
	void (*chunk_gone)(struct chunk *chunk);

	/* Unlocked: releases freed blocks whose fences are done, or with @wait waits for some. */
	bool (*reclaim)(struct pool *pool, bool wait);
	/* Unlocked: waits for all the pool's fences, and releases their blocks. */
	int (*settle)(struct pool *pool);
	/* Whether the calling thread is running a fence of @pool, for which a change would wait. */
	bool (*in_fence)(const struct pool *pool);
	/*
	 * Unlocked: a budget or the driver refused @pool memory under @key, of which it lacks at
	 * least @needed bytes. True if some came back. If not, it may add to the last error.
	 */
	bool (*make_room)(struct pool *pool, struct budget_key key, uint64_t needed);
	/* Unlocked: retries in the queue for room, for as long as the pool waits. */
	int (*wait_for_room)(struct shortage *shortage);
	/* Unlocked: has other processes drop @bytes of cached backups on @node, or with 0 on any. */
	void (*drop_caches_elsewhere)(int node, uint64_t bytes);

	/* Unlocked, in the turn of berth_pool_destroy(). It may refuse. */
	int (*prepare_destroy)(struct pool *pool);
	/* Locked, with the pool empty: drops the feature's state. */
	void (*destroy)(struct pool *pool);
	/* Locked, in the child of a fork(): whether the feature's state is of no use there. */
	bool (*lost_at_fork)(struct pool *pool);
	/* Unlocked: gives back what is idle, and retries what drivers refused. */
	void (*trim)(void);
	/* Locked: checks the feature's records, as berth_pool_validate(). */
	int (*validate)(struct pool *pool);

	/*
	 * Describes memory in no pool for a copy. @end arrives as plain host memory, and may be
	 * shortened. Returns 1 if unlocate() must follow, 0 if it is not the feature's, or an errno.
	 */
	int (*locate)(struct endpoint *end, bool write);
	void (*unlocate)(const struct endpoint *end);
};

#define DEFINE_POOL_EVENTS(name, ...)                           \
	static const struct pool_events name = { __VA_ARGS__ }; \
	REGISTRY_ADD(features, name)

/* Each tells every feature, or asks them in turn until one gives an answer other than 0. */
int events_prepare_create(void);
void events_block_freed(struct pool *pool, uintptr_t addr, size_t size);
void events_unsealed(struct pool *pool, uintptr_t addr, size_t size);
void events_keep_captured(struct block *block);
void events_chunk_gone(struct chunk *chunk);
bool events_reclaim(struct pool *pool, bool wait);
int events_settle(struct pool *pool);
bool events_in_fence(const struct pool *pool);
bool events_make_room(struct pool *pool, struct budget_key key, uint64_t needed);
int events_wait_for_room(struct shortage *shortage);
void events_drop_caches_elsewhere(int node, uint64_t bytes);
int events_prepare_destroy(struct pool *pool);
void events_destroy(struct pool *pool);
bool events_lost_at_fork(struct pool *pool);
void events_trim(void);
int events_validate(struct pool *pool);
/* Sets *@owner to the feature whose unlocate() must follow, or to NULL. */
int events_locate(struct endpoint *end, bool write, const struct pool_events **owner);

#endif
