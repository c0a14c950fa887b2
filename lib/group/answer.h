/* SPDX-License-Identifier: MIT */
/* What a member does when it is asked. */
#ifndef LIB_GROUP_ANSWER_H
#define LIB_GROUP_ANSWER_H

#include "lib/group/wire.h"

/* Carries out @request, and sends the answers to @fd. It may take as long as an eviction. */
void answer_request(int fd, const struct message *request);

/* Adds what @part offers to @sum. Returns whether @part is now the one to ask first. */
bool offer_add(struct room_offer *sum, const struct room_offer *part);

#endif
