// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "lib/base/thread.h"
#include "lib/group/wire.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

bool silence_is_too_long(struct silence *silence, const struct board *board, unsigned int seat)
{
	uint64_t progress = load_relaxed(&board->file->seats[seat].progress), now = clock_ns();

	/* After a longer gap this process was stopped itself, which is not the member's fault. */
	if (silence->looked_ns)
		silence->waited_ns +=
			min_size(now - silence->looked_ns, 4 * SILENCE_LOOK_MS * NS_PER_MS);
	silence->looked_ns = now;
	if (silence->for_work && progress != silence->progress)
		silence->waited_ns = 0;
	silence->progress = progress;
	return silence->waited_ns >= HUNG_MS * NS_PER_MS || seat_is_stopped(board, seat);
}

/* A path through the descriptor is short enough, and leads to the folder that was checked. */
static struct sockaddr_un address_of(const struct board *board, uint64_t token)
{
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/thread-self/fd/%d/%s",
		 board->folder.fd, socket_name(token).s);
	return address;
}

int wire_listen(const struct board *board)
{
	struct sockaddr_un address = address_of(board, seat_token(board, board->seat));
	int ret, fd = group_fd(socket(AF_UNIX, SOCKET_TYPE, 0));

	if (fd < 0)
		return fail(fd, "cannot make a socket: %s", errno_text(fd).s);
	/* Linux gives the file that bind() makes the mode of the socket. */
	if (!fchmod(fd, GROUP_FILE_MODE) &&
	    !bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, SEATS_MAX))
		return fd;
	ret = -errno;
	group_fd_close(fd);
	return fail(ret, "cannot put a socket in its folder: %s", errno_text(ret).s);
}

/* Returns @fd, or closes it. */
static int check_peer(int fd, uid_t owner)
{
	socklen_t size = sizeof(struct ucred);
	struct ucred peer;

	if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	    (peer.uid == owner || !peer.uid))
		return fd;
	group_fd_close(fd);
	return fail(-EACCES, "another user is at the other end of its socket");
}

int wire_accept(int listener)
{
	int fd = group_fd(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	return fd < 0 ? fd : check_peer(fd, geteuid());
}

int wire_send(int fd, const struct message *message)
{
	while (send(fd, message, message_size(message->type), MSG_NOSIGNAL) < 0) {
		if (errno != EAGAIN)
			return -errno;
		/* The reader may first be waiting out another member that is hung. */
		if (!poll(&(struct pollfd){ fd, POLLOUT }, 1, 2 * HUNG_MS))
			return -ETIMEDOUT;
	}
	return 0;
}

int wire_receive(int fd, struct message *message)
{
	char bytes[sizeof(*message) + 1];
	ssize_t size = recv(fd, bytes, sizeof(bytes), 0);

	if (size <= 0)
		return size ? -errno : -ECONNRESET;
	return message_parse(message, bytes, size);
}

static int connect_to(const struct board *board, uint64_t token)
{
	struct sockaddr_un address = address_of(board, token);
	int fd, ret = folder_check_entry(&board->folder, socket_name(token).s, S_IFSOCK);

	if (ret)
		return ret;
	fd = group_fd(socket(AF_UNIX, SOCKET_TYPE, 0));
	if (fd < 0)
		return fd;
	if (!connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return check_peer(fd, board->folder.owner);
	ret = -errno;
	group_fd_close(fd);
	return ret;
}

bool wire_is_listening(const struct board *board, uint64_t token)
{
	int fd = connect_to(board, token);

	group_fd_close(fd);
	return fd >= 0;
}

/* The kernel gives a peer's id as the caller's namespace has it, even if that peer is stopped. */
int wire_visible_pid(const struct board *board, unsigned int seat, uint64_t pid_namespace)
{
	const struct seat *at = &board->file->seats[seat];
	socklen_t size = sizeof(struct ucred);
	struct ucred peer = { 0 };
	int fd;

	if (at->pid_namespace == pid_namespace)
		return at->pid;
	fd = connect_to(board, seat_token(board, seat));
	if (fd >= 0)
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	group_fd_close(fd);
	return peer.pid;
}

struct question wire_ask(const struct board *board, unsigned int seat,
			 const struct message *request)
{
	struct question question = { seat, seat_token(board, seat), -ETIMEDOUT };
	int ret;

	if (!seat_is_stopped(board, seat))
		question.fd = connect_to(board, question.token);
	ret = question.fd < 0 ? 0 : wire_send(question.fd, request);
	if (ret) {
		group_fd_close(question.fd);
		question.fd = ret;
	}
	return question;
}

int wire_await(const struct board *board, const struct question *question, struct message *answer,
	       struct silence *silence)
{
	int ret;

	if (question->fd < 0)
		return question->fd;
	while ((ret = wire_receive(question->fd, answer)) == -EAGAIN) {
		if (silence_is_too_long(silence, board, question->seat))
			return -ETIMEDOUT;
		poll(&(struct pollfd){ question->fd, POLLIN }, 1, SILENCE_LOOK_MS);
	}
	return !ret && answer->type < MESSAGE_POOL ? -EPROTO : ret;
}

bool wire_hung_up(int err)
{
	return err == -ENOENT || err == -ECONNREFUSED || err == -ECONNRESET || err == -EPIPE;
}
