// SPDX-License-Identifier: MIT
/*
 * The shared state, and who takes part in it. Each process that holds anything has a slot and a
 * lock on that slot's byte. The kernel drops the lock however the process ends, and the next
 * process to look takes back what the dead one held.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "models/common/state.h"

#define BACKING_SIZE ((uint64_t)1 << 62)
#define LOCK_POLL_NS 20000

struct state *state;
int backing_fd = -1;

static const struct model_family *joining;
static int slot_fd = -1;
static int own_slot = -1;

int reopen(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	return raw(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
}

int lock_byte(int fd, uint64_t byte)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = byte, .l_len = 1 };

	return raw(fcntl, fd, F_OFD_SETLK, &lock);
}

bool byte_is_locked(int fd, uint64_t byte)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	return raw(fcntl, fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

const char *model_folder(void)
{
	return model_option("folder");
}

static int open_in_folder(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", model_folder(), name);
	return raw(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
}

/* A child must not keep its parent's slot alive. */
static void forked(void)
{
	int fresh = reopen(slot_fd);

	if (fresh >= 0) {
		raw(dup3, fresh, slot_fd, O_CLOEXEC);
		raw(close, fresh);
	}
	own_slot = -1;
	buffers_forked();
	calls_forked();
}

/* Out of the way of the low numbers, which shells and their like take without asking. */
static int move_up(int fd)
{
	int high = fd < 0 ? fd : raw(fcntl, fd, F_DUPFD_CLOEXEC, 512L);

	if (high < 0)
		return fd;
	raw(close, fd);
	return high;
}

static int open_state(void)
{
	int fd = open_in_folder("state");
	long addr;

	if (fd < 0)
		return fd;
	addr = raw(mmap, NULL, sizeof(*state), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
	slot_fd = move_up(reopen(fd));
	raw(close, fd);
	backing_fd = move_up(open_in_folder("memory"));
	if (addr < 0 || slot_fd < 0 || backing_fd < 0)
		return addr < 0 ? addr : slot_fd < 0 ? slot_fd : backing_fd;
	raw(madvise, addr, sizeof(*state), MADV_DONTDUMP);
	state = (struct state *)addr;
	return 0;
}

static void join(void)
{
	const struct model_family *family = load_relaxed(&joining);
	const char *text = getenv(family->variable);
	int err;

	options_init(family);
	if (!text || options_load(text) || !model_folder())
		return;
	err = open_state();
	if (err)
		model_say("cannot join the run in %s: %s", model_folder(), strerror(-err));
	else
		pthread_atfork(NULL, NULL, forked);
}

bool model_attach(const struct model_family *family)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	store_relaxed(&joining, family);
	pthread_once(&once, join);
	return state;
}

/* Memory rather than a disk file, reached through the launcher's descriptor. */
static int create_file(const char *folder, const char *name, uint64_t size)
{
	int fd = memfd_create("berth-model", MFD_CLOEXEC);
	char target[64], path[PATH_MAX];

	snprintf(target, sizeof(target), "/proc/%d/fd/%d", getpid(), fd);
	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return fd < 0 || ftruncate(fd, size) || symlink(target, path) ? -errno : 0;
}

int state_create(const char *folder)
{
	pthread_mutexattr_t attr;
	int err = options_put("folder", folder);

	err = err ?: create_file(folder, "state", sizeof(*state));
	err = err ?: create_file(folder, "memory", BACKING_SIZE);
	err = err ?: open_state();
	if (err)
		return err;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&state->lock, &attr);
	state->gpus[MODEL_HOST].capacity = UINT64_MAX;
	state->gpus[MODEL_LENT].capacity = UINT64_MAX;
	state->buffer_end = 1;
	state->next_offset = 4 * GiB;
	return 0;
}

/*
 * Waiters poll, because an unlock wakes only one sleeper. If that one were stopped or killed before
 * it took the lock, the rest would sleep on, which never happens to the callers of a real driver.
 */
void state_lock(void)
{
	int ret;

	while ((ret = pthread_mutex_trylock(&state->lock)) == EBUSY)
		raw(nanosleep, &(struct timespec){ .tv_nsec = LOCK_POLL_NS }, NULL);
	if (ret != EOWNERDEAD)
		return;
	pthread_mutex_consistent(&state->lock);
	buffers_mend();
}

void state_unlock(void)
{
	pthread_mutex_unlock(&state->lock);
}

static void note_leaks(const struct process *process)
{
	const struct model_counts *left = &process->counts;

	if (process->leaks_allowed ||
	    !(left->buffers || left->mappings || left->reservations || left->registrations))
		return;
	state->leaks.buffers += left->buffers;
	state->leaks.mappings += left->mappings;
	state->leaks.reservations += left->reservations;
	state->leaks.registrations += left->registrations;
	if (state->leaker_count < MAX_LEAKERS)
		state->leakers[state->leaker_count++] = *process;
}

static void bury(int slot)
{
	struct process *process = &state->processes[slot];

	note_leaks(process);
	for (int gpu = 0; gpu < state->gpu_count; gpu++)
		state->gpus[gpu].rival -= process->rival[gpu];
	buffers_drop_holder(slot);
	memset(process, 0, sizeof(*process));
}

void state_reap(void)
{
	for (int slot = 0; slot < state->process_end; slot++)
		if (state->processes[slot].pid && slot != own_slot &&
		    !byte_is_locked(slot_fd, slot))
			bury(slot);
	buffers_sweep();
}

void state_finish(void)
{
	state_lock();
	for (int slot = 0; slot < state->process_end; slot++)
		if (state->processes[slot].pid)
			note_leaks(&state->processes[slot]);
	state_unlock();
}

int state_own_slot(void)
{
	int slot = 0;

	if (own_slot >= 0)
		return own_slot;
	state_reap();
	while (slot < MAX_PROCESSES && state->processes[slot].pid)
		slot++;
	if (slot == MAX_PROCESSES || lock_byte(slot_fd, slot)) {
		model_say("cannot take part: a run has room for %d processes at once, and each "
			  "must keep the model's descriptors open",
			  MAX_PROCESSES);
		abort();
	}
	if (slot >= state->process_end)
		state->process_end = slot + 1;
	state->processes[slot].pid = getpid();
	prctl(PR_GET_NAME, state->processes[slot].name);
	store_release(&own_slot, slot);
	return slot;
}

static struct process *own_process(void)
{
	int slot = load_acquire(&own_slot);

	if (slot < 0) {
		state_lock();
		slot = state_own_slot();
		state_unlock();
	}
	return &state->processes[slot];
}

struct model_counts *model_own_counts(void)
{
	return &own_process()->counts;
}

void model_get_counts(struct model_counts *counts)
{
	struct model_counts *own = model_own_counts();

	counts->buffers = load_relaxed(&own->buffers);
	counts->mappings = load_relaxed(&own->mappings);
	counts->reservations = load_relaxed(&own->reservations);
	counts->registrations = load_relaxed(&own->registrations);
}

void model_allow_leaks(void)
{
	store_relaxed(&own_process()->leaks_allowed, true);
}

void model_add_gpu(uint64_t capacity)
{
	if (state->gpu_count < MODEL_MAX_GPUS)
		state->gpus[state->gpu_count++].capacity = capacity;
}

int model_gpu_count(void)
{
	return state->gpu_count;
}

static bool is_gpu(int gpu)
{
	return gpu >= 0 && gpu < state->gpu_count;
}

uint64_t model_capacity(int gpu)
{
	return is_gpu(gpu) ? state->gpus[gpu].capacity : 0;
}

uint64_t state_available(int gpu)
{
	const struct shared_gpu *memory = &state->gpus[gpu];

	return memory->capacity - memory->held - memory->rival;
}

uint64_t model_held(int gpu)
{
	uint64_t held;

	if (!is_gpu(gpu) && gpu != MODEL_HOST && gpu != MODEL_LENT)
		return 0;
	state_lock();
	state_reap();
	held = state->gpus[gpu].held;
	state_unlock();
	return held;
}

uint64_t model_available(int gpu)
{
	uint64_t available;

	if (!is_gpu(gpu))
		return 0;
	state_lock();
	state_reap();
	available = state_available(gpu);
	state_unlock();
	return available;
}

uint64_t model_slack(int gpu)
{
	uint64_t slack;

	state_lock();
	slack = state->gpus[gpu].slack;
	state_unlock();
	return slack;
}

/* The rival belongs to the process that called it up, and goes with it. */
void model_rival(int gpu, uint64_t leave)
{
	uint64_t *taken, available;

	if (!is_gpu(gpu))
		return;
	taken = &own_process()->rival[gpu];
	state_lock();
	state_reap();
	state->gpus[gpu].rival -= *taken;
	available = state_available(gpu);
	*taken = available > leave ? available - leave : 0;
	state->gpus[gpu].rival += *taken;
	state_unlock();
}
