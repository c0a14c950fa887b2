/* SPDX-License-Identifier: MIT */
/* Live and held bytes over a replay, in constant memory. Zeroed is empty. */
#ifndef TOOLS_PLOT_H
#define TOOLS_PLOT_H

#include <stdio.h>

#include "lib/base/compiler.h"

#define PLOT_STEPS 1024

/* A run of events. It keeps their highest values, so that no peak is averaged away. */
struct plot_step {
	uint64_t live;
	uint64_t held;
	uint64_t held_evicted; /* the least that the pool held while evicted */
	bool evicted;
};

struct plot {
	uint64_t events;
	unsigned int shift; /* a step is 2^shift events */
	struct plot_step steps[PLOT_STEPS];
};

void plot_event(struct plot *plot, uint64_t live, uint64_t held);
/* After the last event. */
void plot_eviction(struct plot *plot, uint64_t held);
/* @limit is 0 for none. */
void plot_draw(const struct plot *plot, FILE *out, const char *title, uint64_t limit);

#endif
