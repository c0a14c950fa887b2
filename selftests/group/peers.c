// SPDX-License-Identifier: MIT
/* Peers that break the protocol, on the sockets of the test's own group. */
#include <glob.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include "lib/group/message.h"
#include "selftests/group/fixture.h"

#define SILENT_PEERS 200

/* Of the group's only member, relative to the test's folder. */
static struct sockaddr_un member_address(const struct test_folder *folder)
{
	struct sockaddr_un address = { AF_UNIX };
	glob_t files;

	if (chdir(folder->path) || glob(GROUP "/????????????????", 0, NULL, &files))
		abort();
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", files.gl_pathv[0]);
	globfree(&files);
	return address;
}

static int dial(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)))
		abort();
	return fd;
}

static bool is_answered(const struct sockaddr_un *address, const void *bytes, size_t size)
{
	int fd = dial(address);
	struct message answer;
	bool answered;

	if (send(fd, bytes, size, MSG_NOSIGNAL) != size)
		abort();
	answered = recv(fd, &answer, sizeof(answer), 0) > 0;
	close(fd);
	return answered;
}

TEST_F(group, a_malformed_or_oversized_request_is_dropped)
{
	static char large[64 * KiB];
	size_t size = message_size(MESSAGE_EVICT);
	struct sockaddr_un address;
	struct message good, bad;

	ADD_POOL(A, .units = 1);
	address = member_address(&self->folder);
	message_init(&good, MESSAGE_EVICT);
	good.steer.all = 1;

	for (size_t cut = 0; cut < size; cut += 7)
		ASSERT_FALSE(is_answered(&address, &good, cut));
	memcpy(large, &good, size);
	ASSERT_FALSE(is_answered(&address, large, size + 1));
	ASSERT_FALSE(is_answered(&address, large, sizeof(large)));
	bad = good;
	bad.version++;
	ASSERT_FALSE(is_answered(&address, &bad, size));
	bad = good;
	bad.type = NR_MESSAGE_TYPES;
	ASSERT_FALSE(is_answered(&address, &bad, size));
	bad = good;
	bad.steer.tier = BERTH_TIER_DISCARD + 1;
	ASSERT_FALSE(is_answered(&address, &bad, size));
	bad = good;
	memset(bad.steer.name, 'x', sizeof(bad.steer.name));
	ASSERT_FALSE(is_answered(&address, &bad, size));
	message_init(&bad, MESSAGE_GIVE);
	bad.room.device = DEVICES_MAX;
	ASSERT_FALSE(is_answered(&address, &bad, message_size(MESSAGE_GIVE)));
	message_init(&bad, MESSAGE_DONE);
	ASSERT_FALSE(is_answered(&address, &bad, message_size(MESSAGE_DONE)));
	ASSERT_STATE(RESIDENT, A, 0);

	ASSERT_TRUE(is_answered(&address, &good, size));
	ASSERT_STATE(EVICTED, A, 0);
	ASSERT_TAKES_TURN(A, 0);
}

TEST_F(group, peers_that_say_or_read_nothing_hold_nobody_up)
{
	struct sockaddr_un address;
	struct message request;
	int fds[SILENT_PEERS];
	char byte;

	SET_LIMIT(1);
	ADD_POOL(A, .units = 1);
	address = member_address(&self->folder);
	message_init(&request, MESSAGE_LIST);
	for (int i = 0; i < SILENT_PEERS; i++) {
		fds[i] = dial(&address);
		/* Some ask, and then read nothing or hang up. */
		if (i % 10 >= 8)
			send(fds[i], &request, message_size(MESSAGE_LIST), MSG_NOSIGNAL);
		if (i % 10 == 9)
			shutdown(fds[i], SHUT_RDWR);
	}
	ADD_POOL(B, .units = 1);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_EQ(2, take_census().pools);
	/* They do not use up the member's descriptors. */
	ASSERT_EQ(0, recv(fds[0], &byte, 1, MSG_DONTWAIT));
	for (int i = 0; i < SILENT_PEERS; i++)
		close(fds[i]);
}

static void *answer_with_nonsense(void *data)
{
	static char nonsense[2 * sizeof(struct message)];
	struct message request;
	int fd;

	while ((fd = accept(*(int *)data, NULL, NULL)) >= 0) {
		recv(fd, &request, sizeof(request), 0);
		send(fd, nonsense, sizeof(nonsense), MSG_NOSIGNAL);
		close(fd);
	}
	return NULL;
}

TEST_F(group, a_malformed_answer_harms_nobody)
{
	int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	pthread_t thread;

	SET_LIMIT(2);
	ADD_POOL(A, .units = 1);
	address = member_address(&self->folder);
	ADD_POOL(B, .units = 1);
	/* The test answers in the place of A. */
	ASSERT_EQ(0, unlink(address.sun_path) || fchmod(listener, 0600));
	ASSERT_EQ(0, bind(listener, (struct sockaddr *)&address, sizeof(address)));
	ASSERT_EQ(0, listen(listener, 8));
	ASSERT_EQ(0, pthread_create(&thread, NULL, answer_with_nonsense, &listener));

	ASSERT_FAILS(-EPROTO, berth_group_restore(NULL, A->pid, NULL), name_of(A));
	ASSERT_EQ(1, take_census().silent);
	ASSERT_EQ(1, take_census().pools);
	ADD_POOL(C, .units = 1);
	ASSERT_STATE(EVICTED, B, 0);

	shutdown(listener, SHUT_RDWR);
	pthread_join(thread, NULL);
	close(listener);
}

/* Counts the sockets of process @pid whose protocol begins with @prefix. */
static int count_sockets(pid_t pid, const char *prefix)
{
	char pattern[64], protocol[32];
	int count = 0;
	glob_t fds;

	snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", pid);
	if (glob(pattern, 0, NULL, &fds))
		abort();
	for (size_t i = 0; i < fds.gl_pathc; i++)
		if (getxattr(fds.gl_pathv[i], "system.sockprotoname", protocol, sizeof(protocol)) >
		    0)
			count += !strncmp(protocol, prefix, strlen(prefix));
	globfree(&fds);
	return count;
}

TEST_F(group, a_member_adds_one_socket_and_it_is_local)
{
	int all, local;

	puppet_start(A, NULL);
	ASSERT_DOES(A, LOOK);
	all = count_sockets(A->pid, "");
	local = count_sockets(A->pid, "UNIX");
	ADD_POOL(A, .units = 1);
	ASSERT_EQ(all + 1, count_sockets(A->pid, ""));
	ASSERT_EQ(local + 1, count_sockets(A->pid, "UNIX"));
}

TEST_HARNESS_MAIN
