// SPDX-License-Identifier: MIT
/* Taking chunks to their other home. Going back is the same step again. */
#include <stdlib.h>

#include "lib/budget/budget.h"
#include "lib/store/ram.h"
#include "lib/pool/hooks.h"
#include "lib/migrate/migrate.h"
#include "lib/driver/node.h"
#include "numa/numa.h"

#define for_each_move(move, migration)               \
	for (struct move *move = (migration)->moves; \
	     move < (migration)->moves + (migration)->count; move++)

/* Host pages are always moved, as some may have strayed from their node. */
static bool is_there(const struct chunk *chunk, const struct home *target)
{
	return !target->spec.placement && chunk->home.spec.node == target->spec.node;
}

int migration_create(const struct request *request, const struct home *target, struct turn *turn,
		     struct migration **result)
{
	size_t most = request->block ? 1 : request->pool->nr_chunks;
	struct migration *migration = calloc(1, sizeof(*migration) + most * sizeof(struct move));
	struct chunk *chunk = NULL;

	if (!migration)
		return fail_no_metadata();
	migration->pool = request->pool;
	migration->turn = turn;
	list_init(&migration->staging);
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
	struct segment *segment, *next;
	struct saved_error cause;

	error_save(&cause);
	for_each_move(move, migration) {
		if (move->spare)
			backing_release(migration->pool, &move->home, move->spare);
		home_exit(&move->home);
	}
	list_for_each_entry_safe(segment, next, &migration->staging, link)
		(migration->pool->broken ? segment_abandon : segment_release)(segment);
	segments_retry();
	error_restore(&cause);
	free(migration);
}

static int cut_staging(struct migration *migration, struct ram_source *source, size_t size)
{
	int ret = ram_map(source, size);

	while (!ret && source->left) {
		struct segment *segment;

		ret = ram_cut(source, source->left, min_size(source->left, CHUNK_STEP), &segment);
		if (!ret)
			list_add_tail(&segment->link, &migration->staging);
	}
	if (ret)
		segments_release(&migration->staging);
	return ret;
}

static int get_staging(struct migration *migration)
{
	struct ram_source source;
	size_t size = 0;
	int ret;

	if (!list_empty(&migration->staging))
		return 0;
	for_each_move(move, migration)
		size = max_size(size, move->chunk->map.size);
	if (size > host_room())
		return fail(
			-ENOMEM,
			"%s must wait in host memory on the way, and there is no room; free some",
			size_text(size).s);
	ret = ram_open(&source, migration->turn);
	if (ret)
		return ret;
	ret = cut_staging(migration, &source, size);
	ram_close(&source);
	return ret;
}

static int copy_staged(struct migration *migration, const struct chunk *chunk, bool out)
{
	struct copy_batch batch = { 0 };
	uintptr_t addr = chunk_start(chunk);
	struct segment *segment;
	int ret = 0;

	pool_unlock(migration->pool);
	list_for_each_entry(segment, &migration->staging, link) {
		struct endpoint host = segment_place(segment, 0, segment->size), part;

		if (ret || addr == chunk_end(chunk))
			break;
		place_in_chunk(&part, addr, segment->size);
		ret = out ? copy_add(&batch, &host, &part) : copy_add(&batch, &part, &host);
		addr += part.size;
	}
	if (!ret)
		ret = copy_flush(&batch);
	pool_lock(migration->pool);
	if (ret == -EIO)
		pool_break(migration->pool);
	return ret;
}

static void exchange(struct move *move, bool buffers)
{
	chunk_swap(move->chunk, &move->home, buffers ? &move->spare : NULL);
	move->moved = !move->moved;
}

static int lift(struct migration *migration, struct move *move)
{
	int ret = get_staging(migration);

	if (!ret)
		ret = copy_staged(migration, move->chunk, true);
	if (!ret)
		ret = chunk_unmap(move->chunk);
	if (!ret)
		migration->lifted = move;
	return ret;
}

static int set_down(struct migration *migration)
{
	struct chunk *chunk = migration->lifted->chunk;
	int ret = chunk_map(chunk);

	if (!ret)
		ret = copy_staged(migration, chunk, false);
	if (!ret)
		migration->lifted = NULL;
	return ret;
}

static int get_spare(struct migration *migration, struct move *move)
{
	const struct mapping *map = &move->chunk->map;

	if (move->spare)
		return 0;
	return backing_create(migration->pool, &move->home, map->addr, map->size, &move->spare);
}

static int move_by_copy(struct migration *migration, struct move *move)
{
	int ret = get_spare(migration, move);

	if (!ret)
		ret = lift(migration, move);
	if (ret)
		return ret;
	exchange(move, true);
	return set_down(migration);
}

static bool may_move_in_place(const struct move *move)
{
	const struct memory_traits *from = &move->chunk->home.traits, *to = &move->home.traits;

	return !move->spare && from->backend == to->backend && to->backend->move &&
	       from->caps & to->caps & BERTH_CAP_CPU_ACCESS && from->granule == to->granule;
}

static int move_in_place(struct berth_pool *pool, struct move *move)
{
	struct chunk *chunk = move->chunk;
	size_t size = chunk->map.size;
	bool recharge = !budget_key_equal(budget_key_of(&chunk->home), budget_key_of(&move->home));
	int ret = recharge ? budget_charge(pool, &move->home, size) : 0;

	if (ret)
		return ret;
	/* The kernel cannot move pages that a driver has pinned. */
	ret = chunk_unpin(chunk);
	if (!ret) {
		pool->driver_calls++;
		ret = move->home.traits.backend->move(&chunk->map, &move->home.spec);
	}
	if (!ret)
		exchange(move, false);
	if (recharge)
		budget_uncharge(pool, &move->home, size);
	if (!ret)
		ret = chunk_sync_access(chunk);
	/* A driver leaves shared pages on the host while a GPU that cannot follow has access. */
	if (!ret && chunk->home.traits.caps & BERTH_CAP_PREFETCH)
		ret = chunk->map.buffer->backend->move(&chunk->map, &chunk->home.spec);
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
