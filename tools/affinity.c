// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <numa.h>
#include <sched.h>
#include <string.h>

#include "tools/affinity.h"

/* The most that any kernel can be built for. */
#define CPUS_MAX 8192

struct cpu_mask {
	cpu_set_t sets[CPUS_MAX / CPU_SETSIZE];
};

static struct cpu_mask launchers;

static bool has_cpu(const struct cpu_mask *mask, unsigned int cpu)
{
	return CPU_ISSET_S(cpu, sizeof(*mask), mask->sets);
}

static void add_cpus(struct cpu_mask *mask, const struct bitmask *cpus)
{
	for (unsigned int cpu = 0; cpu < CPUS_MAX; cpu++) {
		if (numa_bitmask_isbitset(cpus, cpu))
			CPU_SET_S(cpu, sizeof(*mask), mask->sets);
	}
}

static struct cpu_mask both(const struct cpu_mask *a, const struct cpu_mask *b)
{
	struct cpu_mask common;

	CPU_AND_S(sizeof(common), common.sets, a->sets, b->sets);
	return common;
}

static int cpu_count(struct cpu_mask mask)
{
	return CPU_COUNT_S(sizeof(mask), mask.sets);
}

/* "0-3,8". A long list is cut short. */
static struct label cpu_label(const struct cpu_mask *mask)
{
	struct label list = { "" };

	for (unsigned int cpu = 0; cpu < CPUS_MAX; cpu++) {
		if (!has_cpu(mask, cpu))
			continue;
		if (!cpu || !has_cpu(mask, cpu - 1))
			list = format_label("%s%s%u", list.s, *list.s ? "," : "", cpu);
		else if (!has_cpu(mask, cpu + 1))
			list = format_label("%s-%u", list.s, cpu);
	}
	return list;
}

static struct cpu_mask current_cpus(void)
{
	struct cpu_mask mask = { 0 };

	sched_getaffinity(0, sizeof(mask), mask.sets);
	return mask;
}

static int run_on(const struct cpu_mask *mask)
{
	if (!sched_setaffinity(0, sizeof(*mask), mask->sets))
		return 0;
	return job_error("cannot run on CPUs %s: %s; they must be online, and in the cpuset",
			 cpu_label(mask).s, strerror(errno));
}

void affinity_remember(void)
{
	launchers = current_cpus();
}

static int add_node(struct cpu_mask *mask, int node)
{
	struct bitmask *cpus;

	if (BERTH_NODE_KIND(node) != BERTH_KIND_CPU && berth_node_near(node, &node))
		return library_error();
	cpus = must_have(numa_allocate_cpumask());
	if (!numa_node_to_cpus(BERTH_NODE_INDEX(node), cpus))
		add_cpus(mask, cpus);
	numa_free_cpumask(cpus);
	return 0;
}

int affinity_set_nodes(const int *nodes, size_t count)
{
	struct cpu_mask wanted = { 0 }, common;

	if (!nodes)
		return run_on(&launchers);
	for (size_t i = 0; i < count; i++) {
		if (add_node(&wanted, nodes[i]))
			return EXIT_FAILURE;
	}
	if (!cpu_count(wanted))
		return job_error("--cpunodebind: those nodes have no CPUs; see \"berth topo\"");
	common = both(&wanted, &launchers);
	return run_on(cpu_count(common) ? &common : &wanted);
}

int affinity_set_list(const char *list)
{
	/* "all", "!1" and "+0" are relative to the launcher's CPUs, and plain numbers are not. */
	struct bitmask *cpus = isdigit((unsigned char)*list) ? numa_parse_cpustring_all(list) :
							       numa_parse_cpustring(list);
	struct cpu_mask wanted = { 0 };

	if (cpus) {
		add_cpus(&wanted, cpus);
		numa_free_cpumask(cpus);
	}
	if (!cpu_count(wanted))
		return usage_error(
			"--physcpubind \"%s\" names no CPU of this machine; write a list like 0-3,8",
			excerpt(list).s);
	return run_on(&wanted);
}

int affinity_check(bool strict)
{
	struct cpu_mask now = current_cpus();

	if (cpu_count(both(&now, &launchers)) == cpu_count(now))
		return 0;
	report("%sthe launcher gave this task CPUs %s, and it %s them for CPUs %s, which other tasks may have; change the launcher's binding",
	       strict ? "" : "warning: ", cpu_label(&launchers).s,
	       strict ? "would have to leave" : "leaves", cpu_label(&now).s);
	return strict ? EXIT_FAILURE : 0;
}
