// SPDX-License-Identifier: MIT
/* A pool's eviction options, pins and figures, and what the allocator asks about them. */
#include <inttypes.h>
#include <stdlib.h>

#include "lib/store/backup.h"
#include "lib/evict/state.h"
#include "lib/base/fork.h"
#include "lib/driver/node.h"
#include "lib/base/sized.h"

#define EVICT_FLAGS (BERTH_EVICT_KEEP_BACKUP | BERTH_EVICT_AUTO)

struct evict_state *evict_state_peek(struct berth_pool *pool)
{
	struct evict_state *state = pool->evict;

	/* The threads that were waiting did not come along into the child of a fork(). */
	if (state && state->process != process_generation()) {
		state->process = process_generation();
		list_init(&state->turns);
	}
	return state;
}

struct evict_state *evict_state_get(struct berth_pool *pool)
{
	struct evict_state *state = evict_state_peek(pool);

	if (state)
		return state;
	state = calloc(1, sizeof(*state));
	if (!state)
		return NULL;
	list_init(&state->turns);
	list_init(&state->kept);
	state->process = process_generation();
	room_note_unpin(state);
	pool->evict = state;
	return state;
}

int evict_check_tier(enum berth_tier tier)
{
	if ((unsigned int)tier > BERTH_TIER_DISCARD)
		return fail(-EINVAL, "%d is not a tier; use a BERTH_TIER_* value", (int)tier);
	return 0;
}

static int check_opts(const struct berth_evict_opts *opts)
{
	const struct backend *backend;
	int ret = evict_check_tier(opts->auto_tier);

	if (ret)
		return ret;
	if (opts->flags & ~EVICT_FLAGS)
		return fail(-EINVAL, "unknown flags %#llx; use BERTH_EVICT_* values",
			    opts->flags & ~EVICT_FLAGS);
	if (opts->reserved)
		return fail(-EINVAL, "the reserved field of the options must be zero");
	if (!opts->backup_node)
		return 0;
	if (!node_is_cpu(opts->backup_node))
		return fail(-EINVAL, "backups go to a NUMA node; give BERTH_CPU(n) or 0");
	return node_open(opts->backup_node, &backend);
}

int berth_pool_set_evict_opts(struct berth_pool *pool, const struct berth_evict_opts *opts)
{
	struct turn turn = { .kind = TURN_OTHER };
	struct berth_evict_opts new;
	struct evict_state *state;
	int ret = sized_in(&new, opts);

	if (!ret)
		ret = check_opts(&new);
	if (!ret)
		ret = turn_take(pool, &turn);
	if (ret)
		return ret;
	state = turn.state;
	if (new.flags & BERTH_EVICT_AUTO)
		ret = evict_check_caps(pool);
	if (!ret) {
		if (!(new.flags &BERTH_EVICT_KEEP_BACKUP))
			segments_release(&state->kept);
		state->opts = new;
	}
	turn_end(&turn);
	pool_unlock(pool);
	return ret;
}

static enum berth_evict_state public_state(struct berth_pool *pool)
{
	if (pool->state == POOL_EVICTING)
		return BERTH_STATE_EVICTING;
	if (pool->state == POOL_RESTORING)
		return BERTH_STATE_RESTORING;
	return pool->state == POOL_EVICTED ? BERTH_STATE_EVICTED : BERTH_STATE_RESIDENT;
}

int berth_pool_evict_info(struct berth_pool *pool, struct berth_evict_info *info)
{
	struct berth_evict_info now = { 0 };
	const struct evict_state *state;
	const struct segment *segment;
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	state = evict_state_peek(pool);
	if (state) {
		now = state->info;
		list_for_each_entry(segment, &state->kept, link)
			segment_count(segment, &now);
		if (state->backup)
			backup_count(state->backup, &now);
	}
	now.state = public_state(pool);
	if (pool->state == POOL_BROKEN)
		ret = pool_check_resident(pool);
	pool_unlock(pool);
	return ret ? ret : sized_out(info, &now);
}

static int pin_in_turn(struct berth_pool *pool)
{
	struct turn turn = { .kind = TURN_RESTORE };
	int ret = turn_queue(pool, &turn);

	if (ret)
		return ret;
	turn_cancel_automatic(pool);
	ret = turn_wait(&turn);
	if (!ret)
		ret = restore_in_turn(&turn);
	if (!ret)
		turn.state->info.pins++;
	turn_end(&turn);
	return ret;
}

int berth_pool_pin(struct berth_pool *pool)
{
	struct evict_state *state;
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	state = evict_state_peek(pool);
	/* A turn that is under way checks for pins again after its callbacks. */
	if (state && pool->state == POOL_RESIDENT && (state->info.pins || turn_is_ours(pool)))
		state->info.pins++;
	else
		ret = pin_in_turn(pool);
	pool_unlock(pool);
	return ret;
}

int berth_pool_unpin(struct berth_pool *pool)
{
	struct evict_state *state;
	int ret = pool_enter(pool);

	if (ret)
		return ret;
	state = evict_state_peek(pool);
	if (!state || !state->info.pins)
		ret = fail(-EINVAL, "pool \"%s\" is not pinned; unpin once for each pin",
			   pool->name);
	else if (!--state->info.pins)
		room_note_unpin(state);
	pool_unlock(pool);
	return ret;
}

bool evict_pinned(struct berth_pool *pool)
{
	uint64_t pins = pool->evict ? pool->evict->info.pins : 0;

	if (pins)
		error_set("pool \"%s\" is pinned (count %" PRIu64 "); berth_pool_unpin() it first",
			  pool->name, pins);
	return pins;
}

void evict_block_freed(struct berth_pool *pool, uintptr_t addr, size_t size)
{
	/* During a restore the pieces are being read, so they stay until it ends. */
	if (pool->evict && pool->evict->backup)
		backup_forget(pool->evict->backup, addr, size, pool->state == POOL_EVICTED);
}

bool evict_survives_fork(struct berth_pool *pool)
{
	return !pool->evict || !pool->evict->backup || backup_is_inherited(pool->evict->backup);
}

static bool has_job(struct evict_state *state)
{
	const struct turn *turn;

	list_for_each_entry(turn, &state->turns, link)
		if (turn->background)
			return true;
	return false;
}

int evict_prepare_destroy(struct berth_pool *pool)
{
	struct evict_state *state;
	int ret = 0;

	pool_lock(pool);
	while (!ret && (state = evict_state_peek(pool)) && turn_current(pool)) {
		if (turn_waits_for_us(pool)) {
			ret = fail(-EDEADLK, "a callback of pool \"%s\" cannot destroy that pool",
				   pool->name);
		} else if (has_job(state)) {
			ret = fail(-EBUSY,
				   "pool \"%s\" has a job under way; berth_job_wait() first",
				   pool->name);
		} else {
			turn_cancel_automatic(pool);
			pthread_cond_wait(&pool->changed, &pool->lock);
		}
	}
	if (!ret && pool->evict)
		pool->evict->dying = true;
	pool_unlock(pool);
	return ret;
}

void evict_cancel_destroy(struct berth_pool *pool)
{
	pool_lock(pool);
	if (pool->evict)
		pool->evict->dying = false;
	pool_unlock(pool);
}

void evict_trim(void)
{
	segments_retry();
}

void evict_destroy(struct berth_pool *pool)
{
	struct evict_state *state;
	struct backup *backup = NULL;

	pool_lock(pool);
	state = evict_state_peek(pool);
	if (state) {
		backup = state->backup;
		state->backup = NULL;
		segments_release(&state->kept);
		state->orphaned = true;
		if (list_empty(&state->turns))
			free(state);
		pool->evict = NULL;
	}
	pool_unlock(pool);
	backup_free(backup);
	segments_retry();
}
