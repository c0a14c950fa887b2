/* SPDX-License-Identifier: MIT */
/*
 * The roster is a table that all gates of a group map. It settles what the queue for room cannot
 * see: who may capture, and which job of several ranks may run.
 *
 * A job is the processes of one "berth run". Two of them are ranks of each other if they use
 * different sets of GPUs. A rank's kernel may wait for another rank's, so two such jobs that each
 * held some of the GPUs could neither go on nor drain. Only one of them is therefore awake at a time.
 *
 * Each process writes only its own seat, and announces itself before it looks at the others, so
 * of two that race at least one steps back. Nothing here is a lock that a dead process could hold.
 */
#ifndef PRELOAD_ROSTER_H
#define PRELOAD_ROSTER_H

#include "preload/gate.h"

enum seat_state {
	SEAT_ASLEEP,
	SEAT_PAUSED, /* It has given way together with its ranks, and may be back at once. */
	SEAT_QUEUED, /* It waits for another job to give way. */
	/* From here on it keeps other jobs out. */
	SEAT_OPENING,
	SEAT_OPEN,
	SEAT_CLOSING, /* It asks its ranks to give way with it. */
	SEAT_DRAINED, /* It is closing, and waits only for its ranks. */
};

/* Takes a seat, or ends the process. */
void roster_join(uint64_t job);
/* In the child of a fork(), which must not keep its parent's seat alive. */
void roster_forget(void);

/* Shows that this process runs. One that is silent for seconds holds nobody up. */
void roster_beat(void);

/* The watcher reads its bell, looks around, and then sleeps unless the bell has rung since. */
uint32_t roster_bell(void);
void roster_sleep(uint32_t bell, uint64_t ns);
void roster_ring(void);

/* Sets what the process needs of its @index'th GPU in order to wake. */
void roster_set_device(unsigned int index, uint64_t id, uint64_t need);
/* The most that another member needs of that GPU, and its process id. */
uint64_t roster_largest_need(uint64_t id, int *pid);

/* Records how long the process's last wake took. */
void roster_note_switch(uint64_t ns);
/*
 * The mean of that time and the longest such time among the members that wait for its GPUs. Two
 * that take turns so arrive at one figure, even if one of them wakes more slowly.
 */
uint64_t roster_switch_ns(void);

void roster_set_state(enum seat_state state);
/*
 * Waits until the process may ask for its GPUs: no rival job is awake or has waited longer, and the
 * ranks that come before it have theirs. The seat is then SEAT_OPENING.
 */
void roster_wait_for_turn(void);
/* The process id of a rival that is in one of the @states, a mask of their bits, or 0. */
int roster_find_rival(unsigned int states);
/* Whether a rank of this process is in one of the @states. It rings those that it finds if @ring. */
bool roster_has_rank(unsigned int states, bool ring);
bool roster_rank_captures(void);

/* Whether a member that shares a GPU with this one is capturing. */
bool roster_others_capture(void);
/* Announces that this process captures, unless another does. Returns whether it may. */
bool roster_take_capture(void);
void roster_drop_capture(void);

#endif
