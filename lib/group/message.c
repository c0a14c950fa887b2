// SPDX-License-Identifier: MIT
#include <string.h>

#include "lib/group/message.h"

#define HEADER_SIZE offsetof(struct message, room)
#define ERRNO_MAX 4095

#define is_text(array) (memchr(array, 0, sizeof(array)) != NULL)

bool offer_add(struct room_offer *sum, const struct room_offer *part)
{
	bool better = part->victim.unpinned &&
		      (!sum->victim.unpinned || ranks_before(part->victim, sum->victim));
	bool first = !sum->leaving && (part->leaving || better);

	sum->idle += part->idle;
	sum->busy += part->busy;
	sum->pools += part->pools;
	sum->listeners += part->listeners;
	sum->changed |= part->changed;
	sum->leaving |= part->leaving;
	if (better)
		sum->victim = part->victim;
	return first;
}

void message_init(struct message *message, enum message_type type)
{
	memset(message, 0, sizeof(*message));
	message->version = MESSAGE_VERSION;
	message->type = type;
}

size_t message_size(enum message_type type)
{
	static const size_t bodies[NR_MESSAGE_TYPES] = {
		[MESSAGE_SURVEY] = sizeof(struct room_message),
		[MESSAGE_GIVE] = sizeof(struct room_message),
		[MESSAGE_EVICT] = sizeof(struct steer_request),
		[MESSAGE_RESTORE] = sizeof(struct steer_request),
		[MESSAGE_POOL] = sizeof(struct pool_record),
		[MESSAGE_WAITER] = sizeof(struct waiter_record),
		[MESSAGE_DONE] = sizeof(struct final_answer),
	};

	return HEADER_SIZE + bodies[type];
}

static bool body_is_valid(const struct message *message)
{
	const struct waiter_record *waiter = &message->waiter;
	const struct pool_record *pool = &message->pool;

	switch (message->type) {
	case MESSAGE_SURVEY:
	case MESSAGE_GIVE:
		return message->room.device < DEVICES_MAX;
	case MESSAGE_EVICT:
	case MESSAGE_RESTORE:
		return message->steer.tier <= BERTH_TIER_DISCARD && is_text(message->steer.name);
	case MESSAGE_POOL:
		return is_text(pool->name) && is_text(pool->device) && is_text(pool->note) &&
		       (unsigned int)pool->info.activity <= BERTH_ACTIVITY_WAITING &&
		       (unsigned int)pool->info.memory <= BERTH_MEMORY_SHARED &&
		       (unsigned int)pool->info.state <= BERTH_STATE_PARTIAL;
	case MESSAGE_WAITER:
		return is_text(waiter->pool) && is_text(waiter->device) &&
		       (unsigned int)waiter->info.memory <= BERTH_MEMORY_SHARED &&
		       (unsigned int)waiter->info.cause <= BERTH_WAIT_FIXED;
	case MESSAGE_DONE:
		return message->done.error <= 0 && message->done.error >= -ERRNO_MAX &&
		       is_text(message->done.text);
	default:
		return true;
	}
}

int message_parse(struct message *message, const void *bytes, size_t size)
{
	if (size < HEADER_SIZE || size > sizeof(*message))
		return -EPROTO;
	memset(message, 0, sizeof(*message));
	memcpy(message, bytes, size);
	if (message->version != MESSAGE_VERSION || message->type >= NR_MESSAGE_TYPES ||
	    size != message_size(message->type) || !body_is_valid(message))
		return -EPROTO;
	return 0;
}
