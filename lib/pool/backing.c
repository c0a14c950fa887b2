// SPDX-License-Identifier: MIT
/* The buffers that a pool holds, and their accounting. */
#include <stdlib.h>

#include "lib/driver/retry.h"
#include "lib/pool/mappings.h"
#include "lib/pool/pool.h"

/* What it takes to release a buffer later. It is made with the buffer, so that this cannot fail. */
struct refusal {
	struct retry retry;
	struct pool *pool;
	struct budget_key key;
	struct buffer *buffer;
};

int backing_check_limit(struct pool *pool, size_t size)
{
	if (!pool->limit || (size <= pool->limit && pool->held <= pool->limit - size))
		return 0;
	pool->limit_hit = true;
	return fail(
		-ENOMEM,
		"it needs %s more backing, but holds %s of its limit of %s; free blocks or raise the limit",
		size_text(size).s, size_text(pool->held).s, size_text(pool->limit).s);
}

int backing_create(struct pool *pool, const struct home *home, void *addr, size_t size,
		   struct buffer **buffer)
{
	struct refusal *refusal = malloc(sizeof(*refusal));
	int ret;

	*buffer = NULL;
	if (!refusal)
		return fail_no_metadata();
	call_hold_cancel();
	ret = budget_charge(&pool->payer, home_budget(home), BUDGET_BACKING, size);
	if (ret)
		goto out_free;
	pool_count_driver_call(pool);
	ret = home->traits.backend->create(&home->spec, addr, size, buffer);
	if (ret)
		goto out_uncharge;
	(*buffer)->refusal = refusal;
	mappings_note_buffer();
	pool->chunks_created++;
	pool->held += size;
	pool->peak_held = max_size(pool->peak_held, pool->held);
	return 0;

out_uncharge:
	pool->starved = ret == -EMFILE || ret == -ENFILE;
	*buffer = NULL;
	budget_uncharge(&pool->payer, home_budget(home), BUDGET_BACKING, size);
out_free:
	free(refusal);
	return ret;
}

static int release(struct retry *retry)
{
	struct refusal *refusal = container_of(retry, struct refusal, retry);
	struct pool *pool = refusal->pool;
	size_t size = refusal->buffer->size;
	int ret;

	pool_count_driver_call(pool);
	ret = refusal->buffer->backend->release(refusal->buffer);
	if (ret)
		return ret;
	debug_assert(size <= pool->refused && pool->refused <= pool->held);
	mappings_forget_buffer();
	pool->refused -= size;
	pool->held -= size;
	budget_uncharge(&pool->payer, refusal->key, BUDGET_BACKING, size);
	free(refusal);
	return 0;
}

void backing_release(struct pool *pool, const struct home *home, struct buffer *buffer)
{
	struct refusal *refusal = buffer->refusal;

	*refusal = (struct refusal){ .pool = pool, .key = home_budget(home), .buffer = buffer };
	pool->refused += buffer->size;
	retry_now_or_later(&refusal->retry, pool, release);
}

int backing_retry(struct pool *pool)
{
	pool_assert_locked(pool);
	return pool->refused ? retry_run(pool) : 0;
}
