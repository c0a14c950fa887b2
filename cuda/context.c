// SPDX-License-Identifier: MIT
/*
 * The contexts that the program has created and used with Berth. Access to mapped memory is granted
 * to a GPU, so each context on it may have work queued there, and an eviction must wait for all.
 *
 * The driver cannot list contexts, and must not be asked about one that may have been destroyed.
 * So Berth leaves a marker in each: a little pinned memory, which the driver frees with the
 * context. Any address may be asked for its allocation's id, and ids are never reused.
 */
#include <stdlib.h>

#include "cuda/stream.h"

struct known_context {
	struct known_context *next;
	CUcontext context;
	void *marker;
	unsigned long long marker_id;
};

static CUresult ask_marker(const struct calls *calls, void *marker, unsigned long long *id)
{
	return calls->PointerGetAttribute(id, CU_POINTER_ATTRIBUTE_BUFFER_ID, device_ptr(marker));
}

/* Forgets each context for which @is_over says so. Needs the GPU's contexts_lock. */
static void forget_if(const struct scope *scope,
		      bool (*is_over)(const struct calls *calls, const struct known_context *known))
{
	struct known_context **link = &scope->gpu->contexts, *known;

	while ((known = *link)) {
		if (is_over(scope->calls, known)) {
			*link = known->next;
			free(known);
		} else {
			link = &known->next;
		}
	}
}

static bool is_destroyed(const struct calls *calls, const struct known_context *known)
{
	unsigned long long id;

	return ask_marker(calls, known->marker, &id) || id != known->marker_id;
}

/* Returns whether the marker is gone. */
static bool unmark(const struct calls *calls, const struct known_context *known)
{
	return is_destroyed(calls, known) ||
	       !in_context(calls, known->context, calls->MemFreeHost(known->marker));
}

/*
 * Leaves a marker in the current context, unless that is a green one. A wait for the primary
 * context covers those, and their memory is the primary context's.
 */
static CUresult mark_current(const struct calls *calls, struct known_context *known)
{
	CUgreenCtx green = NULL;
	CUresult result = calls->StreamGetGreenCtx ? calls->StreamGetGreenCtx(NULL, &green) : 0;
	void *marker;

	if (result || green)
		return result;
	result = calls->MemHostAlloc(&marker, 1, 0);
	if (result)
		return result;
	result = ask_marker(calls, marker, &known->marker_id);
	if (result)
		calls->MemFreeHost(marker);
	else
		known->marker = marker;
	return result;
}

/* Needs the GPU's contexts_lock. */
static int remember(const struct scope *scope, CUcontext context)
{
	struct known_context *known;
	CUresult result;

	forget_if(scope, is_destroyed);
	for (known = scope->gpu->contexts; known; known = known->next)
		if (known->context == context)
			return 0;
	known = calloc(1, sizeof(*known));
	if (!known)
		return fail_no_metadata();
	known->context = context;
	known->next = scope->gpu->contexts;
	result = in_context(scope->calls, context, mark_current(scope->calls, known));
	if (known->marker)
		scope->gpu->contexts = known;
	else
		free(known);
	return gpu_try(scope->gpu, result, "keep track of context %p", (void *)context);
}

int context_remember(const struct scope *scope, CUcontext context)
{
	int ret;

	pthread_mutex_lock(&scope->gpu->contexts_lock);
	ret = remember(scope, context);
	pthread_mutex_unlock(&scope->gpu->contexts_lock);
	return ret;
}

CUcontext context_next(const struct scope *scope, CUcontext previous)
{
	struct known_context *known;
	CUcontext next = NULL;

	pthread_mutex_lock(&scope->gpu->contexts_lock);
	forget_if(scope, is_destroyed);
	for (known = scope->gpu->contexts; known; known = known->next)
		if ((uintptr_t)known->context > (uintptr_t)previous &&
		    (!next || (uintptr_t)known->context < (uintptr_t)next))
			next = known->context;
	pthread_mutex_unlock(&scope->gpu->contexts_lock);
	return next;
}

bool contexts_are_stale(struct gpu_device *gpu)
{
	bool stale;

	pthread_mutex_lock(&gpu->contexts_lock);
	stale = gpu->contexts && !load_relaxed(&gpu->driver->memory_count);
	pthread_mutex_unlock(&gpu->contexts_lock);
	return stale;
}

void contexts_forget(const struct scope *scope)
{
	pthread_mutex_lock(&scope->gpu->contexts_lock);
	forget_if(scope, unmark);
	pthread_mutex_unlock(&scope->gpu->contexts_lock);
}
