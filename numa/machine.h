/* SPDX-License-Identifier: MIT */
/* The NUMA nodes of this machine or of a captured one. Nodes here are Linux's ids. */
#ifndef NUMA_MACHINE_H
#define NUMA_MACHINE_H

#include <berth.h>

#include "lib/driver/topology.h"
#include "numa/idset.h"

#define NODE_DIR "/sys/devices/system/node"

/* Numbers that sysfs does not tell are BERTH_UNKNOWN. */
struct host_node {
	int id;
	uint64_t memory_bytes, free_bytes;
	uint64_t bandwidth, latency;
	bool cpus_known;
	struct idset cpus;
	struct idset initiators; /* The nodes to which the firmware calls this one local. */
	uint16_t *distances;	 /* To each node, by its position in the machine, or NULL. */
};

struct host_machine {
	bool numa; /* If false, sysfs shows no nodes, and node 0 stands for everything. */
	struct idset ids, with_memory, with_cpus;
	/* Nodes whose memory is a GPU's, as on Grace Hopper. They have none until its driver starts. */
	struct idset of_gpus;
	size_t transparent_size; /* Of a transparent huge page. */
	size_t count;
	struct host_node nodes[]; /* They are in ascending order of id. */
};

/*
 * Reads the machine captured at @root, or this one if it is NULL. Files that are
 * missing or contradict each other are noted in @notes, unless that is NULL.
 */
int machine_read(const char *root, struct topology *notes, struct host_machine **machine);
void machine_free(struct host_machine *machine);

/* This machine as it was at the first call. It is never freed. */
int machine_get(const struct host_machine **machine);

/* Returns NULL if the machine has no node @id. */
const struct host_node *machine_node(const struct host_machine *machine, int id);
/* Where the firmware gives no distance, it is 10 within a node and 20 between two, as in Linux. */
unsigned int machine_distance(const struct host_machine *machine, int from, int to);
/* The member of @among that is nearest @from, or -1 if it is empty. */
int machine_nearest(const struct host_machine *machine, int from, const struct idset *among);
/* Takes the nodes of GPUs out of @nodes, unless that would leave none. */
void machine_leave_out_gpus(const struct host_machine *machine, struct idset *nodes);
/* The nodes with host memory that belong to the same CPUs as @id. */
void machine_neighbours(const struct host_machine *machine, int id, struct idset *neighbours);

/* The nodes with memory that the calling thread's cpuset allows now. Never empty. */
void cpuset_allowed(const struct host_machine *machine, struct idset *allowed);
/* The nodes that /proc/self's cpuset allows under @root. Errors set no message. */
int cpuset_read(const char *root, struct idset *allowed);

/* Estimates what @nodes can give without swapping. BERTH_UNKNOWN if nothing tells. */
uint64_t nodes_room(const struct host_machine *machine, const struct idset *nodes);

int host_scan(struct topology *topology, const char *root);

#endif
