// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "lib/base/thread.h"
#include "lib/group/board.h"

#define BOARD_VERSION 0x6265727468000002ULL
/* Its header has no release. */
#define BOARD_VERSION_0_2 0x6265727468000001ULL
/* All who have the board open hold a read lock on this byte, and its remover a write lock. */
#define DOOR SEATS_MAX
#define RETRY_MS 10

static uint64_t real_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

void moment_set(struct moment *moment)
{
	store_relaxed(&moment->monotonic_ns, clock_ns());
	store_relaxed(&moment->real_ns, real_ns());
}

static bool are_close(uint64_t a, uint64_t b, unsigned int ms)
{
	return max_size(a, b) - min_size(a, b) <= ms * NS_PER_MS;
}

bool moment_is_within(const struct moment *moment, unsigned int ms)
{
	return are_close(load_relaxed(&moment->monotonic_ns), clock_ns(), ms) ||
	       are_close(load_relaxed(&moment->real_ns), real_ns(), ms);
}

void queue_state_copy(struct queue_state *to, const struct queue_state *from)
{
	store_relaxed(&to->blockers, load_relaxed(&from->blockers));
	store_relaxed(&to->blocked, load_relaxed(&from->blocked));
	store_relaxed(&to->least_lacking, load_relaxed(&from->least_lacking));
	store_relaxed(&to->last_blocker, load_relaxed(&from->last_blocker));
	store_relaxed(&to->wanted_from, load_relaxed(&from->wanted_from));
	store_relaxed(&to->first, load_relaxed(&from->first));
	/* Of two members that each show a taker and then look, one must see the other. */
	__atomic_store_n(&to->takers, __atomic_load_n(&from->takers, __ATOMIC_SEQ_CST),
			 __ATOMIC_SEQ_CST);
}

static int lock_byte(const struct board *board, unsigned int byte, short type)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	return fcntl(board->fd, F_OFD_SETLK, &lock) ? -errno : 0;
}

static int fail_file(int err, const char *doing)
{
	return fail(err, "cannot %s its board: %s", doing, errno_text(err).s);
}

/* A store into a hole would raise SIGBUS on a full file system. */
static int allocate(const struct board *board, size_t offset, size_t size)
{
	int ret = -posix_fallocate(board->fd, offset, size);

	return ret ? fail_file(ret, "find space for") : 0;
}

static int fail_version(const struct board *board)
{
	struct board_header header = { 0 };
	const char *release = header.release;

	if (pread(board->fd, &header, sizeof(header) - 1, 0) < 0)
		return fail_file(-errno, "read");
	if (header.version == BOARD_VERSION_0_2)
		release = "0.2";
	if (!*release || release[strspn(release, "0123456789.")] ||
	    !strcmp(release, berth_version()))
		return fail(
			-EPROTO,
			"its board is damaged, or of another version of Berth; end its members and remove %s/%s",
			board->folder.parent, board->folder.name);
	return fail(
		-EPROTO,
		"it is a group of Berth %s, which Berth %s cannot share; use another group, or end its members and remove %s/%s",
		release, berth_version(), board->folder.parent, board->folder.name);
}

static int map_file(struct board *board, size_t size)
{
	struct board_file *file;
	uint64_t version = 0;
	int ret;

	if (size && size != sizeof(*file))
		return fail_version(board);
	if (!size && ftruncate(board->fd, sizeof(*file)))
		return fail_file(-errno, "size");
	ret = allocate(board, 0, offsetof(struct board_file, stakes));
	if (ret)
		return ret;
	file = mmap(NULL, sizeof(*file), PROT_READ | PROT_WRITE, MAP_SHARED, board->fd, 0);
	if (file == MAP_FAILED)
		return fail_file(-errno, "map");
	/* A child's mapping would keep the open file, and with it this process's locks. */
	if (madvise(file, sizeof(*file), MADV_DONTFORK))
		ret = fail_file(-errno, "map");
	else if (!__atomic_compare_exchange_n(&file->header.version, &version, BOARD_VERSION, false,
					      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) &&
		 version != BOARD_VERSION)
		ret = fail_version(board);
	if (ret) {
		munmap(file, sizeof(*file));
		return ret;
	}
	if (!version)
		snprintf(file->header.release, sizeof(file->header.release), "%s", berth_version());
	board->file = file;
	return 0;
}

/* The entry is checked before, so that nothing else is opened, and after, in case it changed. */
static int open_file(struct board *board)
{
	const struct group_folder *folder = &board->folder;
	int flags = O_RDWR | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK;
	int ret = folder_check_entry(folder, BOARD_NAME, S_IFREG);
	struct stat status;

	if (ret && ret != -ENOENT)
		return ret;
	/* Even a visitor makes it, so as to remove a folder whose maker was killed. */
	if (folder->owner == geteuid())
		flags |= O_CREAT;
	board->fd = group_fd(openat(folder->fd, BOARD_NAME, flags, GROUP_FILE_MODE));
	if (board->fd < 0)
		return fail_file(board->fd, "open");
	ret = lock_byte(board, DOOR, F_RDLCK);
	if (ret)
		return fail_file(ret, "lock");
	if (fstat(board->fd, &status))
		return fail_file(-errno, "open");
	if (!status.st_nlink)
		return fail_file(-ENOENT, "open");
	board->identity = (struct file_identity){ status.st_dev, status.st_ino };
	ret = folder_check_status(folder, BOARD_NAME, S_IFREG, &status);
	return ret ? ret : map_file(board, status.st_size);
}

/* The locks would outlive the descriptor if the mapping could not be removed. */
static void close_file(struct board *board)
{
	if (board->fd >= 0)
		fcntl(board->fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	group_fd_close(board->fd);
	folder_close(&board->folder);
}

/* *@again: it failed because another process is removing the group. */
static int open_once(struct board *board, const char *parent, const char *name, bool create,
		     bool *again)
{
	struct group_folder *folder = &board->folder;
	int ret = folder_open(folder, parent, name, create);

	board->fd = -1;
	if (!ret)
		ret = open_file(board);
	*again = ret == -EAGAIN ||
		 (ret == -ENOENT && create && folder->parent_fd >= 0 && folder->owner == geteuid());
	if (ret)
		close_file(board);
	return ret;
}

static int open_in(struct board *board, const char *parent, const char *name, bool create)
{
	bool again;
	int ret;

	board->seat = NO_SEAT;
	for (int waited = 0;; waited += RETRY_MS) {
		ret = open_once(board, parent, name, create, &again);
		if (!again || waited >= STOPPED_MS)
			break;
		usleep(RETRY_MS * 1000);
	}
	if (ret == -EAGAIN)
		ret = fail(-ETIMEDOUT,
			   "a process was stopped while removing it; continue or end that");
	return ret ? fail_in(ret, "group \"%s\"", name) : 0;
}

int board_open(struct board *board, const char *name, bool create)
{
	return group_name_resolve(&name) ?: open_in(board, NULL, name, create);
}

int board_reopen(struct board *board, const struct board *old)
{
	return open_in(board, old->folder.parent, old->folder.name, true);
}

struct short_text socket_name(uint64_t token)
{
	struct short_text text;

	snprintf(text.s, sizeof(text.s), "%016" PRIx64, token);
	return text;
}

static void remove_socket(const struct board *board, uint64_t token)
{
	if (token)
		unlinkat(board->folder.fd, socket_name(token).s, 0);
}

bool board_is_linked(const struct board *board)
{
	struct stat status;

	return !fstat(board->fd, &status) && status.st_nlink;
}

void board_leave(struct board *board)
{
	if (fd_is_lost(board->fd, &board->identity))
		return;
	if (board->seat != NO_SEAT)
		remove_socket(board, seat_token(board, board->seat));
	/* Of two that leave at once, the one that unlocks last gets the write lock. */
	lock_byte(board, DOOR, F_UNLCK);
	if (lock_byte(board, DOOR, F_WRLCK))
		return;
	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		remove_socket(board, seat_token(board, seat));
	if (board_is_linked(board))
		folder_remove_shared(&board->folder);
	for (unsigned int i = 0; i < DEVICES_MAX; i++)
		if (load_relaxed(&board->file->devices[i].limit))
			goto out;
	/* If another has removed this board already, the name may be a new group's. */
	if (board_is_linked(board)) {
		unlinkat(board->folder.fd, BOARD_NAME, 0);
		unlinkat(board->folder.parent_fd, board->folder.name, AT_REMOVEDIR);
	}
out:
	lock_byte(board, DOOR, F_UNLCK);
}

void board_unmap(struct board *board)
{
	munmap(board->file, sizeof(*board->file));
}

void board_close(struct board *board)
{
	board_leave(board);
	board_unmap(board);
	close_file(board);
}

uint64_t own_pid_namespace(void)
{
	struct stat status;

	return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}

static void fill_seat(struct board *board)
{
	struct board_file *file = board->file;
	struct seat *seat = &file->seats[board->seat];
	uint32_t count = load_relaxed(&file->nr_seats);

	remove_socket(board, seat_token(board, board->seat));
	__atomic_store_n(&seat->token, 0, __ATOMIC_SEQ_CST);
	for (unsigned int i = 0; i < DEVICES_MAX && load_acquire(&file->devices[i].id); i++)
		file->stakes[i][board->seat] = (struct stake){ 0 };
	seat->pid = getpid();
	seat->pid_namespace = own_pid_namespace();
	snprintf(seat->command, sizeof(seat->command), "%s", program_invocation_short_name);
	store_relaxed(&seat->hung, 0);
	moment_set(&seat->beat);
	while (count <= board->seat &&
	       !__atomic_compare_exchange_n(&file->nr_seats, &count, board->seat + 1, true,
					    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
		;
	__atomic_store_n(&seat->token, real_ns() * SEATS_MAX + board->seat, __ATOMIC_SEQ_CST);
	/* The seat may have been a dead member's, whose room is now free. */
	wakeup_post_to(&file->wakeups);
}

int board_take_seat(struct board *board, unsigned int preferred)
{
	for (unsigned int i = 0; i < SEATS_MAX; i++) {
		unsigned int seat = (preferred + i) % SEATS_MAX;
		int ret = lock_byte(board, seat, F_WRLCK);

		if (ret == -EAGAIN)
			continue;
		if (ret)
			return fail_file(ret, "lock");
		board->seat = seat;
		fill_seat(board);
		return 0;
	}
	return fail(-EUSERS, "it has %d members, which is the most; end some", SEATS_MAX);
}

bool seat_is_alive(struct board *board, unsigned int seat, uint64_t token)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = seat, .l_len = 1 };

	if (!token || seat_token(board, seat) != token)
		return false;
	if (seat == board->seat || fcntl(board->fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK)
		return true;
	/* The program may have closed the descriptor, and opened a file of its own in its place. */
	if (fd_is_lost(board->fd, &board->identity))
		return true;
	remove_socket(board, token);
	/* A newcomer may have taken the seat meanwhile, with a token of its own. */
	__atomic_compare_exchange_n(&board->file->seats[seat].token, &token, 0, false,
				    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
	wakeup_post_to(&board->file->wakeups);
	return false;
}

bool seat_is_stopped(const struct board *board, unsigned int seat)
{
	return seat != board->seat && !moment_is_within(&board->file->seats[seat].beat, STOPPED_MS);
}

bool seat_is_silent(const struct board *board, unsigned int seat)
{
	return seat_is_stopped(board, seat) || load_relaxed(&board->file->seats[seat].hung);
}

struct short_text seat_text(const struct board *board, unsigned int seat)
{
	const struct seat *at = &board->file->seats[seat];
	struct short_text text;

	snprintf(text.s, sizeof(text.s), "process %d (%.20s)", at->pid, at->command);
	return text;
}

int device_name(int node, struct short_text *name)
{
	const struct backend *backend = backend_of_node(node);

	*name = node_text(node);
	return backend->identify ? backend->identify(node, name->s, sizeof(name->s)) : 0;
}

static uint64_t device_id(const char *name, bool host)
{
	return XXH3_64bits_withSeed(name, strlen(name), host) | 1;
}

static int add_device(struct board *board, const char *name, struct budget_key key)
{
	uint64_t wanted = device_id(name, key.host);

	for (int i = 0; i < DEVICES_MAX; i++) {
		struct board_device *device = &board->file->devices[i];
		size_t size = sizeof(board->file->stakes[i]);
		uint64_t id = load_acquire(&device->id);

		if (!id) {
			int ret = allocate(board, offsetof(struct board_file, stakes) + i * size,
					   size);

			if (ret)
				return ret;
			__atomic_compare_exchange_n(&device->id, &id, wanted, false,
						    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
		}
		if (id && id != wanted)
			continue;
		if (!load_acquire(&device->node)) {
			snprintf(device->name, sizeof(device->name), "%s", name);
			device->host = key.host;
			store_release(&device->node, key.node);
		}
		return i;
	}
	return fail(-ENOSPC, "the group has used %d devices, which is the most", DEVICES_MAX);
}

int board_device(struct board *board, struct budget_key key)
{
	struct short_text name;

	return device_name(key.node, &name) ?: add_device(board, name.s, key);
}

int board_find_device(const struct board *board, struct budget_key key)
{
	struct short_text name;
	int ret = device_name(key.node, &name);

	for (int i = 0; !ret && i < DEVICES_MAX; i++)
		if (load_acquire(&board->file->devices[i].id) == device_id(name.s, key.host))
			return i;
	return ret ?: -ENOENT;
}

int board_copy_limits(struct board *to, const struct board *from)
{
	for (int i = 0; i < DEVICES_MAX; i++) {
		const struct board_device *device = &from->file->devices[i];
		uint64_t none = 0, limit = load_acquire(&device->limit);
		char name[DEVICE_NAME_MAX];
		int index;

		if (!limit)
			continue;
		snprintf(name, sizeof(name), "%.*s", DEVICE_NAME_MAX - 1, device->name);
		index = add_device(to, name, (struct budget_key){ device->node, device->host });
		if (index < 0)
			return index;
		__atomic_compare_exchange_n(&to->file->devices[index].limit, &none, limit, false,
					    __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	}
	return 0;
}

uint64_t stake_held(const struct board *board, unsigned int device, unsigned int seat)
{
	if (!seat_token(board, seat))
		return 0;
	return __atomic_load_n(&board->file->stakes[device][seat].held, __ATOMIC_SEQ_CST);
}

uint64_t device_held(const struct board *board, unsigned int device)
{
	uint64_t held = 0;

	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		held += stake_held(board, device, seat);
	return held;
}

bool stake_is_active(struct board *board, unsigned int device, unsigned int seat)
{
	return seat_is_alive(board, seat, seat_token(board, seat)) &&
	       !seat_is_stopped(board, seat) &&
	       moment_is_within(&board->file->stakes[device][seat].active, HUNG_MS);
}
