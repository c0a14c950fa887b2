// SPDX-License-Identifier: MIT
/*
 * Linked between the command and the library, to show that --verify finds what
 * a faulty library would do, and which streams a replay uses. Environment:
 *
 *   FLIP=OFFSET   after a restore, flip that byte of the last block
 *   OVERLAP=1     hand out the first block again and again
 *   SLOW=1        let the first eviction last until its progress has been asked for
 *   STREAMS=1     print each call's stream on standard error
 */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include <berth.h>

#define WRAPPED(call) __typeof__(call) __real_##call, __wrap_##call

WRAPPED(berth_alloc);
WRAPPED(berth_alloc_on);
WRAPPED(berth_free_on);
WRAPPED(berth_job_progress);
WRAPPED(berth_pool_evict_start);
WRAPPED(berth_pool_restore);

static void *last_block;
static sem_t asked;

static int allocated(int ret, void **ptr)
{
	if (!ret && last_block && getenv("OVERLAP"))
		*ptr = last_block;
	else if (!ret)
		last_block = *ptr;
	return ret;
}

int __wrap_berth_alloc(struct berth_pool *pool, size_t size, size_t align, void **ptr)
{
	return allocated(__real_berth_alloc(pool, size, align, ptr), ptr);
}

int __wrap_berth_alloc_on(struct berth_pool *pool, size_t size, size_t align, void *stream,
			  void **ptr)
{
	if (getenv("STREAMS"))
		fprintf(stderr, "alloc %p\n", stream);
	return allocated(__real_berth_alloc_on(pool, size, align, stream, ptr), ptr);
}

int __wrap_berth_free_on(void *ptr, void *stream)
{
	if (getenv("STREAMS"))
		fprintf(stderr, "free %p\n", stream);
	return __real_berth_free_on(ptr, stream);
}

static int wait_until_asked(struct berth_pool *pool, void *data)
{
	sem_wait(&asked);
	return sem_post(&asked);
}

int __wrap_berth_pool_evict_start(struct berth_pool *pool, enum berth_tier tier,
				  struct berth_job **job)
{
	struct berth_evict_opts opts = { .sz = sizeof(opts), .quiesce = wait_until_asked };
	static int started;

	if (getenv("SLOW") && !started++ &&
	    (sem_init(&asked, 0, 0) || berth_pool_set_evict_opts(pool, &opts)))
		abort();
	return __real_berth_pool_evict_start(pool, tier, job);
}

int __wrap_berth_job_progress(struct berth_job *job, uint64_t *done, uint64_t *total)
{
	if (getenv("SLOW"))
		sem_post(&asked);
	return __real_berth_job_progress(job, done, total);
}

int __wrap_berth_pool_restore(struct berth_pool *pool)
{
	const char *offset = getenv("FLIP");
	int ret = __real_berth_pool_restore(pool);
	unsigned char byte = 0;
	char *at;

	if (ret || !offset)
		return ret;
	at = (char *)last_block + strtoul(offset, NULL, 10);
	ret = berth_copy(&byte, at, 1);
	return ret ?: berth_fill(at, byte ^ 1, 1);
}
