/* SPDX-License-Identifier: MIT */
/* Freeing memory that queued work still uses. Part of <berth.h>. */
#ifndef BERTH_STREAM_H
#define BERTH_STREAM_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Work that will finish: a KFD signal, an OpenCL or SYCL event. Called with no lock held. */
struct berth_fence {
	size_t sz;
	void *data;
	int (*poll)(void *data);     /* 1: finished, 0: not yet, or a negative errno */
	int (*wait)(void *data);     /* 0 once finished, or a negative errno */
	void (*release)(void *data); /* once, when Berth is done with it; may be NULL */
};

#ifdef __cplusplus
}
#endif

#endif
