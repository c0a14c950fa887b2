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

struct run {
	size_t offset; /* In the memory. */
	uint64_t checksum;
	uint32_t size;
	uint32_t at; /* In the piece. */
	bool joins; /* The run before it lies just so in both, with only its own padding between. */
	bool dead;  /* Its block was freed, or may have been written. */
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
	TASK_LOAD,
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
	struct list file_link; /* In file->pieces. */

	struct file_release
		*release; /* Made with the place in a file, so that leaving cannot fail. */
};

struct image {
	struct store *store;
	uintptr_t addr; /* Of the memory, for messages. */
	struct list pieces;
	bool only_copy; /* The memory lacks these bytes, or soon will. Other threads load this. */
	bool memory_is_absent; /* It lacks them now, so the plan must not copy from there. */

	/* The pipeline's. */
	struct list link;
	struct endpoint memory;
	bool memory_is_zero;
	struct piece *next; /* The next piece that no thread has taken, or NULL. */
	size_t unfinished;
};

#define for_each_piece(piece, image) list_for_each_entry(piece, &(image)->pieces, link)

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
/* Likewise for the runs that @keep does not want. */
void image_filter(struct image *image, bool (*keep)(void *data, size_t offset), void *data,
		  bool keep_ram);
/* Gives up the RAM, and with it the pieces that are nowhere else. */
void image_drop_ram(struct image *image);
/* Gives up the places in callers' files that have changed, and the pieces that are nowhere else. */
void image_drop_changed(struct image *image);

/* Has the pipeline bring every piece into the memory. */
void image_want_load(struct image *image);
/* Ends the pieces' tasks: takes their results if they are @done, or else undoes their plan. */
void image_settle(struct image *image, bool done, bool keep_ram);

/* How many bytes of pages of size @unit a load will write to. */
size_t image_touched_bytes(const struct image *image, size_t memory_size, size_t unit);
int image_validate(const struct image *image, size_t memory_size);

/* For the store's own files. */

struct piece *piece_add(struct image *image, enum task task);
int piece_add_run(struct piece *piece, const struct run *run);
int piece_set_file(struct piece *piece, struct store_file *file, uint64_t offset);
void piece_drop(struct piece *piece, bool keep_ram);

#endif
