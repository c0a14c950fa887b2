// SPDX-License-Identifier: MIT
/* From what a caller asks for to NUMA ids that have memory and are allowed. */
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/sized.h"
#include "lib/base/sysfs.h"
#include "lib/driver/node.h"
#include "numa/host.h"
#include "numa/policy.h"

#define PLACE_FLAGS (BERTH_PLACE_POPULATE | BERTH_PLACE_LOCK)
#define WEIGHT_MAX 1000000

static int current_node(const struct host_machine *machine)
{
	unsigned int cpu, id;

	if (getcpu(&cpu, &id) || !idset_has(&machine->ids, id))
		return machine->nodes[0].id;
	return id;
}

/* The member of @among that is nearest @from, and is host memory if any is. */
static int nearest_host(const struct host_machine *machine, int from, const struct idset *among)
{
	struct idset hosts = *among;

	machine_leave_out_gpus(machine, &hosts);
	return machine_nearest(machine, from, &hosts);
}

static int local_node(const struct host_machine *machine)
{
	struct idset allowed, named;

	/* Under numactl or "berth run", the nodes that those named come first. */
	cpuset_allowed(machine, &allowed);
	policy_of_thread(&allowed, &named);
	return nearest_host(machine, current_node(machine),
			    idset_empty(&named) ? &allowed : &named);
}

int host_local_node(int *node)
{
	const struct host_machine *machine;
	int ret = machine_get(&machine);

	if (!ret)
		*node = BERTH_CPU(local_node(machine));
	return ret;
}

int host_home(const struct host_machine *machine, int node, int *id)
{
	const struct backend *backend;
	int ret = node_open(node, &backend);

	if (ret)
		return ret;
	*id = backend->near ? backend->near(node) : -1;
	if (!idset_has(&machine->ids, *id))
		*id = local_node(machine);
	return 0;
}

int host_near_node(int node, int *numa_node)
{
	const struct host_machine *machine;
	struct idset allowed;
	int id, ret = machine_get(&machine);

	if (!ret)
		ret = host_home(machine, node, &id);
	if (ret)
		return ret;
	cpuset_allowed(machine, &allowed);
	*numa_node = BERTH_CPU(nearest_host(machine, id, &allowed));
	return 0;
}

static int check_weights(const struct berth_placement *asked)
{
	if (asked->policy != BERTH_POLICY_INTERLEAVE || !asked->node_count)
		return fail(-EINVAL, "weights need BERTH_POLICY_INTERLEAVE and a node for each");
	for (size_t i = 0; i < asked->node_count; i++) {
		if (!asked->weights[i] || asked->weights[i] > WEIGHT_MAX)
			return fail(-EINVAL,
				    "%s has weight %u; give 1 to %d, or leave the node out",
				    node_text(asked->nodes[i]).s, asked->weights[i], WEIGHT_MAX);
	}
	return 0;
}

static int check_asked(const struct berth_placement *asked)
{
	if ((unsigned int)asked->policy > BERTH_POLICY_CAPACITY)
		return fail(-EINVAL, "%d is not a BERTH_POLICY_*", asked->policy);
	if ((unsigned int)asked->pages > BERTH_PAGES_1G)
		return fail(-EINVAL, "%d is not a BERTH_PAGES_*", asked->pages);
	if (asked->flags & ~PLACE_FLAGS)
		return fail(-EINVAL, "placement flags %#" PRIx64 " are not all BERTH_PLACE_*",
			    asked->flags);
	if (asked->node_count && !asked->nodes)
		return fail(-EINVAL, "the placement's array of %zu nodes is NULL",
			    asked->node_count);
	if (asked->node_count > NODES_MAX)
		return fail(-EINVAL, "a placement names %zu nodes; give at most %d",
			    asked->node_count, NODES_MAX);
	if (asked->node_count &&
	    (asked->policy == BERTH_POLICY_DEFAULT || asked->policy == BERTH_POLICY_LOCAL))
		return fail(-EINVAL,
			    "the default and local policies take no nodes; use BERTH_POLICY_BIND, "
			    "PREFERRED or INTERLEAVE");
	return asked->weights ? check_weights(asked) : 0;
}

int placement_fall_short(struct placement *placement, enum shortfall shortfall)
{
	__atomic_fetch_or(&placement->shortfalls, shortfall, __ATOMIC_RELAXED);
	return 0;
}

static void add_share(struct placement *placement, int id, unsigned int weight)
{
	size_t i = 0;

	while (i < placement->share_count && placement->shares[i].id != id)
		i++;
	if (i == placement->share_count)
		placement->shares[placement->share_count++] = (struct node_weight){ .id = id };
	placement->shares[i].weight += weight;
	idset_add(&placement->nodes, id);
}

/* Adds the memory that @node stands for, or else the nearest that can be had. */
static int add_node(struct placement *placement, int node, unsigned int weight,
		    const struct idset *allowed)
{
	const struct host_machine *machine = placement->machine;
	int home, id, ret = host_home(machine, node, &home);

	if (ret)
		return ret;
	/* A GPU's memory is used where its NUMA node is named, and never as a stand-in. */
	id = node_is_cpu(node) && idset_has(&machine->with_memory, home) ?
		     home :
		     nearest_host(machine, home, &machine->with_memory);
	idset_add(&placement->wanted, node_is_cpu(node) || id < 0 ? home : id);
	if (id != home && node_is_cpu(node)) {
		if (placement->strict)
			return fail(-ENODEV, "cpu%d has no memory; use cpu%d, the nearest that has",
				    home, id);
		placement_fall_short(placement, SHORT_NO_MEMORY);
	}
	if (!idset_has(allowed, id)) {
		if (placement->strict)
			return fail(-EPERM,
				    "the cpuset excludes the memory of cpu%d; use one of nodes %s, "
				    "or add it to cpuset.mems",
				    id, idset_text(allowed).s);
		placement_fall_short(placement, SHORT_CPUSET);
		id = nearest_host(machine, home, allowed);
	}
	add_share(placement, id, weight);
	return 0;
}

static int add_named(struct placement *placement, const struct berth_placement *asked,
		     const struct idset *allowed)
{
	int ret = 0;

	for (size_t i = 0; i < asked->node_count && !ret; i++)
		ret = add_node(placement, asked->nodes[i], asked->weights ? asked->weights[i] : 1,
			       allowed);
	/* Two GPUs on one node do not make it count twice, unless weights say so. */
	for (size_t i = 0; i < placement->share_count && !asked->weights; i++)
		placement->shares[i].weight = 1;
	return ret;
}

/* The candidate with the best figure, and of equals the nearest @home. -1 if none has one. */
static int best_node(const struct placement *placement, const struct idset *candidates, int home)
{
	struct idset best = { 0 };
	uint64_t most = 0;

	idset_for_each(id, candidates) {
		const struct host_node *node = machine_node(placement->machine, id);
		uint64_t figure = placement->policy == BERTH_POLICY_BANDWIDTH ? node->bandwidth :
										node->memory_bytes;

		if (figure == BERTH_UNKNOWN || figure < most)
			continue;
		if (figure > most)
			best = (struct idset){ 0 };
		most = figure;
		idset_add(&best, id);
	}
	return machine_nearest(placement->machine, home, &best);
}

/* Keeps the best of the nodes that were named, or else of @node's neighbours. */
static int choose_best(struct placement *placement, int node, const struct idset *allowed)
{
	struct idset candidates = placement->nodes;
	int home, best, ret = host_home(placement->machine, node, &home);

	if (ret)
		return ret;
	if (!placement->share_count) {
		machine_neighbours(placement->machine, home, &candidates);
		idset_and(&candidates, allowed);
	}
	if (idset_empty(&candidates))
		return add_node(placement, node, 1, allowed);
	best = best_node(placement, &candidates, home);
	if (best < 0) {
		if (placement->strict)
			return fail(-EOPNOTSUPP,
				    "the firmware has no HMAT figures by which to rank nodes %s; "
				    "name one with BERTH_POLICY_BIND",
				    idset_text(&candidates).s);
		placement_fall_short(placement, SHORT_NO_FIGURES);
		best = machine_nearest(placement->machine, home, &candidates);
	}
	if (!placement->share_count)
		idset_add(&placement->wanted, best);
	placement->share_count = 0;
	placement->nodes = (struct idset){ 0 };
	add_share(placement, best, 1);
	return 0;
}

static int choose_nodes(struct placement *placement, const struct berth_placement *asked, int node)
{
	struct idset allowed;
	int ret;

	cpuset_allowed(placement->machine, &allowed);
	ret = add_named(placement, asked, &allowed);
	if (ret)
		return ret;
	if (asked->policy == BERTH_POLICY_BANDWIDTH || asked->policy == BERTH_POLICY_CAPACITY)
		return choose_best(placement, node, &allowed);
	if (asked->node_count)
		return 0;
	if (asked->policy != BERTH_POLICY_INTERLEAVE && asked->policy != BERTH_POLICY_LOCAL)
		return add_node(placement, node, 1, &allowed);
	machine_leave_out_gpus(placement->machine, &allowed);
	placement->wanted = allowed;
	if (asked->policy == BERTH_POLICY_LOCAL)
		add_share(placement, local_node(placement->machine), 1);
	idset_for_each(id, &allowed) {
		if (!idset_has(&placement->nodes, id))
			add_share(placement, id, 1);
	}
	return 0;
}

/* Since Linux 6.9 the kernel has a system-wide weight for each node. */
static unsigned int kernel_weight(int id)
{
	uint64_t weight = 1;

	sysfs_read_u64(&weight, NULL, "/sys/kernel/mm/mempolicy/weighted_interleave/node%d", id);
	return max_size(1, min_size(weight, WEIGHT_MAX));
}

/*
 * Memory with no node and no policy goes where malloc()'s would. Pages that the
 * program faults in need no policy for that. Those that Berth faults in get the
 * placement that stands for the thread's policy, so that a full node is an error.
 */
static void follow_thread_policy(struct placement *placement)
{
	const struct host_machine *machine = placement->machine;
	struct idset allowed, named;
	int mode, first;
	bool weighted;

	cpuset_allowed(machine, &allowed);
	mode = policy_of_thread(&allowed, &named);
	first = nearest_host(machine, current_node(machine),
			     idset_empty(&named) ? &allowed : &named);
	placement->inherits = !placement_eager(placement);
	if (idset_empty(&named)) {
		add_share(placement, first, 1);
		placement->wanted = placement->inherits ? allowed : placement->nodes;
		return;
	}
	if (mode == MPOL_INTERLEAVE || mode == MODE_WEIGHTED_INTERLEAVE)
		placement->policy = BERTH_POLICY_INTERLEAVE;
	else
		placement->policy = mode == MPOL_BIND ? BERTH_POLICY_BIND : BERTH_POLICY_PREFERRED;
	placement->wanted = named;
	weighted = mode == MODE_WEIGHTED_INTERLEAVE && !placement->inherits;
	/* The first share is the pool's node. */
	add_share(placement, first, 0);
	idset_for_each(id, &named)
		add_share(placement, id, weighted ? kernel_weight(id) : 1);
}

static uint64_t gcd(uint64_t a, uint64_t b)
{
	return b ? gcd(b, a % b) : a;
}

/*
 * Each node owns as many slots of a period as its weight. Stepping through the
 * slots by a coprime stride visits each once a period, and a stride near the
 * golden section keeps short runs in proportion too.
 */
static void plan_stripes(struct placement *placement)
{
	uint64_t common = 0, total = 0, stride;

	for (size_t i = 0; i < placement->share_count; i++)
		common = gcd(placement->shares[i].weight, common);
	for (size_t i = 0; i < placement->share_count && common; i++) {
		placement->shares[i].weight /= common;
		total += placement->shares[i].weight;
	}
	for (stride = total * 618 / 1000; gcd(total, stride) > 1;)
		stride++;
	placement->weighted = total != placement->share_count;
	placement->total_weight = total;
	placement->stride = stride;
}

int placement_stripe(const struct placement *placement, uint64_t index)
{
	uint64_t slot =
		index % placement->total_weight * placement->stride % placement->total_weight;
	const struct node_weight *share = placement->shares;

	for (; slot >= share->weight; share++)
		slot -= share->weight;
	return share->id;
}

int placement_resolve(const struct berth_placement *theirs, int node, bool strict,
		      struct placement **result)
{
	const struct host_machine *machine;
	struct berth_placement asked;
	struct placement *placement;
	int ret = sized_copy_in(&asked, sizeof(asked), theirs, "placement");

	if (!ret)
		ret = check_asked(&asked);
	if (!ret)
		ret = machine_get(&machine);
	if (ret)
		return ret;
	placement = calloc(1, sizeof(*placement) + machine->count * sizeof(*placement->shares));
	if (!placement)
		return fail_no_metadata();
	placement->refs = 1;
	placement->machine = machine;
	placement->asked_policy = asked.policy;
	placement->policy = asked.policy;
	placement->pages = asked.pages;
	placement->flags = asked.flags;
	placement->strict = strict;
	if (!node && asked.policy == BERTH_POLICY_DEFAULT)
		follow_thread_policy(placement);
	else
		ret = choose_nodes(placement, &asked, node ? node : BERTH_CPU(local_node(machine)));
	if (ret) {
		free(placement);
		return ret;
	}
	plan_stripes(placement);
	*result = placement;
	return 0;
}

int placement_refused(struct placement *placement, const char *call, int err)
{
	/* A kernel without NUMA has only one place to put pages. */
	if (!err || (err == -ENOSYS && !placement->machine->numa))
		return 0;
	if (!placement->strict) {
		store_relaxed(&placement->refusal, err);
		return 0;
	}
	return fail(
		err == -ENOMEM ? -ENOMEM : -EPERM,
		"cannot place memory on nodes %s: %s: %s; %s, or do not ask for strict placement",
		idset_text(&placement->nodes).s, call, errno_text(err).s, policy_remedy(err));
}

/* A seccomp filter may allow policies to be read and not set, so this sets one on a spare page. */
static int try_policy(struct placement *placement)
{
	void *page;
	int ret = addresses_reserve(page_size(), page_size(), NULL, &page);

	if (ret)
		return ret;
	ret = policy_set(page, page_size(), placement_mode(placement), &placement->nodes, 0);
	addresses_free(page, page_size());
	return placement_refused(placement, "mbind", ret);
}

int placement_create(const struct berth_placement *asked, int node, uint64_t flags,
		     struct placement **result)
{
	struct placement *placement = NULL;
	int ret = placement_resolve(asked, node, flags & BERTH_POOL_STRICT, &placement);

	if (!placement)
		return ret;
	ret = placement->inherits ? 0 : try_policy(placement);
	if (ret)
		placement_put(placement);
	else
		*result = placement;
	return ret;
}

int placement_move(const struct placement *old, int node, uint64_t flags,
		   struct placement **placement)
{
	struct berth_placement asked = { .sz = sizeof(asked) };

	if (old) {
		asked.pages = old->pages;
		asked.flags = old->flags;
	}
	return placement_create(&asked, node, flags, placement);
}

struct placement *placement_get(struct placement *placement)
{
	if (placement)
		__atomic_fetch_add(&placement->refs, 1, __ATOMIC_RELAXED);
	return placement;
}

void placement_put(struct placement *placement)
{
	if (placement && !__atomic_sub_fetch(&placement->refs, 1, __ATOMIC_ACQ_REL))
		free(placement);
}

int placement_node(const struct placement *placement)
{
	return BERTH_CPU(placement->shares[0].id);
}

size_t placement_huge_size(const struct placement *placement)
{
	if (!placement)
		return 0;
	if (placement->pages == BERTH_PAGES_1G)
		return GiB;
	return placement->pages == BERTH_PAGES_2M ? 2 * MiB : 0;
}

size_t placement_transparent_size(const struct placement *placement)
{
	return placement->machine->transparent_size;
}

bool placement_is_plain(const struct placement *placement)
{
	return placement->share_count == 1 && placement->pages == BERTH_PAGES_TRANSPARENT;
}
