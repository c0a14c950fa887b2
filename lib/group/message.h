/* SPDX-License-Identifier: MIT */
/* What a group's processes say to each other. A connection carries one request and its answers. */
#ifndef LIB_GROUP_MESSAGE_H
#define LIB_GROUP_MESSAGE_H

#include "lib/group/board.h"
#include "lib/pool/pool.h"

/* The board's version keeps releases apart. This one tells a message from other bytes. */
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
	MESSAGE_WAITER,
	MESSAGE_DONE,
	NR_MESSAGE_TYPES,
};

/* A pool's place in the order of automatic eviction. */
struct room_rank {
	int64_t priority;
	uint64_t unpinned; /* The stamp of its last unpin. 0 comes before all pools. */
};

static inline bool ranks_before(struct room_rank a, struct room_rank b)
{
	if (!a.unpinned || !b.unpinned || a.priority == b.priority)
		return a.unpinned < b.unpinned;
	return a.priority < b.priority;
}

/* What a request asks of the pools that could make room for it. */
struct room_query {
	uint64_t huge_size;	/* If only pages of this size will do. */
	struct room_rank after; /* The victims up to here have refused. */
	uint64_t shortfall;
	uint64_t cached; /* How much RAM the kept backups of present bytes are to give up first. */
	uint64_t
		any_node; /* Not 0: the machine is short of RAM, and not just the node under a limit. */
	uint64_t
		wanted_from; /* Not 0: pinned pools of this size and more are to hear of the wait. */
	int64_t priority;    /* Of the waiter's pool. */
};

/* What some pools with BERTH_EVICT_AUTO could give. All zeros: nothing. */
struct room_offer {
	uint64_t idle; /* The bytes that can be had now, with those that are being evicted. */
	uint64_t busy; /* The bytes that can be had once pins end. */
	uint64_t pools;
	uint64_t listeners;	 /* Busy pools with a wanted callback. */
	struct room_rank victim; /* The first of the idle pools. */
	uint64_t leaving;	 /* Not 0: a pool is being evicted already. */
	uint64_t changed; /* Not 0: the refusal is out of date, so another try makes sense. */
};

/* Adds what @part offers to @sum. Returns whether @part is now the one to ask first. */
bool offer_add(struct room_offer *sum, const struct room_offer *part);

/* Of MESSAGE_SURVEY and MESSAGE_GIVE. */
struct room_message {
	uint32_t device;
	int32_t except; /* A node whose pools the asker has looked at itself, or 0. */
	struct room_query query;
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
	char note[POOL_NOTE_MAX];
};

struct waiter_record {
	struct berth_group_waiter_info info; /* Likewise. */
	uint64_t place;			     /* In its queue. */
	uint64_t has_pool;
	char pool[POOL_NAME_MAX];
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
		struct room_message room;
		struct steer_request steer;
		struct pool_record pool;
		struct waiter_record waiter;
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
