// SPDX-License-Identifier: MIT
#include <errno.h>
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tools/doctor.h"

#define MM_SYSFS "/sys/kernel/mm/"
/* Less is no use for the pools that people lock. */
#define LOCK_TRIAL (64 * MiB)

static bool read_line(const char *path, char *line, int size)
{
	FILE *file = fopen(path, "re");
	bool done = file && fgets(line, size, file);

	if (file)
		fclose(file);
	return done;
}

static void check_pool(struct doctor *doctor)
{
	struct trial trial;
	const char *cause = try_pool(&(struct berth_pool_opts){ 0 }, NO_SLEEP, &trial);

	if (cause)
		finding(doctor, "host", VERDICT_PROBLEM,
			"raise this process's limits on memory and address space (ulimit -v)", "%s",
			cause);
	else
		finding(doctor, "host", VERDICT_OK, NULL, "allocated, written and read back");
}

static void check_nodes(struct doctor *doctor)
{
	const struct machine_view *machine = &doctor->machine;
	bool *usable = machine_new_marks(machine), *barred = machine_new_marks(machine);
	const char *note;
	char *list;

	for (size_t i = 0; i < machine->count && is_cpu(&machine->nodes[i]); i++) {
		bool allowed = machine->nodes[i].flags & BERTH_NODE_ALLOWED;

		usable[i] = machine->nodes[i].memory_bytes && allowed;
		barred[i] = machine->nodes[i].memory_bytes && !allowed;
	}
	list = machine_node_list(machine, usable);
	finding(doctor, "numa", VERDICT_OK, NULL, "memory on %s", list);
	free(list);
	list = machine_node_list(machine, barred);
	if (*list)
		finding(doctor, "numa", VERDICT_WARNING,
			"widen cpuset.mems: docker run --cpuset-mems, or the scheduler's binding",
			"the cpuset forbids the memory of %s", list);
	free(list);
	free(usable);
	free(barred);
	for (size_t i = 0; (note = berth_topology_note(machine->topology, i)); i++)
		finding(doctor, "topology", VERDICT_OK, NULL, "note: %s", note);
}

static void note_refusal(long ret, const char *call, struct label *refused, int *err)
{
	if (ret >= 0)
		return;
	*err = errno;
	*refused = format_label("%s%s%s", refused->s, *refused->s ? ", " : "", call);
}

/* Filters allow or refuse each call by itself. The command ends soon, so its policy may go. */
static void check_policy_calls(struct doctor *doctor)
{
	struct label refused = { "" };
	int err = 0, mode;

	note_refusal(syscall(SYS_get_mempolicy, &mode, NULL, 0UL, NULL, 0UL), "get_mempolicy",
		     &refused, &err);
	note_refusal(syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL), "set_mempolicy", &refused,
		     &err);
	note_refusal(syscall(SYS_mbind, NULL, 0UL, MPOL_DEFAULT, NULL, 0UL, 0U), "mbind", &refused,
		     &err);
	note_refusal(syscall(SYS_move_pages, 0, 0UL, NULL, NULL, NULL, 0), "move_pages", &refused,
		     &err);
	if (!err)
		finding(doctor, "policy-calls", VERDICT_OK, NULL,
			"get_mempolicy, set_mempolicy, mbind and move_pages are allowed");
	else if (err == ENOSYS && access("/sys/devices/system/node", F_OK))
		finding(doctor, "policy-calls", VERDICT_ABSENT, NULL,
			"this kernel has no NUMA, so all memory is cpu0");
	else
		finding(doctor, "policy-calls", VERDICT_WARNING,
			"allow them in the seccomp profile; for all but move_pages, docker run --cap-add SYS_NICE does",
			"%s: %s; placement is not enforced or cannot be checked", refused.s,
			strerror(err));
}

static void check_transparent_pages(struct doctor *doctor)
{
	char modes[128];

	if (!read_line(MM_SYSFS "transparent_hugepage/enabled", modes, sizeof(modes)))
		finding(doctor, "huge-pages", VERDICT_ABSENT, NULL,
			"this kernel shows no transparent huge pages");
	else if (strstr(modes, "[never]"))
		finding(doctor, "huge-pages", VERDICT_WARNING,
			"as root: echo madvise >" MM_SYSFS "transparent_hugepage/enabled",
			"transparent huge pages are off, so host memory faults in slowly");
	else
		finding(doctor, "huge-pages", VERDICT_OK, NULL, "transparent huge pages are on");
}

static unsigned long free_huge_pages(const char *path)
{
	char count[32];

	return read_line(path, count, sizeof(count)) ? strtoul(count, NULL, 10) : 0;
}

static void check_explicit_pages(struct doctor *doctor)
{
	unsigned long small = free_huge_pages(MM_SYSFS "hugepages/hugepages-2048kB/free_hugepages");
	unsigned long large =
		free_huge_pages(MM_SYSFS "hugepages/hugepages-1048576kB/free_hugepages");

	if (small || large)
		finding(doctor, "hugetlb", VERDICT_OK, NULL,
			"free pages: %lu of 2 MiB, %lu of 1 GiB", small, large);
	else
		finding(doctor, "hugetlb", VERDICT_ABSENT, NULL,
			"no explicit huge page is free; sysctl vm.nr_hugepages=N reserves some for pools that ask");
}

/* A capability lifts the limit, so reading it is not enough. This faults nothing in. */
static bool can_lock(size_t size)
{
	void *addr = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	bool locked;

	if (addr == MAP_FAILED)
		return false;
	locked = !mlock2(addr, size, MLOCK_ONFAULT);
	munmap(addr, size);
	return locked;
}

static void check_memlock(struct doctor *doctor)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_cur == RLIM_INFINITY ||
	    (limit.rlim_cur < LOCK_TRIAL && can_lock(LOCK_TRIAL)))
		finding(doctor, "memlock", VERDICT_OK, NULL, "no limit applies");
	else if (limit.rlim_cur >= LOCK_TRIAL)
		finding(doctor, "memlock", VERDICT_OK, NULL, "the limit is %s",
			human_size(limit.rlim_cur).s);
	else
		finding(doctor, "memlock", VERDICT_WARNING,
			"ulimit -l unlimited, LimitMEMLOCK=infinity, or docker run --ulimit memlock=-1",
			"the limit is %s: larger pools cannot be locked, and spills may use unregistered buffers",
			human_size(limit.rlim_cur).s);
}

void check_host(struct doctor *doctor)
{
	check_pool(doctor);
	check_nodes(doctor);
	check_policy_calls(doctor);
	check_transparent_pages(doctor);
	check_explicit_pages(doctor);
	check_memlock(doctor);
}
