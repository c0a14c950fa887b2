// SPDX-License-Identifier: MIT
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/group/spawn.h"

static void must(bool ok, const char *action)
{
	if (ok)
		return;
	fprintf(stderr, "# cannot %s: %s; %s\n", action, strerror(errno), berth_last_error());
	abort();
}

void test_folder_make(struct test_folder *folder)
{
	strcpy(folder->path, "/var/tmp/berth-test-XXXXXX");
	must(mkdtemp(folder->path), "make a folder");
	setenv("BERTH_RUNTIME_DIR", folder->path, 1);
	setenv("BERTH_SPILL_DIR", folder->path, 1);
	setenv("BERTH_GROUP", GROUP, 1);
}

int test_folder_remove(const struct test_folder *folder, int node, enum berth_memory memory)
{
	int ret = berth_group_set_limit(GROUP, node, memory, 0);

	if (ret)
		return ret;
	return rmdir(folder->path) ? -errno : 0;
}

pid_t spawn_helper(const char *name, int fd, const char *argument)
{
	char self[PATH_MAX], path[PATH_MAX + 64];
	const char *argv[] = { path, argument, NULL };
	posix_spawn_file_actions_t actions;
	pid_t pid;

	must(realpath("/proc/self/exe", self), "find this program");
	*strrchr(self, '/') = 0;
	snprintf(path, sizeof(path), "%s/../group/%s", self, name);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO);
	errno = posix_spawn(&pid, path, &actions, NULL, (char **)argv, environ);
	must(!errno, "start a helper");
	posix_spawn_file_actions_destroy(&actions);
	return pid;
}

int await_exit(pid_t pid)
{
	int status;

	must(waitpid(pid, &status, 0) == pid, "wait for a child");
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

bool stop_process(pid_t pid)
{
	siginfo_t info;

	must(!kill(pid, SIGSTOP) && !waitid(P_PID, pid, &info, WSTOPPED | WEXITED | WNOWAIT),
	     "stop a child");
	return info.si_code == CLD_STOPPED;
}

struct census take_census(void)
{
	BERTH_OPTS(berth_group_member_info, member);
	BERTH_OPTS(berth_group_device_info, device);
	BERTH_OPTS(berth_group_pool_info, pool);
	struct berth_group_snapshot *snapshot;
	struct census census = { 0 };

	must(!berth_group_snapshot_open(GROUP, &snapshot), "take a snapshot");
	for (; !berth_group_snapshot_member(snapshot, census.members, &member); census.members++)
		census.silent += !!(member.flags & BERTH_MEMBER_SILENT);
	for (; !berth_group_snapshot_device(snapshot, census.devices, &device); census.devices++) {
		census.held_bytes += device.held_bytes;
		census.gpu_bytes += device.memory == BERTH_MEMORY_DEVICE ? device.held_bytes : 0;
	}
	while (!berth_group_snapshot_pool(snapshot, census.pools, &pool))
		census.pools++;
	berth_group_snapshot_close(snapshot);
	return census;
}
