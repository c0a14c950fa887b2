/* SPDX-License-Identifier: MIT */
/*
 * The gate's front for ROCm. ROCr loads it as a tool, and it replaces entries of ROCr's tables:
 *
 *   tool.c    loading, and the entries of a newer ROCr
 *   agents.c  ROCr's GPUs, and the amd node and pool of each
 *   blocks.c  the record of the device memory that the program has
 *   alloc.c   allocating and freeing it
 *   memory.c  the calls that ROCr answers only for its own memory
 *   vmem.c    ROCr's virtual memory calls
 *   ipc.c     memory that other processes map
 *   queues.c  kernel dispatches, and the drain
 *   copies.c  asynchronous copies, and their part of the drain
 *   scratch.c room for the scratch memory of kernels
 *   faults.c  the CPU's accesses to memory that sleeps
 */
#ifndef PRELOAD_HSA_FRONT_H
#define PRELOAD_HSA_FRONT_H

#include "preload/gate.h"
#include "preload/hsa/rocr.h"

/* The entries that the front has replaced: ROCr's own, or those of a tool that came earlier. */
extern struct rocr_calls rocr;

/* Each file puts its replacements into @hooks. */
void hook_agents(struct rocr_calls *hooks);
void hook_alloc(struct rocr_calls *hooks);
void hook_memory(struct rocr_calls *hooks);
void hook_vmem(struct rocr_calls *hooks);
void hook_ipc(struct rocr_calls *hooks);
void hook_queues(struct rocr_calls *hooks);
void hook_copies(struct rocr_calls *hooks);
void hook_scratch(struct rocr_table *events);

/* tool.c */

enum rocr_status status_of(int err);
int errno_of(enum rocr_status status);

/* Yields the status of @call, which is made inside the gate. */
#define GATED(call)                                                \
	({                                                         \
		enum rocr_status gated_ = status_of(gate_enter()); \
		if (!gated_) {                                     \
			gated_ = (call);                           \
			gate_leave();                              \
		}                                                  \
		gated_;                                            \
	})

/* agents.c */

#define MAX_POOLS_PER_GPU 4

struct rocm_gpu {
	uint64_t agent;
	uint32_t gpu_id; /* KFD's */
	/* ROCr's pools of its device memory. Berth stands in for the coarse-grained one. */
	uint64_t pools[MAX_POOLS_PER_GPU], coarse_pool;
	unsigned int nr_pools;
	bool large_bar;
	bool can_export;	    /* known once it has a device */
	int node;		    /* 0 until gpu_node() has found it */
	struct gate_device *device; /* NULL until gpu_device() */
	size_t small_bytes;	    /* in the small blocks that ROCr keeps; atomic */
};

/* Reads ROCr's agents, which are new after each hsa_init(). */
void agents_load(void);
/* These return NULL for anything but a GPU and its device memory. */
struct rocm_gpu *gpu_of_agent(uint64_t agent);
struct rocm_gpu *gpu_of_pool(uint64_t pool);
/* NULL past the last. */
struct rocm_gpu *gpu_at(unsigned int index);
int gpu_node(struct rocm_gpu *gpu);
/* Gives each GPU among @agents as a bit, by its index. CPUs are left out. */
enum rocr_status gpus_among(const uint64_t *agents, size_t count, uint64_t *found);
/* Lists the nodes of those bits, in room for GATE_DEVICES_MAX, and returns their count. */
size_t nodes_of_gpus(uint64_t bits, int *nodes);
/* Starts the gate and makes the GPU's pool, the first time. Call it outside the gate. */
struct gate_device *gpu_device(struct rocm_gpu *gpu);

static inline uint64_t gpu_bit(const struct rocm_gpu *gpu)
{
	return 1ULL << (gpu - gpu_at(0));
}

/* blocks.c */

enum block_kind {
	BLOCK_DEDICATED, /* in the GPU's pool, with a driver buffer of its own as in ROCr */
	BLOCK_POOLED,	 /* in that pool, among other small ones */
	BLOCK_SMALL,	 /* ROCr's, because it may be a buffer of the runtime's own */
	BLOCK_SPECIAL,	 /* ROCr's, because no pool has that kind of memory */
	BLOCK_IMPORTED,	 /* another process's */
	BLOCK_MAPPED,	 /* by the program itself, as @mapping says */
};

struct rocm_block {
	char *base;
	size_t size;
	enum block_kind kind;
	struct rocm_gpu *gpu;
	uint64_t peers; /* a bit for each further GPU with access, by its index */
	void *user_data;
	struct rocm_mapping *mapping;
};

static inline bool block_is_in_pool(const struct rocm_block *block)
{
	return block->kind == BLOCK_DEDICATED || block->kind == BLOCK_POOLED;
}

/* Records are copied in and out, so that no caller holds a lock. */
int block_add(const struct rocm_block *block);
/* Finds the block that holds the byte at @ptr. */
bool block_find(const void *ptr, struct rocm_block *block);
/* Likewise, but only if ROCr does not know it. */
bool block_find_ours(const void *ptr, struct rocm_block *block);
/* Takes the record of the block that starts at @ptr. */
bool block_remove(const void *ptr, struct rocm_block *block);
void block_add_peers(const void *ptr, uint64_t peers);
void block_set_user_data(const void *ptr, void *user_data);

/* alloc.c */

/* Inside the gate: a block of the pool that is one driver buffer. It makes no room. */
int dedicated_alloc(struct rocm_gpu *gpu, size_t size, void **ptr);
/* Frees the blocks that were kept for reuse, and keeps none until the next allocation. */
void spares_drop(void);

/* vmem.c */

/* These two end and renew the program's own mappings of what can sleep. */
int mappings_withdraw(struct gate_device *device);
int mappings_put_back(void);
/* Inside the gate: lets @gpus use @first and the mappings that follow it without a gap. */
enum rocr_status mappings_open_to(const struct rocm_block *first, uint64_t gpus);

/* ipc.c */

/* Ends the export of a block that is about to be freed. Returns whether there was one. */
bool ipc_forget(const struct rocm_block *block);

/* queues.c */

/* The first waits for all queued work. The second has later work see the bytes of a wake. */
void queues_drain(void);
void queues_acquire(void);
/* ROCr is shutting down. */
void queues_forget(void);

/* copies.c */

/* Notes which copies are queued now, and later tells whether those have ended. */
void copies_mark(void);
bool marked_copies_are_done(void);
void copies_forget(void);

/* faults.c */

/* From now on, a CPU access to a block that sleeps waits for the wake. */
void faults_start(void);
/* The gate is about to open. */
void faults_note_turn(void);

#endif
