// SPDX-License-Identifier: MIT
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "preload/courier.h"
#include "preload/gate.h"

#define PATIENCE_S 60

/* One buffer's size, with its descriptor beside it. */
struct parcel {
	uint64_t size;
	struct iovec part;
	struct msghdr header;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static courier_source *own_source;
static int listener = -1;

/* An abstract name leaves nothing behind when its process is killed. */
static socklen_t name_of(uint64_t address, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){ AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "berth-courier-%016llx",
			(unsigned long long)address);
}

/* Anybody can reach such a name, so both ends check that the other is the same user. */
static bool prepare_connection(int connection)
{
	struct timeval patience = { PATIENCE_S };
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	       peer.uid == geteuid() &&
	       !setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) &&
	       !setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
}

static struct cmsghdr *parcel_init(struct parcel *parcel)
{
	*parcel = (struct parcel){ .part = { &parcel->size, sizeof(parcel->size) } };
	parcel->header = (struct msghdr){ .msg_iov = &parcel->part,
					  .msg_iovlen = 1,
					  .msg_control = parcel->control,
					  .msg_controllen = sizeof(parcel->control) };
	return (struct cmsghdr *)parcel->control;
}

static void answer(int connection)
{
	struct parcel parcel;
	uint64_t key;
	bool going = prepare_connection(connection) &&
		     recv(connection, &key, sizeof(key), 0) == sizeof(key);

	for (uint64_t offset = 0; going; offset += parcel.size) {
		struct cmsghdr *rights = parcel_init(&parcel);
		int fd = own_source(key, offset, &parcel.size);

		if (fd < 0)
			break;
		rights->cmsg_level = SOL_SOCKET;
		rights->cmsg_type = SCM_RIGHTS;
		rights->cmsg_len = CMSG_LEN(sizeof(fd));
		memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
		going = sendmsg(connection, &parcel.header, MSG_NOSIGNAL) > 0;
		close(fd);
	}
}

static void *serve(void *unused __maybe_unused)
{
	for (;;) {
		int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

		/* The process may be out of descriptors for a while. */
		if (connection < 0) {
			usleep(10000);
			continue;
		}
		answer(connection);
		close(connection);
	}
	return NULL;
}

static void close_in_child(void)
{
	close(listener);
}

int courier_start(courier_source *source, uint64_t *address)
{
	struct sockaddr_un name;
	uint64_t random;

	listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (listener < 0 || getrandom(&random, sizeof(random), 0) != sizeof(random) ||
	    bind(listener, (struct sockaddr *)&name, name_of(random | 1, &name)) ||
	    listen(listener, SOMAXCONN)) {
		int ret = -errno;

		gate_say("cannot export memory: %s", strerror(-ret));
		if (listener >= 0)
			close(listener);
		return ret;
	}
	own_source = source;
	*address = random | 1;
	pthread_atfork(NULL, NULL, close_in_child);
	gate_start_thread(serve, "berth-courier");
	return 0;
}

int courier_ask(uint64_t address, uint64_t key)
{
	int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un name;
	socklen_t length = name_of(address, &name);

	if (connection < 0)
		return -1;
	if (!TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&name, length)) &&
	    prepare_connection(connection) && send(connection, &key, sizeof(key), MSG_NOSIGNAL) > 0)
		return connection;
	close(connection);
	return -1;
}

int courier_receive(int connection, uint64_t *size)
{
	struct parcel parcel;
	struct cmsghdr *rights = parcel_init(&parcel);
	int fd;

	if (TEMP_FAILURE_RETRY(recvmsg(connection, &parcel.header, MSG_CMSG_CLOEXEC)) <= 0 ||
	    parcel.header.msg_controllen < CMSG_LEN(sizeof(fd)))
		return -1;
	memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
	*size = parcel.size;
	return fd;
}
