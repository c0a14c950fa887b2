/* SPDX-License-Identifier: MIT */
/* Writing a piece to its file and reading it back, with a checksum for each run. */
#ifndef LIB_STORE_DISK_H
#define LIB_STORE_DISK_H

#include "lib/store/piece.h"

/* Here and below, @data is a buffer in which the piece is packed. */
int piece_write(struct mover *mover, struct piece *piece, char *data);
/*
 * Reads the piece and checks it. Unless @memory is NULL, it is the image's host memory, and the
 * runs end up there and perhaps not in @data. Damaged bytes may reach it too, which does no harm,
 * since a load that fails gives no block to the program.
 */
int piece_read(struct mover *mover, struct piece *piece, char *data, char *memory);

#endif
