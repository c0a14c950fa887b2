// SPDX-License-Identifier: MIT
/*
 * What the CPU finds at the address of HIP device memory.
 *
 * On a GPU with a large BAR the CPU can read what hipMalloc gives, and PyTorch's item() does so
 * with any tensor. So a pool's chunks get a CPU mapping too. Such a mapping keeps the buffer's
 * memory on the GPU, whoever made it, so it must neither outlast an unmap nor reach a forked child.
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/memory.h"
#include "lib/base/addresses.h"

static int protection(bool frozen)
{
	return frozen ? PROT_READ : PROT_READ | PROT_WRITE;
}

/*
 * Maps the buffer's dma-buf over the reserved addresses. ROCr could be asked instead from 7.2, but
 * it unmaps such a view with munmap(), and any thread's mmap() could then take the addresses.
 */
static int map_dmabuf(const struct scope *scope, struct gpu_mapping *mapping)
{
	CUresult result;
	int fd, err = 0;

	result = scope->calls->MemExportToShareableHandle(
		&fd, mapping->buffer->handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
	if (result)
		return gpu_fail(scope->gpu, result, "open the %s at %p to the CPU",
				size_text(mapping->size).s, (void *)mapping->addr);
	if (mmap(mapping->addr, mapping->size, protection(mapping->frozen), MAP_SHARED | MAP_FIXED,
		 fd, 0) == MAP_FAILED)
		err = errno;
	close(fd);
	mapping->viewed = !err;
	if (!err)
		return 0;
	/*
	 * A failed mmap() may have removed the reservation. Where the kernel will never map this
	 * memory, the GPU can still use it.
	 */
	if (!addresses_reset(mapping->addr, mapping->size) && err != ENOMEM)
		return 0;
	return fail(-ENOMEM, "%s: cannot open the %s at %p to the CPU: %s; raise vm.max_map_count",
		    node_text(scope->gpu->node).s, size_text(mapping->size).s,
		    (void *)mapping->addr, strerror(err));
}

static bool is_open_to_cpu(const struct gpu_buffer *buffer)
{
	return buffer->chunk && buffer->gpu->has_large_bar;
}

bool view_exists(const struct gpu_buffer *buffer)
{
	return is_open_to_cpu(buffer) || buffer->gpu->driver->leaves_cpu_mapping;
}

int view_open(const struct scope *scope, struct gpu_mapping *mapping)
{
	int ret = is_open_to_cpu(mapping->buffer) ? map_dmabuf(scope, mapping) : 0;

	if (ret)
		return ret;
	if (madvise(mapping->addr, mapping->size, MADV_DONTFORK))
		return fail(-ENOMEM, "cannot hide the %s at %p from fork(): %s; free some memory",
			    size_text(mapping->size).s, (void *)mapping->addr, strerror(errno));
	return 0;
}

int gpu_freeze(struct mapping *mapping, bool frozen)
{
	struct gpu_mapping *ours = mapping->priv;

	if (!ours || !ours->viewed)
		return 0;
	if (!ours->unmapped && mprotect(ours->addr, ours->size, protection(frozen)))
		return fail(-ENOMEM, "cannot make the %s at %p %s: %s; check vm.max_map_count",
			    size_text(ours->size).s, (void *)ours->addr,
			    frozen ? "read-only" : "writable", strerror(errno));
	ours->frozen = frozen;
	return 0;
}

/*
 * This is what later releases of ROCr do themselves. Freeing the reservation would drop the
 * mapping as well, but another thread could take the addresses before they were reserved again.
 */
int view_close(void *addr, size_t size)
{
	return addresses_reset(addr, size);
}
