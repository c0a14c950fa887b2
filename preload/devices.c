// SPDX-License-Identifier: MIT
/* The program's GPUs: a pool for each, and pinning them all or none. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "preload/internal.h"
#include "preload/roster.h"

/* How long a process first keeps some of its GPUs while it waits for another. */
#define FIRST_PATIENCE_MS 4000

static int quiesce(struct berth_pool *pool __maybe_unused, void *device)
{
	return gate.front->before_evict(device);
}

static int create_pool(struct gate_device *device, const struct berth_pool_opts *like)
{
	BERTH_OPTS(berth_pool_opts, opts, .name = "program", .node = device->node,
		   .flags = like->flags, .peers = like->peers, .peer_count = like->peer_count);
	BERTH_OPTS(berth_evict_opts, evict_opts,
		   .flags = BERTH_EVICT_AUTO | BERTH_EVICT_PARTIAL | BERTH_EVICT_KEEP_BACKUP |
			    BERTH_EVICT_NO_DISCARD,
		   .priority = gate_settings.priority,
		   .quiesce = gate.front->before_evict ? quiesce : NULL,
		   .buffer_mapped = gate.front->buffer_mapped,
		   .buffer_unmapping = gate.front->buffer_unmapping, .data = device,
		   .wanted = watch_note_want);
	uint64_t total = 0;
	int ret = berth_node_available(device->node, NULL, &total) ?:
			  berth_pool_create(&opts, &device->pool);

	device->total = total;
	return ret ?: berth_pool_set_evict_opts(device->pool, &evict_opts);
}

/* The hash is FNV-1a. Partitions of one GPU have one address, and differ in nothing that matters. */
static void identify(struct gate_device *device, const char *pci)
{
	device->id = 0xcbf29ce484222325;
	for (size_t i = 0; pci[i] && i < sizeof(device->pci) - 1; i++) {
		device->pci[i] = tolower((unsigned char)pci[i]);
		device->id = (device->id ^ device->pci[i]) * 0x100000001b3;
	}
}

/*
 * The driver's own exit handler comes next, and then no other thread may call it. An eviction would
 * fail, and its waiter with it, so the pools stay pinned until the kernel takes their memory back.
 */
static void prepare_for_exit(void)
{
	if (gate_forked)
		return;
	drain_stop();
	for_each_device(device)
		berth_pool_pin_lazy(device->pool);
}

struct gate_device *gate_add_device(int node, const char *pci, const struct berth_pool_opts *like)
{
	static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;
	struct gate_device *device;
	unsigned int index;
	bool open;

	pthread_mutex_lock(&adding);
	index = gate.nr_devices;
	if (index == GATE_DEVICES_MAX)
		gate_die("cannot share more than %d GPUs", GATE_DEVICES_MAX);
	device = &gate.devices[index];
	device->node = node;
	identify(device, pci);
	/* An empty pool needs no room, so this pin does not wait. */
	if (create_pool(device, like ?: &(struct berth_pool_opts){ 0 }) ||
	    berth_pool_pin(device->pool))
		gate_die("cannot share the GPU: %s", berth_last_error());
	roster_set_device(index, device->id, 0);
	if (!index)
		atexit(prepare_for_exit);

	pthread_mutex_lock(&gate.lock);
	while (gate.state == GATE_CLOSING || gate.state == GATE_OPENING)
		pthread_cond_wait(&gate.changed, &gate.lock);
	/* The gate stood open while there was nothing to guard. From now on it takes turns. */
	if (!index)
		__atomic_store_n(&gate.state, GATE_CLOSED, __ATOMIC_SEQ_CST);
	device->pinned = open = gate.state == GATE_OPEN;
	store_release(&gate.nr_devices, index + 1);
	pthread_mutex_unlock(&gate.lock);
	if (!open)
		berth_pool_unpin(device->pool);
	pthread_mutex_unlock(&adding);
	return device;
}

/* Setting the options waits for an eviction that is too far on to be cancelled by the pin. */
void gate_hold_evictions(struct gate_device *device)
{
	BERTH_OPTS(berth_evict_opts, opts);

	berth_pool_pin_lazy(device->pool);
	if (!berth_pool_get_evict_opts(device->pool, &opts))
		berth_pool_set_evict_opts(device->pool, &opts);
}

void gate_allow_evictions(struct gate_device *device)
{
	berth_pool_unpin(device->pool);
}

static struct berth_evict_info evict_info(const struct gate_device *device)
{
	BERTH_OPTS(berth_evict_info, info);

	berth_pool_evict_info(device->pool, &info);
	return info;
}

size_t device_need(const struct gate_device *device)
{
	struct berth_evict_info info = evict_info(device);

	return info.present_bytes + info.absent_bytes;
}

void devices_unpin(void)
{
	for_each_device(device) {
		roster_set_device(device - gate.devices, device->id, device_need(device));
		if (device->pinned)
			berth_pool_unpin(device->pool);
		device->pinned = false;
	}
}

/* All processes take their GPUs in the order of the ids, so that they wait in no circle. */
static struct gate_device *next_to_pin(void)
{
	struct gate_device *next = NULL;

	for_each_device(device)
		if (!device->pinned && (!next || device->id < next->id))
			next = device;
	return next;
}

static int pin(struct gate_device *device, int timeout_ms)
{
	size_t extra = room_to_ask(device, load_relaxed(&device->requested));
	int ret = berth_pool_pin_with_room(device->pool, extra, timeout_ms);

	device->pinned = !ret;
	return ret;
}

static uint64_t time_spent_restoring(void)
{
	uint64_t ns = 0;

	for_each_device(device)
		ns += evict_info(device).restore_ns;
	return ns;
}

/*
 * The holder of a later GPU may be a rank whose kernel waits for an earlier one. So a process that
 * has some of its GPUs waits for the rest only for a while, and then lets go and starts again.
 */
int devices_pin(void)
{
	uint64_t before_ns = time_spent_restoring(), took_ns;
	int timeout_ms = -1, patience_ms = FIRST_PATIENCE_MS;
	struct gate_device *device;

	while ((device = next_to_pin())) {
		int ret = pin(device, timeout_ms);

		timeout_ms = ret ? -1 : patience_ms;
		if (!ret)
			continue;
		if (ret != -ETIMEDOUT)
			gate_say("cannot wake: %s", berth_last_error());
		devices_unpin();
		if (ret != -ETIMEDOUT)
			return ret;
		patience_ms = min_size(2 * (size_t)patience_ms, INT32_MAX);
	}
	took_ns = time_spent_restoring() - before_ns;
	if (took_ns)
		roster_note_switch(took_ns);
	return 0;
}
