/* SPDX-License-Identifier: MIT */
/* A second process that exports, imports, reads and writes as it is told. */
#ifndef SELFTESTS_SHARE_PEER_H
#define SELFTESTS_SHARE_PEER_H

#include <sys/types.h>

#include "selftests/lib/test.h"

struct peer {
	pid_t pid;
	int socket;
};

/* Before this process starts a driver. Its blocks are of @memory on @node. */
int peer_start(struct peer *peer, int node, enum berth_memory memory);
/* It exits holding whatever it has. Stopping it twice is fine. */
void peer_stop(struct peer *peer);

/* The peer has one block at a time. These return what its call did. */
int peer_import(struct peer *peer, const struct berth_share *share);
int peer_export(struct peer *peer, size_t size, struct berth_share *share);
int peer_write(struct peer *peer, uint64_t seed);
int peer_check(struct peer *peer, uint64_t seed);

#endif
