// SPDX-License-Identifier: MIT
/* Loading the front, and deciding which answers of dlsym() to replace. */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "preload/shim/names.h"
#include "preload/shim/shim.h"

#define FRONT_FILE "libberth-share-cuda.so"

#define WORD_ARGUMENT(n) word##n
#define FLOAT_ARGUMENT(n) float##n

/* What dlsym() does: it jumps to @real if that is set, and else returns @symbol. */
struct verdict {
	void *symbol;
	void *real;
};

/* thunks.c has or uses these. */
extern char shim_thunks[] __attribute__((visibility("hidden")));
extern thunk_target *shim_target;
struct verdict shim_dlsym(void *handle, const char *name, const void *caller);

static struct shim shim = { .thunks = shim_thunks, .names = EXPORTED_NAMES };
static const struct shim_front *front;

static __attribute__((noreturn)) void die(const char *cause)
{
	dprintf(STDERR_FILENO, "berth: cannot share the GPU: %s\n", cause);
	_exit(EXIT_FAILURE);
}

/* The versions are those of glibc 2.34 and later, and of x86-64 and AArch64 before it. */
static void *find_real_dlsym(void)
{
	void *real = load_relaxed(&shim.real_dlsym);

	if (likely(real))
		return real;
	real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
	real = real ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
	real = real ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
	if (!real)
		die("the C library has no dlsym()");
	store_relaxed(&shim.real_dlsym, real);
	return real;
}

/* The caller may hold the loader's lock, so this takes none: threads that race each load it. */
static const struct shim_front *load_front(void)
{
	const struct shim_front *loaded = load_acquire(&front);
	__typeof__(berth_share_cuda) *start = NULL;
	char path[PATH_MAX + sizeof(FRONT_FILE)];
	Dl_info self;
	void *library;

	if (loaded)
		return loaded;
	find_real_dlsym();
	if (!dladdr(shim_thunks, &self) || !realpath(self.dli_fname, path))
		die("the preloaded library cannot find its own folder");
	strcpy(strrchr(path, '/') + 1, FRONT_FILE);
	library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (library)
		start = shim.real_dlsym(library, "berth_share_cuda");
	if (!start)
		die(dlerror());
	loaded = start(&shim);
	store_release(&front, loaded);
	store_release(&shim_target, loaded->dispatch);
	return loaded;
}

static unsigned int first_call(ANY_PARAMETERS, double number)
{
	return load_front()->dispatch(FOR_EACH_WORD(WORD_ARGUMENT), FOR_EACH_FLOAT(FLOAT_ARGUMENT),
				      number);
}

thunk_target *shim_target = first_call;

/* Berth's copies serve a wake, and would wait for it for ever if they came to the gate. */
static bool is_berth(const void *caller)
{
	Dl_info info;

	return dladdr(caller, &info) && strstr(basename(info.dli_fname), "libberth.so");
}

/* The function of the real library, if that is loaded. The loader knows it by any of its names. */
static void *find_in_library(const char *name)
{
	void *library = dlopen(library_of(name), RTLD_LAZY | RTLD_NOLOAD), *real;

	if (!library)
		return NULL;
	real = shim.real_dlsym(library, name);
	dlclose(library);
	return real;
}

static bool is_thunk(const void *symbol)
{
	return (uintptr_t)symbol - (uintptr_t)shim_thunks < THUNKS * THUNK_SIZE;
}

/* Only an answer that is the driver's own function is replaced, whatever the handle or the name. */
struct verdict shim_dlsym(void *handle, const char *name, const void *caller)
{
	const struct shim_front *loaded = load_acquire(&front);
	struct verdict pass = { .real = find_real_dlsym() };
	void *real, *found;

	if (loaded)
		loaded->check_imports();
	if (handle == RTLD_NEXT || !library_of(name) || is_berth(caller))
		return pass;
	real = find_in_library(name);
	found = shim.real_dlsym(handle, name);
	/* A program that probes for the driver must not take the shim's export for it. */
	if (is_thunk(found) && !real)
		return (struct verdict){ shim.real_dlsym(RTLD_NEXT, name) };
	/* For RTLD_DEFAULT the caller may see a driver that the shim does not. */
	if (!real || (found != real && (found || handle != RTLD_DEFAULT)))
		return pass;
	found = load_front()->wrap(name, real);
	dlerror();
	return (struct verdict){ found };
}
