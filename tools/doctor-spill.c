// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "tools/doctor.h"

#define CHOOSE_ANOTHER "set BERTH_SPILL_DIR to a writable folder on a local disk"

static void check_io_uring(struct doctor *doctor)
{
	struct io_uring_params params = { 0 };
	int fd = (int)syscall(SYS_io_uring_setup, 1U, &params);

	if (fd < 0) {
		finding(doctor, "io_uring", VERDICT_WARNING,
			"allow the io_uring calls in the seccomp profile, and set sysctl kernel.io_uring_disabled=0",
			"%s; spills use plain I/O instead", strerror(errno));
		return;
	}
	close(fd);
	finding(doctor, "io_uring", VERDICT_OK, NULL, "a ring can be set up");
}

/* Where unnamed files are refused too, there is no telling without leaving one behind. */
static bool refuses_direct_io(const char *dir)
{
	int fd = open(dir, O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);

	if (fd >= 0)
		close(fd);
	return fd < 0 && errno == EINVAL;
}

static void check_folder(struct doctor *doctor)
{
	const char *dir = doctor->spill_dir, *cause;
	struct statfs info;
	uint64_t caps;

	if (statfs(dir, &info)) {
		finding(doctor, "spill", VERDICT_PROBLEM, CHOOSE_ANOTHER, "%s: %s", dir,
			strerror(errno));
		return;
	}
	cause = try_pool(&(struct berth_pool_opts){ .spill_dir = dir }, true, &caps);
	if (cause)
		finding(doctor, "spill", VERDICT_PROBLEM, CHOOSE_ANOTHER, "%s", cause);
	else if (info.f_type == TMPFS_MAGIC || info.f_type == RAMFS_MAGIC)
		finding(doctor, "spill", VERDICT_WARNING, CHOOSE_ANOTHER,
			"%s is on %s, so a spill there frees no RAM", dir,
			info.f_type == TMPFS_MAGIC ? "tmpfs" : "ramfs");
	else if (refuses_direct_io(dir))
		finding(doctor, "spill", VERDICT_WARNING, CHOOSE_ANOTHER,
			"%s refuses O_DIRECT, so spills pass through the page cache", dir);
	else
		finding(doctor, "spill", VERDICT_OK, NULL, "%s: spilled and restored; %s free", dir,
			human_size((uint64_t)info.f_bavail * info.f_frsize).s);
}

void check_spill(struct doctor *doctor)
{
	check_io_uring(doctor);
	check_folder(doctor);
}
