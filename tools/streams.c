// SPDX-License-Identifier: MIT
#include <dlfcn.h>

#include "tools/cli.h"
#include "tools/streams.h"

/* CU_STREAM_NON_BLOCKING and hipStreamNonBlocking. */
#define STREAM_NON_BLOCKING 1

static const char *const hip_names[] = { "libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
					 "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so" };

static const char *failed(const char *call, int code)
{
	static char message[128];

	snprintf(message, sizeof(message), "cannot make streams: %s gave error %d", call, code);
	return message;
}

/* A runtime that was preloaded comes before any other. */
static void *load_hip(void)
{
	void *library = NULL;

	if (dlsym(RTLD_DEFAULT, "hipStreamCreateWithFlags"))
		return dlopen(NULL, RTLD_NOW);
	for (size_t i = 0; i < ARRAY_SIZE(hip_names) && !library; i++)
		library = dlopen(hip_names[i], RTLD_NOW | RTLD_GLOBAL);
	return library;
}

const char *streams_load(struct streams *streams, int node)
{
	*streams = (struct streams){ .node = node };
	if (BERTH_NODE_KIND(node) != BERTH_KIND_HIP)
		return NULL;
	streams->library = load_hip();
	if (!streams->library)
		return "cannot load libamdhip64.so; add its folder to LD_LIBRARY_PATH, or use amdN, which needs no HIP";
	return NULL;
}

static const char *start_hip(struct streams *streams)
{
	int (*set_device)(int ordinal) = dlsym(streams->library, "hipSetDevice");
	int code;

	streams->create = dlsym(streams->library, "hipStreamCreateWithFlags");
	streams->destroy = dlsym(streams->library, "hipStreamDestroy");
	if (!set_device || !streams->create || !streams->destroy)
		return "the HIP runtime lacks the stream calls";
	code = set_device(BERTH_NODE_INDEX(streams->node));
	return code ? failed("hipSetDevice", code) : NULL;
}

/* Streams are made in the current context, and Berth's pools live in the primary one. */
static const char *start_cuda(struct streams *streams)
{
	void *library = streams->library;
	int (*get_device)(int *device, int ordinal) = dlsym(library, "cuDeviceGet");
	int (*retain)(void **context, int device) = dlsym(library, "cuDevicePrimaryCtxRetain");
	int (*set_current)(void *context) = dlsym(library, "cuCtxSetCurrent");
	int code;

	streams->create = dlsym(library, "cuStreamCreate");
	streams->destroy = dlsym(library, "cuStreamDestroy_v2");
	if (!get_device || !retain || !set_current || !streams->create || !streams->destroy)
		return "libcuda.so.1 lacks the stream calls";
	code = get_device(&streams->device, BERTH_NODE_INDEX(streams->node));
	if (code)
		return failed("cuDeviceGet", code);
	code = retain(&streams->context, streams->device);
	if (code)
		return failed("cuDevicePrimaryCtxRetain", code);
	code = set_current(streams->context);
	return code ? failed("cuCtxSetCurrent", code) : NULL;
}

const char *streams_start(struct streams *streams)
{
	if (BERTH_NODE_KIND(streams->node) == BERTH_KIND_HIP)
		return start_hip(streams);
	if (BERTH_NODE_KIND(streams->node) != BERTH_KIND_CUDA)
		return NULL;
	streams->library = dlopen("libcuda.so.1", RTLD_NOW);
	return streams->library ? start_cuda(streams) : dlerror();
}

const char *streams_get(struct streams *streams, uint64_t id, void **stream)
{
	struct id_record *record = idmap_find(&streams->by_id, id);

	if (!record) {
		int code = streams->create(stream, STREAM_NON_BLOCKING);

		if (code)
			return failed(streams->context ? "cuStreamCreate" :
							 "hipStreamCreateWithFlags",
				      code);
		record = must_have(
			idmap_add(&streams->by_id,
				  &(struct id_record){ .id = id, .line = 1, .ptr = *stream }));
	}
	*stream = record->ptr;
	return NULL;
}

/* The library stays loaded: Berth still uses it. */
void streams_close(struct streams *streams)
{
	for (struct id_record *record = NULL; (record = idmap_next(&streams->by_id, record));)
		streams->destroy(record->ptr);
	idmap_free(&streams->by_id);
	if (streams->context) {
		int (*release)(int device) =
			dlsym(streams->library, "cuDevicePrimaryCtxRelease_v2");

		if (release)
			release(streams->device);
	}
}
