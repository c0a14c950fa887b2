// SPDX-License-Identifier: MIT
#include <errno.h>
#include <unistd.h>

#include "numa/policy.h"

/* The kernel reads one bit fewer than it is told. */
#define MAXNODE (NODES_MAX + 1)

/* Newer than some libnuma headers: Linux 5.15 and 2.6.26. */
#define MODE_PREFERRED_MANY 5
#define FLAG_RELATIVE_NODES (1 << 14)

/* Newer than some kernel headers. New calls have one number on all architectures. */
#define CALL_SET_HOME_NODE 450

/* The flags of a mode lie above these bits. */
#define MODE_MASK 0xff

/* Sets the policy of a range, or the thread's if @addr is NULL. */
static int set_mode(void *addr, size_t size, int mode, const struct idset *nodes,
		    unsigned int flags)
{
	const unsigned long *mask =
		mode == MPOL_LOCAL || mode == MPOL_DEFAULT ? NULL : nodes->words;
	unsigned long maxnode = mask ? MAXNODE : 0;

	if (addr ? mbind(addr, size, mode, mask, maxnode, flags) :
		   set_mempolicy(mode, mask, maxnode))
		return -errno;
	return 0;
}

int policy_set(void *addr, size_t size, int mode, const struct idset *nodes, unsigned int flags)
{
	if (mode == MPOL_PREFERRED && idset_count(nodes) > 1) {
		int ret = set_mode(addr, size, MODE_PREFERRED_MANY, nodes, flags);

		/* An older kernel prefers the first of them. */
		if (ret != -EINVAL)
			return ret;
	}
	return set_mode(addr, size, mode, nodes, flags);
}

void policy_set_home(void *addr, size_t size, int id)
{
	syscall(CALL_SET_HOME_NODE, addr, size, (unsigned long)id, 0UL);
}

int policy_set_thread(int mode, const struct idset *nodes)
{
	return policy_set(NULL, 0, mode, nodes, 0);
}

/* Relative nodes are positions among the allowed ones, and wrap around. */
static void from_positions(const struct idset *allowed, struct idset *nodes)
{
	int count = idset_count(allowed), position = 0;
	struct idset positions = { 0 };

	idset_for_each(named, nodes)
		idset_add(&positions, count ? named % count : 0);
	*nodes = (struct idset){ 0 };
	idset_for_each(id, allowed) {
		if (idset_has(&positions, position++))
			idset_add(nodes, id);
	}
}

int policy_of_thread(const struct idset *allowed, struct idset *nodes)
{
	int mode = 0;

	*nodes = (struct idset){ 0 };
	if (get_mempolicy(&mode, nodes->words, MAXNODE, NULL, 0))
		return MPOL_DEFAULT;
	if (mode & FLAG_RELATIVE_NODES)
		from_positions(allowed, nodes);
	idset_and(nodes, allowed);
	return mode & MODE_MASK;
}

int policy_allowed(struct idset *nodes)
{
	*nodes = (struct idset){ 0 };
	return get_mempolicy(NULL, nodes->words, MAXNODE, NULL, MPOL_F_MEMS_ALLOWED) ? -errno : 0;
}

const char *policy_remedy(int err)
{
	switch (err) {
	case -EPERM:
	case -EACCES:
	case -ENOSYS:
		return "a seccomp filter forbids memory policies; give the container CAP_SYS_NICE";
	case -EINVAL:
		return "the cpuset excludes those nodes; add them to its cpuset.mems";
	default:
		return "the kernel is short of memory or of mappings; check vm.max_map_count";
	}
}
