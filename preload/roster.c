// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/internal.h"
#include "preload/roster.h"

/* The number changes with the layout. */
#define ROSTER_FILE "roster-1"
#define SEATS 256
#define SILENCE_NS (5 * SECOND)
#define RANK_PATIENCE_NS (60 * SECOND)
#define QUEUE_POLL_NS (5 * MS)

#define get(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)
#define put(field, value) __atomic_store_n(&(field), value, __ATOMIC_SEQ_CST)

/* A kernel lock on the byte at a seat's index shows that its process lives. */
struct roster_seat {
	uint32_t bell;
	uint32_t state;
	uint32_t capturing;
	uint32_t nr_devices;
	int32_t pid; /* 0: the seat was never taken, or is being taken. */
	uint64_t job;
	uint64_t beat_ns;
	uint64_t ticket; /* Since when it is paused or queued. */
	uint64_t switch_ns;
	struct {
		uint64_t id, need;
	} devices[GATE_DEVICES_MAX];
};

/* The living members at one moment. */
struct census {
	struct roster_seat *seats[SEATS];
	size_t count;
};

#define for_each_seat(each, census)                                         \
	for (struct roster_seat *const *each##_at = (census)->seats, *each; \
	     each##_at < (census)->seats + (census)->count && (each = *each##_at); each##_at++)

static struct roster_seat *seats, *own;
static int roster_fd = -1;

static struct flock lock_on(size_t index)
{
	return (struct flock){ .l_type = F_WRLCK, .l_start = index, .l_len = 1 };
}

void roster_join(uint64_t job)
{
	size_t size = SEATS * sizeof(*seats);
	int err;

	if (berth_group_open_file(NULL, ROSTER_FILE, &roster_fd))
		gate_die("cannot share the GPU: %s", berth_last_error());
	err = posix_fallocate(roster_fd, 0, size);
	seats = err ? MAP_FAILED :
		      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, roster_fd, 0);
	/* A child's copy of the mapping would keep the seat's lock alive. */
	if (seats == MAP_FAILED || madvise(seats, size, MADV_DONTFORK))
		gate_die("cannot share the GPU: cannot map the group's roster: %s",
			 strerror(err ?: errno));
	for (size_t i = 0; i < SEATS && !own; i++) {
		struct flock lock = lock_on(i);

		if (!fcntl(roster_fd, F_OFD_SETLK, &lock))
			own = &seats[i];
	}
	if (!own)
		gate_die("cannot share the GPU: the group has %d members already", SEATS);
	put(own->pid, 0);
	put(own->state, SEAT_ASLEEP);
	put(own->capturing, 0);
	put(own->nr_devices, 0);
	put(own->switch_ns, 0);
	put(own->job, job);
	roster_beat();
	put(own->pid, getpid());
}

void roster_forget(void)
{
	close(roster_fd);
}

void roster_beat(void)
{
	put(own->beat_ns, now_ns());
}

uint32_t roster_bell(void)
{
	return get(own->bell);
}

void roster_sleep(uint32_t bell, uint64_t ns)
{
	struct timespec time = timespec_of(ns);

	syscall(SYS_futex, &own->bell, FUTEX_WAIT, bell, &time);
}

static void ring(struct roster_seat *seat)
{
	__atomic_add_fetch(&seat->bell, 1, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, &seat->bell, FUTEX_WAKE, 1);
}

void roster_ring(void)
{
	ring(own);
}

/* This process is among them. */
static void take_census(struct census *census, bool with_silent)
{
	uint64_t now = now_ns();

	census->count = 0;
	for (struct roster_seat *seat = seats; seat < seats + SEATS; seat++) {
		struct flock lock = lock_on(seat - seats);

		if (seat == own ||
		    (get(seat->pid) && (with_silent || get(seat->beat_ns) + SILENCE_NS > now) &&
		     !fcntl(roster_fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK))
			census->seats[census->count++] = seat;
	}
}

static unsigned int nr_devices(struct roster_seat *seat)
{
	return min_size(get(seat->nr_devices), GATE_DEVICES_MAX);
}

void roster_set_device(unsigned int index, uint64_t id, uint64_t need)
{
	put(own->devices[index].id, id);
	put(own->devices[index].need, need);
	if (index >= get(own->nr_devices))
		put(own->nr_devices, index + 1);
}

uint64_t roster_largest_need(uint64_t id, int *pid)
{
	struct census census;
	uint64_t largest = 0;

	take_census(&census, true);
	for_each_seat(seat, &census) {
		for (unsigned int i = 0; seat != own && i < nr_devices(seat); i++) {
			if (get(seat->devices[i].id) == id &&
			    get(seat->devices[i].need) > largest) {
				largest = get(seat->devices[i].need);
				*pid = get(seat->pid);
			}
		}
	}
	return largest;
}

static unsigned int common_devices(struct roster_seat *a, struct roster_seat *b)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < nr_devices(a); i++)
		for (unsigned int j = 0; j < nr_devices(b); j++)
			count += get(a->devices[i].id) == get(b->devices[j].id);
	return count;
}

static bool are_ranks(struct roster_seat *a, struct roster_seat *b)
{
	return get(a->job) == get(b->job) && nr_devices(a) && nr_devices(b) &&
	       common_devices(a, b) < max_size(nr_devices(a), nr_devices(b));
}

static bool is_in(struct roster_seat *seat, unsigned int states)
{
	return states >> (get(seat->state) % 32) & 1;
}

void roster_note_switch(uint64_t ns)
{
	put(own->switch_ns, ns);
}

uint64_t roster_switch_ns(void)
{
	uint64_t ours = get(own->switch_ns), theirs = 0;
	struct census census;

	take_census(&census, false);
	for_each_seat(seat, &census)
		if (seat != own && is_in(seat, 1U << SEAT_QUEUED | 1U << SEAT_OPENING) &&
		    common_devices(own, seat))
			theirs = max_size(theirs, get(seat->switch_ns));
	return ours && theirs ? (ours + theirs) / 2 : ours;
}

static bool has_rank(const struct census *census, struct roster_seat *seat, unsigned int states)
{
	for_each_seat(other, census)
		if (are_ranks(seat, other) && is_in(other, states))
			return true;
	return false;
}

static bool jobs_meet(const struct census *census, uint64_t job, uint64_t other_job)
{
	for_each_seat(a, census)
		for_each_seat(b, census)
			if (get(a->job) == job && get(b->job) == other_job && common_devices(a, b))
				return true;
	return false;
}

/* Rivals are ranks of two jobs that have a GPU in common. */
static bool is_rival(const struct census *census, struct roster_seat *seat)
{
	return get(seat->job) != own->job && has_rank(census, own, ~0U) &&
	       has_rank(census, seat, ~0U) && jobs_meet(census, own->job, get(seat->job));
}

void roster_set_state(enum seat_state state)
{
	if (state == SEAT_PAUSED)
		put(own->ticket, now_ns());
	put(own->state, state);
}

/* A process whose rank is running goes out of turn, since that rank may be waiting for its work. */
static bool is_held_up(void)
{
	struct census census;
	bool held_up = false, needed;

	take_census(&census, false);
	needed = has_rank(&census, own, 1U << SEAT_OPENING | 1U << SEAT_OPEN);
	for_each_seat(seat, &census) {
		uint32_t state = get(seat->state);

		if (state < SEAT_QUEUED || !is_rival(&census, seat))
			continue;
		if (state == SEAT_OPEN && get(own->state) != SEAT_QUEUED)
			ring(seat);
		held_up |= state > SEAT_QUEUED || (!needed && get(seat->ticket) < own->ticket);
	}
	return held_up;
}

static void wait_for_rivals(void)
{
	put(own->ticket, now_ns());
	for (;;) {
		roster_beat();
		if (!is_held_up()) {
			put(own->state, SEAT_OPENING);
			if (!is_held_up())
				return;
		}
		put(own->state, SEAT_QUEUED);
		pause_for(QUEUE_POLL_NS);
	}
}

static uint64_t first_device(struct roster_seat *seat)
{
	uint64_t first = UINT64_MAX;

	for (unsigned int i = 0; i < nr_devices(seat); i++)
		first = min_size(first, get(seat->devices[i].id));
	return first;
}

static bool is_coming_back(struct roster_seat *seat)
{
	if (is_in(seat, 1U << SEAT_PAUSED))
		return get(seat->ticket) + IDLE_NS > now_ns();
	return is_in(seat, 1U << SEAT_DRAINED | 1U << SEAT_QUEUED | 1U << SEAT_OPENING);
}

static bool earlier_rank_waits(void)
{
	struct census census;

	take_census(&census, false);
	for_each_seat(seat, &census)
		if (are_ranks(own, seat) && first_device(seat) < first_device(own) &&
		    is_coming_back(seat))
			return true;
	return false;
}

/*
 * A job that gave way takes its GPUs back in the order of their ids, as one process does. Else a
 * rank would keep a later GPU, with a kernel that waits for the earlier one, from a process that has
 * the earlier one and needs both. The limit is for ranks that do not in fact depend on each other.
 */
void roster_wait_for_turn(void)
{
	uint64_t deadline_ns = get(own->state) == SEAT_PAUSED ? now_ns() + RANK_PATIENCE_NS : 0;

	wait_for_rivals();
	while (now_ns() < deadline_ns && earlier_rank_waits())
		pause_for(QUEUE_POLL_NS);
}

int roster_find_rival(unsigned int states)
{
	struct census census;

	take_census(&census, false);
	for_each_seat(seat, &census)
		if (is_in(seat, states) && is_rival(&census, seat))
			return get(seat->pid);
	return 0;
}

bool roster_has_rank(unsigned int states, bool rings)
{
	struct census census;
	bool found = false;

	take_census(&census, false);
	for_each_seat(seat, &census) {
		if (!are_ranks(own, seat) || !is_in(seat, states))
			continue;
		found = true;
		if (rings)
			ring(seat);
	}
	return found;
}

static bool any_captures(bool among_ranks)
{
	struct census census;

	take_census(&census, false);
	for_each_seat(seat, &census)
		if (seat != own && get(seat->capturing) && are_ranks(own, seat) == among_ranks &&
		    (among_ranks || common_devices(own, seat)))
			return true;
	return false;
}

bool roster_rank_captures(void)
{
	return any_captures(true);
}

/* Ranks are left out: they capture their collectives together. */
bool roster_others_capture(void)
{
	return any_captures(false);
}

bool roster_take_capture(void)
{
	put(own->capturing, 1);
	if (!roster_others_capture())
		return true;
	roster_drop_capture();
	return false;
}

void roster_drop_capture(void)
{
	put(own->capturing, 0);
}
