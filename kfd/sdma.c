// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "kfd/sdma.h"
#include "lib/base/addresses.h"

#define RING_SIZE (64 * KiB)
#define DOORBELL_SLICE (8 * KiB)

#define SDMA_COPY_LINEAR 0x1U
#define SDMA_FENCE 0x5U
#define SDMA_FENCE_UNCACHED 0x30000U
#define SDMA_POLL_REGMEM 0x8U
#define SDMA_POLL_HDP_FLUSH 0x80000000U
#define SDMA_FILL_DWORDS 0x8000000bU
#define SDMA_GCR 0x111U
#define SDMA_GCR_WRITE_BACK 0x80400000U /* GL2 and GLK */
#define SDMA_GCR_INVALIDATE 0x43800000U /* GL2, GL1, GLV and GLK */

/* Counts have 22 or 30 bits. Ending on a multiple of 32 keeps the next packet aligned. */
#define SHORT_COUNT_MAX 0x3fffe0U
#define LONG_COUNT_MAX 0x3fffffe0U

#define PACKETS_PER_SUBMISSION 64
#define MAX_DWORDS (PACKETS_PER_SUBMISSION * 7 + 20)
#define PADDED_DWORDS 64

#define NS_PER_MS UINT64_C(1000000)
#define DEFAULT_TIMEOUT_MS 30000
#define YIELD_NS 200000

/* The driver wants each pointer in a mapping of exactly one page. */
struct control_page {
	uint64_t read __cacheline_aligned;
	uint64_t write __cacheline_aligned;
	uint32_t fence __cacheline_aligned;
};

struct submission {
	size_t count;
	uint32_t dwords[MAX_DWORDS];
};

static struct control_page *control(const struct sdma_queue *queue)
{
	return (struct control_page *)queue->control->addr;
}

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

static int create_queue(struct sdma_queue *queue)
{
	struct kfd_ioctl_create_queue_args args = {
		.ring_base_address = (uintptr_t)queue->ring->addr,
		.ring_size = RING_SIZE,
		.write_pointer_address = (uintptr_t)&control(queue)->write,
		.read_pointer_address = (uintptr_t)&control(queue)->read,
		.gpu_id = queue->gpu->id,
		.queue_type = queue->type,
		.queue_percentage = KFD_MAX_QUEUE_PERCENTAGE,
		.queue_priority = KFD_MAX_QUEUE_PRIORITY,
	};
	int ret;

	*control(queue) = (struct control_page){ 0 };
	ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_CREATE_QUEUE, &args);
	if (ret == -ENOMEM)
		return fail(ret,
			    "amd%u has no SDMA queue left to copy with; stop another of its users",
			    queue->gpu->index);
	if (ret)
		return fail_driver(ret, "amd%u: cannot create an SDMA queue", queue->gpu->index);
	queue->created = true;
	queue->id = args.queue_id;
	queue->doorbell_offset = args.doorbell_offset;
	queue->written = 0;
	queue->fence = 0;
	queue->patience = read_patience();
	return 0;
}

static int map_doorbells(struct sdma_queue *queue)
{
	void *addr = mmap(NULL, doorbell_slice(), PROT_READ | PROT_WRITE, MAP_SHARED, kfd.fd,
			  align_down(queue->doorbell_offset, doorbell_slice()));
	int err = errno ? -errno : -EIO;

	if (addr == MAP_FAILED)
		return fail_driver(err, "amd%u: cannot map its doorbells", queue->gpu->index);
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
	return 0;
}

int kfd_sdma_start(struct sdma_queue *queue)
{
	int ret = kfd_check_gpu(queue->gpu);

	if (ret || queue->doorbells)
		return ret;
	ret = check_target(queue->gpu);
	if (!ret && !queue->ring)
		ret = kfd_bo_alloc_control(queue->gpu, RING_SIZE, &queue->ring);
	if (!ret && !queue->control)
		ret = kfd_bo_alloc_control(queue->gpu, page_size(), &queue->control);
	if (!ret && !queue->created)
		ret = create_queue(queue);
	if (!ret)
		ret = map_doorbells(queue);
	if (ret)
		kfd_sdma_stop(queue);
	return ret;
}

/* With these two errors pqm_destroy_queue() has freed the id, and ROCr may get it next. */
static bool destroy_queue(const struct sdma_queue *queue)
{
	struct kfd_ioctl_destroy_queue_args args = { .queue_id = queue->id };
	int ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_DESTROY_QUEUE, &args);

	return !ret || ret == -ETIME || ret == -EIO;
}

void kfd_sdma_stop(struct sdma_queue *queue)
{
	if (queue->created && !destroy_queue(queue))
		return;
	if (queue->doorbells)
		munmap(queue->doorbells, doorbell_slice());
	kfd_bo_discard(queue->ring);
	kfd_bo_discard(queue->control);
	*queue = (struct sdma_queue){ .gpu = queue->gpu, .type = queue->type };
}

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000 * NS_PER_MS + time.tv_nsec;
}

/* Sleeps for a sixteenth of the time already waited, which bounds what it adds. */
static void rest(uint64_t waited)
{
	struct timespec time = { .tv_nsec = min_size(waited / 16, NS_PER_MS) };

	if (waited < YIELD_NS)
		sched_yield();
	else
		nanosleep(&time, NULL);
}

static int time_out(struct sdma_queue *queue)
{
	queue->timed_out = true;
	store_relaxed(&queue->gpu->hung, true);
	return fail(
		-EIO,
		"amd%u: a copy timed out, with no progress in %" PRIu64 " ms; look for a GPU "
		"fault or reset in dmesg and restart the process, or raise BERTH_KFD_TIMEOUT_MS",
		queue->gpu->index, queue->patience / NS_PER_MS);
}

/*
 * Until the engine has passed @fence and read the ring up to @position. It
 * polls, because an event would take the process's one event page from ROCr.
 * Long gaps between polls are not counted, so SIGSTOP causes no timeout.
 */
static int wait_for(struct sdma_queue *queue, uint32_t fence, uint64_t position)
{
	uint64_t seen = UINT64_MAX, last = 0, waited = 0, idle = 0;

	for (;;) {
		uint32_t passed = load_acquire(&control(queue)->fence);
		uint64_t read = load_acquire(&control(queue)->read);
		uint64_t time, step;

		if ((int32_t)(passed - fence) >= 0 && read >= position)
			return 0;
		time = now();
		step = last ? min_size(time - last, 10 * NS_PER_MS) : 0;
		last = time;
		waited += step;
		idle = read == seen ? idle + step : 0;
		seen = read;
		if (idle >= queue->patience)
			return time_out(queue);
		rest(waited);
	}
}

int kfd_sdma_wait(struct sdma_queue *queue, uint32_t fence)
{
	return wait_for(queue, fence, 0);
}

static void emit_dwords(struct submission *work, const uint32_t *dwords, size_t count)
{
	memcpy(&work->dwords[work->count], dwords, count * sizeof(*dwords));
	work->count += count;
}

#define emit(work, ...) \
	emit_dwords(work, (uint32_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint32_t[]){ __VA_ARGS__ })))
#define ADDRESS(ptr) (uint32_t)(uintptr_t)(ptr), (uint32_t)((uint64_t)(uintptr_t)(ptr) >> 32)

static bool is_family(const struct kfd_node *node, unsigned int major, unsigned int minor)
{
	return node->target / 100 == GFX(major, minor, 0) / 100;
}

/* From gfx10 the engine goes through the GPU's L2 cache. */
static bool uses_l2(const struct kfd_node *node)
{
	return node->target >= GFX(10, 0, 0);
}

static void begin(const struct kfd_node *node, struct submission *work)
{
	work->count = 0;
	/* The CPU's writes to VRAM may still sit in the host data path. ROCr spares gfx101x too. */
	if (!node->xgmi_host && !is_family(node, 10, 1))
		emit(work, SDMA_POLL_REGMEM, 0, SDMA_POLL_HDP_FLUSH, 0, 0, 0);
	if (uses_l2(node))
		emit(work, SDMA_GCR, 0, SDMA_GCR_WRITE_BACK | SDMA_GCR_INVALIDATE, 0, 0);
}

static void end(struct sdma_queue *queue, struct submission *work)
{
	const struct kfd_node *node = queue->gpu->node;

	if (uses_l2(node))
		emit(work, SDMA_GCR, 0, SDMA_GCR_WRITE_BACK, 0, 0);
	emit(work, SDMA_FENCE | (uses_l2(node) ? SDMA_FENCE_UNCACHED : 0),
	     ADDRESS(&control(queue)->fence), queue->fence + 1);
	/* The first gfx9 engines need long submissions. A zero is a NOP. */
	if (node->target <= GFX(9, 0, 4) || node->target == GFX(9, 0, 12)) {
		while (work->count < PADDED_DWORDS)
			emit(work, 0);
	}
}

/* A release fence does not cover write-combined mappings, which VRAM's are. */
static void drain_stores(void)
{
#ifdef __x86_64__
	__asm__ volatile("sfence" ::: "memory");
#else
	__sync_synchronize();
#endif
}

static void ring_doorbell(struct sdma_queue *queue)
{
	char *doorbell = queue->doorbells + (queue->doorbell_offset & (doorbell_slice() - 1));

	drain_stores();
	store_release(&control(queue)->write, queue->written);
	drain_stores();
	store_release((uint64_t *)doorbell, queue->written);
}

static int submit(struct sdma_queue *queue, struct submission *work)
{
	size_t offset = queue->written % RING_SIZE, size, padding;
	uint64_t written;
	int ret;

	end(queue, work);
	size = work->count * sizeof(work->dwords[0]);
	/* A packet must not wrap, and a full ring would look empty. */
	padding = offset + size > RING_SIZE ? RING_SIZE - offset : 0;
	written = queue->written + padding + size;
	ret = wait_for(queue, load_relaxed(&control(queue)->fence),
		       written < RING_SIZE ? 0 : written - RING_SIZE + 1);
	if (ret)
		return ret;
	memset(queue->ring->addr + offset, 0, padding);
	memcpy(queue->ring->addr + (padding ? 0 : offset), work->dwords, size);
	queue->written = written;
	queue->fence++;
	ring_doorbell(queue);
	return 0;
}

static size_t longest_copy(const struct kfd_node *node)
{
	return node->target == GFX(9, 0, 10) || node->target >= GFX(10, 3, 0) ? LONG_COUNT_MAX :
										SHORT_COUNT_MAX;
}

/* Copies from @src or, without one, fills with @pattern. */
static int transfer(struct sdma_queue *queue, char *dst, const char *src, uint32_t pattern,
		    size_t size)
{
	size_t longest = src ? longest_copy(queue->gpu->node) : SHORT_COUNT_MAX;
	struct submission work;
	size_t done = 0;
	int ret = 0;

	while (done < size && !ret) {
		begin(queue->gpu->node, &work);
		for (int i = 0; i < PACKETS_PER_SUBMISSION && done < size; i++) {
			uint32_t step = min_size(size - done, longest);

			if (src)
				emit(&work, SDMA_COPY_LINEAR, step - 1, 0, ADDRESS(src + done),
				     ADDRESS(dst + done));
			else
				emit(&work, SDMA_FILL_DWORDS, ADDRESS(dst + done), pattern,
				     step - 4);
			done += step;
		}
		ret = submit(queue, &work);
	}
	return ret;
}

int kfd_sdma_copy(struct sdma_queue *queue, void *dst, const void *src, size_t size)
{
	return transfer(queue, dst, src, 0, size);
}

int kfd_sdma_fill(struct sdma_queue *queue, void *dst, uint8_t byte, size_t size)
{
	return transfer(queue, dst, NULL, byte * 0x01010101U, size);
}
