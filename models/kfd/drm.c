// SPDX-License-Identifier: MIT
/* The render nodes: what libdrm_amdgpu needs to start, PRIME, and GEM_VA. */
#include "models/kfd/driver.h"

#define VA_BOTTOM (64 * KiB)
#define VA_HOLE_START 0x0000800000000000
#define VA_HOLE_END 0xffff800000000000
#define VA_TOP ((1ULL << 48) - 4 * MiB - 64 * KiB)
#define VA_NOALLOC (1 << 9)
#define VA_FLAGS                                                                       \
	(AMDGPU_VM_DELAY_UPDATE | AMDGPU_VM_PAGE_READABLE | AMDGPU_VM_PAGE_WRITEABLE | \
	 AMDGPU_VM_PAGE_EXECUTABLE | AMDGPU_VM_MTYPE_MASK | VA_NOALLOC)

/* drm_copy_field */
static int copy_field(char *to, __kernel_size_t *room, const char *text)
{
	size_t size = min_size(*room, strlen(text));

	*room = strlen(text);
	return to ? model_copy(to, text, size) : 0;
}

static int drm_version(struct file *file, void *data)
{
	struct drm_version *args = data;

	(void)file;
	args->version_major = 3;
	args->version_minor = since(SINCE_LINUX_6_12) ? 61 : 49;
	args->version_patchlevel = 0;
	if (copy_field(args->name, &args->name_len, "amdgpu") ||
	    copy_field(args->date, &args->date_len, "20150101"))
		return -EFAULT;
	return copy_field(args->desc, &args->desc_len, "AMD GPU");
}

static uint32_t family_of(uint32_t gfx)
{
	static const uint32_t families[] = { 141 /* AI */, 143 /* NV */, 145, 152 };

	return families[min_size(max_size(gfx / 10000, 9) - 9, ARRAY_SIZE(families) - 1)];
}

static void describe_device(const struct gpu *gpu, struct drm_amdgpu_info_device *info)
{
	info->device_id = gpu->device_id;
	info->family = family_of(gpu->gfx);
	info->num_shader_engines = 4;
	info->num_shader_arrays_per_engine = 1;
	info->gpu_counter_freq = 100000;
	info->ids_flags = gpu->apu || gpu->carve_out ? AMDGPU_IDS_FLAGS_FUSION : 0;
	info->virtual_address_offset = VA_BOTTOM;
	info->virtual_address_max = VA_HOLE_START;
	info->virtual_address_alignment = GPU_PAGE;
	info->high_va_offset = VA_HOLE_END;
	info->high_va_max = VA_HOLE_END | VA_TOP;
	info->pte_fragment_size = 2 * MiB;
	info->gart_page_size = GPU_PAGE;
}

static int drm_info(struct file *file, void *data)
{
	const struct drm_amdgpu_info *args = data;
	const struct gpu *gpu = &machine.gpus[file->gpu];
	union {
		uint32_t words[128];
		uint64_t number;
		struct drm_amdgpu_info_device device;
		struct drm_amdgpu_memory_info memory;
	} answer = { { 0 } };

	switch (args->query) {
	case AMDGPU_INFO_ACCEL_WORKING:
		answer.words[0] = 1;
		break;
	case AMDGPU_INFO_READ_MMR_REG:
		break;
	case AMDGPU_INFO_DEV_INFO:
		describe_device(gpu, &answer.device);
		break;
	case AMDGPU_INFO_VRAM_USAGE:
		answer.number = model_capacity(file->gpu) - model_available(file->gpu);
		break;
	case AMDGPU_INFO_MEMORY:
		answer.memory.vram.total_heap_size = gpu->vram;
		answer.memory.vram.usable_heap_size = model_capacity(file->gpu);
		answer.memory.vram.heap_usage =
			model_capacity(file->gpu) - model_available(file->gpu);
		break;
	default:
		return refuse(EINVAL, "amdgpu_info_ioctl", "a query that the model lacks");
	}
	return model_copy((void *)args->return_pointer, &answer,
			  min_size(args->return_size, sizeof(answer)));
}

/* A file has one handle for a dma-buf, however often it is imported. */
static size_t handle_of(const struct file *file, const struct model_buffer *buffer)
{
	for (size_t id = 1; id < file->handles.room; id++) {
		const struct object *object = table_get(&file->handles, id);

		if (object && object->buffer == buffer)
			return id;
	}
	return 0;
}

static int drm_import(struct file *file, void *data)
{
	struct drm_prime_handle *args = data;
	struct model_buffer *buffer;
	struct object *object;
	int id = model_buffer_import(args->fd, &buffer);

	if (id)
		return refuse(-id, "dma_buf_get", "not a dma-buf");
	args->handle = handle_of(file, buffer);
	if (args->handle) {
		model_buffer_put(buffer);
		return 0;
	}
	object = object_import(file, buffer, 0);
	id = object ? table_add(&file->handles, object, 1) : -ENOMEM;
	if (id < 0 && object)
		object_destroy(file, object);
	if (id < 0)
		return id;
	/* amdgpu_gem_object_open, then amdgpu_dma_buf_pin without CONFIG_DMABUF_MOVE_NOTIFY. */
	if (file->acquired && object->foreign && buffer->tag[TAG_FLAGS] & ALLOC(VRAM) &&
	    !machine.gpus[buffer->tag[TAG_GPU]].apu)
		process->hazards.foreign_vram_imports++;
	file->handle_count++;
	args->handle = id;
	return 0;
}

static int drm_export(struct file *file, void *data)
{
	struct drm_prime_handle *args = data;
	const struct object *object = table_get(&file->handles, args->handle);

	if (args->flags & ~(O_CLOEXEC | O_RDWR))
		return refuse(EINVAL, "drm_prime_handle_to_fd_ioctl", "unknown flags");
	if (!object)
		return refuse(ENOENT, "drm_gem_prime_handle_to_fd", "no such handle");
	args->fd = buffer_export(object->buffer, args->flags);
	return args->fd < 0 ? args->fd : 0;
}

static void gem_unmap(struct file *file, struct mapping *mapping)
{
	tlb_keep(file, mapping);
	vm_unmap(file, mapping);
}

static int gem_map(struct file *file, const struct mapping *mapping)
{
	int err = vm_map(file, mapping);

	if (!err)
		tlb_keep(file, &(struct mapping){ .range = mapping->range });
	return err;
}

/* amdgpu_gem_object_close takes the handle's mappings with it. */
static void close_handle(struct file *file, size_t id)
{
	struct object *object = table_get(&file->handles, id);

	for (uint64_t from = 0; object->mappings;) {
		struct mapping *mapping = ranges_find(&file->mappings, from, UINT64_MAX);

		from = mapping->range.end;
		if (mapping->object == object)
			gem_unmap(file, mapping);
	}
	table_remove(&file->handles, id);
	file->handle_count--;
	object_destroy(file, object);
}

void gem_close_all(struct file *file)
{
	for (size_t id = 1; file->handle_count; id++)
		if (table_get(&file->handles, id))
			close_handle(file, id);
}

static int drm_close(struct file *file, void *data)
{
	const struct drm_gem_close *args = data;

	if (!table_get(&file->handles, args->handle))
		return refuse(EINVAL, "drm_gem_handle_delete", "no such handle");
	close_handle(file, args->handle);
	return 0;
}

static int drm_mmap_offset(struct file *file, void *data)
{
	union drm_amdgpu_gem_mmap *args = data;
	const struct object *object = table_get(&file->handles, args->in.handle);

	args->out.addr_ptr = object ? object->buffer->offset : 0;
	return object ? 0 : refuse(ENOENT, "amdgpu_mode_dumb_mmap", "no such handle");
}

static int split_mapping(struct file *file, uint64_t address)
{
	const struct mapping *mapping = ranges_find(&file->mappings, address, address + 1);
	struct object *object;

	if (!mapping || mapping->range.start == address)
		return 0;
	object = mapping->object;
	if (ranges_split(&file->mappings, address))
		return -ENOMEM;
	object_add_mapping(object);
	return 0;
}

/* amdgpu_vm_bo_clear_mappings */
static int clear_mappings(struct file *file, struct range range)
{
	struct mapping *mapping;

	if ((range.start | range.end) % GPU_PAGE || range.end <= range.start)
		return refuse(EINVAL, "amdgpu_vm_verify_parameters", "not whole pages");
	if (split_mapping(file, range.start) || split_mapping(file, range.end))
		return -ENOMEM;
	while ((mapping = ranges_find(&file->mappings, range.start, range.end)))
		gem_unmap(file, mapping);
	return 0;
}

static int check_va(const struct drm_amdgpu_gem_va *args)
{
	static const char rule[] = "amdgpu_gem_va_ioctl";
	uint64_t va = args->va_address;

	if (va < VA_BOTTOM || (va >= VA_HOLE_START && va < VA_HOLE_END) ||
	    va % (1ULL << 48) + args->map_size > VA_TOP)
		return refuse(EINVAL, rule, "a reserved address");
	if (args->flags & ~VA_FLAGS)
		return refuse(EINVAL, rule, "unknown flags, or PRT, which the model lacks");
	if (args->operation < AMDGPU_VA_OP_MAP || args->operation > AMDGPU_VA_OP_REPLACE)
		return refuse(EINVAL, rule, "no such operation");
	return interrupted() ? -EINTR : 0;
}

static int drm_va(struct file *file, void *data)
{
	const struct drm_amdgpu_gem_va *args = data;
	uint64_t va = args->va_address % (1ULL << 48);
	/* Before 1.15 KFD does not restore such mappings after an eviction: take it as come. */
	bool valid = since(SINCE_GEM_VA) || !file->acquired;
	struct mapping *old, mapping = {
		.range = { va, va + args->map_size },
		.base = va - args->offset_in_bo,
		.object = table_get(&file->handles, args->handle),
		.readable = valid && args->flags & AMDGPU_VM_PAGE_READABLE,
		.writable = valid && args->flags & AMDGPU_VM_PAGE_WRITEABLE,
	};
	int err = check_va(args);

	model_log("gem_va gpu=%d op=%u va=%#lx offset=%llu size=%llu flags=%#x", file->gpu,
		  args->operation, va, args->offset_in_bo, args->map_size, args->flags);
	call_costs(args->operation == AMDGPU_VA_OP_UNMAP ? COST_UNMAP : COST_MAP, 0);
	if (err || args->operation == AMDGPU_VA_OP_CLEAR)
		return err ?: clear_mappings(file, mapping.range);
	if (!mapping.object)
		return refuse(ENOENT, "amdgpu_gem_va_ioctl", "no such handle");
	if (args->operation == AMDGPU_VA_OP_REPLACE)
		err = vm_check(&mapping) ?: clear_mappings(file, mapping.range);
	if (args->operation != AMDGPU_VA_OP_UNMAP)
		return err ?: gem_map(file, &mapping);
	old = ranges_find(&file->mappings, va, va + 1);
	if (!old || old->range.start != align_down(va, GPU_PAGE) || old->object != mapping.object)
		return refuse(ENOENT, "amdgpu_vm_bo_unmap", "no mapping of it starts there");
	gem_unmap(file, old);
	return 0;
}

static const struct call {
	const char *name;
	unsigned int command;
	int (*run)(struct file *file, void *data);
	bool counted; /* the others cannot fail in the driver, and libdrm relies on that */
} calls[] = {
	{ "DRM_VERSION", DRM_IOCTL_VERSION, drm_version, false },
	{ "AMDGPU_INFO", DRM_IOCTL_AMDGPU_INFO, drm_info, false },
	{ "GEM_CLOSE", DRM_IOCTL_GEM_CLOSE, drm_close, false },
	{ "PRIME_FD_TO_HANDLE", DRM_IOCTL_PRIME_FD_TO_HANDLE, drm_import, true },
	{ "PRIME_HANDLE_TO_FD", DRM_IOCTL_PRIME_HANDLE_TO_FD, drm_export, true },
	{ "GEM_MMAP", DRM_IOCTL_AMDGPU_GEM_MMAP, drm_mmap_offset, true },
	{ "GEM_VA", DRM_IOCTL_AMDGPU_GEM_VA, drm_va, true },
};

int drm_ioctl(struct file *file, unsigned int command, void *arg)
{
	const struct call *call = calls;
	uint64_t data[32] = { 0 };
	size_t size = min_size(_IOC_SIZE(command), sizeof(data));
	int err;

	if (_IOC_TYPE(command) != DRM_IOCTL_BASE)
		return -ENOTTY;
	while (_IOC_NR(call->command) != _IOC_NR(command))
		if (++call == calls + ARRAY_SIZE(calls))
			return refuse(EINVAL, "drm_ioctl", "a call that the model lacks");
	/* The driver would carry it out, on the parent's address space. */
	if (file->inherited && call->run != drm_version && call->run != drm_info) {
		model_fault("%s on a render file that belongs to the parent process", call->name);
		return -EBADF;
	}
	if (command & IOC_IN && model_copy(data, arg, size))
		return -EFAULT;
	call_begin();
	err = (call->counted ? injected(call->name) : 0) ?: call->run(file, data);
	call_end();
	if (command & call->command & IOC_OUT && model_copy(arg, data, size))
		err = -EFAULT;
	model_log("%s = %d", call->name, err);
	return err;
}
