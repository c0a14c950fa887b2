// SPDX-License-Identifier: MIT
/* A migration's turn at the pool, from the callbacks before it to those after. */
#include "lib/base/call.h"
#include "lib/migrate/migrate.h"

static void drop_stranded(struct pool *pool)
{
	struct migration *migration = pool->stranded;

	if (!migration)
		return;
	/* This is reached with a lifted chunk only once the pool has no block left. */
	if (migration->lifted)
		chunk_set_state(migration->lifted->chunk, CHUNK_EMPTY);
	migration_free(migration);
	pool->stranded = NULL;
}

static bool is_stranded(struct pool *pool)
{
	return pool->stranded;
}

DEFINE_POOL_EVENTS(attach_migration, .destroy = drop_stranded, .lost_at_fork = is_stranded);

/* Puts the chunks of a migration that was cut short back as they were. */
static int rescue(struct change *change)
{
	struct pool *pool = change->turn.pool;
	struct migration *migration = pool->stranded;
	int ret;

	for (size_t i = 0; i < migration->count; i++)
		change_add(change, migration->moves[i].chunk);
	ret = remap_wait_for_work(pool, true) ?: migration_undo(migration);
	if (ret)
		return ret;
	drop_stranded(pool);
	store_relaxed(&pool->health, POOL_SOUND);
	return 0;
}

/* Keeps the first error. What cannot be undone is left in pool->stranded. */
static void give_up(struct migration *migration)
{
	struct pool *pool = migration->pool;
	struct saved_error cause;
	bool undone;

	error_save(&cause);
	undone = pool->health != POOL_LOST && !migration_undo(migration);
	error_restore(&cause);
	if (undone) {
		migration_free(migration);
		return;
	}
	pool->stranded = migration;
	if (pool->health == POOL_LOST)
		return;
	store_relaxed(&pool->health, POOL_STRANDED);
	error_set("%s; going back failed too, so repeat the migration before using the pool",
		  berth_last_error());
}

/* Drivers unmap without waiting for queued work, which includes that on deferred frees. */
static int take_chunks(const struct request *request, struct change *change)
{
	int ret;

	if (request->block) {
		change_add(change, migrate_next_chunk(request, NULL));
		return remap_wait_for_change(change, true);
	}
	ret = remap_wait_for_work(request->pool, false);
	if (ret)
		return ret;
	pool_release_idle(request->pool, SIZE_MAX);
	change_add_all(change);
	return 0;
}

static int move_to(const struct request *request, const struct home *target, struct change *change)
{
	struct pool *pool = request->pool;
	struct migration *migration;
	int ret = take_chunks(request, change) ?: change_isolate(change);

	ret = ret ?: migration_create(request, target, &migration);
	if (ret)
		return ret;
	ret = migration_run(migration);
	pool->remaps += migration->lifted || (migration->count && migration->moves[0].moved);
	if (ret) {
		give_up(migration);
		return ret;
	}
	migration_free(migration);
	if (!request->block)
		pool_set_home(pool, target);
	return 0;
}

static int migrate_changing(const struct request *request, struct change *change)
{
	struct home target;
	int ret = 0;

	if (request->pool->stranded) {
		request->pool->remaps++;
		ret = rescue(change);
	}
	/* It asks again, since callbacks and other threads have run. */
	ret = ret ?: migrate_find_target(request, &target);
	if (ret)
		return ret;
	ret = move_to(request, &target, change);
	home_exit(&target);
	return ret;
}

/* A stranded pool passes, since migrating is what mends it. */
static int check_whole(struct pool *pool)
{
	return pool->health == POOL_STRANDED ? 0 : pool_check_present(pool);
}

static int migrate_in_turn(const struct request *request, struct change *change)
{
	struct pool *pool = request->pool;
	int ret = check_whole(pool) ?: remap_check(pool, 0);

	ret = ret ?: remap_give_notice(pool, request->block);
	if (ret)
		return ret;
	ret = change_begin(change);
	if (!ret) {
		ret = migrate_changing(request, change);
		change_end(change);
	}
	remap_finish(pool);
	return ret;
}

static void name_subject(const struct request *request)
{
	if (request->block)
		error_prefix("cannot migrate the block at %p", request->block);
	else
		error_prefix("cannot migrate pool \"%s\"", request->pool->name);
}

/* Finds and locks the pool of @request, which is @handle unless it is about a block. */
static int enter(struct request *request, struct berth_pool *handle, bool of_block,
		 const char *call)
{
	struct block block;
	int ret = request->placed ? 0 : nodes_open(&request->node, 1);

	if (ret || !of_block)
		return ret ?: pool_enter(handle, &request->pool);
	ret = block_enter(request->block, call, &block);
	if (!ret)
		request->pool = block.pool;
	return ret;
}

static int check(const struct request *request)
{
	struct home target;
	int ret = check_whole(request->pool) ?: migrate_find_target(request, &target);

	if (!ret)
		home_exit(&target);
	return ret;
}

/* Checking first spares the callbacks a migration that cannot happen. */
static int migrate(const struct request *request)
{
	struct change change = { .kind = CHANGE_MIGRATE };
	int ret = check(request) ?: turn_take(request->pool, &change.turn);

	if (ret)
		return ret;
	ret = migrate_in_turn(request, &change);
	turn_end(&change.turn);
	return ret;
}

static int run_locked(const struct request *request, int (*work)(const struct request *request))
{
	int ret = work(request);

	if (ret)
		name_subject(request);
	pool_unlock(request->pool);
	return ret;
}

static int on_pool(struct berth_pool *handle, struct request *request,
		   int (*work)(const struct request *request))
{
	return enter(request, handle, false, NULL) ?: run_locked(request, work);
}

static int on_block(const char *call, struct request *request,
		    int (*work)(const struct request *request))
{
	return enter(request, NULL, true, call) ?: run_locked(request, work);
}

DEFINE_CALL(berth_migrate, void *, ptr, int, node)
{
	return on_block("berth_migrate", &(struct request){ .block = ptr, .node = node }, migrate);
}

DEFINE_CALL(berth_pool_migrate, struct berth_pool *, pool, int, node)
{
	return on_pool(pool, &(struct request){ .node = node }, migrate);
}

DEFINE_CALL(berth_place, void *, ptr, const struct berth_placement *, placement)
{
	struct request request = { .block = ptr, .placement = placement, .placed = true };

	return on_block("berth_place", &request, migrate);
}

DEFINE_CALL(berth_pool_place, struct berth_pool *, pool, const struct berth_placement *, placement)
{
	return on_pool(pool, &(struct request){ .placement = placement, .placed = true }, migrate);
}

DEFINE_CALL(berth_can_migrate, const void *, ptr, int, node)
{
	return on_block("berth_can_migrate", &(struct request){ .block = ptr, .node = node },
			check);
}

DEFINE_CALL(berth_pool_can_migrate, struct berth_pool *, pool, int, node)
{
	return on_pool(pool, &(struct request){ .node = node }, check);
}
