// SPDX-License-Identifier: MIT
/* Buffers: physical memory that lives while the caller or a mapping has it. */
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/handle.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/vm/vm.h"

static struct handle_table handles;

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

DEFINE_CALL(berth_vm_granularity, const struct berth_buffer_opts *, opts, size_t *, min, size_t *,
	    best)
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

/* Creates the memory of @buffer, or imports it if there is an @fd. */
static int obtain(struct vm_buffer *buffer, size_t size, const int *fd)
{
	const struct home *home = &buffer->home;
	const struct backend *backend = home->traits.backend;
	int ret = check_home(home);

	if (ret)
		return ret;
	if (!size)
		return fail(-EINVAL, "a buffer of 0 bytes cannot be mapped; give its size");
	ret = vm_check_multiple("size", size, home->traits.granule);
	if (ret)
		return ret;
	if (fd && !backend->import_fd)
		return fail(-EOPNOTSUPP, "%s cannot import memory", node_text(home->spec.node).s);
	if (fd)
		return backend->import_fd(home->spec.node, *fd, size, &buffer->buffer);
	ret = home_check_size(home, size);
	if (ret)
		return ret;
	ret = budget_count_buffer(home_budget(home), size);
	if (ret)
		return ret;
	ret = backend->create(&home->spec, NULL, size, &buffer->buffer);
	if (ret)
		budget_count_buffer(home_budget(home), -(int64_t)size);
	return ret;
}

/* Under vm_lock(). It takes over @home, also if it fails. */
static int buffer_create(struct home *home, size_t size, const int *fd, struct vm_buffer **result)
{
	struct vm_buffer *buffer = calloc(1, sizeof(*buffer));
	int ret;

	vm_retry_buffers();
	if (buffer)
		buffer->handle = handle_add(&handles, buffer);
	if (!buffer || !buffer->handle) {
		ret = fail_no_metadata();
		goto out_free;
	}
	buffer->home = *home;
	buffer->refs = 1;
	buffer->imported = fd;
	buffer->epoch = process_epoch();
	ret = obtain(buffer, size, fd);
	if (ret)
		goto out_remove;
	*result = buffer;
	return 0;

out_remove:
	handle_remove(&handles, buffer->handle);
out_free:
	free(buffer);
	home_exit(home);
	return ret;
}

DEFINE_CALL(berth_buffer_create, const struct berth_buffer_opts *, opts, size_t, size,
	    struct berth_buffer **, result)
{
	struct berth_buffer_opts asked;
	struct vm_buffer *buffer;
	struct home home;
	int ret = sized_in(&asked, opts);

	if (ret)
		return ret;
	if (!result)
		return fail(-EINVAL, "berth_buffer_create needs a place for the buffer");
	ret = open_home(opts, &home);
	if (ret)
		return ret;
	vm_lock();
	ret = buffer_create(&home, size, NULL, &buffer);
	if (!ret) {
		buffer->exportable = asked.flags & BERTH_POOL_EXPORTABLE;
		*result = buffer->handle;
	}
	vm_unlock();
	return ret;
}

int vm_buffer_import(int node, int fd, size_t size, struct vm_buffer **buffer)
{
	struct home home;
	int ret = nodes_open(&node, 1);

	if (ret)
		return ret;
	if (fd < 0)
		return fail(-EBADF, "%d is not a descriptor; pass the one that was exported", fd);
	ret = home_open(&home, &(struct memory_spec){ .node = node }, NULL);
	if (ret)
		return ret;
	ret = buffer_create(&home, size, &fd, buffer);
	if (!ret)
		(*buffer)->exportable = true;
	return ret;
}

int vm_buffer_find(const struct berth_buffer *handle, struct vm_buffer **buffer)
{
	*buffer = handle_find(&handles, handle);
	if (!*buffer)
		return fail(-EINVAL,
			    "%p is not a buffer, or was released; use one from berth_buffer_create",
			    (const void *)handle);
	return (*buffer)->epoch == process_epoch() ? 0 : vm_fail_forked();
}

/* Gives the memory to its driver, and frees the buffer if that takes it. */
static int give_back(struct retry *retry)
{
	struct vm_buffer *buffer = container_of(retry, struct vm_buffer, retry);
	size_t size;
	int ret;

	if (buffer->epoch != process_epoch())
		return vm_fail_forked();
	size = buffer->buffer->size;
	ret = buffer->buffer->backend->release(buffer->buffer);
	if (ret)
		return ret;
	if (!buffer->imported)
		budget_count_buffer(home_budget(&buffer->home), -(int64_t)size);
	handle_remove(&handles, buffer->handle);
	home_exit(&buffer->home);
	free(buffer);
	return 0;
}

void vm_retry_buffers(void)
{
	retry_run_quietly(&handles);
}

void vm_buffer_put(struct vm_buffer *buffer)
{
	if (--buffer->refs)
		return;
	retry_later(&buffer->retry, &handles, give_back);
	vm_retry_buffers();
}

void vm_buffer_disown(struct vm_buffer *buffer)
{
	handle_remove(&handles, buffer->handle);
	vm_buffer_put(buffer);
}

static int release(struct berth_buffer *handle)
{
	struct vm_buffer *buffer;
	int ret = vm_buffer_find(handle, &buffer);

	if (ret)
		return ret;
	/* If the driver refuses, the caller gets the error and keeps the handle to try again. */
	if (buffer->refs == 1)
		return give_back(&buffer->retry);
	vm_buffer_disown(buffer);
	return 0;
}

DEFINE_CALL(berth_buffer_release, struct berth_buffer *, handle)
{
	int ret;

	vm_lock();
	vm_retry_buffers();
	ret = handle ? release(handle) : 0;
	vm_unlock();
	return ret;
}
