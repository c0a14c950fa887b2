/* SPDX-License-Identifier: MIT */
#ifndef LIB_POOL_COPY_H
#define LIB_POOL_COPY_H
#include "lib/driver/transfer.h"
#include "lib/pool/chunk.h"
void place_in_chunk(struct endpoint *place, uintptr_t addr, size_t size);
#endif
