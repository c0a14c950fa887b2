// SPDX-License-Identifier: MIT
/*
 * Asynchronous copies. They run on queues of ROCr's own, so only the program's completion signal
 * tells when one has ended. The program owns that signal: once it stores to it or destroys it, it
 * has seen the copy end, and the signal means something else.
 */
#include <pthread.h>
#include <stdlib.h>

#include "preload/hsa/front.h"

#define BUCKETS 1024

struct queued_copy {
	struct queued_copy *next;
	uint64_t signal;
	int64_t end_value; /* the copy has ended once the signal is at most this */
	bool marked;	   /* the running drain waits for it */
};

/* It guards the table, and keeps a signal in it from being destroyed. Nothing waits under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A hash table by signal. Every doorbell is a store, so an empty bucket is seen without the lock. */
static struct queued_copy *buckets[BUCKETS];

static struct queued_copy **bucket_of(uint64_t signal)
{
	return &buckets[(signal * 0x9e3779b97f4a7c15 >> 32) % BUCKETS];
}

/* The link that points to the record of @signal, or to NULL. */
static struct queued_copy **link_to(uint64_t signal)
{
	struct queued_copy **link = bucket_of(signal);

	while (*link && (*link)->signal != signal)
		link = &(*link)->next;
	return link;
}

static void drop(struct queued_copy **link)
{
	struct queued_copy *copy = *link;

	store_relaxed(link, copy->next);
	free(copy);
}

static inline void forget_signal(uint64_t signal)
{
	struct queued_copy **link;

	if (likely(!load_relaxed(bucket_of(signal))) || gate_forked)
		return;
	pthread_mutex_lock(&lock);
	link = link_to(signal);
	if (*link)
		drop(link);
	pthread_mutex_unlock(&lock);
}

/*
 * The record comes before the copy, while the signal surely lives. A signal counts down to 0, also
 * if several copies share it. *@is_new tells whether the record is this copy's alone.
 */
static enum rocr_status note_copy(uint64_t signal, bool *is_new)
{
	int64_t value = rocr.signal_load_scacquire(signal);
	struct queued_copy **link, *copy;

	pthread_mutex_lock(&lock);
	link = link_to(signal);
	*is_new = !*link || value <= (*link)->end_value;
	copy = *link ?: calloc(1, sizeof(*copy));
	if (copy) {
		copy->signal = signal;
		copy->end_value = value > 0 ? 0 : (*is_new ? value : copy->end_value) - 1;
		store_relaxed(link, copy);
	}
	pthread_mutex_unlock(&lock);
	return copy ? ROCR_SUCCESS : ROCR_OUT_OF_RESOURCES;
}

/* Yields the status of @call, which queues a copy that will count @signal down unless it is @empty. */
#define QUEUE_COPY(signal, empty, call)                                                    \
	GATED(({                                                                           \
		bool is_new_ = false;                                                      \
		enum rocr_status status_ =                                                 \
			(signal) && !(empty) ? note_copy(signal, &is_new_) : ROCR_SUCCESS; \
                                                                                           \
		status_ = status_ ?: (call);                                               \
		if (status_ && is_new_)                                                    \
			forget_signal(signal);                                             \
		status_;                                                                   \
	}))

static enum rocr_status async_copy(ROCR_COPY_PARAMETERS)
{
	return QUEUE_COPY(completion, !size,
			  rocr.amd_memory_async_copy(dst, dst_agent, src, src_agent, size, count,
						     dependencies, completion));
}

static enum rocr_status async_copy_on_engine(ROCR_COPY_PARAMETERS, uint32_t engine, bool force)
{
	return QUEUE_COPY(completion, !size,
			  rocr.amd_memory_async_copy_on_engine(dst, dst_agent, src, src_agent, size,
							       count, dependencies, completion,
							       engine, force));
}

static enum rocr_status async_copy_rect(const void *dst, const void *dst_offset, const void *src,
					const void *src_offset, const void *range, uint64_t agent,
					uint32_t direction, uint32_t count,
					const uint64_t *dependencies, uint64_t completion)
{
	const uint32_t *sides = range;

	return QUEUE_COPY(completion, !sides || !sides[0] || !sides[1] || !sides[2],
			  rocr.amd_memory_async_copy_rect(dst, dst_offset, src, src_offset, range,
							  agent, direction, count, dependencies,
							  completion));
}

void copies_mark(void)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < BUCKETS; i++)
		for (struct queued_copy *copy = buckets[i]; copy; copy = copy->next)
			copy->marked = true;
	pthread_mutex_unlock(&lock);
}

bool marked_copies_are_done(void)
{
	bool done = true;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < BUCKETS; i++) {
		for (struct queued_copy **link = &buckets[i]; *link;) {
			if (rocr.signal_load_scacquire((*link)->signal) <= (*link)->end_value) {
				drop(link);
				continue;
			}
			done &= !(*link)->marked;
			link = &(*link)->next;
		}
	}
	pthread_mutex_unlock(&lock);
	return done;
}

void copies_forget(void)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < BUCKETS; i++)
		while (buckets[i])
			drop(&buckets[i]);
	pthread_mutex_unlock(&lock);
}

#define DEFINE_STORE(name)                               \
	static void name(uint64_t signal, int64_t value) \
	{                                                \
		forget_signal(signal);                   \
		rocr.name(signal, value);                \
	}

DEFINE_STORE(signal_store_relaxed)
DEFINE_STORE(signal_store_screlease)
DEFINE_STORE(signal_silent_store_relaxed)
DEFINE_STORE(signal_silent_store_screlease)

static enum rocr_status signal_destroy(uint64_t signal)
{
	forget_signal(signal);
	return rocr.signal_destroy(signal);
}

void hook_copies(struct rocr_calls *hooks)
{
	hooks->amd_memory_async_copy = async_copy;
	hooks->amd_memory_async_copy_on_engine = async_copy_on_engine;
	hooks->amd_memory_async_copy_rect = async_copy_rect;
	hooks->signal_store_relaxed = signal_store_relaxed;
	hooks->signal_store_screlease = signal_store_screlease;
	hooks->signal_silent_store_relaxed = signal_silent_store_relaxed;
	hooks->signal_silent_store_screlease = signal_silent_store_screlease;
	hooks->signal_destroy = signal_destroy;
}
