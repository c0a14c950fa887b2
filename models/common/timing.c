// SPDX-License-Identifier: MIT
#include <time.h>

#include "models/common/state.h"

#define NS_PER_S UINT64_C(1000000000)

/* Until when this process's serialized calls hold the driver. */
static uint64_t driver_taken_until;

uint64_t timing_clock(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

uint64_t timing_now(void)
{
	return model_number("timed", 0) ? timing_clock() : 0;
}

uint64_t timing_book(const struct cost *costs, enum cost_kind kind, int gpu, uint64_t bytes,
		     uint64_t ready)
{
	uint64_t slowdown = ready ? model_number("timed", 0) : 0, length, *timeline;

	if (!slowdown)
		return 0;
	length = cost_ns(&costs[kind], bytes, slowdown);
	timeline = timeline_of(kind, &driver_taken_until, &state->gpus[gpu].engines);
	return timeline ? timeline_book(timeline, ready, length) : ready + length;
}

void timing_hold_driver(uint64_t time)
{
	timeline_book(&driver_taken_until, time, 0);
}

bool timing_is_ahead(uint64_t time)
{
	uint64_t now = time ? timing_now() : 0;

	return now && now < time;
}

void timing_sleep_until(uint64_t time)
{
	struct timespec until = { time / NS_PER_S, time % NS_PER_S };

	while (timing_is_ahead(time))
		raw(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}
