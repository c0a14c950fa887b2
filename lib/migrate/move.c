// SPDX-License-Identifier: MIT
/* Taking chunks to their other home. Going back is the same step again. */
#include <stdlib.h>

#include "lib/migrate/migrate.h"
#include "lib/store/layout.h"
#include "lib/store/pipeline.h"
#include "lib/store/plan.h"

#define for_each_move(move, migration)               \
	for (struct move *move = (migration)->moves; \
	     move < (migration)->moves + (migration)->count; move++)

/* Host pages are always moved, as some may have strayed from their node. */
static bool is_there(const struct chunk *chunk, const struct home *target)
{
	return !target->spec.placement && chunk->home.spec.node == target->spec.node;
}

int migration_create(const struct request *request, const struct home *target,
		     struct migration **result)
{
	size_t most = request->block ? 1 : request->pool->nr_chunks;
	struct migration *migration = calloc(1, sizeof(*migration) + most * sizeof(struct move));
	struct chunk *chunk = NULL;

	if (!migration)
		return fail_no_metadata();
	migration->pool = request->pool;
	/* The bytes are in RAM only for a moment, so no budget counts them. */
	store_init(&migration->store, NULL);
	image_init(&migration->image, &migration->store, 0);
	while ((chunk = migrate_next_chunk(request, chunk))) {
		struct move *move = &migration->moves[migration->count];

		if (is_there(chunk, target))
			continue;
		move->chunk = chunk;
		home_copy(&move->home, target);
		migration->count++;
	}
	*result = migration;
	return 0;
}

void migration_free(struct migration *migration)
{
	for_each_move(move, migration) {
		if (move->spare)
			backing_release(migration->pool, &move->home, move->spare);
		home_exit(&move->home);
	}
	image_clear(&migration->image, false);
	ram_drop_spare(&migration->store);
	free(migration);
}

/* All of a chunk is copied, since freed blocks that queued work may use keep their bytes too. */
static int place_image(struct migration *migration, const struct chunk *chunk, struct plan *plan)
{
	struct content whole = { .size = chunk->map.size, .large = true };
	struct pagemap pagemap = { 0 };
	int ret;

	migration->image.addr = chunk_start(chunk);
	ret = image_lay_out(&migration->image, &(struct contents){ &whole, 1 }, TASK_NEW,
			    home_is_anonymous(&chunk->home) ? &pagemap : NULL);
	pagemap_close(&pagemap);
	ret = ret ?: plan_add(plan, &migration->image);
	if (!ret && plan_place(plan))
		return fail_in(-ENOMEM, "%s must wait in host memory on the way",
			       size_text(whole.size).s);
	return ret;
}

/* Copies the chunk into the migration's image if @saving, or else out of it. */
static int copy_chunk(struct migration *migration, struct chunk *chunk, bool saving)
{
	struct endpoint memory = chunk_endpoint(chunk_start(chunk), chunk->map.size);
	struct pool *pool = migration->pool;
	struct turn *turn = &pool->change->turn;
	struct image *image = &migration->image;
	struct ram_source source;
	struct plan plan = { &migration->store, &source, BERTH_TIER_HOST };
	struct pipeline pipeline = { &source, &turn->cancelled, &turn->done };
	bool fresh = chunk->fresh;
	struct traffic traffic;
	int ret = ram_open(&source, pool_backup_node(pool),
			   memory.on_device ? chunk->home.spec.node : 0);

	if (ret)
		return ret;
	pool_unlock(pool);
	if (saving)
		ret = place_image(migration, chunk, &plan);
	else
		image_want_load(image);
	pipeline_expect(&pipeline, image, memory.on_device);
	ret = ret ?: pipeline_start(&pipeline);
	if (!ret) {
		pipeline_add(&pipeline, image, &memory, fresh);
		pipeline_next(&pipeline, true);
	}
	ret = plan_finish(&plan, pipeline_stop(&pipeline, ret, &traffic));
	image_settle(image, !ret, false);
	ram_close(&source);
	pool_lock(pool);
	if (traffic.device_lost)
		pool_lose(pool);
	return ret;
}

static void exchange(struct move *move, bool buffers)
{
	chunk_swap(move->chunk, &move->home, buffers ? &move->spare : NULL);
	move->moved = !move->moved;
}

/*
 * Claims, while the chunk can still stay as it is, the host's room to set it down. Its old
 * pages make way only if they are the host's, and no child shares them. It drops the lock.
 */
static int claim_room(struct migration *migration, const struct move *move,
		      struct room_claim *claim)
{
	const struct placement *placement = move->home.spec.placement;
	const struct chunk *chunk = move->chunk;
	size_t size = chunk->map.size, bytes = size, freed = 0;
	struct page_need need;
	int ret;

	/* Other memory was taken when the spare buffer was made, or is refused by its source. */
	if (!backend_is_host(move->home.traits.backend) || placement_huge_size(placement))
		return 0;
	need = placement_need(placement, chunk->map.addr, size);
	if (!need.unit && !home_is_anonymous(&move->home))
		return 0;
	pool_unlock(migration->pool);
	if (need.unit)
		bytes = image_touched_bytes(&migration->image, size, need.unit);
	if (home_is_anonymous(&chunk->home))
		freed = host_owned_bytes(chunk->map.addr, size);
	ret = host_room_claim_instead(claim, bytes, freed, need.locked);
	if (ret && chores_finish())
		ret = host_room_claim_instead(claim, bytes, freed, need.locked);
	pool_lock(migration->pool);
	return ret;
}

static int lift(struct migration *migration, struct move *move, struct room_claim *claim)
{
	struct chunk *chunk = move->chunk;
	int ret;

	chunk_set_state(chunk, CHUNK_SAVING);
	ret = chunk_freeze(chunk) ?: copy_chunk(migration, chunk, true);
	ret = ret ?: claim_room(migration, move, claim) ?: chunk_unmap(chunk);
	if (ret) {
		image_clear(&migration->image, true);
		chunk_set_state(chunk, CHUNK_PRESENT);
		return ret;
	}
	chunk_set_state(chunk, CHUNK_SAVED);
	migration->lifted = move;
	return 0;
}

static int set_down(struct migration *migration)
{
	struct chunk *chunk = migration->lifted->chunk;
	int ret;

	chunk_set_state(chunk, CHUNK_LOADING);
	ret = chunk_map(chunk) ?: copy_chunk(migration, chunk, false);
	ret = ret ?: chunk_reveal(chunk);
	chunk_set_state(chunk, ret ? CHUNK_SAVED : CHUNK_PRESENT);
	if (ret)
		return ret;
	image_clear(&migration->image, true);
	migration->lifted = NULL;
	return 0;
}

static int get_spare(struct migration *migration, struct move *move)
{
	const struct mapping *map = &move->chunk->map;

	if (move->spare)
		return 0;
	move->spare_is_fresh = move->home.traits.zeroed;
	return backing_create(migration->pool, &move->home, map->addr, map->size, &move->spare);
}

static int move_by_copy(struct migration *migration, struct move *move)
{
	struct room_claim claim = { 0 };
	int ret = get_spare(migration, move) ?: lift(migration, move, &claim);

	if (!ret) {
		exchange(move, true);
		move->chunk->fresh = move->spare_is_fresh;
		move->spare_is_fresh = false;
		ret = set_down(migration);
	}
	host_room_release(&claim);
	return ret;
}

static bool may_move_in_place(const struct move *move)
{
	const struct memory_traits *from = &move->chunk->home.traits, *to = &move->home.traits;

	return !move->spare && from->backend == to->backend && to->backend->move &&
	       from->caps & to->caps & BERTH_CAP_CPU_ACCESS && from->granule == to->granule;
}

/* The kernel or the driver copies the pages, so the lock is dropped. */
static int move_pages_to(struct chunk *chunk, const struct home *home)
{
	int ret;

	pool_count_driver_call(chunk->pool);
	pool_unlock(chunk->pool);
	ret = home->traits.backend->move(&chunk->map, &home->spec);
	pool_lock(chunk->pool);
	return ret;
}

static int move_in_place(struct pool *pool, struct move *move)
{
	struct chunk *chunk = move->chunk;
	size_t size = chunk->map.size;
	bool recharge = !budget_key_equal(home_budget(&chunk->home), home_budget(&move->home));
	int ret = 0;

	if (recharge)
		ret = budget_charge(&pool->payer, home_budget(&move->home), BUDGET_BACKING, size);
	if (ret)
		return ret;
	/* The kernel cannot move pages that a driver has registered. */
	ret = chunk_unprotect(chunk, chunk_start(chunk), chunk_end(chunk)) ?:
									     chunk_unregister(chunk);
	ret = ret ?: move_pages_to(chunk, &move->home);
	if (!ret)
		exchange(move, false);
	/* Whichever home the chunk does not have now is the one to stop paying for. */
	if (recharge)
		budget_uncharge(&pool->payer, home_budget(&move->home), BUDGET_BACKING, size);
	ret = ret ?: chunk_sync_access(chunk);
	/* A driver leaves shared pages on the host while a GPU that cannot follow has access. */
	if (!ret && chunk->home.traits.caps & BERTH_CAP_PREFETCH)
		ret = move_pages_to(chunk, &chunk->home);
	return ret;
}

static int step(struct migration *migration, struct move *move)
{
	int ret = may_move_in_place(move) ? move_in_place(migration->pool, move) : -EXDEV;

	if (ret == -EXDEV)
		ret = move_by_copy(migration, move);
	move->failed |= !!ret;
	return ret;
}

int migration_run(struct migration *migration)
{
	int ret = 0;

	/* Running out of memory is the likely failure, so it comes before anything has moved. */
	for_each_move(move, migration) {
		if (!ret && !move->chunk->ready)
			ret = chunk_back(move->chunk);
		if (!ret && !may_move_in_place(move))
			ret = get_spare(migration, move);
	}
	for_each_move(move, migration)
		if (!ret)
			ret = step(migration, move);
	return ret;
}

static int put_lifted_back(struct migration *migration)
{
	struct move *move = migration->lifted;

	if (move->moved) {
		int ret = chunk_unmap(move->chunk);

		if (ret)
			return ret;
		exchange(move, true);
	}
	/* A copy that failed may have written some of the buffer. */
	move->chunk->fresh = false;
	return set_down(migration);
}

/* A driver that failed halfway through taking access away may not have given it back. */
static int grant_again(struct chunk *chunk)
{
	int ret = chunk_sync_access(chunk);

	if (!ret)
		ret = chunk_reset_access(chunk);
	return ret ? ret : chunk_sync_access(chunk);
}

int migration_undo(struct migration *migration)
{
	int ret = migration->lifted ? put_lifted_back(migration) : 0;

	for_each_move(move, migration) {
		if (!ret && move->moved)
			ret = step(migration, move);
		if (!ret && move->failed)
			ret = grant_again(move->chunk);
	}
	return ret;
}
