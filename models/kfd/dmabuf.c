// SPDX-License-Identifier: MIT
/* KFD's calls for sharing a buffer by file descriptor. */
#include "models/kfd/driver.h"

/* kfd_ioctl_get_dmabuf_info: on a GPU that can be partitioned, GTT belongs to no partition. */
static const struct gpu *reported_owner(const struct model_buffer *buffer)
{
	const struct gpu *owner = &machine.gpus[buffer->tag[TAG_GPU]];

	if (owner->gfx / 100 != 904 || buffer->tag[TAG_FLAGS] & ALLOC(VRAM))
		return owner;
	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		if (process->devices[gpu].permitted)
			return &machine.gpus[gpu];
	return owner;
}

int ioctl_dmabuf_info(void *data)
{
	struct kfd_ioctl_get_dmabuf_info_args *args = data;
	struct model_buffer *buffer;
	int err = model_buffer_import(args->dmabuf_fd, &buffer);
	const struct gpu *owner;

	if (err)
		return refuse(-err, "amdgpu_amdkfd_get_dmabuf_info", "not a dma-buf of amdgpu's");
	owner = &machine.gpus[buffer->tag[TAG_GPU]];
	args->size = buffer->size;
	args->gpu_id = reported_owner(buffer)->id;
	args->metadata_size = 0;
	args->flags = ALLOC(GTT);
	if (buffer->tag[TAG_FLAGS] & ALLOC(VRAM) && !owner->apu)
		args->flags = buffer->tag[TAG_FLAGS] & (ALLOC(VRAM) | ALLOC(PUBLIC));
	model_buffer_put(buffer);
	return 0;
}

int ioctl_import(void *data)
{
	struct kfd_ioctl_import_dmabuf_args *args = data;
	int gpu = bound_gpu(args->gpu_id), err;
	struct model_buffer *buffer;
	struct object *object;

	if (gpu < 0)
		return gpu;
	err = model_buffer_import(args->dmabuf_fd, &buffer);
	if (err)
		return refuse(-err, "dma_buf_get", "not a dma-buf");
	if (!since(SINCE_GEM_VA) && !same_package(gpu, buffer->tag[TAG_GPU])) {
		model_buffer_put(buffer);
		return refuse(EINVAL, "amdgpu_amdkfd_gpuvm_import_dmabuf", "another GPU's buffer");
	}
	model_log("import gpu=%d va=%#llx size=%lu", gpu, args->va_addr, buffer->size);
	object = object_import(process->devices[gpu].vm, buffer, args->va_addr);
	err = add_handle(object, true, &args->handle);
	if (!err)
		add_eviction_fence(buffer);
	return err;
}

int ioctl_export(void *data)
{
	struct export_args *args = data;
	struct object *object = object_of(args->handle);
	int fd;

	if (!object)
		return refuse(EINVAL, "kfd_ioctl_export_dmabuf", "no such handle");
	fd = client_export(object) ?: buffer_export(object->dmabuf, args->flags);
	if (fd < 0)
		return fd;
	args->dmabuf_fd = fd;
	return 0;
}
