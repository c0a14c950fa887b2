// SPDX-License-Identifier: MIT
/* Memory that the CPU shares with every GPU: registered pages, and managed memory. */
#include <stdlib.h>

#include "cuda/memory.h"

struct gpu_registration {
	struct registration base;
	struct gpu_device *gpu;
};

struct gpu_device *registrar(struct registration *registration)
{
	return container_of(registration, struct gpu_registration, base)->gpu;
}

static int pin(const struct scope *scope, void *addr, size_t size)
{
	unsigned int flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
	CUresult result = scope->calls->MemHostRegister(addr, size, flags);
	int ret = gpu_try(scope->gpu, result, "register %s of host memory at %p", size_text(size).s,
			  addr);

	/* Drivers cap the size of one registration, and say no more than this. */
	return result == CUDA_ERROR_OUT_OF_MEMORY && size > CHUNK_STEP ? -E2BIG : ret;
}

static int find_device_addr(const struct scope *scope, struct registration *registration,
			    unsigned int flags)
{
	const struct gpu_device *gpu = scope->gpu;
	void *addr = registration->addr;
	CUdeviceptr ptr;
	int ret = gpu_try(gpu, scope->calls->MemHostGetDevicePointer(&ptr, addr, 0),
			  "map the host memory at %p", addr);

	if (ret)
		return ret;
	registration->device_addr = flags & REGISTER_SAME_ADDRESS ? addr : (void *)(uintptr_t)ptr;
	if (registration->device_addr != (void *)(uintptr_t)ptr && !gpu->uses_host_pointer)
		return fail(
			-EOPNOTSUPP,
			"%s sees host memory at other addresses than the CPU; use berth_host_lock",
			node_text(gpu->node).s);
	return 0;
}

static int register_pages(struct gpu_registration *new, unsigned int flags)
{
	void *addr = new->base.addr;
	struct scope scope;
	int ret = scope_enter(&scope, new->gpu);

	if (ret)
		return ret;
	ret = pin(&scope, addr, new->base.size);
	if (!ret) {
		ret = find_device_addr(&scope, &new->base, flags);
		if (ret)
			leftover_undo(&scope, LEFTOVER_REGISTRATION, device_ptr(addr), 0);
	}
	scope_leave(&scope);
	return ret;
}

int gpu_register(const struct memory_spec *spec, void *addr, size_t size, unsigned int flags,
		 struct registration **registration)
{
	struct gpu_registration *new;
	struct gpu_device *gpu;
	int ret = gpu_of(spec->node, &gpu);

	if (ret)
		return ret;
	if (!gpu->has_registration)
		return fail(-EOPNOTSUPP, "%s cannot use host pages; use device memory",
			    node_text(gpu->node).s);
	new = malloc(sizeof(*new));
	if (!new)
		return fail_no_metadata();
	*new = (struct gpu_registration){ { gpu->driver->vendor->backend, addr, size }, gpu };
	leftovers_retry();
	count_memory(gpu->driver, 1);
	ret = register_pages(new, flags);
	if (ret) {
		count_memory(gpu->driver, -1);
		free(new);
		return ret;
	}
	*registration = &new->base;
	return 0;
}

/* The driver has opened the pages to all its GPUs, and cannot close them to one. */
int gpu_register_access(struct registration *registration, const int *nodes __maybe_unused,
			size_t count __maybe_unused, enum berth_access access)
{
	const struct gpu_device *gpu = registrar(registration);

	if (access == BERTH_ACCESS_READ)
		return fail(-EOPNOTSUPP,
			    "%s cannot make host pages read-only for one GPU; use device memory",
			    gpu->driver->vendor->name);
	return gpu_check_process(gpu);
}

int gpu_unregister(struct registration *registration)
{
	struct scope scope;
	int ret = scope_enter(&scope, registrar(registration));

	if (ret)
		return ret;
	ret = gpu_try(scope.gpu, scope.calls->MemHostUnregister(registration->addr),
		      "unregister the host memory at %p", registration->addr);
	scope_leave(&scope);
	if (ret)
		return ret;
	count_memory(scope.gpu->driver, -1);
	free(container_of(registration, struct gpu_registration, base));
	return 0;
}

/* Enters the GPU that @mapping's managed memory came from, and names @node as its driver does. */
static int enter_managed(struct scope *scope, const struct mapping *mapping, int node,
			 CUdevice *device)
{
	struct gpu_device *gpu = to_gpu_buffer(mapping->buffer)->gpu;
	const struct gpu_device *target = gpu;

	*device = CU_DEVICE_CPU;
	if (node && !node_is_cpu(node)) {
		target = &gpu->driver->gpus[BERTH_NODE_INDEX(node)];
		*device = target->device;
	}
	if (mapping->buffer->memory != BERTH_MEMORY_SHARED || !target->has_prefetch)
		return fail(-EOPNOTSUPP,
			    "%s does not page this memory in and out; see the pool's caps",
			    node_text(target->node).s);
	return scope_enter(scope, gpu);
}

int gpu_prefetch(struct mapping *mapping, void *addr, size_t size, int node)
{
	struct scope scope;
	struct own_stream *own;
	CUdevice device;
	int ret = enter_managed(&scope, mapping, node, &device);

	if (ret)
		return ret;
	ret = own_stream_get(&scope, &own);
	if (!ret) {
		ret = gpu_try(
			scope.gpu,
			scope.calls->MemPrefetchAsync(device_ptr(addr), size, device, own->stream),
			"move %s at %p to %s", size_text(size).s, addr, node_text(node).s);
		own->bytes = size;
		ret = own_stream_finish(&scope, own, !ret, ret);
	}
	scope_leave(&scope);
	return ret;
}

static CUresult withdraw_advice(const struct scope *scope, CUdeviceptr ptr, size_t size)
{
	const struct driver *driver = scope->gpu->driver;
	const struct calls *calls = scope->calls;
	CUresult result;

	result = calls->MemAdvise(ptr, size, CU_MEM_ADVISE_UNSET_READ_MOSTLY, CU_DEVICE_CPU);
	if (!result)
		result = calls->MemAdvise(ptr, size, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
					  CU_DEVICE_CPU);
	if (!result)
		result =
			calls->MemAdvise(ptr, size, CU_MEM_ADVISE_UNSET_ACCESSED_BY, CU_DEVICE_CPU);
	for (int i = 0; i < driver->gpu_count && !result; i++) {
		if (driver->gpus[i].has_prefetch)
			result = calls->MemAdvise(ptr, size, CU_MEM_ADVISE_UNSET_ACCESSED_BY,
						  driver->gpus[i].device);
	}
	return result;
}

int gpu_advise(struct mapping *mapping, void *addr, size_t size, enum berth_advice advice, int node)
{
	static const CUmem_advise codes[] = {
		[BERTH_ADVICE_PREFERRED] = CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
		[BERTH_ADVICE_ACCESSED_BY] = CU_MEM_ADVISE_SET_ACCESSED_BY,
		[BERTH_ADVICE_READ_MOSTLY] = CU_MEM_ADVISE_SET_READ_MOSTLY,
	};
	struct scope scope;
	CUresult result;
	CUdevice device;
	int ret = enter_managed(&scope, mapping, node, &device);

	if (ret)
		return ret;
	if (advice == BERTH_ADVICE_NONE)
		result = withdraw_advice(&scope, device_ptr(addr), size);
	else
		result = scope.calls->MemAdvise(device_ptr(addr), size, codes[advice], device);
	ret = gpu_try(scope.gpu, result, "take advice on %s at %p", size_text(size).s, addr);
	scope_leave(&scope);
	return ret;
}

int gpu_move(struct mapping *mapping, const struct memory_spec *spec)
{
	int ret;

	if (mapping->buffer->memory != BERTH_MEMORY_SHARED)
		return fail(-EXDEV, "only managed memory moves in place");
	ret = gpu_prefetch(mapping, mapping->addr, mapping->size, spec->node);
	if (!ret)
		mapping->buffer->node = spec->node;
	return ret;
}
