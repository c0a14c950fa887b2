// SPDX-License-Identifier: MIT
/* Starts the command with a model in its environment, and waits for it. */
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "models/launcher/launcher.h"

static int find_module(const char *module, char *found)
{
	/* The build folder, then where "make install" puts it. */
	static const char *const places[] = { "modules", MODULES_FROM_BINDIR };
	char self[PATH_MAX], path[2 * PATH_MAX];
	const char *folder;

	if (!realpath("/proc/self/exe", self)) {
		model_say("cannot read /proc/self/exe: %s", strerror(errno));
		return -1;
	}
	folder = dirname(self);
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		snprintf(path, sizeof(path), "%s/%s/%s", folder, places[i], module);
		if (realpath(path, found))
			return 0;
	}
	model_say("%s is missing: install Berth again", path);
	return -1;
}

static int prepend(const char *variable, const char *item)
{
	const char *old = getenv(variable) ?: "";
	char *value;
	int err;

	if (asprintf(&value, "%s%s%s", item, *old ? ":" : "", old) < 0)
		return -1;
	err = setenv(variable, value, 1);
	free(value);
	return err;
}

/* The dynamic loader splits its lists at spaces and colons, so such a path needs an alias. */
static int load_module(const struct model_family *family, char *module)
{
	char *path = family->preload ? module : dirname(module), alias[PATH_MAX];

	if (strpbrk(path, " :;")) {
		snprintf(alias, sizeof(alias), "%s/module", model_folder());
		if (symlink(path, alias))
			return -1;
		path = alias;
	}
	if (!family->preload)
		return prepend("LD_LIBRARY_PATH", path);
	/* The address sanitizer would refuse to start behind a preloaded library. */
	return prepend("ASAN_OPTIONS", "verify_asan_link_order=0") ?: prepend("LD_PRELOAD", path);
}

int export_model(const struct model_family *family)
{
	char module[PATH_MAX], *options;
	int err;

	if (find_module(family->module, module))
		return -1;
	options = options_text();
	err = !options || setenv(family->variable, options, 1) || load_module(family, module);
	if (err)
		model_say("cannot set up the environment: %s", strerror(errno));
	free(options);
	return -err;
}

static void exec_command(char **command, const sigset_t *mask)
{
	int err;

	/* The model's memory is reached through the launcher, and ends with it. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, mask, NULL);
	execvp(command[0], command);
	err = errno;
	model_say("cannot run %s: %s", command[0], strerror(err));
	_exit(err == ENOENT ? 127 : 126);
}

int run_command(char **command)
{
	static const int passed_on[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };
	sigset_t awaited, old;
	siginfo_t info;
	int status = 0;
	pid_t child;

	sigemptyset(&awaited);
	for (size_t i = 0; i < ARRAY_SIZE(passed_on); i++)
		sigaddset(&awaited, passed_on[i]);
	sigaddset(&awaited, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &awaited, &old);
	child = fork();
	if (child < 0) {
		model_say("cannot start %s: %s", command[0], strerror(errno));
		return EXIT_FAILURE;
	}
	if (!child)
		exec_command(command, &old);
	while (!waitpid(child, &status, WNOHANG)) {
		int sig = sigwaitinfo(&awaited, &info);

		/* What the terminal sends has reached the command already. */
		if (sig > 0 && sig != SIGCHLD && info.si_code != SI_KERNEL)
			kill(child, sig);
	}
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	if (WTERMSIG(status) != SIGINT && WTERMSIG(status) != SIGPIPE)
		model_say("%s: %s", command[0], strsignal(WTERMSIG(status)));
	return 128 + WTERMSIG(status);
}
