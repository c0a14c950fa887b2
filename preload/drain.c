// SPDX-License-Identifier: MIT
/*
 * The calls that the gate's own threads make to the front. A driver's wait has no time limit, so
 * draining has a thread of its own.
 */
#include "preload/internal.h"
#include "preload/roster.h"

#define BEAT_NS (500 * MS)

/* These are under the gate's lock. */
static bool running, recounting;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void *drain_thread(void *unused __maybe_unused)
{
	pthread_mutex_lock(&gate.lock);
	for (;;) {
		while (!running)
			pthread_cond_wait(&changed, &gate.lock);
		pthread_mutex_unlock(&gate.lock);
		gate.front->drain();
		pthread_mutex_lock(&gate.lock);
		running = false;
		gate.stuck_ns = 0;
		pthread_cond_broadcast(&changed);
		roster_ring();
	}
	return NULL;
}

bool drain_is_running(void)
{
	return running;
}

bool drain_until(uint64_t deadline_ns)
{
	bool drained;

	pthread_mutex_lock(&gate.lock);
	running = !gate.exiting;
	pthread_cond_broadcast(&changed);
	for (uint64_t now; running && (now = now_ns()) < deadline_ns; roster_beat()) {
		struct timespec until = timespec_of(min_size(deadline_ns, now + BEAT_NS));

		pthread_cond_clockwait(&changed, &gate.lock, CLOCK_MONOTONIC, &until);
	}
	drained = !running && !gate.exiting;
	pthread_mutex_unlock(&gate.lock);
	return drained;
}

void drain_recount(void)
{
	bool may;

	pthread_mutex_lock(&gate.lock);
	may = recounting = !gate.exiting && gate.front->recount;
	pthread_mutex_unlock(&gate.lock);
	if (!may)
		return;
	gate.front->recount();
	pthread_mutex_lock(&gate.lock);
	recounting = false;
	pthread_cond_broadcast(&changed);
	pthread_mutex_unlock(&gate.lock);
}

/* A kernel that never ends must not keep the process from exiting, so the wait has a limit. */
void drain_stop(void)
{
	struct timespec until = timespec_of(now_ns() + SECOND);

	pthread_mutex_lock(&gate.lock);
	gate.exiting = true;
	while ((running || recounting) &&
	       !pthread_cond_clockwait(&changed, &gate.lock, CLOCK_MONOTONIC, &until))
		;
	pthread_mutex_unlock(&gate.lock);
}
