// SPDX-License-Identifier: MIT
/* KFD's memory calls, after kfd_chardev.c and amdgpu_amdkfd_gpuvm.c. */
#include <sys/mman.h>

#include "models/kfd/driver.h"

#define KINDS (ALLOC(VRAM) | ALLOC(GTT) | ALLOC(USERPTR) | ALLOC(DOORBELL) | ALLOC(MMIO_REMAP))
#define DEVICE_PAGES (ALLOC(DOORBELL) | ALLOC(MMIO_REMAP))
/* The driver faults in all of a userptr. Of a larger one we try a page this far apart. */
#define POPULATE_LIMIT (64 * MiB)

int ioctl_acquire_vm(void *data)
{
	const struct kfd_ioctl_acquire_vm_args *args = data;
	struct file *file = file_of(args->drm_fd);
	int gpu = gpu_by_id(args->gpu_id);

	if (gpu < 0 || raw(fcntl, args->drm_fd, F_GETFD) < 0)
		return refuse(EINVAL, "kfd_ioctl_acquire_vm", "no such GPU or descriptor");
	if (process->devices[gpu].vm == file && file)
		return 0;
	if (process->devices[gpu].vm)
		return refuse(EBUSY, "kfd_ioctl_acquire_vm", "the GPU has another file's VM");
	if (!file || file->kind != FILE_RENDER)
		return refuse(EINVAL, "amdgpu_file_to_fpriv", "not a render node");
	if (file->acquired || file->inherited)
		return refuse(EINVAL, "amdgpu_amdkfd_gpuvm_acquire_process_vm", "acquired before");
	if (!since(SINCE_EXPORT) && file->mappings.count)
		return refuse(EINVAL, "amdgpu_vm_make_compute", "the VM has mappings");
	/* The driver does not look, and would go on to use one GPU's page tables on another. */
	if (file->gpu != gpu) {
		model_fault("ACQUIRE_VM for GPU %d with the render node of GPU %d", gpu, file->gpu);
		return -EINVAL;
	}
	file->acquired = true;
	process->devices[gpu].vm = file;
	return 0;
}

int bound_gpu(uint32_t id)
{
	int gpu = gpu_by_id(id);

	if (gpu < 0)
		return refuse(EINVAL, "kfd_process_device_data_by_id", "no such GPU");
	if (!process->devices[gpu].vm)
		return refuse(ENODEV, "kfd_bind_process_to_device", "no ACQUIRE_VM yet");
	return gpu;
}

struct object *object_of(uint64_t handle)
{
	int gpu = gpu_by_id(handle >> 32);

	return gpu < 0 ? NULL : table_get(&process->devices[gpu].handles, (uint32_t)handle);
}

int add_handle(struct object *object, bool imported, __u64 *handle)
{
	struct device *device;
	int id;

	if (!object)
		return -ENOMEM;
	device = &process->devices[object->gpu];
	id = (imported ? client_import_handle(object) : client_create_handle(object)) ?:
		     table_add(&device->handles, object, 0);
	if (id < 0) {
		client_delete_handle(object);
		object_destroy(device->vm, object);
		return refuse(EFAULT, "kfd_process_device_create_obj_handle", "out of memory");
	}
	if (object->user) {
		list_add(&object->userptr, &process->userptrs);
		process->hazards.registered_bytes += object->buffer->size;
	}
	*handle = (uint64_t)machine.gpus[object->gpu].id << 32 | id;
	return 0;
}

int device_page(struct model_buffer **page, uint64_t size)
{
	return *page ? 0 : model_buffer_create(MODEL_HOST, size, 0, page);
}

static int take_device_page(struct object *object, uint64_t size)
{
	struct device *device = &process->devices[object->gpu];
	bool doorbell = object->flags & ALLOC(DOORBELL);
	struct model_buffer **page = doorbell ? &device->doorbells : &device->mmio;

	if (size != (doorbell ? DOORBELL_BYTES : GPU_PAGE))
		return refuse(EINVAL, "kfd_ioctl_alloc_memory_of_gpu", "not that page's size");
	if (device_page(page, size))
		return -ENOMEM;
	model_buffer_get(*page);
	object->buffer = *page;
	object->permanent = true;
	return 0;
}

/* init_user_pages: they are faulted for writing, whatever the flags say. */
static int fault_user_pages(uint64_t start, uint64_t size)
{
	uint64_t step = size > POPULATE_LIMIT ? GPU_PAGE : size;

	start = align_down(start, GPU_PAGE);
	if (check_cpu_range(start, size))
		return refuse(EFAULT, "hmm_range_fault", "a hole, or device memory, in the range");
	/* Before Linux 5.14 we cannot ask. */
	if (raw(madvise, start, 0L, MADV_POPULATE_WRITE))
		return 0;
	for (uint64_t done = 0; done < size; done += POPULATE_LIMIT) {
		int err = raw(madvise, start + done, step, MADV_POPULATE_WRITE);

		if (err == -EINVAL)
			return refuse(EPERM, "hmm_vma_fault", "the pages may not be written");
		if (err == -EFAULT || err == -ENOMEM)
			return refuse(-err, "hmm_range_fault", "a page cannot be had");
	}
	return 0;
}

static int take_memory(struct object *object, uint64_t size)
{
	bool vram = object->flags & ALLOC(VRAM), gtt = object->flags & ALLOC(GTT);
	int owner = vram ? object->gpu : gtt ? MODEL_HOST : MODEL_LENT, err;

	if (!size)
		return refuse(EINVAL, "amdgpu_amdkfd_gpuvm_alloc_memory_of_gpu", "no pages");
	if (size > quota_left(object->gpu, object->flags) ||
	    model_buffer_create(owner, size, size, &object->buffer))
		return refuse(ENOMEM, "amdgpu_amdkfd_reserve_mem_limit", "over the quota");
	object->buffer->tag[TAG_FLAGS] = object->flags;
	object->buffer->tag[TAG_GPU] = object->gpu;
	object->in_vram = vram && !machine.gpus[object->gpu].apu;
	err = object->user ? fault_user_pages(object->user, size) : 0;
	if (err)
		model_buffer_put(object->buffer);
	return err;
}

static int check_alloc(const struct kfd_ioctl_alloc_memory_of_gpu_args *args)
{
	static const char rule[] = "kfd_ioctl_alloc_memory_of_gpu";
	int gpu = gpu_by_id(args->gpu_id);

	if (!args->size)
		return refuse(EINVAL, rule, "size 0");
	if ((args->va_addr || !(args->flags & ALLOC(VRAM))) &&
	    ranges_find(&process->svm, args->va_addr, args->va_addr + args->size))
		return refuse(EADDRINUSE, rule, "the address is SVM's");
	if (since(SINCE_EXPORT) && args->flags & ALLOC(USERPTR) &&
	    ranges_find(&process->svm, args->mmap_offset, args->mmap_offset + args->size))
		return refuse(EADDRINUSE, rule, "the user's pages are SVM's");
	if (gpu >= 0 && args->flags & ALLOC(VRAM) && args->flags & ALLOC(PUBLIC) &&
	    !machine.gpus[gpu].large_bar)
		return refuse(EINVAL, rule, "public VRAM behind a small BAR");
	return bound_gpu(args->gpu_id);
}

int ioctl_alloc(void *data)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args *args = data;
	struct object model = { .va = args->va_addr, .gpu = check_alloc(args) };
	/* Of several kinds the lowest counts. Bits that the driver does not know are ignored. */
	uint32_t kind = args->flags & KINDS & -args->flags;
	uint64_t size = args->size >> !!(args->flags & ALLOC(AQL_QUEUE_MEM));
	int err;

	model_log("alloc gpu=%d va=%#llx size=%llu flags=0x%08x", gpu_by_id(args->gpu_id),
		  args->va_addr, args->size, args->flags);
	if (model.gpu < 0)
		return model.gpu;
	model.flags = (args->flags & ~KINDS) | kind;
	model.user = kind == ALLOC(USERPTR) ? args->mmap_offset : 0;
	if (!kind || (kind == ALLOC(USERPTR) && !model.user))
		return refuse(EINVAL, "amdgpu_amdkfd_gpuvm_alloc_memory_of_gpu",
			      "no kind of memory, or a null userptr");
	if (interrupted())
		return -EINTR;
	err = kind & DEVICE_PAGES ? take_device_page(&model, args->size) :
				    take_memory(&model, align_up(size, GPU_PAGE));
	if (err)
		return err;
	call_allocates(&model);
	err = add_handle(object_create(process->devices[model.gpu].vm, &model), false,
			 &args->handle);
	if (!err)
		args->mmap_offset = kind == ALLOC(MMIO_REMAP) ?
					    MMAP_OFFSET(MMAP_MMIO, args->gpu_id) :
					    model.buffer->offset;
	return err;
}

int ioctl_free(void *data)
{
	const struct kfd_ioctl_free_memory_of_gpu_args *args = data;
	struct object *object = object_of(args->handle);
	struct device *device;

	if (args->handle && args->handle == process->event_page_handle)
		return refuse(EPERM, "kfd_ioctl_free_memory_of_gpu", "it is the event page");
	if (!object)
		return refuse(EINVAL, "kfd_ioctl_free_memory_of_gpu", "no such handle");
	if (object->mappings)
		return refuse(EBUSY, "amdgpu_amdkfd_gpuvm_free_memory_of_gpu", "it is mapped");
	if (interrupted())
		return -EINTR;
	model_log("free gpu=%d va=%#lx", object->gpu, object->va);
	call_frees(object);
	device = &process->devices[object->gpu];
	table_remove(&device->handles, (uint32_t)args->handle);
	if (object->user) {
		list_del(&object->userptr);
		process->hazards.registered_bytes -= object->buffer->size;
	}
	if (object->dmabuf)
		remove_eviction_fence(object->buffer);
	client_delete_handle(object);
	object_destroy(device->vm, object);
	return 0;
}

/* kfd_mem_attach */
static bool has_path(const struct object *object, int gpu)
{
	const struct gpu *user = &machine.gpus[gpu], *owner = &machine.gpus[object->gpu];

	if (same_package(gpu, object->gpu) || user->apu)
		return true;
	/* Device pages ask amdgpu_device_is_peer_accessible, which no link shows in a hive. */
	if (user->hive && user->hive == owner->hive)
		return true;
	return !(object->in_vram || object->flags & DEVICE_PAGES) || user->pcie_peer[object->gpu];
}

static struct mapping *mapping_of(const struct object *object, int gpu, int copy)
{
	struct mapping *mapping = vm_lookup(gpu, object->va + copy * object->buffer->size);

	return mapping && mapping->object == object ? mapping : NULL;
}

/* An AQL ring is mapped twice in a row. */
static int copies_of(const struct object *object)
{
	return object->flags & ALLOC(AQL_QUEUE_MEM) ? 2 : 1;
}

/* kfd_mem_attach_dmabuf: a PCIe peer gets at VRAM through an export that the driver makes. */
static int attach_dmabuf(struct object *object, int gpu)
{
	uint64_t hive = machine.gpus[gpu].hive;
	int err;

	if (!object->in_vram || same_package(gpu, object->gpu) ||
	    (hive && hive == machine.gpus[object->gpu].hive))
		return 0;
	err = client_export(object);
	if (!err && object->dmabuf != object->buffer)
		model_fault("GPU %d maps another buffer at %#lx, whose GEM handle was reused", gpu,
			    object->va);
	return err;
}

static int map_on(struct object *object, int gpu)
{
	uint64_t size = object->buffer->size;
	int err;

	if (quirk_names("map-fails-on", gpu))
		return refuse(ENOMEM, "berth-model", "told to fail on this GPU");
	if (!object->va)
		return refuse(EINVAL, "kfd_mem_attach", "the buffer has no address");
	if (!has_path(object, gpu))
		return refuse(EINVAL, "kfd_mem_attach", "no XGMI or PCIe path to the owner");
	err = attach_dmabuf(object, gpu);
	for (int copy = 0; copy < copies_of(object) && !err; copy++) {
		uint64_t va = object->va + copy * size;
		struct mapping mapping = {
			{ va, va + size }, va, object, true, object->flags & ALLOC(WRITABLE)
		};

		if (!mapping_of(object, gpu, copy))
			err = vm_map(process->devices[gpu].vm, &mapping);
	}
	return err;
}

static int unmap_from(struct object *object, int gpu)
{
	struct mapping *mapping = mapping_of(object, gpu, 0);

	if (quirk_names("unmap-fails-on", gpu))
		return refuse(ENOMEM, "berth-model", "told to fail on this GPU");
	if (!mapping)
		return refuse(EINVAL, "amdgpu_amdkfd_gpuvm_unmap_memory_from_gpu", "not mapped");
	if (mapping->queues && since(SINCE_LINUX_6_12))
		return refuse(EBUSY, "unmap_bo_from_gpuvm", "a queue uses it");
	for (int copy = 0; copy < copies_of(object); copy++) {
		mapping = mapping_of(object, gpu, copy);
		if (mapping)
			vm_unmap(process->devices[gpu].vm, mapping);
	}
	return 0;
}

static int step(struct object *object, const uint32_t *user_id, bool map)
{
	uint32_t id;
	int gpu;

	if (model_copy(&id, user_id, sizeof(id)))
		return -EFAULT;
	gpu = bound_gpu(id);
	if (gpu < 0)
		return gpu;
	model_log("%s gpu=%d va=%#lx size=%lu", map ? "map" : "unmap", gpu, object->va,
		  object->buffer->size);
	call_costs(map ? COST_MAP : COST_UNMAP, 0);
	return map ? map_on(object, gpu) : unmap_from(object, gpu);
}

/* kfd_flush_tlb_after_unmap names Vega 20 and the later chips of gfx9's line, and gfx10 on. */
static void flush_listed(const struct object *object, const uint32_t *ids, uint32_t count, bool map)
{
	uint32_t gfx = machine.gpus[object->gpu].gfx, id;

	if (!map && gfx < 90400 && gfx != 90006 && gfx != 90008 && gfx != 90010)
		return;
	for (uint32_t i = 0; i < count && !model_copy(&id, &ids[i], sizeof(id)); i++) {
		int gpu = gpu_by_id(id);

		if (gpu >= 0 && process->devices[gpu].vm)
			tlb_flush(gpu);
	}
}

/* Work starts at n_success and nothing is undone. An injected failure comes halfway. */
static int map_or_unmap(struct kfd_ioctl_map_memory_to_gpu_args *args, bool map, int failure)
{
	const char *rule = map ? "kfd_ioctl_map_memory_to_gpu" : "kfd_ioctl_unmap_memory_from_gpu";
	const uint32_t *ids = (const uint32_t *)args->device_ids_array_ptr;
	uint32_t halfway = args->n_success + (args->n_devices - args->n_success) / 2;
	struct object *object = object_of(args->handle);
	int err = 0;

	if (!args->n_devices || args->n_success > args->n_devices)
		return refuse(EINVAL, rule, "no GPUs, or n_success is past them");
	if (map || gpu_by_id(args->handle >> 32) < 0)
		err = bound_gpu(args->handle >> 32);
	if (err < 0)
		return err;
	if (!object)
		return refuse(ENOMEM, rule, "no such handle");
	while (args->n_success < args->n_devices) {
		if (failure && args->n_success == halfway)
			break;
		err = step(object, &ids[args->n_success], map);
		if (err)
			return err;
		args->n_success++;
		/* After the last GPU, this is the wait in amdgpu_amdkfd_gpuvm_sync_memory. */
		if (!failure && model_number("eintr", 0))
			return -EINTR;
	}
	if (!failure)
		flush_listed(object, ids, args->n_devices, map);
	return failure;
}

int ioctl_map(void *data)
{
	return map_or_unmap(data, true, injected("MAP_MEMORY_TO_GPU"));
}

/* Its arguments are laid out as MAP's. */
int ioctl_unmap(void *data)
{
	return map_or_unmap(data, false, injected("UNMAP_MEMORY_FROM_GPU"));
}
