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

/* Returns the descriptor of this member's socket, or sets the last error. */
int wire_listen(const struct board *board);
/* Returns a connection from this user or from root. */
int wire_accept(int listener);

int wire_send(int fd, const struct message *message);
/* -EAGAIN: nothing has come. -ECONNRESET: the peer has hung up. */
int wire_receive(int fd, struct message *message);

/* Sends @request to the member in @seat. group_fd_close() must follow. It may set the last error. */
struct question wire_ask(const struct board *board, unsigned int seat,
			 const struct message *request);
/*
 * Waits for the next answer. The time comes off *@patience_ms, which several questions may share;
 * NULL is no limit. -ETIMEDOUT: that ran out, or the member is stopped.
 */
int wire_await(const struct board *board, const struct question *question, struct message *answer,
	       int *patience_ms);

/* Whether @err means that the member is not listening: it is starting, ending or dead. */
bool wire_hung_up(int err);

#endif
