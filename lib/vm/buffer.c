// SPDX-License-Identifier: MIT
/* Buffers: physical memory that lives while the caller or a mapping has it. */
#include <stdlib.h>

#include "lib/base/fork.h"
#include "lib/driver/node.h"
#include "lib/base/sized.h"
#include "lib/vm/vm.h"

/* Both under vm_lock(). */
static struct areas handles;
static DEFINE_LIST(refused);

static int open_home(const struct berth_buffer_opts *theirs, struct home *home)
{
	struct berth_buffer_opts opts;
	struct memory_spec spec;
	int ret = sized_in(&opts, theirs);

	if (ret)
		return ret;
	if (opts.reserved)
		return fail(-EINVAL, "opts->reserved is %u; leave it 0", opts.reserved);
	spec = (struct memory_spec){ opts.node, opts.memory, opts.grain, opts.flags };
	ret = home_open(home, &spec, opts.placement);
	if (ret || home->traits.backend == backend_of_node(home->spec.node))
		return ret;
	/* A driver that borrows private host pages may still make shareable ones itself. */
	home_exit(home);
	spec.flags |= BERTH_POOL_EXPORTABLE;
	return home_open(home, &spec, opts.placement);
}

static int check_home(const struct home *home)
{
	int node = home->spec.node;

	if (node_is_cpu(node))
		return 0;
	if (home->spec.memory == BERTH_MEMORY_SHARED)
		return fail(-EOPNOTSUPP,
			    "shared memory on %s exists only at its address; take it from a pool",
			    node_text(node).s);
	if (home->traits.passing_error)
		return home->traits.passing_error;
	if (home->traits.backend != backend_of_node(node))
		return fail(
			-EOPNOTSUPP,
			"the driver of %s cannot make a buffer of this host memory; create it on a CPU node",
			node_text(node).s);
	return 0;
}

int berth_vm_granularity(const struct berth_buffer_opts *opts, size_t *min, size_t *best)
{
	struct home home;
	int ret = open_home(opts, &home);

	if (ret)
		return ret;
	ret = check_home(&home);
	if (!ret && min)
		*min = home.traits.granule;
	if (!ret && best)
		*best = home.traits.best_granule;
	home_exit(&home);
	return ret;
}

static struct berth_buffer *new_buffer(void)
{
	struct berth_buffer *buffer = malloc(sizeof(*buffer));

	if (buffer)
		*buffer = (struct berth_buffer){
			.handle = { (uintptr_t)buffer, (uintptr_t)buffer + 1 },
			.refs = 1,
			.generation = process_generation(),
		};
	return buffer;
}

static void free_buffer(struct berth_buffer *buffer)
{
	home_exit(&buffer->home);
	free(buffer);
}

/* Creates the memory, or imports it if there is an @fd. Frees @buffer on failure. */
static int obtain(struct berth_buffer *buffer, size_t size, const int *fd)
{
	const struct home *home = &buffer->home;
	const struct backend *backend = home->traits.backend;
	int ret = check_home(home);

	vm_buffers_retry();
	if (!ret && !size)
		ret = fail(-EINVAL, "a buffer of 0 bytes cannot be mapped; give its size");
	if (!ret)
		ret = vm_check_multiple("size", size, home->traits.granule);
	if (!ret && !fd)
		ret = home_check_size(home, size);
	if (!ret)
		ret = vm_areas_prepare(&handles);
	if (!ret && fd)
		ret = backend->import_fd(home->spec.node, *fd, size, &buffer->buffer);
	else if (!ret)
		ret = backend->create(&home->spec, NULL, size, &buffer->buffer);
	if (ret)
		free_buffer(buffer);
	else
		vm_areas_add(&handles, &buffer->handle);
	return ret;
}

int berth_buffer_create(const struct berth_buffer_opts *opts, size_t size,
			struct berth_buffer **result)
{
	struct berth_buffer_opts asked;
	struct berth_buffer *buffer;
	int ret = sized_in(&asked, opts);

	if (ret)
		return ret;
	if (!result)
		return fail(-EINVAL, "berth_buffer_create needs a place for the buffer");
	buffer = new_buffer();
	if (!buffer)
		return fail_no_metadata();
	ret = open_home(opts, &buffer->home);
	if (ret) {
		free(buffer);
		return ret;
	}
	buffer->exportable = asked.flags & BERTH_POOL_EXPORTABLE;
	vm_lock();
	ret = obtain(buffer, size, NULL);
	vm_unlock();
	if (!ret)
		*result = buffer;
	return ret;
}

int vm_buffer_import(int node, int fd, size_t size, struct berth_buffer **result)
{
	struct berth_buffer *buffer;
	int ret = nodes_open(&node, 1);

	if (ret)
		return ret;
	if (fd < 0)
		return fail(-EBADF, "%d is not a descriptor; pass the one that was exported", fd);
	buffer = new_buffer();
	if (!buffer)
		return fail_no_metadata();
	ret = home_open(&buffer->home, &(struct memory_spec){ .node = node }, NULL);
	if (ret) {
		free(buffer);
		return ret;
	}
	buffer->exportable = true;
	ret = obtain(buffer, size, &fd);
	if (!ret)
		*result = buffer;
	return ret;
}

int vm_buffer_check(const struct berth_buffer *buffer)
{
	if (!areas_at(&handles, (uintptr_t)buffer))
		return fail(-EINVAL,
			    "%p is not a buffer, or was released; use one from berth_buffer_create",
			    (const void *)buffer);
	return buffer->generation == process_generation() ? 0 : vm_fail_forked();
}

static int give_back(struct berth_buffer *buffer)
{
	return buffer->buffer->backend->release(buffer->buffer);
}

/* Leaves the last error alone, since its callers succeed or fail for reasons of their own. */
void vm_buffers_retry(void)
{
	struct berth_buffer *buffer, *next;
	struct saved_error cause;

	if (list_empty(&refused))
		return;
	error_save(&cause);
	list_for_each_entry_safe(buffer, next, &refused, link) {
		if (buffer->generation != process_generation() || give_back(buffer))
			continue;
		list_del(&buffer->link);
		free_buffer(buffer);
	}
	error_restore(&cause);
}

void vm_buffer_put(struct berth_buffer *buffer)
{
	if (--buffer->refs)
		return;
	list_add_tail(&buffer->link, &refused);
	vm_buffers_retry();
}

void vm_buffer_disown(struct berth_buffer *buffer)
{
	vm_areas_remove(&handles, &buffer->handle);
	vm_buffer_put(buffer);
}

static int release(struct berth_buffer *buffer)
{
	int ret = vm_buffer_check(buffer);

	if (ret)
		return ret;
	if (buffer->refs > 1) {
		vm_buffer_disown(buffer);
		return 0;
	}
	/* The caller is there to be told of a refusal, and keeps the handle to try again. */
	ret = give_back(buffer);
	if (ret)
		return ret;
	vm_areas_remove(&handles, &buffer->handle);
	free_buffer(buffer);
	return 0;
}

int berth_buffer_release(struct berth_buffer *buffer)
{
	int ret;

	vm_lock();
	vm_buffers_retry();
	ret = buffer ? release(buffer) : 0;
	vm_unlock();
	return ret;
}
