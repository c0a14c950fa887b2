/* SPDX-License-Identifier: MIT */
/* Copies between any two kinds of memory, by whichever driver reaches them. No lock may be held. */
#ifndef LIB_DRIVER_TRANSFER_H
#define LIB_DRIVER_TRANSFER_H

#include "lib/driver/backend.h"

/* One end of a copy: bytes that are all reached in the same way. Plain memory is { addr, size }. */
struct endpoint {
	void *addr;
	size_t size;
	struct mapping *mapping; /* The mapping that holds the bytes, if any. */
	bool on_device;		 /* Only the back end of that mapping reaches them. */
	/* The registrations that hold them, by enum berth_node_kind. */
	struct registration *registrations[NR_NODE_KINDS];
};

/* The @size bytes at @offset in @whole. */
static inline struct endpoint endpoint_part(const struct endpoint *whole, size_t offset,
					    size_t size)
{
	struct endpoint part = *whole;

	part.addr = (char *)whole->addr + offset;
	part.size = size;
	return part;
}

#define COPY_BATCH_MAX 32

/* Gathers copies, so that a driver waits once for many. Start it zeroed. */
struct copy_batch {
	const struct backend *backend;
	size_t count;
	struct transfer transfers[COPY_BATCH_MAX];
};

/*
 * Copies as much as the shorter endpoint holds, now or by copy_flush(). After -EIO from any
 * of these three, the device may still be at work, so neither end may ever be reused.
 */
int copy_add(struct copy_batch *batch, const struct endpoint *dst, const struct endpoint *src);
int copy_flush(struct copy_batch *batch);
int endpoint_fill(const struct endpoint *dst, uint8_t byte);

#endif
