// SPDX-License-Identifier: MIT
/*
 * calls [MIB]: what each driver call of a sleep and a wake costs on GPU 0, for buffers of up to
 * MIB, and which of those calls wait for an unrelated kernel. It does not use Berth.
 */
#include <sys/mman.h>

#include "selftests/cuda/kernels.h"
#include "selftests/cuda/measure.h"

#define BUSY_MS 300
#define BUSY_NS (BUSY_MS * UINT64_C(1000000))

static CUmemAllocationProp prop = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
				    .location.type = CU_MEM_LOCATION_TYPE_DEVICE };
static CUmemAccessDesc desc = { .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
				.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
static CUmemGenericAllocationHandle handle;
static CUdeviceptr ptr;
static CUstream stream;
static void *host, *bystander;
static size_t size;

/* The life of a buffer and its backup, in order, as X(name, call). */
/* clang-format off */
#define LIFE(X) \
	X(AddressReserve, cuda()->MemAddressReserve(&ptr, size, 0, 0, 0)) \
	X(Create, cuda()->MemCreate(&handle, size, &prop, 0)) \
	X(Map, cuda()->MemMap(ptr, size, 0, handle, 0)) \
	X(SetAccess, cuda()->MemSetAccess(ptr, size, &desc, 1)) \
	X(HostRegister, cuda()->MemHostRegister(host, size, CU_MEMHOSTREGISTER_PORTABLE)) \
	X(StreamCreate, cuda()->StreamCreate(&stream, CU_STREAM_NON_BLOCKING)) \
	X(CopyToGpu, copy(ptr, (uintptr_t)host)) \
	X(CopyToHost, copy((uintptr_t)host, ptr)) \
	X(StreamDestroy, cuda()->StreamDestroy(stream)) \
	X(HostUnregister, cuda()->MemHostUnregister(host)) \
	X(Unmap, cuda()->MemUnmap(ptr, size)) \
	X(Release, cuda()->MemRelease(handle)) \
	X(AddressFree, cuda()->MemAddressFree(ptr, size))
/* clang-format on */

static CUresult copy(CUdeviceptr dst, CUdeviceptr src)
{
	return cuda()->MemcpyAsync(dst, src, size, stream) ?: cuda()->StreamSynchronize(stream);
}

#define DEFINE_STEP(name, call)       \
	static void step_##name(void) \
	{                             \
		check(call, #name);   \
	}
#define LIST_STEP(name, call) { #name, step_##name },

LIFE(DEFINE_STEP)

static const struct {
	const char *name;
	void (*run)(void);
} steps[] = { LIFE(LIST_STEP) };

#define STEP_COUNT ARRAY_SIZE(steps)

static void nap(void *data)
{
	usleep(on_a_model() ? 0 : BUSY_MS * 1000);
}

/* Where no kernel can be loaded, a host function keeps the stream busy instead. */
static void keep_busy(void)
{
	if (cuda()->LaunchKernel)
		MUST(cuda_spin(bystander, on_a_model() ? 0 : BUSY_NS));
	else
		MUST(cuda()->LaunchHostFunc(bystander, nap, NULL));
}

static void find_waits(bool *waits)
{
	size = 2 * MiB;
	for (size_t i = 0; i < STEP_COUNT; i++) {
		keep_busy();
		steps[i].run();
		waits[i] = !cuda_stream_busy(bystander);
		MUST(cuda_stream_wait(bystander));
	}
}

static void time_steps(double *microseconds)
{
	double samples[STEP_COUNT][ROUNDS];

	for (int round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < STEP_COUNT; i++) {
			double start = now();

			steps[i].run();
			samples[i][round] = now() - start;
		}
	}
	for (size_t i = 0; i < STEP_COUNT; i++)
		microseconds[i] = median(samples[i]) * 1e6;
}

/* Huge pages that are faulted in, as Berth's backups are. */
static void map_host(size_t bytes)
{
	char *raw = mmap(NULL, bytes + 2 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			 -1, 0);

	check(raw == MAP_FAILED, "mmap");
	host = (void *)align_up((uintptr_t)raw, 2 * MiB);
	madvise(host, bytes, MADV_HUGEPAGE);
	memset(host, 1, bytes);
}

int main(int argc, char **argv)
{
	static const size_t mibs[] = { 2, 16, 128, 1024 };
	size_t most = mib_argument(argc, argv), count = 1;
	double times[ARRAY_SIZE(mibs)][STEP_COUNT];
	bool waits[STEP_COUNT];

	while (count < ARRAY_SIZE(mibs) && mibs[count] <= most)
		count++;
	map_host(mibs[count - 1] * MiB);
	MUST(cuda_push(0));
	MUST(cuda_stream_create(0, &bystander));
	for (size_t i = 0; i < count; i++) {
		size = mibs[i] * MiB;
		time_steps(times[i]);
	}
	find_waits(waits);

	printf("Driver calls in microseconds%s.\n%-16s",
	       on_a_model() ? "; a model says nothing of a GPU" : "", "");
	for (size_t i = 0; i < count; i++)
		printf(" %6zu MiB", mibs[i]);
	printf("  waits for another stream's %s\n",
	       cuda()->LaunchKernel ? "kernel" : "host function");
	for (size_t step = 0; step < STEP_COUNT; step++) {
		printf("%-16s", steps[step].name);
		for (size_t i = 0; i < count; i++)
			printf(" %10.1f", times[i][step]);
		printf("  %s\n", waits[step] ? "YES" : "no");
	}
	return 0;
}
