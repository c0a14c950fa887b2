/* SPDX-License-Identifier: MIT */
/*
 * The shim is what "berth run --share" preloads. It needs only libc, and loads the CUDA front when
 * the program first reaches for the driver, so that a process which never does pays nothing.
 *
 * The program never gets a function of the driver, but a thunk. Each thunk jumps to the front with
 * its own number, and leaves the arguments where they are, so no signature need be known.
 */
#ifndef PRELOAD_SHIM_SHIM_H
#define PRELOAD_SHIM_SHIM_H

#include <string.h>

#include "lib/base/compiler.h"

#define THUNKS 4096
#define THUNK_SIZE 16

/*
 * The parameters of every driver function at once. Integers, pointers and small structs arrive in
 * the first words, whether by register or on the stack; no function has more than 14. The words
 * beyond a function's own lie in its caller's frame, and are passed on unread. No function has more
 * than two floats, so the register of the eighth is free to carry the bits of the thunk's number.
 */
#define CALL_WORDS 22
#define CALL_FLOATS 7
/* clang-format off */
#define FOR_EACH_WORD(X) \
	X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), X(8), X(9), X(10), X(11), X(12), X(13), \
	X(14), X(15), X(16), X(17), X(18), X(19), X(20), X(21)
#define FOR_EACH_FLOAT(X) X(0), X(1), X(2), X(3), X(4), X(5), X(6)
/* clang-format on */
#define WORD_PARAMETER(n) uint64_t word##n
#define FLOAT_PARAMETER(n) double float##n
#define ANY_PARAMETERS FOR_EACH_WORD(WORD_PARAMETER), FOR_EACH_FLOAT(FLOAT_PARAMETER)

typedef unsigned int thunk_target(ANY_PARAMETERS, double number);

struct shim {
	void *(*real_dlsym)(void *handle, const char *name);
	char *thunks;
	const char *names; /* Those of the first thunks, with commas between. */
};

struct shim_front {
	thunk_target *dispatch;
	/* What the program gets in place of the function @real, whose symbol is @name. */
	void *(*wrap)(const char *name, void *real);
	/* The program may have loaded a library that imports from the driver. */
	void (*check_imports)(void);
};

/* The front's one export. Any number of threads may call it. */
__attribute__((visibility("default"))) const struct shim_front *
berth_share_cuda(const struct shim *shim);

/* The soname of the library that a function of this name would be in, or NULL for any other. */
static inline const char *library_of(const char *name)
{
	if (name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z')
		return "libcuda.so.1";
	if (!strncmp(name, "nvmlDeviceGetMemoryInfo", strlen("nvmlDeviceGetMemoryInfo")))
		return "libnvidia-ml.so.1";
	return NULL;
}

#endif
