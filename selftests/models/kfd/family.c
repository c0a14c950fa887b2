// SPDX-License-Identifier: MIT
#include "selftests/models/common/model.h"

static bool has_machine(const char *machine)
{
	return !machine;
}

const struct model_family kfd_family = {
	.variable = "BERTH_MODEL_KFD",
	.has_machine = has_machine,
};
