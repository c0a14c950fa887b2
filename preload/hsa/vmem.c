// SPDX-License-Identifier: MIT
/*
 * ROCr's virtual memory calls.
 *
 * The memory behind a handle is a dedicated block of the pool, which the library saves and restores.
 * The program never sees that block. It maps a view, which is an import of the block's dma-buf.
 * Views and their mappings are withdrawn before an eviction, and made anew before the gate opens.
 * To export a handle the front keeps the view and frees the block, so only that memory stays awake.
 */
#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/list.h"
#include "preload/hsa/front.h"

#define CPU_SLOT GATE_DEVICES_MAX

/*
 * HIP files a handle among its pointers, as if it were the start of that much memory. So handles are
 * that far apart, and lie beyond the addresses that a process can have.
 */
#define FIRST_HANDLE (1ULL << 62)

struct rocm_buffer {
	uint64_t handle;
	struct list link;
	struct rocm_gpu *gpu;
	uint64_t pool; /* ROCr's, as the program named it */
	uint32_t type;
	size_t size;
	void *block;		   /* NULL if it cannot sleep */
	struct berth_buffer *view; /* NULL while it is withdrawn */
	enum gate_fixed why; /* it cannot sleep; NR_GATE_FIXED if it can, or is not counted here */
	unsigned int references; /* of the program, to the handle */
	struct list mappings;
};

struct rocm_mapping {
	struct list link;
	struct rocm_buffer *buffer;
	char *addr;
	size_t size, offset;
	bool present;
	enum berth_access access[CPU_SLOT + 1]; /* of each GPU by its index, and of the CPU */
};

/* It guards all buffers and mappings. It is never held across a wait for the gate or for room. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DEFINE_LIST(buffers);
static void *handles; /* a tsearch() tree of the same */
static uint64_t next_handle = FIRST_HANDLE;

static enum rocr_status unlock_with(int ret)
{
	pthread_mutex_unlock(&lock);
	return status_of(ret);
}

/* Yields the status of @call, which returns an errno and is made under the lock. */
#define LOCKED(call) (pthread_mutex_lock(&lock), unlock_with(call))

static int compare_handles(const void *left, const void *right)
{
	const struct rocm_buffer *a = left, *b = right;

	return (a->handle > b->handle) - (a->handle < b->handle);
}

static struct rocm_buffer *buffer_of(uint64_t handle)
{
	struct rocm_buffer key = { handle }, **found = tfind(&key, &handles, compare_handles);

	return found && (*found)->references ? *found : NULL;
}

static struct rocm_mapping *mapping_at(const void *addr)
{
	struct rocm_block block;

	return block_find(addr, &block) ? block.mapping : NULL;
}

static void count_fixed(const struct rocm_buffer *buffer, int sign)
{
	if (buffer->why != NR_GATE_FIXED)
		gate_count_fixed(buffer->gpu->device, buffer->why, sign * (int64_t)buffer->size);
}

static void free_memory(const struct rocm_buffer *buffer)
{
	berth_buffer_release(buffer->view);
	berth_free_dedicated(buffer->block);
}

/* Takes over the memory in @fields, also on failure. */
static int add_buffer(const struct rocm_buffer *fields, uint64_t *handle)
{
	struct rocm_buffer *buffer = malloc(sizeof(*buffer));

	if (buffer) {
		*buffer = *fields;
		buffer->handle = next_handle;
	}
	if (!buffer || !tsearch(buffer, &handles, compare_handles)) {
		free_memory(fields);
		free(buffer);
		return -ENOMEM;
	}
	next_handle += buffer->size;
	buffer->references = 1;
	list_init(&buffer->mappings);
	list_add_tail(&buffer->link, &buffers);
	count_fixed(buffer, 1);
	*handle = buffer->handle;
	return 0;
}

static void release_if_unused(struct rocm_buffer *buffer)
{
	if (buffer->references || !list_empty(&buffer->mappings))
		return;
	count_fixed(buffer, -1);
	free_memory(buffer);
	tdelete(buffer, &handles, compare_handles);
	list_del(&buffer->link);
	free(buffer);
}

/* The pool is pinned. The block counts as exported only for a moment, so the pool can still sleep. */
static int make_view(struct rocm_buffer *buffer)
{
	BERTH_OPTS(berth_share, share);
	int ret = buffer->view ? 0 : berth_export(buffer->block, &share);

	if (ret || buffer->view)
		return ret;
	ret = berth_buffer_import(gpu_node(buffer->gpu), share.fd, share.buffer_size,
				  &buffer->view);
	close(share.fd);
	berth_unexport(buffer->block);
	return ret;
}

static int set_slot(struct rocm_mapping *mapping, size_t slot, enum berth_access access)
{
	int node = slot == CPU_SLOT ? BERTH_CPU(0) : gpu_node(gpu_at(slot));
	int ret = berth_vm_set_access(mapping->addr, mapping->size, &node, 1, access);

	if (!ret)
		mapping->access[slot] = access;
	return ret;
}

static int make_present(struct rocm_mapping *mapping)
{
	int ret = make_view(mapping->buffer) ?:
			  berth_vm_map(mapping->addr, mapping->size, mapping->buffer->view,
				       mapping->offset);

	if (ret)
		return ret;
	for (size_t slot = 0; slot <= CPU_SLOT && !ret; slot++)
		if (mapping->access[slot])
			ret = set_slot(mapping, slot, mapping->access[slot]);
	if (ret)
		berth_vm_unmap(mapping->addr, mapping->size);
	mapping->present = !ret;
	return ret;
}

static int make_absent(struct rocm_mapping *mapping)
{
	int ret = mapping->present ? berth_vm_unmap(mapping->addr, mapping->size) : 0;

	mapping->present = ret;
	return ret;
}

/* A view that stayed would keep the old pages, and writes to those would be lost. */
static int withdraw(struct rocm_buffer *buffer)
{
	struct rocm_mapping *mapping;
	int ret = 0;

	list_for_each_entry(mapping, &buffer->mappings, link)
		ret = ret ?: make_absent(mapping);
	ret = ret ?: berth_buffer_release(buffer->view);
	if (!ret)
		buffer->view = NULL;
	return ret;
}

int mappings_withdraw(struct gate_device *device)
{
	struct rocm_buffer *buffer;
	int ret = 0;

	pthread_mutex_lock(&lock);
	list_for_each_entry(buffer, &buffers, link)
		if (!ret && buffer->block && buffer->gpu->device == device)
			ret = withdraw(buffer);
	pthread_mutex_unlock(&lock);
	return ret;
}

int mappings_put_back(void)
{
	struct rocm_mapping *mapping;
	struct rocm_buffer *buffer;
	int ret = 0;

	pthread_mutex_lock(&lock);
	list_for_each_entry(buffer, &buffers, link)
		list_for_each_entry(mapping, &buffer->mappings, link)
			if (!ret && !mapping->present)
				ret = make_present(mapping);
	pthread_mutex_unlock(&lock);
	if (ret)
		gate_say("cannot wake: %s", berth_last_error());
	return ret;
}

/* With flags, a later ROCr reserves addresses for managed memory, and never maps a handle there. */
static enum rocr_status reserve_aligned(void **addr, size_t size, uint64_t hint, uint64_t align,
					uint64_t flags)
{
	if (flags)
		return rocr.amd_vmem_address_reserve_align(addr, size, hint, align, flags);
	return status_of(berth_vm_reserve(gpu_node(gpu_at(0)), size, align, (void *)hint, addr));
}

static enum rocr_status reserve(void **addr, size_t size, uint64_t hint, uint64_t flags)
{
	return reserve_aligned(addr, size, hint, 0, flags);
}

static enum rocr_status address_free(void *addr, size_t size)
{
	int ret = berth_vm_free(addr, size);

	if (ret == -EINVAL)
		return rocr.amd_vmem_address_free(addr, size);
	return ret == -EBUSY ? ROCR_RESOURCE_FREE : status_of(ret);
}

static int create_view(struct rocm_buffer *buffer, enum berth_memory memory)
{
	BERTH_OPTS(berth_buffer_opts, opts, .node = gpu_node(buffer->gpu), .memory = memory,
		   .flags = BERTH_POOL_EXPORTABLE | BERTH_POOL_EXECUTABLE);
	uint32_t flags = 0;

	rocr.amd_memory_pool_get_info(buffer->pool, ROCR_POOL_GLOBAL_FLAGS, &flags);
	if (flags & ROCR_COARSE_GRAINED)
		opts.grain = BERTH_GRAIN_COARSE;
	else
		opts.grain = flags & ROCR_EXTENDED_FINE_GRAINED ? BERTH_GRAIN_EXTENDED_FINE :
								  BERTH_GRAIN_FINE;
	return berth_buffer_create(&opts, buffer->size, &buffer->view);
}

static int attempt_create(void *data)
{
	struct rocm_buffer *buffer = data;
	int ret = buffer->why == NR_GATE_FIXED ?
			  dedicated_alloc(buffer->gpu, buffer->size, &buffer->block) :
			  create_view(buffer, BERTH_MEMORY_DEVICE);

	if (ret == -ENOMEM)
		spares_drop();
	return ret;
}

/* A block takes 2 MiB at least, so a handle far smaller than that stays awake instead. */
static enum rocr_status create_on_device(struct rocm_buffer *fields, uint64_t *handle)
{
	struct gate_device *device = fields->gpu->device;
	int ret = 0;

	if (fields->pool != fields->gpu->coarse_pool || fields->size < MiB) {
		fields->why = GATE_FIXED_OTHER;
		ret = gate_admit_fixed(device, fields->size, "a small or fine-grained handle");
	}
	ret = ret ?: gate_alloc(device, fields->size, attempt_create, fields);
	return ret ? status_of(ret) : LOCKED(add_buffer(fields, handle));
}

static enum rocr_status handle_create(uint64_t pool, size_t size, uint32_t type,
				      uint64_t flags __maybe_unused, uint64_t *handle)
{
	struct rocm_buffer fields = { .gpu = gpu_of_pool(pool),
				      .pool = pool,
				      .type = type,
				      .size = size,
				      .why = NR_GATE_FIXED };

	if (!handle || !size || size % getpagesize())
		return ROCR_INVALID_ARGUMENT;
	if (fields.gpu)
		return size > gpu_device(fields.gpu)->total ?
			       ROCR_OUT_OF_RESOURCES :
			       GATED(create_on_device(&fields, handle));
	fields.gpu = gpu_at(0);
	return status_of(create_view(&fields, BERTH_MEMORY_HOST)) ?:
		       LOCKED(add_buffer(&fields, handle));
}

static int put_handle(struct rocm_buffer *buffer)
{
	if (!buffer)
		return -EINVAL;
	buffer->references--;
	release_if_unused(buffer);
	return 0;
}

static enum rocr_status handle_release(uint64_t handle)
{
	return gate_forked ? ROCR_SUCCESS : LOCKED(put_handle(buffer_of(handle)));
}

static int add_mapping(struct rocm_buffer *buffer, void *addr, size_t size, size_t offset)
{
	struct rocm_block block = { .base = addr, .size = size, .kind = BLOCK_MAPPED };
	struct rocm_mapping *mapping;
	int ret;

	if (!buffer || offset > buffer->size || size > buffer->size - offset)
		return -EINVAL;
	mapping = malloc(sizeof(*mapping));
	if (!mapping)
		return -ENOMEM;
	*mapping = (struct rocm_mapping){
		.buffer = buffer, .addr = addr, .size = size, .offset = offset
	};
	block.gpu = buffer->gpu;
	block.mapping = mapping;
	ret = make_present(mapping) ?: block_add(&block);
	if (ret) {
		make_absent(mapping);
		free(mapping);
		return ret;
	}
	list_add_tail(&mapping->link, &buffer->mappings);
	return 0;
}

static enum rocr_status map(void *addr, size_t size, size_t offset, uint64_t handle,
			    uint64_t flags __maybe_unused)
{
	return GATED(LOCKED(add_mapping(buffer_of(handle), addr, size, offset)));
}

/* Whether the bytes are whole mappings, with no gap between. */
static bool are_mappings(char *addr, size_t size)
{
	const struct rocm_mapping *mapping;
	size_t done = 0;

	while (done < size && (mapping = mapping_at(addr + done)) && mapping->addr == addr + done)
		done += mapping->size;
	return size && done == size;
}

static int remove_mappings(char *addr, size_t size)
{
	struct rocm_block block;

	if (!are_mappings(addr, size))
		return -EINVAL;
	for (size_t done = 0; done < size; done += block.size) {
		struct rocm_mapping *mapping = mapping_at(addr + done);
		int ret = make_absent(mapping);

		if (ret)
			return ret;
		block_remove(mapping->addr, &block);
		list_del(&mapping->link);
		release_if_unused(mapping->buffer);
		free(mapping);
	}
	return 0;
}

static enum rocr_status unmap(void *addr, size_t size)
{
	return gate_forked ? ROCR_SUCCESS : LOCKED(remove_mappings(addr, size));
}

/* -1 if @agent is neither a GPU nor a CPU. */
static int slot_of(uint64_t agent)
{
	uint64_t bit;

	if (gpus_among(&agent, 1, &bit))
		return -1;
	return bit ? __builtin_ctzll(bit) : CPU_SLOT;
}

static int grant(char *addr, size_t size, const struct rocr_access *wanted)
{
	enum berth_access access = BERTH_ACCESS_READ_WRITE;
	int slot = slot_of(wanted->agent), ret = 0;
	struct rocm_mapping *mapping;

	if (slot < 0 || !are_mappings(addr, size))
		return -EINVAL;
	if (wanted->permissions <= ROCR_PERMISSION_READ)
		access = wanted->permissions ? BERTH_ACCESS_READ : BERTH_ACCESS_NONE;
	for (size_t done = 0; done < size && !ret; done += mapping->size) {
		mapping = mapping_at(addr + done);
		ret = set_slot(mapping, slot, access);
	}
	return ret;
}

static enum rocr_status set_access(void *addr, size_t size, const struct rocr_access *wanted,
				   size_t count)
{
	enum rocr_status status = wanted && count ? ROCR_SUCCESS : ROCR_INVALID_ARGUMENT;

	for (size_t i = 0; i < count && !status; i++)
		status = GATED(LOCKED(grant(addr, size, &wanted[i])));
	return status;
}

static int open_run(char *addr, uint64_t gpus)
{
	struct rocm_mapping *mapping;
	int ret = 0;

	for (; !ret && (mapping = mapping_at(addr)); addr = mapping->addr + mapping->size)
		for (uint64_t bits = gpus; bits && !ret; bits &= bits - 1)
			ret = set_slot(mapping, __builtin_ctzll(bits), BERTH_ACCESS_READ_WRITE);
	return ret;
}

enum rocr_status mappings_open_to(const struct rocm_block *first, uint64_t gpus)
{
	return LOCKED(open_run(first->base, gpus));
}

static int read_access(const struct rocm_mapping *mapping, int slot, uint32_t *permissions)
{
	if (!mapping || slot < 0 || !permissions)
		return -EINVAL;
	if (mapping->access[slot] == BERTH_ACCESS_READ_WRITE)
		*permissions = ROCR_PERMISSION_READ_WRITE;
	else
		*permissions = mapping->access[slot] ? ROCR_PERMISSION_READ : 0;
	return 0;
}

static enum rocr_status get_access(void *addr, uint32_t *permissions, uint64_t agent)
{
	return LOCKED(read_access(mapping_at(addr), slot_of(agent), permissions));
}

static int export_buffer(struct rocm_buffer *buffer, int *fd)
{
	int ret;

	if (!buffer || !fd)
		return -EINVAL;
	if (buffer->block) {
		ret = gate_admit_fixed(buffer->gpu->device, buffer->size, "an export") ?:
			      make_view(buffer);
		if (ret)
			return ret;
		berth_free_dedicated(buffer->block);
		buffer->block = NULL;
		buffer->why = GATE_FIXED_EXPORTED;
		count_fixed(buffer, 1);
	}
	return berth_buffer_export(buffer->view, fd);
}

static enum rocr_status export_handle(int *fd, uint64_t handle, uint64_t flags __maybe_unused)
{
	return GATED(LOCKED(export_buffer(buffer_of(handle), fd)));
}

/* The exporter counts the memory. The library finds the GPU that has it. */
static enum rocr_status import_handle(int fd, uint64_t *handle)
{
	struct rocm_buffer fields = { .gpu = gpu_at(0), .why = NR_GATE_FIXED };
	off_t size = lseek(fd, 0, SEEK_END);

	if (!handle || size <= 0)
		return ROCR_INVALID_ARGUMENT;
	fields.pool = fields.gpu->coarse_pool;
	fields.size = size;
	return status_of(berth_buffer_import(gpu_node(fields.gpu), fd, size, &fields.view)) ?:
		       LOCKED(add_buffer(&fields, handle));
}

static int get_handle(const struct rocm_mapping *mapping, uint64_t *handle)
{
	if (!mapping || !handle)
		return -EINVAL;
	mapping->buffer->references++;
	*handle = mapping->buffer->handle;
	return 0;
}

static enum rocr_status retain_handle(uint64_t *handle, void *addr)
{
	return LOCKED(get_handle(mapping_at(addr), handle));
}

static int describe(const struct rocm_buffer *buffer, uint64_t *pool, uint32_t *type)
{
	if (!buffer || !pool || !type)
		return -EINVAL;
	*pool = buffer->pool;
	*type = buffer->type;
	return 0;
}

static enum rocr_status get_properties(uint64_t handle, uint64_t *pool, uint32_t *type)
{
	return LOCKED(describe(buffer_of(handle), pool, type));
}

void hook_vmem(struct rocr_calls *hooks)
{
	hooks->amd_vmem_address_reserve = reserve;
	hooks->amd_vmem_address_reserve_align = reserve_aligned;
	hooks->amd_vmem_address_free = address_free;
	hooks->amd_vmem_handle_create = handle_create;
	hooks->amd_vmem_handle_release = handle_release;
	hooks->amd_vmem_map = map;
	hooks->amd_vmem_unmap = unmap;
	hooks->amd_vmem_set_access = set_access;
	hooks->amd_vmem_get_access = get_access;
	hooks->amd_vmem_export_shareable_handle = export_handle;
	hooks->amd_vmem_import_shareable_handle = import_handle;
	hooks->amd_vmem_retain_alloc_handle = retain_handle;
	hooks->amd_vmem_get_alloc_properties_from_handle = get_properties;
}
