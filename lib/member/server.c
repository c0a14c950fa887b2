// SPDX-License-Identifier: MIT
/*
 * A member's server. Its thread only accepts requests and shows that the process runs. Each
 * request gets a thread of its own, so a slow eviction or peer holds up no other.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/thread.h"
#include "lib/member/answer.h"
#include "lib/store/pipeline.h"

/* Connections that have not yet said anything. A new one displaces the oldest. */
#define CALLERS_MAX 64
#define WORKERS_MAX SEATS_MAX

struct group_worker {
	int fd;
	struct message request;
};

static struct {
	struct pollfd polled[1 + CALLERS_MAX]; /* The listener, then the callers, oldest first. */
	uint64_t since[1 + CALLERS_MAX];
	unsigned int count, workers;
	struct file_identity listener;
	uint64_t mended_ns;
	uint64_t progress; /* pipelines_progress() at the last beat. */
} server;

static struct seat *own_seat(void)
{
	return &member_board.file->seats[member_board.seat];
}

/* Whatever another member concluded, one with no request left to answer is not hung. */
static void beat(void)
{
	uint64_t progress = pipelines_progress();
	struct seat *seat = own_seat();

	moment_set(&seat->beat);
	store_relaxed(&seat->progress, progress);
	if (progress != server.progress || !load_relaxed(&server.workers))
		store_relaxed(&seat->hung, 0);
	server.progress = progress;
}

static void *run_worker(void *data)
{
	struct group_worker *worker = data;

	answer_request(worker->fd, &worker->request);
	group_fd_close(worker->fd);
	free(worker);
	if (!__atomic_sub_fetch(&server.workers, 1, __ATOMIC_RELAXED))
		store_relaxed(&own_seat()->hung, 0);
	return NULL;
}

/* Takes over @fd. A caller that cannot be served finds its connection closed. */
static void start_worker(int fd, const struct message *request)
{
	struct group_worker *worker = malloc(sizeof(*worker));

	if (__atomic_add_fetch(&server.workers, 1, __ATOMIC_RELAXED) > WORKERS_MAX || !worker)
		goto out_refuse;
	*worker = (struct group_worker){ fd, *request };
	if (thread_start_detached(run_worker, worker))
		goto out_refuse;
	return;

out_refuse:
	__atomic_sub_fetch(&server.workers, 1, __ATOMIC_RELAXED);
	free(worker);
	group_fd_close(fd);
}

static void forget_caller(unsigned int i)
{
	server.count--;
	memmove(&server.polled[i], &server.polled[i + 1],
		(server.count - i) * sizeof(*server.polled));
	memmove(&server.since[i], &server.since[i + 1], (server.count - i) * sizeof(*server.since));
}

/* A request whose sender has given up, as it does while this process is stopped, is dropped. */
static void hear_caller(unsigned int i, uint64_t now)
{
	struct pollfd caller = server.polled[i];
	struct message request;
	int ret = caller.revents & POLLHUP ? -ECONNRESET : wire_receive(caller.fd, &request);

	if (ret == -EAGAIN && now - server.since[i] < HUNG_MS * NS_PER_MS)
		return;
	forget_caller(i);
	if (!ret && request.type < MESSAGE_POOL)
		start_worker(caller.fd, &request);
	else
		group_fd_close(caller.fd);
}

static void accept_caller(uint64_t now)
{
	int fd = wire_accept(server.polled[0].fd);

	/* Out of descriptors, the listener stays readable, and polling it would spin. */
	server.polled[0].events = fd >= 0 || fd == -EAGAIN || fd == -EACCES ? POLLIN : 0;
	if (fd < 0)
		return;
	if (server.count == ARRAY_SIZE(server.polled)) {
		group_fd_close(server.polled[1].fd);
		forget_caller(1);
	}
	server.since[server.count] = now;
	server.polled[server.count++] = (struct pollfd){ fd, POLLIN };
}

/* A program that has closed the listener has closed the callers too, and may reuse the numbers. */
static void look_after_files(uint64_t now)
{
	int *listener = &server.polled[0].fd;
	bool lost = *listener >= 0 && fd_is_lost(*listener, &server.listener);

	if (lost) {
		while (server.count)
			group_fd_forget(server.polled[--server.count].fd);
		server.count = 1;
		*listener = -1;
	}
	if (!lost && now - server.mended_ns < BEAT_MS * NS_PER_MS)
		return;
	server.mended_ns = now;
	member_mend(listener);
	fd_identify(*listener, &server.listener);
}

static void *serve(void *data __maybe_unused)
{
	pthread_setname_np(pthread_self(), "berth-group");
	for (;;) {
		uint64_t now;

		poll(server.polled, server.count, BEAT_MS);
		now = clock_ns();
		beat();
		look_after_files(now);
		for (unsigned int i = server.count; --i;)
			hear_caller(i, now);
		accept_caller(now);
		ledger_trim_idle();
	}
	return NULL;
}

int server_start(void)
{
	int ret, fd = wire_listen(&member_board);

	if (fd < 0)
		return fd;
	server.polled[0] = (struct pollfd){ fd, POLLIN };
	fd_identify(fd, &server.listener);
	server.mended_ns = clock_ns();
	server.count = 1;
	server.workers = 0;
	ret = thread_start_detached(serve, NULL);
	if (ret) {
		group_fd_close(fd);
		return fail(ret, "cannot start a thread: %s", errno_text(ret).s);
	}
	return 0;
}
