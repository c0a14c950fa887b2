// SPDX-License-Identifier: MIT
/* Segments: written on the host, then frozen for their node. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/call.h"
#include "lib/base/handle.h"
#include "lib/driver/node.h"
#include "lib/loader/loader.h"

#ifdef __CHECKER__
void __builtin___clear_cache(void *begin, void *end);
#endif

enum segment_state {
	SEGMENT_OPEN,
	SEGMENT_FREEZING,
	SEGMENT_FROZEN,
};

/* The object behind a struct berth_segment. */
struct loader_segment {
	struct berth_segment *handle;
	struct loader *loader;
	struct list link;
	enum segment_home home;
	enum segment_state state;
	bool write_protected;
	size_t size;
	char *addr;
	char *host; /* @addr, or the staged copy of device memory */
};

static struct handle_table handles;

static int find_segment(const struct berth_segment *handle, struct loader_segment **segment)
{
	*segment = handle_find(&handles, handle);
	if (*segment)
		return 0;
	return fail(-EINVAL, "segment is %s; pass one from berth_segment_alloc()",
		    handle ? "freed" : "NULL");
}

static bool is_staged(const struct loader_segment *segment)
{
	return segment->home == HOME_DEVICE_DATA || segment->home == HOME_DEVICE_CODE;
}

static enum segment_home home_of(const struct loader *loader, enum berth_segment_kind kind)
{
	if (kind == BERTH_SEGMENT_GLOBAL_PROGRAM)
		return HOME_PROGRAM;
	if (kind != BERTH_SEGMENT_CODE_AGENT)
		return loader->full_profile ? HOME_HOST_DATA : HOME_DEVICE_DATA;
	if (loader->full_profile || (loader->opts.flags & BERTH_LOADER_HOST_CODE))
		return HOME_HOST_CODE;
	return HOME_DEVICE_CODE;
}

static int check_request(const struct loader *loader, enum berth_segment_kind kind, size_t size,
			 uint64_t flags)
{
	if ((unsigned int)kind > BERTH_SEGMENT_CODE_AGENT)
		return fail(-EINVAL, "%d is not a kind of segment; use BERTH_SEGMENT_*", kind);
	if (flags & ~BERTH_SEGMENT_ZERO)
		return fail(-EINVAL, "unknown segment flags %#llx; use 0 or BERTH_SEGMENT_ZERO",
			    (unsigned long long)flags);
	if (!size)
		return fail(-EINVAL, "a segment's size is 0; leave an empty segment out");
	if (kind == BERTH_SEGMENT_CODE_AGENT && !node_is_cpu(loader->opts.node) &&
	    !loader->opts.invalidate_code)
		return fail(
			-EOPNOTSUPP,
			"code on %s needs the GPU's code caches invalidated, which takes a compute queue; set invalidate_code in struct berth_loader_opts",
			node_text(loader->opts.node).s);
	return 0;
}

static int obtain_memory(struct loader_segment *segment, size_t align, bool zero)
{
	struct berth_pool *pool;
	void *addr;
	int ret;

	ret = loader_pool(segment->loader, segment->home, &pool);
	if (ret)
		return ret;
	if (zero && !is_staged(segment))
		ret = berth_calloc(pool, 1, segment->size, align, &addr);
	else
		ret = berth_alloc(pool, segment->size, align, &addr);
	if (ret)
		return ret;

	segment->addr = addr;
	/* All of it goes to the GPU, so it never holds the heap's leftovers. */
	segment->host = is_staged(segment) ? calloc(1, segment->size) : addr;
	if (!segment->host) {
		berth_free(addr);
		return fail(-ENOMEM, "no host memory to stage it in; free some");
	}
	return 0;
}

DEFINE_CALL(berth_segment_alloc, struct berth_loader *, handle, enum berth_segment_kind, kind,
	    size_t, size, size_t, align, uint64_t, flags, struct berth_segment **, result)
{
	struct loader_segment *segment;
	struct loader *loader;
	int ret = loader_find(handle, &loader);

	if (ret)
		return ret;
	if (!result)
		return fail(-EINVAL, "segment is NULL; pass a place for the result");
	ret = check_request(loader, kind, size, flags);
	if (ret)
		return ret;
	segment = calloc(1, sizeof(*segment));
	if (!segment)
		return fail_no_metadata();

	segment->loader = loader;
	segment->home = home_of(loader, kind);
	segment->size = size;
	segment->handle = handle_add(&handles, segment);
	ret = segment->handle ? obtain_memory(segment, align, flags & BERTH_SEGMENT_ZERO) :
				fail_no_metadata();
	if (ret) {
		handle_remove(&handles, segment->handle);
		free(segment);
		return fail_in(ret, "a segment of %s", size_text(size).s);
	}
	pthread_mutex_lock(&loader->lock);
	list_add_tail(&segment->link, &loader->segments);
	pthread_mutex_unlock(&loader->lock);
	*result = segment->handle;
	return 0;
}

static int check_range(const struct loader_segment *segment, size_t offset, size_t size)
{
	if (offset > segment->size || size > segment->size - offset)
		return fail(-EINVAL,
			    "%zu bytes at offset %zu are out of bounds; the segment has %zu bytes",
			    size, offset, segment->size);
	return 0;
}

DEFINE_CALL(berth_segment_copy, struct berth_segment *, handle, size_t, offset, const void *, src,
	    size_t, size)
{
	struct loader_segment *segment;
	int ret = find_segment(handle, &segment) ?: check_range(segment, offset, size);

	if (ret)
		return ret;
	if (!src && size)
		return fail(-EINVAL, "src is NULL; pass %zu bytes of host memory", size);

	pthread_mutex_lock(&segment->loader->lock);
	if (segment->state != SEGMENT_OPEN)
		ret = fail(-EPERM,
			   "the segment at %p is frozen; copy before berth_segment_freeze()",
			   (void *)segment->addr);
	else if (size)
		memmove(segment->host + offset, src, size);
	pthread_mutex_unlock(&segment->loader->lock);
	return ret;
}

static int address_of(const struct berth_segment *handle, size_t offset, bool host, void **addr)
{
	struct loader_segment *segment;
	int ret = find_segment(handle, &segment) ?: check_range(segment, offset, 0);

	if (ret)
		return ret;
	if (!addr)
		return fail(-EINVAL, "addr is NULL; pass a place for the result");
	*addr = (host ? segment->host : segment->addr) + offset;
	return 0;
}

DEFINE_CALL(berth_segment_address, const struct berth_segment *, handle, size_t, offset, void **,
	    addr)
{
	return address_of(handle, offset, false, addr);
}

DEFINE_CALL(berth_segment_host_address, const struct berth_segment *, handle, size_t, offset,
	    void **, addr)
{
	return address_of(handle, offset, true, addr);
}

/* Host code is a whole buffer, so its pages hold nothing else. */
static int set_rights(struct loader_segment *segment, int prot)
{
	if (mprotect(segment->addr, align_up(segment->size, getpagesize()), prot)) {
		int ret = -errno;

		return fail(
			ret,
			"cannot make the code at %p %s: %s; check vm.max_map_count and the security policy",
			(void *)segment->addr, prot & PROT_WRITE ? "writable" : "executable",
			errno_text(ret).s);
	}
	segment->write_protected = !(prot & PROT_WRITE);
	return 0;
}

static int protect(struct loader_segment *segment)
{
	int ret = set_rights(segment, PROT_READ | PROT_EXEC);

	/* /dev may be mounted noexec. A GPU's right to execute is in its own page table. */
	if ((ret == -EACCES || ret == -EPERM) && !node_is_cpu(segment->loader->opts.node))
		ret = set_rights(segment, PROT_READ);
	return ret;
}

static int unprotect(struct loader_segment *segment)
{
	return segment->write_protected ? set_rights(segment, PROT_READ | PROT_WRITE) : 0;
}

static int invalidate(struct loader_segment *segment)
{
	const struct berth_loader_opts *opts = &segment->loader->opts;
	int ret = 0;

	if (node_is_cpu(opts->node))
		__builtin___clear_cache(segment->addr, segment->addr + segment->size);
	else
		ret = opts->invalidate_code(opts->data, opts->node, segment->addr, segment->size);
	return loader_operation_result(segment->loader, "invalidate_code", ret);
}

/* Protection comes last, so that a failure leaves nothing to undo. */
static int publish(struct loader_segment *segment)
{
	int ret = 0;

	if (is_staged(segment))
		ret = berth_copy(segment->addr, segment->host, segment->size);
	if (!ret && (segment->home == HOME_HOST_CODE || segment->home == HOME_DEVICE_CODE))
		ret = invalidate(segment);
	if (!ret && segment->home == HOME_HOST_CODE)
		ret = protect(segment);
	return ret;
}

/* Returns the state that it found, which it changes only if that is @from. */
static enum segment_state advance(struct loader_segment *segment, enum segment_state from,
				  enum segment_state to)
{
	enum segment_state state;

	pthread_mutex_lock(&segment->loader->lock);
	state = segment->state;
	if (state == from)
		segment->state = to;
	pthread_mutex_unlock(&segment->loader->lock);
	return state;
}

static int being_frozen(const struct loader_segment *segment)
{
	return fail(-EBUSY, "the segment at %p is being frozen; wait for that call to return",
		    (void *)segment->addr);
}

DEFINE_CALL(berth_segment_freeze, struct berth_segment *, handle)
{
	struct loader_segment *segment;
	enum segment_state state;
	int ret = find_segment(handle, &segment);

	if (ret)
		return ret;
	state = advance(segment, SEGMENT_OPEN, SEGMENT_FREEZING);
	if (state != SEGMENT_OPEN)
		return state == SEGMENT_FROZEN ? 0 : being_frozen(segment);

	ret = publish(segment);
	advance(segment, SEGMENT_FREEZING, ret ? SEGMENT_OPEN : SEGMENT_FROZEN);
	return ret;
}

DEFINE_CALL(berth_segment_free, struct berth_segment *, handle)
{
	struct loader_segment *segment;
	int ret;

	if (!handle)
		return 0;
	ret = find_segment(handle, &segment);
	if (ret)
		return ret;
	if (advance(segment, SEGMENT_OPEN, SEGMENT_OPEN) == SEGMENT_FREEZING)
		return being_frozen(segment);
	ret = unprotect(segment);
	if (!ret)
		ret = berth_free(segment->addr);
	if (ret)
		return ret;

	pthread_mutex_lock(&segment->loader->lock);
	list_del(&segment->link);
	pthread_mutex_unlock(&segment->loader->lock);
	handle_remove(&handles, handle);
	if (is_staged(segment))
		free(segment->host);
	free(segment);
	return 0;
}

int loader_free_segments(struct loader *loader)
{
	struct loader_segment *segment, *next;

	list_for_each_entry_safe(segment, next, &loader->segments, link) {
		int ret = berth_segment_free(segment->handle);

		if (ret)
			return ret;
	}
	return 0;
}
