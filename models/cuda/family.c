// SPDX-License-Identifier: MIT
/* The machines of the CUDA model, and of the HIP model that lies on top of it. */
#include <stdio.h>
#include <string.h>

#include "models/cuda/family.h"

static const struct model_name cuda_machines[] = {
	{ "h100x2", "two H100s of 80 GiB that are peers, under CUDA 13.0" },
	{ "h100x1", "one of them" },
	{ "h100x8", "eight of them" },
	{ NULL }
};

static const struct model_name hip_machines[] = {
	{ "hipx2", "h100x2 behind a HIP 7.2 runtime that has the known faults of HIP" }, { NULL }
};

static const struct model_name options[] = {
	{ "init-error", "the error of cuInit: 34 is the stub library, 803 a mismatch" },
	{ "missing", "the name of a call that cuGetProcAddress does not find" },
	{ "near", "the NUMA node nearest each GPU; may be -1" },
	{ "refuse-numa", "a NUMA node on which cuMemCreate fails" },
	{ "register-max", "the largest size that cuMemHostRegister takes" },
	{ "register-alias", "registered memory gets another address on the GPU" },
	{ "no-peers", "GPUs cannot reach each other's memory" },
	{ "no-rdma", "GPUs lack GPUDirect RDMA" },
	{ "no-vmm", "GPUs lack virtual memory management" },
	{ "imex", "the machine has an IMEX channel, so memory can have fabric handles" },
	{ "integrated", "GPUs say that their memory is the host's" },
	{ "large-bar", "the CPU can map the memory of a HIP 7.2 GPU" },
	{ "wsl", "RDMA memory cannot be given access, and a full GPU is \"not ready\"" },
	{ "keep-released", "the memory of a released buffer never returns" },
	{ "skip-kernels", "no kernel runs any code, not even one that the model has a twin of" },
	{ "no-jit", "the driver cannot compile PTX" },
	{ "context-size", "how much of its GPU each context takes" },
	{ "module-size", "how much of its GPU each module takes" },
	{ "spin", "in the timed mode, waits keep a CPU busy where the driver's do" },
	{ "timed", "calls and copies take this NUMBER of times what they cost on an H100" },
	{ "rival-on-query", "a rival takes all free memory after each cuMemGetInfo" },
	{ NULL }
};

int version_option(int fallback)
{
	const char *text = model_option("driver");
	unsigned int major, minor;
	char rest;

	if (!text)
		return fallback;
	if (sscanf(text, "%2u.%1u%c", &major, &minor, &rest) != 2)
		return -1;
	return major * 1000 + minor * 10;
}

static bool listed(const struct model_name *names, const char *machine)
{
	while (names->name && strcmp(names->name, machine))
		names++;
	return names->name;
}

static bool has_cuda_machine(const char *machine)
{
	return listed(cuda_machines, machine);
}

static bool has_hip_machine(const char *machine)
{
	return listed(hip_machines, machine);
}

static int prepare(const char *machine, int oldest, int newest)
{
	int version = version_option(newest);

	if (version < oldest || version > newest) {
		model_say("--driver takes a version from %d.%d to %d.%d on %s", oldest / 1000,
			  oldest % 1000 / 10, newest / 1000, newest % 1000 / 10, machine);
		return -1;
	}
	for (int count = strrchr(machine, 'x')[1] - '0'; count; count--)
		model_add_gpu(model_number("vram", 80 * GiB));
	return 0;
}

static int prepare_cuda(const char *machine)
{
	return prepare(machine, 11030, NEWEST_CUDA);
}

/* Tests tell by this variable that the CUDA model is there too. */
static int prepare_hip(const char *machine)
{
	return prepare(machine, 6000, NEWEST_HIP) ?: setenv(cuda_family.variable, "", 1);
}

const struct model_family cuda_family = {
	.variable = "BERTH_MODEL_CUDA",
	.module = "cuda/libcuda.so.1",
	.machines = cuda_machines,
	.options = options,
	.has_machine = has_cuda_machine,
	.prepare = prepare_cuda,
};

const struct model_family hip_family = {
	.variable = "BERTH_MODEL_HIP",
	.module = "cuda/libamdhip64.so.6",
	.preload = true,
	.machines = hip_machines,
	.options = options,
	.has_machine = has_hip_machine,
	.prepare = prepare_hip,
};
