// SPDX-License-Identifier: MIT
/*
 * Free buffers and imports. A KFD handle has one address, so each buffer sits
 * in a private range, which only copies use, and every mapping is a view of
 * its dma-buf:
 *
 *   - the CPU maps the dma-buf itself, as a render file maps only from offset 0;
 *   - a GPU gets a whole, writable view of an import, or of a peer's VRAM, through a second KFD
 *     handle, the alias;
 *   - any other view goes through GEM_VA, which has offsets and rights for each GPU, but needs
 *     Linux 6.9 and a flush afterwards (flush.h).
 */
#include <stdlib.h>
#include <unistd.h>

#include "kfd/cpu.h"
#include "kfd/flush.h"
#include "kfd/kfd.h"
#include "lib/driver/node.h"

/* GET_DMABUF_INFO fails unless it has room for what a graphics driver attached. */
#define METADATA_MAX 4096

struct gpu_view {
	enum berth_access access;
	amdgpu_bo_handle gem; /* NULL: it has the alias, or nothing */
	bool has_flusher;     /* from before its first GEM_VA until the flush after its last */
	bool stale;	      /* GEM_VA has been called since the last flush */
};

struct kfd_view {
	struct cpu_map cpu;
	struct kfd_bo *alias;
	struct gpu_view gpus[]; /* by GPU index */
};

static struct kfd_bo *home_of(const struct mapping *mapping)
{
	return to_kfd_buffer(mapping->buffer)->bo;
}

/*
 * GEM_VA needs the buffer in the GPU's own render file. Importing a peer's VRAM there pins it in
 * host memory, for the owner too, on kernels without CONFIG_DMABUF_MOVE_NOTIFY.
 */
static bool takes_alias(const struct mapping *mapping, int node, enum berth_access access)
{
	const struct kfd_bo *home = home_of(mapping);

	if (access != BERTH_ACCESS_READ_WRITE || mapping->size != home->size)
		return false;
	return home->imported || (home->owner && home->gpu != kfd_gpu(node));
}

static int grant_alias(struct mapping *mapping, int node)
{
	struct kfd_bo *home = home_of(mapping);
	struct kfd_view *view = mapping->priv;
	int fd, ret;

	if (!view->alias) {
		ret = kfd_bo_export(home, &fd);
		if (ret)
			return ret;
		ret = kfd_bo_import(home->gpu, fd, mapping->addr, home->size, home->flags,
				    home->owner, &view->alias);
		close(fd);
		if (ret)
			return ret;
	}
	return kfd_bo_set_access(view->alias, &node, 1, BERTH_ACCESS_READ_WRITE);
}

static int import_gem(struct kfd_bo *home, const struct kfd_gpu *gpu, amdgpu_bo_handle *gem)
{
	int fd, ret = kfd_bo_export(home, &fd);

	if (ret)
		return ret;
	ret = kfd_import_gem(gpu, fd, gem);
	close(fd);
	return ret;
}

/* The raw call, because amdgpu_bo_va_op() drops its flags and grants everything. */
static int gem_va(const struct mapping *mapping, const struct kfd_gpu *gpu, amdgpu_bo_handle gem,
		  uint64_t flags, uint32_t op)
{
	struct kfd_view *view = mapping->priv;
	int ret = kfd_drm.bo_va_op_raw(gpu->device, gem, mapping->offset, mapping->size,
				       (uintptr_t)mapping->addr, flags, op);

	if (ret)
		return fail_driver(ret, "amd%u: cannot %s %s at %p", gpu->index,
				   op == AMDGPU_VA_OP_MAP ? "map" : "unmap",
				   size_text(mapping->size).s, mapping->addr);
	view->gpus[gpu->index].stale = true;
	return 0;
}

static int grant_gem(struct mapping *mapping, struct kfd_gpu *gpu, enum berth_access access)
{
	uint64_t flags = AMDGPU_VM_PAGE_READABLE;
	struct kfd_view *view = mapping->priv;
	struct gpu_view *own = &view->gpus[gpu->index];
	int ret = own->has_flusher ? 0 : kfd_flusher_get(gpu);
	amdgpu_bo_handle gem;

	if (ret)
		return ret;
	own->has_flusher = true;
	ret = import_gem(home_of(mapping), gpu, &gem);
	if (ret)
		return ret;
	if (access == BERTH_ACCESS_READ_WRITE)
		flags |= AMDGPU_VM_PAGE_WRITEABLE;
	if (home_of(mapping)->flags & KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE)
		flags |= AMDGPU_VM_PAGE_EXECUTABLE;
	ret = gem_va(mapping, gpu, gem, flags, AMDGPU_VA_OP_MAP);
	if (ret)
		kfd_drm.bo_free(gem);
	else
		own->gem = gem;
	return ret;
}

static int revoke_gpu(struct mapping *mapping, int node)
{
	struct kfd_view *view = mapping->priv;
	struct gpu_view *own = &view->gpus[BERTH_NODE_INDEX(node)];
	int ret = 0;

	if (own->gem)
		ret = gem_va(mapping, kfd_gpu(node), own->gem, 0, AMDGPU_VA_OP_UNMAP);
	else if (view->alias)
		ret = kfd_bo_set_access(view->alias, &node, 1, BERTH_ACCESS_NONE);
	if (ret)
		return ret;
	if (own->gem)
		kfd_drm.bo_free(own->gem);
	own->gem = NULL;
	own->access = BERTH_ACCESS_NONE;
	return 0;
}

/* Rights change by unmapping and mapping, so a failure may leave @node with none. */
static int set_gpu(struct mapping *mapping, int node, enum berth_access access)
{
	struct kfd_view *view = mapping->priv;
	int ret = revoke_gpu(mapping, node);

	if (ret || access == BERTH_ACCESS_NONE)
		return ret;
	ret = takes_alias(mapping, node, access) ? grant_alias(mapping, node) :
						   grant_gem(mapping, kfd_gpu(node), access);
	if (!ret)
		view->gpus[BERTH_NODE_INDEX(node)].access = access;
	return ret;
}

static int set_cpu(struct mapping *mapping, enum berth_access access)
{
	struct kfd_view *view = mapping->priv;
	int fd = -1, ret = 0;

	if (view->cpu.access == BERTH_ACCESS_NONE)
		ret = kfd_bo_export(home_of(mapping), &fd);
	if (!ret)
		ret = kfd_cpu_map_set(&view->cpu, mapping->addr, mapping->size, fd, mapping->offset,
				      access);
	if (fd >= 0)
		close(fd);
	return ret;
}

static enum berth_access get_one(const struct mapping *mapping, int node)
{
	const struct kfd_view *view = mapping->priv;

	return node_is_cpu(node) ? view->cpu.access : view->gpus[BERTH_NODE_INDEX(node)].access;
}

static int set_one(struct mapping *mapping, int node, enum berth_access access)
{
	if (get_one(mapping, node) == access)
		return 0;
	return node_is_cpu(node) ? set_cpu(mapping, access) : set_gpu(mapping, node, access);
}

static int check_one(const struct mapping *mapping, int node, enum berth_access access)
{
	int ret;

	if (access == BERTH_ACCESS_NONE)
		return 0;
	if (node_is_cpu(node))
		return kfd_bo_check_cpu(home_of(mapping));
	ret = kfd_bo_check_access(home_of(mapping), kfd_gpu(node));
	if (ret || takes_alias(mapping, node, access))
		return ret;
	return kfd_require(KFD_MINOR_GEM_VA, "a read-only or partial mapping");
}

/* One slot for each GPU, and the last for the CPU. */
static size_t slot_of(int node)
{
	return node_is_cpu(node) ? KFD_MAX_GPUS : BERTH_NODE_INDEX(node);
}

/* Flushes each GPU that has yet to see a change of @view, also one that a failed call left. */
static int flush_view(struct kfd_view *view)
{
	int error = 0;

	for (size_t i = 0; i < kfd.machine->visible_count; i++) {
		struct gpu_view *own = &view->gpus[i];
		int ret = own->stale ? kfd_flush_tlb(&kfd.gpus[i]) : 0;

		if (ret) {
			error = ret;
			continue;
		}
		own->stale = false;
		if (own->has_flusher && !own->gem) {
			kfd_flusher_put(&kfd.gpus[i]);
			own->has_flusher = false;
		}
	}
	return error;
}

static int view_set_access(struct mapping *mapping, const int *nodes, size_t count,
			   enum berth_access access)
{
	enum berth_access before[KFD_MAX_GPUS + 1];
	struct saved_error cause;
	size_t i;
	int ret = 0;

	for (i = 0; i < count && !ret; i++) {
		before[slot_of(nodes[i])] = get_one(mapping, nodes[i]);
		ret = check_one(mapping, nodes[i], access);
	}
	if (ret)
		return ret;
	for (i = 0; i < count && !ret; i++)
		ret = set_one(mapping, nodes[i], access);
	if (!ret)
		ret = flush_view(mapping->priv);
	if (ret) {
		error_save(&cause);
		while (i--)
			set_one(mapping, nodes[i], before[slot_of(nodes[i])]);
		flush_view(mapping->priv);
		error_restore(&cause);
	}
	return ret;
}

static int view_map(struct mapping *mapping)
{
	mapping->priv = calloc(1, sizeof(struct kfd_view) +
					  kfd.machine->gpu_count * sizeof(struct gpu_view));
	return mapping->priv ? 0 : fail_no_metadata();
}

static int view_unmap(struct mapping *mapping)
{
	int nodes[KFD_MAX_GPUS + 1] = { BERTH_CPU(0) };
	struct kfd_view *view = mapping->priv;
	size_t count = 1;
	int ret;

	for (size_t i = 0; i < kfd.machine->visible_count; i++)
		nodes[count++] = BERTH_AMD(i);
	ret = view_set_access(mapping, nodes, count, BERTH_ACCESS_NONE);
	if (ret)
		return ret;
	kfd_bo_discard(view->alias);
	free(view);
	mapping->priv = NULL;
	return 0;
}

static int view_release(struct buffer *buffer)
{
	int ret = kfd_bo_free(to_kfd_buffer(buffer)->bo);

	if (!ret)
		free(to_kfd_buffer(buffer));
	return ret;
}

static const struct buffer_ops view_ops = {
	.map = view_map,
	.unmap = view_unmap,
	.set_access = view_set_access,
	.release = view_release,
};

/* Takes over @bo, even on failure. */
static int wrap(struct kfd_bo *bo, size_t size, struct buffer **buffer)
{
	bool vram = bo->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
	struct kfd_buffer *new = calloc(1, sizeof(*new));

	if (!new) {
		kfd_bo_discard(bo);
		return fail_no_metadata();
	}
	new->base = kfd_buffer_base(BERTH_AMD(bo->gpu->index),
				    vram ? BERTH_MEMORY_DEVICE : BERTH_MEMORY_HOST, size);
	new->ops = &view_ops;
	new->bo = bo;
	*buffer = &new->base;
	return 0;
}

int kfd_view_create(const struct memory_spec *spec, size_t size, struct buffer **buffer)
{
	struct kfd_bo *bo;
	int ret = kfd_require(KFD_MINOR_GEM_VA, "explicit virtual memory");

	if (ret)
		return ret;
	if (spec->memory == BERTH_MEMORY_SHARED)
		return fail(-EOPNOTSUPP, "shared memory has no buffers of its own; use a pool");
	ret = kfd_bo_alloc_exportable(kfd_gpu(spec->node), NULL, size, kfd_alloc_flags(spec), &bo);
	return ret ? ret : wrap(bo, size, buffer);
}

static int inspect(int fd, size_t size, struct kfd_ioctl_get_dmabuf_info_args *info)
{
	char metadata[METADATA_MAX];
	int ret;

	*info = (struct kfd_ioctl_get_dmabuf_info_args){
		.metadata_ptr = (uintptr_t)metadata,
		.metadata_size = sizeof(metadata),
		.dmabuf_fd = fd,
	};
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_GET_DMABUF_INFO, info);
	info->metadata_ptr = 0;
	if (ret == -EINVAL || ret == -EBADF)
		return fail(ret,
			    "fd %d is not a dma-buf of an AMD GPU; import it on a node of the "
			    "kind that exported it",
			    fd);
	if (ret)
		return fail_driver(ret, "cannot inspect the dma-buf in fd %d", fd);
	if (size > info->size)
		return fail(-EINVAL, "the dma-buf in fd %d has %llu bytes, not %zu; pass its size",
			    fd, info->size, size);
	return 0;
}

/* The GPU that allocated it; NULL if a cgroup hides that one. */
static const struct kfd_gpu *find_maker(const struct kfd_ioctl_get_dmabuf_info_args *info)
{
	for (size_t i = 0; i < kfd.machine->gpu_count; i++) {
		if (kfd.gpus[i].id == info->gpu_id)
			return &kfd.gpus[i];
	}
	return NULL;
}

/*
 * Picks the GPU that takes the handle. Copies run there, and only the maker is
 * sure to have a path to device memory. Older drivers accept no other at all.
 */
static int choose_importer(const struct kfd_gpu *maker, bool vram, int *node)
{
	if (!maker || maker->index >= kfd.machine->visible_count)
		return kfd_require(KFD_MINOR_GEM_VA, "importing from a hidden GPU");
	if (vram || kfd.minor < KFD_MINOR_GEM_VA)
		*node = BERTH_AMD(maker->index);
	return 0;
}

int kfd_view_import(int node, int fd, size_t size, struct buffer **buffer)
{
	struct kfd_ioctl_get_dmabuf_info_args info;
	const struct kfd_gpu *maker;
	struct kfd_bo *bo;
	bool vram;
	int ret = kfd_require(KFD_MINOR_EXPORT, "sharing by dma-buf");

	if (!ret)
		ret = inspect(fd, size, &info);
	if (ret)
		return ret;
	maker = find_maker(&info);
	vram = info.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
	ret = choose_importer(maker, vram, &node);
	if (!ret)
		ret = kfd_open(node);
	if (!ret)
		ret = kfd_bo_import(kfd_gpu(node), fd, NULL, info.size, info.flags,
				    maker && vram ? maker->node : NULL, &bo);
	if (ret)
		return ret;
	ret = kfd_bo_check_access(bo, bo->gpu);
	if (ret) {
		kfd_bo_discard(bo);
		return ret;
	}
	return wrap(bo, size ? size : info.size, buffer);
}
