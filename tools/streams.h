/* SPDX-License-Identifier: MIT */
/*
 * A driver stream for each stream of a trace. Streams belong to Berth's
 * callers, so the command loads the driver itself, as any such program does.
 */
#ifndef TOOLS_STREAMS_H
#define TOOLS_STREAMS_H

#include "tools/idmap.h"

struct streams {
	int node;
	void *library; /* NULL on a node that has no streams */
	void *context; /* CUDA's */
	int device;
	int (*create)(void **stream, unsigned int flags);
	int (*destroy)(void *stream);
	struct idmap by_id;
};

/*
 * Loads the runtime of a HIP node, which Berth expects to find in the process.
 * This and the next two return NULL, or the cause of their failure.
 */
const char *streams_load(struct streams *streams, int node);

/* Follows once the node is known to work. For a driver that it does not know, it does nothing. */
const char *streams_start(struct streams *streams);
const char *streams_get(struct streams *streams, uint64_t id, void **stream);

/* Whether streams can be made. Without them a replay ignores the trace's stream column. */
static inline bool streams_usable(const struct streams *streams)
{
	return streams->create;
}

void streams_close(struct streams *streams);

#endif
