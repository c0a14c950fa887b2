// SPDX-License-Identifier: MIT
/*
 * Blocks that other processes and network cards map, which ROCr refuses for memory that is not its
 * own. An IPC handle names the exporter's courier, which hands out the block's dma-buf. ROCr has no
 * call that ends an export, so it lasts until the block is freed.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/list.h"
#include "preload/courier.h"
#include "preload/hsa/front.h"

#define MAGIC "berthipc"

/* It has the size of ROCr's handle. */
struct rocm_ticket {
	char magic[8];
	uint64_t courier, key;
	uint32_t gpu_id, reserved;
};

struct rocm_export {
	struct list link;
	void *base;
	uint64_t key;
	struct berth_share share;
};

/* It guards the three below. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DEFINE_LIST(exports);
static uint64_t last_key, own_courier;

static struct rocm_export *find_export(const void *base)
{
	struct rocm_export *export;

	list_for_each_entry(export, &exports, link)
		if (export->base == base)
			return export;
	return NULL;
}

static int add_export(const struct rocm_block *block, struct rocm_export **result)
{
	struct rocm_export *export = malloc(sizeof(*export));
	int ret;

	if (!export)
		return -ENOMEM;
	*export = (struct rocm_export){ .base = block->base,
					.key = ++last_key,
					.share.sz = sizeof(export->share) };
	ret = berth_export(block->base, &export->share);
	if (ret) {
		gate_say("cannot export device memory: %s", berth_last_error());
		free(export);
		return ret;
	}
	list_add(&export->link, &exports);
	gate_count_fixed(block->gpu->device, GATE_FIXED_EXPORTED, export->share.buffer_size);
	*result = export;
	return 0;
}

/* Inside the gate: copies the block's export to @copy. Its descriptor stays the record's. */
static enum rocr_status export_block(const struct rocm_block *block, struct rocm_export *copy)
{
	struct rocm_export *export;
	int ret = 0;

	if (block->kind != BLOCK_DEDICATED) {
		gate_say("cannot export the block at %p: it has no buffer of its own; allocate "
			 "more than 1 MiB",
			 (void *)block->base);
		return ROCR_INVALID_ARGUMENT;
	}
	pthread_mutex_lock(&lock);
	export = find_export(block->base);
	if (!export)
		ret = gate_admit_fixed(block->gpu->device, block->size, "an export") ?:
			      add_export(block, &export);
	if (!ret)
		*copy = *export;
	pthread_mutex_unlock(&lock);
	return status_of(ret);
}

bool ipc_forget(const struct rocm_block *block)
{
	struct rocm_export *export;

	pthread_mutex_lock(&lock);
	export = find_export(block->base);
	if (export)
		list_del(&export->link);
	pthread_mutex_unlock(&lock);
	if (!export)
		return false;
	gate_count_fixed(block->gpu->device, GATE_FIXED_EXPORTED,
			 -(int64_t) export->share.buffer_size);
	close(export->share.fd);
	berth_unexport(block->base);
	free(export);
	return true;
}

static int serve_export(uint64_t key, uint64_t offset, uint64_t *size)
{
	const struct rocm_export *export;
	int fd = -1;

	pthread_mutex_lock(&lock);
	list_for_each_entry(export, &exports, link) {
		if (export->key == key && !offset) {
			*size = export->share.buffer_size;
			fd = fcntl(export->share.fd, F_DUPFD_CLOEXEC, 0);
		}
	}
	pthread_mutex_unlock(&lock);
	return fd;
}

static enum rocr_status ipc_create(void *ptr, size_t size, void *handle)
{
	struct rocm_ticket ticket = { 0 };
	struct rocm_export export = { 0 };
	struct rocm_block block;
	enum rocr_status status;

	if (!block_find_ours(ptr, &block))
		return rocr.amd_ipc_memory_create(ptr, size, handle);
	if (!handle || ptr != block.base || !size || size > block.size)
		return ROCR_INVALID_ARGUMENT;
	status = GATED(export_block(&block, &export));
	if (status)
		return status;
	pthread_mutex_lock(&lock);
	if (!own_courier && courier_start(serve_export, &own_courier))
		status = ROCR_ERROR;
	ticket.courier = own_courier;
	pthread_mutex_unlock(&lock);
	memcpy(ticket.magic, MAGIC, sizeof(ticket.magic));
	ticket.key = export.key;
	ticket.gpu_id = block.gpu->gpu_id;
	memcpy(handle, &ticket, sizeof(ticket));
	return status;
}

static enum rocr_status export_dmabuf(const void *ptr, size_t size, int *fd, uint64_t *offset)
{
	struct rocm_export export = { 0 };
	struct rocm_block block;
	enum rocr_status status;

	if (!block_find_ours(ptr, &block))
		return rocr.amd_portable_export_dmabuf(ptr, size, fd, offset);
	if (!fd || !offset || !size || size > (size_t)(block.base + block.size - (const char *)ptr))
		return ROCR_INVALID_ARGUMENT;
	status = GATED(export_block(&block, &export));
	if (status)
		return status;
	*offset = (const char *)ptr - block.base;
	*fd = fcntl(export.share.fd, F_DUPFD_CLOEXEC, 0);
	return *fd < 0 ? ROCR_OUT_OF_RESOURCES : ROCR_SUCCESS;
}

/* The exporter's GPU if this process has it, and else the first that is to have access. */
static struct rocm_gpu *find_owner(uint32_t gpu_id, uint64_t gpus)
{
	struct rocm_gpu *gpu;

	for (unsigned int i = 0; (gpu = gpu_at(i)); i++)
		if (gpu->gpu_id == gpu_id)
			return gpu;
	return gpu_at(gpus ? __builtin_ctzll(gpus) : 0);
}

static int fetch(const struct rocm_ticket *ticket, struct berth_share *share)
{
	int connection = courier_ask(ticket->courier, ticket->key);

	if (connection < 0)
		return -EINVAL;
	share->fd = courier_receive(connection, &share->buffer_size);
	close(connection);
	return share->fd < 0 ? -EINVAL : 0;
}

static int import_block(struct rocm_block *block, const struct berth_share *share)
{
	int nodes[GATE_DEVICES_MAX + 1];
	size_t count = nodes_of_gpus(block->peers, nodes);
	int ret = berth_import(share, nodes[0], (void **)&block->base);

	if (ret)
		return ret;
	if (block->gpu->large_bar)
		nodes[count++] = BERTH_CPU(0);
	ret = berth_vm_set_access(block->base, block->size, nodes, count, BERTH_ACCESS_READ_WRITE);
	ret = ret ?: block_add(block);
	if (ret)
		berth_unimport(block->base);
	return ret;
}

/* The memory is the exporter's, which counts it, so an import needs no turn. */
static enum rocr_status ipc_attach(const void *handle, size_t size, uint32_t count,
				   const uint64_t *agents, void **ptr)
{
	struct rocm_block block = { .size = size, .kind = BLOCK_IMPORTED };
	BERTH_OPTS(berth_share, share, .size = size);
	struct rocm_ticket ticket;
	int ret;

	if (!handle || memcmp(handle, MAGIC, sizeof(ticket.magic)))
		return rocr.amd_ipc_memory_attach(handle, size, count, agents, ptr);
	if (!ptr || (count && !agents) || gpus_among(agents, count, &block.peers))
		return ROCR_INVALID_ARGUMENT;
	memcpy(&ticket, handle, sizeof(ticket));
	block.gpu = find_owner(ticket.gpu_id, block.peers);
	block.peers = block.peers ?: gpu_bit(block.gpu);
	ret = fetch(&ticket, &share);
	if (ret)
		return status_of(ret);
	ret = import_block(&block, &share);
	close(share.fd);
	if (!ret)
		*ptr = block.base;
	return status_of(ret);
}

static enum rocr_status ipc_detach(void *ptr)
{
	struct rocm_block block;

	if (!block_find_ours(ptr, &block))
		return rocr.amd_ipc_memory_detach(ptr);
	if (block.kind != BLOCK_IMPORTED || !block_remove(ptr, &block))
		return ROCR_INVALID_ARGUMENT;
	return status_of(berth_unimport(ptr));
}

void hook_ipc(struct rocr_calls *hooks)
{
	hooks->amd_ipc_memory_create = ipc_create;
	hooks->amd_ipc_memory_attach = ipc_attach;
	hooks->amd_ipc_memory_detach = ipc_detach;
	hooks->amd_portable_export_dmabuf = export_dmabuf;
}
