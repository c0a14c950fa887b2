/* SPDX-License-Identifier: MIT */
/* Reads an allocation trace (berth-trace(5)) and keeps track of its live blocks. */
#ifndef TOOLS_TRACE_H
#define TOOLS_TRACE_H

#include "tools/csv.h"
#include "tools/idmap.h"
#include "tools/number.h"

enum trace_column {
	COLUMN_OP,
	COLUMN_ID,
	COLUMN_SIZE,
	COLUMN_STREAM,
	COLUMN_COUNT
};

/* The words of one program's traces. */
struct trace_dialect;

struct trace {
	struct idmap live;
	uint64_t events;
	uint64_t live_bytes;
	uint64_t peak_live;
	uint64_t peak_blocks;
	uint64_t line; /* of the last event, or of the error */
	char error[256];

	/* The rest is the reader's own. */
	const struct trace_dialect *dialect;
	char delimiter;
	struct notation notation;
	size_t width;		       /* fields in the header */
	size_t position[COLUMN_COUNT]; /* of each column, from 1; 0: absent */
	struct id_record freed;
	struct csv csv;
};

struct trace_event {
	bool alloc; /* else a free */
	uint64_t stream;
	/* Good until the next call. Its @ptr is the caller's to set, and comes back at the free. */
	struct id_record *block;
};

/* Reads up to the header. 0, or -1 with @trace->error set; close it either way. */
int trace_open(struct trace *trace, FILE *file);
/* 1, 0 at the end, or -1 with @trace->error set. */
int trace_next(struct trace *trace, struct trace_event *event);
/* Leaves the file open. */
void trace_close(struct trace *trace);

#endif
