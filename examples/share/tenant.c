// SPDX-License-Identifier: MIT
/*
 * A CUDA program that knows nothing of Berth. It fills 60% of the GPU, as a model's weights would,
 * and then checks those bytes for each line of its input.
 *
 *	tenant NAME
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEP (1 << 20)

static const char *name;
static void *driver;

static void check(int result, const char *call)
{
	if (!result)
		return;
	fprintf(stderr, "%s: %s: %s\n", name, call, result == 2 ? "out of memory" : "failed");
	exit(1);
}

/* Finding the driver at run time spares this example the toolkit. Every argument fits a size_t. */
static void call(const char *symbol, size_t a, size_t b, size_t c)
{
	int (*function)(size_t, size_t, size_t) = dlsym(driver, symbol);

	check(function ? function(a, b, c) : -1, symbol);
}

/* Each step of each program has bytes of its own. */
static void make_weights(char *bytes, size_t offset)
{
	memset(bytes, *name, STEP);
	snprintf(bytes, STEP, "%s at %zu", name, offset);
}

int main(int argc, char **argv)
{
	static char expected[STEP], found[STEP], line[100];
	size_t context = 0, weights = 0, total = 0, size;

	name = argc > 1 ? argv[1] : "tenant";
	driver = dlopen("libcuda.so.1", RTLD_NOW);
	check(!driver, "loading libcuda.so.1");
	call("cuInit", 0, 0, 0);
	call("cuDevicePrimaryCtxRetain", (size_t)&context, 0, 0);
	call("cuCtxSetCurrent", context, 0, 0);
	call("cuDeviceTotalMem_v2", (size_t)&total, 0, 0);
	size = total / STEP * 6 / 10 * STEP;
	call("cuMemAlloc_v2", (size_t)&weights, size, 0);
	for (size_t offset = 0; offset < size; offset += STEP) {
		make_weights(expected, offset);
		call("cuMemcpy", weights + offset, (size_t)expected, STEP);
	}
	printf("%s: loaded %zu of the GPU's %zu MiB\n", name, size >> 20, total >> 20);

	while (!fflush(stdout) && fgets(line, sizeof(line), stdin)) {
		for (size_t offset = 0; offset < size; offset += STEP) {
			make_weights(expected, offset);
			call("cuMemcpy", (size_t)found, weights + offset, STEP);
			check(!!memcmp(found, expected, STEP), "checking the weights");
		}
		printf("%s: its bytes are intact\n", name);
	}
	return 0;
}
