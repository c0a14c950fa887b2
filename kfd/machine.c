// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kfd/machine.h"
#include "lib/base/sysfs.h"

#define NUMA_DIR "/sys/devices/system/node"
#define PCI_DIR "/sys/bus/pci/devices"
#define PCI_FUNCTION_MASK 7U

/* Files vary by kernel and captures lack some. Only trouble of the reader's own is an error. */
static int unless_absent(int ret)
{
	return ret == -ENOMEM || ret == -EMFILE || ret == -ENFILE || ret == -EIO ? ret : 0;
}

static uint64_t field(const char *text, const char *key)
{
	uint64_t value = 0;

	text_field(text, key, &value);
	return value;
}

static void add_link(struct kfd_node *node, const char *text)
{
	const uint64_t refused = HSA_IOLINK_FLAGS_ENABLED | HSA_IOLINK_FLAGS_NO_PEER_TO_PEER_DMA;
	struct kfd_link link = {
		.type = field(text, "type"),
		.weight = field(text, "weight"),
		.min_bandwidth = field(text, "min_bandwidth"),
		.max_bandwidth = field(text, "max_bandwidth"),
	};

	if (text_field(text, "node_to", &link.to) && (field(text, "flags") & refused) != refused)
		node->links[node->link_count++] = link;
}

static int read_links(struct kfd_node *node, const char *root, const char *dir, const char *kind)
{
	unsigned int *numbers;
	int count = sysfs_list(&numbers, "", root, "%s/%s", dir, kind);
	struct kfd_link *larger;
	int ret = 0;

	if (count <= 0)
		return unless_absent(count);
	larger = reallocarray(node->links, node->link_count + count, sizeof(*larger));
	if (larger)
		node->links = larger;
	else
		ret = -ENOMEM;
	for (int i = 0; i < count && !ret; i++) {
		char *text;

		ret = unless_absent(
			sysfs_read(&text, root, "%s/%s/%u/properties", dir, kind, numbers[i]));
		if (text)
			add_link(node, text);
		free(text);
	}
	free(numbers);
	return ret;
}

static int read_bank(struct kfd_node *node, const char *root, const char *dir)
{
	char *text;
	int ret = sysfs_read(&text, root, "%s/mem_banks/0/properties", dir);

	if (!text)
		return unless_absent(ret);
	node->memory_bytes = field(text, "size_in_bytes");
	node->bus_width = field(text, "width");
	node->clock_mhz = field(text, "mem_clk_max");
	node->large_bar = field(text, "heap_type") != HSA_MEM_HEAP_TYPE_FB_PRIVATE;
	free(text);
	return 0;
}

static void parse_properties(struct kfd_node *node, const char *text)
{
	node->gpu = field(text, "simd_count");
	node->cpu = field(text, "cpu_cores_count");
	node->target = field(text, "gfx_target_version");
	node->capability = field(text, "capability");
	node->hive_id = field(text, "hive_id");
	node->unique_id = field(text, "unique_id");
	node->domain = field(text, "domain");
	node->location = field(text, "location_id");
	node->render_minor = field(text, "drm_render_minor");
	node->cus = field(text, "simd_count") / max_size(field(text, "simd_per_cu"), 1);
	node->shader_engines =
		field(text, "array_count") / max_size(field(text, "simd_arrays_per_engine"), 1);
	node->xccs = max_size(field(text, "num_xcc"), 1);
	node->cwsr_size = field(text, "cwsr_size");
	node->ctl_stack_size = field(text, "ctl_stack_size");
	node->pcie_engines = field(text, "num_sdma_engines");
	node->xgmi_engines = field(text, "num_sdma_xgmi_engines");
	node->lds_kib = field(text, "lds_size_in_kb");
	node->gds_kib = field(text, "gds_size_in_kb");
}

/* Containers pass on only some render files. One that we may not open still has its number. */
static bool render_file_missing(const struct kfd_node *gpu)
{
	return access(kfd_render_path(gpu).s, R_OK | W_OK) && (errno == ENOENT || errno == EPERM);
}

static int read_node(struct kfd_machine *machine, const char *root, unsigned int id)
{
	struct kfd_node *node = &machine->nodes[machine->node_count];
	char dir[64], *text;
	int ret;

	snprintf(dir, sizeof(dir), "%s/nodes/%u", machine->tree, id);
	ret = sysfs_read(&text, root, "%s/properties", dir);
	if (!text) {
		if (ret == -EPERM)
			machine->hidden_count++;
		else
			machine->broken_count++;
		return unless_absent(ret);
	}
	*node = (struct kfd_node){ .id = id, .numa = -1 };
	parse_properties(node, text);
	free(text);
	if (node->gpu && !root && render_file_missing(node)) {
		machine->hidden_count++;
		node->gpu = false;
	}
	if (!node->gpu && !node->cpu)
		return 0;

	machine->node_count++;
	if (node->gpu && machine->gpu_count < KFD_MAX_GPUS)
		machine->gpus[machine->gpu_count++] = node;
	ret = unless_absent(sysfs_read_u64(&node->gpu_id, root, "%s/gpu_id", dir));
	if (!ret)
		ret = read_bank(node, root, dir);
	if (!ret)
		ret = read_links(node, root, dir, "io_links");
	return ret ? ret : read_links(node, root, dir, "p2p_links");
}

static int read_nodes(struct kfd_machine *machine, const char *root)
{
	static const char *const trees[] = { "/sys/class/kfd/kfd/topology",
					     "/sys/devices/virtual/kfd/kfd/topology" };
	unsigned int *ids = NULL;
	int count = 0, ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(trees) && count <= 0; i++) {
		count = sysfs_list(&ids, "", root, "%s/nodes", trees[i]);
		if (unless_absent(count))
			return count;
		if (count > 0)
			machine->tree = trees[i];
	}
	if (count <= 0)
		return 0;
	machine->nodes = calloc(count, sizeof(*machine->nodes));
	if (!machine->nodes)
		ret = -ENOMEM;
	for (int i = 0; i < count && !ret; i++)
		ret = read_node(machine, root, ids[i]);
	free(ids);
	return ret;
}

/* 1 or 0, or an errno. A node that does not say is taken to have some. */
static int numa_has_cpus(const char *root, unsigned int numa)
{
	char *text;
	int ret = sysfs_read(&text, root, NUMA_DIR "/node%u/cpulist", numa);

	if (!text)
		return unless_absent(ret) ? ret : 1;
	ret = *text != '\0';
	free(text);
	return ret;
}

/* KFD numbers the NUMA nodes that have CPUs without gaps. */
static int number_cpus(struct kfd_machine *machine, const char *root)
{
	unsigned int *ids;
	int count = sysfs_list(&ids, "node", root, NUMA_DIR);
	int ret = unless_absent(count), next = 0, last = -1;

	for (size_t i = 0; i < machine->node_count && ret >= 0; i++) {
		struct kfd_node *node = &machine->nodes[i];

		if (!node->cpu)
			continue;
		for (ret = 0; next < count && !ret; next++)
			ret = numa_has_cpus(root, ids[next]);
		node->numa = ret > 0 ? (int)ids[next - 1] : last + 1;
		last = node->numa;
	}
	free(ids);
	return ret < 0 ? ret : 0;
}

static bool has_twin(const struct kfd_machine *machine, const struct kfd_node *gpu)
{
	for (size_t i = 0; i < machine->gpu_count; i++) {
		const struct kfd_node *other = machine->gpus[i];

		if (other != gpu && other->unique_id == gpu->unique_id &&
		    other->domain == gpu->domain &&
		    (other->location ^ gpu->location) <= PCI_FUNCTION_MASK)
			return true;
	}
	return false;
}

/*
 * The driver puts a partition's index where the PCI function goes. Older kernels give the
 * partitions of a device one unique_id. Newer ones do not, so on a chip that can be partitioned
 * the function counts only if a GPU really sits at that address, as a virtual function does.
 */
static int find_pci_address(const struct kfd_machine *machine, struct kfd_node *gpu,
			    const char *root)
{
	bool partition = has_twin(machine, gpu);
	unsigned int *minors = NULL;
	int count;

	if (!partition && gpu->location & PCI_FUNCTION_MASK && gpu->target >= GFX(9, 4, 0) &&
	    gpu->target < GFX(10, 0, 0)) {
		count = sysfs_list(&minors, "renderD", root, PCI_DIR "/%s/drm",
				   kfd_pci_text(gpu).s);
		free(minors);
		if (unless_absent(count))
			return count;
		partition = count <= 0;
	}
	if (partition) {
		gpu->partition = gpu->location & PCI_FUNCTION_MASK;
		gpu->location &= ~(uint64_t)PCI_FUNCTION_MASK;
	}
	return 0;
}

/* The tree has no key that marks an APU. Once a GPU is open, its render file is asked too. */
static bool is_apu(const struct kfd_node *gpu)
{
	static const unsigned int targets[] = {
		GFX(9, 0, 2),  GFX(9, 0, 9),  GFX(9, 0, 12), GFX(10, 1, 3),
		GFX(10, 3, 3), GFX(10, 3, 5), GFX(10, 3, 6), GFX(11, 0, 3),
		GFX(11, 5, 0), GFX(11, 5, 1), GFX(11, 5, 2), GFX(11, 5, 3),
	};

	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		if (gpu->target == targets[i])
			return true;
	}
	/* MI300A shares its target with the cards. */
	return gpu->cpu || (gpu->target / 100 == GFX(9, 4, 0) / 100 && gpu->xgmi_host);
}

/*
 * An APU's device memory is host pages, unless the kernel uses the carve-out that the firmware
 * set aside. Linux 6.12 never does; 7.2 does if that is the larger. The node then has its size.
 */
static int find_memory_kind(struct kfd_node *gpu, const char *root)
{
	uint64_t vram = 0;
	int ret =
		sysfs_read_u64(&vram, root, PCI_DIR "/%s/mem_info_vram_total", kfd_pci_text(gpu).s);

	gpu->own_vram = vram && vram == gpu->memory_bytes && !gpu->xgmi_host;
	gpu->apu = is_apu(gpu) && !gpu->own_vram;
	return unless_absent(ret);
}

static bool linked_from_cpu(const struct kfd_machine *machine, const struct kfd_node *gpu)
{
	for (size_t i = 0; i < machine->node_count; i++) {
		if (machine->nodes[i].cpu && kfd_link_find(&machine->nodes[i], gpu))
			return true;
	}
	return false;
}

static uint64_t id_of_numa(const struct kfd_machine *machine, uint64_t numa)
{
	for (size_t i = 0; i < machine->node_count; i++) {
		if (machine->nodes[i].cpu && (uint64_t)machine->nodes[i].numa == numa)
			return machine->nodes[i].id;
	}
	return UINT64_MAX;
}

static int locate_gpu(const struct kfd_machine *machine, struct kfd_node *gpu, const char *root)
{
	uint64_t numa = UINT64_MAX;
	int ret;

	/* A GPU's first link is to the host, and names a NUMA id rather than a KFD node. */
	if (gpu->link_count && !gpu->cpu) {
		numa = gpu->links[0].to;
		gpu->links[0].to = id_of_numa(machine, numa);
		gpu->xgmi_host = gpu->links[0].type == HSA_IOLINK_TYPE_XGMI;
	}
	if (!gpu->memory_bytes)
		gpu->large_bar = linked_from_cpu(machine, gpu);
	ret = find_pci_address(machine, gpu, root);
	if (ret)
		return ret;
	ret = find_memory_kind(gpu, root);
	if (ret)
		return ret;
	ret = sysfs_read_u64(&numa, root, PCI_DIR "/%s/numa_node", kfd_pci_text(gpu).s);
	if (!gpu->cpu && numa <= BERTH_NODE_INDEX(INT_MAX))
		gpu->numa = numa;
	return unless_absent(ret);
}

int kfd_machine_read(const char *root, struct kfd_machine **result)
{
	struct kfd_machine *machine = calloc(1, sizeof(*machine));
	const char *visible = root ? NULL : getenv("ROCR_VISIBLE_DEVICES");
	int ret;

	if (!machine)
		return fail_no_metadata();
	ret = read_nodes(machine, root);
	if (!ret && machine->tree)
		ret = number_cpus(machine, root);
	for (size_t i = 0; i < machine->gpu_count && !ret; i++)
		ret = locate_gpu(machine, machine->gpus[i], root);
	if (ret) {
		kfd_machine_free(machine);
		return fail(ret, "cannot read %s/sys/class/kfd: %s; check the process's limits",
			    root ? root : "", errno_text(ret).s);
	}
	machine->visible_count = machine->gpu_count;
	if (visible)
		kfd_machine_filter(machine, visible);
	*result = machine;
	return 0;
}

void kfd_machine_free(struct kfd_machine *machine)
{
	for (size_t i = 0; i < machine->node_count; i++)
		free(machine->nodes[i].links);
	free(machine->nodes);
	free(machine);
}

const struct kfd_link *kfd_link_find(const struct kfd_node *from, const struct kfd_node *to)
{
	for (size_t i = 0; i < from->link_count; i++) {
		if (from->links[i].to == to->id)
			return &from->links[i];
	}
	return NULL;
}

/* kfd_add_peer_prop() lists a PCIe link by the test that kfd_mem_attach() applies. */
bool kfd_has_path(const struct kfd_node *from, const struct kfd_node *to)
{
	return from == to || kfd_link_find(from, to);
}

bool kfd_has_grain(const struct kfd_node *gpu, enum berth_grain grain)
{
	const char *forced = getenv("HSA_FORCE_FINE_GRAIN_PCIE");

	if (grain == BERTH_GRAIN_FINE)
		return gpu->hive_id || (forced && !strcmp(forced, "1"));
	if (grain == BERTH_GRAIN_EXTENDED_FINE)
		return gpu->target / 100 != GFX(12, 0, 0) / 100;
	return grain != BERTH_GRAIN_KERNARG;
}

struct short_text kfd_target_text(const struct kfd_node *gpu)
{
	struct short_text text;

	snprintf(text.s, sizeof(text.s), "gfx%" PRIu64 "%" PRIx64 "%" PRIx64, gpu->target / 10000,
		 gpu->target / 100 % 100, gpu->target % 100);
	return text;
}

struct short_text kfd_pci_text(const struct kfd_node *gpu)
{
	unsigned int location = gpu->location;
	struct short_text text;

	snprintf(text.s, sizeof(text.s), "%04" PRIx64 ":%02x:%02x.%x", gpu->domain,
		 location >> 8 & 0xff, location >> 3 & 0x1f, location & PCI_FUNCTION_MASK);
	return text;
}

struct short_text kfd_render_path(const struct kfd_node *gpu)
{
	struct short_text text;

	snprintf(text.s, sizeof(text.s), "/dev/dri/renderD%" PRIu64, gpu->render_minor);
	return text;
}
