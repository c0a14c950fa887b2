// SPDX-License-Identifier: MIT
/* Getting room from the other members: asking what they could give, and following an eviction. */
#include <unistd.h>

#include "lib/group/answer.h"
#include "lib/group/member.h"

static struct board *const board = &member_board;

static struct question ask(unsigned int seat, enum message_type type, unsigned int device,
			   const struct room_query *query, const struct room_offer *offer)
{
	struct message request;

	message_init(&request, type);
	request.room.device = device;
	request.room.except = seat == board->seat ? query->key.node : 0;
	request.room.huge_size = query->huge_size;
	request.room.after = query->after;
	request.room.offer = *offer;
	return wire_ask(board, seat, &request);
}

/* Nobody waits for it again until it has got on. A stopped member shows that by its beat. */
static void mark_hung(unsigned int seat)
{
	if (!seat_is_stopped(board, seat))
		store_relaxed(&board->file->seats[seat].hung, 1);
}

/* A process closes its socket before the kernel has taken its memory back. */
static bool await_death(const struct question *question, struct patience *patience)
{
	while (seat_is_alive(board, question->seat, question->token)) {
		if (patience_ends(patience, board, question->seat))
			return false;
		usleep(PATIENCE_LOOK_MS * 1000);
	}
	return true;
}

/* This process asks itself only if it knows the device by a second node. */
static bool is_worth_asking(unsigned int seat, unsigned int device)
{
	struct budget_key key;
	unsigned int at = 0, keys = 0;

	while (seat == board->seat && ledger_next_key(device, &at, &key))
		keys++;
	return keys != 1 && stake_held(board, device, seat);
}

static void hear_offer(const struct question *question, struct room_loan *loan,
		       struct patience *patience)
{
	struct message answer;
	int ret = wire_await(board, question, &answer, patience);

	group_fd_close(question->fd);
	if (!ret && answer.type == MESSAGE_DONE && offer_add(&loan->offer, &answer.done.offer))
		loan->member = question->seat;
	if (ret != -ETIMEDOUT && !wire_hung_up(ret))
		return;
	if (ret == -ETIMEDOUT || !await_death(question, patience))
		mark_hung(question->seat);
	/* The next try finds the room of a dead member, or names a silent one. */
	loan->offer.changed = true;
}

/* All are asked before any is heard, so that they work, or keep silent, at the same time. */
static void seek_loan(const struct room_query *query, struct room_loan *loan)
{
	int device = budget_partner() ? ledger_device(query->key) : -1;
	struct patience patience = { 0 };
	struct question questions[SEATS_MAX];
	unsigned int count = 0;

	for (unsigned int seat = 0; device >= 0 && seat < board_seats(board); seat++) {
		if (!is_worth_asking(seat, device))
			continue;
		if (!seat_is_alive(board, seat, seat_token(board, seat)))
			loan->offer.changed = true;
		else if (!seat_is_silent(board, seat))
			questions[count++] = ask(seat, MESSAGE_SURVEY, device, query, &loan->offer);
	}
	for (unsigned int i = 0; i < count; i++)
		hear_offer(&questions[i], loan, &patience);
}

static int start_loan(const struct room_query *query, struct room_loan *loan)
{
	int device = ledger_device(query->key);

	if (device < 0)
		return device;
	loan->held = stake_held(board, device, loan->member);
	loan->fd = ask(loan->member, MESSAGE_GIVE, device, query, &loan->offer).fd;
	return loan->fd < 0 ? loan->fd : 1;
}

static int follow_loan(const struct room_query *query, struct room_loan *loan)
{
	int ret, device = ledger_device(query->key);
	struct patience patience = { .for_work = true };
	struct message answer;

	for (;;) {
		uint32_t mark = news_mark();
		uint64_t before = loan->held;

		ledger_show_activity(device);
		ret = wire_receive(loan->fd, &answer);
		if (ret != -EAGAIN)
			break;
		loan->held = stake_held(board, device, loan->member);
		if (loan->held < before)
			return 1;
		if (patience_ends(&patience, board, loan->member)) {
			mark_hung(loan->member);
			break;
		}
		news_wait(mark, PATIENCE_LOOK_MS * NS_PER_MS);
	}
	group_fd_close(loan->fd);
	/* Only a refusal rules the pool out. A lender that is dead or silent is found so next time. */
	return !ret && answer.type == MESSAGE_DONE ? answer.done.error : 0;
}

DEFINE_POOL_EVENTS(attach_loans, .seek_loan = seek_loan, .start_loan = start_loan,
		   .follow_loan = follow_loan);
