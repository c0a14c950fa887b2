// SPDX-License-Identifier: MIT
/* The calling thread's own policy and CPUs, which its children and execve() keep. */
#include <inttypes.h>
#include <sched.h>

#include "lib/base/call.h"
#include "lib/base/sized.h"
#include "numa/host.h"
#include "numa/policy.h"

#define THREAD_FLAGS (BERTH_THREAD_STRICT | BERTH_THREAD_CPUS)

static int get_cpus(struct idset *cpus)
{
	return sched_getaffinity(0, sizeof(*cpus), (cpu_set_t *)cpus) ? -errno : 0;
}

static int set_cpus(const struct idset *cpus)
{
	return sched_setaffinity(0, sizeof(*cpus), (const cpu_set_t *)cpus) ? -errno : 0;
}

static void add_cpus_near(const struct host_machine *machine, int id, struct idset *cpus)
{
	int nearest = machine_nearest(machine, id, &machine->with_cpus);

	if (nearest >= 0)
		idset_or(cpus, &machine_node(machine, nearest)->cpus);
}

/* A node without memory keeps its CPUs, so these go by the nodes as they were named. */
static int find_cpus(const struct placement *placement, const struct berth_placement *asked,
		     struct idset *cpus)
{
	bool chosen =
		asked->policy == BERTH_POLICY_BANDWIDTH || asked->policy == BERTH_POLICY_CAPACITY;
	int id, ret = 0;

	if (chosen || asked->policy == BERTH_POLICY_LOCAL || !asked->node_count) {
		size_t count = asked->policy == BERTH_POLICY_LOCAL ? 1 : placement->share_count;

		for (size_t i = 0; i < count; i++)
			add_cpus_near(placement->machine, placement->shares[i].id, cpus);
		return 0;
	}
	for (size_t i = 0; i < asked->node_count && !ret; i++) {
		ret = host_home(placement->machine, asked->nodes[i], &id);
		if (!ret)
			add_cpus_near(placement->machine, id, cpus);
	}
	return ret;
}

static int place_cpus(const struct placement *placement, const struct berth_placement *asked,
		      const struct idset *before)
{
	struct idset cpus = { 0 }, common = *before;
	int ret = find_cpus(placement, asked, &cpus);

	if (ret)
		return ret;
	/* A launcher may have chosen cores among them already. */
	idset_and(&common, &cpus);
	ret = set_cpus(idset_empty(&common) ? &cpus : &common);
	if (!ret || !placement->strict)
		return 0;
	return fail(-EPERM, "cannot run on CPUs \"%s\": %s; add them to the cpuset's cpuset.cpus",
		    idset_text(&cpus).s, errno_text(ret).s);
}

static int place_memory(struct placement *placement)
{
	int mode = placement_mode(placement);

	/* The caller's own faults cannot be checked, so here the policy says what it does. */
	if (mode == MPOL_BIND || mode == MPOL_PREFERRED)
		mode = placement->policy == BERTH_POLICY_BIND ? MPOL_BIND : MPOL_PREFERRED;
	return placement_refused(placement, "set_mempolicy",
				 policy_set_thread(mode, &placement->nodes));
}

static int place(struct placement *placement, const struct berth_placement *asked, bool cpus_too)
{
	struct idset before = { 0 };
	int ret = 0;

	if (placement->weighted)
		return fail(-EOPNOTSUPP, "the kernel has no weights for one thread; use a pool");
	if (cpus_too) {
		get_cpus(&before);
		ret = place_cpus(placement, asked, &before);
	}
	if (ret)
		return ret;
	ret = place_memory(placement);
	if (ret && cpus_too)
		set_cpus(&before);
	return ret;
}

DEFINE_CALL(berth_thread_place, const struct berth_placement *, theirs, uint64_t, flags)
{
	struct placement *placement = NULL;
	struct berth_placement asked;
	int node, ret = sized_copy_in(&asked, sizeof(asked), theirs, "placement");

	if (ret)
		return ret;
	if (flags & ~THREAD_FLAGS)
		return fail(-EINVAL, "flags %#" PRIx64 " are not all BERTH_THREAD_*", flags);
	if (asked.pages || asked.flags)
		return fail(-EINVAL,
			    "a thread has no page size or BERTH_PLACE_* flags; use a pool");
	ret = host_local_node(&node);
	if (ret)
		return ret;
	ret = placement_resolve(theirs, node, flags & BERTH_THREAD_STRICT, &placement);
	if (placement)
		ret = place(placement, &asked, flags & BERTH_THREAD_CPUS);
	placement_put(placement);
	return ret;
}
