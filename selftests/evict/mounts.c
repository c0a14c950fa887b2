// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "selftests/evict/mounts.h"

int write_file(const char *path, const char *fmt, ...)
{
	FILE *file = fopen(path, "w");
	va_list args;

	if (!file)
		return -errno;
	va_start(args, fmt);
	vfprintf(file, fmt, args);
	va_end(args);
	return fclose(file) ? -errno : 0;
}

static int enter_namespace(void)
{
	unsigned int uid = geteuid(), gid = getegid();

	if (!unshare(CLONE_NEWNS))
		return 0;
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) || write_file("/proc/self/setgroups", "deny") ||
	    write_file("/proc/self/uid_map", "%u %u 1", uid, uid) ||
	    write_file("/proc/self/gid_map", "%u %u 1", gid, gid))
		return -errno;
	return 0;
}

int mounts_unshare(void)
{
	return enter_namespace() || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) ? -errno :
											  0;
}

int mount_privately(const char *source, const char *dir, const char *type, const char *options)
{
	if (mounts_unshare() || mount(source, dir, type, type ? 0 : MS_BIND, options))
		return -errno;
	return 0;
}
