// SPDX-License-Identifier: MIT
/* The memory limits of the process's cgroup and its ancestors, in version 1 or 2. */
#include <berth.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/sysfs.h"
#include "numa/numa.h"
#include "numa/room.h"

/*
 * The slack is left free in a cgroup, for the process to go on, and for the first page tables and
 * the threads of a call. Those grow with the request, and so it is a share of that, within bounds.
 */
#define SLACK_SHARE 32
#define SLACK_MIN (UNCLAIMED_MAX + 512 * KiB)
#define SLACK_MAX (4 * MiB)
/* Each CPU may keep changes of this many pages out of memory.stat: MEMCG_CHARGE_BATCH. */
#define BATCH_PAGES 64
/*
 * A cgroup's reclaim does not wait for a slow disk, but sends it more, until all of the cgroup's
 * pages are on their way to swap or the disk's queue is full. A deep queue holds about this much.
 */
#define SWAP_SLACK_MAX GiB

/* A resource of a cgroup. The lowest of its limits counts. */
struct counter_files {
	const char *usage;
	const char *limits[2];
	const char *inherited; /* The key in memory.stat of the ancestors' lowest limit. */
};

struct cgroup_version {
	const char *type, *usual_mount;
	struct counter_files ram, swap;
	bool swap_includes_ram;
	const char *active_cache, *inactive_cache, *swap_cache;
	const char *slab;	/* Version 1 does not tell it from the kernel's other memory. */
	const char *protection; /* Reclaim spares a cgroup that uses no more than this. */
};

static const struct cgroup_version cgroup_v1 = {
	.type = "cgroup",
	.usual_mount = "/sys/fs/cgroup/memory",
	.ram = { "memory.usage_in_bytes",
		 { "memory.limit_in_bytes" },
		 "hierarchical_memory_limit" },
	.swap = { "memory.memsw.usage_in_bytes",
		  { "memory.memsw.limit_in_bytes" },
		  "hierarchical_memsw_limit" },
	.swap_includes_ram = true,
	.active_cache = "total_active_file",
	.inactive_cache = "total_inactive_file",
	.swap_cache = "total_swapcached",
};

/* The kernel does not kill above memory.high, but it throttles the process almost to a halt. */
static const struct cgroup_version cgroup_v2 = {
	.type = "cgroup2",
	.usual_mount = "/sys/fs/cgroup",
	.ram = { "memory.current", { "memory.max", "memory.high" } },
	.swap = { "memory.swap.current", { "memory.swap.max", "memory.swap.high" } },
	.active_cache = "active_file",
	.inactive_cache = "inactive_file",
	.swap_cache = "swapcached",
	.slab = "slab_reclaimable",
	.protection = "memory.min",
};

/* Reads the files of one cgroup, and remembers whether a shortage hid any. */
struct cgroup_reader {
	const char *folder;
	char *stat; /* The text of memory.stat, or NULL. */
	int shortage;
};

static uint64_t read_number(struct cgroup_reader *reader, const char *name)
{
	uint64_t value = BERTH_UNKNOWN;
	int ret = only_shortage(sysfs_read_u64(&value, NULL, "%s/%s", reader->folder, name));

	if (ret)
		reader->shortage = ret;
	return value;
}

static void read_stat(struct cgroup_reader *reader)
{
	int ret = only_shortage(sysfs_read(&reader->stat, NULL, "%s/memory.stat", reader->folder));

	if (ret)
		reader->shortage = ret;
}

static uint64_t stat_field(const struct cgroup_reader *reader, const char *key, uint64_t otherwise)
{
	if (reader->stat && key)
		text_field(reader->stat, key, &otherwise);
	return otherwise;
}

static uint64_t lowest_limit(struct cgroup_reader *reader, const struct counter_files *files)
{
	uint64_t lowest = stat_field(reader, files->inherited, BERTH_UNKNOWN);

	for (size_t i = 0; i < ARRAY_SIZE(files->limits) && files->limits[i]; i++)
		lowest = min_size(lowest, read_number(reader, files->limits[i]));
	/* No limit is "max" in version 2, and nearly 2^63 in version 1. */
	return lowest > INT64_MAX / 2 ? BERTH_UNKNOWN : lowest;
}

static uint64_t counter_room(struct cgroup_reader *reader, const struct counter_files *files,
			     uint64_t reclaimable, uint64_t slack)
{
	uint64_t limit = lowest_limit(reader, files), usage;

	if (limit == BERTH_UNKNOWN)
		return BERTH_UNKNOWN;
	usage = read_number(reader, files->usage);
	return usage == BERTH_UNKNOWN ? usage : less_or_zero(limit + reclaimable, usage + slack);
}

/* At a cgroup's limit, unlike the machine's, a swappiness of 0 makes the kernel kill instead. */
static bool will_swap(struct cgroup_reader *reader)
{
	uint64_t swappiness = read_number(reader, "memory.swappiness");

	if (swappiness == BERTH_UNKNOWN)
		sysfs_read_u64(&swappiness, NULL, "/proc/sys/vm/swappiness");
	return swappiness;
}

/* Reads memory.stat, which the caller frees, and returns what reclaim could take. */
static uint64_t read_cache(struct cgroup_reader *reader, const struct cgroup_version *version)
{
	read_stat(reader);
	return stat_field(reader, version->active_cache, 0) +
	       stat_field(reader, version->inactive_cache, 0) +
	       slab_room(stat_field(reader, version->slab, 0));
}

/* A child of a limit. What is protected further down is part of its own protection. */
struct protected_child {
	uint64_t floor, usage, cache;
};

static int read_child(const char *parent, const char *name, struct protected_child *child)
{
	char folder[PATH_MAX];
	struct cgroup_reader reader = { .folder = folder };
	int ret;

	*child = (struct protected_child){ 0 };
	snprintf(folder, sizeof(folder), "%s/%s", parent, name);
	ret = sysfs_read_u64(&child->floor, NULL, "%s/%s", folder, cgroup_v2.protection);
	/* The one word that it may hold is "max". */
	if (ret == -EINVAL)
		child->floor = UINT64_MAX;
	if (!child->floor)
		return only_shortage(ret);
	child->usage = read_number(&reader, cgroup_v2.ram.usage);
	child->cache = read_cache(&reader, &cgroup_v2);
	free(reader.stat);
	return reader.shortage;
}

int cgroup_spare_protected(const struct room_limit *limit, uint64_t cache, uint64_t *room)
{
	struct protected_child child, own = { 0 };
	const struct dirent *entry;
	uint64_t kept = 0;
	int ret = 0;
	DIR *dir;

	if (!limit->folder || !cache || *room == BERTH_UNKNOWN)
		return 0;
	dir = opendir(limit->folder);
	if (!dir)
		return only_shortage(-errno);
	while (!ret && (entry = readdir(dir))) {
		if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") ||
		    !strcmp(entry->d_name, ".."))
			continue;
		ret = read_child(limit->folder, entry->d_name, &child);
		if (limit->branch && !strcmp(entry->d_name, limit->branch))
			own = child;
		else
			kept += less_or_zero(child.cache, less_or_zero(child.usage, child.floor));
	}
	closedir(dir);
	/* The process's own branch loses its protection if new pages can take it past its floor. */
	if (own.usage + less_or_zero(*room, kept + own.cache) <= own.floor)
		kept += own.cache;
	*room = less_or_zero(*room, min_size(kept, cache));
	return ret;
}

static uint64_t slack_for(uint64_t request, uint64_t cache)
{
	uint64_t maybe_gone = min_size(cache, (uint64_t)get_nprocs() * BATCH_PAGES * page_size());

	return min_size(max_size(request / SLACK_SHARE, SLACK_MIN) + maybe_gone, SLACK_MAX);
}

int cgroup_room(const struct room_limit *limit, uint64_t request, struct room *room)
{
	const struct cgroup_version *version = limit->version;
	struct cgroup_reader reader = { .folder = limit->folder };
	uint64_t cache = read_cache(&reader, version), slack = slack_for(request, cache);
	int ret;

	*room = (struct room){ counter_room(&reader, &version->ram, cache, slack), BERTH_UNKNOWN,
			       BERTH_UNKNOWN, stat_field(&reader, version->swap_cache, 0) };
	room->swap_slack = min_size(lowest_limit(&reader, &version->ram), SWAP_SLACK_MAX);
	ret = version->protection ? cgroup_spare_protected(limit, cache, &room->ram) : 0;
	if (version->swap_includes_ram)
		room->both = counter_room(&reader, &version->swap, cache, slack);
	else
		room->swap = counter_room(&reader, &version->swap, 0, 0);
	if (!will_swap(&reader))
		room->both = min_size(room->both, room->ram);
	free(reader.stat);
	return ret ?: reader.shortage;
}

/* A search for the cgroup at @group in the hierarchy, and for those above it. */
struct cgroup_search {
	struct room_limits *limits;
	const struct cgroup_version *version;
	const char *group;
	bool found; /* Some mount shows one of them, with or without a limit. */
};

/* Two mounts can show one cgroup, and a claim must not be recorded on it twice. */
static bool is_listed(const struct room_limits *limits, int fd)
{
	struct stat ours, theirs;

	if (fstat(fd, &ours))
		return false;
	for (size_t i = 0; i < limits->count; i++) {
		if (!fstat(limits->all[i].fd, &theirs) && ours.st_dev == theirs.st_dev &&
		    ours.st_ino == theirs.st_ino)
			return true;
	}
	return false;
}

static int name_limit(struct room_limit *limit, const char *folder, const char *branch)
{
	limit->folder = strdup(folder);
	limit->branch = branch ? strdup(branch) : NULL;
	return limit->folder && (limit->branch || !branch) ? 0 : -ENOMEM;
}

/* The @topmost cgroup of a mount also answers for the ancestors that the mount hides. */
static int add_if_limited(struct cgroup_search *search, const char *folder, const char *branch,
			  bool topmost)
{
	const struct cgroup_version *version = search->version;
	struct cgroup_reader reader = { .folder = folder };
	struct room_limits *limits = search->limits;
	struct room_limit limit = { .version = version };
	bool limited;

	limit.fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (limit.fd < 0)
		return only_shortage(-errno);
	search->found = true;
	if (topmost && version->ram.inherited)
		read_stat(&reader);
	limited = lowest_limit(&reader, &version->ram) != BERTH_UNKNOWN ||
		  lowest_limit(&reader, &version->swap) != BERTH_UNKNOWN;
	free(reader.stat);
	if (!limited || limits->count == LIMITS_MAX || is_listed(limits, limit.fd)) {
		close(limit.fd);
		return reader.shortage;
	}
	limits->all[limits->count] = limit;
	return name_limit(&limits->all[limits->count++], folder, branch) ?: reader.shortage;
}

/* Walks from @mount/@below up to @mount. */
static int add_lineage(struct cgroup_search *search, const char *mount, const char *below)
{
	struct room_limit *machine = &search->limits->all[0];
	char folder[PATH_MAX], *top;

	if (snprintf(folder, sizeof(folder), "%s%s", mount, strcmp(below, "/") ? below : "") >=
	    PATH_MAX)
		return 0;
	top = folder + strlen(mount);
	for (char *end = top + strlen(top); end; end = strrchr(top, '/')) {
		const char *branch = *end ? end + 1 : NULL;
		int ret;

		*end = '\0';
		ret = add_if_limited(search, folder, branch, end == top);
		/* The machine's own reclaim heeds the protection of the root's children. */
		if (!ret && end == top && search->version->protection && !machine->folder)
			ret = name_limit(machine, folder, branch);
		if (ret)
			return ret;
	}
	return 0;
}

static bool list_has_memory(char *list)
{
	for (const char *item; (item = strsep(&list, ","));) {
		if (!strcmp(item, "memory"))
			return true;
	}
	return false;
}

/* mountinfo writes a space in a path as \040. */
static void unescape(char *path)
{
	for (const char *from = path; (*path = *from++); path++) {
		if (*path == '\\' && strspn(from, "01234567") >= 3) {
			*path = (char)((from[0] - '0') << 6 | (from[1] - '0') << 3 |
				       (from[2] - '0'));
			from += 3;
		}
	}
}

/* A line of mountinfo is "ID PARENT DEVICE ROOT MOUNT OPTIONS... - TYPE SOURCE OPTIONS". */
static int search_mount(struct cgroup_search *search, char *line)
{
	char *tail = strstr(line, " - "), *root = NULL, *mount;
	const char *below;
	size_t length;

	if (!tail)
		return 0;
	tail += strlen(" - ");
	if (strcmp(strsep(&tail, " "), search->version->type))
		return 0;
	strsep(&tail, " ");
	if (search->version == &cgroup_v1 && !list_has_memory(tail))
		return 0;
	for (int field = 0; field < 4; field++)
		root = strsep(&line, " ");
	mount = strsep(&line, " ");
	if (!mount)
		return 0;
	unescape(root);
	unescape(mount);
	/* The mount shows only the part of the hierarchy that lies below its root. */
	length = strcmp(root, "/") ? strlen(root) : 0;
	if (strncmp(search->group, root, length))
		return 0;
	below = search->group + length;
	return !*below || *below == '/' ? add_lineage(search, mount, below) : 0;
}

static int search_mounts(struct cgroup_search *search)
{
	char *text, *rest, *line;
	int ret = only_shortage(sysfs_read(&text, NULL, "/proc/self/mountinfo"));

	for (rest = text; !ret && (line = strsep(&rest, "\n"));)
		ret = search_mount(search, line);
	free(text);
	if (ret || search->found)
		return ret;
	/* A container's mount may have a root that its cgroup namespace cannot name. */
	return add_lineage(search, search->version->usual_mount, search->group);
}

/* A line is "ID:CONTROLLERS:GROUP". Where version 1 has the controller, version 2 cannot. */
static void find_group(struct cgroup_search *search, char *text)
{
	for (char *line; search->version != &cgroup_v1 && (line = strsep(&text, "\n"));) {
		char *controllers;

		strsep(&line, ":");
		controllers = strsep(&line, ":");
		if (!line || *line != '/')
			continue;
		if (!*controllers)
			search->version = &cgroup_v2;
		else if (list_has_memory(controllers))
			search->version = &cgroup_v1;
		else
			continue;
		search->group = line;
	}
}

int cgroup_add_limits(struct room_limits *limits)
{
	struct cgroup_search search = { .limits = limits };
	char *text;
	int ret = only_shortage(sysfs_read(&text, NULL, "/proc/self/cgroup"));

	find_group(&search, text);
	if (search.group)
		ret = search_mounts(&search);
	free(text);
	return ret;
}
