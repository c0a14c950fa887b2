/* SPDX-License-Identifier: MIT */
/* Running plain.c under "berth run --share". Each modelled GPU has 128 MiB. */
#ifndef SELFTESTS_HSA_TENANT_H
#define SELFTESTS_HSA_TENANT_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

/* In MiB. One such block fits on a GPU, and two do not. */
#define MOST 72
/* What a tenant that has died answers. */
#define NO_ANSWER (-999)

struct hip_tenant {
	pid_t pid;
	FILE *to, *from;
};

bool has_real_hip(void);
/* Tenants of one test process are one group. @setting is NULL, or NAME=VALUE for the program. */
void tenant_start(struct hip_tenant *tenant, const char *setting);
long tenant_do(struct hip_tenant *tenant, const char *command, long number);
/* By "berth sleep". Returns 0 if that succeeds. */
int tenant_put_to_sleep(const struct hip_tenant *tenant);
/* Lets it exit, and returns its status as a shell would. It need not have been started. */
int tenant_end(struct hip_tenant *tenant);

#define DO(tenant, command, number) ASSERT_EQ(0, tenant_do(tenant, command, number))

/* A test's tenants. Each must exit with 0, which also says that none of its work faulted. */
#define TENANT_FIXTURE(name)                                                                            \
	FIXTURE(name)                                                                                   \
	{                                                                                               \
		struct hip_tenant tenants[3];                                                           \
	};                                                                                              \
	FIXTURE_SETUP(name)                                                                             \
	{                                                                                               \
		if (!has_real_hip())                                                                    \
			SKIP(return,                                                                    \
				   "no HIP runtime; scripts/check --full installs it with micromamba"); \
	}                                                                                               \
	FIXTURE_TEARDOWN(name)                                                                          \
	{                                                                                               \
		for (size_t i = 0; i < ARRAY_SIZE(self->tenants); i++)                                  \
			EXPECT_EQ(0, tenant_end(&self->tenants[i]));                                    \
	}                                                                                               \
	struct hip_tenant

#endif
