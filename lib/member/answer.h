/* SPDX-License-Identifier: MIT */
/* How a member serves the others. */
#ifndef LIB_MEMBER_ANSWER_H
#define LIB_MEMBER_ANSWER_H

#include "lib/group/ledger.h"
#include "lib/group/wire.h"

/* From server.c: starts the thread that accepts requests. It runs as long as the process. */
int server_start(void);

/* Carries out @request, and sends the answers to @fd. It may take as long as an eviction. */
void answer_request(int fd, const struct message *request);

#endif
