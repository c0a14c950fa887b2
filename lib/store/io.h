/* SPDX-License-Identifier: MIT */
/* Reads or writes of one file, many at a time: by io_uring, or else by threads. */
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
#include <pthread.h>

#include "lib/base/list.h"

#define IO_DEPTH 32
#define IO_THREADS 8

struct io_request {
	struct list link;
	char *data;
	size_t size;
	uint64_t offset;
	ssize_t result; /* bytes moved, or a negative errno */
};

struct io_queue {
	int fd;
	bool writing;

	bool has_ring;
	struct io_uring ring;
	struct iovec registered;

	pthread_mutex_t lock;
	pthread_cond_t work, result;
	struct list waiting, finished;
	bool closing;
	pthread_t threads[IO_THREADS];
	unsigned int nr_threads;
};

/*
 * Cannot fail: without a ring it uses up to @depth threads, and without those
 * it does each request as it is submitted.
 */
void io_queue_open(struct io_queue *queue, int fd, bool writing, unsigned int depth, bool try_ring);
/* Whether the ring took this memory as its fixed buffer. Requests may use any memory. */
bool io_queue_register(struct io_queue *queue, void *data, size_t size);
/* Fails only if the ring does, and then nothing more may be submitted. Sets no last error. */
int io_queue_submit(struct io_queue *queue, struct io_request *request);
/* One of the requests that are out, once the kernel is done with its memory. */
struct io_request *io_queue_wait(struct io_queue *queue);
/* None is out. */
void io_queue_close(struct io_queue *queue);

/* Starts a thread that takes none of the program's signals. Returns a negative errno. */
int evict_thread_start(pthread_t *thread, void *(*function)(void *data), void *data);

#endif
