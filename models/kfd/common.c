// SPDX-License-Identifier: MIT
/* The shared parts, compiled again with this folder's flags: see Kbuild. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "models/common/buffer.c"
#include "models/common/calls.c"
#include "models/common/options.c"
#include "models/common/state.c"
#include "models/common/timing.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include "models/kfd/devices.h"

void buffer_hold(struct model_buffer *buffer)
{
	hold(shared(buffer), state_own_slot());
}
