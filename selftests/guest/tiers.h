/* SPDX-License-Identifier: MIT */
/* The "tiers" guest. Its tests check every answer page by page with move_pages(). */
#ifndef SELFTESTS_GUEST_TIERS_H
#define SELFTESTS_GUEST_TIERS_H

#include "selftests/guest/admin.h"
#include "selftests/lib/harness.h"

/* Nodes 0 and 1 have a CPU each. These have none. */
#define FAST 2	/* beside 0 */
#define LARGE 3 /* beside 0, with the only 1 GiB page */
#define SMALL 4 /* beside 1, 128 MiB */

#define SIZE (24 * MiB) /* more than one chunk */
#define TOO_MUCH (160 * MiB)

#define BIND(...) PLACEMENT(BERTH_POLICY_BIND, NODES(__VA_ARGS__))

#define WEIGHTED                                                                                   \
	PLACEMENT(BERTH_POLICY_INTERLEAVE, NODES(BERTH_CPU(1), BERTH_CPU(FAST), BERTH_CPU(SMALL)), \
		  .weights = (const unsigned int[]){ 200, 300, 100 })

#define ASSERT_ON(id, bytes) ASSERT_EQ(bytes, placed_on(&self->block, id))

#endif
