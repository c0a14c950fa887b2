/* SPDX-License-Identifier: MIT */
/* Copies between any two kinds of memory. No lock may be held. */
#ifndef LIB_POOL_COPY_H
#define LIB_POOL_COPY_H

#include "lib/pool/chunk.h"

/* A run of bytes that are all reached in the same way. Plain host memory is { addr, size }. */
struct place {
	void *addr;
	size_t size;
	struct mapping *mapping;		  /* that holds it, if any */
	bool on_device;				  /* so only mapping's back end reaches it */
	struct registration *pins[NR_NODE_KINDS]; /* that hold it, by enum berth_node_kind */
};

/* Up to @size bytes at @addr, as far as its chunk goes. The pool is held, or being changed. */
void place_in_chunk(struct place *place, uintptr_t addr, size_t size);

#define COPY_BATCH_MAX 32

/* Gathers copies, so that a driver waits once for many. Start it zeroed. */
struct copy_batch {
	const struct backend *backend;
	size_t count;
	struct transfer transfers[COPY_BATCH_MAX];
};

/*
 * Copies as much as the shorter place holds, now or by copy_flush(). On -EIO
 * the device may still be at work: pool_break() the pools, and keep the rest.
 */
int copy_add(struct copy_batch *batch, const struct place *dst, const struct place *src);
int copy_flush(struct copy_batch *batch);
int place_fill(const struct place *dst, uint8_t byte);

#endif
