// SPDX-License-Identifier: MIT
/* From a thunk to the gate and the driver, and handing out thunks. */
#include <pthread.h>
#include <stdlib.h>

#include "preload/cuda/call.h"
#include "preload/cuda/gpu.h"

#define FIRST_EXTRA_ROOM (8 * MiB)

#define WORD_VALUE(n) word##n
#define FLOAT_VALUE(n) float##n
#define WORD_OF_CALL(n) call->words[n]
#define FLOAT_OF_CALL(n) call->floats[n]

const struct shim *shim;
__thread struct front_call *this_call;

/* By the number of the thunk. Those of the shim's exports come first, and are filled in on demand. */
static struct front_route routes[THUNKS];
static size_t nr_routes;
/* It is never held across a call of the dynamic loader, whose own lock a caller may have. */
static pthread_mutex_t routes_lock = PTHREAD_MUTEX_INITIALIZER;

static bool counts_launches;
static uint64_t launches;

static inline CUresult call_function(void *function, const struct front_call *call)
{
	CUresult (*any)(ANY_PARAMETERS) = function;

	return any(FOR_EACH_WORD(WORD_OF_CALL), FOR_EACH_FLOAT(FLOAT_OF_CALL));
}

static CUresult call_quietly(const struct front_call *call)
{
	CUresult result;

	gate_enter_quietly();
	result = call_function(call->route->real, call);
	gate_leave_quietly();
	return result;
}

/*
 * The driver lacked memory of its own: for a module, a graph, or a kernel's stack. It does not say
 * how much, so the room doubles until the call succeeds or nobody has more to give.
 */
static __cold CUresult retry_with_room(const struct front_call *call)
{
	CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
	struct front_gpu *gpu = gpu_current_if_started();
	size_t size = FIRST_EXTRA_ROOM;

	while (gpu && result == CUDA_ERROR_OUT_OF_MEMORY && gate_make_more_room(gpu->shared, &size))
		result = call_function(call->route->real, call);
	return result;
}

static inline CUresult call_as_work(const struct front_call *call)
{
	CUresult result;
	int ret = gate_enter();

	if (unlikely(ret))
		return result_of(ret);
	result = call_function(call->route->real, call);
	if (unlikely(result == CUDA_ERROR_OUT_OF_MEMORY) && call->route->kind != CALL_HOST_WORK)
		result = retry_with_room(call);
	gate_leave();
	return result;
}

CUresult forward(void)
{
	return call_function(this_call->route->real, this_call);
}

CUresult forward_quietly(void)
{
	return call_quietly(this_call);
}

CUresult forward_as_work(void)
{
	return call_as_work(this_call);
}

/* A hook may wait with locks held or a count raised, so it is no cancellation point. */
static CUresult call_hook(struct front_call *call)
{
	struct front_call *outer = this_call;
	CUresult result;
	int cancel;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	this_call = call;
	result = call_function(call->route->hook->function, call);
	this_call = outer;
	pthread_setcancelstate(cancel, NULL);
	return result;
}

static void set_route(struct front_route *place, const struct front_route *route)
{
	place->hook = route->hook;
	place->kind = route->kind;
	place->per_thread = route->per_thread;
	place->launches = route->launches;
	store_release(&place->real, route->real);
}

/* Returns whether the driver has the function that the shim exports under this @number. */
static __cold bool bind_export(size_t number)
{
	const char *at = load_relaxed(&shim)->names;
	struct front_route route;
	char name[120] = "";

	for (size_t i = 0; i < number; i++)
		at = strchrnul(at, ',') + 1;
	memcpy(name, at, min_size(strcspn(at, ","), sizeof(name) - 1));
	classify_symbol(name, &route);
	route.real = driver_symbol(name);
	if (!route.real)
		return false;
	if (*name == 'c')
		driver_load();
	imports_check();
	pthread_mutex_lock(&routes_lock);
	if (!routes[number].real)
		set_route(&routes[number], &route);
	pthread_mutex_unlock(&routes_lock);
	return true;
}

static inline size_t thunk_number(double bits)
{
	size_t number;

	memcpy(&number, &bits, sizeof(number));
	return number;
}

#define CALL_FROM_PARAMETERS(its_route)                                                \
	(struct front_call)                                                            \
	{                                                                              \
		its_route, __builtin_return_address(0), { FOR_EACH_WORD(WORD_VALUE) }, \
		{                                                                      \
			FOR_EACH_FLOAT(FLOAT_VALUE)                                    \
		}                                                                      \
	}

static __noinline CUresult dispatch_slowly(struct front_call *call)
{
	if (!load_acquire(&call->route->real) && !bind_export(call->route - routes))
		return CUDA_ERROR_NOT_SUPPORTED;
	if (counts_launches && call->route->launches)
		__atomic_add_fetch(&launches, 1, __ATOMIC_RELAXED);
	/* The driver itself refuses the child of a fork(). */
	if (gate_forked || call->route->kind == CALL_QUERY)
		return call_function(call->route->real, call);
	if (call->route->kind == CALL_HOOKED)
		return call_hook(call);
	return call->route->kind == CALL_QUIET ? call_quietly(call) : call_as_work(call);
}

/* A launch or a copy goes straight through, since recording its arguments would cost the most. */
static CUresult dispatch(ANY_PARAMETERS, double number)
{
	const struct front_route *route = &routes[thunk_number(number)];
	CUresult (*real)(ANY_PARAMETERS) = load_acquire(&route->real);
	CUresult result;
	int ret;

	if (unlikely(!real || route->kind != CALL_WORK || gate_forked || counts_launches))
		return dispatch_slowly(&CALL_FROM_PARAMETERS(route));
	ret = gate_enter();
	if (unlikely(ret))
		return result_of(ret);
	result = real(FOR_EACH_WORD(WORD_VALUE), FOR_EACH_FLOAT(FLOAT_VALUE));
	if (unlikely(result == CUDA_ERROR_OUT_OF_MEMORY))
		result = retry_with_room(&CALL_FROM_PARAMETERS(route));
	gate_leave();
	return result;
}

static size_t count_exports(void)
{
	size_t count = 1;

	for (const char *at = load_relaxed(&shim)->names; (at = strchr(at, ',')); at++)
		count++;
	return count;
}

static bool routes_equal(const struct front_route *a, const struct front_route *b)
{
	return a->real == b->real && a->hook == b->hook && a->kind == b->kind &&
	       a->per_thread == b->per_thread;
}

void *route_thunk(const struct front_route *route)
{
	size_t number = 0;

	if (route->kind == CALL_QUERY)
		return route->real;
	pthread_mutex_lock(&routes_lock);
	nr_routes = nr_routes ?: count_exports();
	while (number < nr_routes && !routes_equal(&routes[number], route))
		number++;
	if (number == THUNKS)
		gate_die("cannot share the GPU: the program uses over %d driver functions", THUNKS);
	if (number == nr_routes)
		set_route(&routes[nr_routes++], route);
	pthread_mutex_unlock(&routes_lock);
	return load_relaxed(&shim)->thunks + number * THUNK_SIZE;
}

void *route_symbol(const char *name, void *real)
{
	struct front_route route = { real };

	if (*name == 'c')
		driver_load();
	imports_check();
	classify_symbol(name, &route);
	return route_thunk(&route);
}

static void lock_routes(void)
{
	pthread_mutex_lock(&routes_lock);
}

static void unlock_routes(void)
{
	pthread_mutex_unlock(&routes_lock);
}

static void start(void)
{
	counts_launches = getenv("BERTH_SHARE_COUNT");
	pthread_atfork(lock_routes, unlock_routes, unlock_routes);
}

const struct shim_front *berth_share_cuda(const struct shim *loaded_by)
{
	static const struct shim_front front = { dispatch, route_symbol, imports_check };
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	store_relaxed(&shim, loaded_by);
	pthread_once(&once, start);
	return &front;
}

/*
 * How many kernels the program has launched through the gate, if BERTH_SHARE_COUNT is set. Beside a
 * profiler's count, this shows whether a library has a way past it.
 */
__attribute__((visibility("default"))) uint64_t berth_share_launches(void);
uint64_t berth_share_launches(void)
{
	return load_relaxed(&launches);
}
