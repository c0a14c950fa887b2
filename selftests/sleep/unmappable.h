/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_SLEEP_UNMAPPABLE_H
#define SELFTESTS_SLEEP_UNMAPPABLE_H

/* mmap() refuses to replace the mapping at this address, as it would at vm.max_map_count. */
extern void *unmappable;

#endif
