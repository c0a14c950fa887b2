/* SPDX-License-Identifier: MIT */
/* How each of the driver's functions meets the gate, and the call that is under way. */
#ifndef PRELOAD_CUDA_CALL_H
#define PRELOAD_CUDA_CALL_H

#include "preload/cuda/driver.h"
#include "preload/gate.h"

/* The newest driver whose signatures the hooks know. */
#define NEWEST_KNOWN_VERSION 13000

enum call_kind {
	CALL_WORK,	/* It may touch device memory, or need some. So may any unknown call. */
	CALL_HOST_WORK, /* Likewise, but its lack of memory is the host's, which no eviction mends. */
	CALL_QUIET,	/* It frees, destroys or waits. */
	CALL_QUERY,	/* It does not concern the gate. */
	CALL_HOOKED,	/* The front takes it over. */
};

/* One signature of a function that the front takes over. */
struct hook {
	const char *name; /* Without the suffixes for revisions and per-thread streams. */
	int revision;	  /* 2 for the symbol that ends in _v2, and so on; 1 for the bare one. */
	int since;	  /* The version from which cuGetProcAddress() gives this signature. */
	/* It takes the first of the real function's parameters, as many as it needs. */
	void *function;
};

/* Each file of hooks has a table, which ends with an empty entry. */
extern const struct hook alloc_hooks[], async_hooks[], capture_hooks[], context_hooks[],
	fixed_hooks[], ipc_hooks[], lookup_hooks[], nvml_hooks[], pointer_hooks[], vmm_hooks[];

/* What is behind one thunk. It never changes once @real is set. */
struct front_route {
	void *real;
	const struct hook *hook;
	enum call_kind kind;
	bool per_thread; /* A NULL stream is the thread's own. */
	bool launches;
};

/* Fill in all but @real: for a symbol, or for what cuGetProcAddress() gave. In classify.c. */
void classify_symbol(const char *symbol, struct front_route *route);
void classify_lookup(const char *name, int version, struct front_route *route);

/* The thunk for @route, which is made if there is none yet. These are in route.c. */
void *route_thunk(const struct front_route *route);
void *route_symbol(const char *name, void *real);

struct front_call {
	const struct front_route *route;
	const void *caller;
	/* A hook may change these before it passes the call on. */
	uint64_t words[CALL_WORDS];
	double floats[CALL_FLOATS];
};

/* The call that this thread's hook is serving. */
extern __thread struct front_call *this_call;

/* These give a hook's call to the driver: as it is, as CALL_QUIET does, and as CALL_WORK does. */
CUresult forward(void);
CUresult forward_quietly(void);
CUresult forward_as_work(void);

static inline CUstream stream_of_call(CUstream stream)
{
	return !stream && this_call->route->per_thread ? CU_STREAM_PER_THREAD : stream;
}

/* Points libraries' imports of functions that the shim does not export to thunks. In imports.c. */
void imports_check(void);

#endif
