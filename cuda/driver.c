// SPDX-License-Identifier: MIT
/*
 * Starting a driver, making a GPU current, and explaining a driver's errors.
 *
 * No lock is held while a driver starts: it may run a helper program, and
 * fork() takes every lock. Threads that race each start it, and one result is kept.
 */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cuda/driver.h"
#include "lib/base/fork.h"
#include "lib/base/sysfs.h"

#define FORK_ADVICE "fork before the first use of a GPU, or start workers with exec (spawn)"

static bool is_sticky(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_ECC_UNCORRECTABLE:
	case CUDA_ERROR_CONTAINED:
	case CUDA_ERROR_ILLEGAL_ADDRESS:
	case CUDA_ERROR_LAUNCH_TIMEOUT:
	case CUDA_ERROR_ASSERT:
	case CUDA_ERROR_TENSOR_MEMORY_LEAK:
	case CUDA_ERROR_MPS_CLIENT_TERMINATED:
	case CUDA_ERROR_EXTERNAL_DEVICE:
		return true;
	}
	return result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_LAUNCH_FAILED;
}

struct meaning {
	CUresult result;
	int err;
	const char *advice;
};

static const struct meaning meanings[] = {
	{ CUDA_ERROR_INVALID_VALUE, -EINVAL, "check the addresses and sizes" },
	{ CUDA_ERROR_OUT_OF_MEMORY, -ENOMEM, "free, trim or evict some memory" },
	{ CUDA_ERROR_NOT_INITIALIZED, -ENODEV,
	  "if this process was forked after its parent started the driver, " FORK_ADVICE },
	{ CUDA_ERROR_DEINITIALIZED, -ENODEV, "the process is exiting; destroy pools earlier" },
	{ CUDA_ERROR_STUB_LIBRARY, -ENODEV,
	  "this is the toolkit's stub library; take its folder out of LD_LIBRARY_PATH" },
	{ CUDA_ERROR_DEVICE_UNAVAILABLE, -EBUSY, "another process has the GPU to itself" },
	{ CUDA_ERROR_NO_DEVICE, -ENODEV, "no GPU is visible; check *_VISIBLE_DEVICES" },
	{ CUDA_ERROR_INVALID_DEVICE, -EOPNOTSUPP, "this GPU cannot reach that memory" },
	{ CUDA_ERROR_INVALID_HANDLE, -EINVAL, "give a live stream" },
	/* Queries, for which this is no error, do not come here. */
	{ CUDA_ERROR_NOT_READY, -ENOMEM,
	  "under WSL this means that the GPU is full; free, trim or evict some memory" },
	{ CUDA_ERROR_CONTEXT_IS_DESTROYED, -EIO,
	  "the stream was destroyed or the device reset; do neither while Berth uses it" },
	{ CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, -EEXIST,
	  "something else in this process has registered these pages; unregister them first" },
	{ CUDA_ERROR_NOT_PERMITTED, -EPERM, "do not call Berth from a stream's host function" },
	{ CUDA_ERROR_NOT_SUPPORTED, -EOPNOTSUPP, "this driver or GPU lacks it" },
	{ CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, -ENODEV,
	  "the library does not match the kernel module; reboot after a driver update" },
	{ CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, -EBUSY, "end the graph capture first" },
	{ CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, -EBUSY, "end the graph capture first" },
	{ CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, -EBUSY, "end the graph capture first" },
};

static struct meaning meaning_of(CUresult result)
{
	for (size_t i = 0; i < ARRAY_SIZE(meanings); i++) {
		if (meanings[i].result == result)
			return meanings[i];
	}
	if (is_sticky(result))
		return (struct meaning){
			result, -EIO,
			"earlier GPU work faulted and the error is sticky; restart the process"
		};
	/* Not -EIO, which tells lib/ that the device is lost. */
	return (struct meaning){ result, -EAGAIN, "try again, and see the kernel's log" };
}

static int explain(const struct driver *driver, CUresult result, const char *what)
{
	struct meaning meaning = meaning_of(result);
	const char *name = NULL;

	if (driver->calls.GetErrorName(result, &name) || !name)
		name = "error";
	return fail(meaning.err, "cannot %s: %s (%u); %s", what, name, result, meaning.advice);
}

int gpu_explain(const struct gpu_device *gpu, CUresult result, const char *what, ...)
{
	char text[160];
	va_list args;
	int ret;

	va_start(args, what);
	vsnprintf(text, sizeof(text), what, args);
	va_end(args);
	ret = explain(gpu->driver, result, text);
	return fail_in(ret, "%s", node_text(gpu->node).s);
}

int gpu_ask(const struct gpu_device *gpu, unsigned int number, int *value)
{
	CUresult result = gpu->driver->calls.DeviceGetAttribute(value, number, gpu->device);

	/* What a driver says of an attribute that is newer than itself. */
	if (result == CUDA_ERROR_INVALID_VALUE)
		return -EOPNOTSUPP;
	return gpu_try(gpu, result, "read attribute %u", number);
}

bool gpu_has(const struct gpu_device *gpu, CUdevice_attribute attribute, bool unknown, int *ret)
{
	int value = 0;

	if (!*ret)
		*ret = gpu->driver->vendor->attribute(gpu, attribute, &value);
	if (*ret != -EOPNOTSUPP)
		return value;
	*ret = 0;
	return unknown;
}

int gpu_reaches(const struct gpu_device *from, const struct gpu_device *to, bool *reaches)
{
	const struct calls *calls = &from->driver->calls;
	int can = 1, ret = 0;

	if (from != to)
		ret = gpu_try(from, calls->DeviceCanAccessPeer(&can, from->device, to->device),
			      "ask whether it reaches %s", node_text(to->node).s);
	*reaches = can;
	return ret;
}

CUresult context_device(const struct scope *scope, CUcontext context, CUdevice *device)
{
	CUresult result;

	*device = scope->gpu->device;
	if (context == load_acquire(&scope->gpu->context))
		return CUDA_SUCCESS;
	result = scope->calls->CtxPushCurrent(context);
	if (result)
		return result;
	result = scope->calls->CtxGetDevice(device);
	scope->calls->CtxPopCurrent(&context);
	return result;
}

static int near_by_sysfs(const char *pci)
{
	uint64_t id;

	/* The kernel writes -1 where it knows no node, which this reader refuses too. */
	if (sysfs_read_u64(&id, NULL, "/sys/bus/pci/devices/%s/numa_node", pci))
		return -1;
	return (int)id;
}

static int gpu_init(struct gpu_device *gpu, struct driver *driver, int index)
{
	const struct calls *calls = &driver->calls;
	int ret;

	gpu->driver = driver;
	gpu->node = BERTH_NODE(driver->vendor->kind, index);
	gpu->near = -1;
	list_init(&gpu->idle_streams);
	list_init(&gpu->idle_events);
	list_init(&gpu->witnesses);
	pthread_mutex_init(&gpu->contexts_lock, NULL);
	fingerprinter_init(&gpu->fingerprinter);

	ret = gpu_try(gpu, calls->DeviceGet(&gpu->device, index), "find the device");
	if (ret)
		return ret;
	ret = gpu_try(gpu, calls->DeviceGetPCIBusId(gpu->pci, sizeof(gpu->pci) - 1, gpu->device),
		      "read its PCI address");
	if (ret)
		return ret;
	for (char *c = gpu->pci; *c; c++)
		*c = tolower((unsigned char)*c);
	ret = driver->vendor->inspect(gpu);
	gpu->is_integrated = gpu_has(gpu, CU_DEVICE_ATTRIBUTE_INTEGRATED, false, &ret);
	if (!ret && gpu->near < 0)
		gpu->near = near_by_sysfs(gpu->pci);
	return ret;
}

static int driver_init(struct driver *driver)
{
	struct gpu_vendor *vendor = driver->vendor;
	CUresult result;
	int ret;

	ret = vendor->load(driver);
	if (ret)
		return ret;
	result = driver->calls.Init(0);
	if (!result) {
		store_relaxed(&vendor->epoch, process_epoch());
		result = driver->calls.DeviceGetCount(&driver->gpu_count);
	}
	if (!result && driver->gpu_count < 1)
		result = CUDA_ERROR_NO_DEVICE;
	if (result) {
		ret = explain(driver, result, "start the driver");
		return ret == -ENOMEM ? ret : -ENODEV;
	}
	driver->gpus = calloc(driver->gpu_count, sizeof(*driver->gpus));
	if (!driver->gpus)
		return fail_no_metadata();
	for (int i = 0; i < driver->gpu_count && !ret; i++)
		ret = gpu_init(&driver->gpus[i], driver, i);
	return ret;
}

static bool is_inherited(const struct gpu_vendor *vendor)
{
	unsigned int epoch = load_relaxed(&vendor->epoch);

	return epoch && epoch != process_epoch();
}

static int fail_inherited(const struct gpu_vendor *vendor)
{
	return fail(-ENODEV,
		    "%s was started before fork() and cannot serve the child; " FORK_ADVICE,
		    vendor->name);
}

int driver_start(struct gpu_vendor *vendor, struct driver **driver)
{
	struct driver *new;
	int ret;

	if (is_inherited(vendor))
		return fail_inherited(vendor);
	*driver = load_acquire(&vendor->driver);
	if (*driver)
		return 0;
	new = calloc(1, sizeof(*new));
	if (!new)
		return fail_no_metadata();
	new->vendor = vendor;
	ret = driver_init(new);
	if (!ret && __atomic_compare_exchange_n(&vendor->driver, driver, new, false,
						__ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
		*driver = new;
		return 0;
	}
	free(new->gpus);
	free(new);
	return ret;
}

struct driver *driver_running(const struct gpu_vendor *vendor)
{
	return is_inherited(vendor) ? NULL : load_acquire(&vendor->driver);
}

/* A context costs hundreds of MiB of a GPU's memory, so prefer a GPU that has one. */
static struct gpu_device *any_gpu(const struct driver *driver)
{
	for (int i = 0; i < driver->gpu_count; i++) {
		if (load_acquire(&driver->gpus[i].context))
			return &driver->gpus[i];
	}
	return driver->gpus;
}

int gpu_find(struct gpu_vendor *vendor, int node, struct gpu_device **gpu)
{
	struct driver *driver;
	int ret = driver_start(vendor, &driver);

	if (ret)
		return fail_in(ret == -ENOENT ? -ENODEV : ret, "%s", node_text(node).s);
	if (node_is_cpu(node)) {
		*gpu = any_gpu(driver);
		return 0;
	}
	if (BERTH_NODE_INDEX(node) >= driver->gpu_count)
		return fail(-ENODEV, "%s: %s sees only %d GPU%s; check %s and \"berth topo\"",
			    node_text(node).s, vendor->name, driver->gpu_count,
			    driver->gpu_count == 1 ? "" : "s", vendor->visible_devices);
	*gpu = &driver->gpus[BERTH_NODE_INDEX(node)];
	return 0;
}

int gpu_of(int node, struct gpu_device **gpu)
{
	return gpu_find(BERTH_NODE_KIND(node) == BERTH_KIND_HIP ? &hip_vendor : &cuda_vendor, node,
			gpu);
}

int gpu_check_process(const struct gpu_device *gpu)
{
	const struct gpu_vendor *vendor = gpu->driver->vendor;

	return is_inherited(vendor) ? fail_inherited(vendor) : exit_check(gpu->driver);
}

/* No call fails for this alone, since it may be one that frees memory. The next tries again. */
static void notice_caller(const struct scope *scope)
{
	struct saved_error cause;

	if (!scope->callers || !load_relaxed(&scope->gpu->driver->memory_count))
		return;
	error_save(&cause);
	context_remember(scope, scope->callers);
	error_restore(&cause);
}

int scope_enter(struct scope *scope, struct gpu_device *gpu)
{
	const struct gpu_vendor *vendor = gpu->driver->vendor;
	int ret;

	*scope = (struct scope){ .gpu = gpu,
				 .calls = &gpu->driver->calls,
				 .capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED };
	ret = is_inherited(vendor) ? fail_inherited(vendor) : exit_gate_enter(gpu->driver);
	if (ret)
		return ret;
	ret = vendor->push(scope);
	if (ret)
		goto out_leave;
	/*
	 * A capture in global mode is lost if any thread allocates or waits. That
	 * guards against work that a replay would miss, and ours is not to be replayed.
	 */
	ret = gpu_try(gpu, scope->calls->ThreadExchangeStreamCaptureMode(&scope->capture_mode),
		      "relax this thread's capture mode");
	if (ret)
		goto out_pop;
	exit_watch(gpu->driver);
	notice_caller(scope);
	return 0;

out_pop:
	vendor->pop(scope);
out_leave:
	exit_gate_leave(gpu->driver);
	return ret;
}

void scope_leave(struct scope *scope)
{
	scope->calls->ThreadExchangeStreamCaptureMode(&scope->capture_mode);
	scope->gpu->driver->vendor->pop(scope);
	exit_gate_leave(scope->gpu->driver);
}
