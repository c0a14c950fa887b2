/* SPDX-License-Identifier: MIT */
/* What a node can really do at an address, as against what Berth says. */
#ifndef SELFTESTS_VM_PROBE_H
#define SELFTESTS_VM_PROBE_H

#include <stdio.h>
#include <string.h>

#include "selftests/cuda/gpu.h"
#include "selftests/lib/test.h"

#define CPU BERTH_CPU(0)
#define NONE BERTH_ACCESS_NONE
#define READ BERTH_ACCESS_READ
#define WRITE BERTH_ACCESS_READ_WRITE

static inline bool is_cpu(int node)
{
	return BERTH_NODE_KIND(node) == BERTH_KIND_CPU;
}

/* Whether cuda() is the driver of @node. */
static inline bool driver_can_be_asked(int node)
{
	return BERTH_NODE_KIND(node) == (over_hip_wanted() ? BERTH_KIND_HIP : BERTH_KIND_CUDA) &&
	       cuda();
}

/* Lets the test go on. scripts/gpu-check looks for this line, and calls the step incomplete. */
static inline bool not_checked(const char *what)
{
	printf("# not checked: %s, since this GPU's driver cannot be asked\n", what);
	return true;
}

/* The driver knows the access to a mapping. Other memory that it knows is open to every GPU. */
static inline bool driver_reports(int node, void *ptr, enum berth_access access)
{
	CUmemLocation location = { CU_MEM_LOCATION_TYPE_DEVICE, BERTH_NODE_INDEX(node) };
	unsigned long long flags;
	CUdeviceptr twin;
	bool known;

	if (cuda_push(location.id))
		return false;
	if (cuda()->MemGetAccess(&flags, &location, (uintptr_t)ptr)) {
		known = !cuda()->MemHostGetDevicePointer(&twin, ptr, 0) ||
			(cuda()->PointerGetAttribute &&
			 !cuda()->PointerGetAttribute(&twin, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
						      (uintptr_t)ptr));
		flags = known ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
	}
	cuda_pop(0);
	return access == (!flags ? NONE : flags == CU_MEM_ACCESS_FLAGS_PROT_READ ? READ : WRITE);
}

/* Copies by way of the GPU's own memory, so that the driver cannot leave the copy to the CPU. */
static inline int driver_read(int node, void *to, const void *ptr, size_t size)
{
	CUdeviceptr scratch;
	int result = cuda_push(BERTH_NODE_INDEX(node));

	if (result)
		return result;
	result = cuda()->MemAlloc(&scratch, size);
	if (result)
		return cuda_pop(result);
	/* One page at a time, since the driver refuses a copy across two registrations. */
	for (size_t done = 0, step; done < size && !result; done += step) {
		uintptr_t from = (uintptr_t)ptr + done;

		step = min_size(size - done, getpagesize() - from % getpagesize());
		result = cuda()->MemcpyAsync(scratch + done, from, step, NULL);
	}
	if (!result)
		result = cuda()->MemcpyAsync((uintptr_t)to, scratch, size, NULL);
	if (!result)
		result = cuda()->StreamSynchronize(NULL);
	cuda()->MemFree(scratch);
	return cuda_pop(result);
}

/* Judged by the CPU's faults, a model's page tables, or what a real driver reports. */
static inline bool node_has(int node, void *ptr, enum berth_access access)
{
	const struct model_control *model = model_of(node);

	if (is_cpu(node))
		return access == (cpu_faults(ptr, false) ? NONE :
				  cpu_faults(ptr, true)	 ? READ :
							   WRITE);
	if (model)
		return access == model_access(model, node, ptr);
	return driver_can_be_asked(node) ? driver_reports(node, ptr, access) :
					   not_checked("access rights");
}

/* Whether @node finds at @ptr the bytes that the CPU has at @expected. */
static inline bool node_sees(int node, const void *ptr, const void *expected, size_t size)
{
	const struct model_control *model = model_of(node);
	bool same;
	void *found;

	if (is_cpu(node))
		return !memcmp(ptr, expected, size);
	if (!model && !driver_can_be_asked(node))
		return not_checked("the bytes that a GPU reads");
	found = malloc(size);
	same = found &&
	       !(model ? model->read(BERTH_NODE_INDEX(node), found, ptr, size) :
			 driver_read(node, found, ptr, size)) &&
	       !memcmp(found, expected, size);
	free(found);
	return same;
}

/* The BERTH_CAP_* of a pool made with @opts; 0 if there can be none. */
static inline uint64_t caps_of(const struct berth_pool_opts *opts)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct berth_pool *pool;

	if (berth_pool_create(opts, &pool))
		return 0;
	berth_pool_info(pool, &info);
	berth_pool_destroy(pool);
	return info.caps;
}

/* Skips a test of what the variant's memory lacks. Another test checks the refusal. */
#define REQUIRE_CAP(caps, cap)                                      \
	do {                                                        \
		if (!((caps) & (cap)))                              \
			SKIP(return, "this memory lacks %s", #cap); \
	} while (0)

#endif
