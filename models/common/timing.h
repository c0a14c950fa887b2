/* SPDX-License-Identifier: MIT */
/*
 * The timed mode: with "--set timed=N", calls and copies take N times their cost. A model does
 * the real work at once, books the cost here, and lets the time pass without holding its lock.
 * So the real work is hidden in the simulated time, as long as N is large enough for the host.
 *
 * Times are nanoseconds on the monotonic clock.
 */
#ifndef MODELS_COMMON_TIMING_H
#define MODELS_COMMON_TIMING_H

#include "lib/base/compiler.h"
#include "models/common/costs.h"

/* For each, the time until which it is taken. All processes of a run share a GPU's. */
struct engines {
	uint64_t upload, download, on_device, compute;
};

static inline uint64_t cost_ns(const struct cost *cost, uint64_t bytes, uint64_t slowdown)
{
	double ns = cost->us * 1000 + (cost->gb_per_s ? (double)bytes / cost->gb_per_s : 0);

	return (uint64_t)(ns * (double)slowdown + 0.5);
}

/* Takes @taken_until for @length, from @ready or once it is free. Returns the end. */
static inline uint64_t timeline_book(uint64_t *taken_until, uint64_t ready, uint64_t length)
{
	uint64_t old = load_relaxed(taken_until), end;

	do
		end = (old > ready ? old : ready) + length;
	while (!__atomic_compare_exchange_n(taken_until, &old, end, true, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED));
	return end;
}

/* What @kind has to have to itself, or NULL if any number of them run at once. */
static inline uint64_t *timeline_of(enum cost_kind kind, uint64_t *driver, struct engines *engines)
{
	switch (kind) {
	case COST_OTHER:
	case COST_LATENCY:
		return NULL;
	case COST_UPLOAD:
	case COST_PAGEABLE_UPLOAD:
		return &engines->upload;
	case COST_DOWNLOAD:
	case COST_PAGEABLE_DOWNLOAD:
		return &engines->download;
	case COST_ON_DEVICE:
		return &engines->on_device;
	case COST_KERNEL:
	case COST_SPIN:
		return &engines->compute;
	default:
		return driver;
	}
}

static inline enum cost_kind cost_of_copy(bool to_device, bool from_device)
{
	if (to_device && from_device)
		return COST_ON_DEVICE;
	return to_device ? COST_UPLOAD : COST_DOWNLOAD;
}

uint64_t timing_clock(void);
/* The time, or 0 unless the mode is on. */
uint64_t timing_now(void);
/*
 * Books one @kind of @bytes, which can start at @ready, and returns when it ends. @gpu matters only
 * to an engine's work. If @ready is 0 or the mode is off, it books nothing and returns 0.
 */
uint64_t timing_book(const struct cost *costs, enum cost_kind kind, int gpu, uint64_t bytes,
		     uint64_t ready);
/* Keeps this process's serialized calls waiting until @time. */
void timing_hold_driver(uint64_t time);
/* Whether @time is still to come. */
bool timing_is_ahead(uint64_t time);
void timing_sleep_until(uint64_t time);

#endif
