/* SPDX-License-Identifier: MIT */
/*
 * What the models charge in their timed mode, with the source of each figure. A figure that is
 * marked "assumed" has none. Nobody has measured any of them with Berth on a GPU.
 */
#ifndef MODELS_COMMON_COSTS_H
#define MODELS_COMMON_COSTS_H

#include <stdint.h>

enum cost_kind {
	/* A process makes one of these calls at a time, since the driver holds a lock. */
	COST_CREATE,
	COST_MAP,
	COST_SET_ACCESS,
	COST_UNMAP,
	COST_RELEASE,
	COST_REGISTER,
	COST_UNREGISTER,
	COST_HOST_ALLOC,
	COST_QUEUE, /* Making or destroying one. */
	/* Any call into the driver, on top of the above. These overlap. */
	COST_OTHER,
	/* From a submission until an idle engine starts on it. */
	COST_LATENCY,
	/* Work for a GPU's engines. Each direction of the link does one copy at a time. */
	COST_UPLOAD,
	COST_DOWNLOAD,
	COST_PAGEABLE_UPLOAD,
	COST_PAGEABLE_DOWNLOAD,
	COST_ON_DEVICE, /* Fills, and copies that do not touch the host. */
	/* A GPU runs one kernel at a time. */
	COST_KERNEL, /* One that is bound by the bytes that it reads. */
	COST_SPIN,   /* One that lasts as long as it is told; nanoseconds stand for its bytes. */
	NR_COSTS,
};

struct cost {
	double us;	 /* Each time. */
	double gb_per_s; /* For the bytes, unless it is 0. */
};

/*
 * The first five are from the "ForkedKV" lab notes (H100, driver 580.82), which are informal.
 * Table 3 of vAttention (ASPLOS '25) has 29, 2, 38, 34 and 23 us. Both are for 2 MiB, and
 * pytorch#96995 reports that the costs go by the handle and not by its size.
 *
 * Assumed: which calls are serialized, that none of them holds up a copy, the microsecond between
 * two copies, and that neither direction of the link slows the other.
 */
static const struct cost h100_costs[NR_COSTS] = {
	[COST_CREATE] = { 19 },
	[COST_MAP] = { 1.4 },
	[COST_SET_ACCESS] = { 67 },
	[COST_UNMAP] = { 38 },
	[COST_RELEASE] = { 35 },
	[COST_REGISTER] = { 0, 10 },	      /* vllm#51080, H200 NVL */
	[COST_UNREGISTER] = { 0, 10 },	      /* torch-quiver#57, older hosts; weak */
	[COST_HOST_ALLOC] = { 0, 2.9 },	      /* vllm#58066, H20: first sleep less a later one */
	[COST_QUEUE] = { 20 },		      /* assumed */
	[COST_OTHER] = { 2 },		      /* assumed */
	[COST_LATENCY] = { 6 },		      /* assumed, as the MI300X */
	[COST_UPLOAD] = { 1, 55.3 },	      /* DeepSpeed#8283, H200 */
	[COST_DOWNLOAD] = { 1, 55 },	      /* the same: 52 to 55 */
	[COST_PAGEABLE_UPLOAD] = { 1, 17 },   /* the same: 10 to 17 */
	[COST_PAGEABLE_DOWNLOAD] = { 1, 17 }, /* the same */
	[COST_ON_DEVICE] = { 1, 1000 },	      /* assumed */
	[COST_KERNEL] = { 3, 2500 },	      /* assumed: three quarters of the memory's peak */
	[COST_SPIN] = { 3, 1 },
};

/*
 * No times are published for KFD's calls, so they are assumed to be those of their CUDA twins.
 * The kernel's source gives the rest: these ioctls hold the process's mutex, an allocation of
 * VRAM waits until it is cleared, and a free leaves a wipe for the engine that clears.
 */
static const struct cost mi300x_costs[NR_COSTS] = {
	[COST_CREATE] = { 19 },		/* assumed */
	[COST_MAP] = { 68.4 },		/* assumed: it also sets the access */
	[COST_UNMAP] = { 38 },		/* assumed */
	[COST_RELEASE] = { 35 },	/* assumed */
	[COST_REGISTER] = { 0, 15 },	/* ROCm/mori#679, MI355X, huge pages; 6 on small ones */
	[COST_UNREGISTER] = { 0, 10 },	/* assumed */
	[COST_HOST_ALLOC] = { 0, 2.9 }, /* assumed */
	[COST_QUEUE] = { 1000 },	/* assumed: it preempts the GPU's queues */
	[COST_OTHER] = { 2 },		/* assumed */
	[COST_LATENCY] = { 6 },		/* ROCm/hip#3809, rocm-bandwidth-test */
	[COST_UPLOAD] = { 1, 55.3 },	/* assumed: PCIe 5 x16, as the H100 */
	[COST_DOWNLOAD] = { 1, 55 },	/* assumed, likewise */
	[COST_ON_DEVICE] = { 1, 500 },	/* assumed */
};

#endif
