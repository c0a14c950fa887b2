/* SPDX-License-Identifier: MIT */
/*
 * The border between the program and the library. Every public call runs in a
 * frame, which keeps two promises:
 *
 * - pthread_cancel() does not act inside the library. A thread that died there
 *   would leave locks held and its stack linked into a pool's queue.
 * - A call that succeeds leaves berth_last_error() as it was, whatever failed
 *   and was worked around on the way.
 */
#ifndef LIB_BASE_CALL_H
#define LIB_BASE_CALL_H

#include "lib/base/error.h"

/* What a frame has to undo when its call returns. */
#define CALL_HOLDS_CANCEL (1U << 0)
#define CALL_SAVED_ERROR (1U << 1)
#define CALL_HAS_CHORE (1U << 2)

struct call {
	struct call *outer; /* Calls nest, since a callback may call the library. */
	unsigned int undo;
	int cancel_state;
	void (*chore)(void);
	struct saved_error earlier; /* The last error when the call began, once that is replaced. */
};

extern __thread struct call *current_call
	__attribute__((tls_model("initial-exec"), visibility("hidden")));

/*
 * Opens a frame without holding off cancellation, which costs as much as a warm
 * allocation. The caller must reach call_hold_cancel() before it makes a system
 * call, calls a driver or waits.
 */
static inline void call_enter_warm(struct call *call)
{
	call->outer = current_call;
	call->undo = 0;
	current_call = call;
}

/* Holds off cancellation until the innermost frame ends. Without a frame it does nothing. */
void call_hold_cancel(void);

static inline void call_enter(struct call *call)
{
	call_enter_warm(call);
	call_hold_cancel();
}

/*
 * Has @chore run when the innermost frame ends, by which time no lock is held. This is for slow
 * work that comes up under a lock. A frame has one chore, however often it is given.
 */
void call_defer(void (*chore)(void));

/*
 * Brackets the program's callbacks and fences. Others wait for the thread that runs one, so the
 * calls that it makes wait for room only if they have a timeout of their own.
 */
void callback_enter(void);
void callback_leave(void);
bool in_callback(void);

void call_undo(struct call *call, bool failed);

/* Closes the frame and yields @ret, which is negative if the call failed. */
static inline int call_leave(struct call *call, int ret)
{
	if (unlikely(call->undo))
		call_undo(call, ret < 0);
	current_call = call->outer;
	return ret;
}

/* CALL_MAP(F, type, name, ...) applies F to each of up to six pairs. */
#define CALL_MAP1(F, type, name) F(type, name)
#define CALL_MAP2(F, type, name, ...) F(type, name), CALL_MAP1(F, __VA_ARGS__)
#define CALL_MAP3(F, type, name, ...) F(type, name), CALL_MAP2(F, __VA_ARGS__)
#define CALL_MAP4(F, type, name, ...) F(type, name), CALL_MAP3(F, __VA_ARGS__)
#define CALL_MAP5(F, type, name, ...) F(type, name), CALL_MAP4(F, __VA_ARGS__)
#define CALL_MAP6(F, type, name, ...) F(type, name), CALL_MAP5(F, __VA_ARGS__)
#define CALL_PICK(t1, n1, t2, n2, t3, n3, t4, n4, t5, n5, t6, n6, map, ...) map
#define CALL_MAP(F, ...)                                                                        \
	CALL_PICK(__VA_ARGS__, CALL_MAP6, , CALL_MAP5, , CALL_MAP4, , CALL_MAP3, , CALL_MAP2, , \
		  CALL_MAP1)                                                                    \
	(F, __VA_ARGS__)
#define CALL_PARAMETER(type, name) type name
#define CALL_ARGUMENT(type, name) name

/*
 * Defines a public call that returns an int, as the kernel's SYSCALL_DEFINE does:
 *
 *	DEFINE_CALL(berth_pool_trim, struct berth_pool *, handle)
 *	{
 *		...
 *	}
 */
#define DEFINE_CALL(name, ...)                                                             \
	static int do_##name(CALL_MAP(CALL_PARAMETER, __VA_ARGS__));                       \
	int name(CALL_MAP(CALL_PARAMETER, __VA_ARGS__))                                    \
	{                                                                                  \
		struct call call;                                                          \
                                                                                           \
		call_enter(&call);                                                         \
		return call_leave(&call, do_##name(CALL_MAP(CALL_ARGUMENT, __VA_ARGS__))); \
	}                                                                                  \
	static int do_##name(CALL_MAP(CALL_PARAMETER, __VA_ARGS__))

#endif
