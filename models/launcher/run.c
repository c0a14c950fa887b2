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

static int no_environment(void)
{
	model_say("cannot set up the environment: %s", strerror(errno));
	return -1;
}

static int prepend(const char *variable, const char *item)
{
	const char *old = getenv(variable) ?: "";
	char *value;
	int err;

	if (asprintf(&value, "%s%s%s", item, *old ? ":" : "", old) < 0)
		return no_environment();
	err = setenv(variable, value, 1) ? no_environment() : 0;
	free(value);
	return err;
}

/* A tree may be built without the CUDA model. */
#pragma weak cuda_family

/* Without @preload, the module's folder joins the places where libraries are looked for. */
static int load_module(const char *module, bool preload)
{
	char found[PATH_MAX], alias[PATH_MAX], *path;

	if (find_module(module, found))
		return -1;
	path = preload ? found : dirname(found);
	/* The dynamic loader splits its lists at spaces and colons, so such a path needs an alias. */
	if (strpbrk(path, " :;")) {
		snprintf(alias, sizeof(alias), "%s/%s", model_folder(), basename(path));
		if (symlink(path, alias))
			return no_environment();
		path = alias;
	}
	if (!preload)
		return prepend("LD_LIBRARY_PATH", path);
	/* The address sanitizer would refuse to start behind a preloaded library. */
	return prepend("ASAN_OPTIONS", "verify_asan_link_order=0") ?: prepend("LD_PRELOAD", path);
}

int export_model(const struct model_family *family)
{
	char *options = options_text();
	int err = !options || setenv(family->variable, options, 1) ? no_environment() : 0;

	free(options);
	if (err || load_module(family->module, family->preload))
		return -1;
	/* A framework finds NVIDIA's runtime by its run path, which only a preload comes before. */
	return family == &cuda_family ? load_module("cuda/libcudart.so.12", true) : 0;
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
