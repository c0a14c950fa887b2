/* SPDX-License-Identifier: MIT */
/* What the preloaded shim and the front know of each other. Each finds the other by dlsym(). */
#ifndef PRELOAD_HSA_SHIM_SHIM_H
#define PRELOAD_HSA_SHIM_SHIM_H

#include <stdbool.h>

/* The front's: whether ROCr has loaded it as a tool. */
__attribute__((visibility("default"))) bool berth_share_hsa_is_loaded(void);

/*
 * The shim's: from now on @mend is asked about each segmentation fault first, in the signal
 * handler. If it returns true the access is tried again, and else the program's own action is taken.
 */
__attribute__((visibility("default"))) void berth_share_catch_faults(bool (*mend)(void *addr));

#endif
