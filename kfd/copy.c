// SPDX-License-Identifier: MIT
/* Choosing the route of each copy and fill. */
#include <string.h>

#include "kfd/batch.h"
#include "kfd/kfd.h"

/* Below this, staging is cheaper than mapping host memory for one copy. */
#define WORTH_MAPPING SLOT_SIZE

/* One end of a copy. */
struct copy_end {
	struct kfd_bo *bo; /* NULL for ordinary host memory */
	char *addr;	   /* where a GPU finds it once @bo is held */
	bool host;	   /* the CPU finds it there too */
};

static int resolve(const struct span *span, struct copy_end *end)
{
	const struct mapping *mapping = span->mapping;

	*end = (struct copy_end){ .addr = span->addr, .host = true };
	if (mapping) {
		const struct kfd_buffer *buffer = to_kfd_buffer(mapping->buffer);

		end->bo = buffer->bo;
		if (!buffer->host_mapped) {
			end->addr = end->bo->addr + mapping->offset +
				    ((char *)span->addr - (char *)mapping->addr);
			end->host = false;
		}
	} else if (span->registration) {
		end->bo = to_kfd_registration(span->registration)->bo;
	}
	return end->bo ? kfd_bo_check_lost(end->bo) : 0;
}

/* Makes @batch one for @role on @gpu that holds @bo. Transfers that share a batch overlap. */
static int use(struct sdma_batch *batch, struct kfd_gpu *gpu, enum sdma_role role,
	       struct kfd_bo *bo)
{
	int ret = kfd_batch_begin(batch, gpu, role);

	return ret ? ret : kfd_batch_hold(batch, bo);
}

static int copy_direct(struct sdma_batch *batch, struct kfd_gpu *gpu, enum sdma_role role,
		       const struct copy_end *dst, const struct copy_end *src, size_t size)
{
	int ret = use(batch, gpu, role, dst->bo);

	if (ret)
		return ret;
	ret = kfd_batch_hold(batch, src->bo);
	return ret ? ret : kfd_sdma_copy(&batch->stream, dst->addr, src->addr, size);
}

static int write_staged(struct sdma_batch *batch, char *dst, const char *src, size_t size)
{
	for (size_t done = 0; done < size; done += SLOT_SIZE) {
		size_t step = min_size(size - done, SLOT_SIZE);
		struct staging_slot *slot;
		int ret = kfd_batch_slot(batch, &slot);

		if (ret)
			return ret;
		memcpy(slot->addr, src + done, step);
		ret = kfd_batch_copy_slot(batch, slot, dst + done, slot->addr, step);
		if (ret)
			return ret;
	}
	return 0;
}

static int read_staged(struct sdma_batch *batch, char *dst, const char *src, size_t size)
{
	for (size_t done = 0; done < size; done += SLOT_SIZE) {
		size_t step = min_size(size - done, SLOT_SIZE);
		struct staging_slot *slot;
		int ret = kfd_batch_slot(batch, &slot);

		if (ret)
			return ret;
		ret = kfd_batch_copy_slot(batch, slot, slot->addr, src + done, step);
		if (ret)
			return ret;
		slot->out = dst + done;
	}
	return 0;
}

/* What stays mapped after its first copy is worth mapping at any size. */
static bool goes_direct(struct kfd_bo *host, const struct kfd_gpu *gpu, size_t size)
{
	return host && (host->stays_mapped || size >= WORTH_MAPPING || kfd_bo_is_mapped(host, gpu));
}

static int copy_with_host(struct sdma_batch *batch, const struct copy_end *dst,
			  const struct copy_end *src, size_t size)
{
	const struct copy_end *host = dst->host ? dst : src, *device = dst->host ? src : dst;
	enum sdma_role role = dst->host ? SDMA_DOWNLOAD : SDMA_UPLOAD;
	struct kfd_gpu *gpu = device->bo->gpu;
	int ret;

	if (goes_direct(host->bo, gpu, size))
		return copy_direct(batch, gpu, role, dst, src, size);
	ret = use(batch, gpu, role, device->bo);
	if (ret)
		return ret;
	return dst->host ? read_staged(batch, dst->addr, src->addr, size) :
			   write_staged(batch, dst->addr, src->addr, size);
}

/* Returns once the piece is in a slot of @reader, so the next is read while @writer writes it. */
static int relay_piece(struct sdma_batch *reader, struct sdma_batch *writer, char *dst,
		       const char *src, size_t size)
{
	struct staging_slot *slot;
	int ret = kfd_batch_slot(reader, &slot);

	if (ret)
		return ret;
	ret = kfd_batch_hold(writer, reader->staging);
	if (ret)
		return ret;
	ret = kfd_batch_copy_slot(reader, slot, slot->addr, src, size);
	if (ret)
		return ret;
	ret = kfd_sdma_wait(slot->queue, slot->fence);
	return ret ? ret : kfd_batch_copy_slot(writer, slot, dst, slot->addr, size);
}

/* Copies through the host: between GPUs that have no path, and for a range that overlaps itself. */
static int copy_relayed(const struct copy_end *dst, const struct copy_end *src, size_t size)
{
	struct sdma_batch reader = { 0 }, writer = { 0 };
	bool backwards = dst->addr > src->addr;
	int ret = use(&reader, src->bo->gpu, SDMA_DOWNLOAD, src->bo);

	if (!ret)
		ret = use(&writer, dst->bo->gpu, SDMA_UPLOAD, dst->bo);
	for (size_t done = 0; done < size && !ret; done += SLOT_SIZE) {
		size_t step = min_size(size - done, SLOT_SIZE);
		size_t offset = backwards ? size - done - step : done;

		ret = relay_piece(&reader, &writer, dst->addr + offset, src->addr + offset, step);
	}
	/* The writer ends first, since it reads the staging buffer that the reader gives back. */
	return kfd_batch_end(&reader, kfd_batch_end(&writer, ret));
}

static bool reaches(const struct kfd_gpu *gpu, const struct kfd_bo *bo)
{
	if (gpu == bo->gpu || !(bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM))
		return true;
	return bo->owner && kfd_has_path(gpu->node, bo->owner);
}

static bool crosses_xgmi(const struct kfd_bo *a, const struct kfd_bo *b)
{
	return a->owner && b->owner && a->owner != b->owner && a->owner->hive_id &&
	       a->owner->hive_id == b->owner->hive_id;
}

static int copy_between_devices(struct sdma_batch *batch, const struct copy_end *dst,
				const struct copy_end *src, size_t size)
{
	bool overlaps = dst->addr < src->addr + size && src->addr < dst->addr + size;
	enum sdma_role role = crosses_xgmi(dst->bo, src->bo) ? SDMA_XGMI : SDMA_DOWNLOAD;
	int ret;

	/* Writing to a peer is faster than reading from one. */
	if (!overlaps && reaches(src->bo->gpu, dst->bo))
		return copy_direct(batch, src->bo->gpu, role, dst, src, size);
	if (!overlaps && reaches(dst->bo->gpu, src->bo))
		return copy_direct(batch, dst->bo->gpu, role, dst, src, size);
	ret = kfd_batch_end(batch, 0);
	return ret ? ret : copy_relayed(dst, src, size);
}

static int copy_one(struct sdma_batch *batch, const struct transfer *transfer)
{
	struct copy_end dst, src;
	int ret = resolve(&transfer->dst, &dst);

	if (!ret)
		ret = resolve(&transfer->src, &src);
	if (ret || !transfer->size || dst.addr == src.addr)
		return ret;
	if (!dst.host && !src.host)
		return copy_between_devices(batch, &dst, &src, transfer->size);
	if (!dst.host || !src.host)
		return copy_with_host(batch, &dst, &src, transfer->size);
	memmove(dst.addr, src.addr, transfer->size);
	return 0;
}

int kfd_copy(const struct transfer *transfers, size_t count)
{
	struct sdma_batch batch = { 0 };
	int ret = kfd_check_process();

	for (size_t i = 0; i < count && !ret; i++)
		ret = copy_one(&batch, &transfers[i]);
	return kfd_batch_end(&batch, ret);
}

/* The engine fills only aligned dwords, so the odd bytes at each end are copied. */
static int fill_device(struct sdma_batch *batch, char *dst, uint8_t byte, size_t size)
{
	const uint8_t bytes[] = { byte, byte, byte };
	size_t head = min_size(-(uintptr_t)dst % sizeof(uint32_t), size);
	size_t body = align_down(size - head, sizeof(uint32_t));
	int ret = write_staged(batch, dst, (const char *)bytes, head);

	if (!ret)
		ret = kfd_sdma_fill(&batch->stream, dst + head, byte, body);
	if (!ret)
		ret = write_staged(batch, dst + head + body, (const char *)bytes,
				   size - head - body);
	return ret;
}

int kfd_fill(const struct span *span, uint8_t byte, size_t size)
{
	struct sdma_batch batch = { 0 };
	struct copy_end dst;
	int ret = kfd_check_process();

	if (!ret)
		ret = resolve(span, &dst);
	if (ret || !size)
		return ret;
	if (dst.host) {
		memset(dst.addr, byte, size);
		return 0;
	}
	ret = use(&batch, dst.bo->gpu, SDMA_DOWNLOAD, dst.bo);
	if (!ret)
		ret = fill_device(&batch, dst.addr, byte, size);
	return kfd_batch_end(&batch, ret);
}
