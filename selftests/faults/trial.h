/* SPDX-License-Identifier: MIT */
/* One run of a scenario, in a process of its own, with one fault planned. */
#ifndef SELFTESTS_FAULTS_TRIAL_H
#define SELFTESTS_FAULTS_TRIAL_H

#include "selftests/faults/inject.h"
#include "selftests/lib/test.h"

/* The memory under test. */
struct subject {
	int node;
	enum berth_memory memory;
};

/* Runs @scenario for every sort of fault and every n. How many runs there were; 0 if one failed. */
size_t sweep(void (*scenario)(void), struct subject subject);

extern struct subject subject;

/* A step that must work, made without faults. */
#define MUST(call) trial_must(call, #call, __LINE__)
/*
 * A step under faults. If it fails, the error must be a documented one and every
 * watched pool and block must be whole. Then the faults end, and it must work.
 */
#define TRY(call)                                              \
	do {                                                   \
		int result;                                    \
                                                               \
		inject_resume();                               \
		result = (call);                               \
		inject_pause();                                \
		if (result) {                                  \
			trial_failed(result, #call, __LINE__); \
			trial_retried(call, #call, __LINE__);  \
		}                                              \
	} while (0)

void trial_must(int result, const char *call, int line);
void trial_failed(int result, const char *call, int line);
void trial_retried(int result, const char *call, int line);

/* A pool on the subject that is validated after a failure, and destroyed at the end. */
struct berth_pool *watched_pool(uint64_t flags);
void watch_pool(struct berth_pool *pool);
/* A block with a pattern that is checked after a failure, and at the end. */
void *watched_block(struct berth_pool *pool, size_t size);

#endif
