// SPDX-License-Identifier: MIT
/*
 * User queues. A doorbell is a plain store that tells nobody, so a thread polls them, ever more
 * slowly while nothing happens. A program's thread that is about to wait runs them itself.
 */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "models/kfd/driver.h"

#define TYPE(name) KFD_IOC_QUEUE_TYPE_##name
#define SMALLEST_RING 1024
#define DOORBELLS (DOORBELL_BYTES / sizeof(uint64_t))
/* vega20_doorbell_index_init: each SDMA engine has a few doorbells, and a mirror of them. */
#define FIRST_SDMA_DOORBELL 256
#define DOORBELLS_PER_ENGINE 10
#define DOORBELL_MIRROR 512
#define SHORTEST_NAP 20000 /* ns */
#define LONGEST_NAP 4000000

/* Read without the lock, so that a process without queues sleeps at no cost. */
static bool any_queue;

static bool is_sdma(int type)
{
	return type != TYPE(COMPUTE) && type != TYPE(COMPUTE_AQL);
}

uint64_t queue_doorbell(const struct queue *queue)
{
	return load_acquire(&process->devices[queue->gpu].doorbell_view[queue->doorbell]);
}

int queue_reject(struct queue *queue, const char *fmt, ...)
{
	char text[160];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	model_fault("GPU %d, queue %u: %s", queue->gpu, queue->id, text);
	queue->stopped = true;
	return 0;
}

/* kfd_dqm_evict_pasid: a page fault stops all that the process has on that GPU. */
static void page_fault(struct queue *faulting, int err)
{
	struct queue *queue;

	queue_reject(faulting, "%#lx is %s", fault_address,
		     err == -EACCES ? "mapped without that right" : "not mapped");
	list_for_each_entry(queue, &process->queues, link)
		queue->stopped |= queue->gpu == faulting->gpu;
	events_memory_fault(faulting->gpu, fault_address, err == -EACCES);
}

static bool step(struct queue *queue)
{
	int result = 0;

	if (queue->stopped || queue->paused)
		return false;
	if (is_sdma(queue->type))
		result = sdma_step(queue);
	else if (queue->type == TYPE(COMPUTE_AQL))
		result = aql_step(queue);
	else if (queue_doorbell(queue))
		queue_reject(queue, "the model does not run PM4 queues");
	if (result < 0)
		page_fault(queue, result);
	return result > 0;
}

bool queues_run(void)
{
	bool any = false, moved = true;
	struct queue *queue;

	while (moved) {
		moved = false;
		list_for_each_entry(queue, &process->queues, link)
			while (step(queue))
				moved = true;
		any |= moved;
	}
	return any;
}

bool queues_poke(void)
{
	int saved = errno;
	bool any;

	if (!load_relaxed(&any_queue) || !try_enter())
		return false;
	any = process && queues_run();
	leave();
	errno = saved;
	return any;
}

static void *poll_doorbells(void *unused)
{
	struct timespec nap = { 0, SHORTEST_NAP };

	for (;;) {
		enter();
		if (list_empty(&process->queues))
			break;
		nap.tv_nsec =
			queues_run() ? SHORTEST_NAP : min_size(nap.tv_nsec * 5 / 4, LONGEST_NAP);
		leave();
		raw(clock_nanosleep, CLOCK_MONOTONIC, 0, &nap, NULL);
	}
	process->engine_running = false;
	leave();
	return unused;
}

static int start_engine(void)
{
	sigset_t all, old;
	pthread_t thread;
	int err;

	if (process->engine_running)
		return 0;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	err = pthread_create(&thread, NULL, poll_doorbells, NULL);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	if (err)
		return -ENOMEM;
	pthread_detach(thread);
	process->engine_running = true;
	return 0;
}

static int check_properties(uint32_t percentage, uint32_t priority, uint32_t ring_size)
{
	static const char rule[] = "set_queue_properties_from_user";

	if ((percentage & 0xff) > KFD_MAX_QUEUE_PERCENTAGE || priority > KFD_MAX_QUEUE_PRIORITY)
		return refuse(EINVAL, rule, "percentage or priority is too high");
	if (ring_size && !is_power_of_2(ring_size))
		return refuse(EINVAL, rule, "the ring's size is not a power of two");
	return 0;
}

/* kfd_queue_buffer_get: it goes by pages, so a ring below one page has any size. */
static bool is_whole_mapping(int gpu, uint64_t address, uint64_t size)
{
	const struct mapping *mapping = vm_lookup(gpu, address);

	return mapping && mapping->range.start == align_down(address, GPU_PAGE) &&
	       (size < GPU_PAGE || mapping->range.end - mapping->range.start == size);
}

static int check_buffers(const struct queue *queue)
{
	const struct mapping *wptr = vm_lookup(queue->gpu, queue->wptr);

	if (since(SINCE_LINUX_6_12) && !(is_whole_mapping(queue->gpu, queue->wptr, GPU_PAGE) &&
					 is_whole_mapping(queue->gpu, queue->rptr, GPU_PAGE)))
		return refuse(EINVAL, "kfd_queue_acquire_buffers",
			      "rptr and wptr must each lie in a mapping of one page");
	if (since(SINCE_LINUX_6_12) && !is_whole_mapping(queue->gpu, queue->ring, queue->size))
		return refuse(EINVAL, "kfd_queue_acquire_buffers", "the ring is not one mapping");
	/* From gfx11 on, the firmware that schedules queues reads wptr through the GART. */
	if (machine.gpus[queue->gpu].gfx < 110000)
		return 0;
	if (!wptr || wptr->object->buffer->size > GPU_PAGE ||
	    !same_package(wptr->object->gpu, queue->gpu))
		return refuse(EINVAL, "init_user_queue", "wptr is not in a page of this GPU's");
	return wptr->object->user ? refuse(EPERM, "amdgpu_bo_pin", "wptr is in a userptr") : 0;
}

static int check_compute_buffers(int index, const struct kfd_ioctl_create_queue_args *args)
{
	static const char rule[] = "kfd_queue_acquire_buffers";
	const struct gpu *gpu = &machine.gpus[index];
	uint64_t area = args->ctx_save_restore_address;
	uint64_t size = (uint64_t)args->ctx_save_restore_size + gpu->save_area.debug;

	if (!since(SINCE_LINUX_6_12))
		return 0;
	if (args->eop_buffer_address &&
	    (args->eop_buffer_size < GPU_PAGE ||
	     !is_whole_mapping(index, args->eop_buffer_address,
			       align_up(args->eop_buffer_size, GPU_PAGE))))
		return refuse(EINVAL, rule, "the EOP buffer is not one mapping of a page or more");
	if (args->ctl_stack_size != gpu->save_area.stack ||
	    args->ctx_save_restore_size < gpu->save_area.size)
		return refuse(EINVAL, rule, "not this GPU's ctl_stack_size and cwsr_size");
	if (args->ctx_save_restore_size != gpu->save_area.size && model_number("old-save-area", 0))
		return refuse(EINVAL, rule, "not exactly this GPU's cwsr_size");
	size = align_up(size * gpu->save_area.dies, GPU_PAGE);
	if (!is_whole_mapping(index, area, size) && !svm_always_mapped(index, area, size))
		return refuse(EINVAL, "kfd_queue_buffer_svm_get", "the save area is not mapped");
	return 0;
}

static void hold_buffers(const struct queue *queue, int change)
{
	for (size_t i = 0; i < ARRAY_SIZE(queue->held); i++) {
		struct mapping *mapping = vm_lookup(queue->gpu, queue->held[i]);

		/* Linux 6.1 lets a program unmap them under the queue. */
		if (!mapping || (change < 0 && !mapping->queues))
			continue;
		object_count(mapping->object, -1);
		mapping->queues += change;
		mapping->object->queues += change;
		object_count(mapping->object, 1);
	}
}

/* The queues of "sdma-taken" are the first ones, which lie on the PCIe engines in turn. */
static bool take_slot(int gpu, uint32_t engine, uint32_t slot)
{
	uint32_t engines = machine.gpus[gpu].engines;

	if (engine < engines && slot * engines + engine < model_number("sdma-taken", 0))
		return false;
	return sdma_slot_take(gpu, engine, slot);
}

static void give_back_slot(const struct queue *queue)
{
	if (queue->engine >= 0)
		sdma_slot_give_back(queue->gpu, queue->engine, queue->slot);
}

/* allocate_sdma_queue takes the first free queue, going round the engines. */
static int choose_engine(struct queue *queue, uint32_t wanted)
{
	const struct gpu *gpu = &machine.gpus[queue->gpu];
	uint64_t slots = model_number("sdma-queues", gpu->engine_queues);
	uint32_t first = 0, end = gpu->engines + gpu->xgmi_engines;

	if (queue->type == QUEUE_TYPE_SDMA_BY_ENGINE && wanted >= end)
		return refuse(EINVAL, "kfd_ioctl_create_queue", "no such engine");
	if (queue->type == TYPE(SDMA_XGMI))
		first = gpu->engines;
	else if (queue->type == TYPE(SDMA))
		end = gpu->engines;
	else
		end = (first = wanted) + 1;
	for (uint32_t slot = 0; slot < slots; slot++) {
		for (uint32_t engine = first; engine < end; engine++) {
			if (!take_slot(queue->gpu, engine, slot))
				continue;
			queue->engine = engine;
			queue->slot = slot;
			return 0;
		}
	}
	return refuse(ENOMEM, "allocate_sdma_queue", "none is free");
}

static bool doorbell_is_taken(const struct queue *self)
{
	const struct queue *queue;

	list_for_each_entry(queue, &process->queues, link)
		if (queue->gpu == self->gpu && queue->doorbell == self->doorbell)
			return true;
	return false;
}

static int choose_doorbell(struct queue *queue)
{
	struct device *device = &process->devices[queue->gpu];

	if (!device->doorbell_view && !device_page(&device->doorbells, DOORBELL_BYTES))
		device->doorbell_view = map_view(device->doorbells);
	if (!device->doorbell_view)
		return -ENOMEM;
	if (is_sdma(queue->type))
		queue->doorbell = FIRST_SDMA_DOORBELL + queue->engine * DOORBELLS_PER_ENGINE +
				  queue->slot % 2 * DOORBELL_MIRROR + queue->slot / 2;
	while (doorbell_is_taken(queue))
		if (++queue->doorbell == DOORBELLS)
			return refuse(EBUSY, "allocate_doorbell", "none is free");
	/* An AQL doorbell takes the last packet's index, so 0 would ring it. */
	queue->rung = queue->type == TYPE(COMPUTE_AQL) ? UINT64_MAX : 0;
	store_release(&device->doorbell_view[queue->doorbell], queue->rung);
	return 0;
}

static int add_queue(const struct queue *model)
{
	struct queue *queue = malloc(sizeof(*queue));
	int id = !queue || start_engine() ? -ENOMEM : table_add(&process->queue_ids, queue, 0);

	if (id < 0) {
		free(queue);
		return id;
	}
	*queue = *model;
	queue->id = id;
	list_add_tail(&queue->link, &process->queues);
	hold_buffers(queue, 1);
	store_relaxed(&any_queue, true);
	return id;
}

int ioctl_create_queue(void *data)
{
	struct kfd_ioctl_create_queue_args *args = data;
	uint32_t engine = ((uint32_t *)data)[CREATE_QUEUE_ENGINE_OFFSET / sizeof(uint32_t)];
	struct queue queue = {
		.gpu = gpu_by_id(args->gpu_id),
		.type = args->queue_type,
		.engine = -1,
		.ring = args->ring_base_address,
		.size = max_size(args->ring_size, SMALLEST_RING),
		.rptr = args->read_pointer_address,
		.wptr = args->write_pointer_address,
		.paused = !(args->queue_percentage & 0xff),
		.held = { args->ring_base_address, args->read_pointer_address,
			  args->write_pointer_address, args->eop_buffer_address,
			  args->ctx_save_restore_address },
	};
	int id, err = check_properties(args->queue_percentage, args->queue_priority,
				       args->ring_size);

	if (err)
		return err;
	if (args->queue_type >
	    (since(SINCE_LINUX_6_12) ? QUEUE_TYPE_SDMA_BY_ENGINE : TYPE(SDMA_XGMI)))
		return refuse(ENOTSUPP, "set_queue_properties_from_user", "no such type");
	if (queue.gpu < 0)
		return refuse(EINVAL, "kfd_ioctl_create_queue", "no such GPU");
	if (!process->devices[queue.gpu].vm)
		return refuse(ESRCH, "kfd_bind_process_to_device", "no ACQUIRE_VM yet");
	err = check_buffers(&queue);
	if (!err)
		err = is_sdma(queue.type) ? choose_engine(&queue, engine) :
					    check_compute_buffers(queue.gpu, args);
	id = err ?: choose_doorbell(&queue) ?: add_queue(&queue);
	if (id < 0) {
		give_back_slot(&queue);
		return id;
	}
	model_log("queue gpu=%d id=%d type=%d size=%lu engine=%d", queue.gpu, id, queue.type,
		  queue.size, queue.engine);
	call_costs(COST_QUEUE, 0);
	args->ring_size = queue.size;
	args->queue_id = id;
	args->doorbell_offset =
		MMAP_OFFSET(MMAP_DOORBELL, args->gpu_id) | queue.doorbell * sizeof(uint64_t);
	return 0;
}

int ioctl_update_queue(void *data)
{
	const struct kfd_ioctl_update_queue_args *args = data;
	struct queue *queue = table_get(&process->queue_ids, args->queue_id);
	int err = check_properties(args->queue_percentage, args->queue_priority, args->ring_size);
	uint64_t size = max_size(args->ring_size, SMALLEST_RING);

	if (err || !queue)
		return err ?: refuse(EFAULT, "pqm_update_queue_properties", "no such queue");
	if (args->ring_base_address && since(SINCE_LINUX_6_12) &&
	    !is_whole_mapping(queue->gpu, args->ring_base_address, size))
		return refuse(EFAULT, "pqm_update_queue_properties", "the ring is not one mapping");
	queue->paused = !args->ring_base_address || !(args->queue_percentage & 0xff);
	if (!args->ring_base_address)
		return 0;
	hold_buffers(queue, -1);
	queue->ring = queue->held[0] = args->ring_base_address;
	queue->size = size;
	hold_buffers(queue, 1);
	return 0;
}

/* Packets run under the lock, so none is in flight. Those not yet begun are dropped. */
int ioctl_destroy_queue(void *data)
{
	const struct kfd_ioctl_destroy_queue_args *args = data;
	struct queue *queue = table_get(&process->queue_ids, args->queue_id);

	if (!queue)
		return refuse(EINVAL, "pqm_destroy_queue", "no such queue");
	call_costs(COST_QUEUE, 0);
	hold_buffers(queue, -1);
	give_back_slot(queue);
	table_remove(&process->queue_ids, queue->id);
	list_del(&queue->link);
	free(queue);
	store_relaxed(&any_queue, !list_empty(&process->queues));
	return 0;
}
