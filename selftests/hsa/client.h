/* SPDX-License-Identifier: MIT */
/* Calling HIP and ROCr, whose optional packages have no headers for C. */
#ifndef SELFTESTS_HSA_CLIENT_H
#define SELFTESTS_HSA_CLIENT_H

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/compiler.h"
#include "models/control.h"

/* On a model that of the optional clients, and else the machine's own. False if there is none. */
static inline bool find_hip(char path[PATH_MAX])
{
	if (model_kfd())
		snprintf(path, PATH_MAX, "%s/rocm/lib/libamdhip64.so.6",
			 getenv("BERTH_CLIENTS") ?: "");
	else
		snprintf(path, PATH_MAX, "%s/lib/libamdhip64.so",
			 getenv("ROCM_PATH") ?: "/opt/rocm");
	return !access(path, F_OK);
}

/* It is loaded as Python would load it, out of the global scope. */
static inline void *open_hip(void)
{
	char path[PATH_MAX];

	return find_hip(path) ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
}

/* Calls a function of HIP or ROCr by name. Each argument must have the width of its parameter. */
#define CALL(library, name, first, ...) \
	((int (*)(uintptr_t, ...))dlsym(library, #name))((uintptr_t)(first), ##__VA_ARGS__)

#endif
