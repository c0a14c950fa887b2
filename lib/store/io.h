/* SPDX-License-Identifier: MIT */
/*
 * One thread's reads and writes, by io_uring where the system allows it. A way that the system
 * refuses is given up for a plainer one: the ring for pread() and pwrite(), and direct I/O for
 * the page cache.
 */
#ifndef LIB_STORE_IO_H
#define LIB_STORE_IO_H

/* sparse minds that glibc and the kernel both define these, and lacks a macro of the compiler's. */
#ifdef __CHECKER__
#include <sys/uio.h>
#undef RWF_HIPRI
#undef RWF_DSYNC
#undef RWF_SYNC
#undef RWF_NOWAIT
#undef RWF_APPEND
#ifndef __GCC_ATOMIC_TEST_AND_SET_TRUEVAL
#define __GCC_ATOMIC_TEST_AND_SET_TRUEVAL 1
#endif
#endif

#include <liburing.h>

#include "lib/store/file.h"

/* Start it zeroed. */
struct io {
	bool started, has_ring;
	struct io_uring ring;
	struct iovec fixed; /* The memory that is registered with the ring. */
	bool fixed_refused;
};

struct io_request {
	struct store_file *file;
	bool writing;
	char *data;
	uint64_t offset;
	size_t size;
	size_t needed; /* A read may end at the end of the file once it has this many bytes. */

	size_t moved;
	bool direct, submitted; /* Of the part that is being moved. */
};

/*
 * For a thread of the program's. Some time after a ring is closed, the kernel interrupts each
 * thread that used it as a signal would, and the program's next wait would fail with EINTR.
 */
static inline void io_forgo_ring(struct io *io)
{
	io->started = true;
}

/* Makes this the memory that requests will mostly use, which spares the kernel pinning it. */
void io_set_buffer(struct io *io, void *data, size_t size);
/* Starts a request if that can be done without waiting. io_finish() must follow. */
void io_start(struct io *io, struct io_request *request);
/* Sets no last error. -ENODATA: the file is too short. -EFAULT: the kernel cannot pin the memory. */
int io_finish(struct io *io, struct io_request *request);
void io_close(struct io *io);

#endif
