// SPDX-License-Identifier: MIT
/* The thread that decides when the program gives way. */
#include <errno.h>

#include "preload/internal.h"
#include "preload/roster.h"

#define TICK_NS (250 * MS)
/* The library repeats a wish for as long as it lasts. */
#define WISH_LIFE_NS (500 * MS)
#define LEAST_SLICE_NS (2 * SECOND)
#define SWITCHES_PER_SLICE 10

/* What others want of this process. Each time is that of the last news, and all are under the lock. */
static struct wishes {
	uint64_t since_ns, room_ns;
	uint64_t urgent_ns; /* From a member of a higher priority. */
	uint64_t sleep_ns;  /* From "berth sleep". */
} wishes;

static bool is_fresh(uint64_t news_ns, uint64_t now)
{
	return news_ns && news_ns + WISH_LIFE_NS > now;
}

/* Locked. */
static void note_waiter(uint64_t now)
{
	if (!is_fresh(wishes.room_ns, now))
		wishes.since_ns = now;
	wishes.room_ns = now;
}

void watch_note_want(struct berth_pool *pool __maybe_unused, const struct berth_want *want,
		     void *data __maybe_unused)
{
	uint64_t now = now_ns();

	pthread_mutex_lock(&gate.lock);
	if (want->flags & BERTH_WANT_SLEEP) {
		wishes.sleep_ns = now;
	} else {
		note_waiter(now);
		if (want->priority > gate_settings.priority)
			wishes.urgent_ns = now;
	}
	pthread_mutex_unlock(&gate.lock);
	roster_ring();
}

static uint64_t slice_ns(void)
{
	return gate_settings.slice_ns ?:
		       max_size(SWITCHES_PER_SLICE * roster_switch_ns(), LEAST_SLICE_NS);
}

/* Whether @spent has reached @limit. If not, the watcher looks again when it might have. */
static bool has_reached(uint64_t spent, uint64_t limit, uint64_t *nap_ns)
{
	if (spent < limit)
		*nap_ns = min_size(*nap_ns, max_size(limit - spent, MS));
	return spent >= limit;
}

/* Locked, with the gate open: how it should close now, or 0 if it should not. */
static enum gate_company decide(uint64_t idle_ns, uint64_t *nap_ns)
{
	uint64_t now = now_ns();

	if (is_fresh(wishes.sleep_ns, now))
		return GATE_ALONE;
	if (gate_settings.idle_ns && has_reached(idle_ns, gate_settings.idle_ns, nap_ns))
		return GATE_ALONE;
	if (!is_fresh(wishes.room_ns, now))
		return 0;
	if (has_reached(idle_ns, IDLE_NS, nap_ns))
		return GATE_ALONE;
	if (is_fresh(wishes.urgent_ns, now) ||
	    has_reached(now - max_size(wishes.since_ns, gate.opened_ns), slice_ns(), nap_ns))
		return GATE_WITH_JOB;
	return 0;
}

static void watch_open_gate(uint64_t *nap_ns)
{
	bool rival_waits = roster_find_rival(1U << SEAT_QUEUED);
	bool rank_closes = roster_has_rank(1U << SEAT_CLOSING | 1U << SEAT_DRAINED, false);
	enum gate_company company = 0;

	pthread_mutex_lock(&gate.lock);
	if (rival_waits)
		note_waiter(now_ns());
	if (gate.state == GATE_OPEN)
		company = rank_closes ? GATE_WITH_JOB : decide(callers_idle_ns(), nap_ns);
	store_relaxed(&gate.overdue, gate.captures ? company : 0);
	pthread_mutex_unlock(&gate.lock);
	if (!company || (company == GATE_WITH_JOB && roster_rank_captures()) || gate_close(company))
		return;
	/* These wishes are met. One that still stands is repeated in the next turn. */
	pthread_mutex_lock(&gate.lock);
	wishes = (struct wishes){ 0 };
	pthread_mutex_unlock(&gate.lock);
}

static uint64_t current_turn(void)
{
	uint64_t turn;

	pthread_mutex_lock(&gate.lock);
	turn = gate.turns;
	pthread_mutex_unlock(&gate.lock);
	return turn;
}

/* Under --idle the memory goes back to the driver, for programs that are in no group. */
static void watch_closed_gate(uint64_t *nap_ns)
{
	static uint64_t evicted_turn;
	uint64_t turn = current_turn();

	if (!gate_settings.idle_ns || turn == evicted_turn ||
	    !has_reached(callers_idle_ns(), gate_settings.idle_ns, nap_ns))
		return;
	evicted_turn = turn;
	for_each_device(device) {
		int ret = berth_pool_evict(device->pool, BERTH_TIER_AUTO);

		/* A call may have woken the program meanwhile. */
		if (ret && load_relaxed(&gate.state) == GATE_CLOSED && ret != -EBUSY)
			gate_say("cannot sleep: %s", berth_last_error());
	}
}

/* A wake leaves this for afterwards, so that the program's first call need not wait for it. */
static void follow_a_wake(void)
{
	static uint64_t followed_turn;
	uint64_t turn = current_turn();

	if (turn != followed_turn && caller_enter_if_open()) {
		followed_turn = turn;
		room_restore_slack();
		caller_step_out();
	}
}

void *watch_thread(void *unused __maybe_unused)
{
	for (;;) {
		uint32_t bell = roster_bell();
		uint64_t nap_ns = TICK_NS;

		roster_beat();
		follow_a_wake();
		if (load_acquire(&gate.nr_devices) && load_relaxed(&gate.state) == GATE_OPEN)
			watch_open_gate(&nap_ns);
		if (load_relaxed(&gate.state) == GATE_CLOSED)
			watch_closed_gate(&nap_ns);
		report_status();
		roster_sleep(bell, nap_ns);
	}
	return NULL;
}
