// SPDX-License-Identifier: MIT
/* Buffers: creating, mapping and sharing them. */
#include <fcntl.h>
#include <stdlib.h>

#include "cuda/memory.h"

static bool is_managed(const struct buffer *buffer)
{
	return buffer->memory == BERTH_MEMORY_SHARED;
}

static struct gpu_buffer *buffer_new(struct gpu_device *gpu, int node, enum berth_memory memory,
				     size_t size)
{
	struct gpu_buffer *buffer = calloc(1, sizeof(*buffer));

	if (buffer) {
		buffer->base = (struct buffer){ gpu->driver->vendor->backend, node, memory, size };
		buffer->gpu = gpu;
	}
	return buffer;
}

static int fail_create(const struct scope *scope, const struct gpu_buffer *buffer, CUresult result)
{
	size_t size = buffer->base.size, free_bytes, total;

	if (buffer->base.memory == BERTH_MEMORY_HOST)
		return gpu_fail(scope->gpu, result, "pin %s of host memory", size_text(size).s);
	if (result == CUDA_ERROR_OUT_OF_MEMORY && !scope->calls->MemGetInfo(&free_bytes, &total))
		return gpu_fail(scope->gpu, result,
				"allocate %s: out of memory, with %s of %s free", size_text(size).s,
				size_text(free_bytes).s, size_text(total).s);
	return gpu_fail(scope->gpu, result, "allocate %s", size_text(size).s);
}

/*
 * Device memory is fit for RDMA wherever that works, as cuMemAlloc's is. A pool that is meant for
 * sharing also gets fabric handles.
 */
static int create_on_device(const struct scope *scope, struct gpu_buffer *buffer,
			    const struct memory_spec *spec)
{
	CUmemAllocationProp prop = gpu_properties(buffer->gpu, spec);
	CUresult result;
	bool rdma;

	own_stream_stock(scope);
	result = rdma_try(scope, &rdma);
	if (result)
		return fail_create(scope, buffer, result);
	if (spec->flags & BERTH_POOL_RDMA && !rdma)
		return fail(
			-EOPNOTSUPP,
			"%s: the driver advertises RDMA but cannot use such memory, as under WSL; drop BERTH_POOL_RDMA",
			node_text(buffer->gpu->node).s);
	if (rdma && buffer->gpu->driver->vendor->has_rdma_flag)
		prop.allocFlags.gpuDirectRDMACapable = 1;
	/* view.c may have to export the buffer. */
	if (buffer->gpu->has_large_bar)
		prop.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
	if (spec->flags & (BERTH_POOL_EXPORTABLE | BERTH_POOL_RDMA))
		result = fabric_create(scope, buffer, &prop);
	else
		result = scope->calls->MemCreate(&buffer->handle, buffer->base.size, &prop, 0);
	return result ? fail_create(scope, buffer, result) : 0;
}

static int create_on_host(const struct scope *scope, struct gpu_buffer *buffer,
			  const struct memory_spec *spec)
{
	CUmemAllocationProp prop = gpu_properties(buffer->gpu, spec);
	CUresult result = scope->calls->MemCreate(&buffer->handle, buffer->base.size, &prop, 0);

	return result ? fail_create(scope, buffer, result) : 0;
}

static int create_handle(struct gpu_buffer *buffer, const struct memory_spec *spec)
{
	struct scope scope;
	int ret = scope_enter(&scope, buffer->gpu);

	if (ret)
		return ret;
	if (buffer->base.memory == BERTH_MEMORY_DEVICE)
		ret = create_on_device(&scope, buffer, spec);
	else
		ret = create_on_host(&scope, buffer, spec);
	scope_leave(&scope);
	return ret;
}

int gpu_create(struct gpu_vendor *vendor, const struct memory_spec *spec, void *addr, size_t size,
	       struct buffer **buffer)
{
	struct gpu_buffer *new;
	struct gpu_device *gpu;
	int ret = gpu_find(vendor, spec->node, &gpu);

	if (ret)
		return ret;
	if (spec->memory == BERTH_MEMORY_SHARED && !addr)
		return fail(-EOPNOTSUPP, "%s picks the address of managed memory; use a pool",
			    vendor->name);
	new = buffer_new(gpu, spec->node, spec_memory(spec), size);
	if (!new)
		return fail_no_metadata();
	new->chunk = addr;
	if (!is_managed(&new->base))
		ret = create_handle(new, spec);
	if (ret)
		free(new);
	else
		*buffer = &new->base;
	return ret;
}

int gpu_release(struct buffer *buffer)
{
	struct gpu_buffer *ours = to_gpu_buffer(buffer);
	struct scope scope;
	int ret = scope_enter(&scope, ours->gpu);

	if (ret)
		return ret;
	if (!is_managed(buffer))
		ret = gpu_try(ours->gpu, scope.calls->MemRelease(ours->handle), "release %s",
			      size_text(buffer->size).s);
	scope_leave(&scope);
	if (!ret)
		free(ours);
	return ret;
}

/* HIP 6 says nothing when its map fails, and then crashes in the unmap. */
static CUresult confirm_map(const struct scope *scope, const struct gpu_mapping *mapping)
{
	CUmemLocation location = { CU_MEM_LOCATION_TYPE_DEVICE, scope->gpu->device };
	unsigned long long flags;
	CUresult result = scope->calls->MemGetAccess(&flags, &location, device_ptr(mapping->addr));

	return result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

/* Under the range's lock. */
static int map_locked(const struct scope *scope, struct gpu_mapping *mapping)
{
	const struct gpu_buffer *buffer = mapping->buffer;
	CUdeviceptr ptr = device_ptr(mapping->addr);
	CUresult result = scope->calls->MemMap(ptr, mapping->size, 0, buffer->handle, 0);
	int ret = 0;

	if (!result && scope->gpu->driver->vendor->silent_map)
		result = confirm_map(scope, mapping);
	/* The driver does not tell an import's size, so a wrong one shows only here. */
	if (buffer->imported &&
	    (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE))
		return fail(-EINVAL,
			    "%s: the driver will not map %s of the import; give the buffer's size",
			    node_text(scope->gpu->node).s, size_text(mapping->size).s);
	if (result)
		return gpu_fail(scope->gpu, result, "map %s at %p", size_text(mapping->size).s,
				(void *)mapping->addr);
	mapping->range->had_chunk |= buffer->chunk;
	if (buffer->chunk && buffer->base.memory == BERTH_MEMORY_HOST)
		ret = access_open_to_cpu(mapping);
	else if (view_exists(buffer))
		ret = view_open(scope, mapping);
	if (!ret)
		list_add(&mapping->link, &mapping->range->mappings);
	else
		leftover_undo(scope,
			      view_exists(buffer) ? LEFTOVER_VIEWED_MAPPING : LEFTOVER_MAPPING, ptr,
			      mapping->size);
	return ret;
}

static int map_buffer(const struct scope *scope, struct mapping *mapping, struct gpu_range *range)
{
	size_t agents = cpu_agent(scope->gpu->driver) + 1;
	struct gpu_mapping *ours = calloc(1, sizeof(*ours) + agents * sizeof(ours->agents[0]));
	int ret;

	if (!ours)
		return fail_no_metadata();
	ours->range = range;
	ours->buffer = to_gpu_buffer(mapping->buffer);
	ours->addr = mapping->addr;
	ours->size = mapping->size;
	pthread_mutex_lock(&range->lock);
	ret = map_locked(scope, ours);
	pthread_mutex_unlock(&range->lock);
	if (ret)
		free(ours);
	else
		mapping->priv = ours;
	return ret;
}

int gpu_map(struct mapping *mapping)
{
	struct gpu_range *range = range_find(mapping->addr, mapping->size);
	struct buffer *buffer = mapping->buffer;
	struct gpu_device *gpu = to_gpu_buffer(buffer)->gpu;
	struct scope scope;
	int ret;

	if (mapping->offset || mapping->size != buffer->size)
		return fail(-EOPNOTSUPP,
			    "%s maps only whole buffers, not %s of %s; create smaller ones",
			    gpu->driver->vendor->name, size_text(mapping->size).s,
			    size_text(buffer->size).s);
	if (!range || range->gpu->driver != gpu->driver || range->managed != is_managed(buffer))
		return fail(-EINVAL, "the %s at %p are not in one range that was reserved for %s",
			    size_text(mapping->size).s, mapping->addr, node_text(gpu->node).s);
	leftovers_retry();
	ret = scope_enter(&scope, gpu);
	if (ret)
		return ret;
	mapping->priv = NULL;
	if (!is_managed(buffer))
		ret = map_buffer(&scope, mapping, range);
	scope_leave(&scope);
	return ret;
}

/* Undoes the driver's unmap, so that an unmap that fails leaves the mapping usable. */
static void map_again(const struct scope *scope, struct gpu_mapping *mapping)
{
	struct saved_error cause;

	if (scope->calls->MemMap(device_ptr(mapping->addr), mapping->size, 0,
				 mapping->buffer->handle, 0))
		return;
	mapping->unmapped = false;
	error_save(&cause);
	access_grant_again(mapping);
	if (view_exists(mapping->buffer))
		view_open(scope, mapping);
	error_restore(&cause);
}

/*
 * Each mapping has its own call: over several, HIP 6 succeeds but never frees the range. The unmap
 * has failed until the GPUs' TLBs and the CPU's view are gone too, so lib/ never frees memory that
 * can still be reached, and never counts memory that is still held.
 * Needs the range's lock.
 */
static int unmap_locked(const struct scope *scope, struct gpu_mapping *mapping)
{
	CUresult result = CUDA_SUCCESS;
	int ret;

	if (!mapping->unmapped)
		result = scope->calls->MemUnmap(device_ptr(mapping->addr), mapping->size);
	if (result)
		return gpu_fail(scope->gpu, result, "unmap %s at %p", size_text(mapping->size).s,
				(void *)mapping->addr);
	mapping->unmapped = true;
	ret = amdgpu_flush_used(scope->gpu->driver);
	if (!ret && view_exists(mapping->buffer))
		ret = view_close(mapping->addr, mapping->size);
	if (ret)
		map_again(scope, mapping);
	return ret;
}

static int unmap_buffer(const struct scope *scope, struct gpu_mapping *mapping)
{
	int ret;

	pthread_mutex_lock(&mapping->range->lock);
	ret = unmap_locked(scope, mapping);
	if (!ret)
		list_del(&mapping->link);
	pthread_mutex_unlock(&mapping->range->lock);
	if (!ret)
		free(mapping);
	return ret;
}

int gpu_unmap(struct mapping *mapping)
{
	struct scope scope;
	int ret = scope_enter(&scope, to_gpu_buffer(mapping->buffer)->gpu);

	if (ret)
		return ret;
	if (mapping->priv)
		ret = unmap_buffer(&scope, mapping->priv);
	if (!ret)
		mapping->priv = NULL;
	scope_leave(&scope);
	return ret;
}

int gpu_export(struct buffer *buffer, int *fd)
{
	struct gpu_buffer *ours = to_gpu_buffer(buffer);
	struct scope scope;
	int ret;

	if (is_managed(buffer))
		return fail(-EOPNOTSUPP, "managed memory cannot be exported; use device memory");
	ret = scope_enter(&scope, ours->gpu);
	if (ret)
		return ret;
	ret = gpu_try(ours->gpu,
		      scope.calls->MemExportToShareableHandle(
			      fd, ours->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
		      "export %s", size_text(buffer->size).s);
	scope_leave(&scope);
	if (!ret)
		fcntl(*fd, F_SETFD, FD_CLOEXEC);
	return ret;
}

static int import_handle(const struct scope *scope, struct gpu_buffer *buffer, int fd)
{
	const struct driver *driver = scope->gpu->driver;
	CUresult result = driver->vendor->import(driver, fd, &buffer->handle);
	CUmemAllocationProp prop;

	if (result == CUDA_ERROR_INVALID_VALUE)
		return fail(
			-EINVAL,
			"%s: descriptor %d is not memory that %s exported; import it on the kind of node that it came from",
			node_text(scope->gpu->node).s, fd, driver->vendor->name);
	if (result)
		return gpu_fail(scope->gpu, result, "import descriptor %d", fd);
	result = scope->calls->MemGetAllocationPropertiesFromHandle(&prop, buffer->handle);
	if (result) {
		leftover_undo(scope, LEFTOVER_HANDLE, buffer->handle, 0);
		return gpu_fail(scope->gpu, result, "inspect the import of descriptor %d", fd);
	}
	if (prop.location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA)
		buffer->base.memory = BERTH_MEMORY_HOST;
	return 0;
}

int gpu_import(int node, int fd, size_t size, struct buffer **buffer)
{
	struct gpu_buffer *new;
	struct scope scope;
	struct gpu_device *gpu;
	int ret = gpu_of(node, &gpu);

	if (ret)
		return ret;
	if (fcntl(fd, F_GETFD) < 0)
		return fail(-EBADF, "descriptor %d is not open; receive it over a Unix socket", fd);
	new = buffer_new(gpu, node, BERTH_MEMORY_DEVICE, size);
	if (!new)
		return fail_no_metadata();
	new->imported = true;
	ret = scope_enter(&scope, gpu);
	if (!ret) {
		ret = import_handle(&scope, new, fd);
		scope_leave(&scope);
	}
	if (ret)
		free(new);
	else
		*buffer = &new->base;
	return ret;
}
