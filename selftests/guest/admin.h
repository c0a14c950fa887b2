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
