// SPDX-License-Identifier: MIT
/*
 * Kernel dispatches, and the drain.
 *
 * A dispatch passes the gate when it reserves its slot in the queue. The doorbell would be too late:
 * the GPU also finds a packet by another thread's doorbell, and whenever the driver maps the queue
 * anew. A reserved slot counts as queued work, since the drain's barrier goes in behind it.
 */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "lib/base/list.h"
#include "preload/hsa/front.h"

#define POLL_NS 200000
#define RECENT_QUEUES 256
/* ROCr does not say how much it lacked, but neither a queue nor a code object is usually larger. */
#define RUNTIME_ROOM (64 * MiB)

struct known_queue {
	struct list link;
	const struct rocr_queue *queue;
	uint64_t signal;  /* of the drain's barrier; 0 until the first */
	bool barred;	  /* the running drain has its barrier in the queue, or need not have */
	bool sole_writer; /* the program stores the write index, so a barrier cannot be added */
};

/* It guards the list, and keeps a listed queue from being destroyed. Nothing waits under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static DEFINE_LIST(queues);
/* Queues that are known to be listed. A dispatch reads it without the lock. */
static const struct rocr_queue *recent[RECENT_QUEUES];

static const struct rocr_queue **recent_slot(const struct rocr_queue *queue)
{
	return &recent[((uintptr_t)queue * 0x9e3779b97f4a7c15 >> 32) % RECENT_QUEUES];
}

static struct known_queue *find_queue(const struct rocr_queue *queue)
{
	struct known_queue *known;

	list_for_each_entry(known, &queues, link)
		if (known->queue == queue)
			return known;
	return NULL;
}

/* Queues are found by their use, since a profiler or a newer ROCr may create them in other ways. */
static __cold void note_queue(const struct rocr_queue *queue, bool sole_writer)
{
	struct known_queue *known;

	pthread_mutex_lock(&lock);
	known = find_queue(queue);
	if (!known && queue->features & ROCR_QUEUE_RUNS_KERNELS) {
		known = malloc(sizeof(*known));
		if (!known)
			gate_die("cannot share the GPU: out of host memory");
		*known = (struct known_queue){ .queue = queue, .barred = true };
		list_add(&known->link, &queues);
	}
	if (known && sole_writer && !known->sole_writer) {
		gate_say(
			"this program keeps the GPU while it has a queue whose write index it stores");
		known->sole_writer = true;
	}
	store_relaxed(recent_slot(queue), queue);
	pthread_mutex_unlock(&lock);
}

/* A reservation cannot report an error, and its packet must not run on memory that is absent. */
static inline void enter_for(const struct rocr_queue *queue)
{
	if (unlikely(gate_enter()))
		gate_die("the program cannot go on without its GPU memory");
	if (unlikely(load_relaxed(recent_slot(queue)) != queue))
		note_queue(queue, false);
}

#define DEFINE_ADD(name)                                                     \
	static uint64_t name(const struct rocr_queue *queue, uint64_t count) \
	{                                                                    \
		uint64_t index;                                              \
                                                                             \
		enter_for(queue);                                            \
		index = rocr.name(queue, count);                             \
		gate_leave();                                                \
		return index;                                                \
	}

#define DEFINE_CAS(name)                                                                        \
	static uint64_t name(const struct rocr_queue *queue, uint64_t expected, uint64_t value) \
	{                                                                                       \
		uint64_t index;                                                                 \
                                                                                                \
		enter_for(queue);                                                               \
		index = rocr.name(queue, expected, value);                                      \
		gate_leave();                                                                   \
		return index;                                                                   \
	}

#define DEFINE_STORE(name)                                               \
	static void name(const struct rocr_queue *queue, uint64_t value) \
	{                                                                \
		enter_for(queue);                                        \
		note_queue(queue, true);                                 \
		rocr.name(queue, value);                                 \
		gate_leave();                                            \
	}

#define FOR_EACH_ORDER(X, prefix) \
	X(prefix##_scacq_screl) X(prefix##_scacquire) X(prefix##_relaxed) X(prefix##_screlease)

FOR_EACH_ORDER(DEFINE_ADD, queue_add_write_index)
FOR_EACH_ORDER(DEFINE_CAS, queue_cas_write_index)
DEFINE_STORE(queue_store_write_index_relaxed)
DEFINE_STORE(queue_store_write_index_screlease)

/* Adds a barrier as any other producer would. False: the ring is full, or another was quicker. */
static bool add_barrier(const struct rocr_queue *queue, uint64_t completion)
{
	uint64_t index = rocr.queue_load_write_index_scacquire(queue);
	struct rocr_barrier *slot = (struct rocr_barrier *)queue->ring + index % queue->size;

	if (index - rocr.queue_load_read_index_scacquire(queue) >= queue->size - 1 ||
	    rocr.queue_cas_write_index_scacq_screl(queue, index, index + 1) != index)
		return false;
	*slot = (struct rocr_barrier){ .header = slot->header, .completion = completion };
	store_release(&slot->header, ROCR_FULL_BARRIER);
	rocr.signal_store_screlease(queue->doorbell, index);
	return true;
}

/* The read index would not do: it passes a kernel that has only begun, and flushes no cache. */
static bool has_drained(struct known_queue *known)
{
	if (known->sole_writer)
		return false;
	if (!known->barred) {
		if (!known->signal && rocr.signal_create(1, 0, NULL, &known->signal))
			return false;
		rocr.signal_store_relaxed(known->signal, 1);
		known->barred = add_barrier(known->queue, known->signal);
	}
	return known->barred && (!known->signal || !rocr.signal_load_scacquire(known->signal));
}

static bool all_have_drained(void)
{
	struct known_queue *known;
	bool drained = true;

	pthread_mutex_lock(&lock);
	list_for_each_entry(known, &queues, link)
		drained &= has_drained(known);
	pthread_mutex_unlock(&lock);
	return drained;
}

/* It polls, so that it holds no queue or signal while the program may destroy it. */
void queues_drain(void)
{
	struct known_queue *known;

	pthread_mutex_lock(&lock);
	list_for_each_entry(known, &queues, link)
		known->barred = false;
	pthread_mutex_unlock(&lock);
	copies_mark();
	while (!all_have_drained() || !marked_copies_are_done())
		nanosleep(&(struct timespec){ .tv_nsec = POLL_NS }, NULL);
}

/* The GPU's caches may hold lines of the pages that the wake has filled. The rings are empty. */
void queues_acquire(void)
{
	struct known_queue *known;

	pthread_mutex_lock(&lock);
	list_for_each_entry(known, &queues, link)
		if (!known->sole_writer)
			add_barrier(known->queue, 0);
	pthread_mutex_unlock(&lock);
}

/* Returns the queue's signal, which its last barrier may use until the queue is gone. */
static uint64_t unlist(struct known_queue *known)
{
	uint64_t signal = known->signal;

	store_relaxed(recent_slot(known->queue), NULL);
	list_del(&known->link);
	free(known);
	return signal;
}

void queues_forget(void)
{
	struct known_queue *known, *next;

	pthread_mutex_lock(&lock);
	list_for_each_entry_safe(known, next, &queues, link)
		unlist(known);
	pthread_mutex_unlock(&lock);
}

static enum rocr_status queue_destroy(struct rocr_queue *queue)
{
	struct known_queue *known;
	enum rocr_status status;
	uint64_t signal;

	if (gate_forked)
		return rocr.queue_destroy(queue);
	pthread_mutex_lock(&lock);
	known = find_queue(queue);
	signal = known ? unlist(known) : 0;
	store_relaxed(recent_slot(queue), NULL);
	pthread_mutex_unlock(&lock);
	status = rocr.queue_destroy(queue);
	if (signal)
		rocr.signal_destroy(signal);
	return status;
}

/* Yields the status of @call, which takes memory of ROCr's own on @agent, after making room for it. */
#define WITH_ROOM(agent, call)                                                                     \
	({                                                                                         \
		struct rocm_gpu *gpu_ = gpu_of_agent(agent);                                       \
		enum rocr_status status_ = (call);                                                 \
                                                                                                   \
		if (status_ == ROCR_OUT_OF_RESOURCES && gpu_) {                                    \
			struct gate_device *device_ = gpu_device(gpu_);                            \
                                                                                                   \
			status_ =                                                                  \
				GATED(status_of(gate_make_room(device_, RUNTIME_ROOM)) ?: (call)); \
		}                                                                                  \
		status_;                                                                           \
	})

static enum rocr_status queue_create(uint64_t agent, uint32_t size, uint32_t type, void *callback,
				     void *data, uint32_t private_size, uint32_t group_size,
				     struct rocr_queue **queue)
{
	return WITH_ROOM(agent, rocr.queue_create(agent, size, type, callback, data, private_size,
						  group_size, queue));
}

static enum rocr_status load_code(uint64_t executable, uint64_t agent, uint64_t reader,
				  const char *options, uint64_t *loaded)
{
	return WITH_ROOM(agent, rocr.executable_load_agent_code_object(executable, agent, reader,
								       options, loaded));
}

/*
 * A program that waits for its work to end is busy. HIP also has a thread that always waits for a
 * kernel's call to the host, by another condition.
 */
#define DEFINE_WAIT(name)                                                                         \
	static int64_t name(uint64_t signal, uint32_t condition, int64_t value, uint64_t timeout, \
			    uint32_t state)                                                       \
	{                                                                                         \
		if (condition != ROCR_CONDITION_LT && condition != ROCR_CONDITION_EQ)             \
			return rocr.name(signal, condition, value, timeout, state);               \
		gate_enter_quietly();                                                             \
		value = rocr.name(signal, condition, value, timeout, state);                      \
		gate_leave_quietly();                                                             \
		return value;                                                                     \
	}

DEFINE_WAIT(signal_wait_relaxed)
DEFINE_WAIT(signal_wait_scacquire)

#define HOOK(name) hooks->name = name;

void hook_queues(struct rocr_calls *hooks)
{
	FOR_EACH_ORDER(HOOK, queue_add_write_index)
	FOR_EACH_ORDER(HOOK, queue_cas_write_index)
	HOOK(queue_store_write_index_relaxed)
	HOOK(queue_store_write_index_screlease)
	HOOK(queue_create)
	HOOK(queue_destroy)
	HOOK(signal_wait_relaxed)
	HOOK(signal_wait_scacquire)
	hooks->executable_load_agent_code_object = load_code;
}
