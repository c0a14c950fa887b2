// SPDX-License-Identifier: MIT
/* How much memory the program could have, and making room for more. */
#include <errno.h>
#include <strings.h>

#include "preload/internal.h"
#include "preload/roster.h"

#define MEASURE_TRIES 64
/* Others may take the room that was made, but a refusal with another cause must end somewhere. */
#define ALLOC_TRIES 64
#define PINNED_WAIT_MS 1000

/* What stays free for a driver's own allocations, some of which no front sees. */
static size_t slack_of(size_t total)
{
	return align_up(min_size(total / 128, 256 * MiB), 2 * MiB);
}

/* What one more context is taken to need. */
static size_t context_size_of(size_t total)
{
	return align_up(min_size(total / 16, 768 * MiB), 2 * MiB);
}

static size_t less(size_t bytes, size_t taken)
{
	return bytes - min_size(bytes, taken);
}

/*
 * What the pools of the group could hold on the device: what they do hold, and what is free. The
 * two cannot be read at one instant, so it reads until no chunk has come or gone for two rounds.
 */
static int measure_capacity(const struct gate_device *device, size_t *capacity)
{
	uint64_t last_free = 0, last_held = 0;

	for (int tries = 0, steady = 0; tries < MEASURE_TRIES && steady < 2; tries++) {
		BERTH_OPTS(berth_usage_info, usage);
		uint64_t free_bytes;
		int ret = berth_node_available(device->node, &free_bytes, NULL) ?:
				  berth_node_usage(device->node, BERTH_MEMORY_DEVICE, &usage);

		if (ret)
			return ret;
		steady = free_bytes == last_free && usage.evictable_bytes == last_held ?
				 steady + 1 :
				 0;
		last_free = free_bytes;
		last_held = usage.evictable_bytes;
	}
	*capacity = min_size(last_free + last_held, device->total);
	return 0;
}

/* How much the pool could grow once all others have slept. */
static size_t headroom(const struct gate_device *device)
{
	size_t capacity;

	return measure_capacity(device, &capacity) ? 0 : less(capacity, device_need(device));
}

size_t room_to_ask(const struct gate_device *device, size_t size)
{
	return size ? min_size(size, align_down(headroom(device), 2 * MiB)) : 0;
}

static size_t live_bytes(const struct gate_device *device)
{
	BERTH_OPTS(berth_pool_stats, stats);

	berth_pool_stats(device->pool, &stats);
	return stats.live_bytes;
}

int gate_free_memory(struct gate_device *device, size_t *bytes)
{
	size_t capacity;
	int ret = measure_capacity(device, &capacity);

	if (!ret)
		*bytes = less(capacity, live_bytes(device) + context_size_of(device->total));
	return ret;
}

size_t gate_free_memory_at(const char *pci, size_t driver_free, size_t total)
{
	BERTH_OPTS(berth_group_pool_info, pool);
	struct berth_group_snapshot *snapshot;
	size_t bytes = driver_free;

	for_each_device(device)
		if (!gate_forked && !strcasecmp(device->pci, pci) &&
		    !gate_free_memory(device, &bytes))
			return bytes;
	/* The library's cheaper figure would start the GPU, which this process may never mean to. */
	if (berth_group_snapshot_open(NULL, &snapshot))
		return driver_free;
	for (size_t i = 0; !berth_group_snapshot_pool(snapshot, i, &pool); i++)
		if (pool.evict_flags & BERTH_EVICT_AUTO && !strcasecmp(pool.device, pci))
			bytes += pool.held_bytes;
	berth_group_snapshot_close(snapshot);
	return less(min_size(bytes, total), context_size_of(total));
}

int gate_admit_fixed(struct gate_device *device, size_t size, const char *what)
{
	int pid = 0;
	size_t need = roster_largest_need(device->id, &pid), capacity;

	if (!need || measure_capacity(device, &capacity) || need <= less(capacity, size))
		return 0;
	gate_say("%s is refused: it cannot sleep, and process %d, which needs %s, could never wake",
		 what, pid, gate_size_text(need).s);
	return -ENOMEM;
}

/* The pool is pinned, so the request goes before those that wait for its room. */
static int take_room_pinned(struct gate_device *device, size_t bytes, int timeout_ms)
{
	return berth_pool_pin_with_room(device->pool, bytes, timeout_ms) ?:
		       berth_pool_unpin(device->pool);
}

/*
 * Busy members hold the room. Two that waited with their pins would wait for each other, so this
 * one gives way, and asks for the bytes as it wakes. It waits pinned only if it cannot give way.
 */
static int wait_for_room(struct gate_device *device, size_t size)
{
	unsigned int depth = caller_step_out();
	int ret = 0, cancel;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	gate_begin_wait();
	__atomic_add_fetch(&device->requested, size, __ATOMIC_RELAXED);
	if (gate_close(GATE_ALONE))
		ret = take_room_pinned(device, room_to_ask(device, size), PINNED_WAIT_MS);
	if (ret == -ETIMEDOUT)
		ret = 0;
	if (ret)
		gate_say("cannot make room: %s", berth_last_error());
	ret = caller_step_in(depth) ?: ret;
	__atomic_sub_fetch(&device->requested, size, __ATOMIC_RELAXED);
	gate_end_wait();
	pthread_setcancelstate(cancel, NULL);
	return ret;
}

static bool has_free(const struct gate_device *device, size_t size)
{
	uint64_t free_bytes;

	return !berth_node_available(device->node, &free_bytes, NULL) && free_bytes >= size;
}

/* Freed blocks may leave chunks that would count against the request. */
static bool could_fit(const struct gate_device *device, size_t size)
{
	return size <= headroom(device) ||
	       (!berth_pool_trim(device->pool) && size <= headroom(device));
}

/* Slack is worth an idle member's eviction, but no wait for a busy one. Returns whether all is free. */
static bool leave_slack(struct gate_device *device, size_t size)
{
	size_t wanted = size + slack_of(device->total);

	return has_free(device, wanted) ||
	       (wanted <= headroom(device) && !take_room_pinned(device, wanted, 0));
}

void room_restore_slack(void)
{
	for_each_device(device)
		leave_slack(device, 0);
}

int gate_make_room(struct gate_device *device, size_t size)
{
	if (size > device->total)
		return -ENOMEM;
	size = align_up(size, 2 * MiB);
	while (!leave_slack(device, size) && !has_free(device, size)) {
		int ret;

		if (!could_fit(device, size))
			return -ENOMEM;
		ret = take_room_pinned(device, size, 0);
		if (ret && ret != -ETIMEDOUT)
			gate_say("cannot make room: %s", berth_last_error());
		if (ret == -ETIMEDOUT)
			ret = wait_for_room(device, size);
		if (ret)
			return ret;
	}
	return 0;
}

bool gate_make_more_room(struct gate_device *device, size_t *size)
{
	size_t most = align_down(headroom(device), 2 * MiB), wanted;

	while (*size < most && has_free(device, *size))
		*size *= 2;
	wanted = min_size(*size, most);
	if (*size / 2 >= device->total || has_free(device, wanted))
		return false;
	*size *= 2;
	return !gate_make_room(device, wanted);
}

int gate_alloc(struct gate_device *device, size_t size, int (*attempt)(void *data), void *data)
{
	int ret = attempt(data);

	for (int tries = 0; ret == -ENOMEM && tries < ALLOC_TRIES; tries++) {
		ret = gate_make_room(device, size);
		if (ret)
			return ret;
		ret = attempt(data);
	}
	return ret;
}

bool gate_make_room_for_context(int node, size_t total, unsigned int *tries)
{
	size_t size = context_size_of(total) << *tries;
	int ret;

	if (size > total || ++*tries > ALLOC_TRIES / 8)
		return false;
	gate_begin_wait();
	ret = berth_node_make_room(node, size, -1);
	gate_end_wait();
	if (ret)
		gate_say("cannot make room for a context: %s", berth_last_error());
	return !ret;
}
