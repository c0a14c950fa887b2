/* SPDX-License-Identifier: MIT */
/* Doing the task of one piece, on one thread. */
#ifndef LIB_STORE_PIECE_H
#define LIB_STORE_PIECE_H

#include "lib/store/image.h"
#include "lib/store/io.h"

/* What a thread keeps from piece to piece. The caller sets the first two, and zeroes the rest. */
struct mover {
	const struct ram_source *source;
	size_t staging_size;

	struct ram *staging;
	struct io io;
	bool cannot_pin; /* The memory's pages are a driver's, which direct I/O cannot use. */
	bool device_lost;
	uint64_t copied, written;
	uint64_t ways_taken, ways_refused; /* BERTH_IO_* */
};

/* Whether the task uses the piece's file, and whether it passes through staging. */
bool piece_needs_disk(const struct piece *piece);
bool piece_needs_staging(const struct piece *piece, bool on_device);

int piece_move(struct mover *mover, struct piece *piece);
void mover_close(struct mover *mover);

#endif
