/* SPDX-License-Identifier: MIT */
/* One line on standard error that follows a trace, if that is a terminal. */
#ifndef TOOLS_PROGRESS_H
#define TOOLS_PROGRESS_H

#include <berth.h>

#include "tools/trace.h"

struct progress_line {
	bool on;
	bool drawn;
	double next_draw;
	uint64_t file_size; /* 0 for a pipe */
};

double seconds_now(void);

void progress_start(struct progress_line *progress, FILE *file);
void progress_update(struct progress_line *progress, const struct trace *trace);
/* berth_job_wait(), showing meanwhile how far @job has come. */
int progress_follow(struct progress_line *progress, const struct trace *trace, const char *doing,
		    struct berth_job *job);
/* Before anything else is printed. */
void progress_clear(struct progress_line *progress);

#endif
