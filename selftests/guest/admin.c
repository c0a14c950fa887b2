// SPDX-License-Identifier: MIT
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/swap.h>
#include <unistd.h>

#include "selftests/guest/admin.h"

#define CGROUP_DIR "/sys/fs/cgroup"
#define HUGE_DIR NODE_DIR "/node%d/hugepages/hugepages-2048kB"
#define REAL_NODE_DIR "/tmp/nodes"
#define NODE_COUNT_MAX 128
#define SECTOR_SIZE 512
#define SWAP_FILE "/var/swap"
#define ZRAM "/dev/zram0"

static char own_cgroup[64];

static int put(const char *dir, const char *name, const char *value)
{
	char path[256];
	FILE *file;

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	file = fopen(path, "w");
	if (!file)
		return -errno;
	fputs(value, file);
	return fclose(file) ? -errno : 0;
}

int cgroup_enter(const char *file, const char *value)
{
	int ret = put(CGROUP_DIR, "cgroup.subtree_control", "+cpuset +memory");

	snprintf(own_cgroup, sizeof(own_cgroup), CGROUP_DIR "/test-%d", getpid());
	mkdir(own_cgroup, 0755);
	if (!ret)
		ret = put(own_cgroup, file, value);
	return ret ? ret : put(own_cgroup, "cgroup.procs", "0");
}

int cgroup_set(const char *file, long value)
{
	char text[32];

	snprintf(text, sizeof(text), "%ld", value);
	return put(own_cgroup, file, text);
}

long cgroup_get(const char *file)
{
	return read_number("%s/%s", own_cgroup, file);
}

long cgroup_stat(const char *key)
{
	char path[96], line[96];
	long value = -1;
	FILE *file;

	snprintf(path, sizeof(path), "%s/memory.stat", own_cgroup);
	file = fopen(path, "r");
	while (file && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, key, strlen(key)) && line[strlen(key)] == ' ')
			value = strtol(line + strlen(key), NULL, 10);
	}
	if (file)
		fclose(file);
	return value;
}

int cgroup_enter_child(const char *name)
{
	char dir[128];

	snprintf(dir, sizeof(dir), "%s/%s", own_cgroup, name);
	mkdir(dir, 0755);
	return put(dir, "cgroup.procs", "0") ?:
					       put(own_cgroup, "cgroup.subtree_control", "+memory");
}

int shell(const char *fmt, ...)
{
	char line[512];
	va_list args;

	va_start(args, fmt);
	vsnprintf(line, sizeof(line), fmt, args);
	va_end(args);
	return system(line) ? -EIO : 0; /* NOLINT(cert-env33-c): the lines are the tests' own */
}

int swap_set(enum swap swap)
{
	swapoff(SWAP_FILE);
	swapoff(ZRAM);
	if (swap == SWAP_NONE)
		return 0;
	if (swap == SWAP_DISK)
		return shell(
			"f=" SWAP_FILE
			"; touch $f && fallocate -l 256M $f && mkswap $f >/dev/null && swapon $f");
	if (access(ZRAM, F_OK))
		return -ENODEV;
	/* It refuses a size once it has one. */
	put("/sys/block/zram0", "disksize", "256M");
	return shell("mkswap " ZRAM " >/dev/null && swapon " ZRAM);
}

int swap_empty(void)
{
	return swapoff(SWAP_FILE) || swapon(SWAP_FILE, 0) ? -errno : 0;
}

int cgroup_v1_enter(const char *controller, const char *file, const char *value)
{
	char root[64], dir[80];
	int ret = hide_folder(CGROUP_DIR);

	if (ret)
		return ret;
	snprintf(root, sizeof(root), CGROUP_DIR "/%s", controller);
	snprintf(dir, sizeof(dir), "%s/test-%d", root, getpid());
	if (mkdir(root, 0755))
		return -errno;
	if (mount("none", root, "cgroup", 0, controller))
		return errno == EINVAL ? -ENODEV : -errno;
	/* A new cpuset would otherwise have no CPUs. */
	ret = put(root, "cgroup.clone_children", "1");
	if (!ret && mkdir(dir, 0755))
		ret = -errno;
	if (!ret)
		ret = put(dir, file, value);
	return ret ? ret : put(dir, "cgroup.procs", "0");
}

int huge_pages_set(int id, int count)
{
	char dir[128], value[16];

	snprintf(dir, sizeof(dir), HUGE_DIR, id);
	snprintf(value, sizeof(value), "%d", count);
	return put(dir, "nr_hugepages", value);
}

long huge_pages_free(int id)
{
	return read_number(HUGE_DIR "/free_hugepages", id);
}

int numa_balancing_set(bool on)
{
	return put("/proc/sys/kernel", "numa_balancing", on ? "1" : "0");
}

int run_on_cpu(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return sched_setaffinity(0, sizeof(set), &set) ? -errno : 0;
}

int hide_folder(const char *path)
{
	return unshare(CLONE_NEWNS) || mount("none", path, "tmpfs", 0, NULL) ? -errno : 0;
}

int hide_node(int id)
{
	char from[64], to[64];

	if (unshare(CLONE_NEWNS) || (mkdir(REAL_NODE_DIR, 0755) && errno != EEXIST) ||
	    mount(NODE_DIR, REAL_NODE_DIR, NULL, MS_BIND, NULL) ||
	    mount("none", NODE_DIR, "tmpfs", 0, NULL))
		return -errno;
	for (int other = 0; other < NODE_COUNT_MAX; other++) {
		snprintf(from, sizeof(from), REAL_NODE_DIR "/node%d", other);
		snprintf(to, sizeof(to), NODE_DIR "/node%d", other);
		if (other == id || access(from, F_OK))
			continue;
		if (mkdir(to, 0755) || mount(from, to, NULL, MS_BIND, NULL))
			return -errno;
	}
	return 0;
}

long anonymous_bytes(int id)
{
	char path[64], line[128], *field;
	long kib = -1;
	FILE *file;

	/* Each CPU keeps part of the count to itself until then. */
	put("/proc/sys/vm", "stat_refresh", "1");
	snprintf(path, sizeof(path), NODE_DIR "/node%d/meminfo", id);
	file = fopen(path, "r");
	while (file && fgets(line, sizeof(line), file)) {
		field = strstr(line, "AnonPages:");
		if (field)
			kib = strtol(field + strlen("AnonPages:"), NULL, 10);
	}
	if (file)
		fclose(file);
	return kib * (long)KiB;
}

struct traffic disk_traffic(void)
{
	FILE *file = fopen("/sys/block/nvme0n1/stat", "r");
	char line[512] = "", *rest = line;
	uint64_t fields[7];

	if (!file || !fgets(line, sizeof(line), file))
		abort();
	fclose(file);
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		fields[i] = strtoull(rest, &rest, 10);
	return (struct traffic){ .read = fields[2] * SECTOR_SIZE,
				 .written = fields[6] * SECTOR_SIZE };
}
