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

DEFINE_CALL(berth_group_get_limit, const char *, group, int, node, enum berth_memory, memory,
	    size_t *, limit)
{
	struct budget_key key;
	struct board board;
	int device, ret;

	if (!limit)
		return fail(-EINVAL, "the place for the limit is NULL");
	ret = budget_parse_key(node, memory, &key);
	if (ret)
		return ret;
	device = board_open(&board, group, false);
	if (!device) {
		device = board_find_device(&board, key);
		if (device >= 0)
			*limit = load_relaxed(&board.file->devices[device].limit);
		board_close(&board);
	}
	if (device == -ENOENT)
		*limit = 0;
	return device >= 0 || device == -ENOENT ? 0 : device;
}

static int hear_result(struct board *board, struct question question)
{
	struct short_text who = seat_text(board, question.seat);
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

/* Members that this process cannot see, in other containers, go by their own ids. Those may repeat. */
static int steer_one(struct board *board, int pid, const struct message *request)
{
	uint64_t pid_namespace = own_pid_namespace();
	unsigned int found = NO_SEAT, namesakes = 0;

	for (unsigned int seat = 0; pid > 0 && seat < board_seats(board); seat++) {
		int visible;

		if (!seat_is_alive(board, seat, seat_token(board, seat)))
			continue;
		visible = wire_visible_pid(board, seat, pid_namespace);
		if (visible == pid)
			return hear_result(board, wire_ask(board, seat, request));
		if (!visible && board->file->seats[seat].pid == pid) {
			found = seat;
			namesakes++;
		}
	}
	if (namesakes > 1)
		return fail(
			-ENOTUNIQ,
			"%u members in other containers call themselves process %d; ask from the host or from that container",
			namesakes, pid);
	if (!namesakes)
		return fail_no_member(board->folder.name, pid);
	return hear_result(board, wire_ask(board, found, request));
}

/* All are asked at once, so that none wakes in the room that another has just left. */
static int steer_all(struct board *board, const struct message *request)
{
	struct question questions[SEATS_MAX];
	struct saved_error causes = { "" };
	bool steered = request->steer.all;
	unsigned int count = 0;
	int error = 0;

	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		if (seat_is_alive(board, seat, seat_token(board, seat)))
			questions[count++] = wire_ask(board, seat, request);
	for (unsigned int i = 0; i < count; i++) {
		int ret = hear_result(board, questions[i]);

		steered |= !ret;
		/* A member that has no such pool, or has ended meanwhile, is no failure. */
		if (!ret || ret == -ENOENT || ret == -ESRCH)
			continue;
		error_set("%s%s%s", causes.text, error ? "; " : "", berth_last_error());
		error_save(&causes);
		error = error ?: ret;
	}
	if (error)
		return fail(error, "%s", causes.text);
	return steered ? 0 : fail(-ENOENT, "no member has a pool \"%s\"", request->steer.name);
}

static int steer(const char *group, int pid, const char *pool, struct message *request)
{
	struct board board;
	int ret = group_name_resolve(&group);

	if (ret)
		return ret;
	if (pool && strlen(pool) >= POOL_NAME_MAX)
		return fail(-EINVAL, "a pool's name has at most %d bytes", POOL_NAME_MAX - 1);
	request->steer.all = !pool;
	snprintf(request->steer.name, sizeof(request->steer.name), "%s", pool ?: "");
	ret = board_open(&board, group, false);
	if (ret == -ENOENT && pid == BERTH_ALL_MEMBERS)
		return fail(-ESRCH, "there is no group \"%s\"; \"berth ps\" lists the groups",
			    group);
	if (ret)
		return ret == -ENOENT ? fail_no_member(group, pid) : ret;
	ret = pid == BERTH_ALL_MEMBERS ? steer_all(&board, request) :
					 steer_one(&board, pid, request);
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
