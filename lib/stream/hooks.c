// SPDX-License-Identifier: MIT
/* With no deferred frees yet, the allocator's questions have plain answers. */
#include "lib/hooks.h"

bool stream_reclaim(struct berth_pool *pool, bool wait)
{
	return false;
}
int stream_destroy(struct berth_pool *pool)
{
	return 0;
}
void stream_keep_captured(struct block *block)
{
}
