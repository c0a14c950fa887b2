// SPDX-License-Identifier: MIT
/* The two tables. Most operations tell the vendor by their GPU, and so serve both. */
#include <stdio.h>
#include <stdlib.h>

#include "cuda/memory.h"

static int gpu_open(int node)
{
	struct gpu_device *gpu;

	return gpu_of(node, &gpu);
}

static int gpu_near(int node)
{
	struct gpu_device *gpu;

	return gpu_of(node, &gpu) ? -1 : gpu->near;
}

static int gpu_identify(int node, char *name, size_t size)
{
	struct gpu_device *gpu;
	int ret = gpu_of(node, &gpu);

	if (!ret)
		snprintf(name, size, "%s", gpu->pci);
	return ret;
}

static int gpu_available(int node, uint64_t *free_bytes, uint64_t *total_bytes)
{
	size_t unused, total;
	struct scope scope;
	struct gpu_device *gpu;
	int ret = gpu_of(node, &gpu);

	if (!ret)
		ret = scope_enter(&scope, gpu);
	if (ret)
		return ret;
	ret = gpu_try(gpu, scope.calls->MemGetInfo(&unused, &total), "read its free memory");
	scope_leave(&scope);
	if (ret)
		return ret;
	*free_bytes = unused;
	*total_bytes = total;
	return 0;
}

/*
 * NCCL and RCCL register the buffers of a captured collective until its graph is destroyed. A
 * restore brings new pages, so a replay would use stale ones. They read this variable at their
 * first capture, which is why it is set as soon as a pool is made. The program's own value stays.
 */
static int stop_nccl_registering_graphs(void)
{
	static bool stopped;

	if (!load_relaxed(&stopped) && setenv("NCCL_GRAPH_REGISTER", "0", false))
		return fail_no_metadata();
	store_relaxed(&stopped, true);
	return 0;
}

static int describe(struct gpu_vendor *vendor, const struct memory_spec *spec,
		    struct memory_traits *traits)
{
	int ret = gpu_describe(vendor, spec, traits);

	return ret ? ret : stop_nccl_registering_graphs();
}

#define DEFINE_VENDOR_OPERATIONS(v)                                                           \
	static int v##_describe(const struct memory_spec *spec, struct memory_traits *traits) \
	{                                                                                     \
		return describe(&v##_vendor, spec, traits);                                   \
	}                                                                                     \
	static int v##_reserve(const struct memory_spec *spec, size_t size, size_t align,     \
			       void *hint, void **addr)                                       \
	{                                                                                     \
		return gpu_reserve(&v##_vendor, spec, size, align, hint, addr);               \
	}                                                                                     \
	static int v##_create(const struct memory_spec *spec, void *addr, size_t size,        \
			      struct buffer **buffer)                                         \
	{                                                                                     \
		return gpu_create(&v##_vendor, spec, addr, size, buffer);                     \
	}                                                                                     \
	static int v##_scan(struct topology *topology, const char *root)                      \
	{                                                                                     \
		return root ? 0 : gpu_scan(&v##_vendor, topology);                            \
	}                                                                                     \
	static void v##_trim(void)                                                            \
	{                                                                                     \
		gpu_trim(&v##_vendor);                                                        \
	}

/* clang-format off */
#define COMMON_OPERATIONS(v) \
	.name = #v, \
	.open = gpu_open, \
	.scan = v##_scan, \
	.near = gpu_near, \
	.identify = gpu_identify, \
	.available = gpu_available, \
	.describe = v##_describe, \
	.reserve = v##_reserve, \
	.unreserve = gpu_unreserve, \
	.create = v##_create, \
	.release = gpu_release, \
	.map = gpu_map, \
	.unmap = gpu_unmap, \
	.set_access = gpu_set_access, \
	.freeze = gpu_freeze, \
	.move = gpu_move, \
	.copy = gpu_copy, \
	.fill = gpu_fill, \
	.drain = gpu_drain, \
	.trim = v##_trim, \
	.export_fd = gpu_export, \
	.import_fd = gpu_import, \
	.register_host = gpu_register, \
	.register_access = gpu_register_access, \
	.unregister_host = gpu_unregister, \
	.prefetch = gpu_prefetch, \
	.advise = gpu_advise, \
	.stream_info = gpu_stream_info, \
	.stream_fence = gpu_stream_fence, \
	.stream_wait = gpu_stream_wait
/* clang-format on */

DEFINE_VENDOR_OPERATIONS(cuda)
DEFINE_VENDOR_OPERATIONS(hip)

const struct backend cuda_backend = {
	COMMON_OPERATIONS(cuda),
	.start_fingerprints = gpu_start_fingerprints,
	.fingerprint = gpu_fingerprint,
};

const struct backend hip_backend = {
	COMMON_OPERATIONS(hip),
	/* ROCr registers through KFD's shared virtual memory, which locks no page. */
	.registrations_stall = true,
};

REGISTER_BACKEND(BERTH_KIND_CUDA, cuda_backend);
REGISTER_BACKEND(BERTH_KIND_HIP, hip_backend);
