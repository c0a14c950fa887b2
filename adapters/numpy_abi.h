/* SPDX-License-Identifier: MIT */
/* NumPy's PyDataMem_Handler, version 1. A selftest compares it with NumPy's header. */
#ifndef ADAPTERS_NUMPY_ABI_H
#define ADAPTERS_NUMPY_ABI_H

#include <stddef.h>
#include <stdint.h>

#define NUMPY_CAPSULE_NAME "mem_handler"

struct numpy_allocator {
	void *ctx;
	void *(*malloc)(void *ctx, size_t size);
	void *(*calloc)(void *ctx, size_t count, size_t size);
	void *(*realloc)(void *ctx, void *ptr, size_t size);
	void (*free)(void *ctx, void *ptr, size_t size);
};

struct numpy_handler {
	char name[127];
	uint8_t version;
	struct numpy_allocator allocator;
};

#endif
