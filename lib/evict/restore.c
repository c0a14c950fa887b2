// SPDX-License-Identifier: MIT
/* Restore: back every chunk or none, fill them, and only then give the backup up. */
#include <sys/sysinfo.h>

#include "lib/base/error.h"
#include "lib/store/backup.h"
#include "lib/evict/state.h"
#include "lib/base/fork.h"
#include "numa/numa.h"

/* Others may take the room that was made, but not for ever. */
#define TRIES_MAX 64

/*
 * Pools that take turns get their buffers one pool at a time. Else two could
 * each take half of the room that one of them needs, and both fail.
 */
DEFINE_GLOBAL_LOCK(contest_lock, RANK_OUTER);

/* What the chunks under @key, or all of them if it is NULL, lack. */
static size_t unbacked_bytes(struct berth_pool *pool, const struct budget_key *key)
{
	const struct chunk *chunk;
	size_t bytes = 0;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (!chunk->map.buffer &&
		    (!key || budget_key_equal(*key, budget_key_of(&chunk->home))))
			bytes += chunk->map.size;
	return bytes;
}

static uint64_t saved_bytes(const struct backup *backup)
{
	struct berth_evict_info info = { 0 };

	if (backup)
		backup_count(backup, &info);
	return info.ram_bytes + info.disk_bytes;
}

/* Explicit huge pages come from the kernel's reserve, and what replaces them is checked then. */
static uint64_t ordinary_host_bytes(struct berth_pool *pool)
{
	const struct chunk *chunk;
	uint64_t bytes = 0;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (chunk->home.traits.counts_as_host &&
		    !placement_huge_size(chunk->home.spec.placement))
			bytes += chunk->map.size;
	return bytes;
}

/* Host pages are never refused: the kernel kills whoever touches too many. */
static int check_host_room(struct turn *turn)
{
	uint64_t needed =
		min_size(saved_bytes(turn->state->backup), ordinary_host_bytes(turn->pool));
	uint64_t room;
	struct sysinfo system;

	if (needed < CHUNK_STEP)
		return 0;
	room = host_room();
	if (needed <= room || sysinfo(&system) ||
	    needed - room <= (uint64_t)system.freeswap * system.mem_unit)
		return 0;
	return fail(
		-ENOMEM,
		"it needs %s of RAM, but the machine and the cgroup have %s free; free some and retry",
		size_text(needed).s, size_text(room).s);
}

/* On failure @key is the memory that was short. */
static int try_backing(struct turn *turn, struct budget_key *key)
{
	struct berth_pool *pool = turn->pool;
	struct chunk *chunk;
	int ret;

	/* A refusal of the whole costs no driver call, and tells the whole size. */
	*key = budget_key_of(&pool->home);
	ret = budget_check(*key, unbacked_bytes(pool, key));
	if (!ret)
		ret = check_host_room(turn);
	list_for_each_entry(chunk, &pool->chunks, link) {
		if (ret)
			break;
		*key = budget_key_of(&chunk->home);
		ret = chunk_back(chunk);
		/* Frees need the lock, and leave the chunks alone. */
		pool_unlock(pool);
		ret = ret ? ret : turn_advance(turn, 0);
		pool_lock(pool);
	}
	if (ret)
		evict_unback(pool);
	return ret;
}

static int try_backing_alone(struct turn *turn, struct budget_key *key)
{
	int ret;

	if (!(turn->state->opts.flags & BERTH_EVICT_AUTO))
		return try_backing(turn, key);
	pool_unlock(turn->pool);
	pthread_mutex_lock(&contest_lock);
	pool_lock(turn->pool);
	ret = try_backing(turn, key);
	pthread_mutex_unlock(&contest_lock);
	return ret;
}

static int back_chunks(struct turn *turn)
{
	struct berth_pool *pool = turn->pool;
	int ret = backing_check_limit(pool, unbacked_bytes(pool, NULL));
	bool again = !ret;

	for (int tries = 0; again && tries < TRIES_MAX; tries++) {
		struct saved_error cause;
		struct budget_key key;
		size_t needed;

		ret = try_backing_alone(turn, &key);
		if (ret != -ENOMEM)
			break;
		needed = unbacked_bytes(pool, &key);
		pool_unlock(pool);
		error_save(&cause);
		again = evict_find_room(pool, key, needed);
		error_restore(&cause);
		pool_lock(pool);
	}
	return ret;
}

/* @stale: a chunk may have kept its old buffer. */
static int zero_chunks(struct turn *turn, bool stale)
{
	struct chunk *chunk;
	int ret = 0;

	pool_unlock(turn->pool);
	list_for_each_entry(chunk, &turn->pool->chunks, link) {
		struct endpoint place;

		if (ret || (chunk->home.traits.zeroed && !stale))
			continue;
		place_in_chunk(&place, chunk_start(chunk), chunk->map.size);
		ret = endpoint_fill(&place, 0);
		turn->device_lost = ret == -EIO;
		ret = ret ? ret : turn_advance(turn, place.size);
	}
	pool_lock(turn->pool);
	return ret;
}

static int load(struct turn *turn)
{
	struct backup *backup = turn->state->backup;
	struct runs live;
	int ret = runs_still_live(turn->pool, &backup->runs, &live);

	if (ret)
		return ret;
	pool_unlock(turn->pool);
	ret = backup_load(backup, turn, &live);
	runs_free(&live);
	pool_lock(turn->pool);
	if (backup->file.fd >= 0) {
		turn->state->info.io = backup->file.io;
		turn->state->info.staging_bytes = backup->staging_bytes;
	}
	return ret;
}

static int restore_changing(struct turn *turn)
{
	struct backup *backup = turn->state->backup;
	struct berth_pool *pool = turn->pool;
	bool stale;
	int ret;

	/* Chunks whose blocks were freed meanwhile are not needed again. */
	heap_release_idle(pool, SIZE_MAX);
	evict_unback(pool);
	stale = pool->held;
	store_relaxed(&turn->total, backup ? saved_bytes(backup) : unbacked_bytes(pool, NULL));
	ret = back_chunks(turn);
	if (!ret)
		ret = backup ? load(turn) : zero_chunks(turn, stale);
	if (turn->device_lost) {
		pool_break(pool);
	} else if (ret) {
		evict_unback(pool);
		if (backup)
			backup_sweep(backup);
	}
	return ret;
}

static int restore_evicted(struct turn *turn)
{
	struct evict_state *state = turn->state;
	struct berth_pool *pool = turn->pool;
	struct backup *backup;
	int ret = pool_begin_change(pool, POOL_RESTORING);

	if (ret < 0)
		return ret;
	ret = restore_changing(turn);
	pool_end_change(pool, ret ? POOL_EVICTED : POOL_RESIDENT);
	if (ret)
		return ret;
	backup = state->backup;
	state->backup = NULL;
	state->info.generation++;
	if (backup && state->opts.flags & BERTH_EVICT_KEEP_BACKUP)
		backup_take_segments(backup, &state->kept);

	pool_unlock(pool);
	backup_free(backup);
	segments_retry();
	turn_after_remap(turn);
	return turn_relock(turn);
}

int restore_in_turn(struct turn *turn)
{
	struct berth_pool *pool = turn->pool;
	int ret = pool->state == POOL_EVICTED ? restore_evicted(turn) : pool_check_resident(pool);

	return ret ? fail_in(ret, "cannot restore pool \"%s\"", pool->name) : 0;
}

int berth_pool_restore(struct berth_pool *pool)
{
	struct turn turn = { .kind = TURN_RESTORE };
	int ret = turn_take(pool, &turn);

	if (ret)
		return ret;
	ret = restore_in_turn(&turn);
	turn_end(&turn);
	pool_unlock(pool);
	return ret;
}
