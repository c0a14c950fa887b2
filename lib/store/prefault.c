// SPDX-License-Identifier: MIT
#include <sched.h>
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/store/io.h"
#include "lib/store/prefault.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* Short, since the kernel keeps other threads from mapping anything meanwhile. */
#define STEP (4 * MiB)
/* Less is not worth a thread, or a system call. */
#define TOTAL_MIN (4 * STEP)
#define RUN_MIN (64 * KiB)

/* False if the kernel cannot. */
static bool populate_step(const struct runs *runs, uint64_t offset)
{
	const struct run *run = run_at_offset(runs, offset);

	for (; run && run < runs->items + runs->count && run->offset < offset + STEP; run++) {
		uintptr_t start = run->addr + (max_size(offset, run->offset) - run->offset);
		uintptr_t end = run->addr + min_size(run->size, offset + STEP - run->offset);

		start = align_down(start, page_size());
		if (run->size >= RUN_MIN &&
		    madvise((void *)start, end - start, MADV_POPULATE_WRITE))
			return false;
	}
	return true;
}

static void *work(void *data)
{
	struct prefault_worker *worker = data;
	struct prefault *prefault = worker->prefault;
	bool able = true;

	pthread_mutex_lock(&prefault->lock);
	while (able && prefault->next < prefault->runs->size) {
		worker->offset = prefault->next;
		prefault->next += STEP;
		pthread_cond_signal(&prefault->moved);
		pthread_mutex_unlock(&prefault->lock);
		able = populate_step(prefault->runs, worker->offset);
		pthread_mutex_lock(&prefault->lock);
	}
	worker->offset = UINT64_MAX;
	prefault->next = prefault->runs->size;
	pthread_cond_signal(&prefault->moved);
	pthread_mutex_unlock(&prefault->lock);
	return NULL;
}

static unsigned int workers_wanted(const struct runs *runs)
{
	cpu_set_t cpus;

	if (runs->size < TOTAL_MIN)
		return 0;
	/* It fails where there are more CPUs than the set holds. */
	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return PREFAULT_THREADS;
	return CPU_COUNT(&cpus) > 1 ? min_size(CPU_COUNT(&cpus), PREFAULT_THREADS) : 0;
}

void prefault_start(struct prefault *prefault, const struct runs *runs)
{
	*prefault = (struct prefault){ runs, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
	for (unsigned int left = workers_wanted(runs); left; left--) {
		struct prefault_worker *worker = &prefault->workers[prefault->nr_workers];

		*worker = (struct prefault_worker){ prefault, .offset = UINT64_MAX };
		if (evict_thread_start(&worker->thread, work, worker))
			break;
		prefault->nr_workers++;
	}
}

static uint64_t passed(const struct prefault *prefault)
{
	uint64_t offset = prefault->next;

	for (unsigned int i = 0; i < prefault->nr_workers; i++)
		offset = min_size(offset, prefault->workers[i].offset);
	return offset;
}

void prefault_wait(struct prefault *prefault, uint64_t offset)
{
	if (!prefault->nr_workers)
		return;
	pthread_mutex_lock(&prefault->lock);
	while (passed(prefault) < min_size(offset, prefault->runs->size))
		pthread_cond_wait(&prefault->moved, &prefault->lock);
	pthread_mutex_unlock(&prefault->lock);
}

void prefault_stop(struct prefault *prefault)
{
	if (!prefault->nr_workers)
		return;
	pthread_mutex_lock(&prefault->lock);
	prefault->next = prefault->runs->size;
	pthread_mutex_unlock(&prefault->lock);
	while (prefault->nr_workers)
		pthread_join(prefault->workers[--prefault->nr_workers].thread, NULL);
	pthread_cond_destroy(&prefault->moved);
	pthread_mutex_destroy(&prefault->lock);
}
