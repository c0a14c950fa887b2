// SPDX-License-Identifier: MIT
/*
 * A node's own folder is believed over the summary masks (online, has_memory),
 * which old kernels lack and some get wrong.
 */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "lib/base/error.h"
#include "lib/base/sysfs.h"
#include "lib/driver/topology.h"
#include "numa/machine.h"

#define NVIDIA_DIR "/proc/driver/nvidia/gpus"

#define LOCAL_DISTANCE 10
#define REMOTE_DISTANCE 20

struct reader {
	const char *root;
	struct topology *notes;
	struct host_machine *machine;
	int shortage; /* A lack of memory or descriptors, which would make the answer wrong. */
};

#define doubt(reader, ...)                                           \
	do {                                                         \
		if ((reader)->notes)                                 \
			topology_note((reader)->notes, __VA_ARGS__); \
	} while (0)

/* Returns the result of a sysfs call, and remembers it if it is a shortage. */
static int checked(struct reader *reader, int ret)
{
	if (ret == -ENOMEM || ret == -EMFILE || ret == -ENFILE)
		reader->shortage = ret;
	return ret;
}

static char *node_file(struct reader *reader, const struct host_node *node, const char *name)
{
	char *text;

	checked(reader, sysfs_read(&text, reader->root, NODE_DIR "/node%d/%s", node->id, name));
	return text;
}

static bool read_list(struct reader *reader, const char *path, struct idset *set)
{
	char *text;
	bool known;

	checked(reader, sysfs_read(&text, reader->root, "%s", path));
	known = text && idset_parse_list(set, text);
	free(text);
	return known;
}

static uint64_t meminfo_bytes(const char *text, const char *key)
{
	uint64_t kib;

	if (!text || !text_field(text, key, &kib) || kib > UINT64_MAX / KiB)
		return BERTH_UNKNOWN;
	return kib * KiB;
}

/* Frees @text. */
static void take_meminfo(struct reader *reader, struct host_node *node, char *text)
{
	node->memory_bytes = meminfo_bytes(text, "MemTotal");
	node->free_bytes = meminfo_bytes(text, "MemFree");
	free(text);
	if (node->free_bytes != BERTH_UNKNOWN && node->free_bytes > node->memory_bytes) {
		doubt(reader, "cpu%d: meminfo has more memory free than in all", node->id);
		node->free_bytes = BERTH_UNKNOWN;
	}
}

static void read_cpus(struct reader *reader, struct host_node *node)
{
	char *list = node_file(reader, node, "cpulist"), *mask = node_file(reader, node, "cpumap");
	struct idset from_mask;

	node->cpus_known = list && idset_parse_list(&node->cpus, list);
	if (mask && idset_parse_mask(&from_mask, mask)) {
		if (node->cpus_known && !idset_equal(&node->cpus, &from_mask))
			doubt(reader, "cpu%d: cpulist has CPUs %s but cpumap, which is used, %s",
			      node->id, idset_text(&node->cpus).s, idset_text(&from_mask).s);
		node->cpus = from_mask;
		node->cpus_known = true;
	}
	if (!node->cpus_known)
		doubt(reader, "cpu%d: neither cpulist nor cpumap tells its CPUs", node->id);
	free(list);
	free(mask);
}

static bool parse_distances(const char *text, uint16_t *distances, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		unsigned long value;
		char *end;

		value = strtoul(text, &end, 10);
		if (!value || value > UINT16_MAX)
			return false;
		distances[i] = value;
		text = end;
	}
	return !*text;
}

static void read_distances(struct reader *reader, struct host_node *node)
{
	size_t count = reader->machine->count;
	char *text = node_file(reader, node, "distance");

	node->distances = calloc(count, sizeof(*node->distances));
	if (!node->distances) {
		reader->shortage = -ENOMEM;
	} else if (!text || !parse_distances(text, node->distances, count)) {
		doubt(reader,
		      "cpu%d: its distance file does not give one number for each of %zu nodes",
		      node->id, count);
		free(node->distances);
		node->distances = NULL;
	}
	free(text);
}

#define INITIATORS_DIR NODE_DIR "/node%d/access%d/initiators"

/* Firmware gives 0 for what it does not know. */
static uint64_t read_figure(struct reader *reader, int id, int class, const char *name)
{
	uint64_t value = 0;

	checked(reader,
		sysfs_read_u64(&value, reader->root, INITIATORS_DIR "/%s", id, class, name));
	return value ? value : BERTH_UNKNOWN;
}

/* HMAT's class 1 is as seen from the best CPUs; class 0, from the best device of any kind. */
static void read_performance(struct reader *reader, struct host_node *node)
{
	for (int class = 1; class >= 0; class -= 1) {
		unsigned int *ids;
		int count = sysfs_list(&ids, "node", reader->root, INITIATORS_DIR, node->id, class);

		if (checked(reader, count) < 0)
			continue;
		for (int i = 0; i < count && ids[i] < NODES_MAX; i++)
			idset_add(&node->initiators, ids[i]);
		free(ids);
		node->bandwidth = read_figure(reader, node->id, class, "read_bandwidth");
		node->latency = read_figure(reader, node->id, class, "read_latency");
		return;
	}
}

static void read_node(struct reader *reader, struct host_node *node)
{
	take_meminfo(reader, node, node_file(reader, node, "meminfo"));
	if (node->memory_bytes == BERTH_UNKNOWN)
		doubt(reader, "cpu%d: no meminfo tells its memory", node->id);
	read_cpus(reader, node);
	read_distances(reader, node);
	read_performance(reader, node);
}

static void read_whole_machine(struct reader *reader, struct host_node *node)
{
	struct sysinfo info;
	char *text;

	doubt(reader, "no NUMA nodes under " NODE_DIR ": cpu0 stands for the whole machine, "
		      "unless a GPU driver lists others");
	checked(reader, sysfs_read(&text, reader->root, "/proc/meminfo"));
	take_meminfo(reader, node, text);
	if (node->memory_bytes == BERTH_UNKNOWN && !reader->root && !sysinfo(&info)) {
		node->memory_bytes = (uint64_t)info.totalram * info.mem_unit;
		node->free_bytes = (uint64_t)info.freeram * info.mem_unit;
	}
	node->cpus_known = read_list(reader, "/sys/devices/system/cpu/online", &node->cpus);
}

static void check_mask(struct reader *reader, const char *path, const struct idset *found)
{
	struct idset claimed;

	if (reader->notes && read_list(reader, path, &claimed) && !idset_equal(&claimed, found))
		doubt(reader,
		      "%s says \"%s\", but the nodes' own files, which are used, say \"%s\"", path,
		      idset_text(&claimed).s, idset_text(found).s);
}

static void summarise(struct reader *reader)
{
	struct host_machine *machine = reader->machine;
	struct idset has_memory;

	if (!read_list(reader, NODE_DIR "/has_memory", &has_memory))
		has_memory = machine->ids;
	for (size_t i = 0; i < machine->count; i++) {
		const struct host_node *node = &machine->nodes[i];
		bool known = node->memory_bytes != BERTH_UNKNOWN;

		if (known ? node->memory_bytes > 0 : idset_has(&has_memory, node->id))
			idset_add(&machine->with_memory, node->id);
		if (!idset_empty(&node->cpus))
			idset_add(&machine->with_cpus, node->id);
	}
	check_mask(reader, NODE_DIR "/online", &machine->ids);
	check_mask(reader, NODE_DIR "/has_memory", &machine->with_memory);
	check_mask(reader, NODE_DIR "/has_cpu", &machine->with_cpus);
}

/* NVIDIA's driver names the node of each GPU's memory, if it has one. */
static void find_nvidia_nodes(struct reader *reader, struct idset *nodes)
{
	const struct dirent *gpu;
	char path[PATH_MAX];
	DIR *dir;

	snprintf(path, sizeof(path), "%s" NVIDIA_DIR, reader->root ?: "");
	dir = opendir(path);
	if (!dir) {
		checked(reader, -errno);
		return;
	}
	while ((gpu = readdir(dir))) {
		uint64_t id;
		char *text;

		checked(reader,
			sysfs_read(&text, reader->root, NVIDIA_DIR "/%s/numa_status", gpu->d_name));
		if (text && text_field(text, "Node", &id) && id < NODES_MAX)
			idset_add(nodes, (int)id);
		free(text);
	}
	closedir(dir);
}

/*
 * The firmware calls a GPU a generic initiator, which also tells of those that a container hides.
 * A machine that boots from a device tree has only the driver's word.
 */
static void find_gpu_nodes(struct reader *reader)
{
	struct host_machine *machine = reader->machine;
	struct idset nodes = { 0 };

	read_list(reader, NODE_DIR "/has_generic_initiator", &nodes);
	find_nvidia_nodes(reader, &nodes);
	idset_and(&nodes, &machine->ids);
	idset_subtract(&nodes, &machine->with_cpus);
	machine->of_gpus = nodes;
	idset_and(&nodes, &machine->with_memory);
	idset_for_each(id, &nodes)
		doubt(reader, "cpu%d is a GPU's memory, which Berth uses only where it is named",
		      id);
}

static size_t read_transparent_size(struct reader *reader)
{
	uint64_t size = 2 * MiB;

	checked(reader, sysfs_read_u64(&size, reader->root,
				       "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size"));
	return size;
}

static void find_ids(struct reader *reader, struct idset *ids)
{
	unsigned int *found;
	int count = checked(reader, sysfs_list(&found, "node", reader->root, NODE_DIR));

	for (int i = 0; i < count; i++) {
		if (found[i] < NODES_MAX)
			idset_add(ids, found[i]);
		else
			doubt(reader, "node%u is left out: Linux's ids end at %d", found[i],
			      NODES_MAX - 1);
	}
	free(found);
}

int machine_read(const char *root, struct topology *notes, struct host_machine **result)
{
	struct reader reader = { .root = root, .notes = notes };
	struct idset ids = { 0 };
	struct host_machine *machine;
	struct host_node *node;
	bool numa;

	find_ids(&reader, &ids);
	numa = !idset_empty(&ids);
	if (!numa)
		idset_add(&ids, 0);
	machine = calloc(1, sizeof(*machine) + idset_count(&ids) * sizeof(*node));
	if (!machine)
		return fail_no_metadata();
	machine->numa = numa;
	machine->ids = ids;
	machine->count = idset_count(&ids);
	reader.machine = machine;

	node = machine->nodes;
	idset_for_each(id, &ids) {
		node->id = id;
		node->bandwidth = node->latency = BERTH_UNKNOWN;
		if (numa)
			read_node(&reader, node++);
		else
			read_whole_machine(&reader, node++);
	}
	summarise(&reader);
	find_gpu_nodes(&reader);
	machine->transparent_size = read_transparent_size(&reader);
	if (reader.shortage) {
		machine_free(machine);
		return fail(reader.shortage,
			    "cannot read the NUMA nodes: %s; free some and try again",
			    errno_text(reader.shortage).s);
	}
	*result = machine;
	return 0;
}

void machine_free(struct host_machine *machine)
{
	for (size_t i = 0; i < machine->count; i++)
		free(machine->nodes[i].distances);
	free(machine);
}

int machine_get(const struct host_machine **result)
{
	static struct host_machine *this_machine;
	struct host_machine *machine = load_acquire(&this_machine), *mine = NULL;

	if (unlikely(!machine)) {
		int ret = machine_read(NULL, NULL, &mine);

		if (!mine)
			return ret;
		/* This takes no lock that fork() could find held. The loser of a race drops its copy. */
		if (__atomic_compare_exchange_n(&this_machine, &machine, mine, false,
						__ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
			machine = mine;
		else
			machine_free(mine);
	}
	*result = machine;
	return 0;
}

static int compare_id(const void *id, const void *node)
{
	return *(const int *)id - ((const struct host_node *)node)->id;
}

const struct host_node *machine_node(const struct host_machine *machine, int id)
{
	return bsearch(&id, machine->nodes, machine->count, sizeof(*machine->nodes), compare_id);
}

unsigned int machine_distance(const struct host_machine *machine, int from, int to)
{
	const struct host_node *a = machine_node(machine, from), *b = machine_node(machine, to);

	if (a && b && a->distances)
		return a->distances[b - machine->nodes];
	return from == to ? LOCAL_DISTANCE : REMOTE_DISTANCE;
}

int machine_nearest(const struct host_machine *machine, int from, const struct idset *among)
{
	unsigned int least = UINT_MAX;
	int nearest = -1;

	if (idset_has(among, from))
		return from;
	idset_for_each(id, among) {
		unsigned int distance = machine_distance(machine, from, id);

		if (distance < least) {
			least = distance;
			nearest = id;
		}
	}
	return nearest;
}

void machine_leave_out_gpus(const struct host_machine *machine, struct idset *nodes)
{
	struct idset rest = *nodes;

	idset_subtract(&rest, &machine->of_gpus);
	if (!idset_empty(&rest))
		*nodes = rest;
}

/* Whether no CPUs are nearer to @node than those of node @cpus. */
static bool is_local(const struct host_machine *machine, const struct host_node *node, int cpus)
{
	int nearest = machine_nearest(machine, node->id, &machine->with_cpus);

	if (!idset_empty(&node->initiators))
		return idset_has(&node->initiators, cpus);
	return machine_distance(machine, node->id, cpus) <=
	       machine_distance(machine, node->id, nearest);
}

void machine_neighbours(const struct host_machine *machine, int id, struct idset *neighbours)
{
	int cpus = machine_nearest(machine, id, &machine->with_cpus);

	*neighbours = (struct idset){ 0 };
	for (size_t i = 0; i < machine->count; i++) {
		const struct host_node *node = &machine->nodes[i];

		if (node->id == id || is_local(machine, node, cpus))
			idset_add(neighbours, node->id);
	}
	idset_and(neighbours, &machine->with_memory);
	machine_leave_out_gpus(machine, neighbours);
}
