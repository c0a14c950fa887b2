/* SPDX-License-Identifier: MIT */
/*
 * Patterns in a replay's blocks: the whole of a small one; the head, the tail
 * and samples of a large one. With @direct the CPU can reach the memory.
 * Each returns NULL, or the cause of its failure.
 */
#ifndef TOOLS_VERIFY_H
#define TOOLS_VERIFY_H

#include "tools/idmap.h"

const char *verify_write(const struct id_record *block, bool direct);
const char *verify_pattern(const struct id_record *block, bool direct);
/* The same places, after their contents were discarded. */
const char *verify_zeros(const struct id_record *block, bool direct);

#endif
