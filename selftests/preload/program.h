/* SPDX-License-Identifier: MIT */
/*
 * Programs for the tests of "berth run --share". Each is a child that was forked before the driver
 * started, and uses nothing but the driver's API. The test watches them through the group.
 */
#ifndef SELFTESTS_PRELOAD_PROGRAM_H
#define SELFTESTS_PRELOAD_PROGRAM_H

#include <stdio.h>
#include <sys/types.h>

#include "selftests/cuda/gpu.h"
#include "selftests/lib/test.h"

ALL_CALLS(CALL_PROTOTYPE)

#define PROGRAMS_MAX 8

/* A program has no harness, so it ends with a message. */
#define MUST_BE(expected, value) must_be(expected, value, #value, __FILE__, __LINE__)
#define MUST(call) MUST_BE(0, call)
__attribute__((noreturn)) void mismatch(long long expected, long long value, const char *what,
					const char *file, int line);

static inline void must_be(long long expected, long long value, const char *what, const char *file,
			   int line)
{
	if (value != expected)
		mismatch(expected, value, what, file, line);
}

/* Yields whether @condition came true before a limit that only a hang reaches. */
#define EVENTUALLY(condition)                                                  \
	({                                                                     \
		bool met;                                                      \
		for (int ms = 0; !(met = (condition)) && ms < 60000; ms += 10) \
			usleep(10000);                                         \
		met;                                                           \
	})

/* Memory that the test and its programs share. */
extern struct stage {
	unsigned int cue;		  /* The test raises it. */
	unsigned int steps[PROGRAMS_MAX]; /* Each program raises its own. */
	char notes[PROGRAMS_MAX][64];	  /* For what a program passes to another. */
	uint32_t words[2][1 << 16];
} * stage;

/* Gives the test a group of its own, and a file for its programs' standard error. */
void stage_open(void);
void stage_close(void);
/* How many lines that the programs have printed hold @words. */
int stage_heard(const char *words);

static inline unsigned int steps_of(int program)
{
	return load_acquire(&stage->steps[program]);
}

static inline void step(int program)
{
	__atomic_add_fetch(&stage->steps[program], 1, __ATOMIC_RELEASE);
}

static inline void give_cue(void)
{
	__atomic_add_fetch(&stage->cue, 1, __ATOMIC_RELEASE);
}

static inline bool has_cue(unsigned int cue)
{
	return load_acquire(&stage->cue) >= cue;
}

#define AWAIT_CUE(cue) MUST_BE(true, EVENTUALLY(has_cue(cue)))

/* Runs @body(@index) as a job of its own. @settings is NULL, or VARIABLE=VALUE with spaces between. */
pid_t program_start(void (*body)(int index), int index, const char *settings);
/* Its exit status, or 128 and its signal. It shows what the programs printed unless that is 0. */
int program_wait(pid_t pid);
void program_kill(pid_t pid);

/* The pool of @pid on its first GPU; all zeros if it has none. Its note lasts until the next call. */
struct berth_group_pool_info pool_of(pid_t pid);

/* These are for programs, and end them on any failure. */

/* Makes the primary context of @gpu current. */
CUcontext use_gpu(int gpu);
CUdeviceptr allocate(size_t size);
/* The bytes that fill() writes, with @added on each word. The caller frees them. */
uint32_t *make_words(size_t size, uint64_t seed, uint32_t added);
void fill(CUdeviceptr ptr, size_t size, uint64_t seed);
/* Each 32-bit word is that of fill(), plus @added. */
void verify(CUdeviceptr ptr, size_t size, uint64_t seed, uint32_t added);
size_t free_memory(void);

/* Reserves @size bytes, and maps buffers of @step there. It releases their handles unless asked. */
CUdeviceptr map_own(int gpu, size_t size, size_t step, CUmemGenericAllocationHandle *last);

/* Has "berth sleep" evict this process. */
void fall_asleep(void);
bool is_asleep(void);

#endif
