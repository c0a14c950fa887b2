/* SPDX-License-Identifier: MIT */
/*
 * What the front needs of ROCr's interface, so that the build needs no ROCm. Agents, memory pools,
 * signals and other handles are structs of one word there, which are passed as that word is.
 */
#ifndef PRELOAD_HSA_ROCR_H
#define PRELOAD_HSA_ROCR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum rocr_status {
	ROCR_SUCCESS,
	ROCR_ERROR = 0x1000,
	ROCR_INVALID_ARGUMENT = 0x1001,
	ROCR_INVALID_ALLOCATION = 0x1003,
	ROCR_INVALID_AGENT = 0x1004,
	ROCR_OUT_OF_RESOURCES = 0x1008,
	ROCR_RESOURCE_FREE = 0x100a,
	ROCR_NOT_INITIALIZED = 0x100b,
};

#define ROCR_AGENT_DEVICE 17
#define ROCR_AGENT_COMPUTE_UNITS 0xa002
#define ROCR_AGENT_BDFID 0xa006
#define ROCR_AGENT_DOMAIN 0xa00f
#define ROCR_AGENT_MEMORY_AVAIL 0xa015
#define ROCR_AGENT_DRIVER_UID 0xa112
#define ROCR_DEVICE_CPU 0
#define ROCR_DEVICE_GPU 1
#define ROCR_POOL_SEGMENT 0
#define ROCR_POOL_GLOBAL_FLAGS 1
#define ROCR_SEGMENT_GLOBAL 0
#define ROCR_COARSE_GRAINED 4
#define ROCR_EXTENDED_FINE_GRAINED 8
#define ROCR_POOL_ACCESS 0
#define ROCR_POINTER_UNKNOWN 0
#define ROCR_POINTER_ALLOCATED 1
#define ROCR_POINTER_IPC 4
#define ROCR_CONDITION_EQ 0
#define ROCR_CONDITION_LT 2
#define ROCR_PERMISSION_READ 1
#define ROCR_PERMISSION_READ_WRITE 3
#define ROCR_QUEUE_AGENT 0
#define ROCR_QUEUE_RUNS_KERNELS 1

struct rocr_queue {
	uint32_t type, features;
	void *ring;
	uint64_t doorbell;
	uint32_t size, reserved;
	uint64_t id;
};

struct rocr_barrier {
	uint32_t header, reserved;
	uint64_t dependencies[5];
	uint64_t reserved2;
	uint64_t completion;
};

/* A barrier-AND packet that waits for all before it, and acquires and releases at system scope. */
#define ROCR_FULL_BARRIER (3 | 1 << 8 | 2 << 9 | 2 << 11)

struct rocr_dispatch {
	uint32_t header, workgroup[2], grid[3];
	uint32_t private_size; /* of each lane's scratch */
	uint32_t rest[9];
};

struct rocr_scratch_event {
	uint32_t kind;
	const struct rocr_queue *queue;
	uint32_t flags;
	uint64_t dispatch_id;
};

struct rocr_pointer {
	uint32_t size, type;
	void *agent_base, *host_base;
	size_t bytes;
	void *user_data;
	uint64_t owner;
	uint32_t global_flags;
};

struct rocr_access {
	uint32_t permissions;
	uint64_t agent;
};

/* ROCr's exported functions jump through these tables, whose entries a tool may replace. */
struct rocr_table {
	uint32_t major, size, step, reserved;
	void *entries[];
};

struct rocr_tables {
	uint32_t major, size, step, reserved;
	struct rocr_table *core, *amd, *finalizer, *image, *events;
};

#define ROCR_TABLES_MAJOR 3
#define ROCR_TABLE_MAJOR 2
/* How many entries the tables of ROCr 6.3 have. */
#define ROCR_CORE_ENTRIES 125
#define ROCR_AMD_ENTRIES 71
#define ROCR_IMAGE_ENTRIES 13

#define ROCR_COPY_PARAMETERS                                                             \
	void *dst, uint64_t dst_agent, const void *src, uint64_t src_agent, size_t size, \
		uint32_t count, const uint64_t *dependencies, uint64_t completion

/* Table, index, return type, name without "hsa_", parameters. */
/* clang-format off */
#define ROCR_CALLS(X) \
	X(core, 5, enum rocr_status, iterate_agents, enum rocr_status (*)(uint64_t, void *), void *) \
	X(core, 6, enum rocr_status, agent_get_info, uint64_t, uint32_t, void *) \
	X(core, 7, enum rocr_status, queue_create, uint64_t, uint32_t, uint32_t, void *, void *, \
	  uint32_t, uint32_t, struct rocr_queue **) \
	X(core, 9, enum rocr_status, queue_destroy, struct rocr_queue *) \
	X(core, 11, uint64_t, queue_load_read_index_scacquire, const struct rocr_queue *) \
	X(core, 13, uint64_t, queue_load_write_index_scacquire, const struct rocr_queue *) \
	X(core, 15, void, queue_store_write_index_relaxed, const struct rocr_queue *, uint64_t) \
	X(core, 16, void, queue_store_write_index_screlease, const struct rocr_queue *, uint64_t) \
	X(core, 17, uint64_t, queue_cas_write_index_scacq_screl, const struct rocr_queue *, \
	  uint64_t, uint64_t) \
	X(core, 18, uint64_t, queue_cas_write_index_scacquire, const struct rocr_queue *, \
	  uint64_t, uint64_t) \
	X(core, 19, uint64_t, queue_cas_write_index_relaxed, const struct rocr_queue *, \
	  uint64_t, uint64_t) \
	X(core, 20, uint64_t, queue_cas_write_index_screlease, const struct rocr_queue *, \
	  uint64_t, uint64_t) \
	X(core, 21, uint64_t, queue_add_write_index_scacq_screl, const struct rocr_queue *, uint64_t) \
	X(core, 22, uint64_t, queue_add_write_index_scacquire, const struct rocr_queue *, uint64_t) \
	X(core, 23, uint64_t, queue_add_write_index_relaxed, const struct rocr_queue *, uint64_t) \
	X(core, 24, uint64_t, queue_add_write_index_screlease, const struct rocr_queue *, uint64_t) \
	X(core, 33, enum rocr_status, memory_allocate, uint64_t, size_t, void **) \
	X(core, 34, enum rocr_status, memory_free, void *) \
	X(core, 35, enum rocr_status, memory_copy, void *, const void *, size_t) \
	X(core, 37, enum rocr_status, signal_create, int64_t, uint32_t, const uint64_t *, uint64_t *) \
	X(core, 38, enum rocr_status, signal_destroy, uint64_t) \
	X(core, 40, int64_t, signal_load_scacquire, uint64_t) \
	X(core, 41, void, signal_store_relaxed, uint64_t, int64_t) \
	X(core, 42, void, signal_store_screlease, uint64_t, int64_t) \
	X(core, 43, int64_t, signal_wait_relaxed, uint64_t, uint32_t, int64_t, uint64_t, uint32_t) \
	X(core, 44, int64_t, signal_wait_scacquire, uint64_t, uint32_t, int64_t, uint64_t, uint32_t) \
	X(core, 102, void, signal_silent_store_relaxed, uint64_t, int64_t) \
	X(core, 103, void, signal_silent_store_screlease, uint64_t, int64_t) \
	X(core, 120, enum rocr_status, executable_load_agent_code_object, uint64_t, uint64_t, \
	  uint64_t, const char *, uint64_t *) \
	X(amd, 11, enum rocr_status, amd_memory_pool_get_info, uint64_t, uint32_t, void *) \
	X(amd, 12, enum rocr_status, amd_agent_iterate_memory_pools, uint64_t, \
	  enum rocr_status (*)(uint64_t, void *), void *) \
	X(amd, 13, enum rocr_status, amd_memory_pool_allocate, uint64_t, size_t, uint32_t, void **) \
	X(amd, 14, enum rocr_status, amd_memory_pool_free, void *) \
	X(amd, 15, enum rocr_status, amd_memory_async_copy, ROCR_COPY_PARAMETERS) \
	X(amd, 16, enum rocr_status, amd_memory_async_copy_on_engine, ROCR_COPY_PARAMETERS, \
	  uint32_t, bool) \
	X(amd, 18, enum rocr_status, amd_agent_memory_pool_get_info, uint64_t, uint64_t, uint32_t, \
	  void *) \
	X(amd, 19, enum rocr_status, amd_agents_allow_access, uint32_t, const uint64_t *, \
	  const uint32_t *, const void *) \
	X(amd, 24, enum rocr_status, amd_memory_fill, void *, uint32_t, size_t) \
	X(amd, 28, enum rocr_status, amd_pointer_info, const void *, struct rocr_pointer *, \
	  void *(*)(size_t), uint32_t *, uint64_t **) \
	X(amd, 29, enum rocr_status, amd_pointer_info_set_userdata, const void *, void *) \
	X(amd, 30, enum rocr_status, amd_ipc_memory_create, void *, size_t, void *) \
	X(amd, 31, enum rocr_status, amd_ipc_memory_attach, const void *, size_t, uint32_t, \
	  const uint64_t *, void **) \
	X(amd, 32, enum rocr_status, amd_ipc_memory_detach, void *) \
	X(amd, 40, enum rocr_status, amd_memory_async_copy_rect, const void *, const void *, \
	  const void *, const void *, const void *, uint64_t, uint32_t, uint32_t, const uint64_t *, \
	  uint64_t) \
	X(amd, 53, enum rocr_status, amd_portable_export_dmabuf, const void *, size_t, int *, \
	  uint64_t *) \
	X(amd, 55, enum rocr_status, amd_vmem_address_reserve, void **, size_t, uint64_t, uint64_t) \
	X(amd, 56, enum rocr_status, amd_vmem_address_free, void *, size_t) \
	X(amd, 57, enum rocr_status, amd_vmem_handle_create, uint64_t, size_t, uint32_t, uint64_t, \
	  uint64_t *) \
	X(amd, 58, enum rocr_status, amd_vmem_handle_release, uint64_t) \
	X(amd, 59, enum rocr_status, amd_vmem_map, void *, size_t, size_t, uint64_t, uint64_t) \
	X(amd, 60, enum rocr_status, amd_vmem_unmap, void *, size_t) \
	X(amd, 61, enum rocr_status, amd_vmem_set_access, void *, size_t, const struct rocr_access *, \
	  size_t) \
	X(amd, 62, enum rocr_status, amd_vmem_get_access, void *, uint32_t *, uint64_t) \
	X(amd, 63, enum rocr_status, amd_vmem_export_shareable_handle, int *, uint64_t, uint64_t) \
	X(amd, 64, enum rocr_status, amd_vmem_import_shareable_handle, int, uint64_t *) \
	X(amd, 65, enum rocr_status, amd_vmem_retain_alloc_handle, uint64_t *, void *) \
	X(amd, 66, enum rocr_status, amd_vmem_get_alloc_properties_from_handle, uint64_t, uint64_t *, \
	  uint32_t *) \
	X(amd, 68, enum rocr_status, amd_queue_get_info, const struct rocr_queue *, uint32_t, void *) \
	X(amd, 69, enum rocr_status, amd_vmem_address_reserve_align, void **, size_t, uint64_t, \
	  uint64_t, uint64_t)
/* clang-format on */

/* The entries of the image table that copy or clear on the GPU: import, export, copy and clear. */
#define ROCR_FIRST_IMAGE_TRANSFER 3
#define ROCR_IMAGE_TRANSFERS 4

/* The entry of the table of events that ROCr calls before it allocates scratch memory. */
#define ROCR_BEFORE_SCRATCH 0

#define ROCR_MEMBER(table, index, type, name, ...) type (*name)(__VA_ARGS__);

struct rocr_calls {
	ROCR_CALLS(ROCR_MEMBER)
};

#endif
