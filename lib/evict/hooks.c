// SPDX-License-Identifier: MIT
/* With no budgets and no eviction yet, the allocator's questions have plain answers. */
#include "lib/hooks.h"

int budget_charge(struct berth_pool *pool, const struct home *home, size_t size)
{
	return 0;
}
void budget_uncharge(struct berth_pool *pool, const struct home *home, size_t size)
{
}
bool evict_make_room(struct berth_pool *pool, size_t size)
{
	return false;
}
void evict_block_freed(struct berth_pool *pool, uintptr_t addr, size_t size)
{
}
int evict_prepare_destroy(struct berth_pool *pool)
{
	return 0;
}
void evict_destroy(struct berth_pool *pool)
{
}
bool evict_survives_fork(struct berth_pool *pool)
{
	return true;
}
bool evict_pinned(struct berth_pool *pool)
{
	return false;
}
