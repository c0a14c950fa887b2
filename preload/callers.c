// SPDX-License-Identifier: MIT
/*
 * The way through an open gate. Each thread writes only its own record, so threads do not slow
 * each other. A caller marks itself as inside and then reads the state, while a closer writes the
 * state and then reads the marks. Both are sequentially consistent, so one sees the other.
 */
#include <stdlib.h>
#include <string.h>

#include "preload/internal.h"

/* Records are reused but never freed, so the list is read without a lock. */
struct caller {
	unsigned int depth, quiet_depth;
	uint64_t left_ns;
	bool taken;
	struct caller *next;
} __cacheline_aligned;

static struct caller *callers;
static __thread struct caller *self;
static pthread_key_t exit_key;

/* A thread that was cancelled in a call has never left it. */
static void release_record(void *record)
{
	struct caller *caller = record;

	self = NULL;
	store_release(&caller->depth, 0);
	store_relaxed(&caller->quiet_depth, 0);
	store_release(&caller->taken, false);
}

static void create_key(void)
{
	if (pthread_key_create(&exit_key, release_record))
		gate_die("cannot share the GPU: the program has used up its thread keys");
}

static struct caller *add_record(void)
{
	struct caller *caller = aligned_alloc(_Alignof(struct caller), sizeof(*caller));

	if (!caller)
		gate_die("cannot share the GPU: out of host memory");
	*caller = (struct caller){ .taken = true, .next = load_relaxed(&callers) };
	while (!__atomic_compare_exchange_n(&callers, &caller->next, caller, true, __ATOMIC_SEQ_CST,
					    __ATOMIC_RELAXED))
		;
	return caller;
}

static __cold struct caller *take_record(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct caller *caller = load_acquire(&callers);

	while (caller && __atomic_exchange_n(&caller->taken, true, __ATOMIC_ACQUIRE))
		caller = caller->next;
	self = caller ?: add_record();
	pthread_once(&once, create_key);
	pthread_setspecific(exit_key, self);
	return self;
}

static inline bool enter_if_open(struct caller *caller)
{
	__atomic_store_n(&caller->depth, 1, __ATOMIC_SEQ_CST);
	if (likely(__atomic_load_n(&gate.state, __ATOMIC_SEQ_CST) == GATE_OPEN))
		return true;
	store_release(&caller->depth, 0);
	return false;
}

bool caller_enter_if_open(void)
{
	return enter_if_open(self ?: take_record());
}

int gate_enter(void)
{
	struct caller *caller = self ?: take_record();

	if (unlikely(caller->depth)) {
		store_relaxed(&caller->depth, caller->depth + 1);
		return 0;
	}
	return enter_if_open(caller) ? 0 : gate_wait_at(&caller->depth);
}

/* The coarse clock is a few milliseconds behind, and costs a fifth as much to read. */
static void leave(struct caller *caller, unsigned int *depth)
{
	store_relaxed(&caller->left_ns, clock_of(CLOCK_MONOTONIC_COARSE));
	store_release(depth, *depth - 1);
}

void gate_leave(void)
{
	struct caller *caller = self;

	leave(caller, &caller->depth);
}

void gate_enter_quietly(void)
{
	struct caller *caller = self ?: take_record();

	store_relaxed(&caller->quiet_depth, caller->quiet_depth + 1);
}

void gate_leave_quietly(void)
{
	struct caller *caller = self;

	leave(caller, &caller->quiet_depth);
}

unsigned int caller_step_out(void)
{
	unsigned int depth = self->depth;

	store_release(&self->depth, 0);
	return depth;
}

int caller_step_in(unsigned int depth)
{
	int ret = gate_enter();

	store_relaxed(&self->depth, depth);
	return ret;
}

bool callers_are_inside(void)
{
	struct caller *caller = __atomic_load_n(&callers, __ATOMIC_SEQ_CST);

	while (caller && !__atomic_load_n(&caller->depth, __ATOMIC_SEQ_CST))
		caller = caller->next;
	return caller;
}

uint64_t callers_idle_ns(void)
{
	uint64_t latest = 0, now;

	for (struct caller *caller = load_acquire(&callers); caller; caller = caller->next) {
		if (load_acquire(&caller->depth) || load_acquire(&caller->quiet_depth))
			return 0;
		latest = max_size(latest, load_relaxed(&caller->left_ns));
	}
	now = clock_of(CLOCK_MONOTONIC_COARSE);
	return now - min_size(now, latest);
}
