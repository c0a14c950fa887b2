/* SPDX-License-Identifier: MIT */
/* The checksums of runs in files. They live only in memory, so their definition may change. */
#ifndef LIB_STORE_CHECKSUM_H
#define LIB_STORE_CHECKSUM_H

#include "lib/base/compiler.h"

/* Unless @copy is NULL, the bytes are also copied there, in the same pass over them. */
uint64_t checksum_bytes(const char *bytes, size_t size, char *copy);

#endif
