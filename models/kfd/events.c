// SPDX-License-Identifier: MIT
/* Events, after kfd_events.c. */
#include "models/kfd/driver.h"

#define UNSIGNALED UINT64_MAX
#define PAGE_BYTES (KFD_SIGNAL_EVENT_LIMIT * sizeof(uint64_t))
#define WAIT_FOREVER UINT32_MAX

struct event {
	uint32_t type;
	bool auto_reset, signaled;
	uint64_t age;
	struct kfd_hsa_memory_exception_data fault;
};

/* One event of one WAIT_EVENTS call. */
struct waiter {
	struct list link;
	struct event *event; /* NULL once that is destroyed */
	bool activated, wants_age;
};

static int use_page(struct model_buffer *page)
{
	process->event_slots = map_view(page);
	if (!process->event_slots)
		return -ENOMEM;
	process->event_page = page;
	memset(process->event_slots, 0xff, PAGE_BYTES);
	return 0;
}

static int take_page(uint64_t handle)
{
	struct object *object = object_of(handle);

	if (process->event_page)
		return refuse(EINVAL, "kfd_kmap_event_page", "there is one already");
	if (!object || object->user || object->buffer->size < PAGE_BYTES)
		return refuse(EINVAL, "kfd_kmap_event_page", "no buffer that can serve");
	if (use_page(object->buffer))
		return -ENOMEM;
	process->event_page_handle = handle;
	object_count(object, -1);
	object->permanent = true;
	return 0;
}

/* allocate_signal_page */
static int own_page(void)
{
	struct model_buffer *page = NULL;

	return process->event_page ? 0 : device_page(&page, PAGE_BYTES) ?: use_page(page);
}

int ioctl_create_event(void *data)
{
	struct kfd_ioctl_create_event_args *args = data;
	bool has_slot = args->event_type == KFD_IOC_EVENT_SIGNAL ||
			args->event_type == KFD_IOC_EVENT_DEBUG_EVENT;
	int id, err = args->event_page_offset ? take_page(args->event_page_offset) : 0;
	struct event *event;

	err = err ?: has_slot ? own_page() : 0;
	event = err ? NULL : malloc(sizeof(*event));
	if (!event)
		return err ?: -ENOMEM;
	*event = (struct event){ args->event_type, args->auto_reset, .age = 1 };
	id = table_add(&process->events, event, has_slot ? 1 : KFD_SIGNAL_EVENT_LIMIT);
	if (has_slot && id >= KFD_SIGNAL_EVENT_LIMIT) {
		table_remove(&process->events, id);
		id = refuse(ENOSPC, "create_signal_event", "the event page is full");
	}
	if (id < 0) {
		free(event);
		return id;
	}
	args->event_id = id;
	args->event_trigger_data = id;
	args->event_page_offset = has_slot ? MMAP_OFFSET(MMAP_EVENTS, 0) : 0;
	if (has_slot) {
		args->event_slot_index = id;
		store_relaxed(&process->event_slots[id], UNSIGNALED);
	}
	return 0;
}

/* The arguments of DESTROY, SET and RESET all start with the id. */
static struct event *named_event(const void *data)
{
	return table_get(&process->events, *(const uint32_t *)data);
}

int ioctl_destroy_event(void *data)
{
	struct event *event = named_event(data);
	struct waiter *waiter;

	if (!event)
		return refuse(EINVAL, "kfd_event_destroy", "no such event");
	list_for_each_entry(waiter, &process->waiters, link)
		if (waiter->event == event)
			waiter->event = NULL;
	wake_all();
	table_remove(&process->events, *(uint32_t *)data);
	free(event);
	return 0;
}

static void set_event(struct event *event)
{
	struct waiter *waiter;
	bool awaited = false;

	list_for_each_entry(waiter, &process->waiters, link) {
		awaited |= waiter->event == event;
		waiter->activated |= waiter->event == event;
	}
	event->signaled = !event->auto_reset || !awaited;
	event->age++;
	if (awaited)
		wake_all();
}

int ioctl_set_event(void *data)
{
	struct event *event = named_event(data);

	if (!event || event->type != KFD_IOC_EVENT_SIGNAL)
		return refuse(EINVAL, "kfd_set_event", "no such signal event");
	set_event(event);
	return 0;
}

int ioctl_reset_event(void *data)
{
	struct event *event = named_event(data);

	if (!event || event->type != KFD_IOC_EVENT_SIGNAL)
		return refuse(EINVAL, "kfd_reset_event", "no such signal event");
	event->signaled = false;
	return 0;
}

/* kfd_signal_event_interrupt: it is the written slot, not the interrupt, that names an event. */
void events_interrupt(void)
{
	for (size_t id = 1; process->event_slots && id < KFD_SIGNAL_EVENT_LIMIT; id++) {
		struct event *event = table_get(&process->events, id);

		if (!event || load_acquire(&process->event_slots[id]) == UNSIGNALED)
			continue;
		store_relaxed(&process->event_slots[id], UNSIGNALED);
		set_event(event);
	}
}

/* kfd_signal_vm_fault_event */
void events_memory_fault(int gpu, uint64_t address, bool read_only)
{
	for (size_t id = KFD_SIGNAL_EVENT_LIMIT; id < process->events.room; id++) {
		struct event *event = table_get(&process->events, id);

		if (!event || event->type != KFD_IOC_EVENT_MEMORY)
			continue;
		event->fault = (struct kfd_hsa_memory_exception_data){
			.failure = { .NotPresent = !read_only, .ReadOnly = read_only },
			.va = align_down(address, GPU_PAGE),
			.gpu_id = machine.gpus[gpu].id,
		};
		set_event(event);
	}
}

static int start_waiter(struct waiter *waiter, const struct kfd_event_data *user_data)
{
	struct kfd_event_data data;
	struct event *event;
	uint64_t last_age;

	if (model_copy(&data, user_data, sizeof(data)))
		return -EFAULT;
	event = table_get(&process->events, data.event_id);
	if (!event)
		return refuse(EINVAL, "init_event_waiter", "no such event");
	/* It shares its place with the exception's data. */
	memcpy(&last_age, &data, sizeof(last_age));
	waiter->event = event;
	waiter->wants_age =
		since(SINCE_EVENT_AGE) && event->type == KFD_IOC_EVENT_SIGNAL && last_age;
	waiter->activated = event->signaled || (waiter->wants_age && last_age != event->age);
	event->signaled &= !event->auto_reset;
	list_add(&waiter->link, &process->waiters);
	return 0;
}

/* test_event_condition */
static uint32_t wait_result(const struct waiter *waiters, uint32_t count, bool all)
{
	uint32_t activated = 0;

	for (uint32_t i = 0; i < count; i++) {
		if (!waiters[i].event)
			return KFD_IOC_WAIT_RESULT_FAIL;
		activated += waiters[i].activated;
	}
	return activated == count || (activated && !all) ? KFD_IOC_WAIT_RESULT_COMPLETE :
							   KFD_IOC_WAIT_RESULT_TIMEOUT;
}

/* copy_signaled_event_data */
static int finish_waiter(const struct waiter *waiter, struct kfd_event_data *data)
{
	const struct event *event = waiter->event;

	if (waiter->activated && event->type == KFD_IOC_EVENT_MEMORY)
		return model_copy(data, &event->fault, sizeof(event->fault));
	if (waiter->activated && waiter->wants_age)
		return model_copy(data, &event->age, sizeof(event->age));
	return 0;
}

static int wait_for(struct kfd_ioctl_wait_events_args *args, const struct waiter *waiters)
{
	uint64_t deadline = now_ns() + args->timeout * 1000000ULL;
	int err = 0;

	queues_run();
	for (;;) {
		args->wait_result = wait_result(waiters, args->num_events, args->wait_for_all);
		if (args->wait_result != KFD_IOC_WAIT_RESULT_TIMEOUT ||
		    (args->timeout != WAIT_FOREVER && now_ns() >= deadline))
			break;
		sleep_until(deadline);
	}
	if (args->wait_result != KFD_IOC_WAIT_RESULT_COMPLETE)
		return args->wait_result == KFD_IOC_WAIT_RESULT_FAIL ? -EIO : 0;
	for (uint32_t i = 0; i < args->num_events && !err; i++)
		err = finish_waiter(&waiters[i], (struct kfd_event_data *)args->events_ptr + i);
	return err;
}

int ioctl_wait_events(void *data)
{
	struct kfd_ioctl_wait_events_args *args = data;
	struct waiter *waiters = calloc(args->num_events + 1UL, sizeof(*waiters));
	int err = waiters ? 0 : -ENOMEM;
	uint32_t started = 0;

	while (!err && started < args->num_events) {
		err = start_waiter(&waiters[started],
				   (struct kfd_event_data *)args->events_ptr + started);
		started += !err;
	}
	err = err ?: wait_for(args, waiters);
	if (err)
		args->wait_result = KFD_IOC_WAIT_RESULT_FAIL;
	while (started--)
		list_del(&waiters[started].link);
	free(waiters);
	return err;
}
