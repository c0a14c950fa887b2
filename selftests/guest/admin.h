/* SPDX-License-Identifier: MIT */
/* What an administrator does to a machine, and reads from it. Only for the guests. */
#ifndef SELFTESTS_GUEST_ADMIN_H
#define SELFTESTS_GUEST_ADMIN_H

#include "selftests/numa/kernel.h"

#define NODE_DIR "/sys/devices/system/node"

/* Moves this process to a new cgroup, in which @file is set to @value. */
int cgroup_enter(const char *file, const char *value);
/* The same in cgroup v1, before any use of v2's controllers. -ENODEV: the kernel lacks it. */
int cgroup_v1_enter(const char *controller, const char *file, const char *value);

/* These reach the files of the cgroup that this process, or the parent that forked it, entered. */
int cgroup_set(const char *file, long value);
long cgroup_get(const char *file);
long cgroup_stat(const char *key);
/* Moves this process to the child @name of that cgroup, and makes the child if need be. */
int cgroup_enter_child(const char *name);

enum swap {
	SWAP_NONE,
	SWAP_DISK,
	SWAP_ZRAM,
};

/* Gives the machine 256 MiB of that swap alone. -ENODEV: the kernel has no such module. */
int swap_set(enum swap swap);
/* Brings all pages back from SWAP_DISK, and so leaves none in the swap cache. */
int swap_empty(void);
/* Runs a line of the shell, and returns -EIO if that fails. */
__printf(1, 2) int shell(const char *fmt, ...);

int huge_pages_set(int id, int count);
long huge_pages_free(int id);

/* The guests boot with it off: on Linux 6.1 it hides pages from move_pages(). */
int numa_balancing_set(bool on);

int run_on_cpu(int cpu);

/* Hides a folder of sysfs from this process. */
int hide_folder(const char *path);
int hide_node(int id);

/* Of all processes together. */
long anonymous_bytes(int id);

/* Bytes since boot, as the NVMe disk's driver counts them. */
struct traffic {
	uint64_t read, written;
};

struct traffic disk_traffic(void);

#endif
