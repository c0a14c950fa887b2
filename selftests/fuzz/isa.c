// SPDX-License-Identifier: MIT
/* AMD GPU ISA names. */
#include <berth/loader.h>

#include "selftests/fuzz/fuzz.h"

static void check_feature(const char *text, enum berth_isa_feature feature, const char *on,
			  const char *off)
{
	require((feature == BERTH_ISA_ON) == !!strstr(text, on));
	require((feature == BERTH_ISA_OFF) == !!strstr(text, off));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct berth_isa isa = { .sz = sizeof(isa) };
	char *text = input_text(data, size);
	int ret = berth_isa_parse(text, &isa);

	if (ret) {
		require(ret == -EINVAL && !*isa.processor);
	} else {
		require(*isa.processor && memchr(isa.processor, 0, sizeof(isa.processor)));
		require(strstr(text, isa.processor));
		check_feature(text, isa.xnack, ":xnack+", ":xnack-");
		check_feature(text, isa.sramecc, ":sramecc+", ":sramecc-");
	}
	free(text);
	return 0;
}
