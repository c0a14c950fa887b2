// SPDX-License-Identifier: MIT
/*
 * Host buffers. A plain chunk has no memory until it is mapped, as anonymous
 * pages. One that must outlive a mapping or leave the process is a memfd.
 */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/descriptor.h"
#include "lib/base/error.h"
#include "numa/host.h"

struct host_buffer {
	struct buffer base;
	struct placement *placement;   /* NULL for an import */
	int fd;			       /* -1 for a plain chunk */
	struct file_identity identity; /* Of @fd. */
	bool chunk;
	bool locked; /* A chunk that was mapped under mlockall(). */
	size_t huge_size;
};

/* Buffers leave the program the last eighth of its descriptors, or this many if that is fewer. */
#define SPARED_FDS 64

static struct host_buffer *host_buffer(struct buffer *buffer)
{
	return container_of(buffer, struct host_buffer, base);
}

static struct pages pages_of(const struct mapping *mapping)
{
	const struct host_buffer *buffer = host_buffer(mapping->buffer);

	return (struct pages){ mapping->addr, mapping->size, buffer->huge_size,
			       buffer->fd < 0 ? 0 : buffer->fd, .locked = buffer->locked };
}

static struct host_buffer *new_buffer(int node, enum berth_memory memory, size_t size)
{
	struct host_buffer *buffer = malloc(sizeof(*buffer));

	if (buffer)
		*buffer = (struct host_buffer){ .base = { &host_backend, node, memory, size },
						.fd = -1 };
	return buffer;
}

static int fail_no_fd(const char *call)
{
	return fail(
		errno == EMFILE || errno == ENFILE ? -errno : -ENOMEM,
		"shareable host memory takes a descriptor a buffer: %s: %s; raise \"ulimit -n\"",
		call, errno_text(errno).s);
}

static int fail_map(size_t size, int err)
{
	return fail(-ENOMEM, "cannot map %s of shareable host memory: %s; check vm.max_map_count",
		    size_text(size).s, errno_text(err).s);
}

/* The kernel hands out the lowest free number, so all those below @fd are in use. */
static bool is_spared(int fd)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) &&
	       (rlim_t)fd >= limit.rlim_cur - min_size(limit.rlim_cur / 8, SPARED_FDS);
}

/* Takes over @fd, which may be the -1 of a failed @call. */
static int keep_fd(struct host_buffer *buffer, int fd, const char *call)
{
	int ret;

	fd = fd_above_streams(fd);
	if (fd < 0)
		return fail_no_fd(call);
	if (is_spared(fd)) {
		errno = EMFILE;
		ret = fail_no_fd(call);
	} else {
		ret = fd_identify(fd, &buffer->identity) ? fail_no_fd("fstat") : 0;
	}
	if (ret)
		close(fd);
	else
		buffer->fd = fd;
	return ret;
}

/* Mapping a file of the program's would end in SIGBUS, or would overwrite that file. */
static int check_fd(const struct host_buffer *buffer)
{
	if (!fd_is_lost(buffer->fd, &buffer->identity))
		return 0;
	return fail(
		-EBADF,
		"the program has closed descriptor %d, which held this host memory; leave it open",
		buffer->fd);
}

/* The policy and the pages stay with the file after this mapping has gone. */
static int place_file(struct host_buffer *buffer)
{
	struct pages pages = { NULL, buffer->base.size, buffer->huge_size, buffer->fd,
			       .untouched = true };
	void *addr;
	int ret = addresses_reserve(pages.size, max_size(CHUNK_STEP, pages.huge_size), NULL, &addr);

	if (ret)
		return ret;
	pages.addr = addr;
	ret = pages_map_over(&pages, MAP_SHARED, 0);
	ret = ret ? fail_map(pages.size, ret) : pages_place(buffer->placement, &pages, false);
	addresses_drop(addr, pages.size);
	return ret;
}

static int open_file(struct host_buffer *buffer, size_t huge_size)
{
	unsigned int flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
	int ret;

	if (huge_size)
		flags |= MFD_HUGETLB | ilog2(huge_size) << MAP_HUGE_SHIFT;
	buffer->huge_size = huge_size;
	ret = keep_fd(buffer, memfd_create("berth", flags), "memfd_create");
	if (ret)
		return ret;
	/* Sealed, so that no importer can pull pages from under the others. */
	if (ftruncate(buffer->fd, buffer->base.size) ||
	    fcntl(buffer->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		ret = fail(-ENOMEM, "cannot size a memfd to %s: %s; free some memory",
			   size_text(buffer->base.size).s, errno_text(errno).s);
	else
		ret = place_file(buffer);
	if (ret) {
		close(buffer->fd);
		buffer->fd = -1;
	}
	return ret;
}

static int create_file(struct host_buffer *buffer)
{
	size_t huge_size = placement_huge_size(buffer->placement);
	struct rlimit limit;
	int ret;

	/* A memfd is a file, and sizing one past this limit raises SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && buffer->base.size > limit.rlim_cur)
		return fail(-ENOMEM,
			    "shareable host memory is a file, and %s is more than the %s that a "
			    "file may hold; raise \"ulimit -f\"",
			    size_text(buffer->base.size).s, size_text(limit.rlim_cur).s);
	ret = open_file(buffer, huge_size);
	if (!ret || !huge_size || ret == -EMFILE || ret == -ENFILE)
		return ret;
	ret = pages_no_huge(buffer->placement, buffer->base.size, ret);
	return ret ? ret : open_file(buffer, 0);
}

/* The kernel refuses a mapping larger than RAM and swap, but not one made from a reservation. */
static int check_size(size_t size)
{
	struct sysinfo info;
	uint64_t total;

	if (size <= GiB / 8 || sysinfo(&info))
		return 0;
	total = ((uint64_t)info.totalram + info.totalswap) * info.mem_unit;
	if (size <= total)
		return 0;
	return fail(-ENOMEM, "%s is more than this machine's %s of memory and swap; ask for less",
		    size_text(size).s, size_text(total).s);
}

int host_create(const struct memory_spec *spec, void *addr, size_t size, struct buffer **result)
{
	struct host_buffer *buffer;
	int ret = check_size(size);

	if (ret)
		return ret;
	buffer = new_buffer(spec->node, spec->memory, size);
	if (!buffer)
		return fail_no_metadata();
	buffer->placement = placement_get(spec->placement);
	buffer->chunk = addr;
	if (!addr || spec->flags & BERTH_POOL_EXPORTABLE)
		ret = create_file(buffer);
	if (ret)
		host_release(&buffer->base);
	else
		*result = &buffer->base;
	return ret;
}

int host_release(struct buffer *base)
{
	struct host_buffer *buffer = host_buffer(base);

	if (buffer->fd >= 0 && !fd_is_lost(buffer->fd, &buffer->identity))
		close(buffer->fd);
	placement_put(buffer->placement);
	free(buffer);
	return 0;
}

static bool wants_lock(const struct host_buffer *buffer)
{
	return buffer->placement && buffer->placement->flags & BERTH_PLACE_LOCK;
}

static int make_resident(struct host_buffer *buffer, const struct pages *pages)
{
	int ret = wants_lock(buffer) ? pages_lock(pages) : 0;

	return ret ? ret : pages_populate(buffer->placement, pages);
}

static int map_file(struct host_buffer *buffer, struct pages *pages, off_t offset)
{
	int ret = check_fd(buffer);

	if (ret)
		return ret;
	ret = pages_map_over(pages, MAP_SHARED, offset);
	if (ret)
		return fail_map(pages->size, ret);
	if (buffer->placement) {
		pages_advise(buffer->placement, pages);
		if (placement_eager(buffer->placement) ||
		    (pages->locked && new_mappings_are_populated()))
			ret = make_resident(buffer, pages);
	}
	if (ret)
		return ret;
	/* A child must not be able to write to its parent's pool. */
	if (buffer->chunk ? madvise(pages->addr, pages->size, MADV_DONTFORK) :
			    mprotect(pages->addr, pages->size, PROT_NONE))
		return fail_map(pages->size, errno);
	return 0;
}

int host_map(struct mapping *mapping)
{
	struct host_buffer *buffer = host_buffer(mapping->buffer);
	struct pages pages = pages_of(mapping);
	int ret = addresses_check(pages.addr, pages.size);

	if (ret)
		return ret;
	mapping->priv = NULL;
	if (buffer->fd < 0) {
		ret = pages_map(buffer->placement, &pages);
		buffer->huge_size = pages.huge_size;
		buffer->locked = pages.locked;
		return ret;
	}
	if (pages.huge_size &&
	    ((uintptr_t)pages.addr | pages.size | mapping->offset) % pages.huge_size)
		return fail(
			-EINVAL,
			"the buffer has %s pages; make address, size and offset multiples of that",
			size_text(pages.huge_size).s);
	ret = map_file(buffer, &pages, mapping->offset);
	if (ret)
		addresses_reset(pages.addr, pages.size);
	else if (buffer->chunk)
		buffer->locked = pages.locked;
	return ret;
}

int host_unmap(struct mapping *mapping)
{
	return addresses_reset(mapping->addr, mapping->size);
}

/* A free buffer's mapping keeps the CPU's access in @priv. */
static int protect(struct mapping *mapping, enum berth_access access)
{
	static const int protections[] = {
		[BERTH_ACCESS_NONE] = PROT_NONE,
		[BERTH_ACCESS_READ] = PROT_READ,
		[BERTH_ACCESS_READ_WRITE] = PROT_READ | PROT_WRITE,
	};

	if (mprotect(mapping->addr, mapping->size, protections[access]))
		return fail_map(mapping->size, errno);
	store_relaxed(&mapping->priv, (void *)(uintptr_t)access);
	return 0;
}

int host_set_access(struct mapping *mapping, const int *nodes __maybe_unused, size_t count,
		    enum berth_access access)
{
	struct host_buffer *buffer = host_buffer(mapping->buffer);
	struct pages pages = pages_of(mapping);

	if (!count)
		return 0;
	if (!buffer->chunk)
		return protect(mapping, access);
	if (access != BERTH_ACCESS_NONE)
		return make_resident(buffer, &pages);
	/* The sanitizers turn munlock() into nothing, but leave mlock2() alone. */
	if (wants_lock(buffer) && syscall(SYS_munlock, pages.addr, pages.size))
		return fail(-ENOMEM, "cannot unlock %s: %s; check vm.max_map_count",
			    size_text(pages.size).s, errno_text(errno).s);
	return 0;
}

int host_move(struct mapping *mapping, const struct memory_spec *spec)
{
	struct host_buffer *buffer = host_buffer(mapping->buffer);
	struct pages pages = pages_of(mapping);
	struct saved_error cause;
	int ret;

	if (!spec->placement || !buffer->chunk ||
	    (BERTH_NODE_KIND(spec->node) != BERTH_KIND_CPU && spec->memory != BERTH_MEMORY_HOST))
		return fail(-EXDEV, "host pages cannot become device memory in place");
	if (spec->placement->pages != buffer->placement->pages ||
	    placement_has_base_pages(spec->placement) !=
		    placement_has_base_pages(buffer->placement) ||
	    (spec->placement->flags ^ buffer->placement->flags) & BERTH_PLACE_LOCK)
		return fail(-EXDEV, "host pages cannot change their size or their lock in place");
	ret = pages_move(spec->placement, &pages);
	if (ret) {
		error_save(&cause);
		pages_move(buffer->placement, &pages);
		error_restore(&cause);
		return ret;
	}
	placement_get(spec->placement);
	placement_put(buffer->placement);
	buffer->placement = spec->placement;
	buffer->base.node = spec->node;
	buffer->base.memory = spec->memory;
	return 0;
}

void host_purge(struct mapping *mapping, void *addr, size_t size)
{
	const struct host_buffer *buffer = host_buffer(mapping->buffer);
	uintptr_t start = align_up((uintptr_t)addr, page_size());
	uintptr_t end = align_down((uintptr_t)addr + size, page_size());

	/* A page that was faulted in again would escape the checks that these placements made. */
	if (start >= end || buffer->placement->strict || placement_eager(buffer->placement))
		return;
	/* The kernel refuses pages that the program has locked, and those are meant to stay. */
	madvise((void *)start, end - start, buffer->fd < 0 ? MADV_DONTNEED : MADV_REMOVE);
}

/* Where the CPU reaches a span. @own is a temporary mapping, if the span's gives too little access. */
struct cpu_window {
	char *addr;
	void *own;
	size_t own_size;
};

static int open_window(const struct span *span, enum berth_access needed, struct cpu_window *window)
{
	struct mapping *mapping = span->mapping;
	struct host_buffer *buffer = mapping ? host_buffer(mapping->buffer) : NULL;
	void *own;

	*window = (struct cpu_window){ .addr = span->addr };
	if (!buffer || buffer->chunk || (uintptr_t)load_relaxed(&mapping->priv) >= needed)
		return 0;
	if (check_fd(buffer))
		return -EBADF;
	own = mmap(NULL, mapping->size, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->fd,
		   mapping->offset);
	if (own == MAP_FAILED)
		return fail_map(mapping->size, errno);
	*window = (struct cpu_window){ (char *)own + (window->addr - (char *)mapping->addr), own,
				       mapping->size };
	return 0;
}

static void close_window(const struct cpu_window *window)
{
	if (window->own)
		munmap(window->own, window->own_size);
}

int host_copy(const struct transfer *transfers, size_t count)
{
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++) {
		struct cpu_window dst, src;

		ret = open_window(&transfers[i].dst, BERTH_ACCESS_READ_WRITE, &dst);
		if (ret)
			break;
		ret = open_window(&transfers[i].src, BERTH_ACCESS_READ, &src);
		if (!ret)
			memmove(dst.addr, src.addr, transfers[i].size);
		close_window(&src);
		close_window(&dst);
	}
	return ret;
}

int host_fill(const struct span *dst, uint8_t byte, size_t size)
{
	struct cpu_window window;
	int ret = open_window(dst, BERTH_ACCESS_READ_WRITE, &window);

	if (!ret)
		memset(window.addr, byte, size);
	close_window(&window);
	return ret;
}

int host_export_fd(struct buffer *base, int *fd)
{
	struct host_buffer *buffer = host_buffer(base);
	int copy;

	if (buffer->fd < 0)
		return fail(-EINVAL, "this host memory is private; ask for BERTH_POOL_EXPORTABLE");
	if (check_fd(buffer))
		return -EBADF;
	copy = fd_duplicate(buffer->fd);
	if (copy < 0)
		return fail_no_fd("dup");
	*fd = copy;
	return 0;
}

static int fail_examine(int fd)
{
	if (errno == EBADF)
		return fail(-EBADF, "descriptor %d is not open", fd);
	return fail(-errno, "cannot examine descriptor %d: %s", fd, errno_text(errno).s);
}

static int check_import(int fd, size_t size, size_t *huge_size)
{
	int seals, flags = fcntl(fd, F_GETFL);
	struct stat status;
	struct statfs fs;

	if (flags < 0 || fstat(fd, &status) || fstatfs(fd, &fs))
		return fail_examine(fd);
	seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 && errno != EINVAL)
		return fail_examine(fd);
	if (seals < 0 || (flags & O_ACCMODE) != O_RDWR)
		return fail(-EINVAL,
			    "descriptor %d is not writable host memory; import a GPU's on that GPU",
			    fd);
	if (size > (uint64_t)status.st_size)
		return fail(-EINVAL, "descriptor %d holds %s, not %s", fd,
			    size_text(status.st_size).s, size_text(size).s);
	*huge_size = fs.f_type == HUGETLBFS_MAGIC ? fs.f_bsize : 0;
	return 0;
}

int host_import_fd(int node, int fd, size_t size, struct buffer **result)
{
	struct host_buffer *buffer;
	size_t huge_size = 0;
	int ret = check_import(fd, size, &huge_size);

	if (ret)
		return ret;
	buffer = new_buffer(node, BERTH_MEMORY_HOST, size);
	if (!buffer)
		return fail_no_metadata();
	buffer->huge_size = huge_size;
	ret = keep_fd(buffer, fd_duplicate(fd), "dup");
	if (ret) {
		free(buffer);
		return ret;
	}
	*result = &buffer->base;
	return 0;
}
