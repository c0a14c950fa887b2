/* SPDX-License-Identifier: MIT */
/* What a group's processes say to each other. A connection carries one request and its answers. */
#ifndef LIB_GROUP_MESSAGE_H
#define LIB_GROUP_MESSAGE_H

#include "lib/group/board.h"
#include "lib/pool/events.h"

#define MESSAGE_VERSION 0x62670001

enum message_type {
	/* Requests. */
	MESSAGE_SURVEY,
	MESSAGE_GIVE,
	MESSAGE_LIST,
	MESSAGE_EVICT,
	MESSAGE_RESTORE,
	/* Answers. MESSAGE_DONE is always the last. */
	MESSAGE_POOL,
	MESSAGE_DONE,
	NR_MESSAGE_TYPES,
};

/* Of MESSAGE_SURVEY and MESSAGE_GIVE. */
struct room_request {
	uint32_t device;
	int32_t except; /* A node whose pools the asker has looked at itself, or 0. */
	uint64_t huge_size;
	struct room_rank after;
	struct room_offer offer;
};

/* Of MESSAGE_EVICT and MESSAGE_RESTORE. */
struct steer_request {
	uint32_t tier;
	uint32_t all; /* Else only the pools named @name. */
	char name[POOL_NAME_MAX];
};

struct pool_record {
	struct berth_group_pool_info info; /* Its pointers mean nothing to the reader. */
	char name[POOL_NAME_MAX];
	char device[DEVICE_NAME_MAX];
};

struct final_answer {
	struct room_offer offer;
	int32_t error;
	char text[ERROR_MAX];
};

struct message {
	uint32_t version, type;
	union {
		struct room_request room;
		struct steer_request steer;
		struct pool_record pool;
		struct final_answer done;
	};
};

/* Zeroes all of it, so that no byte of the stack is sent. */
void message_init(struct message *message, enum message_type type);
/* Each type has one size. */
size_t message_size(enum message_type type);
/* -EPROTO unless the bytes are a whole message, with every field in range. It sets no error. */
int message_parse(struct message *message, const void *bytes, size_t size);

#endif
