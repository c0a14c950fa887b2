/* SPDX-License-Identifier: MIT */
/*
 * A FUSE file system that misbehaves on request, so that faults reach Berth
 * through the kernel as a disk's would. It has no O_TMPFILE and no fallocate().
 */
#ifndef SELFTESTS_EVICT_BADDISK_H
#define SELFTESTS_EVICT_BADDISK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Shared with the server. The faults are for requests that reach past @from in a file. */
struct bad_disk {
	_Atomic uint64_t from;
	atomic_int error;	 /* a positive errno */
	atomic_bool direct_only; /* ... which only direct I/O gets */
	atomic_size_t most;	 /* bytes that one write takes; 0: all */
	atomic_bool flip;	 /* reads have one bit wrong */
	atomic_bool stall;	 /* requests wait until this is cleared */

	atomic_int faults; /* made so far */
	atomic_int files;  /* that have a name or are open */
	pid_t server;
};

/* Mounts one at @dir, as mount_privately() does. 0 or an errno. */
int bad_disk_mount(const char *dir, struct bad_disk **disk);
void bad_disk_unmount(const char *dir, struct bad_disk *disk);

/* Each waits up to ten seconds, and tells whether it came about. */
bool bad_disk_faulted(struct bad_disk *disk);
bool bad_disk_emptied(struct bad_disk *disk);

#endif
