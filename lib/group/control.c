// SPDX-License-Identifier: MIT
/* Steering a group from outside: its limits, and its members' pools. */
#include <stdio.h>
#include <string.h>

#include "lib/group/wire.h"

DEFINE_CALL(berth_group_set_limit, const char *, group, int, node, enum berth_memory, memory,
	    size_t, limit)
{
	struct budget_key key;
	struct board board;
	int ret = budget_parse_key(node, memory, &key);

	if (!ret)
		ret = board_open(&board, group, true);
	if (ret)
		return ret;
	ret = board_device(&board, key);
	if (ret >= 0) {
		store_release(&board.file->devices[ret].limit, limit);
		wakeup_post_to(&board.file->wakeups);
	}
	board_close(&board);
	return ret < 0 ? ret : 0;
}

static int ask_member(struct board *board, unsigned int seat, const struct message *request)
{
	struct question question = wire_ask(board, seat, request);
	struct short_text who = seat_text(board, seat);
	struct message answer;
	int ret = wire_await(board, &question, &answer, &(struct silence){ .for_work = true });

	group_fd_close(question.fd);
	if (!ret && answer.type != MESSAGE_DONE)
		ret = -EPROTO;
	if (ret == -ETIMEDOUT)
		return fail(ret, "%s is stopped or hung", who.s);
	if (ret == -EACCES)
		return fail_in(ret, "%s", who.s);
	if (wire_hung_up(ret))
		return fail(-ESRCH, "%s has ended, or is not listening", who.s);
	if (ret)
		return fail(ret, "cannot talk to %s: %s", who.s, errno_text(ret).s);
	return answer.done.error ? fail(answer.done.error, "%s: %s", who.s, answer.done.text) : 0;
}

static int fail_no_member(const char *group, int pid)
{
	return fail(-ESRCH, "process %d is not in group \"%s\"; \"berth ps\" lists its members",
		    pid, group);
}

static unsigned int seat_of(struct board *board, int pid)
{
	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		if (seat_is_alive(board, seat, seat_token(board, seat)) &&
		    board->file->seats[seat].pid == pid)
			return seat;
	return NO_SEAT;
}

static int steer(const char *group, int pid, const char *pool, struct message *request)
{
	struct board board;
	unsigned int seat;
	int ret = group_name_resolve(&group);

	if (ret)
		return ret;
	if (pool && strlen(pool) >= POOL_NAME_MAX)
		return fail(-EINVAL, "a pool's name has at most %d bytes", POOL_NAME_MAX - 1);
	request->steer.all = !pool;
	snprintf(request->steer.name, sizeof(request->steer.name), "%s", pool ?: "");
	ret = board_open(&board, group, false);
	if (ret)
		return ret == -ENOENT ? fail_no_member(group, pid) : ret;
	seat = seat_of(&board, pid);
	ret = seat == NO_SEAT ? fail_no_member(group, pid) : ask_member(&board, seat, request);
	board_close(&board);
	return ret;
}

DEFINE_CALL(berth_group_evict, const char *, group, int, pid, const char *, pool, enum berth_tier,
	    tier)
{
	struct message request;

	if ((unsigned int)tier > BERTH_TIER_DISCARD)
		return fail(-EINVAL, "%d is not a tier; use a BERTH_TIER_* value", (int)tier);
	message_init(&request, MESSAGE_EVICT);
	request.steer.tier = tier;
	return steer(group, pid, pool, &request);
}

DEFINE_CALL(berth_group_restore, const char *, group, int, pid, const char *, pool)
{
	struct message request;

	message_init(&request, MESSAGE_RESTORE);
	return steer(group, pid, pool, &request);
}
