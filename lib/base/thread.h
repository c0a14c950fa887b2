/* SPDX-License-Identifier: MIT */
/* The library's own threads, and the clock by which it times its work. */
#ifndef LIB_BASE_THREAD_H
#define LIB_BASE_THREAD_H

#include <pthread.h>
#include <stdint.h>

/* Starts a thread that takes none of the program's signals. Returns a negative errno. */
int thread_start(pthread_t *thread, void *(*function)(void *data), void *data);
/* The same for one that nobody joins. It may end, and the process exit, before this returns. */
int thread_start_detached(void *(*function)(void *data), void *data);

/* How many CPUs the calling thread may run on. */
unsigned int thread_cpus(void);

/* CLOCK_MONOTONIC. */
uint64_t clock_ns(void);

#endif
