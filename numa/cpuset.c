// SPDX-License-Identifier: MIT
/* Which nodes a cpuset, of cgroup v1 or v2, leaves to the process. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/sysfs.h"
#include "numa/machine.h"
#include "numa/policy.h"

static int read_status(const char *root, struct idset *allowed)
{
	static const char key[] = "\nMems_allowed_list:";
	char *text, *list;
	int ret = sysfs_read(&text, root, root ? "/proc/self/status" : "/proc/thread-self/status");

	if (!text)
		return ret;
	list = strstr(text, key);
	if (list) {
		list += strlen(key);
		list += strspn(list, " \t");
		list[strcspn(list, "\n")] = '\0';
	}
	ret = list && idset_parse_list(allowed, list) ? 0 : -ENOENT;
	free(text);
	return ret;
}

static int read_group(const char *root, const char *mount, const char *group, struct idset *allowed)
{
	/* Version 2, then version 1 with and without its prefix. */
	static const char *const names[] = { "cpuset.mems.effective", "cpuset.effective_mems",
					     "cpuset.mems", "effective_mems", "mems" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		char *text;
		bool found;

		if (sysfs_read(&text, root, "%s/%s/%s", mount, group, names[i]) == -ENOMEM)
			return -ENOMEM;
		found = text && idset_parse_list(allowed, text) && !idset_empty(allowed);
		free(text);
		if (found)
			return 0;
	}
	return -ENOENT;
}

/* Only the hierarchy that has the cpuset controller has its files, so each is tried. */
static int search_mounts(const char *root, char *mounts, const char *group, struct idset *allowed)
{
	int ret = -ENOENT;
	char *line;

	while (ret == -ENOENT && (line = strsep(&mounts, "\n"))) {
		const char *mount, *type;

		strsep(&line, " ");
		mount = strsep(&line, " ");
		type = strsep(&line, " ");
		if (type && (!strncmp(type, "cgroup", strlen("cgroup")) || !strcmp(type, "cpuset")))
			ret = read_group(root, mount, group, allowed);
	}
	return ret;
}

int cpuset_read(const char *root, struct idset *allowed)
{
	char *group = NULL, *mounts = NULL;
	int ret = read_status(root, allowed);

	if (!ret || ret == -ENOMEM)
		return ret;
	ret = sysfs_read(&group, root, "/proc/self/cpuset");
	if (group)
		ret = sysfs_read(&mounts, root, "/proc/mounts");
	if (mounts)
		ret = search_mounts(root, mounts, group, allowed);
	free(group);
	free(mounts);
	return ret && ret != -ENOMEM ? -ENOENT : ret;
}

void cpuset_allowed(const struct host_machine *machine, struct idset *allowed)
{
	if (!policy_allowed(allowed) || !cpuset_read(NULL, allowed)) {
		idset_and(allowed, &machine->with_memory);
		if (!idset_empty(allowed))
			return;
	}
	*allowed = idset_empty(&machine->with_memory) ? machine->ids : machine->with_memory;
}
