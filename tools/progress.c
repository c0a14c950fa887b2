// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "tools/progress.h"
#include "tools/text.h"

#define DRAW_INTERVAL 0.1
#define ERASE_REST "\033[K"

double seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void progress_start(struct progress *progress, FILE *file)
{
	const char *term = getenv("TERM");
	struct stat info;

	*progress = (struct progress){ 0 };
	progress->on =
		isatty(STDERR_FILENO) && !isatty(fileno(file)) && !(term && !strcmp(term, "dumb"));
	if (!fstat(fileno(file), &info) && S_ISREG(info.st_mode))
		progress->file_size = info.st_size;
}

void progress_update(struct progress *progress, const struct trace *trace)
{
	struct label share = { "" };

	if (!progress->on || seconds_now() < progress->next_draw)
		return;
	if (progress->file_size)
		share = format_label("%3.0f%%  ", 100.0 * (double)ftello(trace->csv.file) /
							  (double)progress->file_size);
	fprintf(stderr, "\r%s%s event%s, %s live" ERASE_REST, share.s, human_count(trace->events).s,
		plural(trace->events), human_size(trace->live_bytes).s);
	progress->next_draw = seconds_now() + DRAW_INTERVAL;
	progress->drawn = true;
}

void progress_clear(struct progress *progress)
{
	if (progress->drawn)
		fputs("\r" ERASE_REST, stderr);
	progress->drawn = false;
}
