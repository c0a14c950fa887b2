// SPDX-License-Identifier: MIT
/* Copies and fills, on streams of Berth's own. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/stream.h"
#include "lib/base/addresses.h"

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

#define BOUNCE_SIZE (4 * MiB)

/* Who does a transfer. */
struct route {
	struct gpu_device *gpu;
	bool by_cpu; /* then @gpu only gives the scope */
};

/* The buffer behind an end, unless that is host memory. */
static const struct gpu_buffer *on_gpu(const struct span *span)
{
	if (!span->mapping || span->mapping->buffer->memory == BERTH_MEMORY_HOST)
		return NULL;
	return to_gpu_buffer(span->mapping->buffer);
}

static bool is_device_memory(const struct gpu_buffer *buffer)
{
	return buffer && buffer->base.memory == BERTH_MEMORY_DEVICE;
}

/* Between GPUs the source copies, since writes cross a link faster than reads. */
static struct route route_of(const struct transfer *transfer)
{
	const struct gpu_buffer *dst = on_gpu(&transfer->dst), *src = on_gpu(&transfer->src);
	const struct span *ours = transfer->dst.mapping ? &transfer->dst : &transfer->src;

	if (is_device_memory(src) || (src && !dst))
		return (struct route){ src->gpu, false };
	if (dst)
		return (struct route){ dst->gpu, false };
	/* One end is always a mapping of this back end. */
	if (!ours->mapping)
		__builtin_unreachable();
	return (struct route){ to_gpu_buffer(ours->mapping->buffer)->gpu, true };
}

static int agent_of(struct route route)
{
	return route.by_cpu ? cpu_agent(route.gpu->driver) : gpu_index(route.gpu);
}

int span_borrow(const struct span *span, int agent, bool write)
{
	if (!span->mapping || !span->mapping->priv)
		return 0;
	return access_lend(span->mapping->priv, agent, write);
}

int span_give_back(const struct span *span, int agent, int ret)
{
	struct saved_error cause;

	if (!span->mapping || !span->mapping->priv)
		return ret;
	if (!ret)
		return access_return(span->mapping->priv, agent);
	error_save(&cause);
	access_return(span->mapping->priv, agent);
	error_restore(&cause);
	return ret;
}

static int borrow_ends(const struct transfer *transfer, int agent)
{
	int ret = span_borrow(&transfer->dst, agent, true);

	if (ret)
		return ret;
	ret = span_borrow(&transfer->src, agent, false);
	return ret ? span_give_back(&transfer->dst, agent, negative(ret)) : 0;
}

/* Tells the program's host memory from a GPU's that Berth does not know, without touching it. */
static bool is_plain_host(const struct span *span, size_t size)
{
	size_t skew = (uintptr_t)span->addr % page_size();

	return !span->mapping && !span->registration &&
	       !madvise((char *)span->addr - skew, size + skew, MADV_POPULATE_READ);
}

/*
 * The driver refuses a copy that lies across the border of a registration, and the
 * program may have made its own. Halving finds each border in a few calls.
 */
static CUresult queue_in_pieces(const struct scope *scope, CUstream stream,
				const struct transfer *transfer)
{
	size_t done = 0, size = transfer->size / 2;

	while (done < transfer->size) {
		CUresult result = scope->calls->MemcpyAsync(device_ptr(transfer->dst.addr) + done,
							    device_ptr(transfer->src.addr) + done,
							    size, stream);

		if (result == CUDA_ERROR_INVALID_VALUE && size > 1) {
			size /= 2;
			continue;
		}
		if (result)
			return result;
		done += size;
		size = min_size(2 * size, transfer->size - done);
	}
	return CUDA_SUCCESS;
}

int queue_copy(const struct scope *scope, CUstream stream, const struct transfer *t, bool *queued)
{
	CUresult result = scope->calls->MemcpyAsync(device_ptr(t->dst.addr),
						    device_ptr(t->src.addr), t->size, stream);

	if (result == CUDA_ERROR_INVALID_VALUE && t->size > 1 &&
	    (is_plain_host(&t->dst, t->size) || is_plain_host(&t->src, t->size))) {
		result = queue_in_pieces(scope, stream, t);
		*queued = true;
	}
	*queued |= !result;
	return gpu_try(scope->gpu, result, "copy %s from %p to %p", size_text(t->size).s,
		       t->src.addr, t->dst.addr);
}

int copy_by_gpu(const struct scope *scope, const struct transfer *transfers, size_t count)
{
	bool queued = false;
	struct own_stream *own;
	int ret = own_stream_get(scope, &own);

	if (ret)
		return ret;
	for (size_t i = 0; i < count && !ret; i++) {
		ret = queue_copy(scope, own->stream, &transfers[i], &queued);
		own->bytes += transfers[i].size;
	}
	return own_stream_finish(scope, own, queued, ret);
}

static void *in_alias(const struct span *span, char *alias)
{
	return alias + ((char *)span->addr - (char *)span->mapping->addr);
}

static int copy_through_alias(const struct scope *scope, const struct transfer *transfer)
{
	struct transfer aliased = *transfer;
	const struct gpu_mapping *target;
	int agent = gpu_index(scope->gpu);
	char *alias;
	int ret;

	/* Only a mapping can be read-only. */
	if (!transfer->dst.mapping)
		__builtin_unreachable();
	target = transfer->dst.mapping->priv;
	ret = alias_open(scope, target, &alias);
	if (ret)
		return ret;
	aliased.dst.addr = in_alias(&transfer->dst, alias);
	ret = span_borrow(&transfer->src, agent, false);
	if (!ret)
		ret = span_give_back(&transfer->src, agent, copy_by_gpu(scope, &aliased, 1));
	alias_close(scope, target, alias);
	return ret;
}

/*
 * Queues up to *@count transfers, waits once, and sets *@count to how many that were. A transfer to
 * read-only memory ends a batch, and is one by itself.
 */
static int copy_batch(struct route route, const struct transfer *transfers, size_t *count)
{
	int agent = agent_of(route);
	struct scope scope;
	size_t lent = 0;
	int ret = scope_enter(&scope, route.gpu);

	if (ret)
		return ret;
	while (lent < *count && !(ret = borrow_ends(&transfers[lent], agent)))
		lent++;
	if (ret == ACCESS_IS_READ_ONLY) {
		ret = lent ? 0 : copy_through_alias(&scope, transfers);
		*count = max_size(lent, 1);
	}
	if (!ret && lent && !route.by_cpu)
		ret = copy_by_gpu(&scope, transfers, lent);
	for (size_t i = 0; i < lent && !ret && route.by_cpu; i++)
		memmove(transfers[i].dst.addr, transfers[i].src.addr, transfers[i].size);
	while (lent--) {
		ret = span_give_back(&transfers[lent].dst, agent, ret);
		ret = span_give_back(&transfers[lent].src, agent, ret);
	}
	scope_leave(&scope);
	return ret;
}

static bool has_owner(const struct span *span)
{
	return span->mapping || span->registration;
}

static const struct gpu_device *owner_of(const struct span *span)
{
	return span->mapping ? to_gpu_buffer(span->mapping->buffer)->gpu :
			       registrar(span->registration);
}

static bool would_run_on_wrong_gpu(const struct transfer *transfer)
{
	const struct span *dst = &transfer->dst, *src = &transfer->src;

	return has_owner(dst) && has_owner(src) && owner_of(dst)->driver->copies_on_wrong_gpu &&
	       owner_of(dst) != owner_of(src);
}

/* The driver copies between cuMemMap ranges only if one GPU has access to both. */
static int needs_bounce(const struct transfer *transfer, bool *bounce)
{
	const struct gpu_buffer *dst = on_gpu(&transfer->dst), *src = on_gpu(&transfer->src);
	bool reaches = true;
	int ret = 0;

	if (is_device_memory(dst) && is_device_memory(src)) {
		ret = gpu_check_process(src->gpu);
		if (!ret)
			ret = gpu_reaches(src->gpu, dst->gpu, &reaches);
	}
	*bounce = !reaches || would_run_on_wrong_gpu(transfer);
	return ret;
}

static int copy_leg(const struct transfer *leg)
{
	if (leg->dst.mapping || leg->src.mapping)
		return copy_batch(route_of(leg), leg, &(size_t){ 1 });
	memcpy(leg->dst.addr, leg->src.addr, leg->size);
	return 0;
}

/*
 * lib/ has a bounce of its own, between two back ends. It cannot serve here: only this back end
 * knows which copies its driver cannot make, and a back end may not call up into the pools.
 */
static int copy_bounced(const struct transfer *transfer)
{
	struct span bounce = { malloc(min_size(transfer->size, BOUNCE_SIZE)) };
	struct transfer out = { bounce, transfer->src }, in = { transfer->dst, bounce };
	int ret = 0;

	if (!bounce.addr)
		return fail_no_metadata();
	for (size_t done = 0; done < transfer->size && !ret; done += BOUNCE_SIZE) {
		out.src.addr = (char *)transfer->src.addr + done;
		in.dst.addr = (char *)transfer->dst.addr + done;
		in.size = out.size = min_size(transfer->size - done, BOUNCE_SIZE);
		ret = copy_leg(&out);
		if (!ret)
			ret = copy_leg(&in);
	}
	free(bounce.addr);
	return ret;
}

static const struct gpu_device *target_of(const struct transfer *transfer)
{
	const struct gpu_buffer *dst = on_gpu(&transfer->dst);

	return is_device_memory(dst) && is_device_memory(on_gpu(&transfer->src)) ? dst->gpu : NULL;
}

static bool go_together(const struct transfer *a, const struct transfer *b)
{
	struct route one = route_of(a), other = route_of(b);

	return one.gpu == other.gpu && one.by_cpu == other.by_cpu && target_of(a) == target_of(b) &&
	       !would_run_on_wrong_gpu(b);
}

int gpu_copy(const struct transfer *transfers, size_t count)
{
	while (count) {
		size_t batch = 1;
		bool bounce;
		int ret = needs_bounce(transfers, &bounce);

		if (ret)
			return ret;
		while (!bounce && batch < count && go_together(transfers, &transfers[batch]))
			batch++;
		ret = bounce ? copy_bounced(transfers) :
			       copy_batch(route_of(transfers), transfers, &batch);
		if (ret)
			return ret;
		transfers += batch;
		count -= batch;
	}
	return 0;
}

static int fill_by_gpu(const struct scope *scope, void *addr, uint8_t byte, size_t size)
{
	struct own_stream *own;
	int ret = own_stream_get(scope, &own);

	if (ret)
		return ret;
	ret = gpu_try(scope->gpu,
		      scope->calls->MemsetD8Async(device_ptr(addr), byte, size, own->stream),
		      "fill %s at %p", size_text(size).s, addr);
	own->bytes = size;
	return own_stream_finish(scope, own, !ret, ret);
}

static int fill_through_alias(const struct scope *scope, const struct span *dst, uint8_t byte,
			      size_t size)
{
	char *alias;
	int ret = alias_open(scope, dst->mapping->priv, &alias);

	if (ret)
		return ret;
	ret = fill_by_gpu(scope, in_alias(dst, alias), byte, size);
	alias_close(scope, dst->mapping->priv, alias);
	return ret;
}

int gpu_fill(const struct span *dst, uint8_t byte, size_t size)
{
	struct route route = route_of(&(struct transfer){ .dst = *dst });
	struct scope scope;
	int ret = scope_enter(&scope, route.gpu);

	if (ret)
		return ret;
	ret = span_borrow(dst, agent_of(route), true);
	if (ret == ACCESS_IS_READ_ONLY) {
		ret = fill_through_alias(&scope, dst, byte, size);
	} else if (!ret) {
		if (route.by_cpu)
			memset(dst->addr, byte, size);
		else
			ret = fill_by_gpu(&scope, dst->addr, byte, size);
		ret = span_give_back(dst, agent_of(route), ret);
	}
	scope_leave(&scope);
	return ret;
}
