// SPDX-License-Identifier: MIT
/* Edits a topology, and draws from it what the driver model has to know. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "models/kfd/topology.h"

#define CAPABILITY_SVM (1 << 27)
#define DEVICE_MI300A 0x74a0
#define NUMA_PATH "/sys/devices/system/node"
#define MAX_NUMA_NODES 1024

const char *const part_folders[] = { "mem_banks", "caches", "io_links", "p2p_links" };

static void *need(void *memory)
{
	if (!memory) {
		model_say("out of memory");
		exit(EXIT_FAILURE);
	}
	return memory;
}

char *text(const char *fmt, ...)
{
	va_list args;
	char *result;
	int length;

	va_start(args, fmt);
	length = vasprintf(&result, fmt, args);
	va_end(args);
	return need(length < 0 ? NULL : result);
}

char *read_text(const char *fmt, ...)
{
	char path[PATH_MAX], contents[8192];
	va_list args;
	size_t length;
	FILE *file;

	va_start(args, fmt);
	vsnprintf(path, sizeof(path), fmt, args);
	va_end(args);
	file = fopen(path, "re");
	if (!file)
		return NULL;
	length = fread(contents, 1, sizeof(contents) - 1, file);
	fclose(file);
	contents[length] = '\0';
	return text("%s%s", contents, length && contents[length - 1] != '\n' ? "\n" : "");
}

static const char *find_line(const char *properties, const char *key)
{
	size_t length = strlen(key);

	for (const char *line = properties; *line; line = strchr(line, '\n') + 1)
		if (!strncmp(line, key, length) && line[length] == ' ')
			return line;
	return NULL;
}

uint64_t property(const char *properties, const char *key)
{
	const char *line = find_line(properties, key);

	return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}

void set_property(char **properties, const char *key, uint64_t value)
{
	char *old = *properties;
	const char *line = find_line(old, key);

	if (line)
		*properties = text("%.*s%s %lu%s", (int)(line - old), old, key, value,
				   strchr(line, '\n'));
	else
		*properties = text("%s%s %lu\n", old, key, value);
	free(old);
}

void add_part(struct node *node, enum part part, char *properties)
{
	size_t count = ++node->parts[part].count;
	char **list = need(reallocarray(node->parts[part].properties, count, sizeof(*list)));

	list[count - 1] = properties;
	node->parts[part].properties = list;
}

void add_bank(struct node *node, int heap, uint64_t size, int width, int clock)
{
	add_part(node, BANKS,
		 text("heap_type %d\nsize_in_bytes %lu\nflags 0\nwidth %d\nmem_clk_max %d\n", heap,
		      size, width, clock));
}

/* One of each level. Debian's ROCr asserts that a GPU has some. */
void add_caches(struct node *node)
{
	for (int level = 1; level <= 2; level++)
		add_part(node, CACHES,
			 text("processor_id_low %lu\nlevel %d\nsize %d\ncache_line_size 64\n"
			      "cache_lines_per_tag 0\nassociation 0\nlatency 0\ntype 9\n"
			      "sibling_map 1,0,0,0,0,0,0,0\n",
			      property(node->properties, "simd_id_base"), level,
			      level == 1 ? 16 : 4096));
}

bool is_gpu_node(const struct node *node)
{
	return property(node->properties, "simd_count");
}

/* Like the driver's hash, these are 16 bits in no order. */
uint32_t unused_gpu_id(const struct topology *topology)
{
	static uint32_t id = 1;
	size_t i;

	do {
		id = id * 24251 % 65521;
		for (i = 0; i < topology->count && topology->nodes[i].gpu_id != id;)
			i++;
	} while (i < topology->count);
	return id;
}

static bool read_socket(int numa, struct socket *socket)
{
	char *list = read_text(NUMA_PATH "/node%d/cpulist", numa), *meminfo, *next = list;
	const char *total;

	*socket = (struct socket){ .numa = numa, .first_cpu = list ? atoi(list) : 0 };
	while (next && *next >= '0' && *next <= '9') {
		long first = strtol(next, &next, 10);

		socket->cpus += *next == '-' ? strtol(next + 1, &next, 10) - first + 1 : 1;
		next += *next == ',';
	}
	free(list);
	if (!socket->cpus)
		return false;
	meminfo = read_text(NUMA_PATH "/node%d/meminfo", numa);
	total = meminfo ? strstr(meminfo, "MemTotal:") : NULL;
	socket->memory = total ? strtoull(total + strlen("MemTotal:"), NULL, 10) * KiB : 0;
	free(meminfo);
	return true;
}

/* kfd_create_vcrat_image_cpu: the nodes that have a CPU, numbered without gaps. */
size_t real_sockets(struct socket *sockets, size_t room)
{
	size_t count = 0;

	for (int numa = 0; numa < MAX_NUMA_NODES && count < room; numa++)
		count += read_socket(numa, &sockets[count]);
	if (!count)
		sockets[count++] = (struct socket){
			.cpus = sysconf(_SC_NPROCESSORS_ONLN),
			.memory = sysconf(_SC_PHYS_PAGES) * getpagesize(),
		};
	return count;
}

int chosen_numa(size_t index, int fallback)
{
	const char *list = model_option("numa"), *item = list;

	if (!list)
		return fallback;
	while (index--)
		item = strchr(item, ',') ? strchr(item, ',') + 1 : list;
	return atoi(item);
}

static bool is_apu(const struct gpu *gpu)
{
	static const uint32_t targets[] = { 90002,  90012,  100303, 100305, 100306,
					    110003, 110500, 110501, 110502 };

	for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
		if (gpu->gfx == targets[i])
			return true;
	return gpu->device_id == DEVICE_MI300A;
}

/* Vector and scalar registers, LDS and hardware registers. */
static uint32_t bytes_per_cu(uint32_t gfx)
{
	uint32_t vectors = 256 * KiB;

	if (gfx == 90008 || gfx == 90010 || gfx == 90402)
		vectors = 512 * KiB;
	else if (gfx == 110000 || gfx == 110001 || gfx / 100 == 1200 ||
		 (gfx == 110501 && !model_number("old-save-area", 0)))
		vectors = 384 * KiB;
	return vectors + 16 * KiB + 64 * KiB + 4 * KiB;
}

/* kfd_queue_ctx_save_restore_size */
static void size_save_area(const char *properties, struct gpu *gpu)
{
	uint64_t dies = property(properties, "num_xcc") ?: 1;
	uint64_t cus = property(properties, "simd_count") /
		       (property(properties, "simd_per_cu") ?: 1) / dies;
	uint64_t engines = property(properties, "array_count") /
			   (property(properties, "simd_arrays_per_engine") ?: 1) / dies;
	bool rdna = gpu->gfx >= 100100;
	uint64_t waves = rdna ? cus * 32 : min_size(cus * 40, engines * 512);
	uint64_t stack = align_up(48 + waves * (rdna ? 12 : 8), 4 * KiB);

	gpu->save_area.stack = gpu->gfx / 10000 == 10 ? min_size(stack, 28 * KiB) : stack;
	gpu->save_area.size = gpu->save_area.stack + cus * bytes_per_cu(gpu->gfx);
	gpu->save_area.debug = align_up(waves * 32, 64);
	gpu->save_area.dies = dies;
}

static void describe_gpu(const struct node *node, struct gpu *gpu)
{
	const char *properties = node->properties, *bank = node->parts[BANKS].properties[0];

	gpu->id = node->gpu_id;
	gpu->minor = property(properties, "drm_render_minor");
	gpu->package = property(properties, "domain") << 16 |
		       (property(properties, "location_id") & 0xfff8);
	/* Kernels before 5.15 do not tell these three. The oldest that we model is gfx900. */
	gpu->gfx = property(properties, "gfx_target_version") ?: 90000;
	gpu->engines = property(properties, "num_sdma_engines") ?: 2;
	gpu->engine_queues = property(properties, "num_sdma_queues_per_engine") ?: 2;
	gpu->xgmi_engines = property(properties, "num_sdma_xgmi_engines");
	gpu->device_id = property(properties, "device_id");
	gpu->hive = property(properties, "hive_id");
	gpu->vram = property(bank, "size_in_bytes");
	gpu->large_bar = property(bank, "heap_type") == HEAP_PUBLIC;
	gpu->carve_out = node->carve_out;
	gpu->apu = is_apu(gpu) && !gpu->carve_out;
	gpu->svm = property(properties, "capability") & CAPABILITY_SVM;
	size_save_area(properties, gpu);
}

/* kfd_add_peer_prop lists a link exactly where amdgpu_device_is_peer_accessible says yes. */
static void find_peers(const struct node *node, const struct machine *machine, struct gpu *gpu)
{
	for (size_t i = 0; i < node->parts[P2P_LINKS].count; i++) {
		uint64_t to = property(node->parts[P2P_LINKS].properties[i], "node_to");

		for (int peer = 0; peer < machine->gpu_count; peer++)
			gpu->pcie_peer[peer] |= machine->gpus[peer].node == to;
	}
}

void describe_gpus(const struct topology *topology, struct machine *machine)
{
	for (size_t i = 0; i < topology->count && machine->gpu_count < MAX_GPUS; i++) {
		if (!is_gpu_node(&topology->nodes[i]))
			continue;
		machine->gpus[machine->gpu_count].node = i;
		describe_gpu(&topology->nodes[i], &machine->gpus[machine->gpu_count++]);
	}
	for (int i = 0; i < machine->gpu_count; i++)
		find_peers(&topology->nodes[machine->gpus[i].node], machine, &machine->gpus[i]);
}
