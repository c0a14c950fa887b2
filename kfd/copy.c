// SPDX-License-Identifier: MIT
/* Choosing the route of each copy and fill. */
#include <string.h>

#include "kfd/engine.h"
#include "kfd/kfd.h"

/* Below this, staging is cheaper than mapping host memory for one copy. */
#define WORTH_MAPPING SLOT_SIZE

/* One end of a copy. */
struct end {
	struct kfd_bo *bo; /* NULL for ordinary host memory */
	char *addr;	   /* where a GPU finds it once @bo is held */
	bool host;	   /* the CPU finds it there too */
};

static int resolve(const struct span *span, struct end *end)
{
	const struct mapping *mapping = span->mapping;

	*end = (struct end){ .addr = span->addr, .host = true };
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

/* Ends the work on *@engine, if there is one. */
static int finish(struct engine **engine, int ret)
{
	if (*engine)
		ret = kfd_engine_put(*engine, ret);
	*engine = NULL;
	return ret;
}

/* Makes *@engine one of @gpu that holds @bo. Transfers that need the same one overlap. */
static int use(struct engine **engine, struct kfd_gpu *gpu, bool xgmi, struct kfd_bo *bo)
{
	int ret = 0;

	if (!*engine || !kfd_engine_serves(*engine, gpu, xgmi)) {
		ret = finish(engine, 0);
		if (!ret)
			ret = kfd_engine_get(gpu, xgmi, engine);
	}
	return ret ? ret : kfd_engine_hold(*engine, bo);
}

static int copy_direct(struct engine **engine, struct kfd_gpu *gpu, bool xgmi,
		       const struct end *dst, const struct end *src, size_t size)
{
	int ret = use(engine, gpu, xgmi, dst->bo);

	if (!ret)
		ret = kfd_engine_hold(*engine, src->bo);
	return ret ? ret : kfd_sdma_copy(&(*engine)->queue, dst->addr, src->addr, size);
}

static int write_staged(struct engine *engine, char *dst, const char *src, size_t size)
{
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += SLOT_SIZE) {
		size_t step = min_size(size - done, SLOT_SIZE);
		struct slot *slot;

		ret = kfd_engine_slot(engine, &slot);
		if (ret)
			break;
		memcpy(slot->addr, src + done, step);
		ret = kfd_slot_copy(slot, &engine->queue, dst + done, slot->addr, step);
	}
	return ret;
}

static int read_staged(struct engine *engine, char *dst, const char *src, size_t size)
{
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += SLOT_SIZE) {
		struct slot *slot;

		ret = kfd_engine_slot(engine, &slot);
		if (!ret)
			ret = kfd_slot_copy(slot, &engine->queue, slot->addr, src + done,
					    min_size(size - done, SLOT_SIZE));
		if (!ret)
			slot->out = dst + done;
	}
	return ret;
}

static int copy_with_host(struct engine **engine, const struct end *dst, const struct end *src,
			  size_t size)
{
	const struct end *host = dst->host ? dst : src, *device = dst->host ? src : dst;
	struct kfd_gpu *gpu = device->bo->gpu;
	int ret;

	if (host->bo && (size >= WORTH_MAPPING || kfd_bo_is_mapped(host->bo, gpu)))
		return copy_direct(engine, gpu, false, dst, src, size);
	ret = use(engine, gpu, false, device->bo);
	if (ret)
		return ret;
	return dst->host ? read_staged(*engine, dst->addr, src->addr, size) :
			   write_staged(*engine, dst->addr, src->addr, size);
}

/* While one piece goes from @reader's staging memory to @dst, the next is read. */
static int relay(struct engine *reader, struct engine *writer, const struct end *dst,
		 const struct end *src, size_t size)
{
	bool backwards = dst->addr > src->addr;
	int ret = 0;

	for (size_t done = 0; done < size && !ret; done += SLOT_SIZE) {
		size_t step = min_size(size - done, SLOT_SIZE);
		size_t offset = backwards ? size - done - step : done;
		struct slot *slot;

		ret = kfd_engine_slot(reader, &slot);
		if (!ret)
			ret = kfd_engine_hold(writer, reader->staging);
		if (!ret)
			ret = kfd_slot_copy(slot, &reader->queue, slot->addr, src->addr + offset,
					    step);
		if (!ret)
			ret = kfd_sdma_wait(&reader->queue, slot->fence);
		if (!ret)
			ret = kfd_slot_copy(slot, &writer->queue, dst->addr + offset, slot->addr,
					    step);
	}
	return ret;
}

/* Through the host: between GPUs that have no path, and for a range that overlaps itself. */
static int copy_relayed(const struct end *dst, const struct end *src, size_t size)
{
	struct kfd_gpu *from = src->bo->gpu, *to = dst->bo->gpu;
	struct engine *reader = NULL, *writer = NULL;
	int ret = 0;

	if (to->index < from->index)
		ret = use(&writer, to, false, dst->bo);
	if (!ret)
		ret = use(&reader, from, false, src->bo);
	if (!ret && to->index > from->index)
		ret = use(&writer, to, false, dst->bo);
	if (!ret && to == from)
		ret = kfd_engine_hold(reader, dst->bo);
	if (!ret)
		ret = relay(reader, writer ? writer : reader, dst, src, size);
	/* The writer goes first, and its wait covers the slots that it still reads. */
	if (writer && reader)
		kfd_engine_forget_slots(reader, writer);
	ret = finish(&writer, ret);
	return finish(&reader, ret);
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

static int copy_between_devices(struct engine **engine, const struct end *dst,
				const struct end *src, size_t size)
{
	bool overlaps = dst->addr < src->addr + size && src->addr < dst->addr + size;
	bool xgmi = crosses_xgmi(dst->bo, src->bo);
	int ret;

	/* Writing to a peer is faster than reading from one. */
	if (!overlaps && reaches(src->bo->gpu, dst->bo))
		return copy_direct(engine, src->bo->gpu, xgmi, dst, src, size);
	if (!overlaps && reaches(dst->bo->gpu, src->bo))
		return copy_direct(engine, dst->bo->gpu, xgmi, dst, src, size);
	ret = finish(engine, 0);
	return ret ? ret : copy_relayed(dst, src, size);
}

static int copy_one(struct engine **engine, const struct transfer *transfer)
{
	struct end dst, src;
	int ret = resolve(&transfer->dst, &dst);

	if (!ret)
		ret = resolve(&transfer->src, &src);
	if (ret || !transfer->size || dst.addr == src.addr)
		return ret;
	if (!dst.host && !src.host)
		return copy_between_devices(engine, &dst, &src, transfer->size);
	if (!dst.host || !src.host)
		return copy_with_host(engine, &dst, &src, transfer->size);
	memmove(dst.addr, src.addr, transfer->size);
	return 0;
}

int kfd_copy(const struct transfer *transfers, size_t count)
{
	struct engine *engine = NULL;
	int ret = kfd_check_process();

	for (size_t i = 0; i < count && !ret; i++)
		ret = copy_one(&engine, &transfers[i]);
	return finish(&engine, ret);
}

/* The engine fills only aligned dwords, so the odd bytes at each end are copied. */
static int fill_device(struct engine *engine, char *dst, uint8_t byte, size_t size)
{
	const uint8_t bytes[] = { byte, byte, byte };
	size_t head = min_size(-(uintptr_t)dst % sizeof(uint32_t), size);
	size_t body = align_down(size - head, sizeof(uint32_t));
	int ret = write_staged(engine, dst, (const char *)bytes, head);

	if (!ret)
		ret = kfd_sdma_fill(&engine->queue, dst + head, byte, body);
	if (!ret)
		ret = write_staged(engine, dst + head + body, (const char *)bytes,
				   size - head - body);
	return ret;
}

int kfd_fill(const struct span *span, uint8_t byte, size_t size)
{
	struct engine *engine = NULL;
	struct end dst;
	int ret = kfd_check_process();

	if (!ret)
		ret = resolve(span, &dst);
	if (ret || !size)
		return ret;
	if (dst.host) {
		memset(dst.addr, byte, size);
		return 0;
	}
	ret = use(&engine, dst.bo->gpu, false, dst.bo);
	if (!ret)
		ret = fill_device(engine, dst.addr, byte, size);
	return finish(&engine, ret);
}
