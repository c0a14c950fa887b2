/* SPDX-License-Identifier: MIT */
/* The text behind berth_last_error(). Whoever first knows the cause sets it. */
#ifndef LIB_BASE_ERROR_H
#define LIB_BASE_ERROR_H

#include <errno.h>

#include "lib/base/compiler.h"

#define ERROR_MAX 768

__cold __printf(1, 2) void error_set(const char *fmt, ...);
__cold __printf(1, 2) void error_prefix(const char *fmt, ...);

/* Sets the text and yields @err, a negative errno. */
#define fail(err, ...) (error_set(__VA_ARGS__), (err))
/* Puts "what we were doing: " before a callee's text and yields @err. */
#define fail_in(err, ...) (error_prefix(__VA_ARGS__), (err))
#define fail_no_metadata() fail(-ENOMEM, "out of host memory for Berth's own records; free some")

/* Keeps the first cause across a rollback, or carries it to another thread. */
struct saved_error {
	char text[ERROR_MAX];
};

void error_save(struct saved_error *saved);
void error_restore(const struct saved_error *saved);

/* For messages: size_text(n).s is "1.50 GiB", and lives to the end of the statement. */
struct short_text {
	char s[48];
};

struct short_text size_text(uint64_t bytes);
struct short_text errno_text(int err); /* of either sign */

#endif
