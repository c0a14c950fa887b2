// SPDX-License-Identifier: MIT
/* Starting the gate with the options that "berth run" left in the environment, and its messages. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/printable.h"
#include "preload/internal.h"
#include "preload/roster.h"

bool gate_forked;
struct gate_settings gate_settings;

static __printf(1, 0) void say(const char *fmt, va_list args)
{
	char text[1024], printable[2048];

	vsnprintf(text, sizeof(text), fmt, args);
	printable_copy(printable, sizeof(printable), text);
	dprintf(STDERR_FILENO, "berth: %s\n", printable);
}

void gate_say(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	say(fmt, args);
	va_end(args);
}

/* The program's exit handlers would call the driver, and so come back here. */
void gate_die(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	say(fmt, args);
	va_end(args);
	_exit(EXIT_FAILURE);
}

struct gate_text gate_size_text(uint64_t bytes)
{
	struct gate_text text;

	if (bytes < GiB)
		snprintf(text.s, sizeof(text.s), "%zu MiB", align_up(bytes, MiB) / MiB);
	else
		snprintf(text.s, sizeof(text.s), "%.1f GiB", (double)bytes / GiB);
	return text;
}

/* 0 if the variable is not set. */
static long long read_number(const char *variable, long long least, long long most)
{
	const char *text = getenv(variable) ?: "0";
	long long value;
	char *end;

	errno = 0;
	value = strtoll(text, &end, 10);
	if (errno || end == text || *end || value < least || value > most)
		gate_die("cannot share the GPU: %s is not as \"berth run --share\" set it",
			 variable);
	return value;
}

void gate_start_thread(void *(*run)(void *), const char *name)
{
	sigset_t all, old;
	pthread_t thread;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	err = pthread_create(&thread, NULL, run, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (err)
		gate_die("cannot share the GPU: cannot start a thread: %s", strerror(err));
	pthread_setname_np(thread, name);
	pthread_detach(thread);
}

static void in_child(void)
{
	gate_forked = true;
	roster_forget();
}

static void start(void)
{
	gate_settings = (struct gate_settings){
		.job = read_number("BERTH_SHARE_JOB", 0, LLONG_MAX) ?: getpid(),
		.slice_ns = read_number("BERTH_SHARE_SLICE_MS", 0, INT_MAX) * MS,
		.idle_ns = read_number("BERTH_SHARE_IDLE_MS", 0, INT_MAX) * MS,
		.priority = read_number("BERTH_SHARE_PRIORITY", INT_MIN, INT_MAX),
	};
	if (berth_group_join(NULL))
		gate_die("cannot share the GPU: %s", berth_last_error());
	roster_join(gate_settings.job);
	pthread_atfork(NULL, NULL, in_child);
	gate_start_thread(drain_thread, "berth-drain");
	gate_start_thread(watch_thread, "berth-watch");
}

void gate_start(const struct gate_front *front)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_mutex_lock(&gate.lock);
	if (!gate.front)
		gate.front = front;
	pthread_mutex_unlock(&gate.lock);
	pthread_once(&once, start);
}
