/* SPDX-License-Identifier: MIT */
/* How a member serves the others. */
#ifndef LIB_MEMBER_ANSWER_H
#define LIB_MEMBER_ANSWER_H

#include "lib/group/ledger.h"
#include "lib/group/wire.h"

/* From server.c: starts the thread that accepts requests. It runs as long as the process. */
int server_start(void);

/*
 * From member.c, for the server: has mend_files() run, unless the process is leaving. The socket
 * *@listener is -1 if the program has closed it.
 */
void member_mend(int *listener);

/* From mend.c, under the lock of member.c. The first notes which files the member has open. */
void mend_note_files(void);
void mend_files(int *listener);

/* Carries out @request, and sends the answers to @fd. It may take as long as an eviction. */
void answer_request(int fd, const struct message *request);

/* Its parts. The first is false if the pool is destroyed, or is the parent's. */
bool describe_pool(struct pool *pool, struct berth_pool **handle, struct pool_record *record);
int list_pools(int fd);
int list_waiters(int fd);
int steer_pools(const struct message *request);

#endif
