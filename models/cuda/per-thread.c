// SPDX-License-Identifier: MIT
/* Each variant for a per-thread default stream passes its call on to the plain function. */
#include "models/cuda/driver.h"

#define DEFINE_PER_THREAD(name, version, suffix, plain, arguments, ...) \
	CUresult cu##name##suffix(__VA_ARGS__)                          \
	{                                                               \
		stream = stream ?: CU_STREAM_PER_THREAD;                \
		return cu##name##plain arguments;                       \
	}

PER_THREAD_CALLS(DEFINE_PER_THREAD)
