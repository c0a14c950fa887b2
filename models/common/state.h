/* SPDX-License-Identifier: MIT */
/* The memory that the launcher and all processes of a run share. */
#ifndef MODELS_COMMON_STATE_H
#define MODELS_COMMON_STATE_H

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "models/common/model.h"
#include "models/common/timing.h"

#define MAX_PROCESSES 256
#define MAX_BUFFERS (1 << 18)
#define MAX_CALL_NAMES 256
#define MAX_LEAKERS 8
#define MAX_DEAD_RANGES 1024

struct process {
	pid_t pid; /* 0: a free slot */
	char name[16];
	bool leaks_allowed;
	struct model_counts counts;
	uint64_t rival[MODEL_MAX_GPUS];
};

struct shared_gpu {
	uint64_t capacity, held, slack, peak, rival;
	struct engines engines; /* Atomic, and not under the lock. */
};

struct shared_buffer {
	struct model_buffer buffer;
	uint64_t holders[MAX_PROCESSES / 64]; /* processes with a reference */
	uint32_t next;			      /* on the free list or among the orphans */
	bool orphan;			      /* had no holder, but a mapping or descriptor */
	bool mapped, exported;		      /* ever */
};

struct call_name {
	char name[56];
	uint64_t count;
};

struct state {
	pthread_mutex_t lock; /* guards all but the counts of calls and faults */
	uint64_t calls, failed, faults, kernels;
	struct call_name call_names[MAX_CALL_NAMES];

	int gpu_count;
	uint64_t held, peak; /* over all GPUs */
	struct shared_gpu gpus[MODEL_LENT + 1];

	int process_end;
	struct process processes[MAX_PROCESSES];
	struct model_counts leaks;
	int leaker_count;
	struct process leakers[MAX_LEAKERS];

	/* Of the backing file, which destroyed buffers have left and which still hold pages. */
	struct {
		uint64_t offset, size;
	} dead_ranges[MAX_DEAD_RANGES];
	uint64_t dead_count, dead_bytes;

	uint64_t next_offset;
	uint32_t buffer_end, free_buffers, orphans; /* index 0 is none */
	struct shared_buffer buffers[MAX_BUFFERS];
};

extern struct state *state;
extern int backing_fd;

/* The launcher's start and end of a run. */
int state_create(const char *folder);
void state_finish(void);

void state_lock(void);
void state_unlock(void);
/* These three need the lock. */
int state_own_slot(void);
void state_reap(void);
uint64_t state_available(int gpu);

/* Need the lock. */
void buffers_drop_holder(int slot);
void buffers_sweep(void);
void buffers_mend(void);
void buffers_forked(void);
void calls_forked(void);

/* Options as the launcher gives them, and as they travel. */
void options_init(const struct model_family *family);
int options_put(const char *key, const char *value);
int options_load(const char *text);
char *options_text(void);

/*
 * A model stands for the kernel, so its own system calls go past the C library: sanitizers and
 * tests that inject faults there must not see them. Returns a negative errno on failure.
 */
#define raw(name, ...) raw_result(syscall(SYS_##name, __VA_ARGS__))

static inline long raw_result(long result)
{
	return result == -1 ? -errno : result;
}

/* A new open file on what @fd refers to. Locks belong to it alone, until its last use ends. */
int reopen(int fd);
int lock_byte(int fd, uint64_t byte);
bool byte_is_locked(int fd, uint64_t byte);

#endif
