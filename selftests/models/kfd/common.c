// SPDX-License-Identifier: MIT
/* The shared parts, compiled again with this folder's flags: see Kbuild. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "selftests/models/common/buffer.c"
#include "selftests/models/common/calls.c"
#include "selftests/models/common/options.c"
#include "selftests/models/common/state.c"
/* NOLINTEND(bugprone-suspicious-include) */
