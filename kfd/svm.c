// SPDX-License-Identifier: MIT
/*
 * Shared memory: ordinary pages whose attributes tell the driver which GPUs
 * use them and where they should be. Unmapping the pages drops the attributes.
 *
 * Access is never taken away. NO_ACCESS leaves a GPU's page entries in place, and makes the
 * driver pass that GPU over when the pages later move or go, so the entries would outlive them.
 */
#include <stdlib.h>
#include <sys/ioctl.h>

#include "kfd/kfd.h"
#include "lib/base/addresses.h"
#include "lib/driver/node.h"
#include "numa/numa.h"

/* One for each GPU, and a few more. */
#define MAX_ATTRS (KFD_MAX_GPUS + 4)

struct attrs {
	uint32_t count;
	struct kfd_ioctl_svm_attribute list[MAX_ATTRS];
};

struct svm_use {
	bool resident;
	bool advised; /* some pages are ACCESS_IN_PLACE */
};

struct svm_chunk {
	struct kfd_buffer buffer;
	struct placement *placement;
	uint32_t set_flags, clear_flags; /* KFD_IOCTL_SVM_FLAG_*, beside the defaults */
	struct nofork nofork;
	struct svm_use uses[]; /* by GPU index */
};

static struct svm_chunk *to_svm_chunk(const struct buffer *buffer)
{
	return container_of(buffer, struct svm_chunk, buffer.base);
}

static void add(struct attrs *attrs, uint32_t type, uint32_t value)
{
	attrs->list[attrs->count++] = (struct kfd_ioctl_svm_attribute){ type, value };
}

static int apply(const struct attrs *attrs, void *addr, size_t size)
{
	size_t extra = attrs->count * sizeof(attrs->list[0]);
	struct kfd_ioctl_svm_args *args;
	int ret;

	if (!attrs->count)
		return 0;
	args = malloc(sizeof(*args) + extra);
	if (!args)
		return fail_no_metadata();
	args->start_addr = (uintptr_t)addr;
	args->size = size;
	args->op = KFD_IOCTL_SVM_OP_SET_ATTR;
	args->nattr = attrs->count;
	for (uint32_t i = 0; i < attrs->count; i++)
		args->attrs[i] = attrs->list[i];
	/* The request's size field covers the attributes too. */
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_SVM + (extra << _IOC_SIZESHIFT), args);
	free(args);
	if (ret == -ENOMEM)
		return fail(ret, "the driver is out of memory for %s of shared memory; free some",
			    size_text(size).s);
	if (ret)
		return fail_driver(ret, "cannot set up %s of shared memory at %p",
				   size_text(size).s, addr);
	return 0;
}

int kfd_svm_check(const struct kfd_gpu *gpu)
{
	if (gpu->node->capability & HSA_CAP_SVMAPI_SUPPORTED)
		return 0;
	return fail(-EOPNOTSUPP,
		    "amd%u has no shared memory: that needs gfx9 or later, and Linux 5.14 or later "
		    "built with CONFIG_HSA_AMD_SVM; use BERTH_MEMORY_HOST",
		    gpu->index);
}

static int location_of(int node, uint32_t *location)
{
	if (node_is_cpu(node)) {
		*location = KFD_IOCTL_SVM_LOCATION_SYSMEM;
		return 0;
	}
	*location = kfd_gpu(node)->id;
	return kfd_svm_check(kfd_gpu(node));
}

static int svm_unmap(struct mapping *mapping)
{
	struct svm_chunk *chunk = to_svm_chunk(mapping->buffer);
	int ret = addresses_reset(mapping->addr, mapping->size);

	if (ret)
		return ret;
	kfd_nofork_del(&chunk->nofork);
	for (size_t i = 0; i < kfd.machine->gpu_count; i++)
		chunk->uses[i] = (struct svm_use){ false, false };
	return 0;
}

/* Gives the pages at the chunk's address their attributes, or drops them. */
static int set_up_pages(struct mapping *mapping)
{
	struct svm_chunk *chunk = to_svm_chunk(mapping->buffer);
	struct attrs attrs = { 0 };
	struct saved_error cause;
	int ret;

	if (chunk->set_flags)
		add(&attrs, KFD_IOCTL_SVM_ATTR_SET_FLAGS, chunk->set_flags);
	if (chunk->clear_flags)
		add(&attrs, KFD_IOCTL_SVM_ATTR_CLR_FLAGS, chunk->clear_flags);
	ret = kfd_nofork_add(&chunk->nofork, mapping->addr, mapping->size);
	if (!ret)
		ret = apply(&attrs, mapping->addr, mapping->size);
	if (ret) {
		error_save(&cause);
		addresses_reset(mapping->addr, mapping->size);
		kfd_nofork_del(&chunk->nofork);
		error_restore(&cause);
	}
	return ret;
}

static int svm_map(struct mapping *mapping)
{
	struct svm_chunk *chunk = to_svm_chunk(mapping->buffer);

	return host_pages_map(chunk->placement, mapping->addr, mapping->size) ?:
										set_up_pages(mapping);
}

int kfd_svm_adopt(struct mapping *mapping)
{
	return kfd_check_process() ?: set_up_pages(mapping);
}

static int svm_set_access(struct mapping *mapping, const int *nodes, size_t count,
			  enum berth_access access)
{
	struct svm_chunk *chunk = to_svm_chunk(mapping->buffer);
	bool resident = access != BERTH_ACCESS_NONE;
	struct attrs attrs = { 0 };
	int ret;

	for (size_t i = 0; i < count; i++) {
		size_t index = BERTH_NODE_INDEX(nodes[i]);

		if (access == BERTH_ACCESS_READ)
			return kfd_refuse_read_only(nodes[i]);
		if (!resident || node_is_cpu(nodes[i]) || chunk->uses[index].resident)
			continue;
		ret = kfd_svm_check(kfd_gpu(nodes[i]));
		if (ret)
			return ret;
		add(&attrs, KFD_IOCTL_SVM_ATTR_ACCESS, kfd.gpus[index].id);
	}
	ret = apply(&attrs, mapping->addr, mapping->size);
	if (ret)
		return ret;
	for (size_t i = 0; i < count; i++) {
		if (!node_is_cpu(nodes[i]))
			chunk->uses[BERTH_NODE_INDEX(nodes[i])].resident = resident;
	}
	return 0;
}

static int svm_release(struct buffer *buffer)
{
	struct svm_chunk *chunk = to_svm_chunk(buffer);

	placement_put(chunk->placement);
	free(chunk);
	return 0;
}

static const struct buffer_ops svm_ops = {
	.map = svm_map,
	.unmap = svm_unmap,
	.set_access = svm_set_access,
	.release = svm_release,
};

int kfd_svm_create(const struct memory_spec *spec, size_t size, struct buffer **buffer)
{
	struct svm_chunk *chunk;
	bool xnack;
	int ret = kfd_xnack(kfd.fd, &xnack);

	/* With XNACK the driver gives every GPU access, and expects each to be acquired. */
	if (!ret && xnack)
		ret = kfd_open_all();
	if (ret)
		return ret;
	chunk = calloc(1, sizeof(*chunk) + kfd.machine->gpu_count * sizeof(chunk->uses[0]));
	if (!chunk)
		return fail_no_metadata();
	chunk->buffer.base = kfd_buffer_base(spec->node, spec->memory, size);
	chunk->buffer.ops = &svm_ops;
	chunk->buffer.host_mapped = true;
	chunk->placement = placement_get(spec->placement);
	if (spec->flags & BERTH_POOL_EXECUTABLE)
		chunk->set_flags |= KFD_IOCTL_SVM_FLAG_GPU_EXEC;
	if (spec->grain == BERTH_GRAIN_EXTENDED_FINE)
		chunk->set_flags |= KFD_SVM_EXT_COHERENT;
	if (spec->grain == BERTH_GRAIN_COARSE)
		chunk->clear_flags |= KFD_IOCTL_SVM_FLAG_COHERENT;
	*buffer = &chunk->buffer.base;
	return 0;
}

/* The driver treats it as a hint: it reports success even if the pages stay where they are. */
int kfd_svm_prefetch(struct mapping *mapping __maybe_unused, void *addr, size_t size, int node)
{
	struct attrs attrs = { 0 };
	uint32_t location;
	int ret = kfd_check_process();

	if (!ret)
		ret = location_of(node, &location);
	if (ret)
		return ret;
	add(&attrs, KFD_IOCTL_SVM_ATTR_PREFETCH_LOC, location);
	return apply(&attrs, addr, size);
}

int kfd_svm_move(struct mapping *mapping, const struct memory_spec *spec)
{
	struct svm_chunk *chunk;
	int ret;

	if (to_kfd_buffer(mapping->buffer)->ops != &svm_ops || node_is_cpu(spec->node) ||
	    spec->memory != BERTH_MEMORY_SHARED)
		return fail(-EXDEV, "only shared memory moves in place");
	ret = kfd_svm_prefetch(mapping, mapping->addr, mapping->size, spec->node);
	if (ret)
		return ret;
	chunk = to_svm_chunk(mapping->buffer);
	chunk->buffer.base.node = spec->node;
	return 0;
}

static void add_no_advice(struct attrs *attrs, const struct svm_chunk *chunk)
{
	add(attrs, KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, KFD_IOCTL_SVM_LOCATION_UNDEFINED);
	add(attrs, KFD_IOCTL_SVM_ATTR_CLR_FLAGS, KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY);
	for (size_t i = 0; i < kfd.machine->visible_count; i++) {
		if (chunk->uses[i].advised)
			add(attrs, KFD_IOCTL_SVM_ATTR_ACCESS, kfd.gpus[i].id);
	}
}

int kfd_svm_advise(struct mapping *mapping, void *addr, size_t size, enum berth_advice advice,
		   int node)
{
	struct svm_chunk *chunk = to_svm_chunk(mapping->buffer);
	struct attrs attrs = { 0 };
	uint32_t location = 0;
	int ret = kfd_check_process();

	if (!ret && (advice == BERTH_ADVICE_PREFERRED || advice == BERTH_ADVICE_ACCESSED_BY))
		ret = location_of(node, &location);
	if (ret)
		return ret;
	switch (advice) {
	case BERTH_ADVICE_NONE:
		add_no_advice(&attrs, chunk);
		break;
	case BERTH_ADVICE_PREFERRED:
		add(&attrs, KFD_IOCTL_SVM_ATTR_PREFERRED_LOC, location);
		break;
	case BERTH_ADVICE_ACCESSED_BY:
		/* The CPU always has access. */
		if (node_is_cpu(node))
			break;
		chunk->uses[BERTH_NODE_INDEX(node)].advised = true;
		add(&attrs, KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE, location);
		break;
	case BERTH_ADVICE_READ_MOSTLY:
		add(&attrs, KFD_IOCTL_SVM_ATTR_SET_FLAGS, KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY);
		break;
	}
	return apply(&attrs, addr, size);
}
