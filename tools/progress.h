/* SPDX-License-Identifier: MIT */
/* One line on standard error that follows a trace, if that is a terminal. */
#ifndef TOOLS_PROGRESS_H
#define TOOLS_PROGRESS_H

#include "tools/trace.h"

struct progress {
	bool on;
	bool drawn;
	double next_draw;
	uint64_t file_size; /* 0 for a pipe */
};

double seconds_now(void);

void progress_start(struct progress *progress, FILE *file);
void progress_update(struct progress *progress, const struct trace *trace);
/* Before anything else is printed. */
void progress_clear(struct progress *progress);

#endif
