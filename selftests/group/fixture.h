/* SPDX-License-Identifier: MIT */
/* Fixture "group": a folder for a group, and puppets as its members. The test itself is none. */
#ifndef SELFTESTS_GROUP_FIXTURE_H
#define SELFTESTS_GROUP_FIXTURE_H

#include "selftests/group/puppet.h"
#include "selftests/lib/harness.h"

#define PUPPETS 5

FIXTURE(group)
{
	struct test_folder folder;
	struct puppet puppets[PUPPETS];
	const struct model_control *model; /* NULL on the host and on hardware */
	bool in_threads;		   /* The puppets are threads, and there is no group. */
};

#define A (&self->puppets[0])
#define B (&self->puppets[1])
#define C (&self->puppets[2])
#define D (&self->puppets[3])
#define E (&self->puppets[4])

/* Without its own list of variants, a test gets host memory alone. */
#if defined(ON_EVERY_BACKEND)
BACKEND_VARIANTS(group);
#else
FIXTURE_VARIANT(group)
{
	int node;
	enum berth_memory memory;
	bool in_threads;
};

FIXTURE_VARIANT_ADD(group, processes){ BERTH_CPU(0), BERTH_MEMORY_HOST };
#endif

FIXTURE_SETUP(group)
{
	REQUIRE_NODE(variant->node);
	self->model = model_of(variant->node);
	test_folder_make(&self->folder);
#if !defined(ON_EVERY_BACKEND)
	self->in_threads = variant->in_threads;
#endif
	if (self->in_threads)
		unsetenv("BERTH_GROUP");
}

FIXTURE_TEARDOWN(group)
{
	if (!*self->folder.path)
		return;
	/* After a failure some may be waiting for ever. */
	if (_metadata->exit_code == KSFT_FAIL && self->in_threads)
		return;
	for (int i = 0; i < PUPPETS; i++) {
		if (_metadata->exit_code == KSFT_FAIL)
			puppet_kill(&self->puppets[i]);
		EXPECT_EQ(0, puppet_end(&self->puppets[i]));
	}
	EXPECT_EQ(0, take_census().held_bytes);
	EXPECT_OK(test_folder_remove(&self->folder, variant->node, variant->memory));
}

#define SET_LIMIT(units)                                                                       \
	ASSERT_OK(self->in_threads ?                                                           \
			  berth_node_set_limit(variant->node, variant->memory, (units)*UNIT) : \
			  berth_group_set_limit(GROUP, variant->node, variant->memory,         \
						(units)*UNIT))

#define ASSERT_RESULT(err, puppet) \
	ASSERT_EQ(err, puppet_result(puppet)) TH_LOG("%s", (puppet)->reply.error)

#define ASSERT_SAID(puppet, words) \
	ASSERT_TRUE(strstr((puppet)->reply.error, words)) TH_LOG("%s", (puppet)->reply.error)

/* The further arguments are those of SEND(). */
#define ASSERT_GETS(err, puppet, ...)       \
	do {                                \
		SEND(puppet, __VA_ARGS__);  \
		ASSERT_RESULT(err, puppet); \
	} while (0)

#define ASSERT_DOES(puppet, ...) ASSERT_GETS(0, puppet, __VA_ARGS__)

static inline void start_if_need_be(FIXTURE_DATA(group) * self, struct puppet *puppet)
{
	if (!puppet->running && self->in_threads)
		puppet_start_thread(puppet);
	else if (!puppet->running)
		puppet_start(puppet, NULL);
}

/* Has @puppet try to make a pool of the variant's memory. The arguments are the order's fields. */
#define ASSERT_CREATE_GETS(err, puppet, ...)                                                       \
	do {                                                                                       \
		start_if_need_be(self, puppet);                                                    \
		ASSERT_GETS(err, puppet, CREATE, .node = variant->node, .memory = variant->memory, \
			    __VA_ARGS__);                                                          \
	} while (0)

#define ADD_POOL(puppet, ...) ASSERT_CREATE_GETS(0, puppet, __VA_ARGS__)

/* The same, and the pool is evicted. */
#define ADD_EVICTED(puppet, index, ...)                       \
	do {                                                  \
		ADD_POOL(puppet, .pool = index, __VA_ARGS__); \
		ASSERT_DOES(puppet, EVICT, .pool = index);    \
	} while (0)

#define ASSERT_STATE(STATE, puppet, index)                                  \
	do {                                                                \
		ASSERT_DOES(puppet, LOOK, .pool = index);                   \
		ASSERT_EQ(BERTH_STATE_##STATE, (puppet)->reply.info.state); \
	} while (0)

/* Pins the pool, checks its bytes and unpins it. */
#define ASSERT_TAKES_TURN(puppet, index)                                        \
	do {                                                                    \
		ASSERT_DOES(puppet, PIN_WAIT, .pool = index, .timeout_ms = -1); \
		ASSERT_DOES(puppet, CHECK, .pool = index);                      \
		ASSERT_DOES(puppet, UNPIN, .pool = index);                      \
	} while (0)

/* Leaves @puppet waiting for room. The further arguments are those of SEND(). */
#define ASSERT_WAITS(puppet, ...)                         \
	do {                                              \
		SEND(puppet, __VA_ARGS__);                \
		ASSERT_TRUE(puppet_await_queued(puppet)); \
	} while (0)

/* Leaves @puppet waiting in the queue with no time limit. */
#define ASSERT_QUEUES(puppet, index) ASSERT_WAITS(puppet, PIN_WAIT, .pool = index, .timeout_ms = -1)

/* How messages name the process of a puppet. */
static inline const char *name_of(const struct puppet *puppet)
{
	static char text[64];

	snprintf(text, sizeof(text), "process %d (puppet)", puppet->pid);
	return text;
}

/* The same, in the sentence about one that does not answer. */
static inline const char *silence_of(const struct puppet *puppet)
{
	static char text[128];

	snprintf(text, sizeof(text), "%s is stopped or hung", name_of(puppet));
	return text;
}

#endif
