// SPDX-License-Identifier: MIT
/*
 * Buffers are ranges of one sparse file. The kernel tracks their other users for us: a CPU
 * mapping and an exported descriptor each carry a lock on an open file of their own, which
 * lasts through dup(), fork(), mremap() and a trip over a socket, and no longer.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "models/common/state.h"

#define DEAD_BYTES_MAX (2 * GiB)

/* This process's references, by buffer index. Guarded by the state's lock. */
static uint32_t references[MAX_BUFFERS];
static uint32_t references_end;

static struct shared_buffer *shared(struct model_buffer *buffer)
{
	return container_of(buffer, struct shared_buffer, buffer);
}

static uint32_t index_of(const struct shared_buffer *entry)
{
	return entry - state->buffers;
}

void buffers_forked(void)
{
	memset(references, 0, references_end * sizeof(*references));
	references_end = 0;
}

/* An exported buffer has a file of its own: empty, but of the buffer's size. */
static void export_path(const struct shared_buffer *entry, char *path)
{
	snprintf(path, PATH_MAX, "%s/exported-%u-%lx", model_folder(), index_of(entry),
		 entry->buffer.offset);
}

static bool has_holder(const struct shared_buffer *entry)
{
	for (size_t i = 0; i < ARRAY_SIZE(entry->holders); i++)
		if (entry->holders[i])
			return true;
	return false;
}

static bool has_descriptor(const struct shared_buffer *entry)
{
	char path[PATH_MAX];
	bool locked;
	int fd;

	export_path(entry, path);
	fd = raw(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fd != -ENOENT;
	locked = byte_is_locked(fd, 0);
	raw(close, fd);
	return locked;
}

static bool is_open(const struct shared_buffer *entry)
{
	return (entry->mapped && byte_is_locked(backing_fd, entry->buffer.offset)) ||
	       (entry->exported && has_descriptor(entry));
}

static int punch(uint64_t offset, uint64_t size)
{
	return raw(fallocate, backing_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

int model_buffer_clear(struct model_buffer *buffer, uint64_t offset, uint64_t size)
{
	return punch(buffer->offset + offset, size);
}

/*
 * Freeing the host's pages takes time by the byte, which a driver's release does not. So the timed
 * mode puts it off, up to a limit. No buffer ever gets those offsets again.
 */
static void free_backing(const struct model_buffer *buffer)
{
	uint64_t size = model_buffer_notes(buffer) + MODEL_NOTES_SIZE;

	if (timing_now() && state->dead_count < MAX_DEAD_RANGES &&
	    state->dead_bytes + size <= DEAD_BYTES_MAX) {
		state->dead_ranges[state->dead_count].offset = buffer->offset;
		state->dead_ranges[state->dead_count++].size = size;
		state->dead_bytes += size;
		return;
	}
	punch(buffer->offset, size);
	for (; state->dead_count; state->dead_count--)
		punch(state->dead_ranges[state->dead_count - 1].offset,
		      state->dead_ranges[state->dead_count - 1].size);
	state->dead_bytes = 0;
}

uint64_t model_buffer_hole(const struct model_buffer *buffer, uint64_t offset)
{
	uint64_t start = buffer->offset + offset, rest = buffer->size - offset;
	long data = raw(lseek, backing_fd, start, SEEK_DATA);

	if (data < 0)
		return data == -ENXIO ? rest : 0;
	return min_size(data - start, rest);
}

static void destroy(struct shared_buffer *entry)
{
	struct model_buffer *buffer = &entry->buffer;
	char path[PATH_MAX];

	if (entry->exported) {
		export_path(entry, path);
		raw(unlinkat, AT_FDCWD, path, 0);
	}
	free_backing(buffer);
	state->gpus[buffer->gpu].held -= buffer->charge;
	state->gpus[buffer->gpu].slack -= -buffer->charge % (2 * MiB);
	if (buffer->gpu < MODEL_HOST)
		state->held -= buffer->charge;
	*entry = (struct shared_buffer){ .next = state->free_buffers };
	state->free_buffers = index_of(entry);
}

void buffers_sweep(void)
{
	for (uint32_t *link = &state->orphans; *link;) {
		struct shared_buffer *entry = &state->buffers[*link];
		bool adopted = has_holder(entry);

		if (!adopted && is_open(entry)) {
			link = &entry->next;
			continue;
		}
		*link = entry->next;
		entry->orphan = false;
		if (!adopted)
			destroy(entry);
	}
}

static void drop_holder(struct shared_buffer *entry, int slot)
{
	entry->holders[slot / 64] &= ~(1ULL << slot % 64);
	if (entry->orphan || has_holder(entry))
		return;
	if (!is_open(entry)) {
		destroy(entry);
		return;
	}
	entry->orphan = true;
	entry->next = state->orphans;
	state->orphans = index_of(entry);
}

void buffers_drop_holder(int slot)
{
	for (uint32_t i = 1; i < state->buffer_end; i++)
		if (state->buffers[i].holders[slot / 64] >> slot % 64 & 1)
			drop_holder(&state->buffers[i], slot);
}

static void hold(struct shared_buffer *entry, int slot)
{
	uint32_t index = index_of(entry);

	entry->holders[slot / 64] |= 1ULL << slot % 64;
	references[index]++;
	if (index >= references_end)
		references_end = index + 1;
}

void model_buffer_get(struct model_buffer *buffer)
{
	state_lock();
	hold(shared(buffer), state_own_slot());
	state_unlock();
}

void model_buffer_put(struct model_buffer *buffer)
{
	uint32_t *count = &references[index_of(shared(buffer))];

	state_lock();
	/* A forked child may put what only its parent holds. */
	if (*count && !--*count)
		drop_holder(shared(buffer), state_own_slot());
	state_unlock();
}

static struct shared_buffer *new_entry(void)
{
	struct shared_buffer *entry = &state->buffers[state->free_buffers];

	if (state->free_buffers) {
		state->free_buffers = entry->next;
		return entry;
	}
	return state->buffer_end < MAX_BUFFERS ? &state->buffers[state->buffer_end++] : NULL;
}

static void charge_gpu(int gpu, uint64_t charge)
{
	struct shared_gpu *memory = &state->gpus[gpu];

	memory->held += charge;
	memory->peak = max_size(memory->peak, memory->held);
	memory->slack += -charge % (2 * MiB);
	if (gpu < MODEL_HOST)
		state->held += charge;
	state->peak = max_size(state->peak, state->held);
}

/*
 * A real driver finishes its call before a process dies, but a model's process can be killed with
 * the lock held. This derives the totals and both lists from the entries again.
 */
void buffers_mend(void)
{
	state->held = 0;
	state->free_buffers = state->orphans = 0;
	for (int gpu = 0; gpu <= MODEL_LENT; gpu++)
		state->gpus[gpu].held = state->gpus[gpu].slack = 0;
	for (uint32_t i = 1; i < state->buffer_end; i++) {
		struct shared_buffer *entry = &state->buffers[i];

		if (!entry->buffer.size || !entry->buffer.offset) {
			*entry = (struct shared_buffer){ .next = state->free_buffers };
			state->free_buffers = i;
			continue;
		}
		charge_gpu(entry->buffer.gpu, entry->buffer.charge);
		entry->orphan = !has_holder(entry);
		if (entry->orphan) {
			entry->next = state->orphans;
			state->orphans = i;
		}
	}
}

int model_buffer_create(int gpu, uint64_t size, uint64_t charge, struct model_buffer **buffer)
{
	struct shared_buffer *entry = NULL;
	int slot;

	if (!size || size > (uint64_t)1 << 47)
		return size ? -ENOMEM : -EINVAL;
	state_lock();
	slot = state_own_slot();
	state_reap();
	if (charge <= state_available(gpu))
		entry = new_entry();
	if (entry) {
		entry->buffer = (struct model_buffer){
			.size = size, .charge = charge, .offset = state->next_offset, .gpu = gpu
		};
		/* The notes also keep the locks of neighbours, and their huge pages, apart. */
		state->next_offset += model_buffer_notes(&entry->buffer) + MODEL_NOTES_SIZE;
		charge_gpu(gpu, charge);
		hold(entry, slot);
		*buffer = &entry->buffer;
	}
	state_unlock();
	return entry ? 0 : -ENOMEM;
}

/*
 * The C library takes the address, since the thread sanitizer has to learn of a program's new
 * memory. It must not see the descriptor, whose opening and closing it would miss.
 */
static long map_file(void *addr, size_t size, int prot, int flags, int fd, uint64_t position)
{
	void *place = mmap(addr, size, PROT_NONE, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	long result;

	if (place == MAP_FAILED)
		return -errno;
	result = raw(mmap, place, size, prot, MAP_SHARED | MAP_FIXED, fd, position);
	if (result < 0 && !(flags & MAP_FIXED))
		raw(munmap, place, size);
	return result;
}

void *model_buffer_mmap(struct model_buffer *buffer, void *addr, size_t size, int prot, int flags,
			uint64_t offset)
{
	int fd = reopen(backing_fd);
	long result = -ENOMEM;

	if (fd >= 0 && !lock_byte(fd, buffer->offset)) {
		store_relaxed(&shared(buffer)->mapped, true);
		result = map_file(addr, size, prot, flags & ~MAP_TYPE, fd, buffer->offset + offset);
	}
	if (fd >= 0)
		raw(close, fd);
	if (result >= 0)
		return (void *)result;
	errno = -result;
	return MAP_FAILED;
}

int model_copy(void *to, const void *from, size_t size)
{
	struct iovec local = { to, size }, remote = { (void *)from, size };

	while (local.iov_len) {
		long done = raw(process_vm_readv, raw(gettid, 0), &local, 1L, &remote, 1L, 0L);

		/* Some containers forbid the call. All that is lost is the check. */
		if (done == -EPERM || done == -ENOSYS) {
			memmove(to, from, size);
			break;
		}
		if (done <= 0)
			return -EFAULT;
		local = (struct iovec){ (char *)local.iov_base + done, local.iov_len - done };
		remote = (struct iovec){ (char *)remote.iov_base + done, local.iov_len };
	}
	return 0;
}

static int transfer(long call, uint64_t position, const char *bytes, size_t size)
{
	while (size) {
		long done = raw_result(syscall(call, backing_fd, bytes, size, position));

		if (done <= 0)
			return done ?: -EFAULT;
		position += done;
		bytes += done;
		size -= done;
	}
	return 0;
}

int model_buffer_read(const struct model_buffer *buffer, uint64_t offset, void *to, size_t size)
{
	return transfer(SYS_pread64, buffer->offset + offset, to, size);
}

static int write_through_mapping(uint64_t position, const void *from, size_t size)
{
	size_t lead = position % getpagesize();
	long addr = raw(mmap, NULL, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, backing_fd,
			position - lead);
	int err;

	if (addr < 0)
		return addr;
	err = model_copy((char *)addr + lead, from, size);
	raw(munmap, addr, lead + size);
	return err;
}

int model_buffer_write(struct model_buffer *buffer, uint64_t offset, const void *from, size_t size)
{
	struct rlimit limit;

	/* A limit on the size of files is not one on a GPU's memory. */
	if (size && !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur != RLIM_INFINITY)
		return write_through_mapping(buffer->offset + offset, from, size);
	return transfer(SYS_pwrite64, buffer->offset + offset, from, size);
}

int model_buffer_export(struct model_buffer *buffer, int flags)
{
	char path[PATH_MAX];
	int fd, err;

	export_path(shared(buffer), path);
	store_relaxed(&shared(buffer)->exported, true);
	fd = raw(openat, AT_FDCWD, path, O_CREAT | O_RDWR | O_CLOEXEC, 0666);
	if (fd < 0)
		return fd;
	err = raw(ftruncate, fd, buffer->size);
	raw(close, fd);
	if (err)
		return err;
	fd = raw(openat, AT_FDCWD, path, flags & (O_CLOEXEC | O_RDWR));
	err = fd < 0 ? 0 : lock_byte(fd, 0);
	if (err)
		raw(close, fd);
	return err ?: fd;
}

int model_buffer_import(int fd, struct model_buffer **buffer)
{
	char link[32], path[PATH_MAX] = "", expected[PATH_MAX];
	const char *name;
	uint64_t index;
	int slot, err = -EINVAL;

	snprintf(link, sizeof(link), "/proc/thread-self/fd/%d", fd);
	if (raw(readlinkat, AT_FDCWD, link, path, sizeof(path) - 1) < 0)
		return -EBADF;
	name = strrchr(path, '/');
	if (!name || strncmp(name, "/exported-", strlen("/exported-")))
		return -EINVAL;
	index = strtoull(name + strlen("/exported-"), NULL, 10);
	if (index >= MAX_BUFFERS)
		return -EINVAL;
	state_lock();
	slot = state_own_slot();
	export_path(&state->buffers[index], expected);
	if (!strcmp(path, expected)) {
		hold(&state->buffers[index], slot);
		*buffer = &state->buffers[index].buffer;
		err = 0;
	}
	state_unlock();
	return err;
}
