// SPDX-License-Identifier: MIT
#include "lib/pool/pool.h"

/* A pool holds 1/32 more than its blocks before it recycles chunks. */
#define FAIR_SLACK 32
/* The allowance is this many times the pool's peak. */
#define RECYCLED_PEAKS 16
/* Even a small trade costs driver calls, so it counts as 1/16 of the peak, and 64 MiB at least. */
#define TRADE_SHARE 16
#define TRADE_MIN (64 * MiB)
/* The allowance is renewed when the peak of live bytes has grown by this share. */
#define RENEWAL_SHARE 8
/* A block may leave this share of an island unused. */
#define ISLAND_SLACK 8

bool recycle_allowed(struct pool *pool)
{
	struct recycling *recycling = &pool->recycling;
	size_t peak = pool->peak_live;

	if (pool->limit || pool->dedicated)
		return false;
	if (peak > recycling->renewed_at + recycling->renewed_at / RENEWAL_SHARE) {
		recycling->renewed_at = peak;
		recycling->spent = 0;
	}
	return recycling->spent <= RECYCLED_PEAKS * pool->peak_held;
}

void recycle_before_growth(struct pool *pool, size_t bytes)
{
	struct recycling *recycling = &pool->recycling;
	size_t needed = max_size(pool->peak_live, pool->live + bytes);
	size_t fair = max_size(pool->peak_held, needed + needed / FAIR_SLACK);
	size_t held = pool->held, least = max_size(pool->peak_held / TRADE_SHARE, TRADE_MIN);

	if (held + bytes <= fair || !recycle_allowed(pool))
		return;
	pool_release_handy(pool, min_size(held + bytes - fair, held));
	/* A load that is still growing is not yet repeating itself, so its trade is free. */
	if (pool->held < held && recycling->last_peak == (size_t)pool->peak_live)
		recycling->spent += max_size(held - pool->held, least);
	recycling->last_peak = pool->peak_live;
}

/* A small block in a large island would keep all of that from being traded or used whole. */
bool recycle_spares(struct pool *pool, const struct extent *extent, size_t bytes)
{
	return extent->size > bytes + bytes / ISLAND_SLACK && recycle_allowed(pool);
}
