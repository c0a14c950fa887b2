// SPDX-License-Identifier: MIT
#include <errno.h>
#include <signal.h>
#include <unistd.h>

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

int evict_thread_start(pthread_t *thread, void *(*function)(void *data), void *data)
{
	sigset_t blocked, old;
	int ret;

	/* A fault is the thread's own, and would skip the program's handler if it were blocked. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSYS);
	pthread_sigmask(SIG_BLOCK, &blocked, &old);
	ret = pthread_create(thread, NULL, function, data);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return -ret;
}

static void perform(const struct io_queue *queue, struct io_request *request)
{
	ssize_t moved = queue->writing ?
				pwrite(queue->fd, request->data, request->size, request->offset) :
				pread(queue->fd, request->data, request->size, request->offset);

	request->result = moved < 0 ? -errno : moved;
}

static struct io_request *take_first(struct list *list)
{
	struct io_request *request = list_first_entry(list, struct io_request, link);

	list_del(&request->link);
	return request;
}

static void *worker(void *data)
{
	struct io_queue *queue = data;

	pthread_mutex_lock(&queue->lock);
	while (!queue->closing) {
		struct io_request *request;

		if (list_empty(&queue->waiting)) {
			pthread_cond_wait(&queue->work, &queue->lock);
			continue;
		}
		request = take_first(&queue->waiting);
		pthread_mutex_unlock(&queue->lock);
		perform(queue, request);
		pthread_mutex_lock(&queue->lock);
		list_add_tail(&request->link, &queue->finished);
		pthread_cond_signal(&queue->result);
	}
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

void io_queue_open(struct io_queue *queue, int fd, bool writing, unsigned int depth, bool try_ring)
{
	*queue = (struct io_queue){
		.fd = fd,
		.writing = writing,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.work = PTHREAD_COND_INITIALIZER,
		.result = PTHREAD_COND_INITIALIZER,
	};
	list_init(&queue->waiting);
	list_init(&queue->finished);
	queue->has_ring = try_ring && !io_uring_queue_init(depth, &queue->ring, 0);
	order_rings();
	if (queue->has_ring || depth == 1)
		return;
	while (queue->nr_threads < min_size(depth, IO_THREADS) &&
	       !evict_thread_start(&queue->threads[queue->nr_threads], worker, queue))
		queue->nr_threads++;
}

bool io_queue_register(struct io_queue *queue, void *data, size_t size)
{
	struct iovec buffer = { data, size };

	if (!queue->has_ring || io_uring_register_buffers(&queue->ring, &buffer, 1))
		return false;
	queue->registered = buffer;
	return true;
}

static int submit_to_ring(struct io_queue *queue, struct io_request *request)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&queue->ring);
	bool fixed = (uintptr_t)request->data - (uintptr_t)queue->registered.iov_base <
		     queue->registered.iov_len;
	int fd = queue->fd, ret;

	if (!sqe)
		return -EAGAIN;
	if (queue->writing && fixed)
		io_uring_prep_write_fixed(sqe, fd, request->data, request->size, request->offset,
					  0);
	else if (queue->writing)
		io_uring_prep_write(sqe, fd, request->data, request->size, request->offset);
	else if (fixed)
		io_uring_prep_read_fixed(sqe, fd, request->data, request->size, request->offset, 0);
	else
		io_uring_prep_read(sqe, fd, request->data, request->size, request->offset);
	io_uring_sqe_set_data(sqe, request);
	do
		ret = io_uring_submit(&queue->ring);
	while (ret == -EINTR);
	if (ret > 0)
		return 0;
	return ret ? ret : -EAGAIN;
}

int io_queue_submit(struct io_queue *queue, struct io_request *request)
{
	if (queue->has_ring)
		return submit_to_ring(queue, request);
	if (!queue->nr_threads)
		perform(queue, request);
	pthread_mutex_lock(&queue->lock);
	list_add_tail(&request->link, queue->nr_threads ? &queue->waiting : &queue->finished);
	pthread_cond_signal(&queue->work);
	pthread_mutex_unlock(&queue->lock);
	return 0;
}

static struct io_request *wait_on_ring(struct io_queue *queue)
{
	struct io_request *request;
	struct io_uring_cqe *cqe;
	int ret;

	/* Giving up is not safe, and completions arrive even if waiting for them is refused. */
	while ((ret = io_uring_wait_cqe(&queue->ring, &cqe)))
		if (ret != -EINTR)
			usleep(1000);
	request = io_uring_cqe_get_data(cqe);
	request->result = cqe->res;
	io_uring_cqe_seen(&queue->ring, cqe);
	return request;
}

struct io_request *io_queue_wait(struct io_queue *queue)
{
	struct io_request *request;

	if (queue->has_ring)
		return wait_on_ring(queue);
	pthread_mutex_lock(&queue->lock);
	while (list_empty(&queue->finished))
		pthread_cond_wait(&queue->result, &queue->lock);
	request = take_first(&queue->finished);
	pthread_mutex_unlock(&queue->lock);
	return request;
}

void io_queue_close(struct io_queue *queue)
{
	/* The kernel takes a ring down in its own time, and would keep the pages until then. */
	if (queue->registered.iov_len)
		io_uring_unregister_buffers(&queue->ring);
	order_rings();
	if (queue->has_ring)
		io_uring_queue_exit(&queue->ring);
	pthread_mutex_lock(&queue->lock);
	queue->closing = true;
	pthread_cond_broadcast(&queue->work);
	pthread_mutex_unlock(&queue->lock);
	for (unsigned int i = 0; i < queue->nr_threads; i++)
		pthread_join(queue->threads[i], NULL);
	pthread_cond_destroy(&queue->result);
	pthread_cond_destroy(&queue->work);
	pthread_mutex_destroy(&queue->lock);
}
