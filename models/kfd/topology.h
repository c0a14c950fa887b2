/* SPDX-License-Identifier: MIT */
/* The launcher's picture of KFD's sysfs tree, built in or captured. */
#ifndef MODELS_KFD_TOPOLOGY_H
#define MODELS_KFD_TOPOLOGY_H

#include "models/kfd/machine.h"

#define TOPOLOGY_PATH "sys/class/kfd/kfd/topology"
#define MAX_NODES (MAX_GPUS + 128)

#define LINK_HYPERTRANSPORT 1
#define LINK_PCIE 2
#define LINK_XGMI 11
#define HEAP_PUBLIC 1
#define HEAP_PRIVATE 2

enum part {
	BANKS,
	CACHES,
	IO_LINKS,
	P2P_LINKS,
	PART_KINDS
};
extern const char *const part_folders[PART_KINDS];

/* Properties are kept as sysfs shows them: "key number" on each line. */
struct node {
	char *properties;
	char *name;
	uint32_t gpu_id;
	int numa; /* the real NUMA node that it is, or is attached to */
	bool carve_out;
	struct {
		char **properties;
		size_t count;
	} parts[PART_KINDS];
};

struct topology {
	size_t count;
	struct node nodes[MAX_NODES];
};

/* A NUMA node of the real machine that has CPUs. */
struct socket {
	int numa, first_cpu, cpus;
	uint64_t memory;
};

/* The launcher has nothing to undo, so these exit when memory runs out. */
__printf(1, 2) char *text(const char *fmt, ...);
/* NULL if it cannot be read. */
__printf(1, 2) char *read_text(const char *fmt, ...);
uint64_t property(const char *properties, const char *key);
void set_property(char **properties, const char *key, uint64_t value);
void add_part(struct node *node, enum part part, char *properties);
void add_bank(struct node *node, int heap, uint64_t size, int width, int clock);
void add_caches(struct node *node);
bool is_gpu_node(const struct node *node);
uint32_t unused_gpu_id(const struct topology *topology);

size_t real_sockets(struct socket *sockets, size_t room);
/* The node that --set numa gives GPU @index, or else @fallback. */
int chosen_numa(size_t index, int fallback);
void describe_gpus(const struct topology *topology, struct machine *machine);

extern const struct model_name builtin_machines[];
void build_machine(struct topology *topology, const char *name);
int read_capture(struct topology *topology, const char *root);
int write_tree(struct topology *topology, const struct machine *machine);

#endif
