// SPDX-License-Identifier: MIT
/* Where host pages really are, and why that differs from what was asked. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/addresses.h"
#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "numa/host.h"
#include "numa/policy.h"
#include "numa/where.h"

static int check_entries(const struct berth_pages_info *entries, const size_t *count)
{
	if (!count)
		return fail(-EINVAL,
			    "count is NULL; point it at the number of entries there is room for");
	if (!*count)
		return 0;
	if (entries && entries->sz % sizeof(size_t))
		return fail(-EINVAL, "entries->sz is %zu; set it to the size of one", entries->sz);
	return sized_can_out(entries);
}

/* The first entry's @sz is the array's stride. */
static int give_entries(const struct page_tally *tally, struct berth_pages_info *entries,
			size_t *count)
{
	size_t capacity = *count;

	*count = tally->count;
	if (tally->count > capacity)
		return fail(-ERANGE, "the answer has %zu entries; give room for that many, not %zu",
			    tally->count, capacity);
	for (size_t i = 0; i < tally->count; i++) {
		struct berth_pages_info *entry = (void *)((char *)entries + i * entries->sz);

		entry->sz = entries->sz;
		sized_out(entry, &tally->entries[i]);
	}
	return 0;
}

DEFINE_CALL(berth_where, const void *, addr, size_t, size, struct berth_pages_info *, entries,
	    size_t *, count)
{
	struct stretch stretch = { (uintptr_t)addr, (uintptr_t)addr + size };
	struct page_tally tally;
	int ret = check_entries(entries, count);

	if (ret)
		return ret;
	if (stretch.end < stretch.start)
		return fail(-EINVAL, "%zu bytes at %p pass the end of the address space", size,
			    addr);
	ret = where_count(&stretch, size > 0, &tally);
	if (ret)
		return ret;
	if (tally.bytes == size)
		ret = give_entries(&tally, entries, count);
	else
		ret = fail(-EFAULT, "%s of the %s at %p is not mapped",
			   size_text(size - tally.bytes).s, size_text(size).s, addr);
	free(tally.entries);
	return ret;
}

int host_where(const struct stretch *stretches, size_t nr_stretches,
	       struct berth_pages_info *entries, size_t *count)
{
	struct page_tally tally;
	int ret = check_entries(entries, count);

	if (ret)
		return ret;
	ret = where_count(stretches, nr_stretches, &tally);
	if (ret)
		return ret;
	ret = give_entries(&tally, entries, count);
	free(tally.entries);
	return ret;
}

static void sum_up(struct berth_placement_info *info, const struct placement *placement,
		   const struct page_tally *tally)
{
	uint64_t most = 0;

	for (size_t i = 0; i < tally->count; i++) {
		const struct berth_pages_info *entry = &tally->entries[i];

		if (!entry->page_size) {
			info->absent_bytes += entry->bytes;
			continue;
		}
		if (entry->bytes > most) {
			most = entry->bytes;
			info->node = entry->node;
			info->page_size = entry->page_size;
		}
		if (entry->page_size > page_size())
			info->huge_bytes += entry->bytes;
		if (!entry->node)
			continue;
		if (idset_has(&placement->wanted, BERTH_NODE_INDEX(entry->node)))
			info->placed_bytes += entry->bytes;
		else
			info->stray_bytes += entry->bytes;
	}
}

static void explain(struct berth_placement_info *info, uint64_t flag, const char *why)
{
	size_t used = strlen(info->reason);

	info->flags |= flag;
	snprintf(info->reason + used, sizeof(info->reason) - used, "%s%s", used ? "; " : "", why);
}

static void explain_all(struct berth_placement_info *info, const struct placement *placement)
{
	unsigned int shortfalls = load_relaxed(&placement->shortfalls);
	int refusal = load_relaxed(&placement->refusal);

	if (refusal)
		explain(info, BERTH_PLACED_UNBOUND, policy_remedy(refusal));
	if (shortfalls & SHORT_NO_MEMORY)
		explain(info, BERTH_PLACED_OTHER_NODE, "a node that was asked for has no memory");
	if (shortfalls & SHORT_CPUSET)
		explain(info, BERTH_PLACED_UNBOUND | BERTH_PLACED_OTHER_NODE,
			"the cpuset excludes a node that was asked for");
	if (shortfalls & SHORT_NO_FIGURES)
		explain(info, BERTH_PLACED_OTHER_NODE,
			"the firmware has no HMAT figures to rank nodes by");
	if (info->stray_bytes && !info->flags)
		explain(info, 0, "the nodes that were asked for were full, or pages were moved");
	if (info->stray_bytes)
		info->flags |= BERTH_PLACED_OTHER_NODE;
	if (shortfalls & SHORT_HUGE_PAGES)
		explain(info, BERTH_PLACED_OTHER_PAGES, "too few explicit huge pages were free");
}

/* The bytes of @stretches that lie in whole, aligned blocks of a transparent huge page's size. */
static uint64_t could_be_huge(const struct stretch *stretches, size_t count, size_t huge_size)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < count; i++) {
		uintptr_t start = align_up(stretches[i].start, huge_size);

		if (stretches[i].end > start)
			bytes += align_down(stretches[i].end - start, huge_size);
	}
	return bytes;
}

/* The kernel gives base pages for transparent huge ones without a word, so the pages are counted. */
static void explain_page_size(struct berth_placement_info *info, uint64_t could_be_huge_bytes)
{
	if (info->pages == BERTH_PAGES_BASE && info->huge_bytes)
		explain(info, BERTH_PLACED_OTHER_PAGES, "the kernel forced huge pages on it");
	if (info->pages == BERTH_PAGES_TRANSPARENT &&
	    info->huge_bytes + info->absent_bytes < could_be_huge_bytes)
		explain(info, BERTH_PLACED_OTHER_PAGES,
			"the kernel gave base pages for transparent huge ones; see its settings "
			"\"enabled\" and, for exportable memory, \"shmem_enabled\", or use BERTH_PAGES_2M");
}

int placement_report(const struct placement *placement, const struct stretch *stretches,
		     size_t nr_stretches, struct berth_placement_info *info)
{
	struct page_tally tally;
	int ret = where_count(stretches, nr_stretches, &tally);

	if (ret)
		return ret;
	*info = (struct berth_placement_info){ .policy = placement->asked_policy,
					       .pages = placement->pages };
	sum_up(info, placement, &tally);
	explain_all(info, placement);
	/* Interleaved pages that are base pages on purpose fall short of nothing. */
	if (placement->strict)
		explain_page_size(info,
				  placement_has_base_pages(placement) ?
					  0 :
					  could_be_huge(stretches, nr_stretches,
							placement->machine->transparent_size));
	free(tally.entries);
	return 0;
}
