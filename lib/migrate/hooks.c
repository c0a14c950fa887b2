// SPDX-License-Identifier: MIT
/* With no migration yet, no pool is ever stranded. */
#include "lib/hooks.h"

void migrate_destroy(struct berth_pool *pool __maybe_unused)
{
}
