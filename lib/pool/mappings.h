/* SPDX-License-Identifier: MIT */
/*
 * The kernel limits a process to vm.max_map_count mappings, and at that limit the program can
 * start no thread and load no library. So pools stop growing a little before it.
 */
#ifndef LIB_POOL_MAPPINGS_H
#define LIB_POOL_MAPPINGS_H

#include <stdbool.h>

/* Notes that a pool has obtained a buffer, or released one. */
void mappings_note_buffer(void);
void mappings_forget_buffer(void);
/* -ENOMEM if another buffer would take mappings that are left to the program. */
int mappings_check_room(void);
/* Whether a mapping may be cut in three, for a protection that a pool can do without. */
bool mappings_may_split(void);

#endif
