// SPDX-License-Identifier: MIT
/*
 * Finding what has changed. Nothing that a present chunk's backup holds is taken on trust: before
 * the backup is relied on, each run is held against the blocks and the bytes that are there now.
 * So no call has to remember to update a backup, and one that is out of date only wastes room.
 */
#include <stdlib.h>

#include "lib/evict/operation.h"
#include "lib/store/check.h"

/* Visits the chunk @only, or all of the change's if that is NULL. */
#define for_each_checked(chunk, op, only)                                                   \
	for (struct chunk *chunk = (only) ?: change_next_chunk(&(op)->change, NULL); chunk; \
	     chunk = (only) ? NULL : change_next_chunk(&(op)->change, chunk))

static size_t count_cells(const struct chunk *chunk)
{
	return align_up(chunk->map.size, FINGERPRINT_CELL) / FINGERPRINT_CELL;
}

static const struct backend *fingerprinter(const struct home *home)
{
	const struct backend *backend = home->traits.backend;

	return home->traits.caps & BERTH_CAP_CPU_ACCESS || !backend->fingerprint ? NULL : backend;
}

void fingerprints_prepare(struct pool *pool)
{
	const struct backend *backend = fingerprinter(&pool->home);
	int node = pool->home.spec.node;

	if (!backend)
		return;
	pool_unlock(pool);
	backend->start_fingerprints(node);
	pool_lock(pool);
}

/* Sets *@cells, or leaves it NULL: comparing bytes does as well. Only a lost device is an error. */
static int take_fingerprints(struct chunk *chunk, struct fingerprint **cells)
{
	int ret;

	*cells = calloc(count_cells(chunk), sizeof(**cells));
	ret = *cells ? fingerprinter(&chunk->home)->fingerprint(&chunk->map, *cells) : 0;
	if (ret) {
		free(*cells);
		*cells = NULL;
	}
	return ret == -EIO ? ret : 0;
}

int backup_note_arrival(struct backup *backup)
{
	struct chunk *chunk = backup->chunk;
	const struct backend *backend = fingerprinter(&chunk->home);
	int ret;

	backup_drop_fingerprints(backup);
	if (!backup->will_stay || !backend || backend->start_fingerprints(chunk->home.spec.node))
		return 0;
	ret = take_fingerprints(chunk, &backup->fingerprints);
	backup->fingerprint_node = chunk->home.spec.node;
	image_note_fingerprinted(&backup->image);
	return ret;
}

/* A run must lie in one block, so that freeing a block never takes a neighbour's bytes with it. */
static enum run_verdict judge_run(void *data, const struct run *run)
{
	const struct chunk *chunk = data;
	uintptr_t addr = chunk_start(chunk) + run->offset;
	struct block block;

	if (!block_find((void *)addr, &block) || addr + run->size > block.addr + block.size)
		return RUN_STALE;
	if (block_is_sealed(&block))
		return note_find(&block)->seal_serial <= chunk->backup->seal_serial ? RUN_SEALED :
										      RUN_UNSURE;
	/* The program may be writing to a chunk that stays, so the next eviction will judge this. */
	return chunk->state == CHUNK_SAVING ? RUN_UNSURE : RUN_GOOD;
}

static int plan_check(struct chunk *chunk)
{
	struct backup *backup = chunk->backup;
	struct fingerprint *now = NULL;
	int ret = 0;

	/* Each GPU has a key of its own, so fingerprints do not survive a migration. */
	if (chunk->state == CHUNK_SAVING && backup->fingerprints && fingerprinter(&chunk->home) &&
	    backup->fingerprint_node == chunk->home.spec.node)
		ret = take_fingerprints(chunk, &now);
	if (now)
		image_compare_fingerprints(&backup->image, backup->fingerprints, now);
	free(now);
	image_plan_check(&backup->image, !chunk_on_host(chunk));
	return ret;
}

/* Unlocked. Reads and compares what plan_check() could not settle. */
static int compare_pieces(struct operation *op, struct chunk *only, struct traffic *traffic)
{
	uint64_t progress = 0;
	struct pipeline pipeline = { &op->source, &op->change.turn.cancelled, &progress };
	int ret;

	for_each_checked(chunk, op, only)
		pipeline_expect(&pipeline, &chunk->backup->image, !chunk_on_host(chunk));
	if (!pipeline.nr_pieces)
		return 0;
	ret = pipeline_start(&pipeline);
	for_each_checked(chunk, op, only) {
		struct endpoint memory = chunk_endpoint(chunk_start(chunk), chunk->map.size);

		if (!ret)
			pipeline_add(&pipeline, &chunk->backup->image, &memory, false);
	}
	while (!ret && pipeline_next(&pipeline, true))
		;
	return pipeline_stop(&pipeline, ret, traffic);
}

int operation_check(struct operation *op, struct chunk *only)
{
	struct pool *pool = operation_pool(op);
	bool keep_ram = keeps_backup(pool), lost;
	uint64_t seal_serial = pool->seal_serial;
	struct traffic traffic = { 0 };
	int ret = 0;

	for_each_checked(chunk, op, only)
		if (!chunk->backup->image.memory_is_absent)
			image_begin_check(&chunk->backup->image, judge_run, chunk);
	pool_unlock(pool);
	for_each_checked(chunk, op, only)
		ret = ret ?: plan_check(chunk);
	lost = ret;
	ret = ret ?: compare_pieces(op, only, &traffic);
	for_each_checked(chunk, op, only) {
		image_end_check(&chunk->backup->image, !ret, keep_ram);
		if (!ret)
			chunk->backup->seal_serial = seal_serial;
	}
	pool_lock(pool);
	if (lost || traffic.device_lost)
		pool_lose(pool);
	return ret;
}
