/* SPDX-License-Identifier: MIT */
/*
 * The courier hands descriptors of exported memory to other processes of the same user. A runtime's
 * IPC handle is a few bytes that the program passes on by itself, so it cannot carry them.
 */
#ifndef PRELOAD_COURIER_H
#define PRELOAD_COURIER_H

#include <stdint.h>

/*
 * Gives a new descriptor for the buffer at @offset of the export @key, and that buffer's size. The
 * offsets start at 0 and follow the sizes. It returns -1 past the last, or for an unknown key.
 */
typedef int courier_source(uint64_t key, uint64_t offset, uint64_t *size);

/* Starts this process's one courier. *@address is never 0. It prints the cause of a failure. */
int courier_start(courier_source *source, uint64_t *address);

/* These return a descriptor, which the caller closes, or -1: a connection, and its next buffer. */
int courier_ask(uint64_t address, uint64_t key);
int courier_receive(int connection, uint64_t *size);

#endif
