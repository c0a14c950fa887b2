/* SPDX-License-Identifier: MIT */
/* What this process shows on its group's board, and the group's limits. */
#ifndef LIB_GROUP_LEDGER_H
#define LIB_GROUP_LEDGER_H

#include "lib/group/board.h"

/* It is valid while budget_is_shared(), and in the server's threads. */
extern struct board member_board;

/* Puts what this process holds on the board, and makes the group's limits apply. */
int ledger_start(void);
/* Goes over to the mapping and the seat of @fresh, which then has only its descriptors left. */
int ledger_move(struct board *fresh);
/* Forgets the board's devices, for a process that has left it. */
void ledger_reset(void);
/* The index of @key's device on the board, or an errno, as in a process that is in no group. */
int ledger_device(struct budget_key key);
/* This process's budgets on @device, one a call: amd0 and hip0 may be one GPU. *@at starts at 0. */
bool ledger_next_key(unsigned int device, unsigned int *at, struct budget_key *key);
struct stake *ledger_stake(unsigned int device);
/* Tells the others that this process's entries in the queue are not hung. */
void ledger_show_activity(unsigned int device);
/* Gives up the copy queues of the GPUs on which this process has just ceased to hold anything. */
void ledger_trim_idle(void);

/* Both add to the last error: the members or else the pools that hold room, and the silent ones. */
void ledger_name_holders(struct budget_key key);
void ledger_name_silent(struct budget_key key);

#endif
