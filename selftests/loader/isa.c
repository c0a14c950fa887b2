// SPDX-License-Identifier: MIT
/* ISA names. */
#include <berth/loader.h>

#include "selftests/lib/harness.h"

#define AMDHSA "amdgcn-amd-amdhsa--"

TEST(names_give_the_processor_and_its_features)
{
	static const struct {
		const char *name, *processor;
		uint64_t flags;
		enum berth_isa_feature sramecc, xnack;
	} cases[] = {
		{ AMDHSA "gfx90a", "gfx90a", 0, BERTH_ISA_ANY, BERTH_ISA_ANY },
		{ AMDHSA "gfx90a:xnack-", "gfx90a", 0, BERTH_ISA_ANY, BERTH_ISA_OFF },
		{ AMDHSA "gfx942:sramecc+:xnack-", "gfx942", 0, BERTH_ISA_ON, BERTH_ISA_OFF },
		{ AMDHSA "gfx942:xnack+:sramecc-", "gfx942", 0, BERTH_ISA_OFF, BERTH_ISA_ON },
		{ AMDHSA "gfx900:xnack+", "gfx900", 0, BERTH_ISA_ABSENT, BERTH_ISA_ON },
		{ AMDHSA "gfx1100", "gfx1100", 0, BERTH_ISA_ABSENT, BERTH_ISA_ABSENT },
		{ AMDHSA "gfx9-generic:xnack-", "gfx9-generic", BERTH_ISA_GENERIC, BERTH_ISA_ABSENT,
		  BERTH_ISA_OFF },
		{ AMDHSA "gfx9-4-generic:sramecc+", "gfx9-4-generic", BERTH_ISA_GENERIC,
		  BERTH_ISA_ON, BERTH_ISA_ANY },
	};
	struct berth_isa isa = { .sz = sizeof(isa) };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		ASSERT_OK(berth_isa_parse(cases[i].name, &isa));
		ASSERT_STREQ(cases[i].processor, isa.processor);
		ASSERT_EQ(cases[i].flags, isa.flags);
		ASSERT_EQ(cases[i].sramecc, isa.sramecc);
		ASSERT_EQ(cases[i].xnack, isa.xnack);
	}
}

TEST(bad_names_are_refused_with_the_reason)
{
	static const char *const cases[][2] = {
		{ NULL, "NULL" },
		{ "", "triple" },
		{ "gfx90a", "triple" },
		{ "amdgcn-amd-amdhsa-gfx90a", "triple" },
		{ "nvptx64-nvidia-cuda--sm_90", "triple" },
		{ AMDHSA, "unknown processor" },
		{ AMDHSA "gfx90", "unknown processor" },
		{ AMDHSA "gfx90A", "unknown processor" },
		{ AMDHSA "gfx908 gfx90a", "unknown processor" },
		{ AMDHSA "gfx90a:", "not a feature" },
		{ AMDHSA "gfx90a:xnack", "not a feature" },
		{ AMDHSA "gfx90a:xnack+ ", "not a feature" },
		{ AMDHSA "gfx90a::xnack+", "not a feature" },
		{ AMDHSA "gfx90a:xnack+:xnack-", "xnack is given twice" },
		{ AMDHSA "gfx1100:xnack-", "gfx1100 has no xnack" },
		{ AMDHSA "gfx9-generic:sramecc+", "gfx9-generic has no sramecc" },
	};
	struct berth_isa isa = { .sz = sizeof(isa), .processor = "untouched" };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		ASSERT_FAILS(-EINVAL, berth_isa_parse(cases[i][0], &isa), cases[i][1]);
	ASSERT_STREQ("untouched", isa.processor);
	ASSERT_FAILS(-EINVAL, berth_isa_parse(AMDHSA "gfx90a", NULL), "NULL");
}

TEST_HARNESS_MAIN
