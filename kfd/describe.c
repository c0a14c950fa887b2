// SPDX-License-Identifier: MIT
/* Which kinds of memory a GPU has, what each can do, and the driver's flags for it. */
#include "kfd/kfd.h"
#include "lib/base/addresses.h"
#include "lib/driver/node.h"
#include "numa/numa.h"

#define MOVE_CAPS (BERTH_CAP_EVICT | BERTH_CAP_MIGRATE | BERTH_CAP_MIGRATE_HOST)
#define HOST_CAPS (BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT)

/* ROCr's, except that it makes everything executable. */
static uint32_t common_flags(const struct memory_spec *spec, bool coherent)
{
	uint32_t flags = KFD_ALLOC_WRITABLE | KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE;

	if (coherent)
		flags |= KFD_IOC_ALLOC_MEM_FLAGS_COHERENT;
	if (spec->flags & BERTH_POOL_EXECUTABLE)
		flags |= KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE;
	if ((spec->flags & BERTH_POOL_UNCACHED) || spec->grain == BERTH_GRAIN_KERNARG)
		flags |= KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED;
	return flags;
}

uint32_t kfd_userptr_flags(const struct memory_spec *spec)
{
	return common_flags(spec, spec->grain != BERTH_GRAIN_COARSE) |
	       KFD_IOC_ALLOC_MEM_FLAGS_USERPTR;
}

uint32_t kfd_alloc_flags(const struct memory_spec *spec)
{
	bool extended = spec->grain == BERTH_GRAIN_EXTENDED_FINE;
	uint32_t flags = KFD_IOC_ALLOC_MEM_FLAGS_VRAM;

	if (spec->memory != BERTH_MEMORY_DEVICE)
		return common_flags(spec, spec->grain != BERTH_GRAIN_COARSE) |
		       KFD_IOC_ALLOC_MEM_FLAGS_GTT;
	if (kfd_gpu(spec->node)->node->large_bar)
		flags |= KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC;
	if (extended)
		flags |= KFD_ALLOC_EXT_COHERENT;
	if (spec->flags & BERTH_POOL_CONTIGUOUS)
		flags |= KFD_ALLOC_CONTIGUOUS;
	return flags | common_flags(spec, extended || spec->grain == BERTH_GRAIN_FINE);
}

static int refuse(const struct memory_spec *spec, const char *why)
{
	return fail(-EOPNOTSUPP, "%s: %s", node_text(spec->node).s, why);
}

static uint64_t buffer_caps(void)
{
	return (kfd.minor >= KFD_MINOR_EXPORT ? BERTH_CAP_EXPORT : 0) |
	       (kfd.minor >= KFD_MINOR_GEM_VA ? BERTH_CAP_VM | BERTH_CAP_VM_PARTIAL : 0);
}

/* The driver ignores flags that it does not know, so each is checked here. */
static int check_device(const struct memory_spec *spec, const struct kfd_gpu *gpu)
{
	int ret = 0;

	if (spec->grain == BERTH_GRAIN_KERNARG)
		return fail(-EINVAL, "kernel arguments live in host memory; use BERTH_MEMORY_HOST");
	if (!kfd_has_grain(gpu->node, spec->grain))
		return refuse(spec,
			      spec->grain == BERTH_GRAIN_FINE ?
				      "fine-grained device memory needs an XGMI hive; use host "
				      "memory, or set HSA_FORCE_FINE_GRAIN_PCIE=1 as for ROCr" :
				      "gfx120x has no extended-fine memory; use host memory");
	if ((spec->flags & BERTH_POOL_RDMA) && !gpu->node->large_bar)
		return refuse(spec, "a network card cannot reach its memory through a small BAR; "
				    "use host memory, or turn on Resizable BAR in the firmware");
	if ((spec->flags & BERTH_POOL_CONTIGUOUS) && gpu->apu)
		return refuse(spec,
			      "an APU's memory is the host's pages, which are not contiguous; "
			      "drop BERTH_POOL_CONTIGUOUS");
	if (spec->flags & BERTH_POOL_CONTIGUOUS)
		ret = kfd_require(KFD_MINOR_CONTIGUOUS, "contiguous memory");
	if (!ret && spec->grain == BERTH_GRAIN_EXTENDED_FINE)
		ret = kfd_require(KFD_MINOR_EXT_COHERENT, "extended-fine device memory");
	return ret;
}

/* Not "zeroed": only recent kernels clear VRAM, and no version number tells which. */
static int describe_device(const struct memory_spec *spec, struct memory_traits *traits)
{
	const struct kfd_gpu *gpu = kfd_gpu(spec->node);

	traits->caps = MOVE_CAPS | buffer_caps();
	if (gpu->node->large_bar && (spec->grain != BERTH_GRAIN_FINE || kfd_cpu_in_hive(gpu->node)))
		traits->caps |= BERTH_CAP_CPU_RESIDENT;
	traits->whole_blocks = spec->flags & BERTH_POOL_CONTIGUOUS;
	traits->counts_as_host = gpu->apu;
	return check_device(spec, gpu);
}

/* The driver exports only host memory that it allocated itself. */
static int describe_gtt(const struct memory_spec *spec, struct memory_traits *traits)
{
	if (spec->flags & BERTH_POOL_STRICT)
		return refuse(spec,
			      "the driver picks the NUMA node and page size of exportable host "
			      "memory; drop BERTH_POOL_STRICT or BERTH_POOL_EXPORTABLE");
	traits->caps = MOVE_CAPS | HOST_CAPS | buffer_caps();
	traits->zeroed = true;
	return 0;
}

static int describe_pages(const struct memory_spec *spec, struct memory_traits *traits)
{
	struct memory_spec host = *spec;
	int ret;

	host.node = placement_node(spec->placement);
	host.grain = BERTH_GRAIN_DEFAULT;
	host.flags &= BERTH_POOL_STRICT | BERTH_POOL_DEDICATED;
	ret = host_backend.describe(&host, traits);
	traits->caps = MOVE_CAPS | HOST_CAPS | (buffer_caps() & ~BERTH_CAP_EXPORT);
	return ret;
}

static int describe_shared(const struct memory_spec *spec, struct memory_traits *traits)
{
	int ret = kfd_svm_check(kfd_gpu(spec->node));

	if (ret)
		return ret;
	if (spec->grain == BERTH_GRAIN_KERNARG)
		return fail(-EINVAL, "kernel arguments live in host memory; use BERTH_MEMORY_HOST");
	if (spec->flags & (BERTH_POOL_EXPORTABLE | BERTH_POOL_UNCACHED | BERTH_POOL_RDMA))
		return refuse(spec, "shared memory moves, so it cannot be exportable, uncached or "
				    "for RDMA; use device or host memory");
	if (spec->grain == BERTH_GRAIN_EXTENDED_FINE)
		ret = kfd_require(KFD_MINOR_EXT_COHERENT, "extended-fine shared memory");
	if (!ret)
		ret = describe_pages(spec, traits);
	traits->backend = &kfd_backend;
	traits->caps = MOVE_CAPS | HOST_CAPS | BERTH_CAP_PREFETCH;
	return ret;
}

/*
 * Whether host memory is to be the driver's own rather than registered pages.
 * Code in a buffer of its own may be write-protected later. The driver would
 * then fail to fault registered pages in again, and keep all queues stopped.
 */
static bool takes_gtt(const struct memory_spec *spec)
{
	const uint64_t code = BERTH_POOL_EXECUTABLE | BERTH_POOL_DEDICATED;

	if (spec->flags & BERTH_POOL_EXPORTABLE)
		return true;
	return (spec->flags & (code | BERTH_POOL_STRICT)) == code &&
	       placement_is_plain(spec->placement);
}

int kfd_describe(const struct memory_spec *spec, struct memory_traits *traits)
{
	bool exportable = spec->flags & BERTH_POOL_EXPORTABLE;
	int ret = kfd_check_process();

	if (ret)
		return ret;
	if (node_is_cpu(spec->node))
		return host_backend.describe(spec, traits);
	if ((spec->flags & BERTH_POOL_CONTIGUOUS) && spec->memory != BERTH_MEMORY_DEVICE)
		return refuse(spec,
			      "only device memory can be contiguous; drop BERTH_POOL_CONTIGUOUS");
	if (spec->memory == BERTH_MEMORY_SHARED)
		return describe_shared(spec, traits);
	if (spec->memory == BERTH_MEMORY_HOST && !takes_gtt(spec))
		return describe_pages(spec, traits);

	ret = exportable ? kfd_require(KFD_MINOR_EXPORT, "sharing by dma-buf") : 0;
	if (ret)
		return ret;
	traits->backend = &kfd_backend;
	traits->granule = page_size();
	traits->best_granule = CHUNK_STEP;
	traits->counts_as_host = true;
	return spec->memory == BERTH_MEMORY_HOST ? describe_gtt(spec, traits) :
						   describe_device(spec, traits);
}
