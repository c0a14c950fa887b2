// SPDX-License-Identifier: MIT
/* The buffers that a pool holds, and their accounting. */
#include <stdlib.h>

#include "lib/base/error.h"
#include "lib/pool/hooks.h"

/* A buffer that the driver would not release. Made with the buffer, so keeping it cannot fail. */
struct refusal {
	struct list link;
	struct home home;
	struct buffer *buffer;
};

int backing_check_limit(struct berth_pool *pool, size_t size)
{
	if (!pool->limit || (size <= pool->limit && pool->held <= pool->limit - size))
		return 0;
	pool->limit_hit = true;
	return fail(
		-ENOMEM,
		"it needs %s more backing, but holds %s of its limit of %s; free blocks or raise the limit",
		size_text(size).s, size_text(pool->held).s, size_text(pool->limit).s);
}

int backing_create(struct berth_pool *pool, const struct home *home, void *addr, size_t size,
		   struct buffer **buffer)
{
	struct refusal *refusal = malloc(sizeof(*refusal));
	int ret = refusal ? budget_charge(pool, home, size) : fail_no_metadata();

	if (!ret) {
		pool->driver_calls++;
		ret = home->traits.backend->create(&home->spec, addr, size, buffer);
		if (ret)
			budget_uncharge(pool, home, size);
	}
	if (ret) {
		*buffer = NULL;
		free(refusal);
		return ret;
	}
	(*buffer)->refusal = refusal;
	pool->chunks_created++;
	pool->held += size;
	pool->peak_held = max_size(pool->peak_held, pool->held);
	return 0;
}

static int try_release(struct berth_pool *pool, const struct home *home, struct buffer *buffer)
{
	size_t size = buffer->size;
	int ret;

	pool->driver_calls++;
	ret = buffer->backend->release(buffer);
	if (ret)
		return ret;
	pool->held -= size;
	budget_uncharge(pool, home, size);
	return 0;
}

void backing_release(struct berth_pool *pool, const struct home *home, struct buffer *buffer)
{
	struct refusal *refusal = buffer->refusal;

	if (!try_release(pool, home, buffer)) {
		free(refusal);
		return;
	}
	refusal->buffer = buffer;
	home_copy(&refusal->home, home);
	list_add_tail(&refusal->link, &pool->refused);
}

int backing_retry(struct berth_pool *pool)
{
	struct refusal *refusal, *next;
	int error = 0;

	list_for_each_entry_safe(refusal, next, &pool->refused, link) {
		int ret = try_release(pool, &refusal->home, refusal->buffer);

		if (ret) {
			error = ret;
			continue;
		}
		list_del(&refusal->link);
		home_exit(&refusal->home);
		free(refusal);
	}
	return error;
}

size_t backing_refused(const struct berth_pool *pool)
{
	const struct refusal *refusal;
	size_t bytes = 0;

	list_for_each_entry(refusal, &pool->refused, link)
		bytes += refusal->buffer->size;
	return bytes;
}
