/* SPDX-License-Identifier: MIT */
/* Starting, stopping and looking into the processes of a test's group. These abort on failure. */
#ifndef SELFTESTS_GROUP_SPAWN_H
#define SELFTESTS_GROUP_SPAWN_H

#include <sys/types.h>

#include "selftests/lib/test.h"

#define GROUP "team"

/* A new folder for the groups and the spill files of this process and its children. */
struct test_folder {
	char path[64];
};

/* It also sets BERTH_GROUP, so from then on a process joins when it makes a pool. */
void test_folder_make(struct test_folder *folder);
/* Removes the limit, and then the folder. -ENOTEMPTY: something was left in it. */
int test_folder_remove(const struct test_folder *folder, int node, enum berth_memory memory);

/*
 * Runs a helper of selftests/group, with @fd as its standard input. It is a new program, since a
 * forked child cannot use its parent's GPU driver. @argument may be NULL.
 */
pid_t spawn_helper(const char *name, int fd, const char *argument);
/* The exit status, or minus the fatal signal. */
int await_exit(pid_t pid);
/* Returns once all its threads have stopped. False if it has ended instead. */
bool stop_process(pid_t pid);

/* Runs @function in a process of its own, which may join. Its assertions count for the test. */
#define IN_CHILD(function, ...)                           \
	do {                                              \
		pid_t child = fork();                     \
                                                          \
		if (!child) {                             \
			function(_metadata, __VA_ARGS__); \
			_exit(0);                         \
		}                                         \
		ASSERT_EQ(0, await_exit(child));          \
	} while (0)

/* What a snapshot of the group amounts to. */
struct census {
	int members, silent, pools, devices;
	uint64_t held_bytes;
	uint64_t gpu_bytes; /* The part of that which is device memory. */
};

struct census take_census(void);

#endif
