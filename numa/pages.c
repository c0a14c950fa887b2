// SPDX-License-Identifier: MIT
/*
 * Putting pages where a placement says.
 *
 * A fault under MPOL_BIND on a full node calls the OOM killer, so ordinary
 * pages are only ever faulted in under MPOL_PREFERRED. A strict placement does
 * that at once, then has the kernel check the pages and move the strays, which
 * reclaims but never kills. Explicit huge pages are faulted in at once too, so
 * that a missing one is an error here and not a SIGBUS later.
 */
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "numa/host.h"
#include "numa/policy.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* One transparent huge page, where base pages have 4 KiB. */
#define STRIPE_SIZE (2 * MiB)
/* Each stripe is a mapping of its own while it is checked, so only so many are at a time. */
#define STRIPES_APART_MAX 16

int placement_mode(const struct placement *placement)
{
	if (placement->inherits)
		return MPOL_DEFAULT;
	if (placement->policy == BERTH_POLICY_LOCAL)
		return MPOL_LOCAL;
	if (placement->policy == BERTH_POLICY_INTERLEAVE)
		return MPOL_INTERLEAVE;
	return placement->strict ? MPOL_BIND : MPOL_PREFERRED;
}

static bool is_checked(const struct placement *placement)
{
	return placement->strict && placement->policy != BERTH_POLICY_LOCAL;
}

bool placement_eager(const struct placement *placement)
{
	return placement->flags & (BERTH_PLACE_POPULATE | BERTH_PLACE_LOCK) ||
	       placement_huge_size(placement) || placement->weighted || is_checked(placement);
}

/* A huge page lies on one node, so one that is larger than a stripe would spoil the pattern. */
bool placement_has_base_pages(const struct placement *placement)
{
	return placement->pages == BERTH_PAGES_BASE ||
	       (placement_mode(placement) == MPOL_INTERLEAVE &&
		placement->machine->transparent_size > STRIPE_SIZE);
}

static int set_policy(struct placement *placement, const struct pages *pages, int mode,
		      const struct idset *nodes)
{
	return placement_refused(placement, "mbind",
				 policy_set(pages->addr, pages->size, mode, nodes, 0));
}

static int set_own_policy(struct placement *placement, const struct pages *pages)
{
	return set_policy(placement, pages, placement_mode(placement), &placement->nodes);
}

/* For kernels before 5.14. Adding 0 keeps the contents, and a futex does it without a signal. */
static int touch(const struct pages *pages)
{
	size_t step = pages->huge_size ? pages->huge_size : page_size();
	int nobody = 0;

	for (char *at = pages->addr; at < pages->addr + pages->size; at += step) {
		if (syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, NULL, at,
			    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_LT, 0)) < 0)
			return -errno;
	}
	return 0;
}

static int fault_in(const struct pages *pages)
{
	int ret = 0;

	if (TEMP_FAILURE_RETRY(madvise(pages->addr, pages->size, MADV_POPULATE_WRITE)))
		ret = errno == EINVAL ? touch(pages) : -errno;
	if (!ret)
		return 0;
	return fail(-ENOMEM, "cannot fault in %s of host memory: %s; free some",
		    size_text(pages->size).s, errno_text(ret).s);
}

/* Steps @stripe, at first zeroed, through @pages. Returns its NUMA id, or -1 at the end. */
static int next_stripe(const struct placement *placement, const struct pages *pages,
		       struct pages *stripe)
{
	size_t step = max_size(STRIPE_SIZE, pages->huge_size);
	char *start = stripe->addr ? stripe->addr + stripe->size : pages->addr;
	size_t left = pages->addr + pages->size - start;

	*stripe = (struct pages){ start, min_size(left, step - (uintptr_t)start % step),
				  pages->huge_size };
	return left ? placement_stripe(placement, (uintptr_t)start / step) : -1;
}

/* Explicit huge pages may be bound, since a missing one gives an error and no OOM kill. */
static int aim(struct placement *placement, const struct pages *pages, const struct idset *nodes)
{
	return set_policy(placement, pages, pages->huge_size ? MPOL_BIND : MPOL_PREFERRED, nodes);
}

/*
 * The policy goes on the whole range, once for each node. Stripes that were
 * split off before their first fault would never merge into one mapping again.
 */
static int fill_stripes_of(struct placement *placement, const struct pages *pages, int id)
{
	struct pages stripe = { 0 };
	struct idset node = { 0 };
	bool aimed = false;
	int owner, ret = 0;

	idset_add(&node, id);
	while (!ret && (owner = next_stripe(placement, pages, &stripe)) >= 0) {
		if (owner != id)
			continue;
		if (!aimed)
			ret = aim(placement, pages, &node);
		aimed = true;
		if (!ret)
			ret = fault_in(&stripe);
	}
	return ret;
}

/* The kernel's own weights are system-wide and root's to set, so they are of no use to a pool. */
static bool is_striped(const struct placement *placement, const struct pages *pages)
{
	return placement->policy == BERTH_POLICY_INTERLEAVE &&
	       (placement->weighted || placement->strict || pages->huge_size);
}

static int fill(struct placement *placement, const struct pages *pages)
{
	int mode = placement_mode(placement), ret = 0;

	if (is_striped(placement, pages)) {
		for (size_t i = 0; i < placement->share_count && !ret; i++)
			ret = fill_stripes_of(placement, pages, placement->shares[i].id);
		return ret;
	}
	if (mode == MPOL_BIND || mode == MPOL_PREFERRED)
		ret = aim(placement, pages, &placement->nodes);
	else
		ret = set_own_policy(placement, pages);
	return ret ? ret : fault_in(pages);
}

/* -EIO if some of the pages that exist cannot be brought to @nodes. */
static int gather_on(struct placement *placement, const struct pages *pages,
		     const struct idset *nodes, bool *moved)
{
	/* Asking to move stalls every CPU even if nothing has to, so look first. */
	int ret = policy_set(pages->addr, pages->size, MPOL_BIND, nodes, MPOL_MF_STRICT);

	if (ret == -EIO) {
		*moved = true;
		/* Not all kernels own up to pages that they skip, so look again. */
		policy_set(pages->addr, pages->size, MPOL_BIND, nodes, MPOL_MF_MOVE);
		ret = policy_set(pages->addr, pages->size, MPOL_BIND, nodes, MPOL_MF_STRICT);
	}
	if (ret != -EIO)
		return placement_refused(placement, "mbind", ret);
	return fail(-EIO,
		    "nodes %s have no room for %s more; free memory there, or use other nodes",
		    idset_text(nodes).s, size_text(pages->size).s);
}

static int gather_stripes(struct placement *placement, const struct pages *pages, bool *moved)
{
	struct pages stripe = { 0 }, checked = { pages->addr };
	int id, ret = 0;

	for (size_t count = 1; !ret && (id = next_stripe(placement, pages, &stripe)) >= 0;
	     count++) {
		struct idset node = { 0 };

		idset_add(&node, id);
		ret = gather_on(placement, &stripe, &node, moved);
		checked.size += stripe.size;
		/* With one policy again, the stripes merge into one mapping. */
		if (!ret && !(count % STRIPES_APART_MAX)) {
			ret = set_own_policy(placement, &checked);
			checked = (struct pages){ checked.addr + checked.size };
		}
	}
	return ret;
}

static int gather(struct placement *placement, const struct pages *pages, bool *moved)
{
	if (placement->policy == BERTH_POLICY_LOCAL)
		return 0;
	if (placement->policy == BERTH_POLICY_INTERLEAVE)
		return gather_stripes(placement, pages, moved);
	return gather_on(placement, pages, &placement->nodes, moved);
}

/*
 * A transparent huge page that does not fit its new node whole is split, and
 * since Linux 6.12 the parts that hold only zeros are dropped. That would pass
 * for success, and the full node would be met at the first write. So they are
 * faulted in again, now as base pages, which no move drops.
 */
static int bring_home(struct placement *placement, const struct pages *pages)
{
	bool moved = false;
	int refilled, ret = gather(placement, pages, &moved);

	if (!moved || !placement_eager(placement) || (ret && placement->strict))
		return ret;
	refilled = fill(placement, pages);
	if (refilled)
		return refilled;
	return ret ? ret : gather(placement, pages, &moved);
}

int pages_populate(const struct placement *placement, const struct pages *pages)
{
	struct room_claim claim;
	int ret = pages_claim(placement, pages, &claim);

	if (ret)
		return ret;
	ret = fault_in(pages);
	host_room_release(&claim);
	return ret;
}

static int fill_if_room(struct placement *placement, const struct pages *pages)
{
	struct room_claim claim;
	int ret = pages_claim(placement, pages, &claim);

	if (ret)
		return ret;
	ret = fill(placement, pages);
	host_room_release(&claim);
	return ret;
}

static int fill_and_check(struct placement *placement, const struct pages *pages)
{
	int ret = fill_if_room(placement, pages);

	/* Even at best effort, a bind would rather reclaim its nodes' caches than stray. */
	if (!ret && (placement->strict || placement->policy == BERTH_POLICY_BIND))
		ret = bring_home(placement, pages);
	if (ret == -EIO)
		ret = placement->strict ? -ENOMEM : 0;
	return ret ? ret : set_own_policy(placement, pages);
}

void pages_advise(const struct placement *placement, const struct pages *pages)
{
	/* This fails only where there are no transparent huge pages to choose. */
	if (!pages->huge_size)
		madvise(pages->addr, pages->size,
			placement_has_base_pages(placement) ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
}

size_t placement_period(const struct placement *placement)
{
	size_t page;

	if (!placement)
		return 0;
	page = placement_huge_size(placement);
	if (!page && !placement_has_base_pages(placement))
		page = placement->machine->transparent_size;
	if (placement->policy == BERTH_POLICY_INTERLEAVE)
		return placement->total_weight * max_size(STRIPE_SIZE, page);
	return page > CHUNK_STEP && !placement_huge_size(placement) ? page : 0;
}

int pages_lock(const struct pages *pages)
{
	/* Explicit huge pages are never swapped. */
	if (pages->huge_size || !mlock2(pages->addr, pages->size, MLOCK_ONFAULT))
		return 0;
	return fail(-ENOMEM,
		    "cannot lock %s more: %s; raise \"ulimit -l\", or drop BERTH_PLACE_LOCK",
		    size_text(pages->size).s, errno_text(errno).s);
}

int pages_place(struct placement *placement, const struct pages *pages, bool lock)
{
	/* The faults that pages_open() held back are made up for once the policy is set. */
	bool owed = pages->locked && new_mappings_are_populated();
	int ret;

	/* A mapping can merge with its neighbours only if it matches them before its first fault. */
	pages_advise(placement, pages);
	if (placement->inherits)
		return owed ? pages_populate(placement, pages) : 0;
	ret = set_own_policy(placement, pages);
	if (!ret && lock)
		ret = pages_lock(pages);
	if (!ret && (owed || placement_eager(placement)))
		ret = fill_and_check(placement, pages);
	return ret;
}

int pages_move(struct placement *placement, const struct pages *pages)
{
	int ret = placement_eager(placement) ? fill_if_room(placement, pages) : 0;

	if (!ret)
		ret = bring_home(placement, pages);
	if (ret == -EIO) {
		uint64_t room = nodes_room(placement->machine, &placement->nodes);

		if (!pages->huge_size && room != BERTH_UNKNOWN && room / 2 > pages->size)
			return fail(-EXDEV,
				    "some of %s cannot move: a driver has pinned it, or another "
				    "process maps it too",
				    size_text(pages->size).s);
		ret = placement->strict ? -ENOMEM : 0;
	}
	if (!ret)
		ret = set_own_policy(placement, pages);
	return ret;
}

int pages_no_huge(struct placement *placement, size_t size, int err)
{
	size_t huge_size = placement_huge_size(placement);

	if (!placement->strict)
		return placement_fall_short(placement, SHORT_HUGE_PAGES);
	if (err == -EPERM)
		return err;
	if (err == -EINVAL)
		return fail(
			-EOPNOTSUPP,
			"this kernel cannot make %s of %s huge pages; use BERTH_PAGES_TRANSPARENT",
			size_text(size).s, size_text(huge_size).s);
	return fail(-ENOMEM,
		    "nodes %s lack free %s huge pages for %s; raise " NODE_DIR
		    "/node%d/hugepages/hugepages-%zukB/nr_hugepages",
		    idset_text(&placement->nodes).s, size_text(huge_size).s, size_text(size).s,
		    placement->shares[0].id, huge_size / KiB);
}

int pages_open(struct pages *pages)
{
	/* Under mlockall() the kernel would fault it all in now, before its policy and its claim. */
	pages->locked = !pages->huge_size && reservation_is_locked(pages->addr);
	if (pages->locked && mlock2(pages->addr, pages->size, MLOCK_ONFAULT))
		return -errno;
	return mprotect(pages->addr, pages->size, PROT_READ | PROT_WRITE) ? -errno : 0;
}

int pages_map_over(struct pages *pages, int flags, off_t offset)
{
	return addresses_map(pages->addr, pages->size, flags, pages->file ?: -1, offset) ?:
		       pages_open(pages);
}

static int map_huge(struct placement *placement, struct pages *pages)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB |
		    ilog2(pages->huge_size) << MAP_HUGE_SHIFT;
	void *trial;
	int ret;

	if (((uintptr_t)pages->addr | pages->size) % pages->huge_size)
		return -EINVAL;
	/* A MAP_FIXED that fails may leave a hole in the reservation, so try elsewhere first. */
	trial = mmap(NULL, pages->size, PROT_NONE, flags, -1, 0);
	if (trial == MAP_FAILED)
		return errno == EINVAL ? -EINVAL : -ENOMEM;
	munmap(trial, pages->size);
	ret = pages_map_over(pages, flags, 0) ? -ENOMEM : pages_place(placement, pages, false);
	if (ret)
		addresses_reset(pages->addr, pages->size);
	return ret;
}

int pages_map(struct placement *placement, struct pages *pages)
{
	int ret;

	pages->untouched = true;
	pages->huge_size = placement_huge_size(placement);
	if (pages->huge_size) {
		ret = map_huge(placement, pages);
		if (!ret)
			return 0;
		ret = pages_no_huge(placement, pages->size, ret) ?:
			      addresses_check(pages->addr, pages->size);
		if (ret)
			return ret;
		pages->huge_size = 0;
	}
	/* A reservation is anonymous memory already. */
	ret = pages_open(pages);
	if (ret)
		ret = fail(-ENOMEM,
			   "cannot map %s of host memory: %s; check \"ulimit -d\", "
			   "vm.overcommit_memory and vm.max_map_count",
			   size_text(pages->size).s, errno_text(ret).s);
	else
		ret = pages_place(placement, pages, placement->flags & BERTH_PLACE_LOCK);
	if (ret)
		addresses_reset(pages->addr, pages->size);
	return ret;
}

/*
 * The kernel lets pages overflow into a GPU's free memory before it reclaims the host's caches.
 * Binding them to all the other nodes is no stricter than a machine without that GPU.
 */
static void keep_off_gpus(const struct placement *placement, const struct pages *pages)
{
	const struct host_machine *machine = placement->machine;
	struct idset on_gpus = placement->nodes, hosts;

	idset_and(&on_gpus, &machine->of_gpus);
	if (idset_empty(&machine->of_gpus) || !idset_empty(&on_gpus) ||
	    placement_mode(placement) != MPOL_PREFERRED)
		return;
	cpuset_allowed(machine, &hosts);
	machine_leave_out_gpus(machine, &hosts);
	if (!policy_set(pages->addr, pages->size, MPOL_BIND, &hosts, 0))
		policy_set_home(pages->addr, pages->size, placement->shares[0].id);
}

int host_pages_map(struct placement *placement, void *addr, size_t size)
{
	struct pages pages = { addr, size };
	int ret = pages_map(placement, &pages);

	if (!ret)
		keep_off_gpus(placement, &pages);
	return ret;
}
