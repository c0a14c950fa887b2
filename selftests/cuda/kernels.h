/* SPDX-License-Identifier: MIT */
/*
 * Kernels for tests. A GPU runs their PTX, and the model their twins in models/cuda/twins.c.
 * Each helper needs a current context, and returns the driver's result.
 */
#ifndef SELFTESTS_CUDA_KERNELS_H
#define SELFTESTS_CUDA_KERNELS_H

#include "selftests/cuda/gpu.h"

#define INCLUDE_PTX(name)                                                                         \
	__asm__(".pushsection .rodata\n" #name "_ptx: .incbin \"selftests/cuda/" #name ".ptx\"\n" \
		".byte 0\n"                                                                       \
		".popsection");                                                                   \
	extern const char name##_ptx[] __attribute__((visibility("hidden")))

INCLUDE_PTX(increment);
INCLUDE_PTX(spin);
INCLUDE_PTX(await);

#define KERNEL_THREADS 256

struct test_kernels {
	CUcontext context;
	CUfunction increment, spin, await;
};

static inline int cuda_load_kernel(CUfunction *kernel, const char *ptx, const char *name)
{
	CUmodule module;

	return cuda()->ModuleLoadData(&module, ptx) ?:
						      cuda()->ModuleGetFunction(kernel, module, name);
}

/* All are loaded at once, since a real driver's load may wait for a kernel that is running. */
static inline int cuda_find_kernels(struct test_kernels **kernels)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct test_kernels loaded[16];
	struct test_kernels *found = loaded;
	CUcontext context;
	int result = cuda()->CtxGetCurrent(&context);

	if (result || !context)
		return result ?: CUDA_ERROR_INVALID_CONTEXT;
	pthread_mutex_lock(&lock);
	while (found->context && found->context != context)
		if (++found == loaded + sizeof(loaded) / sizeof(*loaded))
			abort();
	if (!found->context) {
		result = cuda_load_kernel(&found->increment, increment_ptx, "increment");
		result = result ?: cuda_load_kernel(&found->spin, spin_ptx, "spin");
		result = result ?: cuda_load_kernel(&found->await, await_ptx, "await");
		found->context = result ? NULL : context;
	}
	pthread_mutex_unlock(&lock);
	*kernels = found;
	return result;
}

/* The first launch in a context does this too. */
static inline int cuda_load_kernels(void)
{
	struct test_kernels *kernels;

	return cuda_find_kernels(&kernels);
}

static inline int cuda_launch(CUfunction kernel, unsigned int blocks, unsigned int threads,
			      void *stream, void **arguments)
{
	return cuda()->LaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, (CUstream)stream,
				    arguments, NULL);
}

/* Adds one to each of @count 32-bit words. */
static inline int cuda_increment(void *stream, void *words, uint32_t count)
{
	void *arguments[] = { &words, &count };
	struct test_kernels *kernels;

	return cuda_find_kernels(&kernels) ?:
					     cuda_launch(kernels->increment,
							 (count + KERNEL_THREADS - 1) / KERNEL_THREADS, KERNEL_THREADS,
							 stream, arguments);
}

/* Lasts @nanoseconds, or for ever if that is UINT64_MAX. */
static inline int cuda_spin(void *stream, uint64_t nanoseconds)
{
	void *arguments[] = { &nanoseconds };
	struct test_kernels *kernels;

	return cuda_find_kernels(&kernels) ?: cuda_launch(kernels->spin, 1, 1, stream, arguments);
}

/* Keeps reading the 32-bit @word until it is not zero. */
static inline int cuda_await(void *stream, void *word)
{
	void *arguments[] = { &word };
	struct test_kernels *kernels;

	return cuda_find_kernels(&kernels) ?: cuda_launch(kernels->await, 1, 1, stream, arguments);
}

#endif
