/* SPDX-License-Identifier: MIT */
/*
 * The gate lets an unmodified program take turns on its GPUs. It knows no runtime: a front, one
 * for each, keeps the program's memory in the gate's pools and passes the program's calls through.
 *
 * While the gate is open, the process has all its pools pinned. When another member of the group
 * wants that room, the gate closes as soon as the program is idle or its slice is over: calls in
 * flight end, queued work drains, and the pins go. The next call waits for room, and opens it again.
 *
 * Calls return 0 or a negative errno. What a user must hear of, the gate has printed by then.
 */
#ifndef PRELOAD_GATE_H
#define PRELOAD_GATE_H

#include <berth.h>

#include "lib/base/compiler.h"

#define GATE_DEVICES_MAX 64

/* Why some of a program's memory cannot sleep. */
enum gate_fixed {
	GATE_FIXED_EXPORTED,
	GATE_FIXED_MANAGED,
	GATE_FIXED_ARRAYS,
	GATE_FIXED_GRAPHS,
	GATE_FIXED_OTHER, /* The program asked for a kind that no pool provides. */
	NR_GATE_FIXED,
};

/* A GPU that the program uses. It lasts as long as the process. */
struct gate_device {
	struct berth_pool *pool;
	int node;
	char pci[32]; /* As in struct berth_group_device_info. */
	/* The front adds and subtracts, with gate_count_fixed(). */
	uint64_t fixed[NR_GATE_FIXED];

	/* The rest is the gate's own. */
	uint64_t id; /* The same in every process. */
	size_t total;
	size_t requested; /* What the allocations that wait for room add up to. */
	bool pinned;
};

/* Only @drain is required. The gate holds no lock while it calls these. */
struct gate_front {
	/*
	 * Returns once all work that the process has queued has ended, which may be never. It runs
	 * on a thread of the gate's, and never during a capture.
	 */
	void (*drain)(void);
	/* The device's pool is about to lose pages, with the gate closed. An errno refuses that. */
	int (*before_evict)(struct gate_device *device);
	/* All pools are present and pinned, and the gate opens if this returns 0. */
	int (*before_open)(void);
	/* Updates those counts of fixed memory that only the driver knows. */
	void (*recount)(void);
	/*
	 * As in struct berth_evict_opts, with the device for @data. A front that has these need not
	 * withdraw, in @before_evict, the mappings of buffers that a partial eviction leaves in place.
	 */
	void (*buffer_mapped)(struct berth_pool *pool, void *addr, void *data);
	int (*buffer_unmapping)(struct berth_pool *pool, void *addr, void *data);
};

/*
 * Joins the group and starts the gate's threads. Call it when the program first starts a GPU;
 * further calls do nothing. If sharing cannot start, it ends the process with one line.
 */
void gate_start(const struct gate_front *front);
/* Whether this is the child of a fork() that came after gate_start(). It must not use the gate. */
extern bool gate_forked;

/*
 * Makes the pool of a GPU, or ends the process with one line. Call it once for each, outside the
 * gate, and with no lock that the front's callbacks take. The pool gets the flags and the peers of
 * @like, which may be NULL.
 */
struct gate_device *gate_add_device(int node, const char *pci, const struct berth_pool_opts *like);

/*
 * These go around each call that may touch the program's memory, and they nest. The first waits for
 * the program's turn. If it fails, the thread is not inside. Before the first device they never wait.
 */
int gate_enter(void);
void gate_leave(void);

/* These go around frees, destroys and waits, which wake nothing but show that the program is busy. */
void gate_enter_quietly(void);
void gate_leave_quietly(void);

/*
 * Inside the gate: returns once the driver has @size bytes free. The program may sleep meanwhile,
 * so the caller holds no lock. -ENOMEM, at once and in silence: the bytes could never fit. After any
 * failure the thread still calls gate_leave(), but touches no memory.
 */
int gate_make_room(struct gate_device *device, size_t size);
/*
 * Likewise for a need of unknown size. It makes *@size bytes free, or as many as could be, and
 * doubles that figure. Returns whether there is more room than before.
 */
bool gate_make_more_room(struct gate_device *device, size_t *size);
/* Inside the gate: repeats @attempt, with gate_make_room() after each -ENOMEM. */
int gate_alloc(struct gate_device *device, size_t size, int (*attempt)(void *data), void *data);
/*
 * Outside the gate: the driver refused a context on @node for lack of memory. Makes more room each
 * time. *@tries starts at 0. Returns whether another try makes sense.
 */
bool gate_make_room_for_context(int node, size_t total, unsigned int *tries);

/* What the program could still allocate once all others have slept. */
int gate_free_memory(struct gate_device *device, size_t *bytes);
/* The same for a GPU that the process need not have started, given its driver's two figures. */
size_t gate_free_memory_at(const char *pci, size_t driver_free, size_t total);

/* -ENOMEM if another member could never wake once @size more bytes cannot sleep. */
int gate_admit_fixed(struct gate_device *device, size_t size, const char *what);

static inline void gate_count_fixed(struct gate_device *device, enum gate_fixed why, int64_t bytes)
{
	__atomic_add_fetch(&device->fixed[why], bytes, __ATOMIC_RELAXED);
}

/*
 * A graph capture keeps the gate open, because a drain would ruin it. The first call is made
 * outside the gate, and on success returns inside it. One member at a time captures on a GPU.
 */
int gate_begin_capture(void);
void gate_end_capture(void);

/*
 * These go around a wait of the front's own for a whole context, and hold new captures off. The
 * first returns false during a capture, and the front must then not wait.
 */
bool gate_begin_sync(void);
void gate_end_sync(void);

/*
 * These go around the end of a context, for which an eviction might be waiting. The first returns
 * once no eviction of the device's pool runs or can begin, and wakes nothing.
 */
void gate_hold_evictions(struct gate_device *device);
void gate_allow_evictions(struct gate_device *device);

/* Starts a detached thread that takes none of the program's signals, or ends the process. */
void gate_start_thread(void *(*run)(void *), const char *name);

/* One line on standard error. The second then ends the process. */
__printf(1, 2) void gate_say(const char *fmt, ...);
__printf(1, 2) __attribute__((noreturn)) void gate_die(const char *fmt, ...);

#endif
