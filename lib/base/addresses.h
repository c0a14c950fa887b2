/* SPDX-License-Identifier: MIT */
/* Ordinary reserved addresses: PROT_NONE, and backed by nothing. */
#ifndef LIB_BASE_ADDRESSES_H
#define LIB_BASE_ADDRESSES_H

#include "lib/base/compiler.h"

size_t page_size(void);

/* @hint may be NULL, and may be ignored. @align is a power of two. */
int addresses_reserve(size_t size, size_t align, void *hint, void **addr);
int addresses_free(void *addr, size_t size);
/* Drops whatever is mapped in the range, with no moment at which it is unreserved. */
int addresses_reset(void *addr, size_t size);

#endif
