// SPDX-License-Identifier: MIT
#include "lib/evict/pinners.h"
#include "lib/evict/state.h"

/* The pins that this thread took on one pool. */
struct own_pins {
	struct berth_pool *handle;
	uint64_t count;
	uint64_t unpinned; /* Tells whether other threads have ended them all since. */
};

/* The pools that this thread pinned last. Only the order of waiters depends on them. */
static __thread struct own_pins own_pins[8];

static uint64_t last_unpin(const struct pool *pool)
{
	return pool->evict ? pool->evict->unpinned : 0;
}

/* The record of @pool, else a free one, else that of the pool whose pins began first. */
static struct own_pins *own_pins_for(const struct pool *pool)
{
	struct own_pins *spare = own_pins;

	for (struct own_pins *own = own_pins; own < own_pins + ARRAY_SIZE(own_pins); own++) {
		if (own->handle == pool->handle)
			return own;
		if (!own->count || (spare->count && own->unpinned < spare->unpinned))
			spare = own;
	}
	return spare;
}

void add_pin(struct pool *pool)
{
	struct own_pins *own = own_pins_for(pool);

	if (own->handle != pool->handle || own->unpinned != last_unpin(pool) || !pool->pins)
		*own = (struct own_pins){ pool->handle, 0, last_unpin(pool) };
	own->count++;
	pool->pins++;
}

void drop_pin(struct pool *pool)
{
	struct own_pins *own = own_pins_for(pool);

	if (own->handle == pool->handle && own->count)
		own->count--;
	if (!--pool->pins)
		evict_note_unpin(pool);
}

bool thread_holds_pins(struct budget_key key, uint64_t *bytes)
{
	bool any = false;

	*bytes = 0;
	for (struct own_pins *own = own_pins; own < own_pins + ARRAY_SIZE(own_pins); own++) {
		struct pool *pool;

		if (!own->count || pool_enter(own->handle, &pool))
			continue;
		/* Other threads may have ended some of them. */
		own->count = min_size(own->count, pool->pins);
		if (own->unpinned != last_unpin(pool))
			own->count = 0;
		if (own->count) {
			*bytes += budget_held_by(&pool->payer, key) / pool->pins * own->count;
			any = true;
		}
		pool_unlock(pool);
	}
	return any;
}

bool thread_may_hold_pins(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(own_pins); i++)
		if (own_pins[i].count)
			return true;
	return false;
}
