// SPDX-License-Identifier: MIT
/* A debug build stops where the library breaks its own rules. */
#include <sys/prctl.h>

#include "selftests/guards/inside.h"

/* Runs @misuse in a child. Returns whether that died of an assertion whose text has @words. */
static bool aborts(void (*misuse)(struct chunk *chunk), struct chunk *chunk, const char *words)
{
	char text[1024] = "";
	int ends[2], status;
	pid_t child;

	if (pipe(ends))
		return false;
	child = fork();
	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		dup2(ends[1], STDERR_FILENO);
		misuse(chunk);
		_exit(0);
	}
	close(ends[1]);
	if (waitpid(child, &status, 0) != child || read(ends[0], text, sizeof(text) - 1) < 0)
		status = 0;
	close(ends[0]);
	printf("# %.*s\n", (int)strcspn(text, "\n"), text);
	return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && strstr(text, words);
}

#define ASSERT_ABORTS(misuse, words)                                  \
	do {                                                          \
		if (!DEBUG_BUILD)                                     \
			SKIP(return, "this build has no assertions"); \
		ASSERT_TRUE(aborts(misuse, self->chunk, words));      \
	} while (0)

static void lock_twice(struct chunk *chunk)
{
	pool_lock(chunk->pool);
	pool_lock(chunk->pool);
}

static void change_state_unlocked(struct chunk *chunk)
{
	chunk_set_state(chunk, CHUNK_SAVING);
}

TEST_F(inside, the_lock_is_held_where_it_must_be_and_only_there)
{
	ASSERT_ABORTS(lock_twice, "pool_assert_unlocked");
	ASSERT_ABORTS(change_state_unlocked, "pool_assert_locked");
}

static void list_pools_under_a_pools_lock(struct chunk *chunk)
{
	pool_lock(chunk->pool);
	pool_next(NULL);
}

TEST_F(inside, locks_are_taken_in_their_order)
{
	ASSERT_ABORTS(list_pools_under_a_pools_lock, "locks_are_in_order");
}

static void skip_saving(struct chunk *chunk)
{
	pool_lock(chunk->pool);
	chunk_set_state(chunk, CHUNK_SAVED);
}

static void skip_loading(struct chunk *chunk)
{
	pool_lock(chunk->pool);
	chunk_set_state(chunk, CHUNK_PRESENT);
}

TEST_F(inside, a_chunk_makes_only_legal_transitions)
{
	ASSERT_ABORTS(skip_saving, "transitions");
	ASSERT_OK(evict_large(self));
	ASSERT_ABORTS(skip_loading, "transitions");
}

static void release_more_than_is_held(struct chunk *chunk)
{
	pool_lock(chunk->pool);
	chunk->pool->held = 0;
	chunk_unback(chunk);
}

static void uncharge_more_than_was_charged(struct chunk *chunk)
{
	budget_uncharge(&chunk->pool->payer, home_budget(&chunk->home), BUDGET_BACKING, GiB);
}

TEST_F(inside, no_account_goes_below_zero)
{
	ASSERT_ABORTS(release_more_than_is_held, "pool->held");
	ASSERT_ABORTS(uncharge_more_than_was_charged, "account->held");
}

/* This is an error in every build, since new backing would give zeros for the saved bytes. */
TEST_F(inside, a_saved_chunk_cannot_be_backed_without_loading)
{
	int ret;

	ASSERT_OK(evict_large(self));
	ASSERT_EQ(CHUNK_SAVED, self->chunk->state);
	pool_lock(self->pool);
	ret = chunk_back(self->chunk);
	pool_unlock(self->pool);
	ASSERT_FAILS(-EBUSY, ret, "evicted");
	ASSERT_TRUE(cpu_faults((void *)self->large.addr, false));
	ASSERT_OK(berth_pool_restore(self->handle));
	ASSERT_OK(pattern_check((void *)self->large.addr, MiB, 1));
}

TEST_HARNESS_MAIN
