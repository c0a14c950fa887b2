// SPDX-License-Identifier: MIT
/* Carrying out one request, and giving room to another member from this process's pools. */
#include <stdio.h>

#include "lib/member/answer.h"
#include "lib/room/room.h"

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
		ret = list_pools(fd) ?: list_waiters(fd);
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
