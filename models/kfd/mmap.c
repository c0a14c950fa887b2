// SPDX-License-Identifier: MIT
/* The CPU's mappings of buffers, doorbells and the event page. */
#include <sys/mman.h>

#include "models/kfd/driver.h"

#define PASSED_FLAGS (MAP_FIXED | MAP_FIXED_NOREPLACE)

struct request {
	void *addr;
	size_t size;
	int prot, flags, fd;
	uint64_t offset;
	/* What the file's own rules make of it. */
	struct model_buffer *buffer;
	bool unbacked, not_inherited;
};

void *map_view(const struct model_buffer *buffer)
{
	long addr = raw(mmap, NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_SHARED, backing_fd,
			buffer->offset);

	return addr < 0 ? NULL : (void *)addr;
}

int check_cpu_range(uint64_t start, uint64_t size)
{
	if (start + size < start || raw(msync, start, size, MS_ASYNC) ||
	    ranges_find(&process->device_vmas, start, start + size))
		return -EFAULT;
	return 0;
}

bool cpu_can_store(uint64_t address)
{
	return ranges_find(&process->device_vmas, address, address + 1) &&
	       !raw(madvise, align_down(address, GPU_PAGE), GPU_PAGE, MADV_POPULATE_WRITE);
}

/* svm_range_unmap_from_cpu */
static void forget(uint64_t start, uint64_t size)
{
	svm_forget(start, start + size);
	ranges_cut(&process->device_vmas, start, start + size);
}

void cpu_unmapped(void *addr, size_t size)
{
	int saved = errno;

	if (!load_acquire(&process) || (uintptr_t)addr % GPU_PAGE)
		return;
	enter();
	forget((uintptr_t)addr, align_up(size, GPU_PAGE));
	leave();
	errno = saved;
}

/*
 * amdgpu_amdkfd_evict_userptr. An edge inside a huge page splits that page, which invalidates all
 * of it. The model takes every 2 MiB that a userptr shares with the range for a huge page.
 */
void cpu_invalidating(void *addr, size_t size)
{
	uint64_t start = align_down((uintptr_t)addr, 2 * MiB);
	uint64_t end = align_up((uintptr_t)addr + size, 2 * MiB);
	const struct object *object;

	if (!load_acquire(&process) || !size)
		return;
	enter();
	list_for_each_entry(object, &process->userptrs, userptr) {
		if (object->user < end && start < object->user + object->buffer->size) {
			process->hazards.queue_stops++;
			break;
		}
	}
	leave();
}

/* kfd_mmap */
static int choose_kfd(struct request *request)
{
	int gpu = gpu_by_id(request->offset >> MMAP_GPU_SHIFT & 0xffff);
	int type = request->offset >> MMAP_TYPE_SHIFT, err;
	size_t size = type == MMAP_DOORBELL ? DOORBELL_BYTES : GPU_PAGE;
	struct model_buffer **page;

	request->offset = 0;
	request->not_inherited = true;
	if (type == MMAP_EVENTS) {
		request->buffer = process->event_page;
		if (!request->buffer || request->size > KFD_SIGNAL_EVENT_LIMIT * sizeof(uint64_t))
			return refuse(EINVAL, "kfd_event_mmap", "no event page of that size");
		return 0;
	}
	if (gpu < 0 || type == MMAP_RESERVED)
		return refuse(ENODEV, "kfd_mmap", "no such GPU");
	if (request->size != size)
		return refuse(EINVAL, type == MMAP_MMIO ? "kfd_mmio_mmap" : "kfd_doorbell_mmap",
			      "not that page's size");
	page = type == MMAP_MMIO ? &process->devices[gpu].mmio : &process->devices[gpu].doorbells;
	err = device_page(page, size);
	request->buffer = *page;
	return err;
}

static const struct offer *offer_at(const struct file *file, const struct request *request)
{
	const struct offer *offer =
		ranges_find(&file->offers, request->offset, request->offset + 1);

	if (!offer || offer->range.start != request->offset || request->size > offer->buffer->size)
		return NULL;
	return offer;
}

/* An offset must be a buffer's very start, so a part further in needs the dma-buf. */
static int choose_render(const struct file *file, struct request *request)
{
	const struct offer *offer = offer_at(file, request);

	for (const struct file *other = first_file(); other && !offer; other = other->next)
		if (!other->inherited && offer_at(other, request))
			return refuse(EACCES, "drm_gem_mmap", "the buffer is another file's");
	if (!offer)
		return refuse(EINVAL, "drm_gem_mmap", "no buffer of that size starts there");
	if (offer->buffer->gpu == MODEL_LENT)
		return refuse(EPERM, "amdgpu_gem_object_mmap", "it is a userptr");
	request->buffer = offer->buffer;
	request->offset = 0;
	/* ttm_bo_vm_reserve: what another device owns maps, but gives SIGBUS. */
	request->unbacked = offer->foreign;
	return 0;
}

static int choose_dmabuf(const struct request *request)
{
	uint64_t size = request->buffer->size;

	if (request->prot & PROT_WRITE && (raw(fcntl, request->fd, F_GETFL) & O_ACCMODE) != O_RDWR)
		return refuse(EACCES, "do_mmap", "the dma-buf is read-only");
	if (request->offset > size || request->size > size - request->offset)
		return refuse(EINVAL, "dma_buf_mmap_internal", "past the end of the buffer");
	return 0;
}

static int choose(const struct file *file, struct request *request)
{
	if (!request->size || request->offset % GPU_PAGE)
		return refuse(EINVAL, "do_mmap", "no size, or an offset inside a page");
	if (file && file->inherited)
		return refuse(EINVAL, "berth-model", "the file is a parent process's");
	/* amdgpu_gem_object_mmap lets libhsakmt have one that allows no access. */
	if (!(request->flags & MAP_SHARED) && (request->prot || !file || file->kind != FILE_RENDER))
		return refuse(EINVAL, "ttm_bo_mmap_obj", "a private mapping");
	if (!file)
		return choose_dmabuf(request);
	return file->kind == FILE_KFD ? choose_kfd(request) : choose_render(file, request);
}

static int place(struct request *request)
{
	int flags = request->flags & PASSED_FLAGS;
	struct range range;
	void *addr;

	if (request->unbacked)
		addr = mmap(request->addr, request->size, request->prot, flags | MAP_SHARED,
			    request->fd, 0);
	else
		addr = model_buffer_mmap(request->buffer, request->addr, request->size,
					 request->prot, flags, request->offset);
	if (addr == MAP_FAILED)
		return -errno;
	request->addr = addr;
	raw(madvise, addr, request->size, MADV_DONTDUMP);
	if (request->not_inherited)
		raw(madvise, addr, request->size, MADV_DONTFORK);
	range = (struct range){ (uintptr_t)addr, (uintptr_t)addr + request->size };
	if (process) {
		forget(range.start, request->size);
		ranges_insert(&process->device_vmas, &range);
	}
	return 0;
}

bool device_mmap(void **result, void *addr, size_t size, int prot, int flags, int fd, off_t offset)
{
	struct request request = { addr, align_up(size, GPU_PAGE), prot, flags, fd, offset };
	const struct file *file = file_of(fd);
	int err, saved = errno;

	if (!file && (!machine.gpu_count || model_buffer_import(fd, &request.buffer))) {
		errno = saved;
		return false;
	}
	enter();
	err = injected("mmap") ?: choose(file, &request) ?: place(&request);
	model_log("mmap = %d", err);
	leave();
	if (!file)
		model_buffer_put(request.buffer);
	*result = err ? MAP_FAILED : request.addr;
	errno = err ? -err : saved;
	return true;
}
