// SPDX-License-Identifier: MIT
/* Three plain HIP programs take turns on a GPU that holds only one of them. */
#include <signal.h>

#include "selftests/hsa/tenant.h"
#include "selftests/lib/harness.h"

TENANT_FIXTURE(three);

/* It is one story, since starting HIP costs more than all the turns. */
TEST_F_TIMEOUT(three, take_turns_with_their_bytes_intact, 300)
{
	static const char *const ways[] = { "malloc", "async", "map" };
	struct hip_tenant *first = &self->tenants[0], *second = first + 1, *third = first + 2;

	for (int i = 0; i < 3; i++) {
		tenant_start(first + i, NULL);
		DO(first + i, ways[i], MOST);
		DO(first + i, "write", i);
	}
	for (int i = 0; i < 3; i++) {
		DO(first + i, "launch", 0);
		DO(first + i, "check", i);
		DO(first + i, "write", 10 + i);
	}

	TH_LOG("a graph is captured, and replayed after a sleep");
	DO(first, "capture", 0);
	DO(first, "replay", 99);
	DO(second, "check", 11);
	DO(first, "replay", 10);
	DO(first, "check", 10);

	TH_LOG("a kernel that is still running is waited for");
	DO(first, "launch", 600000);
	DO(third, "check", 12);
	DO(first, "sync", 0);

	TH_LOG("so is a copy that has yet to start");
	DO(first, "copy-later", 0);
	DO(third, "check", 12);

	TH_LOG("programs that are never idle give way, and get the GPU back");
	DO(first, "work", 0);
	DO(second, "work", 0);
	for (int round = 0; round < 2; round++) {
		DO(first, "rounds", 5);
		DO(second, "rounds", 5);
	}
	DO(third, "check", 12);

	TH_LOG("a kill harms no other");
	DO(second, "rounds", 2);
	ASSERT_EQ(0, kill(second->pid, SIGKILL));
	ASSERT_EQ(128 + SIGKILL, tenant_end(second));
	DO(first, "rounds", 5);
	DO(first, "rest", 0);
	DO(first, "check", 10);
	DO(third, "check", 12);
	DO(third, "unmap", 0);
}

TEST_HARNESS_MAIN
