// SPDX-License-Identifier: MIT
/* A pool's chunk of VRAM or GTT. ALLOC fixes its address, and MAP opens it to GPUs. */
#include <stdlib.h>

#include "kfd/cpu.h"
#include "kfd/kfd.h"
#include "lib/driver/node.h"

struct kfd_chunk {
	struct kfd_buffer buffer;
	struct cpu_map cpu;
	char *cpu_addr; /* The buffer's own address, except while host memory is mapped aside. */
	bool dedicated;
	enum berth_access cpu_wanted;
	bool frozen; /* The CPU may only read, whatever is wanted. */
};

static struct kfd_chunk *to_chunk(const struct buffer *buffer)
{
	return container_of(buffer, struct kfd_chunk, buffer.base);
}

static int set_cpu(struct kfd_chunk *chunk, enum berth_access access)
{
	struct kfd_bo *bo = chunk->buffer.bo;
	enum berth_access given = chunk->frozen && access ? BERTH_ACCESS_READ : access;
	int ret = kfd_cpu_map_set(&chunk->cpu, chunk->cpu_addr, bo->size, bo->gpu->render_fd,
				  bo->mmap_offset, given);

	if (!ret)
		chunk->cpu_wanted = access;
	return ret;
}

static int chunk_freeze_cpu(struct mapping *mapping, bool frozen)
{
	struct kfd_chunk *chunk = to_chunk(mapping->buffer);
	bool before = chunk->frozen;
	int ret;

	chunk->frozen = frozen;
	ret = set_cpu(chunk, chunk->cpu_wanted);
	if (ret)
		chunk->frozen = before;
	return ret;
}

/* Changes the CPU's access and the GPUs' as one step. */
static int set_both(struct kfd_chunk *chunk, enum berth_access cpu_access, const int *nodes,
		    size_t count, enum berth_access gpu_access)
{
	enum berth_access before = chunk->cpu_wanted;
	struct kfd_bo *bo = chunk->buffer.bo;
	struct saved_error cause;
	int ret = set_cpu(chunk, cpu_access);

	if (ret)
		return ret;
	ret = nodes ? kfd_bo_set_access(bo, nodes, count, gpu_access) : kfd_bo_unmap_all(bo);
	if (ret) {
		error_save(&cause);
		set_cpu(chunk, before);
		error_restore(&cause);
	}
	return ret;
}

static int chunk_map(struct mapping *mapping)
{
	struct kfd_chunk *chunk = to_chunk(mapping->buffer);
	int ret;

	chunk->cpu_addr = mapping->addr;
	ret = chunk->buffer.host_mapped ? set_cpu(chunk, BERTH_ACCESS_READ_WRITE) : 0;
	if (!ret && chunk->dedicated)
		kfd_dedicated_add(chunk->buffer.bo);
	return ret;
}

static int chunk_unmap(struct mapping *mapping)
{
	struct kfd_chunk *chunk = to_chunk(mapping->buffer);
	int ret = set_both(chunk, BERTH_ACCESS_NONE, NULL, 0, BERTH_ACCESS_NONE);

	if (ret)
		return ret;
	chunk->frozen = false;
	kfd_dedicated_del(chunk->buffer.bo);
	return 0;
}

static int chunk_set_access(struct mapping *mapping, const int *nodes, size_t count,
			    enum berth_access access)
{
	struct kfd_chunk *chunk = to_chunk(mapping->buffer);
	enum berth_access cpu_access = chunk->cpu_wanted;
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++) {
		if (!node_is_cpu(nodes[i]))
			continue;
		if (access == BERTH_ACCESS_READ && chunk->buffer.host_mapped)
			ret = kfd_refuse_read_only(nodes[i]);
		else if (access != BERTH_ACCESS_NONE)
			ret = kfd_bo_check_cpu(chunk->buffer.bo);
		if (!chunk->buffer.host_mapped)
			cpu_access = access;
	}
	return ret || !count ? ret : set_both(chunk, cpu_access, nodes, count, access);
}

static int chunk_release(struct buffer *buffer)
{
	struct kfd_chunk *chunk = to_chunk(buffer);
	int ret = kfd_bo_free(chunk->buffer.bo);

	if (!ret)
		free(chunk);
	return ret;
}

static const struct buffer_ops chunk_ops = {
	.map = chunk_map,
	.unmap = chunk_unmap,
	.set_access = chunk_set_access,
	.freeze = chunk_freeze_cpu,
	.release = chunk_release,
};

/* The driver exports a buffer by itself to map it on a GPU that cannot share it directly. */
static bool may_be_exported(const struct memory_spec *spec)
{
	const struct kfd_node *owner = kfd_gpu(spec->node)->node;
	bool hive_shares = spec->memory == BERTH_MEMORY_DEVICE && owner->hive_id && !owner->apu;

	for (size_t i = 0; i < kfd.machine->visible_count; i++) {
		const struct kfd_node *other = kfd.machine->gpus[i];

		if (other != owner && !(hive_shares && other->hive_id == owner->hive_id))
			return true;
	}
	return spec->flags & BERTH_POOL_EXPORTABLE;
}

int kfd_chunk_create(const struct memory_spec *spec, void *addr, size_t size,
		     struct buffer **buffer)
{
	struct kfd_chunk *chunk = calloc(1, sizeof(*chunk));
	struct kfd_gpu *gpu = kfd_gpu(spec->node);
	uint32_t flags = kfd_alloc_flags(spec);
	int ret;

	if (!chunk)
		return fail_no_metadata();
	if (may_be_exported(spec))
		ret = kfd_bo_alloc_exportable(gpu, addr, size, flags, &chunk->buffer.bo);
	else
		ret = kfd_bo_alloc(gpu, addr, size, flags, &chunk->buffer.bo);
	if (ret) {
		free(chunk);
		return ret;
	}
	chunk->buffer.base = kfd_buffer_base(spec->node, spec->memory, size);
	chunk->buffer.ops = &chunk_ops;
	chunk->buffer.host_mapped = spec->memory != BERTH_MEMORY_DEVICE;
	chunk->dedicated = spec->flags & BERTH_POOL_DEDICATED;
	*buffer = &chunk->buffer.base;
	return 0;
}
