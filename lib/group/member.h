/* SPDX-License-Identifier: MIT */
/* This process as a member of a group. */
#ifndef LIB_GROUP_MEMBER_H
#define LIB_GROUP_MEMBER_H

#include "lib/budget/partner.h"
#include "lib/group/board.h"

/* It is valid while budget_partner() is not NULL, and in the server's threads. */
extern struct board member_board;

/* The group's part of the ledger, in ledger.c. */

/* Puts what this process holds on the board, and makes the group's limits apply. */
int ledger_start(void);
/* Forgets the board's devices, for a process that has left it. */
void ledger_reset(void);
/* The index of @key's device on the board, or an errno. */
int ledger_device(struct budget_key key);
/* This process's budgets on @device, one a call: amd0 and hip0 may be one GPU. *@at starts at 0. */
bool ledger_next_key(unsigned int device, unsigned int *at, struct budget_key *key);
/* Tells the others that this process's waiters and its restore are not hung. */
void ledger_show_activity(unsigned int device);
/* Gives up the copy queues of the GPUs on which this process has just ceased to hold anything. */
void ledger_trim_idle(void);

/* From server.c: starts the thread that answers the others. It runs as long as the process. */
int server_start(void);

#endif
