// SPDX-License-Identifier: MIT
/*
 * Compute queues, as far as a runtime needs them to get on: packets wait for what they depend on
 * and signal that they are done. No kernel is run.
 */
#include "models/kfd/driver.h"

enum {
	VENDOR,
	INVALID,
	DISPATCH,
	BARRIER_AND,
	AGENT_DISPATCH,
	BARRIER_OR
};
enum {
	EQUAL,
	NOT_EQUAL,
	LESS,
	NOT_LESS
};

#define VENDOR_BARRIER_VALUE 2

struct packet {
	uint8_t type, flags;
	uint8_t vendor_format;
	uint8_t unused[5];
	union {
		uint64_t dependencies[5];
		struct {
			uint64_t signal;
			int64_t value, mask;
			uint32_t condition;
		} barrier_value;
	};
	uint64_t reserved;
	uint64_t completion;
};

/* The start of amd_signal_t. */
struct signal {
	uint64_t kind, value, mailbox;
	uint32_t event_id, reserved;
	uint64_t started, ended;
};

#define FIELD(address, field) ((address) + offsetof(struct signal, field))

/* These two return 1 if the packet may go on, 0 if it must wait, or a GPU's errno. */
static int check_dependencies(int gpu, const struct packet *packet)
{
	int waiting = 0, done = 0;

	for (size_t i = 0; i < ARRAY_SIZE(packet->dependencies); i++) {
		uint64_t signal = packet->dependencies[i], value;
		int err = signal ? gpu_load(gpu, FIELD(signal, value), &value, sizeof(value)) : 0;

		if (err)
			return err;
		waiting += signal && value;
		done += signal && !value;
	}
	return !waiting || (packet->type == BARRIER_OR && done);
}

static int check_value(int gpu, const struct packet *packet)
{
	uint32_t condition = packet->barrier_value.condition;
	int64_t value, wanted = packet->barrier_value.value;
	int err;

	if (!packet->barrier_value.signal)
		return 1;
	err = gpu_load(gpu, FIELD(packet->barrier_value.signal, value), (uint64_t *)&value,
		       sizeof(value));
	value &= packet->barrier_value.mask;
	if (condition == EQUAL || condition == NOT_EQUAL)
		return err ?: (value == wanted) == (condition == EQUAL);
	return err ?: (value < wanted) == (condition == LESS);
}

static int complete(int gpu, uint64_t address)
{
	uint64_t times[2] = { now_ns() / 10, now_ns() / 10 };
	struct signal signal;
	int err = gpu_read(gpu, &signal, address, sizeof(signal));

	err = err ?: gpu_write(gpu, FIELD(address, started), times, sizeof(times));
	err = err ?: gpu_add(gpu, FIELD(address, value), -1);
	if (err || !signal.mailbox)
		return err;
	err = gpu_store(gpu, signal.mailbox, signal.event_id, sizeof(uint64_t));
	events_interrupt();
	return err;
}

static int retire(struct queue *queue, uint64_t slot, const struct packet *packet)
{
	int err = gpu_store(queue->gpu, slot, INVALID, sizeof(uint32_t));

	model_log("aql gpu=%d type=%d%s", queue->gpu, packet->type,
		  packet->type == DISPATCH ? " kernel not run" : "");
	if (packet->type == DISPATCH)
		model_skip_kernel();
	err = err ?: gpu_store(queue->gpu, queue->rptr, ++queue->done, sizeof(uint64_t));
	if (!err && packet->completion)
		err = complete(queue->gpu, packet->completion);
	return err ?: 1;
}

/*
 * In Linux 6.12 update_qpd_v10() and its successors are empty. Kernels would run with dword
 * alignment and no apertures. The model runs none, so it holds any packet to the rule.
 */
static bool lacks_memory_policy(int gpu)
{
	return since(SINCE_LINUX_6_12) && machine.gpus[gpu].gfx >= 100000 &&
	       !process->devices[gpu].has_policy;
}

/* No code runs, but quirks can have a kernel take time, and need some of the program's memory. */
static int run_kernel(struct queue *queue)
{
	uint64_t address = model_number("kernel-reads", 0), now = now_ns();
	char byte;

	if (!queue->kernel_end)
		queue->kernel_end = now + model_number("kernel-time", 0) * 1000;
	if (now < queue->kernel_end)
		return 0;
	queue->kernel_end = 0;
	return (address ? gpu_read(queue->gpu, &byte, address, 1) : 0) ?: 1;
}

int aql_step(struct queue *queue)
{
	uint64_t slot = queue->ring + queue->done * sizeof(struct packet) % queue->size;
	uint64_t rung = queue_doorbell(queue), header;
	struct packet packet;
	int result;

	if (rung == queue->rung)
		return 0;
	result = gpu_load(queue->gpu, slot, &header, sizeof(uint32_t));
	if (result || (header & 0xff) == INVALID) {
		/* Else a producer that is behind has yet to write its header. */
		if (queue->done > rung)
			queue->rung = rung;
		return result;
	}
	result = gpu_read(queue->gpu, &packet, slot, sizeof(packet));
	if (result)
		return result;
	if (lacks_memory_policy(queue->gpu))
		return queue_reject(queue, "a compute queue runs before SET_MEMORY_POLICY");
	if (packet.type == BARRIER_AND || packet.type == BARRIER_OR)
		result = check_dependencies(queue->gpu, &packet);
	else if (packet.type == VENDOR && packet.vendor_format == VENDOR_BARRIER_VALUE)
		result = check_value(queue->gpu, &packet);
	else if (packet.type == DISPATCH)
		result = run_kernel(queue);
	else if (packet.type == VENDOR)
		result = 1;
	else
		return queue_reject(queue, "no such AQL packet: %d", packet.type);
	return result > 0 ? retire(queue, slot, &packet) : result;
}
