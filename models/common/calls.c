// SPDX-License-Identifier: MIT
/* Counts driver calls, fails chosen ones, and writes the log. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "lib/base/printable.h"
#include "models/common/state.h"

#define add(counter) __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED)

/* This process's. A name has the same index here as in the shared table. */
static const char *literals[MAX_CALL_NAMES];
static uint64_t named_calls[MAX_CALL_NAMES];
static uint64_t calls, failed, faults;
static uint64_t fail_first, fail_last;

void calls_forked(void)
{
	memset(named_calls, 0, sizeof(named_calls));
	calls = failed = faults = 0;
	fail_first = fail_last = 0;
}

/* Needs the lock. The entry for @name, or the unused one that would be. */
static size_t find_name(const char *name)
{
	size_t i = 0;

	while (i < MAX_CALL_NAMES - 1 && state->call_names[i].name[0] &&
	       strcmp(state->call_names[i].name, name))
		i++;
	return i;
}

static size_t name_index(const char *name)
{
	size_t i;

	for (i = 0; i < MAX_CALL_NAMES; i++)
		if (load_relaxed(&literals[i]) == name)
			return i;
	state_lock();
	i = find_name(name);
	snprintf(state->call_names[i].name, sizeof(state->call_names[i].name), "%s", name);
	store_relaxed(&literals[i], name);
	state_unlock();
	return i;
}

/* --fail counts the calls of all processes together. */
static bool run_fails(uint64_t number)
{
	const char *option = model_option("fail");
	uint64_t nth;
	char *end;

	if (!option)
		return false;
	nth = strtoull(option, &end, 10);
	return *end == '+' ? number >= nth : number == nth;
}

bool model_call(const char *name)
{
	uint64_t own = add(&calls), all = add(&state->calls);
	size_t index = name_index(name);

	add(&named_calls[index]);
	add(&state->call_names[index].count);
	if (!run_fails(all) && (own < load_relaxed(&fail_first) || own > load_relaxed(&fail_last)))
		return false;
	add(&failed);
	add(&state->failed);
	return true;
}

uint64_t model_calls(void)
{
	return load_relaxed(&calls);
}

uint64_t model_calls_named(const char *name)
{
	size_t index;

	state_lock();
	index = find_name(name);
	state_unlock();
	return load_relaxed(&named_calls[index]);
}

void model_fail(uint64_t nth, bool onward)
{
	uint64_t first = model_calls() + nth;

	store_relaxed(&fail_last, 0);
	if (!nth)
		return;
	store_relaxed(&failed, 0);
	store_relaxed(&fail_first, first);
	store_relaxed(&fail_last, onward ? UINT64_MAX : first);
}

uint64_t model_failed(void)
{
	return load_relaxed(&failed);
}

/* One write, so that the lines of threads and processes do not mix. */
static __printf(3, 0) void write_line(int fd, const char *prefix, const char *fmt, va_list args)
{
	char message[1024], line[1024];
	size_t length = printable_copy(line, sizeof(line), prefix);

	vsnprintf(message, sizeof(message), fmt, args);
	length += printable_copy(line + length, sizeof(line) - length, message);
	line[length] = '\n';
	raw(write, fd, line, length + 1);
}

void model_say(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	write_line(STDERR_FILENO, "berth-model: ", fmt, args);
	va_end(args);
}

void model_log(const char *fmt, ...)
{
	const char *path = model_option("log");
	va_list args;
	int fd;

	if (!path)
		return;
	fd = raw(openat, AT_FDCWD, path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
	if (fd < 0)
		return;
	va_start(args, fmt);
	write_line(fd, "", fmt, args);
	va_end(args);
	raw(close, fd);
}

void model_fault(const char *fmt, ...)
{
	va_list args;

	add(&faults);
	add(&state->faults);
	va_start(args, fmt);
	write_line(STDERR_FILENO, "berth-model: fault: ", fmt, args);
	va_end(args);
}

uint64_t model_faults(void)
{
	return load_relaxed(&faults);
}

void model_skip_kernel(void)
{
	add(&state->kernels);
}
