// SPDX-License-Identifier: MIT
/* Putting a member's pools to sleep and waking them, for another process. */
#include <string.h>

#include "lib/base/thread.h"
#include "lib/member/answer.h"
#include "lib/room/room.h"

/* How long a sleep waits for a pool's pins to end. Its asker gives up after HUNG_MS. */
#define UNPIN_WAIT_MS (HUNG_MS - 1000)
#define TELL_MS 100

/* Whoever discards from outside means caches, and the program would not know to load weights again. */
static int evict_for_another(struct berth_pool *handle, enum berth_tier tier)
{
	BERTH_OPTS(berth_request, request, .tier = tier,
		   .flags = tier == BERTH_TIER_DISCARD ? BERTH_REQUEST_SPARE_FILES : 0);

	return berth_evict(handle, &request, NULL);
}

/* Locked. Asks the program to unpin the pool, and gives it some time to do so. */
static void await_unpin(struct pool *pool)
{
	BERTH_OPTS(berth_want, want, .flags = BERTH_WANT_SLEEP, .bytes = pool->held);
	uint64_t deadline = clock_ns() + UNPIN_WAIT_MS * NS_PER_MS;
	struct berth_pool *handle = pool->handle;

	while (pool->handle == handle && pool->pins && pool->evict_opts.wanted &&
	       clock_ns() < deadline) {
		uint32_t mark = wakeup_mark();
		bool pinned;

		pool_tell_wanted(pool, &want);
		pinned = pool->pins;
		pool_unlock(pool);
		if (pinned)
			wakeup_wait(mark, TELL_MS * NS_PER_MS);
		pool_lock(pool);
	}
}

/* Pins that wait stay back meanwhile, or a busy program would pin again before the eviction. */
static int put_to_sleep(struct berth_pool *handle, enum berth_tier tier)
{
	struct pool *pool;
	int ret = pool_enter(handle, &pool);

	if (ret)
		return ret;
	if (tier == BERTH_TIER_DISCARD && pool->evict_opts.flags & BERTH_EVICT_NO_DISCARD) {
		ret = fail(-EPERM,
			   "the program of pool \"%s\" needs its contents; choose another tier",
			   pool->name);
		pool_unlock(pool);
		return ret;
	}
	pool->sleeps_asked++;
	await_unpin(pool);
	pool_unlock(pool);
	ret = evict_for_another(handle, tier);
	pool_lock(pool);
	pool->sleeps_asked -= pool->handle == handle;
	pool_unlock(pool);
	wakeup_post();
	return ret;
}

/* A pool that refuses does not stop the others. The first error is the result. */
int steer_pools(const struct message *request)
{
	const struct steer_request *steer = &request->steer;
	bool named = false, steered = false;
	struct saved_error cause;
	int error = 0;

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		struct pool_record record = { 0 };
		struct berth_pool *handle;
		int ret;

		if (!describe_pool(pool, &handle, &record) ||
		    (!steer->all && strcmp(record.name, steer->name)))
			continue;
		named = true;
		if (!(record.info.evict_flags & BERTH_EVICT_AUTO))
			continue;
		steered = true;
		ret = request->type == MESSAGE_EVICT ? put_to_sleep(handle, steer->tier) :
						       berth_pool_restore(handle);
		if (ret && !error) {
			error = ret;
			error_save(&cause);
		}
	}
	if (error)
		error_restore(&cause);
	if (steered)
		return error;
	if (steer->all)
		return fail(-ENOENT, "it has no pool with BERTH_EVICT_AUTO");
	if (!named)
		return fail(-ENOENT, "it has no pool \"%s\"", steer->name);
	return fail(-EPERM, "pool \"%s\" lacks BERTH_EVICT_AUTO, so only its program may move it",
		    steer->name);
}
