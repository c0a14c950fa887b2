// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <berth.h>

#include "selftests/hsa/client.h"
#include "selftests/hsa/tenant.h"

#define BERTH "../../berth"

/* Each test process has a group of its own. Call this before a fork, which changes the id. */
static const char *own_group(void)
{
	static char name[32];

	snprintf(name, sizeof(name), "hsa-test-%d", getpid());
	return name;
}

bool has_real_hip(void)
{
	char path[PATH_MAX];

	return find_hip(path);
}

void tenant_start(struct hip_tenant *tenant, const char *setting)
{
	const char *group = own_group();
	int input[2], output[2];

	signal(SIGPIPE, SIG_IGN);
	if (pipe2(input, O_CLOEXEC) || pipe2(output, O_CLOEXEC))
		abort();
	tenant->pid = fork();
	if (!tenant->pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(input[0], STDIN_FILENO);
		dup2(output[1], STDOUT_FILENO);
		execl(BERTH, "berth", "run", "--share", "--group", group, "--slice", "0.2", "--",
		      "env", setting ?: "LC_ALL=C", "./plain", NULL);
		_exit(127);
	}
	close(input[0]);
	close(output[1]);
	tenant->to = fdopen(input[1], "w");
	tenant->from = fdopen(output[0], "r");
}

long tenant_do(struct hip_tenant *tenant, const char *command, long number)
{
	char line[32];

	fprintf(tenant->to, "%s %ld\n", command, number);
	fflush(tenant->to);
	return fgets(line, sizeof(line), tenant->from) ? strtol(line, NULL, 10) : NO_ANSWER;
}

int tenant_put_to_sleep(const struct hip_tenant *tenant)
{
	const char *group = own_group();
	char pid[16];
	pid_t child;
	int status;

	snprintf(pid, sizeof(pid), "%d", tenant->pid);
	child = fork();
	if (!child) {
		dup2(STDERR_FILENO, STDOUT_FILENO);
		execl(BERTH, "berth", "sleep", "--group", group, pid, NULL);
		_exit(127);
	}
	return waitpid(child, &status, 0) != child || status;
}

/* Members that a signal has ended leave their group's files, which the next visitor removes. */
static void visit_group(void)
{
	struct berth_group_snapshot *snapshot;

	if (!berth_group_snapshot_open(own_group(), &snapshot))
		berth_group_snapshot_close(snapshot);
}

int tenant_end(struct hip_tenant *tenant)
{
	int status;

	if (!tenant->pid)
		return 0;
	fclose(tenant->to);
	waitpid(tenant->pid, &status, 0);
	fclose(tenant->from);
	tenant->pid = 0;
	visit_group();
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
