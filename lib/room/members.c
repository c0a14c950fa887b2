// SPDX-License-Identifier: MIT
/* The group's other members as a provider. A member may be killed or stopped at any step. */
#include <unistd.h>

#include "lib/group/ledger.h"
#include "lib/group/wire.h"
#include "lib/room/survey.h"

static struct board *const board = &member_board;

static struct question ask(const struct room_provider *provider, unsigned int seat,
			   enum message_type type)
{
	struct message request;

	message_init(&request, type);
	request.room.device = ledger_device(provider->key);
	request.room.except = seat == board->seat ? provider->key.node : 0;
	request.room.query = provider->query;
	request.room.offer = provider->offer;
	return wire_ask(board, seat, &request);
}

/* A hung member is passed over until it clears the mark itself. A stopped one needs no mark. */
static void mark_hung(unsigned int seat)
{
	if (!seat_is_stopped(board, seat))
		store_relaxed(&board->file->seats[seat].hung, 1);
}

/*
 * A process closes its socket before the kernel has taken its memory back. One that lives on has
 * lost its socket, and soon makes another.
 */
static bool await_death_or_mend(const struct question *question, struct silence *silence)
{
	while (seat_is_alive(board, question->seat, question->token)) {
		if (silence_is_too_long(silence, board, question->seat))
			return false;
		usleep(SILENCE_LOOK_MS * 1000);
		if (wire_is_listening(board, question->token))
			break;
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

static void hear_offer(struct room_provider *provider, const struct question *question,
		       struct silence *silence)
{
	struct message answer;
	int ret = wire_await(board, question, &answer, silence);

	group_fd_close(question->fd);
	if (!ret && answer.type == MESSAGE_DONE && offer_add(&provider->offer, &answer.done.offer))
		provider->seat = question->seat;
	if (ret != -ETIMEDOUT && !wire_hung_up(ret))
		return;
	if (ret == -ETIMEDOUT || !await_death_or_mend(question, silence))
		mark_hung(question->seat);
	/* The next try finds the room of a dead member, or names a silent one. */
	provider->offer.changed = true;
}

/* All are asked before any is heard, so that they work, or keep silent, at the same time. */
void members_offer(struct room_provider *provider)
{
	int device = ledger_device(provider->key);
	struct question questions[SEATS_MAX];
	struct silence silence = { 0 };
	unsigned int count = 0;

	for (unsigned int seat = 0; device >= 0 && seat < board_seats(board); seat++) {
		if (!is_worth_asking(seat, device))
			continue;
		if (!seat_is_alive(board, seat, seat_token(board, seat)))
			provider->offer.changed = true;
		else if (!seat_is_silent(board, seat))
			questions[count++] = ask(provider, seat, MESSAGE_SURVEY);
	}
	for (unsigned int i = 0; i < count; i++)
		hear_offer(provider, &questions[i], &silence);
}

int members_begin(struct room_provider *provider, struct handover *handover)
{
	handover->held = stake_held(board, ledger_device(provider->key), provider->seat);
	handover->fd = ask(provider, provider->seat, MESSAGE_GIVE).fd;
	return handover->fd < 0 ? -EAGAIN : HANDOVER_RUNS;
}

/* The member answers only at the end. Until then, its stake shows each chunk that comes free. */
int members_advance(struct handover *handover, bool all)
{
	unsigned int seat = handover->provider->seat;
	int ret, device = ledger_device(handover->provider->key);
	struct silence silence = { .for_work = true };
	struct message answer;

	for (;;) {
		uint32_t mark = wakeup_mark();
		uint64_t before = handover->held;

		ledger_show_activity(device);
		ret = wire_receive(handover->fd, &answer);
		if (ret != -EAGAIN)
			break;
		handover->held = stake_held(board, device, seat);
		if (handover->held < before && !all)
			return HANDOVER_RUNS;
		if (handover->held < before)
			silence.waited_ns = 0;
		if (silence_is_too_long(&silence, board, seat)) {
			mark_hung(seat);
			break;
		}
		wakeup_wait(mark, SILENCE_LOOK_MS * NS_PER_MS);
	}
	group_fd_close(handover->fd);
	/* The next survey finds out whether a member that gave no answer is dead or silent. */
	if (ret || answer.type != MESSAGE_DONE)
		return -EAGAIN;
	if (!answer.done.error)
		return 0;
	return fail(answer.done.error, "%s: %s", seat_text(board, seat).s, answer.done.text);
}

/* A backup that is being made needs RAM. Nobody is evicted for that, but caches go. */
static void drop_members_caches(int node, uint64_t bytes)
{
	for (unsigned int i = 0; budget_is_shared() && i < DEVICES_MAX; i++) {
		int its_node = load_acquire(&board->file->devices[i].node);
		struct room_provider provider = { { its_node, true },
						  .query = { .cached = bytes, .any_node = !node } };

		if (!node_is_cpu(its_node) || (node && node != its_node))
			continue;
		members_offer(&provider);
		if (provider.offer.changed)
			return;
	}
}

DEFINE_POOL_EVENTS(attach_members, .drop_caches_elsewhere = drop_members_caches);
