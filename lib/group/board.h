/* SPDX-License-Identifier: MIT */
/*
 * The board: a file that a group's members map, with the limits and what each of them holds.
 *
 * A member may be killed or stopped at any instant, so nothing here is guarded by a lock. Each
 * member writes its own seat and stakes, and what is common changes by one atomic step. A member
 * holds a kernel lock on its seat's byte of the file, which tells the others when it has died.
 */
#ifndef LIB_GROUP_BOARD_H
#define LIB_GROUP_BOARD_H

#include "lib/base/descriptor.h"
#include "lib/budget/partner.h"
#include "lib/budget/wakeup.h"
#include "lib/group/folder.h"

#define SEATS_MAX 512
#define DEVICES_MAX 256
#define DEVICE_NAME_MAX 48
#define NO_SEAT SEATS_MAX

/* A member shows that it runs this often, and after a longer silence it counts as stopped. */
#define BEAT_MS 500
#define STOPPED_MS 2000
/* One that runs, but gets no further with what it was asked for this long, counts as hung. */
#define HUNG_MS 5000

/*
 * A time by two clocks, of which the members agree on at least one: the monotonic clock differs
 * between time namespaces, and the wall clock can be set.
 */
struct moment {
	uint64_t monotonic_ns, real_ns;
};

void moment_set(struct moment *moment);
bool moment_is_within(const struct moment *moment, unsigned int ms);

struct seat {
	uint64_t token; /* 0: the seat is free. Else it is unique, and the seat modulo SEATS_MAX. */
	struct moment beat;
	uint64_t
		progress; /* It changes at a beat before which it has saved or loaded some bytes. */
	uint32_t hung;	  /* Another member gave up on it. It clears this itself once it gets on. */
	int32_t pid;	  /* In its own namespace, which has this inode. */
	uint64_t pid_namespace;
	char command[32];
};

/* What some entries of a device's queue amount to; see lib/room. All zeros: there are none. */
struct queue_state {
	uint64_t first; /* The lowest ticket. */
	uint64_t
		wanted_from; /* That waiter needs the pools of this size and more. 0: it has not said. */
	uint64_t takers;
	/* Of the blockers, which wait with no time limit and meanwhile keep room from the others. */
	uint64_t blockers, blocked, least_lacking;
	uint64_t last_blocker; /* Their highest ticket. */
};

/* Either side may be on the board. */
void queue_state_copy(struct queue_state *to, const struct queue_state *from);

/* One member's part in one device. */
struct stake {
	uint64_t held, evictable;
	struct moment active; /* When its entries in the queue last did anything. */
	struct queue_state queue;
	/* Room was made for it, which it is about to take. */
	uint64_t reserved_up_to;
	struct moment reserved_at;
};

struct board_device {
	/* A hash of the name and of @host. 0: this entry and all later ones are free. */
	uint64_t id;
	uint64_t limit;
	uint32_t host;
	int32_t node; /* 0 until @host and @name are written. */
	char name[DEVICE_NAME_MAX];
};

/* Every release keeps this at the start, so that the others can say whose board it is. */
struct board_header {
	uint64_t version;
	char release[24];
};

struct board_file {
	struct board_header header;
	struct wakeups wakeups;
	uint32_t nr_seats; /* No later seat has ever been taken. */
	struct seat seats[SEATS_MAX];
	struct board_device devices[DEVICES_MAX];
	struct stake stakes[DEVICES_MAX]
			   [SEATS_MAX]; /* A hole in the file until a device is used. */
};

struct board {
	struct group_folder folder;
	int fd;
	struct file_identity identity;
	struct board_file *file;
	unsigned int seat; /* NO_SEAT in a visitor. */
};

/* Without @create, -ENOENT if there is no such group. */
int board_open(struct board *board, const char *name, bool create);
/* Opens or creates the board that now lies where @old was opened. */
int board_reopen(struct board *board, const struct board *old);
bool board_is_linked(const struct board *board);
/* Removes the group's files if nobody else has them open and no limit is set. */
void board_leave(struct board *board);
/* That, and it closes the board. */
void board_close(struct board *board);
void board_unmap(struct board *board);

/* Takes the first free seat from @preferred on. */
int board_take_seat(struct board *board, unsigned int preferred);
/* The inode of this process's namespace of process ids, or 0. */
uint64_t own_pid_namespace(void);
/* The name of a member's socket in the group's folder. */
struct short_text socket_name(uint64_t token);

static inline unsigned int board_seats(const struct board *board)
{
	return min_size(__atomic_load_n(&board->file->nr_seats, __ATOMIC_SEQ_CST), SEATS_MAX);
}

static inline uint64_t seat_token(const struct board *board, unsigned int seat)
{
	return __atomic_load_n(&board->file->seats[seat].token, __ATOMIC_SEQ_CST);
}

/* Whether that member lives. If it has died, this frees its seat and its stakes. */
bool seat_is_alive(struct board *board, unsigned int seat, uint64_t token);
bool seat_is_stopped(const struct board *board, unsigned int seat);
/* Stopped or hung. */
bool seat_is_silent(const struct board *board, unsigned int seat);
/* For messages: "process 12 (python3)". */
struct short_text seat_text(const struct board *board, unsigned int seat);

/* The name by which every process knows an open node. */
int device_name(int node, struct short_text *name);
/* The index of @key's device, which it adds if need be, or an errno. */
int board_device(struct board *board, struct budget_key key);
/* Likewise, but it adds none and gives -ENOENT. */
int board_find_device(const struct board *board, struct budget_key key);
/* Sets the limits that @from has and @to lacks. */
int board_copy_limits(struct board *to, const struct board *from);
/* What a member holds of a device; 0 if the seat is free. */
uint64_t stake_held(const struct board *board, unsigned int device, unsigned int seat);
uint64_t device_held(const struct board *board, unsigned int device);
/* Whether a member's entries in the device's queue still count. */
bool stake_is_active(struct board *board, unsigned int device, unsigned int seat);

#endif
