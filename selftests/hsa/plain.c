// SPDX-License-Identifier: MIT
/*
 * A HIP program that knows nothing of Berth. It reads commands of the form "NAME NUMBER" and answers
 * each with a number, which is 0 for success unless the command says otherwise. It works on one
 * block. The model makes each of its kernels read that block, so one that runs during a sleep faults.
 */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "preload/hsa/rocr.h"
#include "selftests/hsa/client.h"

#define HIP(name, ...) CALL(library, hip##name, __VA_ARGS__)
#define TO_DEVICE 1
#define TO_HOST 2
#define LARGE_BAR_ATTRIBUTE 10011
#define STEP (8 * MiB)
#define GRAPH_BYTES (64 * KiB)

struct location {
	int type, id;
};

struct properties {
	int type, handle_types;
	struct location location;
	void *unused[2];
};

struct access {
	struct location location;
	int flags;
};

struct ipc_handle {
	char bytes[64];
};

static void *library, *stream, *graph, *scratch;
static uint64_t *block, *twin, *host, *graph_source;
static size_t size;
static int device;
static pthread_t worker;
static long rounds;
static bool stopping;

static long set_quirk(const char *name, size_t number)
{
	char text[24];

	snprintf(text, sizeof(text), "%zu", number);
	return model_kfd() ? model_kfd()->set(name, text) : 0;
}

static long use_block(void)
{
	return set_quirk("kernel-reads", (size_t)block);
}

static long use_gpu(long index)
{
	device = index;
	return HIP(SetDevice, device);
}

static long allocate(long mib)
{
	size = mib * MiB;
	return HIP(Malloc, &block, size) ?: use_block();
}

static long allocate_on_stream(long mib)
{
	size = mib * MiB;
	return HIP(MallocAsync, &block, size, stream) ?:
		       HIP(StreamSynchronize, stream) ?:
							use_block();
}

static long create_handle(void **handle)
{
	struct properties properties = { .type = 1, .handle_types = 1, .location = { 1, device } };

	return HIP(MemCreate, handle, STEP, &properties, 0ULL);
}

static long map_and_release(void *addr, void *handle)
{
	struct access access = { { 1, device }, 3 };

	return HIP(MemMap, addr, STEP, 0UL, handle, 0ULL) ?:
		       HIP(MemRelease, handle)		  ?:
		       HIP(MemSetAccess, addr, STEP, &access, 1UL);
}

/* The block is several handles. */
static long allocate_mapped(long mib)
{
	void *handle;
	long ret;

	size = mib * MiB;
	ret = HIP(MemAddressReserve, &block, size, 0UL, NULL, 0ULL);
	for (size_t done = 0; done < size && !ret; done += STEP)
		ret = create_handle(&handle) ?: map_and_release((char *)block + done, handle);
	return ret ?: use_block();
}

/* The block and its twin are one handle, of which the twin maps an import. */
static long allocate_twins(long unused)
{
	void *handle, *imported;
	int fd;

	size = STEP;
	if (HIP(MemAddressReserve, &block, size, 0UL, NULL, 0ULL) ||
	    HIP(MemAddressReserve, &twin, size, 0UL, NULL, 0ULL) || create_handle(&handle))
		return 1;
	if (HIP(MemExportToShareableHandle, &fd, handle, 1, 0ULL) ||
	    HIP(MemImportFromShareableHandle, &imported, &fd, 1))
		return 2;
	return map_and_release(block, handle) ?: map_and_release(twin, imported);
}

static long use_twin(long unused)
{
	block = twin;
	size = STEP;
	return 0;
}

static long unmap(long unused)
{
	char *start = (char *)block;
	long ret;

	block = NULL;
	ret = use_block();
	for (size_t done = 0; done < size && !ret; done += STEP)
		ret = HIP(MemUnmap, start + done, STEP);
	return ret ?: HIP(MemAddressFree, start, size);
}

static long release(long unused)
{
	void *old = block;

	block = NULL;
	return use_block() ?: HIP(Free, old);
}

static uint64_t word_of(long seed, size_t index)
{
	return (index + 1) * 0x9e3779b97f4a7c15 + seed;
}

static long write_block(long seed)
{
	long ret = 0;

	for (size_t done = 0; done < size && !ret; done += STEP) {
		for (size_t i = 0; i < STEP / sizeof(*host); i++)
			host[i] = word_of(seed, done / sizeof(*host) + i);
		ret = HIP(Memcpy, (char *)block + done, host, STEP, TO_DEVICE);
	}
	return ret;
}

static long check_block(long seed)
{
	long ret = 0;

	for (size_t done = 0; done < size && !ret; done += STEP) {
		ret = HIP(Memcpy, host, (char *)block + done, STEP, TO_HOST);
		for (size_t i = 0; i < STEP / sizeof(*host) && !ret; i++)
			ret = host[i] != word_of(seed, done / sizeof(*host) + i);
	}
	return ret;
}

/* These two go through the BAR. A poke spoils the block for a check, until the next one. */
static long peek(long seed)
{
	return load_relaxed(block + 1) != word_of(seed, 1);
}

static long poke(long unused)
{
	store_relaxed(block + 1, ~load_relaxed(block + 1));
	return 0;
}

/* HIP fills by a kernel. */
static long launch(long microseconds)
{
	return set_quirk("kernel-time", microseconds) ?:
							HIP(MemsetAsync, scratch, 1, 256UL, stream);
}

/* Only a real GPU writes the bytes. */
static long fill(long byte)
{
	return HIP(MemsetAsync, block, (int)byte, size, stream);
}

static long check_fill(long byte)
{
	long ret = HIP(StreamSynchronize, stream);

	for (size_t done = 0; done < size && !ret; done += STEP) {
		ret = HIP(Memcpy, host, (char *)block + done, STEP, TO_HOST);
		for (size_t i = 0; i < STEP / sizeof(*host) && !ret; i++)
			ret = host[i] != byte * 0x0101010101010101UL;
	}
	return ret;
}

static long has_large_bar(long unused)
{
	int value = 0;

	return HIP(DeviceGetAttribute, &value, LARGE_BAR_ATTRIBUTE, device) ? -1 : value;
}

static long synchronize(long unused)
{
	return HIP(StreamSynchronize, stream);
}

static long capture(long unused)
{
	void *captured;

	return HIP(HostMalloc, &graph_source, GRAPH_BYTES, 0U)				     ?:
		       HIP(StreamBeginCapture, stream, 0)				     ?:
		       HIP(MemsetAsync, scratch, 1, 256UL, stream)			     ?:
		       HIP(MemcpyAsync, block, graph_source, GRAPH_BYTES, TO_DEVICE, stream) ?:
		       HIP(StreamEndCapture, stream, &captured)				     ?:
		       HIP(GraphInstantiate, &graph, captured, NULL, NULL, 0UL);
}

/* The graph writes the start of the block as write_block() would. */
static long replay(long seed)
{
	for (size_t i = 0; i < GRAPH_BYTES / sizeof(*host); i++)
		graph_source[i] = word_of(seed, i);
	return HIP(GraphLaunch, graph, stream) ?: synchronize(0);
}

static void *work(void *unused)
{
	long ret = use_gpu(device);

	while (!ret && !load_relaxed(&stopping)) {
		ret = launch(2000) ?: HIP(MemcpyAsync, host, block, MiB, TO_HOST, stream);
		ret = ret ?: synchronize(0);
		__atomic_add_fetch(&rounds, 1, __ATOMIC_RELAXED);
	}
	return (void *)ret;
}

static long start_working(long unused)
{
	return pthread_create(&worker, NULL, work, NULL);
}

/* Returns once the worker has done so many more rounds. */
static long await_rounds(long more)
{
	long goal = load_relaxed(&rounds) + more;

	while (load_relaxed(&rounds) < goal)
		usleep(1000);
	return 0;
}

static long stop_working(long unused)
{
	void *ret;

	store_relaxed(&stopping, true);
	return pthread_join(worker, &ret) ?: (long)ret;
}

static long open_to_peer(long peer)
{
	return HIP(SetDevice, (int)peer)		       ?:
		       HIP(DeviceEnablePeerAccess, device, 0U) ?:
								 use_gpu(device);
}

/* Whether a kernel on @gpu would find the block's first word as @seed 0 wrote it. */
static long read_from(long gpu)
{
	uint64_t word;

	return model_kfd()->read(gpu, &word, block, sizeof(word)) ?: word != word_of(0, 0);
}

static long free_mib(long unused)
{
	size_t free_bytes, total;

	return HIP(MemGetInfo, &free_bytes, &total) ? -1 : (long)(free_bytes / MiB);
}

/* The handle goes to the file of descriptor @fd, which all tenants share. */
static long export_block(long fd)
{
	struct ipc_handle handle;

	return HIP(IpcGetMemHandle, &handle, block) ?:
		       pwrite(fd, &handle, sizeof(handle), 0) != sizeof(handle);
}

static long import_block(long fd)
{
	int (*open_handle)(void *, struct ipc_handle, unsigned int) =
		dlsym(library, "hipIpcOpenMemHandle");
	struct ipc_handle handle;

	size = STEP;
	if (pread(fd, &handle, sizeof(handle), 0) != sizeof(handle))
		return -1;
	return open_handle(&block, handle, 1);
}

static long close_import(long unused)
{
	return HIP(IpcCloseMemHandle, block);
}

/* ROCr's own copy and fill, and its answer about a pointer, as libraries beside HIP use them. */
static long use_rocr(long unused)
{
	struct rocr_pointer info = { sizeof(info) };
	uint32_t words[3];

	if (CALL(library, hsa_amd_pointer_info, block + 100, &info, NULL, NULL, NULL) ||
	    info.type != 1 || info.agent_base != block || info.bytes != size)
		return 1;
	if (CALL(library, hsa_amd_memory_fill, block, 0x01020304U, 1001UL) ||
	    CALL(library, hsa_memory_copy, words, (uint32_t *)block + 999, sizeof(words)))
		return 2;
	return words[0] != 0x01020304 || words[1] != words[0] || words[2] == words[0];
}

static void *signal_later(void *signal)
{
	usleep(600000);
	CALL(library, hsa_signal_store_screlease, signal, 0L);
	return NULL;
}

/* Queues a copy from the block that starts only after a while, on a queue of ROCr's own. */
static long copy_later(long unused)
{
	struct rocr_pointer from = { sizeof(from) }, to = { sizeof(to) };
	void *start, *done;
	pthread_t thread;

	if (CALL(library, hsa_amd_pointer_info, block, &from, NULL, NULL, NULL) ||
	    CALL(library, hsa_amd_pointer_info, host, &to, NULL, NULL, NULL) ||
	    CALL(library, hsa_signal_create, 1L, 0U, NULL, &start) ||
	    CALL(library, hsa_signal_create, 1L, 0U, NULL, &done))
		return 1;
	return CALL(library, hsa_amd_memory_async_copy, host, to.owner, block, from.owner, MiB, 1U, &start, done) ?:
		       pthread_create(&thread, NULL, signal_later, start);
}

/* Blocks of 1 MiB, which nothing writes or checks. */
static long allocate_small(long count)
{
	long ret = 0;

	for (size = MiB; count && !ret; count--)
		ret = HIP(Malloc, &block, size);
	return ret;
}

static void exit_with_7(int number)
{
	_exit(7);
}

static long handle_faults(long unused)
{
	return signal(SIGSEGV, exit_with_7) != SIG_DFL;
}

/* A block that has been freed is no longer the gate's. */
static long crash(long unused)
{
	uint64_t *old = block;

	return release(0) ?: (long)load_relaxed(old);
}

static long count_faults(long unused)
{
	return model_kfd() ? (long)model_kfd()->faults() : 0;
}

static long count_dispatches(long unused)
{
	void *profiler = dlopen("./profiler.so", RTLD_NOW | RTLD_NOLOAD);

	return profiler ? CALL(profiler, profiler_count, 0) : -1;
}

static long lack_scratch(long private_size)
{
	void *profiler = dlopen("./profiler.so", RTLD_NOW | RTLD_NOLOAD);

	return profiler ? CALL(profiler, profiler_lack_scratch, private_size) : -1;
}

static const struct {
	const char *name;
	long (*run)(long number);
} commands[] = {
	{ "gpu", use_gpu },
	{ "malloc", allocate },
	{ "async", allocate_on_stream },
	{ "map", allocate_mapped },
	{ "twins", allocate_twins },
	{ "twin", use_twin },
	{ "small", allocate_small },
	{ "copy-later", copy_later },
	{ "unmap", unmap },
	{ "free", release },
	{ "write", write_block },
	{ "check", check_block },
	{ "peek", peek },
	{ "poke", poke },
	{ "launch", launch },
	{ "fill", fill },
	{ "filled", check_fill },
	{ "large-bar", has_large_bar },
	{ "sync", synchronize },
	{ "capture", capture },
	{ "replay", replay },
	{ "work", start_working },
	{ "rounds", await_rounds },
	{ "rest", stop_working },
	{ "peer", open_to_peer },
	{ "read-from", read_from },
	{ "free-mib", free_mib },
	{ "export", export_block },
	{ "import", import_block },
	{ "close", close_import },
	{ "rocr", use_rocr },
	{ "handler", handle_faults },
	{ "crash", crash },
	{ "faults", count_faults },
	{ "scratch", lack_scratch },
	{ "dispatches", count_dispatches },
};

static long run(const char *name, long number)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (!strcmp(commands[i].name, name))
			return commands[i].run(number);
	return -1;
}

int main(void)
{
	char line[64], *number;

	library = open_hip();
	if (!library || HIP(StreamCreate, &stream) || HIP(Malloc, &scratch, 256UL) ||
	    HIP(HostMalloc, &host, STEP, 0U))
		return EXIT_FAILURE;
	while (fgets(line, sizeof(line), stdin) && (number = strchr(line, ' '))) {
		*number++ = '\0';
		dprintf(STDOUT_FILENO, "%ld\n", run(line, strtol(number, NULL, 10)));
	}
	return count_faults(0) ? EXIT_FAILURE : EXIT_SUCCESS;
}
