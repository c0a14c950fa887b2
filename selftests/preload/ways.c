// SPDX-License-Identifier: MIT
/* Every way to the driver leads through the gate. The driver here is newer than the layer. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "selftests/preload/fixture.h"
#include "selftests/preload/newer.h"
#include "selftests/preload/nvml.h"

#define SIZE (2 * MiB)
#define PER_THREAD_FLAG 2

typedef CUresult memset_call(CUdeviceptr, unsigned char, size_t, CUstream);

static CUdeviceptr ptr;

static void start_asleep(void)
{
	use_gpu(0);
	ptr = allocate(SIZE);
	fall_asleep();
}

/* A call that went past the gate would have found no memory there. */
static void has_woken_and_filled(CUresult result, unsigned char byte)
{
	unsigned char found = 0;

	MUST(result);
	MUST_BE(false, is_asleep());
	MUST(cuCtxSynchronize());
	MUST(cuMemcpy((uintptr_t)&found, ptr + SIZE - 1, 1));
	MUST_BE(byte, found);
	fall_asleep();
}

static void is_gated(memset_call *function)
{
	static unsigned char byte;

	MUST(!function);
	byte++;
	has_woken_and_filled(function(ptr, byte, SIZE, NULL), byte);
}

static void *driver(void)
{
	return dlopen("libcuda.so.1", RTLD_NOW);
}

PROGRAM_TEST(by_import_and_by_dlsym_under_any_name)
{
	start_asleep();
	is_gated(cuMemsetD8Async);
	is_gated(dlsym(driver(), "cuMemsetD8Async"));
	is_gated(dlsym(driver(), "cuMemsetD8Async_ptsz"));
	is_gated(dlsym(dlopen("./newer/../newer/libcuda.so.1", RTLD_NOW), "cuMemsetD8Async"));
	is_gated(dlsym(dlopen("./importer.so", RTLD_NOW), "cuMemsetD8Async"));
	is_gated(dlsym(RTLD_DEFAULT, "cuMemsetD8Async"));
}

PROGRAM_TEST(by_both_versions_of_get_proc_address)
{
	__typeof__(&cuGetProcAddress) old = NULL;
	__typeof__(&cuGetProcAddress_v2) new = dlsym(driver(), "cuGetProcAddress_v2");
	CUdriverProcAddressQueryResult status;
	void *found = NULL;

	start_asleep();
	MUST(new ("", &found, 12000, 0, &status));
	MUST(found || status != CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
	MUST(new ("cuGetProcAddress", (void **)&old, 11030, 0, NULL));
	MUST(new ("cuGetProcAddress", (void **)&new, 12000, 0, NULL));
	for (int flags = 0; flags <= PER_THREAD_FLAG; flags++) {
		MUST(old("cuMemsetD8Async", &found, 11030, flags));
		is_gated(found);
		MUST(new ("cuMemsetD8Async", &found, 13000, flags, &status));
		is_gated(found);
	}
}

PROGRAM_TEST(a_per_thread_variant_means_the_threads_own_stream)
{
	CUresult (*begin)(CUstream, CUstreamCaptureMode) =
		dlsym(driver(), "cuStreamBeginCapture_v2_ptsz");
	CUresult (*alloc)(CUdeviceptr *, size_t, CUstream);
	CUdeviceptr in_graph;
	CUgraph graph;

	start_asleep();
	MUST(cuGetProcAddress_v2("cuMemAllocAsync", (void **)&alloc, 12000, PER_THREAD_FLAG, NULL));
	MUST(begin(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL));
	MUST(alloc(&in_graph, SIZE, NULL));
	MUST(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
	MUST_BE(true, EVENTUALLY(pool_of(getpid()).fixed_bytes == SIZE));
	fall_asleep();
}

PROGRAM_TEST(a_function_that_a_newer_driver_adds)
{
	CUresult (*by_library)(CUdeviceptr, size_t);
	__typeof__(&cuFillSum) by_name;

	start_asleep();
	has_woken_and_filled(FILL_WITH_55(cuFillSum, ptr, SIZE), 55);
	is_gated(cuMemsetD8Async);
	by_name = dlsym(driver(), "cuFillSum");
	has_woken_and_filled(FILL_WITH_55(by_name, ptr, SIZE), 55);
	is_gated(cuMemsetD8Async);
	by_library = dlsym(dlopen("./importer.so", RTLD_NOW), "importer_fill");
	has_woken_and_filled(by_library(ptr, SIZE), 55);
}

PROGRAM_TEST(dlsym_keeps_its_meaning)
{
	int (*is_last)(void) = dlsym(dlopen("./importer.so", RTLD_NOW), "importer_is_last");

	MUST_BE(true, is_last());
	dlerror();
	MUST(!dlsym(driver(), "cuMemAlloc_v2") || dlerror());
	MUST(dlsym(driver(), "cuNothing") || !dlerror());
	/* The shim exports these two, but neither this driver nor NVML is there to back them. */
	MUST(dlsym(RTLD_DEFAULT, "cuTexRefCreate") || !dlerror());
	MUST(!!dlsym(RTLD_DEFAULT, "nvmlDeviceGetMemoryInfo"));
}

PROGRAM_TEST(an_open_gate_makes_no_system_call)
{
	struct sock_filter only_exit[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	struct sock_fprog filter = { ARRAY_SIZE(only_exit), only_exit };

	start_asleep();
	MUST(cuDoNothing());
	MUST_BE(false, is_asleep());
	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
	for (int i = 0; i < 1000; i++)
		MUST(cuDoNothing());
	syscall(SYS_exit_group, 0);
}

static size_t free_by_nvml(void)
{
	void *nvml = dlopen("./libnvidia-ml.so.1", RTLD_NOW);
	int (*get)(void *, struct nvml_memory *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo");
	int (*get_v2)(void *, struct nvml_memory_v2 *) = dlsym(nvml, "nvmlDeviceGetMemoryInfo_v2");
	struct nvml_memory_v2 v2;
	struct nvml_memory v1;

	MUST(get(NULL, &v1));
	MUST(get_v2(NULL, &v2));
	MUST_BE(v1.free, v2.free);
	MUST_BE(v1.total, v1.free + v1.used);
	return v1.free;
}

static void hold(int index)
{
	use_gpu(0);
	allocate(MOST);
	step(index);
	AWAIT_CUE(1);
}

static void ask_nvml(int index)
{
	MUST(free_by_nvml() < MOST + 8 * MiB);
	MUST_BE(0, pool_of(getpid()).pid);
	use_gpu(0);
	allocate(8 * MiB);
	MUST_BE(free_memory(), free_by_nvml());
}

SHARED_TEST(nvml_reports_what_the_program_could_have)
{
	pid_t holder = program_start(hold, 0, NULL);

	ASSERT_TRUE(EVENTUALLY(steps_of(0)));
	ASSERT_EQ(0, program_wait(program_start(ask_nvml, 1, NULL)));
	give_cue();
	ASSERT_EQ(0, program_wait(holder));
}

TEST_HARNESS_MAIN
