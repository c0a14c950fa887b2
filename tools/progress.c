// SPDX-License-Identifier: MIT
#include <poll.h>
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

void progress_start(struct progress_line *progress, FILE *file)
{
	const char *term = getenv("TERM");
	struct stat info;

	*progress = (struct progress_line){ 0 };
	progress->on =
		isatty(STDERR_FILENO) && !isatty(fileno(file)) && !(term && !strcmp(term, "dumb"));
	if (!fstat(fileno(file), &info) && S_ISREG(info.st_mode))
		progress->file_size = info.st_size;
}

static bool is_due(const struct progress_line *progress)
{
	return progress->on && seconds_now() >= progress->next_draw;
}

static void draw(struct progress_line *progress, const struct trace *trace, const char *activity)
{
	struct label share = { "" };

	if (progress->file_size)
		share = format_label("%3.0f%%  ", 100.0 * (double)ftello(trace->csv.file) /
							  (double)progress->file_size);
	fprintf(stderr, "\r%s%s event%s, %s live%s" ERASE_REST, share.s,
		human_count(trace->events).s, plural(trace->events),
		human_size(trace->live_bytes).s, activity);
	progress->next_draw = seconds_now() + DRAW_INTERVAL;
	progress->drawn = true;
}

void progress_update(struct progress_line *progress, const struct trace *trace)
{
	if (is_due(progress))
		draw(progress, trace, "");
}

int progress_follow(struct progress_line *progress, const struct trace *trace, const char *doing,
		    struct berth_job *job)
{
	struct pollfd ended = { .fd = berth_job_fd(job), .events = POLLIN };
	uint64_t done, total;

	while (!poll(&ended, 1, (int)(DRAW_INTERVAL * 1000))) {
		struct label activity = format_label("; %s", doing);

		if (!berth_job_progress(job, &done, &total) && total)
			activity = format_label("; %s, %s of %s", doing, human_size(done).s,
						human_size(total).s);
		draw(progress, trace, activity.s);
	}
	return berth_job_wait(job);
}

void progress_clear(struct progress_line *progress)
{
	if (progress->drawn)
		fputs("\r" ERASE_REST, stderr);
	progress->drawn = false;
}
