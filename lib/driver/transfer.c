// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>

#include "lib/base/error.h"
#include "lib/driver/transfer.h"

/* Between two vendors' GPUs, bytes pass through this much host memory at a time. */
#define BOUNCE_SIZE (4 * MiB)

static const struct backend *device_backend(const struct endpoint *end)
{
	return end->on_device ? end->mapping->buffer->backend : NULL;
}

static struct span span_for(const struct backend *backend, const struct endpoint *end)
{
	struct span span = { .addr = end->addr };

	if (end->mapping && end->mapping->buffer->backend == backend)
		span.mapping = end->mapping;
	for (int kind = 0; kind < NR_NODE_KINDS && !span.mapping; kind++)
		if (end->registrations[kind] && end->registrations[kind]->backend == backend)
			span.registration = end->registrations[kind];
	return span;
}

int copy_flush(struct copy_batch *batch)
{
	size_t count = batch->count;

	batch->count = 0;
	return count ? batch->backend->copy(batch->transfers, count) : 0;
}

static int bounce(const struct endpoint *dst, const struct endpoint *src, size_t size)
{
	const struct backend *from = device_backend(src), *to = device_backend(dst);
	struct span host = { .addr = malloc(min_size(size, BOUNCE_SIZE)) };
	int ret = host.addr ? 0 : fail_no_metadata();

	for (size_t done = 0; done < size && !ret; done += BOUNCE_SIZE) {
		size_t step = min_size(size - done, BOUNCE_SIZE);
		struct transfer in = { host, { (char *)src->addr + done, src->mapping }, step };
		struct transfer out = { { (char *)dst->addr + done, dst->mapping }, host, step };

		ret = from->copy(&in, 1);
		if (!ret)
			ret = to->copy(&out, 1);
	}
	free(host.addr);
	return ret;
}

int copy_add(struct copy_batch *batch, const struct endpoint *dst, const struct endpoint *src)
{
	const struct backend *from = device_backend(src), *to = device_backend(dst);
	const struct backend *backend = from ? from : to;
	size_t size = min_size(dst->size, src->size);
	int ret;

	if (!backend) {
		memmove(dst->addr, src->addr, size);
		return 0;
	}
	if (to && to != backend)
		return bounce(dst, src, size);
	if (batch->backend != backend || batch->count == COPY_BATCH_MAX) {
		ret = copy_flush(batch);
		if (ret)
			return ret;
	}
	batch->backend = backend;
	batch->transfers[batch->count++] =
		(struct transfer){ span_for(backend, dst), span_for(backend, src), size };
	return 0;
}

int endpoint_fill(const struct endpoint *dst, uint8_t byte)
{
	const struct backend *backend = device_backend(dst);
	struct span span = span_for(backend, dst);

	if (backend)
		return backend->fill(&span, byte, dst->size);
	memset(dst->addr, byte, dst->size);
	return 0;
}
