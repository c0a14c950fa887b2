// SPDX-License-Identifier: MIT
/* Eviction: wait for the pool's users, save what is live, and only then give the backing up. */
#include "lib/store/backup.h"
#include "lib/evict/remap.h"
#include "lib/evict/state.h"
#include "lib/driver/node.h"

int evict_check_caps(struct berth_pool *pool)
{
	const struct home *home = &pool->home;
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (!(chunk->home.traits.caps & BERTH_CAP_EVICT))
			home = &chunk->home;
	if (home->traits.caps & BERTH_CAP_EVICT)
		return 0;
	return fail(
		-EOPNOTSUPP,
		"%s's driver cannot give this kind of memory its addresses back, so it cannot be evicted; use device memory",
		node_text(home->spec.node).s);
}

static int check_unused(struct berth_pool *pool)
{
	if (evict_pinned(pool))
		return -EBUSY;
	if (pool->exports)
		return fail(-EBUSY, "it has live exports (%zu); berth_unexport() them first",
			    pool->exports);
	return 0;
}

void evict_unback(struct berth_pool *pool)
{
	struct saved_error cause;
	struct chunk *chunk;

	/* A refusal is often a passing one, so each gets a second try. */
	error_save(&cause);
	list_for_each_entry(chunk, &pool->chunks, link)
		if (chunk_unback(chunk))
			chunk_unback(chunk);
	backing_retry(pool);
	error_restore(&cause);
}

static int add_size(void *total, uintptr_t addr __maybe_unused, size_t size)
{
	*(uint64_t *)total += size;
	return 0;
}

/* Drops the lock while it copies. */
static int save(struct turn *turn, struct backup **result)
{
	struct evict_state *state = turn->state;
	struct backup *backup;
	DEFINE_LIST(kept);
	int ret = backup_create(turn->pool, &backup);

	if (ret)
		return ret;
	segments_move(&kept, &state->kept);
	pool_unlock(turn->pool);
	ret = backup_save(backup, turn, &kept);
	if (ret) {
		DEFINE_LIST(used);

		if (state->opts.flags & BERTH_EVICT_KEEP_BACKUP)
			backup_take_segments(backup, &used);
		segments_move(&used, &kept);
		segments_move(&kept, &used);
		backup_free(backup);
	} else {
		*result = backup;
	}
	pool_lock(turn->pool);
	segments_move(&state->kept, &kept);
	return ret;
}

/* From here on nothing can fail. */
static void commit(struct turn *turn, struct backup *backup, size_t held)
{
	struct berth_evict_info *info = &turn->state->info;
	struct berth_pool *pool = turn->pool;

	info->discarded_bytes = 0;
	if (backup) {
		backup_attach(backup, pool);
		info->backup_node = backup->node;
		info->io = backup->file.io;
		info->staging_bytes = backup->staging_bytes;
	} else {
		pool_walk_live(pool, add_size, &info->discarded_bytes);
	}
	turn->state->backup = backup;
	segments_release(&turn->state->kept);
	room_note_eviction();
	heap_release_idle(pool, SIZE_MAX);
	evict_unback(pool);
	info->returned_bytes = held - pool->held;
	info->generation++;
	info->evictions++;
}

static void trim_drivers(struct berth_pool *pool)
{
	const struct backend *backend = backend_of_node(pool->home.spec.node);

	/* The queue and staging that the copy used are the GPU's memory too. */
	if (backend->trim)
		backend->trim();
}

static int evict_changing(struct turn *turn)
{
	struct berth_pool *pool = turn->pool;
	struct backup *backup = NULL;
	size_t held = pool->held;
	int ret = check_unused(pool);

	if (!ret)
		ret = remap_drain(turn);
	/* A block freed behind a fence since the notice is not live, but is still in use. */
	if (!ret && pool->stream) {
		pool_unlock(pool);
		ret = stream_settle(pool);
		pool_lock(pool);
	}
	if (!ret)
		ret = turn_advance(turn, 0);
	if (!ret && turn->tier != BERTH_TIER_DISCARD)
		ret = save(turn, &backup);
	if (turn->device_lost)
		pool_break(pool);
	if (ret)
		return ret;
	commit(turn, backup, held);
	trim_drivers(pool);
	return 0;
}

static int evict_resident(struct turn *turn)
{
	struct berth_pool *pool = turn->pool;
	bool warned = false;
	int ret = remap_give_notice(turn, &warned);

	if (!ret)
		ret = pool_begin_change(pool, POOL_EVICTING);
	if (ret > 0) {
		ret = evict_changing(turn);
		pool_end_change(pool, ret ? POOL_RESIDENT : POOL_EVICTED);
	}
	if (ret && warned && !turn->state->orphaned) {
		pool_unlock(pool);
		turn_after_remap(turn);
		pool_lock(pool);
	}
	return ret;
}

int evict_in_turn(struct turn *turn)
{
	struct berth_pool *pool = turn->pool;
	size_t held = pool->held;
	int ret;

	if (pool->state == POOL_EVICTED) {
		evict_unback(pool);
		turn->state->info.returned_bytes += held - pool->held;
		return 0;
	}
	ret = pool_check_resident(pool);
	if (!ret)
		ret = evict_check_caps(pool);
	if (!ret)
		ret = check_unused(pool);
	if (!ret)
		ret = evict_resident(turn);
	segments_retry();
	return ret ? fail_in(ret, "cannot evict pool \"%s\"", pool->name) : 0;
}

int berth_pool_evict(struct berth_pool *pool, enum berth_tier tier)
{
	struct turn turn = { .kind = TURN_EVICT, .tier = tier };
	int ret = evict_check_tier(tier);

	if (!ret)
		ret = turn_take(pool, &turn);
	if (ret)
		return ret;
	ret = evict_in_turn(&turn);
	turn_end(&turn);
	pool_unlock(pool);
	return ret;
}
