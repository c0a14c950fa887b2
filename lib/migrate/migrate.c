// SPDX-License-Identifier: MIT
/* A migration's turn at the pool, from the callbacks before it to those after. */
#include "lib/evict/remap.h"
#include "lib/pool/hooks.h"
#include "lib/migrate/migrate.h"
#include "lib/driver/node.h"

void migrate_destroy(struct berth_pool *pool)
{
	migration_free(pool->stranded);
	pool->stranded = NULL;
}

static int rescue(struct berth_pool *pool, struct turn *turn)
{
	struct migration *migration = pool->stranded;
	int ret;

	migration->turn = turn;
	ret = migration_undo(migration);
	if (!ret)
		migrate_destroy(pool);
	return ret;
}

/* Drivers unmap without waiting for queued work, which includes that on deferred frees. */
static int wait_for_work(const struct request *request, struct turn *turn)
{
	int ret = remap_drain(turn);

	if (ret || request->block)
		return ret;
	pool_unlock(request->pool);
	ret = stream_settle(request->pool);
	pool_lock(request->pool);
	return ret;
}

/* Keeps the first error. What cannot be undone is left in pool->stranded. */
static void give_up(struct migration *migration)
{
	struct berth_pool *pool = migration->pool;
	struct saved_error cause;
	bool undone;

	error_save(&cause);
	undone = !pool->broken && !migration_undo(migration);
	error_restore(&cause);
	if (undone) {
		migration_free(migration);
		return;
	}
	pool->stranded = migration;
	if (!pool->broken)
		error_set(
			"%s; going back failed too, so repeat the migration before using the pool",
			berth_last_error());
}

static int move_to(const struct request *request, const struct home *target, struct turn *turn,
		   bool *remapped)
{
	struct berth_pool *pool = request->pool;
	struct migration *migration;
	int ret;

	if (!request->block)
		heap_release_idle(pool, SIZE_MAX);
	ret = migration_create(request, target, turn, &migration);
	if (ret)
		return ret;
	ret = migration_run(migration);
	*remapped |= migration->lifted || (migration->count && migration->moves[0].moved);
	if (ret) {
		give_up(migration);
		return ret;
	}
	migration_free(migration);
	if (!request->block)
		pool_set_home(pool, target);
	return 0;
}

static int migrate_changing(const struct request *request, struct turn *turn, bool *remapped)
{
	struct home target;
	int ret = 0;

	if (request->pool->stranded) {
		*remapped = true;
		ret = rescue(request->pool, turn);
	}
	/* Again, since callbacks and other threads have run. */
	if (!ret)
		ret = migrate_find_target(request, &target);
	if (ret)
		return ret;
	ret = wait_for_work(request, turn);
	if (!ret)
		ret = move_to(request, &target, turn, remapped);
	home_exit(&target);
	return ret;
}

/* The queue and staging that the copies used are a GPU's memory too. */
static void trim_driver(int node)
{
	const struct backend *backend = backend_of_node(node);
	struct saved_error cause;

	error_save(&cause);
	if (backend->trim)
		backend->trim();
	error_restore(&cause);
}

static int migrate_in_turn(const struct request *request, struct turn *turn, bool *remapped)
{
	struct berth_pool *pool = request->pool;
	int ret = turn_relock(turn), left = pool->home.spec.node;

	/* Only a migration may change a stranded pool. Nobody sees it resident. */
	if (!ret && pool->state == POOL_STRANDED)
		pool->state = POOL_RESIDENT;
	if (!ret)
		ret = pool_begin_change(pool, POOL_MOVING);
	if (ret > 0) {
		ret = migrate_changing(request, turn, remapped);
		pool_end_change(pool, pool->stranded ? POOL_STRANDED : POOL_RESIDENT);
	}
	pool_unlock(pool);
	if (*remapped && !request->block)
		trim_driver(left);
	return ret;
}

static void name_subject(const struct request *request)
{
	if (request->block)
		error_prefix("cannot migrate the block at %p", request->block);
	else
		error_prefix("cannot migrate pool \"%s\"", request->pool->name);
}

/* Finds a block's pool. A stranded pool passes, since migrating is what mends it. */
static int check(struct request *request, const char *call)
{
	struct block block;
	struct home target;
	int ret = request->placed ? 0 : nodes_open(&request->node, 1);

	if (!ret)
		ret = request->pool ? pool_enter(request->pool) :
				      block_enter(request->block, call, &block);
	if (ret)
		return ret;
	if (!request->pool)
		request->pool = block.pool;
	if (request->pool->state != POOL_STRANDED)
		ret = pool_check_resident(request->pool);
	if (!ret)
		ret = migrate_find_target(request, &target);
	if (!ret)
		home_exit(&target);
	else
		name_subject(request);
	pool_unlock(request->pool);
	return ret;
}

/* Checking first spares the callbacks a migration that cannot happen. */
static int migrate(struct request *request, const char *call)
{
	bool remapped = false;
	struct turn turn;
	int ret = check(request, call);

	if (!ret)
		ret = remap_begin(request->pool, request->block, &turn);
	if (ret)
		return ret;
	ret = migrate_in_turn(request, &turn, &remapped);
	if (ret)
		name_subject(request);
	remap_end(&turn, remapped);
	return ret;
}

/* Without this, a NULL pool would be taken for a request about a block. */
static int fail_no_pool(void)
{
	return pool_enter(NULL);
}

int berth_migrate(void *ptr, int node)
{
	return migrate(&(struct request){ .block = ptr, .node = node }, __func__);
}

int berth_pool_migrate(struct berth_pool *pool, int node)
{
	struct request request = { .pool = pool, .node = node };

	return pool ? migrate(&request, __func__) : fail_no_pool();
}

int berth_place(void *ptr, const struct berth_placement *placement)
{
	struct request request = { .block = ptr, .placement = placement, .placed = true };

	return migrate(&request, __func__);
}

int berth_pool_place(struct berth_pool *pool, const struct berth_placement *placement)
{
	struct request request = { .pool = pool, .placement = placement, .placed = true };

	return pool ? migrate(&request, __func__) : fail_no_pool();
}

int berth_can_migrate(const void *ptr, int node)
{
	return check(&(struct request){ .block = ptr, .node = node }, __func__);
}

int berth_pool_can_migrate(struct berth_pool *pool, int node)
{
	struct request request = { .pool = pool, .node = node };

	return pool ? check(&request, __func__) : fail_no_pool();
}
