/* SPDX-License-Identifier: MIT */
/*
 * What the gate's files share. Fronts use gate.h.
 *
 * gate.lock is never held across a call of the library, a driver or a front.
 */
#ifndef PRELOAD_INTERNAL_H
#define PRELOAD_INTERNAL_H

#include <pthread.h>
#include <time.h>

#include "preload/gate.h"

#define US 1000ULL
#define MS (1000 * US)
#define SECOND (1000 * MS)

/* So long without a call, a program is idle. */
#define IDLE_NS (100 * MS)

/* The thread that leaves OPEN or CLOSED sees the change through, and all others wait for it. */
enum gate_state {
	GATE_OPEN,    /* Every pool is pinned, and calls pass. */
	GATE_CLOSING, /* Calls are held while those in flight end and their work drains. */
	GATE_CLOSED,  /* No pool is pinned, and no work is queued. */
	GATE_OPENING, /* A thread waits for the pins. */
};

/* Whether the other ranks of the job give way too. */
enum gate_company {
	GATE_ALONE = 1,
	GATE_WITH_JOB,
};

struct gate {
	enum gate_state state; /* Callers read it without the lock. */

	pthread_mutex_t lock __cacheline_aligned;
	pthread_cond_t changed;
	const struct gate_front *front;
	/* They are only added, so readers of @nr_devices need no lock. */
	struct gate_device devices[GATE_DEVICES_MAX];
	unsigned int nr_devices;

	unsigned int held;	   /* Threads that wait at the gate. */
	unsigned int passes;	   /* Calls that may enter although the gate is closing. */
	unsigned int captures;	   /* Open, or about to begin. */
	unsigned int syncs;	   /* gate_begin_sync() */
	enum gate_company overdue; /* The gate would have closed but for a capture; else 0. */

	uint64_t turns;	    /* How often the gate has opened. */
	uint64_t opened_ns; /* When it last did, or failed to close. */
	uint64_t stuck_ns;  /* Since when work has refused to drain, or 0. */
	bool exiting;	    /* The gate does not close any more. */

	unsigned int waits; /* Threads that wait for room. */
	uint64_t waiting_since_ns, waited_ns;
};

extern struct gate gate;

#define for_each_device(device)                         \
	for (struct gate_device *device = gate.devices; \
	     device < gate.devices + load_acquire(&gate.nr_devices); device++)

static inline uint64_t clock_of(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * SECOND + time.tv_nsec;
}

static inline uint64_t now_ns(void)
{
	return clock_of(CLOCK_MONOTONIC);
}

static inline struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){ ns / SECOND, ns % SECOND };
}

static inline void pause_for(uint64_t ns)
{
	struct timespec time = timespec_of(ns);

	nanosleep(&time, NULL);
}

/* start.c */

/* The options of "berth run". */
extern struct gate_settings {
	uint64_t job;
	uint64_t slice_ns; /* 0: by the last switches. */
	uint64_t idle_ns;  /* 0: never. */
	int priority;
} gate_settings;

/* "1.5 GiB" */
struct gate_text {
	char s[24];
} gate_size_text(uint64_t bytes);

/* callers.c */

bool callers_are_inside(void);
/* How long ago the last call ended; 0 while one lasts. */
uint64_t callers_idle_ns(void);
/* For a thread that is outside: enters the gate unless that would mean a wait. */
bool caller_enter_if_open(void);
/* Takes this thread out of the gate, and returns how deep it was. */
unsigned int caller_step_out(void);
/* As gate_enter(), but the thread gets its @depth back even after a failure. */
int caller_step_in(unsigned int depth);

/* turn.c */

/* Waits until this thread may enter, and sets *@depth to 1 before the gate can close again. */
int gate_wait_at(unsigned int *depth);
/* The thread is outside. -EBUSY: the gate stays open, for a capture or for work that goes on. */
int gate_close(enum gate_company company);
/* These go around a wait for room, which "berth ps" shows. */
void gate_begin_wait(void);
void gate_end_wait(void);

/* drain.c */

void *drain_thread(void *unused);
/* Whether all queued work has ended by @deadline_ns. If not, the drain goes on. */
bool drain_until(uint64_t deadline_ns);
/* Locked. */
bool drain_is_running(void);
/* Runs the front's recount(), unless the process is exiting. */
void drain_recount(void);
/* For exit(): the gate's threads call the front no more, and the gate does not close again. */
void drain_stop(void);

/* devices.c */

/* Waits until every pool is pinned. On failure none is. */
int devices_pin(void);
void devices_unpin(void);
/* What the pool holds when it is present. */
size_t device_need(const struct gate_device *device);

/* room.c */

/* As much of @size as could ever fit beside the device's pool. */
size_t room_to_ask(const struct gate_device *device, size_t size);
/* With the gate open: evicts idle members until the driver has some memory to spare again. */
void room_restore_slack(void);

/* watch.c */

void *watch_thread(void *unused);
void watch_note_want(struct berth_pool *pool, const struct berth_want *want, void *data);

/* report.c */

/* Tells the group how the program is doing, and its user whom it has long been waiting for. */
void report_status(void);

#endif
