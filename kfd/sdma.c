// SPDX-License-Identifier: MIT
/* SDMA packets, the ring that carries them, and waiting for the engine. */
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#include "kfd/sdma.h"
#include "lib/base/assert.h"

#define SDMA_COPY_LINEAR 0x1U
#define SDMA_FENCE 0x5U
#define SDMA_FENCE_UNCACHED 0x30000U
#define SDMA_FENCE_SYSTEM 0x100000U /* gfx12: the address is in host memory */
#define SDMA_POLL_REGMEM 0x8U
#define SDMA_POLL_HDP_FLUSH 0x80000000U
#define SDMA_FILL_DWORDS 0x8000000bU
#define SDMA_GCR 0x111U
#define SDMA_GCR_WRITE_BACK 0x80400000U /* GL2 and GLK */
#define SDMA_GCR_INVALIDATE 0x43800000U /* GL2, GL1, GLV and GLK */

/* Counts have 22 or 30 bits. Ending on a multiple of 32 keeps the next packet aligned. */
#define SHORT_COUNT_MAX 0x3fffe0U
#define LONG_COUNT_MAX 0x3fffffe0U

/* The most that a copy, a write-back and a fence take together. */
#define LAST_PACKETS_DWORDS 16
#define PADDED_DWORDS 64

#define YIELD_NS 200000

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
	store_relaxed(&queue->timed_out, true);
	store_relaxed(&queue->gpu->hung, true);
	return fail(
		-EIO,
		"amd%u: a copy timed out, with no progress in %" PRIu64 " ms; look for a GPU "
		"fault or reset in dmesg and restart the process, or raise BERTH_KFD_TIMEOUT_MS",
		queue->gpu->index, queue->patience / NS_PER_MS);
}

/*
 * Waits until the engine has passed @fence and read the ring up to @position. It polls, because
 * an event would take the process's one event page from ROCr. Long gaps between polls are not
 * counted, so SIGSTOP causes no timeout. Once one wait has timed out, the others end at once.
 */
static int wait_for(struct sdma_queue *queue, uint32_t fence, uint64_t position)
{
	uint64_t seen = UINT64_MAX, last = 0, waited = 0, idle = 0;

	for (;;) {
		uint32_t passed = load_acquire(&sdma_control(queue)->fence);
		uint64_t read = load_acquire(&sdma_control(queue)->read);
		uint64_t time, step;

		if ((int32_t)(passed - fence) >= 0 && read >= position)
			return 0;
		time = now();
		step = last ? min_size(time - last, 10 * NS_PER_MS) : 0;
		last = time;
		waited += step;
		idle = read == seen ? idle + step : 0;
		seen = read;
		if (idle >= queue->patience || load_relaxed(&queue->timed_out))
			return time_out(queue);
		rest(waited);
	}
}

int kfd_sdma_wait(struct sdma_queue *queue, uint32_t fence)
{
	return wait_for(queue, fence, 0);
}

static void emit_dwords(struct sdma_stream *stream, const uint32_t *dwords, size_t count)
{
	debug_assert(stream->count + count <= SDMA_STREAM_DWORDS);
	memcpy(&stream->dwords[stream->count], dwords, count * sizeof(*dwords));
	stream->count += count;
}

#define emit(stream, ...) \
	emit_dwords(stream, (uint32_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint32_t[]){ __VA_ARGS__ })))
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

static void open_stream(struct sdma_stream *stream)
{
	const struct kfd_node *node = stream->queue->gpu->node;

	/* The CPU's writes to VRAM may still sit in the host data path. ROCr spares gfx101x too. */
	if (!node->xgmi_host && !is_family(node, 10, 1))
		emit(stream, SDMA_POLL_REGMEM, 0, SDMA_POLL_HDP_FLUSH, 0, 0, 0);
	if (uses_l2(node))
		emit(stream, SDMA_GCR, 0, SDMA_GCR_WRITE_BACK | SDMA_GCR_INVALIDATE, 0, 0);
	stream->open = true;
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
	drain_stores();
	store_release(&sdma_control(queue)->write, queue->written);
	drain_stores();
	store_release(queue->doorbell, queue->written);
}

/*
 * Takes the queue's lock once the ring has room for @size bytes in one piece, since a packet
 * must not wrap. @padding is what must be skipped at the ring's end for that.
 */
static int lock_with_room(struct sdma_queue *queue, size_t size, size_t *padding)
{
	const struct sdma_control *control = sdma_control(queue);

	for (;;) {
		uint64_t end, must_read;
		size_t left;
		int ret;

		pthread_mutex_lock(&queue->lock);
		left = SDMA_RING_SIZE - queue->written % SDMA_RING_SIZE;
		*padding = size > left ? left : 0;
		end = queue->written + *padding + size;
		/* One byte stays free, because a full ring would look empty. */
		must_read = end < SDMA_RING_SIZE ? 0 : end - SDMA_RING_SIZE + 1;
		if (load_acquire(&control->read) >= must_read)
			return 0;
		pthread_mutex_unlock(&queue->lock);
		ret = wait_for(queue, load_relaxed(&control->fence), must_read);
		if (ret)
			return ret;
	}
}

/*
 * Hands the stream's packets to the engine. @fence_value, unless NULL, is the dword of a fence
 * among them. It is filled in under the lock, so that fences rise in the order of the ring.
 */
static int submit(struct sdma_stream *stream, uint32_t *fence_value)
{
	struct sdma_queue *queue = stream->queue;
	uint64_t target = queue->gpu->node->target;
	size_t size, padding;
	int ret;

	/* The first gfx9 engines need long submissions. A zero is a NOP. */
	while ((target <= GFX(9, 0, 4) || target == GFX(9, 0, 12)) && stream->count < PADDED_DWORDS)
		emit(stream, 0);
	size = stream->count * sizeof(stream->dwords[0]);
	stream->count = 0;
	ret = lock_with_room(queue, size, &padding);
	if (ret)
		return ret;
	if (fence_value)
		stream->fence = *fence_value = ++queue->fence;
	memset(queue->ring->addr + queue->written % SDMA_RING_SIZE, 0, padding);
	queue->written += padding;
	memcpy(queue->ring->addr + queue->written % SDMA_RING_SIZE, stream->dwords, size);
	queue->written += size;
	ring_doorbell(queue);
	pthread_mutex_unlock(&queue->lock);
	return 0;
}

int kfd_sdma_fence(struct sdma_stream *stream)
{
	const struct kfd_node *node = stream->queue->gpu->node;
	uint32_t header = SDMA_FENCE;

	if (uses_l2(node))
		header |= SDMA_FENCE_UNCACHED;
	if (node->target >= GFX(12, 0, 0))
		header |= SDMA_FENCE_SYSTEM;
	emit(stream, header, ADDRESS(&sdma_control(stream->queue)->fence), 0);
	stream->fenced = true;
	return submit(stream, &stream->dwords[stream->count - 1]);
}

int kfd_sdma_close(struct sdma_stream *stream)
{
	bool write_back = uses_l2(stream->queue->gpu->node);
	int ret;

	if (!stream->open)
		return 0;
	stream->open = false;
	/* A submission may have been dropped, so no fence vouches for the stream any more. */
	if (load_relaxed(&stream->queue->timed_out))
		return time_out(stream->queue);
	if (write_back)
		emit(stream, SDMA_GCR, 0, SDMA_GCR_WRITE_BACK, 0, 0);
	ret = write_back || !stream->fenced ? kfd_sdma_fence(stream) : 0;
	return ret ? ret : kfd_sdma_wait(stream->queue, stream->fence);
}

static size_t longest_copy(const struct kfd_node *node)
{
	uint64_t target = node->target;

	if (target == GFX(9, 0, 10) || (target >= GFX(9, 4, 2) && target < GFX(10, 0, 0)))
		return LONG_COUNT_MAX;
	return target >= GFX(10, 3, 0) ? LONG_COUNT_MAX : SHORT_COUNT_MAX;
}

/* Copies from @src or, without one, fills with @pattern. */
static int transfer(struct sdma_stream *stream, char *dst, const char *src, uint32_t pattern,
		    size_t size)
{
	size_t longest = src ? longest_copy(stream->queue->gpu->node) : SHORT_COUNT_MAX;

	for (size_t done = 0; done < size; done += longest) {
		uint32_t step = min_size(size - done, longest);

		if (!stream->open)
			open_stream(stream);
		stream->fenced = false;
		if (stream->count + LAST_PACKETS_DWORDS > SDMA_STREAM_DWORDS) {
			int ret = submit(stream, NULL);

			if (ret)
				return ret;
		}
		if (src)
			emit(stream, SDMA_COPY_LINEAR, step - 1, 0, ADDRESS(src + done),
			     ADDRESS(dst + done));
		else
			emit(stream, SDMA_FILL_DWORDS, ADDRESS(dst + done), pattern, step - 4);
	}
	return 0;
}

int kfd_sdma_copy(struct sdma_stream *stream, void *dst, const void *src, size_t size)
{
	return transfer(stream, dst, src, 0, size);
}

int kfd_sdma_fill(struct sdma_stream *stream, void *dst, uint8_t byte, size_t size)
{
	return transfer(stream, dst, NULL, byte * 0x01010101U, size);
}
