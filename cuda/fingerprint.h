/* SPDX-License-Identifier: MIT */
/* Fingerprints of device memory, as struct backend describes them. Only CUDA has the kernel. */
#ifndef CUDA_FINGERPRINT_H
#define CUDA_FINGERPRINT_H

#include <pthread.h>

#include "cuda/types.h"
#include "lib/driver/backend.h"

/* So many threads can take fingerprints on one GPU at a time. */
#define FINGERPRINT_SLOTS 4

/* The kernel on one GPU, and the device memory that belongs to its module. */
struct fingerprinter {
	/* Held while it is being started. Once @ready is set, the fields that follow are fixed. */
	pthread_mutex_t start_lock;
	bool ready;  /* Load it with acquire. */
	bool broken; /* The driver cannot run the kernel, or got its sums wrong. */
	CUmodule module;
	CUfunction kernel;
	CUdeviceptr key, sums, sample;

	/* Each guards one equal part of @sums, from a launch until the copy of its result. */
	pthread_mutex_t slot_locks[FINGERPRINT_SLOTS];
	unsigned int next_slot; /* Atomic. */
};

void fingerprinter_init(struct fingerprinter *fingerprinter);
int gpu_start_fingerprints(int node);
int gpu_fingerprint(struct mapping *mapping, struct fingerprint *cells);

#endif
