// SPDX-License-Identifier: MIT
/* KFD's calls for queues and events. Every byte that they name comes from a Berth pool. */
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <linux/kfd_ioctl.h>

#include "runtime.h"

#define PAGE 4096
#define RING_SIZE 4096
#define DOORBELLS_SIZE 8192
#define WAIT_MS 10000

/* Each submission is this long, as the oldest engines need. None then wraps around the ring. */
#define SDMA_DWORDS 64
#define SDMA_COPY 0x1
#define SDMA_FENCE 0x5
#define SDMA_FENCE_UNCACHED 0x30000
#define SDMA_FENCE_SYSTEM 0x100000
#define SDMA_CACHES 0x111
#define SDMA_WRITE_BACK 0x80400000
#define SDMA_INVALIDATE 0x43800000

#define AQL_INVALID 1
/* A barrier-AND packet that acquires and releases at system scope. */
#define AQL_BARRIER (3 | 1 << 8 | 2 << 9 | 2 << 11)
#define SIGNAL_KIND_USER 1

/* The fields of amd_queue_t that a queue without kernels needs. An SDMA queue uses the two. */
struct queue_pointers {
	char unused[56];
	uint64_t write;
	char unused_too[64];
	uint64_t read;
	uint32_t read_offset;
};

struct aql_barrier {
	uint32_t header;
	uint32_t reserved;
	struct signal *waits_for[5];
	uint64_t reserved_too;
	struct signal *completion;
};

static void die(const char *what, const char *why)
{
	fprintf(stderr, "queues: %s%s\n", what, why);
	exit(1);
}

void check(int ret)
{
	if (ret)
		die("", berth_last_error());
}

static void call(const struct runtime *runtime, const char *what, unsigned long request, void *args)
{
	while (ioctl(runtime->gpu.kfd_fd, request, args)) {
		if (errno != EINTR && errno != EAGAIN)
			die(what, strerror(errno));
	}
}

#define KFD(runtime, name, args) call(runtime, #name ": ", AMDKFD_IOC_##name, args)

/*
 * The driver wants each buffer of a queue to be one whole mapping, so the pool is dedicated.
 * Being executable too, its host memory is GTT, which the event page and write pointers must be.
 */
static struct berth_pool *create_pool(int node, enum berth_memory memory)
{
	struct berth_pool_opts opts = {
		.sz = sizeof(opts),
		.node = node,
		.memory = memory,
		.flags = BERTH_POOL_DEDICATED | BERTH_POOL_EXECUTABLE | BERTH_POOL_UNCACHED,
	};
	struct berth_pool *pool;

	check(berth_pool_create(&opts, &pool));
	return pool;
}

static void *allocate(struct berth_pool *pool, size_t size)
{
	void *ptr;

	check(berth_alloc(pool, size, 0, &ptr));
	return ptr;
}

static void allocate_queue(const struct runtime *runtime, struct queue *queue)
{
	queue->ring = allocate(runtime->host, RING_SIZE);
	queue->pointers = allocate(runtime->host, PAGE);
	*queue->pointers =
		(struct queue_pointers){ .read_offset = offsetof(struct queue_pointers, read) };
}

static void create_queue(struct runtime *runtime, struct queue *queue,
			 struct kfd_ioctl_create_queue_args args)
{
	args.gpu_id = runtime->gpu.gpu_id;
	args.ring_base_address = (uintptr_t)queue->ring;
	args.ring_size = RING_SIZE;
	args.read_pointer_address = (uintptr_t)&queue->pointers->read;
	args.write_pointer_address = (uintptr_t)&queue->pointers->write;
	args.queue_percentage = KFD_MAX_QUEUE_PERCENTAGE;
	args.queue_priority = KFD_MAX_QUEUE_PRIORITY / 2;
	KFD(runtime, CREATE_QUEUE, &args);
	queue->id = args.queue_id;

	if (!runtime->doorbells)
		runtime->doorbells =
			mmap(NULL, DOORBELLS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
			     runtime->gpu.kfd_fd, args.doorbell_offset & ~(DOORBELLS_SIZE - 1ULL));
	if (runtime->doorbells == MAP_FAILED)
		die("cannot map the doorbells: ", strerror(errno));
	queue->doorbell = (uint64_t *)(runtime->doorbells + args.doorbell_offset % DOORBELLS_SIZE);
}

static void create_aql_queue(struct runtime *runtime)
{
	const struct berth_kfd_info *gpu = &runtime->gpu;
	struct kfd_ioctl_create_queue_args args = {
		.queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
		.eop_buffer_address = (uintptr_t)allocate(runtime->device, gpu->eop_buffer_size),
		.eop_buffer_size = gpu->eop_buffer_size,
		.ctx_save_restore_address = (uintptr_t)allocate(runtime->host, gpu->save_area_size),
		.ctx_save_restore_size = gpu->ctx_save_restore_size,
		.ctl_stack_size = gpu->ctl_stack_size,
	};
	struct aql_barrier *packets;

	allocate_queue(runtime, &runtime->aql);
	packets = runtime->aql.ring;
	for (size_t i = 0; i < RING_SIZE / sizeof(*packets); i++)
		packets[i].header = AQL_INVALID;
	create_queue(runtime, &runtime->aql, args);
}

/* The driver keeps the event page until the process ends, so it has a pool to itself. */
static void create_event(struct runtime *runtime, int node, struct signal *signal)
{
	uint64_t *page = allocate(create_pool(node, BERTH_MEMORY_HOST),
				  KFD_SIGNAL_EVENT_LIMIT * sizeof(*page));
	struct kfd_ioctl_create_event_args args = { .event_type = KFD_IOC_EVENT_SIGNAL,
						    .auto_reset = 1 };
	uint64_t handle;

	check(berth_kfd_handle(page, &handle));
	args.event_page_offset = handle;
	KFD(runtime, CREATE_EVENT, &args);
	signal->event_id = args.event_id;
	signal->mailbox = (uintptr_t)&page[args.event_slot_index];
}

void runtime_start(struct runtime *runtime, int node)
{
	*runtime = (struct runtime){ .gpu.sz = sizeof(runtime->gpu) };
	check(berth_kfd_info(node, &runtime->gpu));
	runtime->host = create_pool(node, BERTH_MEMORY_HOST);
	runtime->device = create_pool(node, BERTH_MEMORY_DEVICE);

	runtime->copied = allocate(runtime->host, PAGE);
	runtime->done = runtime->copied + 1;
	*runtime->copied = *runtime->done = (struct signal){ .kind = SIGNAL_KIND_USER };
	create_event(runtime, node, runtime->done);

	allocate_queue(runtime, &runtime->sdma);
	create_queue(runtime, &runtime->sdma,
		     (struct kfd_ioctl_create_queue_args){ .queue_type = KFD_IOC_QUEUE_TYPE_SDMA });
	create_aql_queue(runtime);
}

/* The queues go first, since the driver does not let go of a live queue's buffers. */
void runtime_stop(struct runtime *runtime)
{
	struct kfd_ioctl_destroy_queue_args sdma = { runtime->sdma.id }, aql = { runtime->aql.id };
	struct kfd_ioctl_destroy_event_args event = { runtime->done->event_id };

	runtime_wait(runtime);
	KFD(runtime, DESTROY_QUEUE, &sdma);
	KFD(runtime, DESTROY_QUEUE, &aql);
	KFD(runtime, DESTROY_EVENT, &event);
	munmap(runtime->doorbells, DOORBELLS_SIZE);
	check(berth_pool_destroy(runtime->host));
	check(berth_pool_destroy(runtime->device));
}

static void ring_doorbell(const struct queue *queue, uint64_t write, uint64_t doorbell)
{
	__atomic_store_n(&queue->pointers->write, write, __ATOMIC_SEQ_CST);
	__atomic_store_n(queue->doorbell, doorbell, __ATOMIC_SEQ_CST);
}

#define ADDRESS(ptr) (uint32_t)(uintptr_t)(ptr), (uint32_t)((uintptr_t)(ptr) >> 32)
#define EMIT(next, ...) \
	(next = mempcpy(next, (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ })))

/* The SDMA queue copies, and then clears the signal "copied". Its pointers count bytes. */
static void submit_copy(struct runtime *runtime, void *dst, const void *src, uint32_t size)
{
	uint32_t packets[SDMA_DWORDS] = { 0 }, *next = packets, fence = SDMA_FENCE;
	bool has_caches = runtime->gpu.gfx_version >= 100000;
	uint64_t write = runtime->sdma.pointers->write;

	if (has_caches) {
		fence |= SDMA_FENCE_UNCACHED;
		EMIT(next, SDMA_CACHES, 0, SDMA_WRITE_BACK | SDMA_INVALIDATE, 0, 0);
	}
	if (runtime->gpu.gfx_version >= 120000)
		fence |= SDMA_FENCE_SYSTEM;
	EMIT(next, SDMA_COPY, size - 1, 0, ADDRESS(src), ADDRESS(dst));
	if (has_caches)
		EMIT(next, SDMA_CACHES, 0, SDMA_WRITE_BACK, 0, 0);
	memcpy(next, (uint32_t[]){ fence, ADDRESS(&runtime->copied->value), 0 }, 4 * sizeof(*next));
	memcpy((char *)runtime->sdma.ring + write % RING_SIZE, packets, sizeof(packets));
	ring_doorbell(&runtime->sdma, write + sizeof(packets), write + sizeof(packets));
}

/* The AQL queue waits for "copied", where a kernel would follow. Its pointers count packets. */
static void submit_barrier(struct runtime *runtime)
{
	uint64_t index = runtime->aql.pointers->write;
	struct aql_barrier *packet = runtime->aql.ring;

	packet += index % (RING_SIZE / sizeof(*packet));
	*packet = (struct aql_barrier){ .header = AQL_INVALID,
					.waits_for = { runtime->copied },
					.completion = runtime->done };
	__atomic_store_n(&packet->header, AQL_BARRIER, __ATOMIC_RELEASE);
	ring_doorbell(&runtime->aql, index + 1, index);
}

void runtime_upload(struct runtime *runtime, void *dst, const void *src, uint32_t size)
{
	runtime_wait(runtime);
	runtime->copied->value = runtime->done->value = 1;
	submit_barrier(runtime);
	submit_copy(runtime, dst, src, size);
}

bool runtime_is_idle(const struct runtime *runtime)
{
	return !__atomic_load_n(&runtime->done->value, __ATOMIC_ACQUIRE);
}

void runtime_wait(const struct runtime *runtime)
{
	while (!runtime_is_idle(runtime)) {
		struct kfd_event_data event = { .event_id = runtime->done->event_id };
		struct kfd_ioctl_wait_events_args args = { .events_ptr = (uintptr_t)&event,
							   .num_events = 1,
							   .timeout = WAIT_MS };

		KFD(runtime, WAIT_EVENTS, &args);
		if (args.wait_result != KFD_IOC_WAIT_RESULT_COMPLETE)
			die("", "the GPU did not finish its work");
	}
}
