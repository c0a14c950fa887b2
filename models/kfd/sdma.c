// SPDX-License-Identifier: MIT
/* The SDMA engines of gfx9 to gfx12, after amdgpu's *_sdma_pkt_open.h. */
#include <stdio.h>

#include "models/kfd/driver.h"

#define LONGEST_PACKET 8
#define POLL_MEMORY (1U << 31)
#define ATOMIC_ADD64 47
#define FILL_DWORDS 2

static uint64_t address_at(const uint32_t *words)
{
	return (uint64_t)words[1] << 32 | words[0];
}

static uint32_t gfx_of(const struct queue *queue)
{
	return machine.gpus[queue->gpu].gfx;
}

/* A count has 30 bits from SDMA 4.4 and 5.2 on, and 22 before. Hardware drops the rest. */
static bool count_fits(struct queue *queue, uint32_t count)
{
	uint32_t gfx = gfx_of(queue);
	int bits = gfx == 90010 || (gfx >= 90400 && gfx < 100000) || gfx >= 100300 ? 30 : 22;

	if (count >> bits)
		queue_reject(queue, "a count of %#x has more than this engine's %d bits", count,
			     bits);
	return !(count >> bits);
}

/* AMD allows only host-to-device copies on engine 0 of gfx90a, and does not say how it fails. */
static void check_engine(const struct queue *queue, bool host_to_device)
{
	if (gfx_of(queue) == 90010 && !queue->engine && !host_to_device)
		process->hazards.wrong_engine++;
}

static int run_copy(struct queue *queue, const uint32_t *packet)
{
	uint64_t from = address_at(packet + 3), to = address_at(packet + 5);
	bool from_vram = gpu_sees_vram(queue->gpu, from), to_vram = gpu_sees_vram(queue->gpu, to);

	if (!count_fits(queue, packet[1]))
		return 0;
	check_engine(queue, !from_vram && to_vram);
	process->open_copies += from_vram && !to_vram && cpu_can_store(from);
	engine_costs(queue, cost_of_copy(to_vram, from_vram), packet[1] + 1);
	return gpu_copy(queue->gpu, to, from, packet[1] + 1) ?: 1;
}

static int run_fill(struct queue *queue, const uint32_t *packet)
{
	uint64_t to = address_at(packet + 1);
	uint32_t unit = packet[0] >> 30, byte = packet[3] & 0xff;

	if (!count_fits(queue, packet[4]))
		return 0;
	check_engine(queue, false);
	engine_costs(queue, cost_of_copy(gpu_sees_vram(queue->gpu, to), true), packet[4] + 1);
	if (!unit)
		return gpu_fill(queue->gpu, to, byte * 0x01010101, packet[4] + 1) ?: 1;
	if (unit != FILL_DWORDS || to % 4)
		return queue_reject(queue, "a fill in units of %d bytes at %#lx", 1 << unit, to);
	return gpu_fill(queue->gpu, to, packet[3], (packet[4] | 3) + 1) ?: 1;
}

static int run_fence(struct queue *queue, const uint32_t *packet)
{
	return gpu_store(queue->gpu, address_at(packet + 1), packet[3], sizeof(uint32_t)) ?: 1;
}

static int run_trap(struct queue *queue, const uint32_t *packet)
{
	(void)queue, (void)packet;
	events_interrupt();
	return 1;
}

static int run_poll(struct queue *queue, const uint32_t *packet)
{
	uint32_t function = packet[0] >> 28 & 7, reference = packet[3];
	/* Which of less, equal and greater satisfy each function. */
	static const uint8_t accepted[8] = { 7, 1, 3, 2, 5, 6, 4, 0 };
	uint64_t value;
	int err;

	/* On a register it flushes the host data path, which the model does not have. */
	if (!(packet[0] & POLL_MEMORY))
		return 1;
	err = gpu_load(queue->gpu, address_at(packet + 1), &value, sizeof(uint32_t));
	value &= packet[4];
	return err ?: accepted[function] >> ((value >= reference) + (value > reference)) & 1;
}

static int run_atomic(struct queue *queue, const uint32_t *packet)
{
	if (packet[0] >> 25 != ATOMIC_ADD64)
		return queue_reject(queue, "the model lacks atomic operation %u", packet[0] >> 25);
	return gpu_add(queue->gpu, address_at(packet + 1), address_at(packet + 3)) ?: 1;
}

static int run_timestamp(struct queue *queue, const uint32_t *packet)
{
	return gpu_store(queue->gpu, address_at(packet + 1), now_ns() / 10, sizeof(uint64_t)) ?: 1;
}

static int run_gcr(struct queue *queue, const uint32_t *packet)
{
	(void)packet;
	return gfx_of(queue) >= 100000 ? 1 : queue_reject(queue, "gfx9 has no GCR packet");
}

static const struct opcode {
	const char *name;
	uint16_t code; /* with the sub-opcode in the upper byte */
	uint16_t words;
	int (*run)(struct queue *queue, const uint32_t *packet);
} opcodes[] = {
	{ "copy", 0x0001, 7, run_copy },	   { "fence", 0x0005, 4, run_fence },
	{ "trap", 0x0006, 2, run_trap },	   { "poll", 0x0008, 6, run_poll },
	{ "atomic", 0x000a, 8, run_atomic },	   { "fill", 0x000b, 5, run_fill },
	{ "timestamp", 0x020d, 3, run_timestamp }, { "gcr", 0x0111, 5, run_gcr },
};

static const struct opcode *find_opcode(uint32_t header)
{
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++)
		if (opcodes[i].code == (header & 0xffff))
			return &opcodes[i];
	return NULL;
}

static void log_packet(const struct queue *queue, const struct opcode *opcode,
		       const uint32_t *packet)
{
	char text[LONGEST_PACKET * 9 + 1];

	if (!model_option("log"))
		return;
	for (size_t i = 0; i < opcode->words; i++)
		sprintf(text + 9 * i, " %08x", packet[i]);
	model_log("sdma gpu=%d %s%s", queue->gpu, opcode->name, text);
}

static int fetch(const struct queue *queue, uint32_t *words, uint64_t size)
{
	uint64_t offset = queue->done % queue->size, first = min_size(size, queue->size - offset);
	int err = gpu_read(queue->gpu, words, queue->ring + offset, first);

	return err ?: gpu_read(queue->gpu, (char *)words + first, queue->ring, size - first);
}

static int advance(struct queue *queue, uint64_t bytes)
{
	queue->done += bytes;
	return gpu_store(queue->gpu, queue->rptr, queue->done, sizeof(uint64_t)) ?: 1;
}

/* A NOP tells how many dwords after it to pass over. Runs of plain ones pad a ring. */
static uint64_t nop_words(const uint32_t *words, uint64_t count)
{
	uint64_t passed = 0;

	while (passed < count && !(words[passed] & 0xff))
		passed += 1 + (words[passed] >> 16 & 0x3fff);
	return passed;
}

/* The bytes that the doorbell announces and the engine has not run, or a GPU's errno. */
static int64_t pending_bytes(struct queue *queue)
{
	uint64_t rung = queue_doorbell(queue), written;
	int err;

	if (rung == queue->done || model_number("sdma-hang", 0))
		return 0;
	if (rung < queue->done || rung % 4 || rung - queue->done >= queue->size)
		return queue_reject(queue, "doorbell %#lx with rptr %#lx on a ring of %#lx bytes",
				    rung, queue->done, queue->size);
	/* A queue that the scheduler takes off the engine comes back with this one. */
	err = gpu_load(queue->gpu, queue->wptr, &written, sizeof(written));
	if (!err && written < rung)
		return queue_reject(queue, "doorbell %#lx is ahead of wptr %#lx", rung, written);
	return err ?: (int64_t)(rung - queue->done);
}

int sdma_step(struct queue *queue)
{
	int64_t pending = engine_is_busy(queue) ? 0 : pending_bytes(queue);
	const struct opcode *opcode;
	uint32_t packet[256];
	uint64_t words;
	int result;

	if (pending <= 0)
		return pending;
	words = min_size(pending, sizeof(packet)) / 4;
	result = fetch(queue, packet, words * 4);
	if (result)
		return result;
	words = nop_words(packet, words);
	opcode = find_opcode(packet[0]);
	if (!words && !opcode)
		return queue_reject(queue, "the model has no SDMA packet %#010x", packet[0]);
	if ((words ?: opcode->words) * 4 > (uint64_t)pending)
		return queue_reject(queue, "the doorbell cuts packet %#010x short", packet[0]);
	if (words)
		return advance(queue, words * 4);
	result = opcode->run(queue, packet);
	if (result || queue->stopped)
		log_packet(queue, opcode, packet);
	return result > 0 ? advance(queue, opcode->words * 4) : result;
}
