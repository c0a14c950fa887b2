// SPDX-License-Identifier: MIT
#include "lib/store/lists.h"
#include "lib/store/plan.h"

static _Thread_local size_t unchecked;

int lists_check_room(size_t bytes)
{
	struct room_claim claim;
	int ret;

	unchecked += bytes;
	/* A short list must not stop an eviction that frees RAM. */
	if (unchecked < UNCLAIMED_MAX)
		return 0;
	/* A list is copied when it grows or is sorted. It is filled at once, so no claim is kept. */
	ret = store_claim_room(&claim, 2 * unchecked, 0);
	host_room_release(&claim);
	unchecked = 0;
	return ret ? fail_in(ret, "the list of its blocks needs more RAM") : 0;
}

void lists_finish(void)
{
	unchecked = 0;
}
