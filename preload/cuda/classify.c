// SPDX-License-Identifier: MIT
/* Which calls wake nothing. Every call that is not named here or by a hook counts as work. */
#include <stdio.h>
#include <stdlib.h>

#include "preload/cuda/call.h"

/* Each name has a space on both sides. */
static const char queries[] =
	" cuInit cuDriverGetVersion cuGetErrorName cuGetErrorString cuGetExportTable"
	" cuDeviceCanAccessPeer cuDeviceComputeCapability cuDeviceGet cuDeviceGetAttribute"
	" cuDeviceGetByPCIBusId cuDeviceGetCount cuDeviceGetDefaultMemPool"
	" cuDeviceGetGraphMemAttribute cuDeviceGetMemPool cuDeviceGetName cuDeviceGetP2PAttribute"
	" cuDeviceGetPCIBusId cuDeviceGetProperties cuDeviceGetUuid cuDeviceTotalMem"
	" cuDevicePrimaryCtxGetState cuDevicePrimaryCtxSetFlags"
	" cuCtxGetApiVersion cuCtxGetCurrent cuCtxGetDevice cuCtxGetFlags cuCtxGetId cuCtxGetLimit"
	" cuCtxGetStreamPriorityRange cuCtxPopCurrent cuCtxPushCurrent cuCtxSetCurrent"
	" cuEventElapsedTime cuEventQuery cuMemAddressReserve cuMemGetAllocationGranularity"
	" cuMemHostGetDevicePointer cuMemHostGetFlags cuModuleGetLoadingMode"
	" cuStreamGetCaptureInfo cuStreamGetCtx cuStreamGetDevice cuStreamGetFlags cuStreamGetId"
	" cuStreamGetPriority cuStreamIsCapturing cuStreamQuery cuThreadExchangeStreamCaptureMode ";

static const char quiet_calls[] =
	" cuCtxSynchronize cuEventSynchronize cuStreamSynchronize"
	" cuDestroyExternalMemory cuDestroyExternalSemaphore cuDeviceGraphMemTrim cuEventDestroy"
	" cuGraphDestroy cuGraphExecDestroy cuGreenCtxDestroy cuLibraryUnload cuLinkDestroy"
	" cuMemFreeHost cuMemHostUnregister cuModuleUnload cuMulticastUnbind cuProfilerStop"
	" cuSurfObjectDestroy cuTexObjectDestroy cuUserObjectRelease ";

static const char host_calls[] = " cuMemAllocHost cuMemHostAlloc cuMemHostRegister ";

static const char launches[] = " cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel ";

static const struct hook *const hook_tables[] = {
	alloc_hooks, async_hooks,  capture_hooks, context_hooks, fixed_hooks,
	ipc_hooks,   lookup_hooks, nvml_hooks,	  pointer_hooks, vmm_hooks,
};

static bool is_among(const char *name, const char *names)
{
	char word[128];

	snprintf(word, sizeof(word), " %.120s ", name);
	return strstr(names, word);
}

/* The hook with that @revision or, if that is 0, the latest that @version has. */
static const struct hook *find_hook(const char *name, int revision, int version)
{
	const struct hook *found = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(hook_tables); i++)
		for (const struct hook *hook = hook_tables[i]; hook->name; hook++)
			if (!strcmp(hook->name, name) &&
			    (revision ? hook->revision == revision : hook->since <= version))
				found = hook;
	return found;
}

static void classify(const char *name, int revision, int version, struct front_route *route)
{
	route->hook = find_hook(name, revision, version);
	route->launches = is_among(name, launches);
	if (route->hook)
		route->kind = CALL_HOOKED;
	else if (is_among(name, queries) || !strncmp(name, "nvml", strlen("nvml")))
		route->kind = CALL_QUERY;
	else if (is_among(name, quiet_calls))
		route->kind = CALL_QUIET;
	else
		route->kind = is_among(name, host_calls) ? CALL_HOST_WORK : CALL_WORK;
}

/* A symbol is a name, then perhaps a revision such as _v2, and then perhaps _ptsz or _ptds. */
void classify_symbol(const char *symbol, struct front_route *route)
{
	const char *suffix = strchrnul(symbol, '_');
	int revision = strncmp(suffix, "_v", 2) ? 1 : (int)strtol(suffix + 2, NULL, 10);
	char name[120];

	snprintf(name, sizeof(name), "%.*s", (int)(suffix - symbol), symbol);
	route->per_thread = strstr(suffix, "_pt");
	classify(name, revision ?: 1, 0, route);
}

void classify_lookup(const char *name, int version, struct front_route *route)
{
	classify(name, 0, version, route);
}
