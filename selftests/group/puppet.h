/* SPDX-License-Identifier: MIT */
/* A process or thread with a few pools, which does with them what a test orders. */
#ifndef SELFTESTS_GROUP_PUPPET_H
#define SELFTESTS_GROUP_PUPPET_H

#include <pthread.h>

#include "selftests/evict/tenant.h"
#include "selftests/group/spawn.h"

#define PUPPET_POOLS 4
/* The tests count memory in these. Each is one block and one chunk. */
#define UNIT (2 * MiB)

enum order_type {
	ORDER_CREATE, /* A pool with .units blocks of known contents. It stays, even if they fail. */
	ORDER_GROW,   /* Adds .units more. */
	ORDER_ALLOC,  /* Adds one block of .units, with no pin, and so with no contents. */
	ORDER_LOAD,   /* Loads .units blocks of zeros from a file. */
	ORDER_DESTROY,
	ORDER_RESTORE,
	ORDER_PIN,
	ORDER_PIN_WAIT,
	ORDER_PIN_WITH_ROOM, /* For .units more. */
	ORDER_MAKE_ROOM,     /* For .units on .node. */
	ORDER_UNPIN,
	ORDER_CHECK,	 /* -EILSEQ if a block has lost its contents. */
	ORDER_EVICT,	 /* The last .units blocks, or with 0 the whole pool. */
	ORDER_LOOK,	 /* Only fills in the reply. */
	ORDER_SET_LIMIT, /* The process's own, to .units. */
	ORDER_BECOME,	 /* Root turns into .user. */
	ORDER_CLOSE_ALL, /* Closes its descriptors as a daemon does, and opens others in their place. */
	ORDER_UNHANG, /* Lets the callbacks of QUIESCE_HANGS return. */
};

/* What a pool's callback does when it is to be evicted. */
enum quiesce {
	QUIESCE_NONE,
	QUIESCE_REFUSES,
	QUIESCE_HANGS,
	QUIESCE_DIES,
	QUIESCE_WORKS, /* For six seconds it evicts and restores a pool of its own. */
};

/* What a pool does when it hears that it is wanted. */
enum wanted {
	WANTED_DEAF,
	WANTED_COUNTS,
	WANTED_UNPINS,
};

struct order {
	enum order_type type;
	int pool; /* An index below PUPPET_POOLS. */
	int units, timeout_ms;
	enum berth_tier tier;
	uid_t user;
	/* For a new pool. */
	char name[16];
	int node;
	enum berth_memory memory;
	size_t unit;	/* Of its blocks, with the default chunks. 0: UNIT. */
	bool manual;	/* It lacks BERTH_EVICT_AUTO. */
	uint64_t flags; /* Further BERTH_EVICT_* */
	int priority, wait_ms;
	enum quiesce quiesce;
	enum wanted wanted;
	char spill_dir[16];
};

struct reply {
	int ret;
	pid_t thread;
	double seconds;		      /* How long the order took. */
	struct berth_evict_info info; /* Of the pool, afterwards. */
	unsigned int wants;	      /* How often the pool has been wanted, and the last reason. */
	struct berth_want want;
	char error[1024];
};

struct puppet {
	pid_t pid; /* 0 if it is a thread, or has ended. */
	pthread_t thread;
	bool is_thread, running;
	int fd, far_fd;
	struct reply reply; /* The last one. */
};

/* @setting is NULL, or NAME=VALUE for its environment. */
void puppet_start(struct puppet *puppet, const char *setting);
/* As process 1 of a new namespace, whose clock is an hour ahead. False without the privileges. */
bool puppet_start_contained(struct puppet *puppet);
void puppet_start_thread(struct puppet *puppet);
/* Has it destroy its pools and exit. Returns its status, or 0 if it is not running. */
int puppet_end(struct puppet *puppet);
void puppet_kill(struct puppet *puppet);

void puppet_send(struct puppet *puppet, const struct order *order);
/* Waits for the result of the oldest order. -EPIPE: the puppet has died. */
int puppet_result(struct puppet *puppet);
bool puppet_has_result(const struct puppet *puppet);
/* Returns once its order sleeps in the queue. False if that has ended instead. */
bool puppet_await_queued(const struct puppet *puppet);

/* The further arguments set fields of the order. */
#define SEND(puppet, what, ...) \
	puppet_send(puppet, &(struct order){ .type = ORDER_##what, __VA_ARGS__ })
#define DO(puppet, ...) (SEND(puppet, __VA_ARGS__), puppet_result(puppet))

/* The puppet's own side: carries out orders until @fd is closed. Returns an exit status. */
int puppet_serve(int fd);

#endif
