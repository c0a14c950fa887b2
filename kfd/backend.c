// SPDX-License-Identifier: MIT
/* The table of operations, and those that only choose among the kinds of buffer. */
#include <stdio.h>

#include "kfd/engine.h"
#include "kfd/kfd.h"

static int kfd_near(int node)
{
	return kfd_gpu(node)->node->numa;
}

/* A partition's index stands where the PCI function goes, as in the driver's own tree. */
static int kfd_identify(int node, char *name, size_t size)
{
	struct kfd_node gpu = *kfd_gpu(node)->node;

	gpu.location |= gpu.partition;
	snprintf(name, size, "%s", kfd_pci_text(&gpu).s);
	return 0;
}

static int kfd_available(int node, uint64_t *free_bytes, uint64_t *total_bytes)
{
	int ret = kfd_check_process();

	if (!ret)
		ret = kfd_require(KFD_MINOR_AVAILABLE, "asking for free memory");
	if (!ret)
		ret = kfd_free_bytes(kfd.fd, kfd_gpu(node)->id, free_bytes);
	if (!ret)
		*total_bytes = kfd_gpu(node)->node->memory_bytes;
	return ret;
}

/* Notes the buffer that a call has made, if its result @ret is 0. */
static int count_new(int ret, struct buffer **buffer)
{
	if (!ret && (*buffer)->memory == BERTH_MEMORY_DEVICE)
		kfd_engines_add_buffer(kfd_gpu((*buffer)->node));
	return ret;
}

static int kfd_create(const struct memory_spec *spec, void *addr, size_t size,
		      struct buffer **buffer)
{
	int ret = kfd_check_process();

	if (ret)
		return ret;
	if (!addr)
		return count_new(kfd_view_create(spec, size, buffer), buffer);
	if (spec->memory == BERTH_MEMORY_SHARED)
		return kfd_svm_create(spec, size, buffer);
	return count_new(kfd_chunk_create(spec, addr, size, buffer), buffer);
}

static int kfd_release(struct buffer *buffer)
{
	struct buffer old = *buffer;
	int ret = kfd_check_process() ?: to_kfd_buffer(buffer)->ops->release(buffer);

	if (!ret && old.memory == BERTH_MEMORY_DEVICE)
		kfd_engines_drop_buffer(kfd_gpu(old.node));
	return ret;
}

static int kfd_map(struct mapping *mapping)
{
	int ret = kfd_check_process();

	return ret ? ret : to_kfd_buffer(mapping->buffer)->ops->map(mapping);
}

static int kfd_unmap(struct mapping *mapping)
{
	int ret = kfd_check_process();

	return ret ? ret : to_kfd_buffer(mapping->buffer)->ops->unmap(mapping);
}

static int kfd_set_access(struct mapping *mapping, const int *nodes, size_t count,
			  enum berth_access access)
{
	const struct buffer_ops *ops = to_kfd_buffer(mapping->buffer)->ops;
	int ret = kfd_check_process();

	return ret ? ret : ops->set_access(mapping, nodes, count, access);
}

static int kfd_freeze(struct mapping *mapping, bool frozen)
{
	int ret = kfd_check_process();

	return ret ? ret : to_kfd_buffer(mapping->buffer)->ops->freeze(mapping, frozen);
}

static void kfd_trim(void)
{
	if (!kfd_started() || kfd_inherited())
		return;
	kfd_engines_trim();
	kfd_bo_retry();
}

static int kfd_export_fd(struct buffer *buffer, int *fd)
{
	struct kfd_bo *bo = to_kfd_buffer(buffer)->bo;
	int ret = kfd_check_process();

	if (ret)
		return ret;
	if (!bo)
		return fail(-EOPNOTSUPP, "shared memory has no dma-buf; use device or host memory");
	return kfd_bo_export(bo, fd);
}

static int kfd_import_fd(int node, int fd, size_t size, struct buffer **buffer)
{
	int ret = kfd_check_process();

	return ret ? ret : count_new(kfd_view_import(node, fd, size, buffer), buffer);
}

const struct backend kfd_backend = {
	.name = "kfd",
	.registrations_stall = true,
	.open = kfd_open,
	.scan = kfd_scan,
	.near = kfd_near,
	.identify = kfd_identify,
	.available = kfd_available,
	.describe = kfd_describe,
	.create = kfd_create,
	.release = kfd_release,
	.map = kfd_map,
	.adopt = kfd_svm_adopt,
	.unmap = kfd_unmap,
	.set_access = kfd_set_access,
	.freeze = kfd_freeze,
	.move = kfd_svm_move,
	.copy = kfd_copy,
	.fill = kfd_fill,
	.trim = kfd_trim,
	.export_fd = kfd_export_fd,
	.import_fd = kfd_import_fd,
	.register_host = kfd_userptr_register,
	.register_access = kfd_userptr_access,
	.unregister_host = kfd_userptr_unregister,
	.prefetch = kfd_svm_prefetch,
	.advise = kfd_svm_advise,
};
REGISTER_BACKEND(BERTH_KIND_AMD, kfd_backend);
