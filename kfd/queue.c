// SPDX-License-Identifier: MIT
/* Making an SDMA queue on the right engine, and destroying it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "kfd/sdma.h"
#include "lib/base/addresses.h"

#define DOORBELL_SLICE (8 * KiB)
#define DEFAULT_TIMEOUT_MS 30000

/* On gfx90a, the doorbells of engine 0 by index. Its odd queues have theirs in a mirror. */
#define ENGINE0_FIRST_DOORBELL 0x100
#define DOORBELLS_PER_ENGINE 10
#define DOORBELL_MIRROR 512

static size_t doorbell_slice(void)
{
	return max_size(DOORBELL_SLICE, page_size());
}

static uint64_t read_patience(void)
{
	const char *text = getenv("BERTH_KFD_TIMEOUT_MS");
	uint64_t ms = 0;
	char *end;

	if (text) {
		ms = strtoull(text, &end, 10);
		if (*end || ms > UINT32_MAX)
			ms = 0;
	}
	return (ms ? ms : DEFAULT_TIMEOUT_MS) * NS_PER_MS;
}

/* Because of a RAS fault, AMD allows only host-to-device copies on engine 0 of gfx90a. */
static bool engine_forbids(const struct sdma_queue *queue, enum sdma_role role)
{
	uint64_t doorbell = queue->doorbell_offset % DOORBELL_SLICE / sizeof(uint64_t);

	return queue->gpu->node->target == GFX(9, 0, 10) && role != SDMA_UPLOAD &&
	       doorbell % DOORBELL_MIRROR - ENGINE0_FIRST_DOORBELL < DOORBELLS_PER_ENGINE;
}

bool kfd_sdma_can_serve(const struct sdma_queue *queue, enum sdma_role role)
{
	return queue->doorbells && !engine_forbids(queue, role);
}

/* This and the next three set no error text, since a refusal is often worked around. */
static int create_on(struct sdma_queue *queue, uint32_t type, uint32_t engine)
{
	struct kfd_queue_args args = {
		.ring_base_address = (uintptr_t)queue->ring->addr,
		.ring_size = SDMA_RING_SIZE,
		.write_pointer_address = (uintptr_t)&sdma_control(queue)->write,
		.read_pointer_address = (uintptr_t)&sdma_control(queue)->read,
		.gpu_id = queue->gpu->id,
		.queue_type = type,
		.queue_percentage = KFD_MAX_QUEUE_PERCENTAGE,
		.queue_priority = KFD_MAX_QUEUE_PRIORITY,
		.sdma_engine_id = engine,
	};
	int ret = kfd_ioctl(kfd.fd, KFD_CREATE_QUEUE, &args);

	if (ret)
		return ret;
	queue->id = args.queue_id;
	queue->doorbell_offset = args.doorbell_offset;
	return 0;
}

/* With these two errors pqm_destroy_queue() has freed the id too, and ROCr may get it next. */
static bool destroy_id(uint32_t id)
{
	struct kfd_ioctl_destroy_queue_args args = { .queue_id = id };
	int ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_DESTROY_QUEUE, &args);

	return !ret || ret == -ETIME || ret == -EIO;
}

/* Returns false if the driver keeps one of the queues. */
static bool destroy_spares(struct sdma_queue *queue)
{
	while (queue->spare_count && destroy_id(queue->spares[queue->spare_count - 1]))
		queue->spare_count--;
	return !queue->spare_count;
}

/*
 * The driver hands out its first free queue, whichever engine has it. A queue on a forbidden
 * engine is kept as a spare while the next is made, so that the next is another.
 */
static int create_on_any_pcie_engine(struct sdma_queue *queue, enum sdma_role role)
{
	while (queue->spare_count < ARRAY_SIZE(queue->spares)) {
		int ret = create_on(queue, KFD_IOC_QUEUE_TYPE_SDMA, 0);

		if (ret || !engine_forbids(queue, role))
			return ret;
		queue->spares[queue->spare_count++] = queue->id;
	}
	return -ENOMEM;
}

/* As ROCr does, this leaves older chips, and those with few engines, to the driver's choice. */
static bool names_its_engine(const struct kfd_node *node)
{
	return kfd.minor >= KFD_MINOR_ENGINE_ID && node->target >= GFX(9, 0, 10) &&
	       node->pcie_engines > 1 && node->xgmi_engines;
}

/* Uploads go to engine 0 and the rest to engine 1. From gfx940 the reverse is faster. */
static uint32_t best_engine(const struct kfd_node *node, enum sdma_role role)
{
	bool reversed = node->target >= GFX(9, 4, 0) && node->target < GFX(10, 0, 0);

	return (role == SDMA_UPLOAD) == reversed;
}

/* Any engine can do any copy, only slower, so the others are tried when the best is full. */
static int create_queue(struct sdma_queue *queue, enum sdma_role role)
{
	const struct kfd_node *node = queue->gpu->node;
	int ret = -ENOMEM;

	if (role == SDMA_XGMI)
		ret = create_on(queue, KFD_IOC_QUEUE_TYPE_SDMA_XGMI, 0);
	else if (names_its_engine(node))
		ret = create_on(queue, KFD_QUEUE_TYPE_SDMA_BY_ENGINE, best_engine(node, role));
	if (ret == -ENOMEM)
		ret = create_on_any_pcie_engine(queue, role);
	if (ret == -ENOMEM && role != SDMA_XGMI && node->xgmi_engines)
		ret = create_on(queue, KFD_IOC_QUEUE_TYPE_SDMA_XGMI, 0);
	queue->created = !ret;
	if (ret == -ENOMEM)
		return fail(ret,
			    "amd%u has no SDMA queue left to copy with: all processes share a few; "
			    "end one of those in /sys/class/kfd/kfd/proc, have it call "
			    "berth_pool_trim(), or start ROCm programs with HSA_ENABLE_SDMA=0",
			    queue->gpu->index);
	return ret ? fail_driver(ret, "amd%u: cannot create an SDMA queue", queue->gpu->index) : 0;
}

static int map_doorbells(struct sdma_queue *queue)
{
	void *addr = mmap(NULL, doorbell_slice(), PROT_READ | PROT_WRITE, MAP_SHARED, kfd.fd,
			  align_down(queue->doorbell_offset, doorbell_slice()));
	int err = errno ? -errno : -EIO;

	if (addr == MAP_FAILED)
		return fail_driver(err, "amd%u: cannot map its doorbells", queue->gpu->index);
	queue->doorbell = (uint64_t *)((char *)addr + queue->doorbell_offset % doorbell_slice());
	queue->doorbells = addr;
	return 0;
}

static int check_target(const struct kfd_gpu *gpu)
{
	uint64_t target = gpu->node->target;

	if (!target)
		return fail(
			-EOPNOTSUPP,
			"amd%u: this kernel does not tell its generation, on which copies depend; "
			"use Linux 6.1 or later",
			gpu->index);
	if (target < GFX(9, 0, 0) || target >= GFX(12, 1, 0))
		return fail(-EOPNOTSUPP,
			    "amd%u is %s, and Berth knows the SDMA packets of gfx9 to gfx120x; "
			    "use the node hip%u",
			    gpu->index, kfd_target_text(gpu->node).s, gpu->index);
	if (target == GFX(10, 1, 3))
		return fail(-EOPNOTSUPP,
			    "amd%u is gfx1013, which has no SDMA queues for programs; use the node "
			    "hip%u",
			    gpu->index, gpu->index);
	return 0;
}

/* An earlier start may have got partway, and left what the driver would not take back. */
static int make_parts(struct sdma_queue *queue, enum sdma_role role)
{
	int ret;

	if (!queue->ring) {
		ret = kfd_bo_alloc_control(queue->gpu, SDMA_RING_SIZE, &queue->ring);
		if (ret)
			return ret;
	}
	if (!queue->control) {
		ret = kfd_bo_alloc_control(queue->gpu, page_size(), &queue->control);
		if (ret)
			return ret;
		*sdma_control(queue) = (struct sdma_control){ 0 };
	}
	if (!queue->created) {
		ret = create_queue(queue, role);
		if (ret)
			return ret;
	}
	/*
	 * A spare shares the ring, so none may be left when packets are written. Nothing has been
	 * copied yet, so this is no -EIO, which would make the caller give its memory up for lost.
	 */
	if (!destroy_spares(queue))
		return fail_driver(-EAGAIN, "amd%u: cannot destroy an SDMA queue",
				   queue->gpu->index);
	return map_doorbells(queue);
}

int kfd_sdma_start(struct sdma_queue *queue, struct kfd_gpu *gpu, enum sdma_role role)
{
	int ret = check_target(gpu);

	if (ret || queue->doorbells)
		return ret;
	queue->gpu = gpu;
	queue->patience = read_patience();
	pthread_mutex_init(&queue->lock, NULL);
	ret = make_parts(queue, role);
	if (ret)
		kfd_sdma_stop(queue);
	return ret;
}

void kfd_sdma_stop(struct sdma_queue *queue)
{
	if (!destroy_spares(queue) || (queue->created && !destroy_id(queue->id)))
		return;
	if (queue->doorbells)
		munmap(queue->doorbells, doorbell_slice());
	kfd_bo_discard(queue->ring);
	kfd_bo_discard(queue->control);
	*queue = (struct sdma_queue){ 0 };
}
