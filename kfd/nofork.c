// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "kfd/nofork.h"
#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/base/fork.h"

static DEFINE_LIST(ranges);

/* Otherwise the child's own memory could land where the index still has a pool. */
static void fill_holes(void)
{
	struct nofork *range;

	list_for_each_entry(range, &ranges, link)
		addresses_fill_hole(range->addr, range->size);
	list_init(&ranges);
}

DEFINE_GLOBAL_LOCK(ranges_lock, RANK_LEAF, .child = fill_holes);

int kfd_nofork_add(struct nofork *range, void *addr, size_t size)
{
	int ret = 0;

	pthread_mutex_lock(&ranges_lock);
	if (madvise(addr, size, MADV_DONTFORK)) {
		ret = fail(-ENOMEM, "cannot keep %s at %p from fork(): %s; raise vm.max_map_count",
			   size_text(size).s, addr, errno_text(errno).s);
	} else {
		range->addr = addr;
		range->size = size;
		list_add(&range->link, &ranges);
	}
	pthread_mutex_unlock(&ranges_lock);
	return ret;
}

void kfd_nofork_del(struct nofork *range)
{
	if (!range->size)
		return;
	pthread_mutex_lock(&ranges_lock);
	list_del(&range->link);
	range->size = 0;
	pthread_mutex_unlock(&ranges_lock);
}

void kfd_nofork_undo(struct nofork *range)
{
	if (range->size)
		madvise(range->addr, range->size, MADV_DOFORK);
	kfd_nofork_del(range);
}
