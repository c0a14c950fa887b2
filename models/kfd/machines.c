// SPDX-License-Identifier: MIT
/*
 * The built-in machines. Only the GPUs are modelled: the CPU nodes are this machine's own, so
 * that host memory can really be placed near a GPU.
 */
#include <stdio.h>
#include <string.h>

#include "models/kfd/topology.h"

#define CAPABILITY_INSTINCT 0x2c77a280 /* SVM, SRAM ECC, 64-bit doorbells */
#define CAPABILITY_RADEON 0x2803a280
#define CAPABILITY_COHERENT_HOST (1 << 28)
#define LINK_ENABLED 1
#define LINK_NON_COHERENT 2

struct chip {
	const char *name;
	uint32_t gfx, device_id, capability;
	int cus, simds_per_cu, arrays, arrays_per_engine, wave_size, waves, xccs, clock;
	int engines, xgmi_engines, engine_queues, firmware;
	uint64_t vram;
	int bus_width, memory_clock;
	int pcie_bandwidth; /* MB/s; 0: its host link is XGMI */
	bool small_bar;
	bool carve_out; /* an APU on which apu_prefer_gtt is false */
};

/* clang-format off */
static const struct chip
	mi210 = { "aldebaran", 90010, 0x740f, CAPABILITY_INSTINCT,
		  104, 4, 8, 1, 64, 8, 1, 1700,   2, 3, 8, 92,
		  64 * GiB - 16 * MiB, 4096, 1600, 32000 },
	mi300a = { "ip discovery", 90402, 0x74a0, CAPABILITY_INSTINCT | CAPABILITY_COHERENT_HOST,
		  228, 4, 24, 1, 64, 8, 6, 2100,   2, 10, 8, 150,
		  96 * GiB, 8192, 1300, 0 },
	mi300x = { "ip discovery", 90402, 0x74a1, CAPABILITY_INSTINCT,
		  304, 4, 32, 1, 64, 8, 8, 2100,   2, 14, 8, 150,
		  192 * GiB, 8192, 1300, 64000 },
	mi300x_part = { "ip discovery", 90402, 0x74a1, CAPABILITY_INSTINCT,
		  38, 4, 4, 1, 64, 8, 1, 2100,   2, 0, 8, 150,
		  24 * GiB, 8192, 1300, 64000 },
	mi300x_half = { "ip discovery", 90402, 0x74a1, CAPABILITY_INSTINCT,
		  152, 4, 16, 1, 64, 8, 4, 2100,   2, 6, 8, 150,
		  96 * GiB, 8192, 1300, 64000 },
	strix_halo = { "ip discovery", 110501, 0x1586, CAPABILITY_RADEON,
		  40, 2, 4, 2, 32, 16, 1, 2900,   1, 0, 6, 31,
		  96 * GiB, 256, 1000, 32000, false, true },
	vega10 = { "vega10", 90000, 0x687f, CAPABILITY_RADEON,
		  64, 4, 4, 1, 64, 10, 1, 1630,   2, 0, 2, 468,
		  8 * GiB - 16 * MiB, 2048, 945, 16000 },
	navi10 = { "navi10", 100100, 0x731f, CAPABILITY_RADEON,
		  40, 2, 4, 2, 32, 20, 1, 2100,   2, 0, 8, 151,
		  8 * GiB - 16 * MiB, 256, 875, 32000 },
	navi21 = { "sienna_cichlid", 100300, 0x73bf, CAPABILITY_RADEON,
		  72, 2, 8, 2, 32, 16, 1, 2575,   2, 0, 8, 120,
		  16 * GiB - 16 * MiB, 256, 1000, 32000, true },
	navi31 = { "ip discovery", 110000, 0x744c, CAPABILITY_RADEON,
		  96, 2, 12, 2, 32, 16, 1, 2482,   2, 0, 6, 2250,
		  24 * GiB - 16 * MiB, 384, 1249, 32000 },
	navi48 = { "ip discovery", 120001, 0x7550, CAPABILITY_RADEON,
		  64, 2, 8, 2, 32, 16, 1, 2400,   2, 0, 6, 2600,
		  16 * GiB - 80 * MiB, 256, 1258, 64000 };
/* clang-format on */

struct design {
	const struct chip *chips[4]; /* one for all packages, or one for each */
	size_t packages, partitions;
	size_t hive_size; /* in packages; 0: no XGMI */
	size_t sockets;	  /* most NUMA nodes that it is spread over */
	bool own_ids;	  /* each partition has a unique_id of its own */
};

const struct model_name builtin_machines[] = {
	{ "mi210x8", "8 MI210 (gfx90a) in two XGMI hives, with PCIe peer access between them" },
	{ "mi300a", "4 MI300A APUs (gfx942) in one hive with the CPUs" },
	{ "mi300x-cpx", "8 MI300X (gfx942) in one hive, split into 64 partitions" },
	{ "radeon-small-bar", "2 Radeons (gfx1030) with a small BAR and no peer access" },
	{ "radeon-mixed", "4 Radeons with PCIe peer access: gfx1201, gfx1100, gfx1010, gfx900" },
	{ "mi300x-dpx", "2 MI300X in two partitions each, with their own ids as on Linux 7.2" },
	{ "strix-halo", "an APU (gfx1151) whose VRAM is a 96 GiB carve-out, as on Linux 7.2" },
	{ "mi300x", "one MI300X (gfx942) that is not partitioned" },
	{ NULL },
};

/* In the same order. */
static const struct design designs[] = {
	{ { &mi210 }, 8, 1, 4, 2 },
	{ { &mi300a }, 4, 1, 4, 4 },
	{ { &mi300x_part }, 8, 8, 8, 2 },
	{ { &navi21 }, 2, 1, 0, 1 },
	{ { &navi48, &navi31, &navi10, &vega10 }, 4, 1, 0, 1 },
	{ { &mi300x_half }, 2, 2, 2, 1, true },
	{ { &strix_halo }, 1, 1, 0, 1 },
	{ { &mi300x }, 1, 1, 0, 1 },
};

/* A machine being built. GPU i is node socket_count + i. */
struct plan {
	const struct design *design;
	struct topology *topology;
	struct socket sockets[MAX_NODES - MAX_GPUS];
	size_t socket_count, gpu_count;
	size_t socket_of[MAX_GPUS];
};

static size_t package_of(const struct plan *plan, size_t gpu)
{
	return gpu / plan->design->partitions;
}

static const struct chip *chip_of(const struct plan *plan, size_t gpu)
{
	return plan->design->chips[plan->design->chips[1] ? package_of(plan, gpu) : 0];
}

/* Large, as real ones are: above what a signed number holds. */
static uint64_t hive_of(const struct plan *plan, size_t gpu)
{
	size_t size = plan->design->hive_size;

	return size ? 0xae51d3c09b7f1000 + package_of(plan, gpu) / size : 0;
}

/* The keys of node_show(), in its order. */
static char *node_properties(void)
{
	return text("cpu_cores_count 0\nsimd_count 0\nmem_banks_count 0\ncaches_count 0\n"
		    "io_links_count 0\np2p_links_count 0\ncpu_core_id_base 0\nsimd_id_base 0\n"
		    "max_waves_per_simd 0\nlds_size_in_kb 0\ngds_size_in_kb 0\nnum_gws 0\n"
		    "wave_front_size 0\narray_count 0\nsimd_arrays_per_engine 0\n"
		    "cu_per_simd_array 0\nsimd_per_cu 0\nmax_slots_scratch_cu 0\n"
		    "gfx_target_version 0\nvendor_id 0\ndevice_id 0\nlocation_id 0\ndomain 0\n"
		    "drm_render_minor 0\nhive_id 0\nnum_sdma_engines 0\nnum_sdma_xgmi_engines 0\n"
		    "num_sdma_queues_per_engine 0\nnum_cp_queues 0\n");
}

/* libhsakmt looks a CPU node's name up by the APIC id of its first CPU. */
static int apic_id(int cpu)
{
	FILE *file = fopen("/proc/cpuinfo", "re");
	int current = -1, id = cpu;
	char line[256];

	while (file && fgets(line, sizeof(line), file)) {
		const char *value = strchr(line, ':');

		if (value && !strncmp(line, "processor", strlen("processor")))
			current = atoi(value + 1);
		if (value && current == cpu && !strncmp(line, "apicid", strlen("apicid")))
			id = atoi(value + 1);
	}
	if (file)
		fclose(file);
	return id;
}

static void add_cpu(struct plan *plan, const struct socket *socket)
{
	struct node *node = &plan->topology->nodes[plan->topology->count++];

	*node = (struct node){ node_properties(), text("\n"), 0, socket->numa };
	set_property(&node->properties, "cpu_cores_count", socket->cpus);
	set_property(&node->properties, "cpu_core_id_base", apic_id(socket->first_cpu));
	set_property(&node->properties, "max_engine_clk_ccompute", 2450);
	if (!chip_of(plan, 0)->pcie_bandwidth)
		set_property(&node->properties, "hive_id", hive_of(plan, 0));
	add_bank(node, 0, socket->memory, 64, 3200);
}

static void set_gpu_properties(const struct plan *plan, size_t gpu, char **properties)
{
	const struct chip *chip = chip_of(plan, gpu);
	size_t package = package_of(plan, gpu);
	/* As on real boards, the nodes are not in the order of their PCI addresses. */
	size_t bus = 0x13 + 0x10 * (package ^ 1);
	const struct {
		const char *key;
		uint64_t value;
	} values[] = {
		{ "simd_count", chip->cus * chip->simds_per_cu },
		{ "simd_id_base", 0x80001000 + gpu * 0x100 },
		{ "max_waves_per_simd", chip->waves },
		{ "lds_size_in_kb", 64 },
		{ "num_gws", 64 },
		{ "wave_front_size", chip->wave_size },
		{ "array_count", chip->arrays },
		{ "simd_arrays_per_engine", chip->arrays_per_engine },
		{ "cu_per_simd_array", (chip->cus + chip->arrays - 1) / chip->arrays },
		{ "simd_per_cu", chip->simds_per_cu },
		{ "max_slots_scratch_cu", 32 },
		{ "gfx_target_version", chip->gfx },
		{ "vendor_id", 0x1002 },
		{ "device_id", chip->device_id },
		{ "location_id", bus << 8 | gpu % plan->design->partitions },
		{ "drm_render_minor", 128 + gpu },
		{ "hive_id", hive_of(plan, gpu) },
		{ "num_sdma_engines", chip->engines },
		{ "num_sdma_xgmi_engines", chip->xgmi_engines },
		{ "num_sdma_queues_per_engine", chip->engine_queues },
		{ "num_cp_queues", 24 },
		{ "max_engine_clk_fcompute", chip->clock },
		{ "local_mem_size", 0 },
		{ "fw_version", chip->firmware },
		{ "capability", chip->capability },
		{ "debug_prop", 470 },
		{ "sdma_fw_version", chip->gfx == 90000 ? 434 : 21 },
		{ "unique_id", 0x9e3779b97f4a7c15 * ((plan->design->own_ids ? gpu : package) + 1) },
		{ "num_xcc", chip->xccs },
		{ "max_engine_clk_ccompute", 2450 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		set_property(properties, values[i].key, values[i].value);
}

static void add_gpu(struct plan *plan, size_t gpu)
{
	struct node *node = &plan->topology->nodes[plan->topology->count++];
	size_t spread = min_size(plan->socket_count, plan->design->sockets);
	size_t socket = package_of(plan, gpu) * spread / plan->design->packages;
	const struct chip *chip = chip_of(plan, gpu);

	*node = (struct node){ node_properties(), text("%s\n", chip->name) };
	node->carve_out = chip->carve_out;
	node->gpu_id = unused_gpu_id(plan->topology);
	node->numa = chosen_numa(gpu, plan->sockets[socket].numa);
	for (size_t i = 0; i < plan->socket_count; i++)
		if (plan->sockets[i].numa == node->numa)
			plan->socket_of[gpu] = i;
	set_gpu_properties(plan, gpu, &node->properties);
	add_bank(node, chip->small_bar ? HEAP_PRIVATE : HEAP_PUBLIC, chip->vram, chip->bus_width,
		 chip->memory_clock);
	add_caches(node);
}

struct link {
	int type, weight, min_bandwidth, max_bandwidth, engines, flags;
};

static void add_link(struct plan *plan, enum part part, size_t from, size_t to, struct link link)
{
	add_part(&plan->topology->nodes[from], part,
		 text("type %d\nversion_major 0\nversion_minor 0\nnode_from %zu\nnode_to %zu\n"
		      "weight %d\nmin_latency 0\nmax_latency 0\nmin_bandwidth %d\n"
		      "max_bandwidth %d\nrecommended_transfer_size 0\n"
		      "recommended_sdma_engine_id_mask %d\nflags %d\n",
		      link.type, from, to, link.weight, link.min_bandwidth, link.max_bandwidth,
		      link.engines, link.flags));
}

static int distance(size_t from, size_t to)
{
	return from == to ? 0 : 32;
}

/* kfd_fill_gpu_direct_io_link_to_cpu, then kfd_create_indirect_link_prop for the far sockets. */
static void link_to_cpus(struct plan *plan, size_t gpu)
{
	int bandwidth = chip_of(plan, gpu)->pcie_bandwidth;
	size_t node = plan->socket_count + gpu;

	for (size_t cpu = 0; cpu < plan->socket_count; cpu++) {
		struct link link = { LINK_PCIE, 20, 312, bandwidth, 3, LINK_ENABLED };
		int far = distance(plan->socket_of[gpu], cpu);

		if (!bandwidth)
			link = (struct link){ LINK_XGMI, 13, 819200, 819200, 3, LINK_ENABLED };
		if (far)
			link = (struct link){ link.type, link.weight + far, .flags = LINK_ENABLED };
		add_link(plan, far ? P2P_LINKS : IO_LINKS, node, cpu, link);
		link.flags |= bandwidth ? LINK_NON_COHERENT : 0;
		/* The CPU has no way into memory behind a small BAR. */
		if (!chip_of(plan, gpu)->small_bar)
			add_link(plan, far ? P2P_LINKS : IO_LINKS, cpu, node, link);
	}
}

/* kfd_fill_gpu_xgmi_link_to_gpu inside a hive, kfd_add_peer_prop outside. */
static void link_to_gpu(struct plan *plan, size_t gpu, size_t peer)
{
	size_t from = plan->socket_count + gpu, to = plan->socket_count + peer;
	int far = distance(plan->socket_of[gpu], plan->socket_of[peer]);
	const struct chip *chip = chip_of(plan, gpu);
	int xgmi_mask = ((1 << chip->xgmi_engines) - 1) << chip->engines;
	struct link link = { LINK_XGMI, 15, 50000, 50000, xgmi_mask ?: 3, LINK_ENABLED };

	if (package_of(plan, gpu) == package_of(plan, peer))
		link = (struct link){ LINK_XGMI, 13, 819200, 819200, 3, LINK_ENABLED };
	if (hive_of(plan, gpu) && hive_of(plan, gpu) == hive_of(plan, peer)) {
		add_link(plan, IO_LINKS, from, to, link);
	} else if (!chip_of(plan, peer)->small_bar) {
		link = (struct link){ LINK_PCIE, 40 + far,
				      .flags = LINK_ENABLED | LINK_NON_COHERENT };
		link.max_bandwidth = far ? 0 : chip->pcie_bandwidth;
		add_link(plan, P2P_LINKS, from, to, link);
	}
}

static void add_links(struct plan *plan)
{
	for (size_t from = 0; from < plan->socket_count; from++)
		for (size_t to = 0; to < plan->socket_count; to++)
			if (from != to)
				add_link(plan, IO_LINKS, from, to,
					 (struct link){ LINK_HYPERTRANSPORT, distance(from, to) });
	for (size_t gpu = 0; gpu < plan->gpu_count; gpu++) {
		link_to_cpus(plan, gpu);
		for (size_t peer = 0; peer < plan->gpu_count; peer++)
			if (peer != gpu)
				link_to_gpu(plan, gpu, peer);
	}
}

void build_machine(struct topology *topology, const char *name)
{
	struct plan plan = { .design = designs, .topology = topology };

	while (strcmp(builtin_machines[plan.design - designs].name, name))
		plan.design++;
	plan.socket_count = real_sockets(plan.sockets, ARRAY_SIZE(plan.sockets));
	plan.gpu_count = plan.design->packages * plan.design->partitions;
	for (size_t i = 0; i < plan.socket_count; i++)
		add_cpu(&plan, &plan.sockets[i]);
	for (size_t gpu = 0; gpu < plan.gpu_count; gpu++)
		add_gpu(&plan, gpu);
	add_links(&plan);
}
