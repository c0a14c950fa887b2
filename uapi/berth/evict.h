/* SPDX-License-Identifier: MIT */
/* Giving a pool's memory back and getting it again at the same addresses. Part of <berth.h>. */
#ifndef BERTH_EVICT_H
#define BERTH_EVICT_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

enum berth_tier {
	BERTH_TIER_AUTO,    /* RAM up to a budget, the rest on disk */
	BERTH_TIER_HOST,    /* RAM near the pool */
	BERTH_TIER_DISK,    /* an unnamed file in the spill folder */
	BERTH_TIER_DISCARD, /* only the addresses; restore gives zeros */
};

#ifdef __cplusplus
}
#endif

#endif
