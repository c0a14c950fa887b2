/* SPDX-License-Identifier: MIT */
/* The members' sockets. These calls return a negative errno, and only some set the last error. */
#ifndef LIB_GROUP_WIRE_H
#define LIB_GROUP_WIRE_H

#include "lib/group/message.h"

/* A request to one member that is still to be answered. */
struct question {
	unsigned int seat;
	uint64_t token;
	int fd; /* Negative: why it could not be sent. */
};

/* How long a caller has waited for members that run, but do not answer. It starts zeroed. */
struct silence {
	bool for_work; /* It starts anew whenever the member has saved or loaded some bytes. */
	uint64_t waited_ns, looked_ns;
	uint64_t progress; /* The member's, at the last look. */
};

/* Waiters must call silence_is_too_long() at least this often. */
#define SILENCE_LOOK_MS 20

/* Whether to give up on the member in @seat, because it is stopped or HUNG_MS have passed. */
bool silence_is_too_long(struct silence *silence, const struct board *board, unsigned int seat);

/* Returns the descriptor of this member's socket, or sets the last error. */
int wire_listen(const struct board *board);
/* Returns a connection from this user or from root. */
int wire_accept(int listener);

int wire_send(int fd, const struct message *message);
/* -EAGAIN: nothing has come. -ECONNRESET: the peer has hung up. */
int wire_receive(int fd, struct message *message);

bool wire_is_listening(const struct board *board, uint64_t token);
/* The member's process id in the caller's @pid_namespace, or 0 if it has none there. */
int wire_visible_pid(const struct board *board, unsigned int seat, uint64_t pid_namespace);

/* Sends @request to the member in @seat. group_fd_close() must follow. It may set the last error. */
struct question wire_ask(const struct board *board, unsigned int seat,
			 const struct message *request);
/* Waits for the next answer. -ETIMEDOUT: @silence, which questions may share, is too long. */
int wire_await(const struct board *board, const struct question *question, struct message *answer,
	       struct silence *silence);

/* Whether @err means that the member is not listening: it is starting, ending or dead. */
bool wire_hung_up(int err);

#endif
