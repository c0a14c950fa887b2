// SPDX-License-Identifier: MIT
/* A process's view of its own pools: their list, and the explanation of faults in them. */
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "selftests/group/puppet.h"
#include "selftests/lib/harness.h"

FIXTURE(own)
{
	struct berth_pool *pool;
	char *block;
	char said[1024]; /* What the last toucher wrote to standard error. */
};

BACKEND_VARIANTS(own);

FIXTURE_SETUP(own)
{
	REQUIRE_NODE(variant->node);
	ASSERT_OK(berth_pool_create(POOL_OPTS(.name = "wei\033ghts"), &self->pool));
	ASSERT_OK(berth_alloc(self->pool, UNIT, 0, (void **)&self->block));
	ASSERT_OK(pattern_write(self->block, UNIT, 1));
	/* A sanitizer's handler would otherwise be the earlier one. */
	signal(SIGSEGV, SIG_DFL);
	signal(SIGBUS, SIG_DFL);
}

FIXTURE_TEARDOWN(own)
{
	EXPECT_OK(berth_pool_destroy(self->pool));
}

TEST_F(own, the_list_has_the_live_pools_oldest_first)
{
	struct berth_pool *second, *third, *listed[4] = { 0 };
	size_t count;

	ASSERT_OK(berth_pool_create(NULL, &second));
	ASSERT_OK(berth_pool_create(NULL, &third));
	ASSERT_OK(berth_pool_list(NULL, 0, &count));
	ASSERT_EQ(3, count);
	ASSERT_OK(berth_pool_list(listed, 2, &count));
	ASSERT_EQ(3, count);
	ASSERT_TRUE(listed[0] == self->pool && listed[1] == second && !listed[2]);

	/* The new pool may well reuse the record of the old one. */
	ASSERT_OK(berth_pool_destroy(second));
	ASSERT_OK(berth_pool_create(NULL, &second));
	ASSERT_OK(berth_pool_list(listed, 4, &count));
	ASSERT_EQ(3, count);
	ASSERT_TRUE(listed[1] == third && listed[2] == second && !listed[3]);
	ASSERT_OK(berth_pool_destroy(second));
	ASSERT_OK(berth_pool_destroy(third));

	ASSERT_FAILS(-EINVAL, berth_pool_list(NULL, 1, &count), "NULL");
	ASSERT_FAILS(-EINVAL, berth_pool_list(listed, 1, NULL), "NULL");
}

static sigjmp_buf escape;
static void *faulted_at;
static struct sigaction replaced;

static void earlier_handler(int number, siginfo_t *info, void *context)
{
	faulted_at = info->si_addr;
	if (write(STDERR_FILENO, "earlier\n", 8) < 0)
		abort();
	siglongjmp(escape, 1);
}

/* It passes the fault on as Python's faulthandler does. */
static void later_handler(int number)
{
	sigaction(number, &replaced, NULL);
	raise(number);
}

static void install_earlier_handler(void)
{
	struct sigaction action = { .sa_sigaction = earlier_handler, .sa_flags = SA_SIGINFO };

	sigaction(SIGSEGV, &action, NULL);
	sigaction(SIGBUS, &action, NULL);
}

__attribute__((no_sanitize("address"))) static void store(char *ptr)
{
	if (!sigsetjmp(escape, 1))
		*(volatile char *)ptr = 1;
}

/* Stores to @ptr, in a child if that is to be fatal. Returns the child's status. */
static int touch(FIXTURE_DATA(own) * self, char *ptr, bool fatal)
{
	int log = memfd_create("log", 0), saved = dup(STDERR_FILENO), status = 0;
	pid_t child = 0;

	dup2(log, STDERR_FILENO);
	if (fatal) {
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		child = fork();
	}
	if (child)
		status = await_exit(child);
	else
		store(ptr);
	if (fatal && !child)
		_exit(0);
	dup2(saved, STDERR_FILENO);
	memset(self->said, 0, sizeof(self->said));
	if (pread(log, self->said, sizeof(self->said) - 1, 0) < 0)
		abort();
	close(log);
	close(saved);
	return status;
}

#define ASSERT_SAID(words) ASSERT_TRUE(strstr(self->said, words)) TH_LOG("%s", self->said)

TEST_F(own, a_fault_is_explained_and_then_goes_to_the_earlier_handler)
{
	char *ptr = self->block + 4097, line[128];

	install_earlier_handler();
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	touch(self, ptr, false);
	ASSERT_STREQ("earlier\n", self->said);

	ASSERT_OK(berth_explain_faults());
	ASSERT_OK(berth_explain_faults());
	faulted_at = NULL;
	touch(self, ptr, false);
	snprintf(line, sizeof(line), "fault at %p in pool \"wei?ghts\", which is evicted", ptr);
	ASSERT_SAID(line);
	ASSERT_STREQ("\nearlier\n", strchr(self->said, '\n'));
	ASSERT_EQ(ptr, faulted_at);

	/* Memory of no pool is none of Berth's business. */
	touch(self, mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), false);
	ASSERT_STREQ("earlier\n", self->said);
	ASSERT_OK(berth_pool_restore(self->pool));
	ASSERT_OK(pattern_check(self->block, UNIT, 1));
}

TEST_F(own, a_store_to_a_sealed_or_uncommitted_block_is_explained)
{
	struct berth_pool *pool;
	void *sealed, *sparse;

	install_earlier_handler();
	setenv("BERTH_EXPLAIN_FAULTS", "1", 1);
	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_alloc(pool, UNIT, 0, &sealed));
	ASSERT_OK(berth_seal(sealed));
	touch(self, sealed, false);
	ASSERT_SAID("sealed block");
	ASSERT_OK(berth_alloc_sparse(pool, 64 * MiB, 0, &sparse));
	touch(self, (char *)sparse + 32 * MiB, false);
	ASSERT_SAID("not committed");
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(own, with_no_earlier_handler_the_fault_is_fatal)
{
	struct sigaction later = { .sa_handler = later_handler, .sa_flags = SA_NODEFER };

	ASSERT_OK(berth_explain_faults());
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_HOST));
	ASSERT_EQ(-SIGSEGV, touch(self, self->block, true));
	ASSERT_SAID("in pool \"wei?ghts\"");

	ASSERT_EQ(0, sigaction(SIGSEGV, &later, &replaced));
	ASSERT_EQ(-SIGSEGV, touch(self, self->block, true));
	ASSERT_SAID("in pool \"wei?ghts\"");
}

TEST_HARNESS_MAIN
