// SPDX-License-Identifier: MIT
/*
 * The devices' memory. A buffer is a memfd, and the "copy engine" is memcpy() through a window
 * onto it that the program never sees. The addresses that the program does see stay inaccessible.
 *
 * An operation that fails sets the last error with fail(), and undoes what it had done.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "examples/backend/memfd.h"
#include "lib/driver/node.h"

/* lib/ holds a pointer to @base, and container_of() leads back to the rest. */
struct memfd_buffer {
	struct buffer base;
	char *window;
	int fd;		/* It is -1 unless the buffer can be exported. */
	size_t charged; /* An import takes nothing from the device. */
};

/* Pools call in from many threads at once, so these are changed atomically. */
static uint64_t used_bytes[MEMFD_DEVICES];

static struct memfd_buffer *memfd_of(struct buffer *buffer)
{
	return container_of(buffer, struct memfd_buffer, base);
}

static uint64_t add_used(int node, int64_t bytes)
{
	return __atomic_add_fetch(&used_bytes[BERTH_NODE_INDEX(node)], bytes, __ATOMIC_RELAXED);
}

int memfd_available(int node, uint64_t *free_bytes, uint64_t *total_bytes)
{
	*free_bytes = MEMFD_CAPACITY - min_size(add_used(node, 0), MEMFD_CAPACITY);
	*total_bytes = MEMFD_CAPACITY;
	return 0;
}

static int fail_call(int node, const char *call)
{
	int err = errno;

	return fail(-err, "%s: %s failed: %s", node_text(node).s, call, errno_text(err).s);
}

/* Makes a buffer of @fd, which stays the caller's. */
static int wrap(int node, int fd, size_t size, bool exportable, struct buffer **result)
{
	struct memfd_buffer *buffer = calloc(1, sizeof(*buffer));
	int ret;

	if (!buffer)
		return fail_no_metadata();
	buffer->base = (struct buffer){ &memfd_backend, node, BERTH_MEMORY_DEVICE, size };
	buffer->window = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (buffer->window == MAP_FAILED) {
		ret = fail_call(node, "mmap");
		goto free_buffer;
	}
	buffer->fd = exportable ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
	if (exportable && buffer->fd < 0) {
		ret = fail_call(node, "fcntl");
		goto close_window;
	}
	*result = &buffer->base;
	return 0;

close_window:
	munmap(buffer->window, size);
free_buffer:
	free(buffer);
	return ret;
}

/* -ENOMEM tells lib/ to trim, wait for fences or evict other pools, and then to ask again. */
int memfd_new_buffer(const struct memory_spec *spec, void *addr __maybe_unused, size_t size,
		     struct buffer **result)
{
	int fd, ret;

	if (add_used(spec->node, size) > MEMFD_CAPACITY) {
		ret = fail(-ENOMEM, "%s has no %s free; free or evict something",
			   node_text(spec->node).s, size_text(size).s);
		goto uncharge;
	}
	fd = memfd_create("berth-example", MFD_CLOEXEC);
	if (fd < 0) {
		ret = fail_call(spec->node, "memfd_create");
		goto uncharge;
	}
	if (ftruncate(fd, size))
		ret = fail_call(spec->node, "ftruncate");
	else
		ret = wrap(spec->node, fd, size, spec->flags & BERTH_POOL_EXPORTABLE, result);
	close(fd);
	if (ret)
		goto uncharge;
	memfd_of(*result)->charged = size;
	return 0;

uncharge:
	add_used(spec->node, -size);
	return ret;
}

/* If a driver refuses a release, lib/ keeps the buffer and tries again later. */
int memfd_release(struct buffer *base)
{
	struct memfd_buffer *buffer = memfd_of(base);

	if (munmap(buffer->window, base->size))
		return fail_call(base->node, "munmap");
	if (buffer->fd >= 0)
		close(buffer->fd);
	add_used(base->node, -buffer->charged);
	free(buffer);
	return 0;
}

int memfd_export(struct buffer *buffer, int *fd)
{
	int copy = fcntl(memfd_of(buffer)->fd, F_DUPFD_CLOEXEC, 0);

	if (copy < 0)
		return fail_call(buffer->node, "fcntl");
	*fd = copy;
	return 0;
}

int memfd_import(int node, int fd, size_t size, struct buffer **result)
{
	struct stat file;

	if (fstat(fd, &file))
		return fail_call(node, "fstat");
	if (!S_ISREG(file.st_mode) || (size_t)file.st_size != size)
		return fail(-EINVAL, "fd %d is not a buffer of %s; pass an exported one", fd,
			    size_text(size).s);
	return wrap(node, fd, size, true, result);
}

/*
 * A real driver would fill in and clear its devices' page tables in these three. These devices run
 * no code, so they have none, and a copy finds its bytes through the struct mapping.
 */
int memfd_map(struct mapping *mapping __maybe_unused)
{
	return 0;
}

int memfd_unmap(struct mapping *mapping __maybe_unused)
{
	return 0;
}

int memfd_set_access(struct mapping *mapping, const int *nodes, size_t count,
		     enum berth_access access)
{
	for (size_t i = 0; i < count; i++)
		if (node_is_cpu(nodes[i]) && access != BERTH_ACCESS_NONE)
			return fail(-EOPNOTSUPP,
				    "the CPU cannot reach the memory of %s; use berth_copy()",
				    node_text(mapping->buffer->node).s);
	return 0;
}

/* Where the copy engine finds @span. One that has no mapping is host memory. */
static char *engine_address(const struct span *span)
{
	const struct mapping *mapping = span->mapping;

	if (!mapping)
		return span->addr;
	return memfd_of(mapping->buffer)->window + mapping->offset +
	       ((char *)span->addr - (char *)mapping->addr);
}

/* A real engine would be given the whole batch, and then be waited for once. */
int memfd_copy(const struct transfer *transfers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		memcpy(engine_address(&transfers[i].dst), engine_address(&transfers[i].src),
		       transfers[i].size);
	return 0;
}

int memfd_fill(const struct span *dst, uint8_t byte, size_t size)
{
	memset(engine_address(dst), byte, size);
	return 0;
}

/* A real driver would pin the pages here, and map them for its devices in the next call. */
int memfd_register(const struct memory_spec *spec __maybe_unused, void *addr, size_t size,
		   unsigned int flags __maybe_unused, struct registration **result)
{
	struct registration *registration = malloc(sizeof(*registration));

	if (!registration)
		return fail_no_metadata();
	*registration = (struct registration){ &memfd_backend, addr, size, .device_addr = addr };
	*result = registration;
	return 0;
}

int memfd_register_access(struct registration *registration __maybe_unused,
			  const int *nodes __maybe_unused, size_t count __maybe_unused,
			  enum berth_access access)
{
	if (access == BERTH_ACCESS_READ)
		return fail(-EOPNOTSUPP,
			    "registered pages cannot be read-only; ask for writing too");
	return 0;
}

int memfd_unregister(struct registration *registration)
{
	free(registration);
	return 0;
}
