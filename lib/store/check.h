/* SPDX-License-Identifier: MIT */
/*
 * Finding out which of an image's runs are still good. The image of memory that is present is only
 * a cache: the program may have written to the memory since, and others to a caller's file.
 *
 *	image_begin_check()		the owner says what it knows of each run
 *	image_compare_fingerprints()	if it has any
 *	image_plan_check()		gives TASK_CHECK to the pieces that must be read
 *	  ...				a pipeline does those tasks
 *	image_end_check()		drops all that was not found good
 *
 * For memory that is absent the first two steps are left out, and only files are checked.
 */
#ifndef LIB_STORE_CHECK_H
#define LIB_STORE_CHECK_H

#include "lib/store/image.h"

void image_begin_check(struct image *image,
		       enum run_verdict (*judge)(void *data, const struct run *run), void *data);
/* Notes that fingerprints which were just taken cover all of the image's pieces as they are now. */
void image_note_fingerprinted(struct image *image);
/* Both have one for each FINGERPRINT_CELL of the memory, as it was at that note and as it is now. */
void image_compare_fingerprints(struct image *image, const struct fingerprint *then,
				const struct fingerprint *now);
void image_plan_check(struct image *image, bool on_device);
/* If the check is not @done, the image stays as it was. @keep_ram is as for image_clear(). */
void image_end_check(struct image *image, bool done, bool keep_ram);

#endif
