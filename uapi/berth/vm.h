/* SPDX-License-Identifier: MIT */
/* Explicit virtual memory: addresses and physical memory, each on its own. Part of <berth.h>. */
#ifndef BERTH_VM_H
#define BERTH_VM_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Physical memory with no address of its own. */
struct berth_buffer;

#ifdef __cplusplus
}
#endif

#endif
