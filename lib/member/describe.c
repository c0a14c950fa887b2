// SPDX-License-Identifier: MIT
/* What a member tells a snapshot about its pools and its waiters. */
#include <stdio.h>
#include <string.h>

#include "lib/base/sized.h"
#include "lib/member/answer.h"
#include "lib/room/room.h"

DEFINE_CALL(berth_pool_set_status, struct berth_pool *, handle, const struct berth_pool_status *,
	    status)
{
	struct berth_pool_status new;
	struct pool *pool;
	int ret = sized_in(&new, status);

	if (ret)
		return ret;
	if (new.reserved || (unsigned int)new.activity > BERTH_ACTIVITY_WAITING)
		return fail(-EINVAL, "give a BERTH_ACTIVITY_* value, and leave reserved zero");
	ret = pool_enter(handle, &pool);
	if (ret)
		return ret;
	pool->status = new;
	snprintf(pool->status_note, sizeof(pool->status_note), "%s", new.note ?: "");
	pool_unlock(pool);
	return 0;
}

bool describe_pool(struct pool *pool, struct berth_pool **handle, struct pool_record *record)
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
		info->activity = pool->status.activity;
		info->waited_ns = pool->status.waited_ns;
		info->fixed_bytes = pool->status.fixed_bytes;
		memcpy(record->note, pool->status_note, sizeof(record->note));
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
	info->absent_bytes = evict.absent_bytes;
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

int list_pools(int fd)
{
	struct berth_pool *handle;
	struct message answer;
	int ret = 0;

	for (struct pool *pool = pool_next(NULL); pool; pool = pool_next(pool)) {
		message_init(&answer, MESSAGE_POOL);
		if (!ret && describe_pool(pool, &handle, &answer.pool))
			ret = wire_send(fd, &answer);
	}
	return ret;
}

int list_waiters(int fd)
{
	struct message answer;
	int ret = 0;

	for (unsigned int i = 0; !ret; i++) {
		struct short_text device;

		message_init(&answer, MESSAGE_WAITER);
		if (!queue_describe(i, &answer.waiter))
			break;
		device_name(answer.waiter.info.node, &device);
		snprintf(answer.waiter.device, sizeof(answer.waiter.device), "%s", device.s);
		ret = wire_send(fd, &answer);
	}
	return ret;
}
