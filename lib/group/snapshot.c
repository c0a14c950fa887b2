// SPDX-License-Identifier: MIT
/* Reading a group from outside: its devices from the board, and its pools from the members. */
#include <stdio.h>

#include "lib/base/array.h"
#include "lib/base/sized.h"
#include "lib/group/wire.h"

/* A member that sends more than this is taken to be broken. */
#define RECORDS_MAX 65536

struct member_record {
	struct berth_group_member_info info;
	char command[sizeof(((struct seat *)NULL)->command)];
};

struct device_record {
	struct berth_group_device_info info;
	char name[DEVICE_NAME_MAX];
};

struct berth_group_snapshot {
	struct member_record members[SEATS_MAX];
	struct device_record devices[DEVICES_MAX];
	struct pool_record *pools;
	struct waiter_record *waiters;
	size_t nr_members, nr_devices, nr_pools, pools_capacity, nr_waiters, waiters_capacity;
	uint64_t pid_namespace; /* Of the process that reads it. */
};

static int add_pool(struct berth_group_snapshot *snapshot, struct pool_record *pool, int pid,
		    uint32_t number)
{
	if (!array_reserve(snapshot->pools, snapshot->nr_pools, snapshot->pools_capacity))
		return -ENOMEM;
	pool->info.pid = pid;
	pool->info.member = snapshot->nr_members;
	pool->info.number = number;
	snapshot->pools[snapshot->nr_pools++] = *pool;
	return 0;
}

static int add_waiter(struct berth_group_snapshot *snapshot, struct waiter_record *waiter, int pid)
{
	if (!array_reserve(snapshot->waiters, snapshot->nr_waiters, snapshot->waiters_capacity))
		return -ENOMEM;
	waiter->info.pid = pid;
	waiter->info.member = snapshot->nr_members;
	snapshot->waiters[snapshot->nr_waiters++] = *waiter;
	return 0;
}

/* A member sends its pools first, and then its waiters. */
static int hear_records(struct berth_group_snapshot *snapshot, struct board *board,
			const struct question *question, struct silence *silence, int pid)
{
	struct message answer;

	for (uint32_t number = 0; number < RECORDS_MAX; number++) {
		int ret = wire_await(board, question, &answer, silence);

		if (ret || answer.type == MESSAGE_DONE)
			return ret;
		ret = answer.type == MESSAGE_POOL ? add_pool(snapshot, &answer.pool, pid, number) :
						    add_waiter(snapshot, &answer.waiter, pid);
		if (ret)
			return ret;
	}
	return -EPROTO;
}

static int hear_member(struct berth_group_snapshot *snapshot, struct board *board,
		       const struct question *question, struct silence *silence)
{
	struct member_record *member = &snapshot->members[snapshot->nr_members];
	const struct seat *seat = &board->file->seats[question->seat];
	size_t nr_pools = snapshot->nr_pools, nr_waiters = snapshot->nr_waiters;
	int pid = wire_visible_pid(board, question->seat, snapshot->pid_namespace) ?: seat->pid;
	int ret = hear_records(snapshot, board, question, silence, pid);

	if (ret == -EACCES)
		return fail_in(ret, "%s", seat_text(board, question->seat).s);
	if (ret == -ENOMEM || ret == -EMFILE || ret == -ENFILE)
		return fail(ret, "cannot ask the members: %s", errno_text(ret).s);
	if (ret) {
		snapshot->nr_pools = nr_pools;
		snapshot->nr_waiters = nr_waiters;
	}
	/* One that is only now joining, or is ending, is left out. */
	if (wire_hung_up(ret) && !seat_is_stopped(board, question->seat))
		return 0;
	snprintf(member->command, sizeof(member->command), "%.*s", (int)sizeof(seat->command) - 1,
		 seat->command);
	member->info = (struct berth_group_member_info){ .command = member->command,
							 .flags = ret ? BERTH_MEMBER_SILENT : 0,
							 .pid = pid };
	snapshot->nr_members++;
	return 0;
}

static int read_members(struct berth_group_snapshot *snapshot, struct board *board)
{
	struct question questions[SEATS_MAX];
	struct silence silence = { 0 };
	struct message request;
	unsigned int count = 0;
	int ret = 0;

	message_init(&request, MESSAGE_LIST);
	for (unsigned int seat = 0; seat < board_seats(board) && !ret; seat++) {
		if (!seat_is_alive(board, seat, seat_token(board, seat)))
			continue;
		questions[count] = wire_ask(board, seat, &request);
		if (questions[count++].fd == -EACCES)
			ret = fail_in(-EACCES, "%s", seat_text(board, seat).s);
	}
	for (unsigned int i = 0; i < count; i++) {
		if (!ret)
			ret = hear_member(snapshot, board, &questions[i], &silence);
		group_fd_close(questions[i].fd);
	}
	return ret;
}

static void read_devices(struct berth_group_snapshot *snapshot, const struct board *board)
{
	for (unsigned int i = 0; i < DEVICES_MAX; i++) {
		const struct board_device *device = &board->file->devices[i];
		struct device_record *record = &snapshot->devices[snapshot->nr_devices];
		int node = load_acquire(&device->node);

		if (!node)
			continue;
		snprintf(record->name, sizeof(record->name), "%.*s", DEVICE_NAME_MAX - 1,
			 device->name);
		record->info = (struct berth_group_device_info){
			.device = record->name,
			.node = node,
			.memory = device->host ? BERTH_MEMORY_HOST : BERTH_MEMORY_DEVICE,
			.limit = load_relaxed(&device->limit),
			.held_bytes = device_held(board, i),
		};
		snapshot->nr_devices += record->info.limit || record->info.held_bytes;
	}
}

static int compare_places(const void *left, const void *right)
{
	const struct waiter_record *a = left, *b = right;

	return (a->place > b->place) - (a->place < b->place);
}

static int read_group(struct berth_group_snapshot *snapshot, const char *group)
{
	struct board board;
	int ret = board_open(&board, group, false);

	if (ret)
		return ret == -ENOENT ? 0 : ret;
	snapshot->pid_namespace = own_pid_namespace();
	ret = read_members(snapshot, &board);
	if (snapshot->nr_waiters)
		qsort(snapshot->waiters, snapshot->nr_waiters, sizeof(*snapshot->waiters),
		      compare_places);
	read_devices(snapshot, &board);
	board_close(&board);
	return ret;
}

DEFINE_CALL(berth_group_snapshot_open, const char *, group, struct berth_group_snapshot **, opened)
{
	struct berth_group_snapshot *snapshot;
	int ret;

	if (!opened)
		return fail(-EINVAL, "the place for the snapshot is NULL");
	snapshot = calloc(1, sizeof(*snapshot));
	if (!snapshot)
		return fail_no_metadata();
	ret = read_group(snapshot, group);
	if (ret)
		berth_group_snapshot_close(snapshot);
	else
		*opened = snapshot;
	return ret;
}

void berth_group_snapshot_close(struct berth_group_snapshot *snapshot)
{
	if (!snapshot)
		return;
	free(snapshot->pools);
	free(snapshot->waiters);
	free(snapshot);
}

static int check_index(const struct berth_group_snapshot *snapshot, size_t index, size_t count)
{
	if (!snapshot)
		return fail(-EINVAL, "the snapshot is NULL");
	return index < count ? 0 : fail(-ENOENT, "the snapshot has only %zu of them", count);
}

DEFINE_CALL(berth_group_snapshot_member, const struct berth_group_snapshot *, snapshot, size_t,
	    index, struct berth_group_member_info *, info)
{
	int ret = check_index(snapshot, index, snapshot ? snapshot->nr_members : 0);

	return ret ? ret : sized_out(info, &snapshot->members[index].info);
}

DEFINE_CALL(berth_group_snapshot_device, const struct berth_group_snapshot *, snapshot, size_t,
	    index, struct berth_group_device_info *, info)
{
	int ret = check_index(snapshot, index, snapshot ? snapshot->nr_devices : 0);

	return ret ? ret : sized_out(info, &snapshot->devices[index].info);
}

DEFINE_CALL(berth_group_snapshot_pool, const struct berth_group_snapshot *, snapshot, size_t, index,
	    struct berth_group_pool_info *, info)
{
	int ret = check_index(snapshot, index, snapshot ? snapshot->nr_pools : 0);
	struct berth_group_pool_info full;

	if (ret)
		return ret;
	full = snapshot->pools[index].info;
	full.name = snapshot->pools[index].name;
	full.device = snapshot->pools[index].device;
	full.note = snapshot->pools[index].note;
	return sized_out(info, &full);
}

DEFINE_CALL(berth_group_snapshot_waiter, const struct berth_group_snapshot *, snapshot, size_t,
	    index, struct berth_group_waiter_info *, info)
{
	int ret = check_index(snapshot, index, snapshot ? snapshot->nr_waiters : 0);
	const struct waiter_record *record;
	struct berth_group_waiter_info full;

	if (ret)
		return ret;
	record = &snapshot->waiters[index];
	full = record->info;
	full.pool = record->has_pool ? record->pool : NULL;
	full.device = record->device;
	return sized_out(info, &full);
}
