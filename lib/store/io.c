// SPDX-License-Identifier: MIT
#include <errno.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/store/io.h"

/*
 * liburing maps rings by raw system calls, so ThreadSanitizer would take one
 * thread's ring for another's that had the same address before.
 */
static void order_rings(void)
{
#ifdef __SANITIZE_THREAD__
	static unsigned int rings;

	__atomic_add_fetch(&rings, 1, __ATOMIC_ACQ_REL);
#endif
}

static void start_ring(struct io *io)
{
	if (io->started)
		return;
	io->started = true;
	io->has_ring = !io_uring_queue_init(1, &io->ring, 0);
	order_rings();
}

static void forget_buffer(struct io *io)
{
	if (io->fixed.iov_len)
		io_uring_unregister_buffers(&io->ring);
	io->fixed = (struct iovec){ NULL, 0 };
}

void io_close(struct io *io)
{
	/* The kernel takes a ring down in its own time, and would keep the pages until then. */
	forget_buffer(io);
	order_rings();
	if (io->has_ring)
		io_uring_queue_exit(&io->ring);
	io->has_ring = false;
}

void io_set_buffer(struct io *io, void *data, size_t size)
{
	struct iovec buffer = { data, size };

	start_ring(io);
	if (!io->has_ring || io->fixed_refused ||
	    (io->fixed.iov_base == data && io->fixed.iov_len == size))
		return;
	forget_buffer(io);
	io->fixed_refused = io_uring_register_buffers(&io->ring, &buffer, 1);
	if (!io->fixed_refused)
		io->fixed = buffer;
}

void io_start(struct io *io, struct io_request *request)
{
	char *data = request->data + request->moved;
	size_t size = request->size - request->moved;
	uint64_t offset = request->offset + request->moved;
	bool fixed = (uintptr_t)data - (uintptr_t)io->fixed.iov_base < io->fixed.iov_len;
	int fd = request->file->fd, ret;
	struct io_uring_sqe *sqe;

	start_ring(io);
	request->direct = load_relaxed(&request->file->io) & BERTH_IO_DIRECT;
	request->submitted = false;
	if (!io->has_ring)
		return;
	sqe = io_uring_get_sqe(&io->ring);
	if (request->writing && fixed)
		io_uring_prep_write_fixed(sqe, fd, data, size, offset, 0);
	else if (request->writing)
		io_uring_prep_write(sqe, fd, data, size, offset);
	else if (fixed)
		io_uring_prep_read_fixed(sqe, fd, data, size, offset, 0);
	else
		io_uring_prep_read(sqe, fd, data, size, offset);
	do
		ret = io_uring_submit(&io->ring);
	while (ret == -EINTR);
	request->submitted = ret > 0;
	if (!request->submitted)
		io_close(io);
}

/* Returns the bytes that were moved, or an errno. */
static ssize_t complete(struct io *io, const struct io_request *request)
{
	char *data = request->data + request->moved;
	size_t size = request->size - request->moved;
	uint64_t offset = request->offset + request->moved;
	struct io_uring_cqe *cqe;
	ssize_t result;

	if (!request->submitted) {
		result = request->writing ? pwrite(request->file->fd, data, size, offset) :
					    pread(request->file->fd, data, size, offset);
		return result < 0 ? -errno : result;
	}
	/* Giving up is not safe, and completions arrive even if waiting for them is refused. */
	while ((result = io_uring_wait_cqe(&io->ring, &cqe)))
		if (result != -EINTR)
			usleep(1000);
	result = cqe->res;
	io_uring_cqe_seen(&io->ring, cqe);
	return result;
}

/* Gives up the way that @err speaks against. False if there is none, or the disk itself failed. */
static bool fall_back(struct io *io, struct io_request *request, int err)
{
	if (err == -EIO || err == -ENOSPC || err == -EDQUOT || err == -EFBIG || err == -EFAULT)
		return false;
	if (request->direct && (err == -EINVAL || !request->submitted))
		return !file_use_cache(request->file);
	io_close(io);
	return request->submitted;
}

int io_finish(struct io *io, struct io_request *request)
{
	for (;; io_start(io, request)) {
		ssize_t result = complete(io, request);

		if (!result)
			return request->writing ? -EIO : -ENODATA;
		if (result > 0 && request->moved + result >= request->needed)
			return 0;
		/*
		 * A ring goes on after a short write by itself, and on FUSE it may then take the
		 * wrong bytes. So none of that write is trusted.
		 */
		if (result > 0 && request->writing && request->submitted) {
			io_close(io);
			continue;
		}
		/* Direct I/O can go on only from an aligned point. */
		if (result > 0 && request->direct)
			result = (ssize_t)align_down(result, page_size()) ?: -EINVAL;
		if (result > 0)
			request->moved += result;
		else if (result != -EINTR && !fall_back(io, request, result))
			return result;
	}
}
