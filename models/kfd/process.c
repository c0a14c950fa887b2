// SPDX-License-Identifier: MIT
/* The lock, the process's life, and small services for the rest of the model. */
#include <limits.h>
#include <stdio.h>
#include <time.h>

#include "models/kfd/driver.h"

#define NS_PER_SECOND 1000000000

struct machine machine;
struct kfd_process *process;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct kfd_process *parent_process;
/* The C library and malloc() call back into what we interpose. */
static __thread bool entered __attribute__((tls_model("initial-exec")));

/* A child starts with no KFD process. Another thread may have been halfway through anything. */
static void forked(void)
{
	pthread_mutex_init(&lock, NULL);
	pthread_cond_init(&changed, NULL);
	parent_process = process ?: parent_process;
	process = NULL;
	files_forked();
}

static void load_machine(void)
{
	static const struct model_family family = { KFD_VARIABLE, .options = kfd_quirks };
	char path[PATH_MAX];
	int fd;

	if (!model_attach(&family))
		return;
	snprintf(path, sizeof(path), "%s/machine", model_folder());
	fd = raw(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (raw(read, fd, &machine, sizeof(machine)) != sizeof(machine))
		machine.gpu_count = 0;
	raw(close, fd);
	if (machine.gpu_count && !devices_attach())
		machine.gpu_count = 0;
	pthread_atfork(NULL, NULL, forked);
}

bool attach(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_machine);
	return machine.gpu_count;
}

static __attribute__((constructor)) void start(void)
{
	attach();
}

bool inside(void)
{
	return entered;
}

void enter(void)
{
	entered = true;
	pthread_mutex_lock(&lock);
}

bool try_enter(void)
{
	if (entered)
		return false;
	entered = !pthread_mutex_trylock(&lock);
	return entered;
}

void leave(void)
{
	pthread_mutex_unlock(&lock);
	entered = false;
}

static uint64_t read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

uint64_t now_ns(void)
{
	return read_clock(CLOCK_MONOTONIC);
}

void sleep_until(uint64_t deadline)
{
	struct timespec time = { deadline / NS_PER_SECOND, deadline % NS_PER_SECOND };
	int cancel;

	/* An ioctl is no cancellation point. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &time);
	pthread_setcancelstate(cancel, NULL);
}

void wake_all(void)
{
	pthread_cond_broadcast(&changed);
}

bool quirk_names(const char *key, int gpu)
{
	for (const char *item = model_option(key); item; item = strchr(item, ',')) {
		char *end;
		long first = strtol(item + (*item == ','), &end, 10), last = first;

		if (end == item)
			break;
		if (*end == '-')
			last = strtol(end + 1, &end, 10);
		if (gpu >= first && gpu <= last)
			return true;
		item = end;
	}
	return false;
}

/* kfd_create_process: one for all opens. kfd_init_apertures passes over what a cgroup denies. */
int process_create(void)
{
	struct kfd_process *created;

	if (process)
		return 0;
	created = calloc(1, sizeof(*created));
	if (!created)
		return -ENOMEM;
	created->parent = parent_process;
	created->svm = RANGES_OF(struct svm_range);
	created->device_vmas = RANGES_OF(struct range);
	list_init(&created->queues);
	list_init(&created->waiters);
	list_init(&created->userptrs);
	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		created->devices[gpu].permitted = !quirk_names("hidden", gpu);
	devices_reap();
	store_release(&process, created);
	process->xnack = model_number("xnack", 0) && xnack_possible();
	return 0;
}

int gpu_by_id(uint32_t id)
{
	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		if (machine.gpus[gpu].id == id && process->devices[gpu].permitted)
			return gpu;
	return -1;
}

bool same_package(int a, int b)
{
	return machine.gpus[a].package == machine.gpus[b].package;
}

int injected(const char *name)
{
	if (!model_call(name))
		return 0;
	return refuse(model_number("fail-errno", ENOMEM) ?: ENOMEM, "berth-model", "told to fail");
}

bool interrupted(void)
{
	static __thread bool last_time __attribute__((tls_model("initial-exec")));

	last_time = !last_time && model_number("eintr", 0);
	return last_time;
}

int table_add(struct table *table, void *item, size_t lowest)
{
	size_t id = max_size(table->first_free, lowest);

	while (table_get(table, id))
		id++;
	if (id >= table->room) {
		size_t room = 2 * id + 16;
		void **slots = reallocarray(table->slots, room, sizeof(*slots));

		if (!slots)
			return -ENOMEM;
		memset(slots + table->room, 0, (room - table->room) * sizeof(*slots));
		table->slots = slots;
		table->room = room;
	}
	if (lowest <= max_size(table->first_free, 1))
		table->first_free = id + 1;
	table->slots[id] = item;
	return id;
}

void *table_get(const struct table *table, size_t id)
{
	return id < table->room ? table->slots[id] : NULL;
}

void table_remove(struct table *table, size_t id)
{
	table->slots[id] = NULL;
	table->first_free = min_size(table->first_free, id);
}
