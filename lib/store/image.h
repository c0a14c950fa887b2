/* SPDX-License-Identifier: MIT */
/*
 * An image is the copy that a store keeps of some of the bytes in one stretch of memory. A run
 * is such bytes of one block, and a piece is runs packed into whole pages. Pieces are what is
 * placed in RAM or a file, moved, and given back.
 */
#ifndef LIB_STORE_IMAGE_H
#define LIB_STORE_IMAGE_H

#include "lib/store/file.h"
#include "lib/store/ram.h"

/* The size of the largest piece, and so of each thread's staging. */
#define PIECE_MAX (4 * MiB)

/* What a check knows of a run, and of a piece's place in a file. Outside one, both are good. */
enum run_verdict {
	RUN_GOOD,
	RUN_SEALED, /* It is good, since its block has been sealed all along. */
	RUN_UNSURE, /* The memory may differ from it. */
	RUN_STALE,
} __attribute__((packed));

enum file_verdict {
	FILE_GOOD,
	FILE_UNSURE, /* The file may differ from the checksums. */
	FILE_STALE,
};

struct run {
	size_t offset; /* In the memory. */
	uint64_t checksum;
	uint32_t size;
	uint32_t at; /* In the piece. */
	bool joins; /* The run before it lies just so in both, with only its own padding between. */
	bool dead;  /* Its block was freed, or has been written. */
	enum run_verdict verdict;
};

/* What the pipeline has to do with a piece. */
enum task {
	TASK_NONE,
	TASK_NEW, /* The piece has no place yet, and the plan will give it one of the next two. */
	TASK_SAVE_TO_RAM,
	TASK_SAVE_TO_FILE,
	TASK_RAM_TO_FILE,
	TASK_FILE_TO_RAM,
	TASK_LEAVE_RAM, /* It is in a file as well, so nothing has to be moved. */
	TASK_PREPARE, /* The piece only stands for RAM that is to be made ready for a later save. */
	TASK_ZERO, /* The piece stands for bytes that are discarded, so nothing has to be moved. */
	TASK_LOAD,
	TASK_CHECK, /* Whatever is unsure of it is compared. */
};

struct piece {
	struct list link; /* In image->pieces. */
	struct image *image;
	struct run *runs; /* By offset. */
	size_t nr_runs, capacity, nr_live;
	size_t size;	   /* In whole pages. */
	size_t first, end; /* Where in the piece its runs begin and end. */
	enum task task;

	/* Where its bytes are. It may be both in RAM and in a file. */
	bool zero; /* They are all zeros, and need no place. */
	struct ram *ram;
	struct store_file *file;
	uint64_t file_offset;
	bool has_checksums;
	bool fingerprinted;   /* The memory had these bytes when its fingerprints were taken. */
	int64_t file_version; /* Of a caller's file, when it last matched the checksums. */
	enum file_verdict file_verdict;
	struct list file_link; /* In file->pieces. */

	struct file_release
		*release; /* Made with the place in a file, so that leaving cannot fail. */
};

struct image {
	struct store *store;
	uintptr_t addr; /* Of the memory, for messages. */
	struct list pieces;
	bool only_copy; /* The memory lacks these bytes, or soon will. Other threads load this. */
	bool memory_is_absent; /* It lacks them now. */
	bool memory_is_still;  /* It has them, and nobody writes to it until the tasks are done. */

	/* The pipeline's. */
	struct list link;
	struct endpoint memory;
	bool memory_is_zero;
	struct piece *next; /* The next piece that no thread has taken, or NULL. */
	size_t unfinished;
};

#define for_each_piece(piece, image) list_for_each_entry(piece, &(image)->pieces, link)
#define for_each_piece_safe(piece, next, image) \
	list_for_each_entry_safe(piece, next, &(image)->pieces, link)

/* Leaves out the dead ones. */
#define for_each_run(run, piece)                                                             \
	for (struct run *run = (piece)->runs; run < (piece)->runs + (piece)->nr_runs; run++) \
		if (!load_relaxed(&run->dead))

void image_init(struct image *image, struct store *store, uintptr_t addr);
void image_set_only_copy(struct image *image, bool only_copy);

/*
 * For all that drop pieces: with @keep_ram their RAM becomes the store's spare RAM, which only
 * the thread that has the store may ask for.
 */
void image_clear(struct image *image, bool keep_ram);
/* Kills the runs that overlap these bytes, and drops the pieces that are left with none. */
void image_forget(struct image *image, size_t offset, size_t size);
/* Whether a run should stay. */
typedef bool run_filter(void *data, const struct piece *piece, const struct run *run);
/* Likewise for those of them that @keep does not want. */
void image_filter(struct image *image, size_t offset, size_t size, run_filter *keep, void *data,
		  bool keep_ram);
/*
 * Gives up about @bytes of RAM, and with it the pieces that are nowhere else. With a @node only its
 * RAM goes. Returns how much went.
 */
uint64_t image_drop_ram(struct image *image, int node, uint64_t bytes);
/* Gives up the places in transient files, except those that hold the only copy of absent bytes. */
void image_leave_transient(struct image *image);

/* Has the pipeline bring every piece into the memory. */
void image_want_load(struct image *image);
/* Ends the pieces' tasks: takes their results if they are @done, or else undoes their plan. */
void image_settle(struct image *image, bool done, bool keep_ram);

/* How many bytes of pages of size @unit a load will write to. */
size_t image_touched_bytes(const struct image *image, size_t memory_size, size_t unit);
int image_validate(const struct image *image, size_t memory_size);

static inline bool piece_in_callers_file(const struct piece *piece)
{
	return piece->file && piece->file->callers;
}

/* For the store's own files. */

struct piece *piece_add(struct image *image, enum task task);
int piece_add_run(struct piece *piece, const struct run *run);
int piece_set_file(struct piece *piece, struct store_file *file, uint64_t offset);
void piece_leave_file(struct piece *piece);
void piece_kill_run(struct piece *piece, struct run *run);
void piece_drop(struct piece *piece, bool keep_ram);
/* Drops a piece that has no live run, or no place. */
void piece_drop_if_useless(struct piece *piece, bool keep_ram);
/* Whether a check still has to settle one of its runs. */
bool piece_is_unsure(const struct piece *piece);
/*
 * Steps *@cursor, at first the piece's first run, over the next live runs that can be copied as one.
 * Returns the first of them and sets their @size, or returns NULL at the end.
 */
const struct run *piece_next_joined(const struct piece *piece, const struct run **cursor,
				    size_t *size);
/* Faults in the pages of the image's host memory that the runs will be copied to. */
void piece_prefault(const struct piece *piece);

#endif
