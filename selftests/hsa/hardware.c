// SPDX-License-Identifier: MIT
/*
 * What only an AMD GPU can settle about "berth run --share". gpu-check runs it there, and on a
 * model it is a rehearsal, since no kernel writes anything.
 */
#include "models/control.h"
#include "selftests/hsa/tenant.h"
#include "selftests/lib/harness.h"

TENANT_FIXTURE(one);

static void survives_sleeps(struct __test_metadata *_metadata, struct hip_tenant *tenant)
{
	/* Does the drain's barrier wait for a kernel, and bring its bytes out of the caches? */
	for (int byte = 1; byte <= 2; byte++) {
		DO(tenant, "fill", byte);
		ASSERT_EQ(0, tenant_put_to_sleep(tenant));
		if (!model_kfd())
			DO(tenant, "filled", byte);
	}
	DO(tenant, "write", 3);
	ASSERT_EQ(0, tenant_put_to_sleep(tenant));
	DO(tenant, "check", 3);
}

TEST_F_TIMEOUT(one, keeps_what_its_kernels_and_the_cpu_wrote, 300)
{
	struct hip_tenant *tenant = &self->tenants[0];

	tenant_start(tenant, NULL);
	DO(tenant, "map", 8);
	survives_sleeps(_metadata, tenant);
	DO(tenant, "unmap", 0);
	DO(tenant, "malloc", 16);
	survives_sleeps(_metadata, tenant);

	/* Does a store through the BAR wake the program, and reach the next backup? */
	if (tenant_do(tenant, "large-bar", 0) == 1) {
		ASSERT_EQ(0, tenant_put_to_sleep(tenant));
		DO(tenant, "poke", 0);
		ASSERT_EQ(0, tenant_put_to_sleep(tenant));
		ASSERT_EQ(1, tenant_do(tenant, "peek", 3));
	}
	if (model_kfd())
		ksft_print_msg("not checked: the bytes that kernels write\n");
}

TEST_HARNESS_MAIN
