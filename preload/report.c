// SPDX-License-Identifier: MIT
/* What "berth ps" shows of the program, and the line that it prints after a long wait. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "preload/internal.h"
#include "preload/roster.h"

#define LONG_WAIT_NS (5 * SECOND)

static const char *const fixed_names[NR_GATE_FIXED] = {
	[GATE_FIXED_EXPORTED] = "exported",    [GATE_FIXED_MANAGED] = "managed",
	[GATE_FIXED_ARRAYS] = "arrays",	       [GATE_FIXED_GRAPHS] = "graph memory",
	[GATE_FIXED_OTHER] = "special memory",
};

/* The gate at one moment. */
struct standing {
	enum gate_state state;
	uint64_t wait_began_ns; /* 0 unless it waits. */
	uint64_t waited_ns, stuck_ns;
	bool kept_by_capture;
};

struct status_note {
	char text[128];
};

#define note_add(note, fmt, ...)                                                                   \
	snprintf((note)->text + strlen((note)->text), sizeof((note)->text) - strlen((note)->text), \
		 "%s" fmt, *(note)->text ? ", " : "", ##__VA_ARGS__)

static struct standing take_standing(void)
{
	struct standing standing = { 0 };

	pthread_mutex_lock(&gate.lock);
	standing.state = gate.state;
	standing.waited_ns = gate.waited_ns;
	if (gate.waits) {
		standing.wait_began_ns = gate.waiting_since_ns;
		standing.waited_ns += now_ns() - gate.waiting_since_ns;
	}
	standing.stuck_ns = gate.stuck_ns;
	standing.kept_by_capture = gate.captures && load_relaxed(&gate.overdue);
	pthread_mutex_unlock(&gate.lock);
	return standing;
}

/* A program that has given way is asleep only once some of its memory has gone. */
static enum berth_activity activity_of(const struct standing *standing,
				       const struct gate_device *device)
{
	BERTH_OPTS(berth_evict_info, info);

	if (standing->wait_began_ns)
		return BERTH_ACTIVITY_WAITING;
	if (standing->state != GATE_CLOSED)
		return standing->stuck_ns || callers_idle_ns() < IDLE_NS ? BERTH_ACTIVITY_BUSY :
									   BERTH_ACTIVITY_IDLE;
	berth_pool_evict_info(device->pool, &info);
	return info.state == BERTH_STATE_RESIDENT ? BERTH_ACTIVITY_IDLE : BERTH_ACTIVITY_ASLEEP;
}

static void publish(const struct standing *standing, struct gate_device *device)
{
	struct status_note note = { "" };
	BERTH_OPTS(berth_pool_status, status, .activity = activity_of(standing, device),
		   .waited_ns = standing->waited_ns, .note = note.text);

	if (standing->stuck_ns)
		note_add(&note, "its work has not ended in %llu s",
			 (now_ns() - standing->stuck_ns) / SECOND);
	if (standing->kept_by_capture)
		note_add(&note, "it is capturing a graph");
	for (int why = 0; why < NR_GATE_FIXED; why++) {
		uint64_t bytes = load_relaxed(&device->fixed[why]);

		status.fixed_bytes += bytes;
		if (bytes)
			note_add(&note, "%s %s", fixed_names[why], gate_size_text(bytes).s);
	}
	berth_pool_set_status(device->pool, &status);
	roster_set_device(device - gate.devices, device->id, device_need(device));
}

/* Before the first context, the process does not yet know which GPU is which in the group. */
static bool is_ours(const char *pci)
{
	for_each_device(device)
		if (!strcmp(device->pci, pci))
			return true;
	return !load_acquire(&gate.nr_devices);
}

static bool holds_room(const struct berth_group_snapshot *snapshot, int pid)
{
	BERTH_OPTS(berth_group_pool_info, pool);

	for (size_t i = 0; !berth_group_snapshot_pool(snapshot, i, &pool); i++)
		if (pool.pid == pid && pool.pins && pool.held_bytes && is_ours(pool.device))
			return true;
	return false;
}

static void name_holders(void)
{
	int rival = roster_find_rival(1U << SEAT_OPENING | 1U << SEAT_OPEN | 1U << SEAT_CLOSING);
	BERTH_OPTS(berth_group_member_info, member);
	struct berth_group_snapshot *snapshot = NULL;
	struct status_note holders = { "" };

	berth_group_snapshot_open(NULL, &snapshot);
	for (size_t i = 0; snapshot && !berth_group_snapshot_member(snapshot, i, &member); i++) {
		bool silent = member.flags & BERTH_MEMBER_SILENT;

		if (member.pid != getpid() &&
		    (silent || member.pid == rival || holds_room(snapshot, member.pid)))
			note_add(&holders, "%s (process %d%s)", member.command, member.pid,
				 silent ? ", stopped" : "");
	}
	berth_group_snapshot_close(snapshot);
	gate_say("waiting for the GPU, which is held by %s; see \"berth ps\"",
		 *holders.text ? holders.text : "memory that cannot sleep");
}

void report_status(void)
{
	static uint64_t told_of_ns;
	struct standing standing = take_standing();

	drain_recount();
	for_each_device(device)
		publish(&standing, device);
	if (standing.wait_began_ns && standing.wait_began_ns != told_of_ns &&
	    now_ns() - standing.wait_began_ns >= LONG_WAIT_NS) {
		told_of_ns = standing.wait_began_ns;
		name_holders();
	}
}
