// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/share/peer.h"
#include "selftests/vm/probe.h"

enum order {
	IMPORT,
	EXPORT,
	WRITE_PATTERN,
	CHECK_PATTERN
};

/* An order, and then its answer. A share.fd that is not negative travels with it. */
struct message {
	enum order order;
	int result;
	uint64_t number;
	struct berth_share share;
};

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

static int send_message(int socket, struct message *message)
{
	union control control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct iovec data = { message, sizeof(*message) };
	struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };

	if (message->share.fd >= 0) {
		memcpy(CMSG_DATA(&control.header), &message->share.fd, sizeof(int));
		header.msg_control = &control;
		header.msg_controllen = sizeof(control);
	}
	return sendmsg(socket, &header, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static int receive_message(int socket, struct message *message)
{
	struct iovec data = { message, sizeof(*message) };
	union control control;
	struct msghdr header = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control) };

	if (recvmsg(socket, &header, 0) != sizeof(*message))
		return -EPIPE;
	if (header.msg_controllen)
		memcpy(&message->share.fd, CMSG_DATA(&control.header), sizeof(int));
	return 0;
}

static int obey(struct message *message, const struct berth_pool_opts *opts)
{
	static struct berth_pool *pool;
	static size_t size;
	static void *block;
	int ret;

	switch (message->order) {
	case IMPORT:
		size = message->share.size;
		ret = berth_import(&message->share, opts->node, &block);
		close(message->share.fd);
		message->share.fd = -1;
		return ret;
	case EXPORT:
		size = message->number;
		message->share.sz = sizeof(message->share);
		return berth_pool_create(opts, &pool)		  ?:
			       berth_alloc(pool, size, 0, &block) ?:
			       berth_export(block, &message->share);
	case WRITE_PATTERN:
		return pattern_write(block, size, message->number);
	default:
		return pattern_check(block, size, message->number);
	}
}

static void serve(int socket, const struct berth_pool_opts *opts)
{
	struct message message;

	while (!receive_message(socket, &message)) {
		message.result = obey(&message, opts);
		if (message.result)
			fprintf(stderr, "# peer: %s\n", berth_last_error());
		send_message(socket, &message);
	}
	if (model_of(opts->node))
		model_of(opts->node)->allow_leaks();
	_exit(0);
}

int peer_start(struct peer *peer, int node, enum berth_memory memory)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends))
		return -errno;
	*peer = (struct peer){ fork(), ends[0] };
	if (peer->pid < 0)
		return -errno;
	close(ends[!!peer->pid]);
	if (!peer->pid)
		serve(ends[1], &(struct berth_pool_opts){ .sz = sizeof(struct berth_pool_opts),
							  .node = node,
							  .memory = memory,
							  .flags = BERTH_POOL_EXPORTABLE });
	return 0;
}

void peer_stop(struct peer *peer)
{
	if (peer->pid <= 0)
		return;
	close(peer->socket);
	waitpid(peer->pid, NULL, 0);
	peer->pid = 0;
}

static int ask(struct peer *peer, struct message *message)
{
	int ret = send_message(peer->socket, message);

	if (!ret)
		ret = receive_message(peer->socket, message);
	return ret ? ret : message->result;
}

int peer_import(struct peer *peer, const struct berth_share *share)
{
	return ask(peer, &(struct message){ IMPORT, .share = *share });
}

int peer_export(struct peer *peer, size_t size, struct berth_share *share)
{
	struct message message = { EXPORT, .number = size, .share.fd = -1 };
	int ret = ask(peer, &message);

	*share = message.share;
	return ret;
}

int peer_write(struct peer *peer, uint64_t seed)
{
	return ask(peer, &(struct message){ WRITE_PATTERN, .number = seed, .share.fd = -1 });
}

int peer_check(struct peer *peer, uint64_t seed)
{
	return ask(peer, &(struct message){ CHECK_PATTERN, .number = seed, .share.fd = -1 });
}
