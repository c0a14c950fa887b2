// SPDX-License-Identifier: MIT
/*
 * The part of the ROCm front that is preloaded. It needs only libc, and does two things that a tool
 * cannot: it sees that ROCr has loaded the front, and it keeps the front's handler for segmentation
 * faults ahead of whichever the program installs.
 */
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/compiler.h"
#include "preload/hsa/rocr.h"
#include "preload/hsa/shim/shim.h"

#define EXPORT __attribute__((visibility("default")))
#define FRONT_FILE "libberth-share-hsa.so"

static __attribute__((noreturn)) void die(const char *cause)
{
	dprintf(STDERR_FILENO, "berth: cannot share the GPU: %s\n", cause);
	_exit(EXIT_FAILURE);
}

static int match_rocr(struct dl_phdr_info *object, size_t size __maybe_unused, void *path)
{
	if (!strstr(basename(object->dlpi_name), "libhsa-runtime64"))
		return 0;
	snprintf(path, PATH_MAX, "%s", object->dlpi_name);
	return 1;
}

/* RTLD_NEXT would miss a ROCr that came with a Python module. */
static void *find_in_rocr(const char *name)
{
	char path[PATH_MAX];
	void *library = NULL;

	if (dl_iterate_phdr(match_rocr, path))
		library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	return library ? dlsym(library, name) : NULL;
}

static void *load_front(void)
{
	char path[PATH_MAX + sizeof(FRONT_FILE)];
	void *front;
	Dl_info self;

	if (!dladdr(load_front, &self) || !realpath(self.dli_fname, path))
		die("the preloaded library cannot find its own folder");
	memcpy(strrchr(path, '/') + 1, FRONT_FILE, sizeof(FRONT_FILE));
	front = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!front)
		die(dlerror());
	return front;
}

EXPORT enum rocr_status hsa_init(void);

/* ROCr finds a front that is loaded already, even if a profiler has overwritten HSA_TOOLS_LIB. */
enum rocr_status hsa_init(void)
{
	enum rocr_status (*real)(void) = find_in_rocr("hsa_init");
	bool (*is_loaded)(void);
	enum rocr_status status;

	if (!real)
		return ROCR_NOT_INITIALIZED;
	is_loaded = dlsym(load_front(), "berth_share_hsa_is_loaded");
	status = real();
	if (status == ROCR_SUCCESS && !is_loaded())
		die("ROCr has not loaded " FRONT_FILE "; it needs ROCm 6.3 or later, and under a "
		    "profiler HSA_TOOLS_ROCPROFILER_V1_TOOLS=1");
	return status;
}

static bool (*mend_fault)(void *addr);
/* What the program believes to be installed, once @mend_fault is set. */
static struct sigaction program_action;

static int real_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	static int (*next)(int, const struct sigaction *, struct sigaction *);

	if (!load_relaxed(&next))
		store_relaxed(&next, dlsym(RTLD_NEXT, "sigaction"));
	return load_relaxed(&next)(number, action, old);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	struct sigaction action = program_action;
	bool was_sent = info->si_code <= 0;
	int saved = errno;
	bool mended = !was_sent && mend_fault(info->si_addr);

	errno = saved;
	if (mended || (was_sent && action.sa_handler == SIG_IGN))
		return;
	/* The access faults again, and the process ends where it would have. */
	if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
		real_sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL);
		if (was_sent)
			raise(number);
		return;
	}
	if (action.sa_flags & SA_RESETHAND)
		program_action = (struct sigaction){ .sa_handler = SIG_DFL };
	if (action.sa_flags & SA_SIGINFO)
		action.sa_sigaction(number, info, context);
	else
		action.sa_handler(number);
}

/* The kernel gives the handler the stack and the mask that the program asked for. */
static int install_before(const struct sigaction *action)
{
	struct sigaction ours = *action;

	ours.sa_sigaction = on_fault;
	ours.sa_flags = (ours.sa_flags | SA_SIGINFO) & ~SA_RESETHAND;
	program_action = *action;
	return real_sigaction(SIGSEGV, &ours, NULL);
}

void berth_share_catch_faults(bool (*mend)(void *addr))
{
	struct sigaction current;

	real_sigaction(SIGSEGV, NULL, &current);
	program_action = current;
	store_release(&mend_fault, mend);
	install_before(&current);
}

EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
	struct sigaction before = program_action;

	if (number != SIGSEGV || !load_acquire(&mend_fault))
		return real_sigaction(number, action, old);
	if (action && install_before(action))
		return -1;
	if (old)
		*old = before;
	return 0;
}

/* The C library's own signal() does not go through the sigaction() above. */
EXPORT sighandler_t signal(int number, sighandler_t handler)
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART }, old;
	static sighandler_t (*next)(int, sighandler_t);

	if (number == SIGSEGV && load_acquire(&mend_fault))
		return sigaction(number, &action, &old) ? SIG_ERR : old.sa_handler;
	if (!load_relaxed(&next))
		store_relaxed(&next, dlsym(RTLD_NEXT, "signal"));
	return load_relaxed(&next)(number, handler);
}
