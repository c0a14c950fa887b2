// SPDX-License-Identifier: MIT
/* Reads a captured topology, and fills in what a running driver would have shown too. */
#include <string.h>

#include "models/kfd/topology.h"

#define DEFAULT_VRAM (64 * GiB)

enum gap {
	GAP_GPU_ID,
	GAP_NAME,
	GAP_BANKS,
	GAP_CACHES,
	GAP_MINOR,
	GAP_KINDS
};

static const char *const gap_names[] = { "gpu_id", "name", "mem_banks", "caches",
					 "drm_render_minor" };

static bool read_node(struct node *node, const char *root, size_t index)
{
	char *folder = text("%s/" TOPOLOGY_PATH "/nodes/%zu", root, index);
	char *id = read_text("%s/gpu_id", folder), *properties;

	node->properties = read_text("%s/properties", folder);
	node->name = read_text("%s/name", folder);
	node->gpu_id = id ? strtoul(id, NULL, 10) & 0xffff : 0;
	for (enum part part = 0; part < PART_KINDS; part++)
		while ((properties = read_text("%s/%s/%zu/properties", folder, part_folders[part],
					       node->parts[part].count)))
			add_part(node, part, properties);
	free(id);
	free(folder);
	return node->properties;
}

static bool minor_is_taken(const struct topology *topology, const struct node *self, uint64_t minor)
{
	for (const struct node *node = topology->nodes; node < topology->nodes + topology->count;
	     node++)
		if (node != self && property(node->properties, "drm_render_minor") == minor)
			return true;
	return false;
}

static unsigned int fill_gpu(struct topology *topology, struct node *node)
{
	uint64_t minor = property(node->properties, "drm_render_minor");
	unsigned int gaps = 0;

	if (!node->gpu_id) {
		node->gpu_id = unused_gpu_id(topology);
		gaps |= 1 << GAP_GPU_ID;
	}
	if (!node->parts[CACHES].count) {
		add_caches(node);
		gaps |= 1 << GAP_CACHES;
	}
	if (minor < 128 || minor_is_taken(topology, node, minor)) {
		for (minor = 128; minor_is_taken(topology, node, minor);)
			minor++;
		set_property(&node->properties, "drm_render_minor", minor);
		gaps |= 1 << GAP_MINOR;
	}
	return gaps;
}

static unsigned int fill_node(struct topology *topology, struct node *node, uint64_t ram)
{
	unsigned int gaps = is_gpu_node(node) ? fill_gpu(topology, node) : 0;

	if (!node->name) {
		node->name = text("\n");
		gaps |= 1 << GAP_NAME;
	}
	if (node->parts[BANKS].count)
		return gaps;
	if (is_gpu_node(node))
		add_bank(node, HEAP_PUBLIC, DEFAULT_VRAM, 4096, 1600);
	else
		add_bank(node, 0, ram, 64, 3200);
	return gaps | 1 << GAP_BANKS;
}

static void tell_gaps(const char *root, unsigned int gaps)
{
	char list[128] = "", *end = list;

	for (enum gap gap = 0; gap < GAP_KINDS; gap++)
		if (gaps >> gap & 1)
			end = stpcpy(stpcpy(end, end == list ? "" : ", "), gap_names[gap]);
	if (gaps)
		model_say("filled in what %s lacks: %s", root, list);
}

/* The CPU node that a GPU's first link leads to. */
static size_t home_of(const struct node *node)
{
	char **links = node->parts[IO_LINKS].properties;

	return links ? property(links[0], "node_to") : 0;
}

int read_capture(struct topology *topology, const char *root)
{
	struct socket sockets[MAX_NODES - MAX_GPUS];
	size_t socket_count = real_sockets(sockets, ARRAY_SIZE(sockets)), gpus = 0;
	unsigned int gaps = 0;

	while (topology->count < MAX_NODES &&
	       read_node(&topology->nodes[topology->count], root, topology->count))
		topology->count++;
	for (size_t i = 0; i < topology->count; i++) {
		struct node *node = &topology->nodes[i];
		bool gpu = is_gpu_node(node);
		/* The capture may have more sockets than this machine: they share ours. */
		const struct socket *socket = &sockets[(gpu ? home_of(node) : i) % socket_count];

		node->numa = gpu ? chosen_numa(gpus++, socket->numa) : socket->numa;
		gaps |= fill_node(topology, node, socket->memory);
	}
	if (!gpus || gpus > MAX_GPUS) {
		model_say("%s/" TOPOLOGY_PATH "/nodes has %zu GPUs; the model takes 1 to %d", root,
			  gpus, MAX_GPUS);
		return -1;
	}
	tell_gaps(root, gaps);
	return 0;
}
