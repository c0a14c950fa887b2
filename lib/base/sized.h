/* SPDX-License-Identifier: MIT */
/* Structs that begin with @sz, from callers built against any release. */
#ifndef LIB_BASE_SIZED_H
#define LIB_BASE_SIZED_H

#include <stddef.h>

int sized_copy_in(void *ours, size_t size, const void *theirs, const char *name);
int sized_check_out(const void *theirs, const char *name);
int sized_copy_out(void *theirs, const void *ours, size_t size, const char *name);

/* Fills *@ours from the caller's struct. Missing fields become zero, as do all for NULL. */
#define sized_in(ours, theirs) sized_copy_in(ours, sizeof(*(ours)), theirs, #theirs)
/* Fills the caller's struct as far as its @sz, which stays; fields that we lack become zero. */
#define sized_out(theirs, ours) sized_copy_out(theirs, ours, sizeof(*(ours)), #theirs)
/* Whether sized_out() will succeed: for calls that must know before they act. */
#define sized_can_out(theirs) sized_check_out(theirs, #theirs)

#endif
