// SPDX-License-Identifier: MIT
/* overrun SIZE MISTAKE: a user's program with a bug, or with none, for a checker to judge. */
#include <stdlib.h>
#include <string.h>

#include <berth.h>

int main(int argc, char **argv)
{
	size_t size = argc == 3 ? strtoul(argv[1], NULL, 0) : 0;
	struct berth_pool *pool;
	volatile char *block;

	if (!size || berth_pool_create(NULL, &pool) || berth_alloc(pool, size, 0, (void **)&block))
		return 2;
	memset((void *)block, 1, size);
	if (berth_pool_evict(pool, BERTH_TIER_HOST) || berth_pool_restore(pool) ||
	    block[size - 1] != 1)
		return 2;
	if (!strcmp(argv[2], "past-end"))
		block[size] = 1;
	if (berth_free((void *)block))
		return 2;
	if (!strcmp(argv[2], "after-free"))
		block[0] = 1;
	return berth_pool_destroy(pool) ? 2 : 0;
}
