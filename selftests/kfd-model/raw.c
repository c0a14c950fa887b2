// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "selftests/kfd-model/raw.h"

#define NODES "/sys/class/kfd/kfd/topology/nodes"

struct raw raw;

int raw_ioctl(int fd, unsigned long command, void *args)
{
	return ioctl(fd, command, args) ? -errno : 0;
}

/* The number after @key in a node's @file; 0 if there is none. */
static uint64_t node_number(int node, const char *file, const char *key)
{
	char path[128], line[128];
	uint64_t value = 0;
	FILE *in;

	snprintf(path, sizeof(path), NODES "/%d/%s", node, file);
	in = fopen(path, "re");
	while (in && fgets(line, sizeof(line), in))
		if (!strncmp(line, key, strlen(key)))
			value = strtoull(line + strlen(key), NULL, 10);
	if (in)
		fclose(in);
	return value;
}

int raw_connect(void)
{
	struct kfd_ioctl_get_version_args version = { 0 };
	int ret;

	raw = (struct raw){ .fd = open("/dev/kfd", O_RDWR | O_CLOEXEC) };
	ret = raw.fd < 0 ? -errno : kfd(GET_VERSION, &version);
	raw.minor = version.minor_version;
	for (int node = 0; node < (int)ARRAY_SIZE(raw.gpus); node++) {
		struct gpu gpu = { raw.gpu_count, -1, node_number(node, "gpu_id", "") };

		if (!gpu.id)
			continue;
		gpu.minor = node_number(node, "properties", "drm_render_minor ");
		gpu.target = node_number(node, "properties", "gfx_target_version ");
		gpu.hive = node_number(node, "properties", "hive_id ");
		gpu.large_bar = node_number(node, "mem_banks/0/properties", "heap_type ") == 1;
		raw.gpus[raw.gpu_count++] = gpu;
	}
	return ret;
}

int raw_open(void)
{
	if (model_kfd())
		model_kfd()->allow_leaks();
	return raw_connect();
}

int open_render(const struct gpu *gpu)
{
	char path[32];
	int fd;

	snprintf(path, sizeof(path), "/dev/dri/renderD%u", gpu->minor);
	fd = open(path, O_RDWR | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int acquire(struct gpu *gpu)
{
	int fd = open_render(gpu);
	int ret =
		fd < 0 ? fd : kfd(ACQUIRE_VM, (&(struct kfd_ioctl_acquire_vm_args){ fd, gpu->id }));

	if (!ret)
		gpu->render_fd = fd;
	return ret;
}

char *reserve(size_t size)
{
	void *addr = mmap(NULL, size + 2 * MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (addr == MAP_FAILED)
		abort();
	return (char *)align_up((uintptr_t)addr, 2 * MiB);
}

int bo_alloc_at(const struct gpu *gpu, struct bo *bo, uint32_t flags)
{
	struct kfd_ioctl_alloc_memory_of_gpu_args args = {
		.va_addr = (uintptr_t)bo->addr,
		.size = bo->size,
		.mmap_offset = bo->offset,
		.gpu_id = gpu->id,
		.flags = flags,
	};
	int ret = kfd(ALLOC_MEMORY_OF_GPU, &args);

	if (!ret) {
		bo->handle = args.handle;
		bo->offset = args.mmap_offset;
	}
	return ret;
}

int bo_alloc(const struct gpu *gpu, size_t size, uint32_t flags, struct bo *bo)
{
	int ret;

	*bo = (struct bo){ .addr = reserve(size), .size = size };
	if (flags & ALLOC(USERPTR)) {
		bo->offset = (uintptr_t)bo->addr;
		mprotect(bo->addr, size, PROT_READ | PROT_WRITE);
	}
	ret = bo_alloc_at(gpu, bo, flags);
	if (!ret && flags & ALLOC(GTT) &&
	    mmap(bo->addr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, gpu->render_fd,
		 bo->offset) == MAP_FAILED)
		return -errno;
	return ret;
}

int bo_map(const struct bo *bo, const struct gpu *gpu)
{
	struct kfd_ioctl_map_memory_to_gpu_args args = { bo->handle, (uintptr_t)&gpu->id, 1 };

	return kfd(MAP_MEMORY_TO_GPU, &args);
}

int bo_unmap(const struct bo *bo, const struct gpu *gpu)
{
	struct kfd_ioctl_unmap_memory_from_gpu_args args = { bo->handle, (uintptr_t)&gpu->id, 1 };

	return kfd(UNMAP_MEMORY_FROM_GPU, &args);
}

int bo_free(const struct bo *bo)
{
	return kfd(FREE_MEMORY_OF_GPU, &(struct kfd_ioctl_free_memory_of_gpu_args){ bo->handle });
}

int bo_new(const struct gpu *gpu, size_t size, uint32_t flags, struct bo *bo)
{
	return bo_alloc(gpu, size, flags, bo) ?: bo_map(bo, gpu);
}

int bo_export(const struct bo *bo)
{
	struct export_args args = { bo->handle, O_CLOEXEC };

	return raw_ioctl(raw.fd, IOC_EXPORT_DMABUF, &args) ?: (int)args.dmabuf_fd;
}

int bo_import(const struct gpu *gpu, int fd, struct bo *bo)
{
	struct kfd_ioctl_import_dmabuf_args args = { .gpu_id = gpu->id, .dmabuf_fd = fd };
	off_t size = lseek(fd, 0, SEEK_END);
	int ret;

	*bo = (struct bo){ .size = size > 0 ? size : 4096 };
	bo->addr = reserve(bo->size);
	args.va_addr = (uintptr_t)bo->addr;
	ret = kfd(IMPORT_DMABUF, &args);
	bo->handle = args.handle;
	return ret;
}

int try_mmap(size_t size, int prot, int flags, int fd, uint64_t offset)
{
	void *addr = mmap(NULL, size, prot, flags, fd, offset);

	return addr == MAP_FAILED ? -errno : munmap(addr, size);
}

int ring_prepare(const struct gpu *gpu, struct ring *ring)
{
	int ret = bo_new(gpu, RING_SIZE, GTT, &ring->packets);

	ret = ret ?: bo_new(gpu, 4096, GTT, &ring->pointers);
	if (ret)
		return ret;
	ring->written = 0;
	ring->args = (struct kfd_ioctl_create_queue_args){
		.ring_base_address = (uintptr_t)ring->packets.addr,
		.ring_size = RING_SIZE,
		.read_pointer_address = (uintptr_t)ring->pointers.addr,
		.write_pointer_address = (uintptr_t)ring->pointers.addr + 64,
		.gpu_id = gpu->id,
		.queue_type = KFD_IOC_QUEUE_TYPE_SDMA,
		.queue_percentage = KFD_MAX_QUEUE_PERCENTAGE,
	};
	return 0;
}

int ring_start(const struct gpu *gpu, struct ring *ring)
{
	int ret = ring_prepare(gpu, ring) ?: kfd(CREATE_QUEUE, &ring->args);
	char *page;

	if (ret)
		return ret;
	page = mmap(NULL, DOORBELL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, raw.fd,
		    align_down(ring->args.doorbell_offset, DOORBELL_BYTES));
	if (page == MAP_FAILED)
		return -errno;
	ring->doorbell = (uint64_t *)(page + ring->args.doorbell_offset % DOORBELL_BYTES);
	return 0;
}
