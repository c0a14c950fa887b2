// SPDX-License-Identifier: MIT
/* What a HIP program can do with its memory under "berth run --share", on GPUs with a large BAR. */
#include <signal.h>
#include <sys/mman.h>

#include "selftests/hsa/tenant.h"
#include "selftests/lib/harness.h"

#define HIP_OUT_OF_MEMORY 2

TENANT_FIXTURE(two);

#define MOVE_IN(tenant, setting, seed)         \
	do {                                   \
		tenant_start(tenant, setting); \
		DO(tenant, "malloc", MOST);    \
		DO(tenant, "write", seed);     \
	} while (0)

TEST_F_TIMEOUT(two, the_cpu_waits_for_the_wake_and_a_real_fault_is_the_programs, 300)
{
	struct hip_tenant *first = &self->tenants[0], *second = first + 1;

	MOVE_IN(first, NULL, 1);
	DO(first, "handler", 0);
	MOVE_IN(second, NULL, 2);
	DO(first, "peek", 1);
	DO(second, "poke", 0);
	DO(first, "check", 1);
	ASSERT_EQ(1, tenant_do(second, "peek", 2));
	DO(second, "poke", 0);
	DO(second, "check", 2);

	ASSERT_EQ(NO_ANSWER, tenant_do(first, "crash", 0));
	ASSERT_EQ(7, tenant_end(first));
	ASSERT_EQ(NO_ANSWER, tenant_do(second, "crash", 0));
	ASSERT_EQ(128 + SIGSEGV, tenant_end(second));
}

TEST_F_TIMEOUT(two, peers_and_rocrs_own_calls_work_after_a_sleep_beside_a_profiler, 300)
{
	struct hip_tenant *first = &self->tenants[0], *second = first + 1;
	long dispatches;

	MOVE_IN(first, "HSA_TOOLS_LIB=./profiler.so", 0);
	ASSERT_EQ(-EFAULT, tenant_do(first, "read-from", 1));
	DO(first, "peer", 1);
	DO(first, "read-from", 1);
	MOVE_IN(second, NULL, 2);
	ASSERT_EQ(-EFAULT, tenant_do(first, "read-from", 1));
	dispatches = tenant_do(first, "dispatches", 0);
	DO(first, "launch", 300000);
	ASSERT_LT(dispatches, tenant_do(first, "dispatches", 0));
	DO(second, "check", 2);
	DO(first, "check", 0);
	DO(first, "read-from", 1);
	DO(second, "rocr", 0);

	TH_LOG("a program with two GPUs gives way on the one that is wanted");
	DO(second, "gpu", 1);
	DO(second, "malloc", MOST);
	DO(second, "write", 3);
	DO(first, "check", 0);
	DO(second, "check", 3);
}

TEST_F_TIMEOUT(two, free_memory_ignores_sleepers_and_a_free_or_an_exit_wakes_nobody, 300)
{
	struct hip_tenant *first = &self->tenants[0], *second = first + 1;

	tenant_start(first, NULL);
	DO(first, "malloc", MOST);
	DO(first, "malloc", MOST / 9);
	DO(first, "write", 0);
	tenant_start(second, NULL);
	ASSERT_LE(MOST, tenant_do(second, "free-mib", 0));
	ASSERT_EQ(HIP_OUT_OF_MEMORY, tenant_do(second, "malloc", 124));
	DO(first, "read-from", 0);
	DO(second, "malloc", MOST);
	DO(second, "write", 0);
	DO(first, "sync", 0);
	DO(first, "free", 0);
	ASSERT_EQ(0, tenant_end(first));
	DO(second, "read-from", 0);
}

TEST_F_TIMEOUT(two, ipc_shares_a_block, 300)
{
	struct hip_tenant *first = &self->tenants[0], *second = first + 1, *third = first + 2;
	int fd = memfd_create("handle", 0);

	tenant_start(first, NULL);
	tenant_start(second, NULL);
	DO(first, "malloc", 8);
	DO(first, "write", 1);
	DO(first, "export", fd);
	DO(second, "import", fd);
	DO(second, "check", 1);
	DO(second, "write", 2);
	DO(first, "check", 2);

	TH_LOG("the exporter's other memory still sleeps");
	DO(first, "malloc", MOST);
	DO(first, "write", 3);
	MOVE_IN(third, NULL, 4);
	DO(second, "check", 2);
	DO(second, "close", 0);
	DO(first, "check", 3);
}

TEST_F_TIMEOUT(two, small_blocks_sleep_and_an_exported_handle_stays, 300)
{
	struct hip_tenant *first = &self->tenants[0], *second = first + 1;

	tenant_start(first, NULL);
	DO(first, "small", MOST);
	DO(first, "twins", 0);
	DO(first, "write", 1);
	MOVE_IN(second, NULL, 2);
	DO(first, "twin", 0);
	DO(first, "check", 1);
}

TEST_F_TIMEOUT(two, an_idle_program_makes_room_for_scratch_memory, 300)
{
	struct hip_tenant *first = &self->tenants[0], *second = first + 1;

	MOVE_IN(first, NULL, 0);
	tenant_start(second, "HSA_TOOLS_LIB=./profiler.so");
	DO(second, "launch", 0);
	DO(second, "scratch", 16);
	DO(first, "read-from", 0);
	/* On an MI210 this is 78 MiB. On a loaded machine one wait may be too short. */
	for (int tries = 0; tries < 60 && !tenant_do(first, "read-from", 0); tries++)
		DO(second, "scratch", 384);
	ASSERT_EQ(-EFAULT, tenant_do(first, "read-from", 0));
	DO(first, "check", 0);
}

TEST_HARNESS_MAIN
