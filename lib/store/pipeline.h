/* SPDX-License-Identifier: MIT */
/*
 * The one pipeline by which bytes move between memory and a store.
 *
 * Worker threads take pieces in order, and each sees its piece through: the device's copy, the
 * checksum, and the disk or the RAM. Several copies and several reads or writes are so in
 * flight at once. Meanwhile the thread that owns the pipeline is free to obtain the memory of
 * the next image, or to give back that of the last. Little work is done by that thread itself.
 *
 *	pipeline_expect()	for every image
 *	pipeline_start()
 *	pipeline_add()		as the memory of each becomes available
 *	pipeline_next()		returns them as they are finished
 *	pipeline_stop()
 */
#ifndef LIB_STORE_PIPELINE_H
#define LIB_STORE_PIPELINE_H

#include <pthread.h>

#include "lib/store/image.h"
#include "lib/store/touch.h"
#include "numa/numa.h"

/* What a pipeline did. */
struct traffic {
	uint64_t copied;  /* Out of the memory. */
	uint64_t written; /* To spill files. */
	bool used_disk;
	uint64_t io; /* BERTH_IO_* */
	size_t staging_bytes;
	bool device_lost; /* A device may still reach the memory. */
};

/* The owner zeroes it, and sets the first four. */
struct pipeline {
	const struct ram_source *source; /* Of staging. */
	const bool *cancelled;		 /* Another thread may set this to stop the work. */
	uint64_t *progress;		 /* Grows by the size of each finished piece. */
	bool shares_cpus; /* The CPUs do the copying, and the program computes meanwhile. */

	/* From pipeline_expect(). */
	uint64_t total, to_move;
	size_t nr_pieces, largest, staging_size;
	bool uses_disk;

	struct worker *workers; /* NULL unless it is running. */
	unsigned int nr_threads;
	struct room_claim claim;

	struct touch_turns touches;
	pthread_mutex_t lock; /* Guards the rest, and the pipeline's part of each image. */
	pthread_cond_t work, news;
	struct list waiting, finished; /* Images with pieces to take, and with none left. */
	size_t unfinished;	       /* Images. */
	unsigned int busy, busy_in_ram;
	bool stopping;
	int error;
	struct saved_error cause;
};

/* Counts the pieces of @image that have a task. */
void pipeline_expect(struct pipeline *pipeline, const struct image *image, bool on_device);
/* pipeline_stop() must follow, also after a failure. */
int pipeline_start(struct pipeline *pipeline);
/* @memory is all of the image's. If it @is_zero, pieces of zeros are not written to it. */
void pipeline_add(struct pipeline *pipeline, struct image *image, const struct endpoint *memory,
		  bool is_zero);
/* Puts an image that was added before all others. Any thread may call this while it runs. */
void pipeline_hurry(struct pipeline *pipeline, struct image *image);
/*
 * An image whose pieces are all done. NULL if there is none: because the work has failed, all
 * that were added have been returned, or the caller does not want to @wait.
 */
struct image *pipeline_next(struct pipeline *pipeline, bool wait);
/* Whether an image is finished, so that pipeline_next() would not wait. */
bool pipeline_has_next(struct pipeline *pipeline);
bool pipeline_failed(struct pipeline *pipeline);
/* Waits for the pieces in flight, and drops the rest. Returns @ret, or else its own error. */
int pipeline_stop(struct pipeline *pipeline, int ret, struct traffic *traffic);

/* Grows whenever any of the process's pipelines finishes a piece. */
uint64_t pipelines_progress(void);

#endif
