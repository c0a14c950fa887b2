// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>

#include "lib/base/thread.h"
#include "lib/member/answer.h"
#include "lib/room/survey.h"

/* How long a sleep waits for a pool's pins to end. Its asker gives up after HUNG_MS. */
#define UNPIN_WAIT_MS (HUNG_MS - 1000)
#define TELL_MS 100

static int give(struct room_provider *provider)
{
	struct handover handover = { provider, .overlaps = true };
	int ret = pools_begin(provider, &handover);

	return ret == HANDOVER_RUNS ? pools_advance(&handover, true) : ret;
}

static int answer_for_room(const struct message *request, struct room_offer *sum)
{
	const struct room_message *room = &request->room;
	struct room_provider provider = { .query = room->query, .offer = room->offer };
	bool gives = request->type == MESSAGE_GIVE;
	int ret = gives ? -EAGAIN : 0;
	unsigned int at = 0;

	while (ledger_next_key(room->device, &at, &provider.key)) {
		if (provider.key.node == room->except)
			continue;
		if (gives && ret == -EAGAIN) {
			ret = give(&provider);
		} else if (!gives) {
			pools_offer(&provider);
			offer_add(sum, &provider.offer);
		}
	}
	return ret;
}

/* False if the pool is destroyed, or is the parent's. */
static bool describe(struct pool *pool, struct berth_pool **handle, struct pool_record *record)
{
	BERTH_OPTS(berth_evict_info, evict);
	struct berth_group_pool_info *info = &record->info;
	struct short_text device;

	pool_lock(pool);
	*handle = pool->health == POOL_FORKED ? NULL : pool->handle;
	if (*handle) {
		snprintf(record->name, sizeof(record->name), "%s", pool->name);
		info->node = pool->home.spec.node;
		info->memory = node_is_cpu(info->node) ? BERTH_MEMORY_HOST : pool->home.spec.memory;
		info->evict_flags = pool->evict_opts.flags;
		info->priority = pool->evict_opts.priority;
		info->held_bytes = pool->held;
	}
	pool_unlock(pool);
	/* A pool whose device has failed tells no figures, but still holds its memory. */
	if (!*handle || berth_pool_evict_info(*handle, &evict) == -EINVAL)
		return false;
	device_name(info->node, &device);
	snprintf(record->device, sizeof(record->device), "%s", device.s);
	info->state = evict.state;
	info->ram_bytes = evict.ram_bytes;
	info->disk_bytes = evict.disk_bytes;
	info->pins = evict.pins;
	info->evictions = evict.evictions;
	info->restores = evict.restores;
	info->evict_ns = evict.evict_ns;
	info->restore_ns = evict.restore_ns;
	/* An eviction may have ended between the two looks. */
	if (evict.state == BERTH_STATE_EVICTED || evict.state == BERTH_STATE_RESIDENT) {
		pool_lock(pool);
		info->held_bytes = pool->held;
		pool_unlock(pool);
	}
	return true;
}

static int list_pools(int fd)
{
	struct berth_pool *handle;
	struct message answer;
	int ret = 0;

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		message_init(&answer, MESSAGE_POOL);
		if (!ret && describe(pool, &handle, &answer.pool))
			ret = wire_send(fd, &answer);
	}
	return ret;
}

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

/* A pool that refuses does not keep the others from their turn. The first error is the result. */
static int steer_pools(const struct message *request)
{
	const struct steer_request *steer = &request->steer;
	bool named = false, steered = false;
	struct saved_error cause;
	int error = 0;

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		struct pool_record record = { 0 };
		struct berth_pool *handle;
		int ret;

		if (!describe(pool, &handle, &record) ||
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

void answer_request(int fd, const struct message *request)
{
	struct message answer;
	struct call call;
	int ret;

	message_init(&answer, MESSAGE_DONE);
	call_enter(&call);
	/* The asker waits for this thread, which so must not wait for room. */
	callback_enter();
	if (request->type == MESSAGE_SURVEY || request->type == MESSAGE_GIVE)
		ret = answer_for_room(request, &answer.done.offer);
	else if (request->type == MESSAGE_LIST)
		ret = list_pools(fd);
	else
		ret = steer_pools(request);
	callback_leave();
	/* The frame's chores give memory back, so they come before the answer. */
	answer.done.error = call_leave(&call, ret);
	if (ret)
		snprintf(answer.done.text, sizeof(answer.done.text), "%s", berth_last_error());
	ledger_trim_idle();
	wire_send(fd, &answer);
	if (request->type == MESSAGE_GIVE)
		wakeup_post();
}
