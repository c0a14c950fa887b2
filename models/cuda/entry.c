// SPDX-License-Identifier: MIT
/* What every call goes through, and the calls that work before cuInit. */
#include <errno.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "models/cuda/driver.h"

#define PAUSE_US 500

int driver_version;
bool under_hip;
CUresult sticky_error;
__thread bool in_host_function;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool attached, initialized, inherited;
static void *objects;
/* Timed: when the call that has the lock returns, by its costs so far. */
static uint64_t call_ends;
static __thread bool spinning;
/* The driver's exit handler has begun, on that thread. */
static bool torn_down;
static pthread_t exiting_thread;

static void in_child(void)
{
	inherited = initialized;
}

__attribute__((constructor)) static void attach(void)
{
	under_hip = getenv(hip_family.variable);
	attached = model_attach(under_hip ? &hip_family : &cuda_family);
	driver_version = under_hip ? NEWEST_CUDA : version_option(NEWEST_CUDA);
	pthread_atfork(NULL, NULL, in_child);
}

int berth_model_hip_version(void)
{
	return version_option(NEWEST_HIP);
}

bool berth_model_hip_large_bar(void)
{
	return berth_model_hip_version() >= 7020 && model_option("large-bar");
}

/* The real driver takes itself apart in an exit handler, without a thought for other threads. */
static void tear_down(void)
{
	if (inherited || in_host_function)
		return;
	pthread_mutex_lock(&lock);
	torn_down = true;
	exiting_thread = pthread_self();
	pthread_mutex_unlock(&lock);
}

/* Such calls have crashed inside the driver (rapidsai/rmm#2366). */
static CUresult refuse_after_exit(const char *name)
{
	if (!pthread_equal(exiting_thread, pthread_self()))
		model_fault("another thread called %s after the driver's exit handler", name);
	return CUDA_ERROR_DEINITIALIZED;
}

static CUresult check_call(struct call *call, const char *name, unsigned int flags)
{
	bool fails = !(flags & LOCAL) && model_call(name);
	CUcontext context = current_context();

	model_log("%s%s", name, fails ? " fails" : "");
	if (!initialized)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (torn_down)
		return refuse_after_exit(name);
	if (sticky_error && !(flags & LOCAL))
		return sticky_error;
	if (flags & NEEDS_CONTEXT && (!context || !context->refs))
		return context ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
	if (flags & UNSAFE && capture_check_unsafe())
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (fails && !(flags & WAITS))
		return flags & ALLOCATES ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
	call->outcome = fails ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
	return CUDA_SUCCESS;
}

struct call call_begin(const char *name, unsigned int flags)
{
	/* The wait for the lock is the model's own, so it counts towards the call's time. */
	uint64_t begins = flags & LOCAL ? 0 : timing_now();
	struct call call = { 0 };

	if (inherited || !attached)
		return (struct call){ CUDA_ERROR_NOT_INITIALIZED };
	if (in_host_function)
		return (struct call){ CUDA_ERROR_NOT_PERMITTED };
	pthread_mutex_lock(&lock);
	call.locked = true;
	call_ends = begins;
	call_costs(COST_OTHER, 0);
	call.refusal = check_call(&call, name, flags);
	return call;
}

void call_end(struct call *call)
{
	uint64_t end;

	if (!call->locked)
		return;
	end = call_ends;
	pthread_mutex_unlock(&lock);
	while (spinning && timing_is_ahead(end))
		;
	spinning = false;
	timing_sleep_until(end);
}

/* That is what CU_CTX_SCHED_AUTO does, unless contexts outnumber processors. */
void call_spins(void)
{
	spinning = model_option("spin");
}

uint64_t call_end_time(void)
{
	return call_ends;
}

void call_pause(void)
{
	uint64_t ends = call_ends;

	pthread_mutex_unlock(&lock);
	usleep(PAUSE_US);
	pthread_mutex_lock(&lock);
	call_ends = ends;
}

void call_costs(enum cost_kind kind, uint64_t bytes)
{
	call_ends = timing_book(h100_costs, kind, 0, bytes, call_ends);
}

void call_lasts_until(uint64_t time)
{
	call_ends = max_size(call_ends, time);
}

uint64_t call_work_ready(void)
{
	return timing_book(h100_costs, COST_LATENCY, 0, 0, call_ends);
}

void *must_calloc(size_t size)
{
	void *memory;

	/* A test may be failing one allocation on purpose, and means the library's. */
	for (int attempt = 0; attempt < 2; attempt++) {
		memory = calloc(1, size);
		if (memory)
			return memory;
	}
	model_say("out of memory");
	abort();
}

static int compare_pointers(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

void *object_new(enum object_kind kind, size_t size)
{
	enum object_kind *object = must_calloc(size);

	*object = kind;
	while (!tsearch(object, &objects, compare_pointers))
		free(must_calloc(1));
	return object;
}

void object_forget(void *object)
{
	tdelete(object, &objects, compare_pointers);
}

bool object_check(const void *object, enum object_kind kind)
{
	if (tfind(object, &objects, compare_pointers) && *(const enum object_kind *)object == kind)
		return true;
	model_fault("%p is not a live handle of the right kind", object);
	return false;
}

static bool is_stub(void)
{
	return model_number("init-error", 0) == CUDA_ERROR_STUB_LIBRARY;
}

CUresult cuInit(unsigned int flags)
{
	CUresult result = model_number("init-error", CUDA_SUCCESS);

	if (!attached)
		return CUDA_ERROR_NO_DEVICE;
	if (model_call(__func__))
		return CUDA_ERROR_UNKNOWN;
	if (inherited)
		return CUDA_ERROR_NOT_INITIALIZED;
	if (result || flags)
		return result ?: CUDA_ERROR_INVALID_VALUE;
	pthread_mutex_lock(&lock);
	if (!initialized) {
		devices_init();
		atexit(tear_down);
	}
	initialized = device_count;
	result = initialized ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
	pthread_mutex_unlock(&lock);
	return result;
}

CUresult cuDriverGetVersion(int *version)
{
	if (is_stub())
		return CUDA_ERROR_STUB_LIBRARY;
	if (!version)
		return CUDA_ERROR_INVALID_VALUE;
	*version = driver_version;
	return CUDA_SUCCESS;
}

#define NAME(error)                                      \
	{                                                \
		CUDA_ERROR_##error, "CUDA_ERROR_" #error \
	}

CUresult cuGetErrorName(CUresult error, const char **name)
{
	static const struct {
		CUresult error;
		const char *name;
	} names[] = {
		{ CUDA_SUCCESS, "CUDA_SUCCESS" },
		NAME(INVALID_VALUE),
		NAME(OUT_OF_MEMORY),
		NAME(NOT_INITIALIZED),
		NAME(DEINITIALIZED),
		NAME(NO_DEVICE),
		NAME(INVALID_DEVICE),
		NAME(INVALID_CONTEXT),
		NAME(INVALID_HANDLE),
		NAME(NOT_READY),
		NAME(ILLEGAL_ADDRESS),
		NAME(CONTEXT_IS_DESTROYED),
		NAME(HOST_MEMORY_ALREADY_REGISTERED),
		NAME(HOST_MEMORY_NOT_REGISTERED),
		NAME(NOT_PERMITTED),
		NAME(NOT_SUPPORTED),
		NAME(SYSTEM_DRIVER_MISMATCH),
		NAME(STREAM_CAPTURE_UNSUPPORTED),
		NAME(STREAM_CAPTURE_INVALIDATED),
		NAME(STREAM_CAPTURE_IMPLICIT),
		NAME(STREAM_CAPTURE_MERGE),
		NAME(STREAM_CAPTURE_UNMATCHED),
		NAME(STREAM_CAPTURE_UNJOINED),
		NAME(STREAM_CAPTURE_ISOLATION),
		NAME(STREAM_CAPTURE_WRONG_THREAD),
		NAME(ILLEGAL_STATE),
		NAME(CAPTURED_EVENT),
		NAME(UNKNOWN),
	};

	*name = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (names[i].error == error)
			*name = names[i].name;
	}
	return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Programs match the driver's words for a lack of memory. Any other error reads as its name. */
CUresult cuGetErrorString(CUresult error, const char **text)
{
	if (error != CUDA_SUCCESS && error != CUDA_ERROR_OUT_OF_MEMORY)
		return cuGetErrorName(error, text);
	*text = error ? "out of memory" : "no error";
	return CUDA_SUCCESS;
}

#define UNSUPPORTED(name, version, suffix)                          \
	CUresult unsupported_##name##suffix(void)                   \
	{                                                           \
		model_say("the model does not implement cu" #name); \
		return CUDA_ERROR_NOT_SUPPORTED;                    \
	}

UNSUPPORTED_CALLS(UNSUPPORTED)

#define SYMBOL(name, version, suffix, ...) { "cu" #name, version, (void *)cu##name##suffix },
#define PER_THREAD_SYMBOL(name, version, suffix, ...) \
	{ "cu" #name, version, (void *)cu##name##suffix, true },
#define UNSUPPORTED_SYMBOL(name, version, suffix) \
	{ "cu" #name, version, (void *)unsupported_##name##suffix },

/* A name's later signatures come later, and so do its variants for a per-thread stream. */
static const struct {
	const char *name;
	int version;
	void *function;
	bool per_thread;
} symbols[] = {
	/* clang-format off */
	ALL_CALLS(SYMBOL)
	PER_THREAD_CALLS(PER_THREAD_SYMBOL)
	UNSUPPORTED_CALLS(UNSUPPORTED_SYMBOL)
	/* Later signatures that the model lacks must not yield the earlier one. */
	{ "cuStreamGetCaptureInfo", 12030, NULL },
	{ "cuCtxCreate", 11040, NULL },
	/* clang-format on */
};

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
			     CUdriverProcAddressQueryResult *status)
{
	CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	const char *missing = model_option("missing");

	if (is_stub())
		return CUDA_ERROR_STUB_LIBRARY;
	if (!name || !function || version > driver_version)
		return CUDA_ERROR_INVALID_VALUE;
	if (flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
		return CUDA_ERROR_INVALID_VALUE;
	model_log("cuGetProcAddress %s %d", name, version);
	*function = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(symbols) && (!missing || strcmp(missing, name)); i++) {
		if (strcmp(symbols[i].name, name) || symbols[i].version > driver_version ||
		    (symbols[i].per_thread &&
		     flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM))
			continue;
		if (symbols[i].version <= version)
			*function = symbols[i].function;
		else
			found = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
	}
	if (status)
		*status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : found;
	return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
	return cuGetProcAddress_v2(name, function, version, flags, NULL);
}

static int read_as(int gpu, void *to, const void *address, size_t size)
{
	int ret = -ENODEV;

	if (inherited || gpu < 0 || gpu >= model_gpu_count())
		return ret;
	pthread_mutex_lock(&lock);
	ret = space_read(gpu, to, (uintptr_t)address, size);
	pthread_mutex_unlock(&lock);
	return ret;
}

static int write_as(int gpu, void *address, const void *from, size_t size)
{
	int ret = -ENODEV;

	if (inherited || gpu < 0 || gpu >= model_gpu_count())
		return ret;
	pthread_mutex_lock(&lock);
	ret = space_write(gpu, (uintptr_t)address, from, size);
	pthread_mutex_unlock(&lock);
	return ret;
}

static void may_touch(const void *address, size_t size)
{
	if (inherited)
		return;
	pthread_mutex_lock(&lock);
	hazard_declare((uintptr_t)address, size);
	pthread_mutex_unlock(&lock);
}

extern const struct model_control berth_model_cuda;
MODEL_EXPORT const struct model_control berth_model_cuda = {
	MODEL_COMMON_CONTROL,
	.read = read_as,
	.write = write_as,
	.may_touch = may_touch,
};
