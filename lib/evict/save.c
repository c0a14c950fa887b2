// SPDX-License-Identifier: MIT
/* berth_save(): moving backups, making them ahead, and preparing RAM for them. */
#include "lib/evict/operation.h"

static int choose_chunk(struct operation *op, struct chunk *chunk)
{
	if (chunk->state == CHUNK_EMPTY)
		return 0;
	change_add(&op->change, chunk);
	return backup_get(chunk);
}

static int list_blocks(struct operation *op)
{
	bool to_ram =
		op->tier == BERTH_TIER_HOST || (op->tier == BERTH_TIER_AUTO && !op->plan.frees_ram);
	struct chunk *chunk;

	for_each_changing(chunk, &op->change) {
		int ret = 0;

		if (chunk->state == CHUNK_PRESENT)
			ret = backup_list_blocks(chunk, to_ram ? BACKUP_SEALED_AND_PREPARE :
								 BACKUP_SEALED);
		if (ret)
			return ret;
	}
	return 0;
}

static int save_changing(struct operation *op)
{
	struct chunk *chunk;
	int ret = operation_visit(op, choose_chunk) ?: operation_prepare(op);

	if (ret)
		goto out;
	ret = operation_check(op, NULL) ?: list_blocks(op);
	ret = ret ?: operation_start_saving(op);
	if (!ret)
		operation_drain(op);
out:
	ret = operation_stop(op, ret);
	for_each_changing(chunk, &op->change)
		backup_settle(chunk, !ret);
	return ret;
}

int save_run(struct operation *op)
{
	struct pool *pool = operation_pool(op);
	int ret = operation_check_caps(op) ?: evict_state_get(pool);

	ret = ret ?: change_begin(&op->change);
	if (!ret) {
		ret = save_changing(op);
		change_end(&op->change);
	}
	return ret ? fail_in(ret, "cannot save pool \"%s\"", pool->name) : 0;
}

DEFINE_CALL(berth_save, struct berth_pool *, pool, const struct berth_request *, request,
	    struct berth_job **, job)
{
	struct operation op = { .change.kind = CHANGE_SAVE, .run = save_run };

	return operation_request(pool, &op, request, job);
}
