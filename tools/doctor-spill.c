// SPDX-License-Identifier: MIT
#include <errno.h>
#include <linux/io_uring.h>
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

static void check_folder(struct doctor *doctor)
{
	const char *dir = doctor->spill_dir, *cause;
	struct statfs info;
	struct trial trial;

	if (statfs(dir, &info)) {
		finding(doctor, "spill", VERDICT_PROBLEM, CHOOSE_ANOTHER, "%s: %s", dir,
			strerror(errno));
		return;
	}
	cause = try_pool(&(struct berth_pool_opts){ .spill_dir = dir }, BERTH_TIER_DISK, &trial);
	if (cause)
		finding(doctor, "spill", VERDICT_PROBLEM, CHOOSE_ANOTHER, "%s", cause);
	else if (trial.io & BERTH_IO_IN_RAM)
		finding(doctor, "spill", VERDICT_WARNING, CHOOSE_ANOTHER,
			"%s is held in RAM, so a spill there frees no RAM", dir);
	else if (!(trial.io & BERTH_IO_DIRECT))
		finding(doctor, "spill", VERDICT_WARNING, CHOOSE_ANOTHER,
			"%s refuses O_DIRECT, so spills pass through the page cache", dir);
	else
		finding(doctor, "spill", VERDICT_OK, NULL,
			"%s: spilled and restored by %s; %s free", dir,
			trial.io & BERTH_IO_URING ? "io_uring" : "plain I/O",
			human_size((uint64_t)info.f_bavail * info.f_frsize).s);
}

void check_spill(struct doctor *doctor)
{
	check_io_uring(doctor);
	check_folder(doctor);
}
