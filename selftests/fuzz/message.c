// SPDX-License-Identifier: MIT
/* The messages between the processes of a group. */
#include "lib/group/message.h"
#include "selftests/fuzz/fuzz.h"

#define require_text(array) require(strnlen(array, sizeof(array)) < sizeof(array))

/* What the receivers rely on, since they index tables and print strings with no further check. */
static void check_accepted(const struct message *message, const uint8_t *data, size_t size)
{
	require(message->version == MESSAGE_VERSION && message->type < NR_MESSAGE_TYPES);
	require(size == message_size(message->type) && !memcmp(message, data, size));
	if (message->type == MESSAGE_SURVEY || message->type == MESSAGE_GIVE)
		require(message->room.device < DEVICES_MAX);
	if (message->type == MESSAGE_EVICT || message->type == MESSAGE_RESTORE) {
		require(message->steer.tier <= BERTH_TIER_DISCARD);
		require_text(message->steer.name);
	}
	if (message->type == MESSAGE_POOL) {
		require((unsigned int)message->pool.info.state <= BERTH_STATE_PARTIAL);
		require((unsigned int)message->pool.info.memory <= BERTH_MEMORY_SHARED);
		require_text(message->pool.name);
		require_text(message->pool.device);
		require_text(message->pool.note);
	}
	if (message->type == MESSAGE_WAITER) {
		require((unsigned int)message->waiter.info.cause <= BERTH_WAIT_FIXED);
		require((unsigned int)message->waiter.info.memory <= BERTH_MEMORY_SHARED);
		require_text(message->waiter.pool);
		require_text(message->waiter.device);
	}
	if (message->type == MESSAGE_DONE) {
		require(message->done.error <= 0 && message->done.error > -4096);
		require_text(message->done.text);
	}
}

static void parse(const uint8_t *data, size_t size)
{
	struct message message;
	int ret = message_parse(&message, data, size);

	require(!ret || ret == -EPROTO);
	if (!ret)
		check_accepted(&message, data, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct message padded;

	parse(data, size);
	if (!size)
		return 0;
	/* Few inputs have just the size of their type, so each is also cut or padded to that. */
	memset(&padded, data[size - 1], sizeof(padded));
	memcpy(&padded, data, min_size(size, sizeof(padded)));
	if (padded.type < NR_MESSAGE_TYPES)
		parse((const uint8_t *)&padded, message_size(padded.type));
	return 0;
}
