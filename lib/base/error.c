// SPDX-License-Identifier: MIT
/* The last error of each thread, and the frames of public calls that protect it. */
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth.h>

#include "lib/base/assert.h"
#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/printable.h"

/*
 * The text is on the heap because the allocator's fast path puts all of this
 * library's thread-local data in static TLS, which is scarce under dlopen().
 */
static pthread_key_t text_key;
static bool key_exists;
static __thread bool text_lost;
static __thread unsigned int callbacks_running;

__thread struct call *current_call __attribute__((tls_model("initial-exec")));

static void create_key(void)
{
	key_exists = !pthread_key_create(&text_key, free);
}

static bool have_key(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, create_key);
	return key_exists;
}

static char *thread_text(void)
{
	char *text;

	if (!have_key())
		return NULL;
	text = pthread_getspecific(text_key);
	if (text)
		return text;
	text = malloc(ERROR_MAX);
	if (text && pthread_setspecific(text_key, text)) {
		free(text);
		return NULL;
	}
	return text;
}

void error_set(const char *fmt, ...)
{
	int saved_errno = errno;
	struct saved_error new;
	char raw[ERROR_MAX];
	va_list args;

	/* An argument may be the old text, or a name with any bytes in it. */
	va_start(args, fmt);
	vsnprintf(raw, sizeof(raw), fmt, args);
	va_end(args);
	printable_copy(new.text, sizeof(new.text), raw);
	error_restore(&new);
	errno = saved_errno;
}

void error_prefix(const char *fmt, ...)
{
	char prefix[ERROR_MAX];
	va_list args;

	va_start(args, fmt);
	vsnprintf(prefix, sizeof(prefix), fmt, args);
	va_end(args);
	error_set("%s: %s", prefix, berth_last_error());
}

void error_save(struct saved_error *saved)
{
	snprintf(saved->text, sizeof(saved->text), "%s", berth_last_error());
}

void error_restore(const struct saved_error *saved)
{
	char *text;

	/* Each call in progress may yet succeed, and must then put the old text back. */
	for (struct call *call = current_call; call && !(call->undo & CALL_SAVED_ERROR);
	     call = call->outer) {
		error_save(&call->earlier);
		call->undo |= CALL_SAVED_ERROR;
	}
	text = thread_text();
	text_lost = !text && saved->text[0];
	if (text)
		memcpy(text, saved->text, strlen(saved->text) + 1);
}

void call_hold_cancel(void)
{
	struct call *call = current_call;

	if (!call || call->undo & CALL_HOLDS_CANCEL)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
	/* Every call that can be a process's first comes this way. */
	fork_watch();
	call->undo |= CALL_HOLDS_CANCEL;
}

void call_defer(void (*chore)(void))
{
	struct call *call = current_call;

	debug_assert(call && (!(call->undo & CALL_HAS_CHORE) || call->chore == chore));
	call_hold_cancel();
	call->chore = chore;
	call->undo |= CALL_HAS_CHORE;
}

void callback_enter(void)
{
	callbacks_running++;
}

void callback_leave(void)
{
	callbacks_running--;
}

bool in_callback(void)
{
	return callbacks_running;
}

void call_undo(struct call *call, bool failed)
{
	if (call->undo & CALL_HAS_CHORE)
		call->chore();
	if (call->undo & CALL_SAVED_ERROR && !failed)
		error_restore(&call->earlier);
	if (call->undo & CALL_HOLDS_CANCEL)
		pthread_setcancelstate(call->cancel_state, NULL);
}

const char *berth_last_error(void)
{
	const char *text = have_key() ? pthread_getspecific(text_key) : NULL;

	if (text_lost)
		return "a call failed, and there was no host memory left to say why; free some";
	return text ? text : "";
}

struct short_text size_text(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	unsigned int unit = bytes ? ilog2(bytes) / 10 : 0;
	uint64_t one = UINT64_C(1) << (10 * unit);
	struct short_text text;

	if (bytes % one)
		snprintf(text.s, sizeof(text.s), "%.2f %s", (double)bytes / (double)one,
			 units[unit]);
	else
		snprintf(text.s, sizeof(text.s), "%" PRIu64 " %s", bytes / one, units[unit]);
	return text;
}

struct short_text errno_text(int err)
{
	struct short_text text;
	char buf[128];

	snprintf(text.s, sizeof(text.s), "%s", strerror_r(abs(err), buf, sizeof(buf)));
	return text;
}
