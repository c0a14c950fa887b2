// SPDX-License-Identifier: MIT
/* Closing and opening the gate, and the captures that keep it open. */
#include <errno.h>

#include "preload/internal.h"
#include "preload/roster.h"

#define FIRST_LIMIT_NS SECOND
#define CALL_POLL_NS (200 * US)
#define RANK_POLL_NS (2 * MS)
#define CAPTURE_POLL_NS (2 * MS)

struct gate gate = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

/* How long the next closing may take. Only the thread that closes the gate uses it. */
static uint64_t limit_ns = FIRST_LIMIT_NS;

/* Locked. */
static void set_state(enum gate_state state)
{
	__atomic_store_n(&gate.state, state, __ATOMIC_SEQ_CST);
	pthread_cond_broadcast(&gate.changed);
}

void gate_begin_wait(void)
{
	pthread_mutex_lock(&gate.lock);
	if (!gate.waits++)
		gate.waiting_since_ns = now_ns();
	pthread_mutex_unlock(&gate.lock);
}

void gate_end_wait(void)
{
	pthread_mutex_lock(&gate.lock);
	if (!--gate.waits)
		gate.waited_ns += now_ns() - gate.waiting_since_ns;
	pthread_mutex_unlock(&gate.lock);
}

static int take_turn(void)
{
	int ret;

	gate_begin_wait();
	roster_wait_for_turn();
	ret = devices_pin();
	if (!ret && gate.front->before_open) {
		ret = gate.front->before_open();
		if (ret)
			devices_unpin();
	}
	roster_set_state(ret ? SEAT_ASLEEP : SEAT_OPEN);
	gate_end_wait();
	return ret;
}

/* Locked, but it drops the lock while it waits. */
static int open_gate(void)
{
	int ret;

	set_state(GATE_OPENING);
	pthread_mutex_unlock(&gate.lock);
	ret = take_turn();
	pthread_mutex_lock(&gate.lock);
	gate.turns += !ret;
	gate.opened_ns = now_ns();
	set_state(ret ? GATE_CLOSED : GATE_OPEN);
	roster_ring();
	return ret;
}

int gate_wait_at(unsigned int *depth)
{
	int ret = 0, cancel;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_mutex_lock(&gate.lock);
	gate.held++;
	while (!ret && gate.state != GATE_OPEN && !gate.passes) {
		if (gate.state == GATE_CLOSED)
			ret = open_gate();
		else
			pthread_cond_wait(&gate.changed, &gate.lock);
	}
	gate.held--;
	if (!ret)
		__atomic_store_n(depth, 1, __ATOMIC_SEQ_CST);
	if (gate.passes)
		gate.passes--;
	pthread_mutex_unlock(&gate.lock);
	pthread_setcancelstate(cancel, NULL);
	return ret;
}

static unsigned int read_locked(const unsigned int *count)
{
	unsigned int value;

	pthread_mutex_lock(&gate.lock);
	value = *count;
	pthread_mutex_unlock(&gate.lock);
	return value;
}

/* Waits for the calls in flight and for their work. -EBUSY: one of those calls began a capture. */
static int settle(uint64_t deadline_ns)
{
	while (read_locked(&gate.passes) || callers_are_inside()) {
		if (now_ns() >= deadline_ns)
			return -ETIMEDOUT;
		roster_beat();
		pause_for(CALL_POLL_NS);
	}
	if (read_locked(&gate.captures))
		return -EBUSY;
	return drain_until(deadline_ns) ? 0 : -ETIMEDOUT;
}

/* Lets one held call through, if a rank is closing and has not drained. Returns whether it did. */
static bool pass_one_call(void)
{
	if (!read_locked(&gate.held))
		return false;
	/* The rank must not see this process as drained, and sleep, while the call adds work. */
	roster_set_state(SEAT_CLOSING);
	if (!roster_has_rank(1U << SEAT_CLOSING, false))
		return false;
	pthread_mutex_lock(&gate.lock);
	gate.passes = 1;
	pthread_cond_broadcast(&gate.changed);
	pthread_mutex_unlock(&gate.lock);
	return true;
}

/*
 * Ranks never close at the same call, so one may have launched a collective for which another's
 * launch is held at the gate. A rank that has drained therefore goes on, one call at a time, until
 * all the others have drained as well.
 */
static int settle_with_ranks(uint64_t deadline_ns)
{
	int ret;

	roster_set_state(SEAT_CLOSING);
	roster_has_rank(1U << SEAT_OPEN, true);
	ret = settle(deadline_ns);
	while (!ret) {
		roster_set_state(SEAT_DRAINED);
		if (!roster_has_rank(1U << SEAT_OPEN | 1U << SEAT_CLOSING, false))
			return 0;
		if (now_ns() >= deadline_ns)
			return -ETIMEDOUT;
		roster_beat();
		pause_for(RANK_POLL_NS);
		if (pass_one_call())
			ret = settle(deadline_ns);
	}
	return ret;
}

/* Locked, but it drops the lock while it waits. */
static int close_open_gate(enum gate_company company)
{
	uint64_t began_ns = now_ns();
	int ret;

	set_state(GATE_CLOSING);
	pthread_mutex_unlock(&gate.lock);
	ret = (company == GATE_WITH_JOB ? settle_with_ranks : settle)(began_ns + limit_ns);
	if (!ret)
		devices_unpin();
	roster_set_state(ret ? SEAT_OPEN : company == GATE_WITH_JOB ? SEAT_PAUSED : SEAT_ASLEEP);
	pthread_mutex_lock(&gate.lock);
	gate.passes = 0;
	/* A kernel may be waiting for work that is held at the gate, so the program gets a new slice. */
	if (ret == -ETIMEDOUT) {
		limit_ns *= 2;
		gate.opened_ns = now_ns();
		gate.stuck_ns = drain_is_running() ? began_ns : 0;
	} else if (!ret) {
		limit_ns = FIRST_LIMIT_NS;
		store_relaxed(&gate.overdue, 0);
	}
	set_state(ret ? GATE_OPEN : GATE_CLOSED);
	return ret ? -EBUSY : 0;
}

int gate_close(enum gate_company company)
{
	int ret = 0;

	pthread_mutex_lock(&gate.lock);
	while (gate.state == GATE_CLOSING)
		pthread_cond_wait(&gate.changed, &gate.lock);
	/* While an earlier drain has not ended, holding the program's calls would achieve nothing. */
	if (gate.state == GATE_OPEN)
		ret = gate.captures || gate.exiting || drain_is_running() ?
			      -EBUSY :
			      close_open_gate(company);
	pthread_mutex_unlock(&gate.lock);
	return ret;
}

/*
 * Inside the gate: counts a capture, unless a wait for a whole context is outstanding or another
 * member captures. Two members that both kept their pins could each wait for the other's room.
 */
static bool try_to_capture(void)
{
	bool may;

	pthread_mutex_lock(&gate.lock);
	may = gate.captures || (!gate.syncs && !drain_is_running() && roster_take_capture());
	gate.captures += may;
	pthread_mutex_unlock(&gate.lock);
	return may;
}

int gate_begin_capture(void)
{
	/* A program that captures one graph after another would else never be seen between two. */
	enum gate_company overdue = load_relaxed(&gate.overdue);
	int ret, cancel;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	if (overdue)
		gate_close(overdue);
	while (!(ret = gate_enter()) && !try_to_capture()) {
		gate_leave();
		/* It waits outside and counts as idle, since the other capture may need its room. */
		do
			pause_for(CAPTURE_POLL_NS + now_ns() % CAPTURE_POLL_NS);
		while (!read_locked(&gate.captures) && roster_others_capture());
	}
	pthread_setcancelstate(cancel, NULL);
	return ret;
}

void gate_end_capture(void)
{
	pthread_mutex_lock(&gate.lock);
	if (!--gate.captures) {
		roster_drop_capture();
		roster_ring();
	}
	pthread_mutex_unlock(&gate.lock);
}

bool gate_begin_sync(void)
{
	bool may;

	pthread_mutex_lock(&gate.lock);
	may = !gate.captures;
	gate.syncs += may;
	pthread_mutex_unlock(&gate.lock);
	return may;
}

void gate_end_sync(void)
{
	pthread_mutex_lock(&gate.lock);
	gate.syncs--;
	pthread_mutex_unlock(&gate.lock);
}
