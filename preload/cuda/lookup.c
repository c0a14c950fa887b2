// SPDX-License-Identifier: MIT
/* cuGetProcAddress(), through which NVIDIA's runtime and libraries find every other function. */
#include "preload/cuda/call.h"

/* Whether a driver that is newer than the hooks has given @real another signature since. */
static bool has_changed(void *real)
{
	struct front_call asked = *this_call, *theirs = this_call;
	unsigned int status;
	void *known = NULL;

	asked.words[1] = (uintptr_t)&known;
	asked.words[2] = NEWEST_KNOWN_VERSION;
	asked.words[4] = (uintptr_t)&status;
	this_call = &asked;
	forward();
	this_call = theirs;
	return known != real;
}

static CUresult get_proc_address(const char *name, void **function, int version, cuuint64_t flags)
{
	struct front_route route = { .per_thread = flags &
						   CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM };
	CUresult result = forward();

	if (result || !*function)
		return result;
	route.real = *function;
	classify_lookup(name, version, &route);
	if (version > NEWEST_KNOWN_VERSION && route.hook &&
	    route.hook->function != get_proc_address && has_changed(route.real))
		route = (struct front_route){ route.real, .kind = CALL_WORK };
	*function = route_thunk(&route);
	return CUDA_SUCCESS;
}

const struct hook lookup_hooks[] = {
	{ "cuGetProcAddress", 1, 0, get_proc_address },
	{ "cuGetProcAddress", 2, 12000, get_proc_address },
	{ NULL },
};
