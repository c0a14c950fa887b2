/* SPDX-License-Identifier: MIT */
/* The machine as KFD's sysfs tree tells it. Reading it opens no device. */
#ifndef KFD_MACHINE_H
#define KFD_MACHINE_H

#include <berth.h>

#include <linux/kfd_sysfs.h>

#include "lib/base/error.h"

/* Four times what Linux 6.12 lets one process use. It bounds arrays on the stack. */
#define KFD_MAX_GPUS 256

/* gfx_target_version: GFX(9, 0, 10) is gfx90a. */
#define GFX(major, minor, stepping) ((major)*10000U + (minor)*100U + (stepping))

struct kfd_link {
	uint64_t to;   /* a node's @id */
	uint64_t type; /* HSA_IOLINK_TYPE_* */
	uint64_t weight;
	uint64_t min_bandwidth;
	uint64_t max_bandwidth;
};

/* A folder of the tree: a socket, a GPU or partition, or an old APU that is both. */
struct kfd_node {
	unsigned int id;
	bool cpu, gpu;
	int numa; /* a CPU's NUMA id, or the one nearest a GPU; -1: unknown */
	/* Zero where the tree does not say. */
	uint64_t gpu_id, target, capability, hive_id, unique_id;
	uint64_t domain, location, render_minor;
	unsigned int partition;		     /* its index among those of one PCI device */
	uint64_t pcie_engines, xgmi_engines; /* SDMA */
	uint64_t cus, shader_engines, xccs;
	uint64_t cwsr_size, ctl_stack_size;
	uint64_t lds_kib, gds_kib;
	uint64_t memory_bytes, bus_width, clock_mhz;
	bool large_bar;
	bool apu;	/* its device memory is the host's pages */
	bool own_vram;	/* its device memory is known to be VRAM, or an APU's carve-out */
	bool xgmi_host; /* its link to the CPU is XGMI, not PCIe */
	struct kfd_link *links;
	size_t link_count;
};

struct kfd_machine {
	const char *tree; /* its path under the root; NULL without the driver */
	struct kfd_node *nodes;
	size_t node_count;
	/* amd0, amd1 and so on, then those that ROCR_VISIBLE_DEVICES leaves out. */
	struct kfd_node *gpus[KFD_MAX_GPUS];
	size_t visible_count, gpu_count;
	size_t hidden_count; /* denied by a cgroup, or without a render file */
	size_t broken_count; /* folders without properties */
};

/* @root is a captured tree, or NULL for what this process may use. No driver is no error. */
int kfd_machine_read(const char *root, struct kfd_machine **machine);
void kfd_machine_free(struct kfd_machine *machine);

/* Orders @machine's GPUs as @list, the value of ROCR_VISIBLE_DEVICES, says. */
void kfd_machine_filter(struct kfd_machine *machine, const char *list);

const struct kfd_link *kfd_link_find(const struct kfd_node *from, const struct kfd_node *to);
/* Whether the driver lets the GPU @from map the device memory of @to. */
bool kfd_has_path(const struct kfd_node *from, const struct kfd_node *to);

/* Whether the CPU counts as a member of @gpu's hive; with no hive, everyone does. */
static inline bool kfd_cpu_in_hive(const struct kfd_node *gpu)
{
	return !gpu->hive_id || gpu->xgmi_host;
}

/* Whether @gpu has device memory of @grain, as ROCr decides it. */
bool kfd_has_grain(const struct kfd_node *gpu, enum berth_grain grain);

struct short_text kfd_target_text(const struct kfd_node *gpu);
struct short_text kfd_pci_text(const struct kfd_node *gpu);
struct short_text kfd_render_path(const struct kfd_node *gpu);

#endif
