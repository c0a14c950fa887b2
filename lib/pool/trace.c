// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "lib/base/call.h"
#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/pool/trace.h"

#define HEADER "op,id,size,stream\n"
#define LINE_SIZE 80

static void in_child(void);

DEFINE_GLOBAL_LOCK(trace_lock, RANK_LEAF, .child = in_child);

bool trace_recording;
static bool started;
static int trace_fd = -1;
static struct file_identity identity; /* Of @trace_fd. */
static off_t written;

static void stop(void)
{
	if (trace_fd >= 0 && !fd_is_lost(trace_fd, &identity))
		close(trace_fd);
	trace_fd = -1;
	store_relaxed(&trace_recording, false);
}

/* The child would free blocks that a trace of its own never saw allocated. */
static void in_child(void)
{
	stop();
}

/* Writes without the signal that a closed pipe or "ulimit -f" raises, which would end the program. */
static ssize_t write_quietly(const char *line, size_t length)
{
	sigset_t fatal, old, pending;
	ssize_t done;
	int err, raised;

	sigemptyset(&fatal);
	sigaddset(&fatal, SIGPIPE);
	sigaddset(&fatal, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &fatal, &old);
	sigpending(&pending);
	done = TEMP_FAILURE_RETRY(write(trace_fd, line, length));
	err = errno;
	raised = err == EPIPE ? SIGPIPE : SIGXFSZ;
	/* A signal that was pending before is the program's own. */
	if (done < 0 && (err == EPIPE || err == EFBIG) && !sigismember(&pending, raised)) {
		sigemptyset(&fatal);
		sigaddset(&fatal, raised);
		sigtimedwait(&fatal, NULL, &(struct timespec){ 0 });
	}
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	errno = err;
	return done;
}

/* Line by line, so that a crash loses nothing. A full disk ends the trace at a whole line. */
static int append(const char *line, size_t length)
{
	ssize_t done = write_quietly(line, length);
	int err = done < 0 ? errno : ENOSPC;

	if (done == (ssize_t)length) {
		written += done;
		return 0;
	}
	if (done > 0 && ftruncate(trace_fd, written))
		err = errno;
	stop();
	return -err;
}

void trace_record(uintptr_t addr, size_t size, uint64_t stream)
{
	int saved_errno = errno, length;
	char line[LINE_SIZE];

	if (size)
		length = snprintf(line, sizeof(line), "alloc,%#" PRIxPTR ",%zu,%" PRIu64 "\n", addr,
				  size, stream);
	else
		length = snprintf(line, sizeof(line), "free,%#" PRIxPTR ",,%" PRIu64 "\n", addr,
				  stream);
	call_hold_cancel();
	pthread_mutex_lock(&trace_lock);
	if (trace_fd < 0 || fd_is_lost(trace_fd, &identity))
		stop();
	else
		append(line, length);
	pthread_mutex_unlock(&trace_lock);
	errno = saved_errno;
}

/* -EWOULDBLOCK if another process is recording there. */
static int open_file(const char *path)
{
	int ret;

	trace_fd = fd_above_streams(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
	if (trace_fd < 0)
		return -errno;
	/* A pipe cannot be emptied, and some file systems cannot lock. */
	if (fd_identify(trace_fd, &identity) ||
	    (flock(trace_fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK) ||
	    (ftruncate(trace_fd, 0) && errno != EINVAL)) {
		ret = -errno;
		close(trace_fd);
		trace_fd = -1;
		return ret;
	}
	return append(HEADER, strlen(HEADER));
}

static int open_trace(const char *name)
{
	const char *mark = strstr(name, "%p");
	char path[PATH_MAX + 32];
	int ret;

	if (mark)
		snprintf(path, sizeof(path), "%.*s%d%s", (int)(mark - name), name, getpid(),
			 mark + 2);
	else
		snprintf(path, sizeof(path), "%s", name);
	ret = open_file(path);
	if (ret == -EWOULDBLOCK) {
		snprintf(path, sizeof(path), "%s.%d", name, getpid());
		ret = open_file(path);
	}
	if (ret)
		return fail(ret, "cannot write the trace %.256s: %s; correct or unset BERTH_TRACE",
			    path, errno_text(ret).s);
	store_relaxed(&trace_recording, true);
	return 0;
}

int trace_start(void)
{
	const char *name = secure_getenv("BERTH_TRACE");
	int ret = 0;

	pthread_mutex_lock(&trace_lock);
	if (!started && name && *name)
		ret = open_trace(name);
	started = !ret;
	pthread_mutex_unlock(&trace_lock);
	return ret;
}
