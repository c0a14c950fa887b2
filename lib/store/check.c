// SPDX-License-Identifier: MIT
#include <string.h>

#include "lib/store/check.h"
#include "lib/store/trust.h"

void image_begin_check(struct image *image,
		       enum run_verdict (*judge)(void *data, const struct run *run), void *data)
{
	struct piece *piece;

	for_each_piece(piece, image)
		for_each_run(run, piece)
			run->verdict = judge(data, run);
}

void image_note_fingerprinted(struct image *image)
{
	struct piece *piece;

	for_each_piece(piece, image)
		piece->fingerprinted = true;
}

/* A cell that differs proves nothing of one run, since it may hold other blocks too. */
static void compare_cells(struct run *run, const struct fingerprint *then,
			  const struct fingerprint *now)
{
	size_t first = run->offset / FINGERPRINT_CELL;
	size_t count = (run->offset + run->size - 1) / FINGERPRINT_CELL + 1 - first;

	if (memcmp(then + first, now + first, count * sizeof(*now)) != 0)
		run->verdict = RUN_UNSURE;
	else if (run->verdict == RUN_UNSURE)
		run->verdict = RUN_GOOD;
}

void image_compare_fingerprints(struct image *image, const struct fingerprint *then,
				const struct fingerprint *now)
{
	struct piece *piece;

	for_each_piece(piece, image)
		for_each_run(run, piece)
			if (piece->fingerprinted && run->verdict != RUN_STALE)
				compare_cells(run, then, now);
}

/*
 * Saving bytes again costs no more than comparing them, unless that would write to a disk, or
 * would write to RAM where a comparison only reads.
 */
static bool is_worth_comparing(const struct piece *piece, bool on_device)
{
	return piece_is_unsure(piece) && (piece->file || (piece->ram && !on_device));
}

/* Pieces of one file mostly follow each other, so they share a look at it. */
struct last_look {
	struct store_file *file;
	struct file_look look;
};

static enum file_verdict judge_file(struct piece *piece, struct last_look *last)
{
	/* The only copy of absent bytes stays, whatever its state. The restore will check it. */
	if (!piece_in_callers_file(piece) || (piece->image->memory_is_absent && !piece->ram))
		return FILE_GOOD;
	if (last->file != piece->file) {
		last->file = piece->file;
		if (file_look(piece->file, &last->look))
			last->look.changed = true;
	}
	if (last->look.changed || !piece->has_checksums)
		return FILE_STALE;
	return last->look.version && last->look.version == piece->file_version ? FILE_GOOD :
										 FILE_UNSURE;
}

void image_plan_check(struct image *image, bool on_device)
{
	struct last_look last = { 0 };
	struct piece *piece;

	for_each_piece(piece, image) {
		piece->file_verdict = judge_file(piece, &last);
		if (piece->file_verdict == FILE_STALE && !piece->ram)
			continue;
		if (piece->file_verdict == FILE_UNSURE || is_worth_comparing(piece, on_device))
			piece->task = TASK_CHECK;
	}
}

/*
 * A piece that loses a run goes whole, so that its place can be used again. Kept, it would hold
 * room for dead bytes as long as one run stayed unchanged. A caller's file costs no room, and
 * sealed bytes were promised that they are saved only once.
 */
static void apply_verdicts(struct piece *piece, bool keep_ram)
{
	bool lost = false, stays;

	if (piece->file_verdict != FILE_GOOD)
		piece_leave_file(piece);
	stays = piece_in_callers_file(piece);
	for_each_run(run, piece) {
		stays |= run->verdict == RUN_SEALED;
		if (run->verdict == RUN_UNSURE || run->verdict == RUN_STALE) {
			piece_kill_run(piece, run);
			lost = true;
		}
		run->verdict = RUN_GOOD;
	}
	piece->file_verdict = FILE_GOOD;
	if (lost && !stays)
		piece_drop(piece, keep_ram);
	else
		piece_drop_if_useless(piece, keep_ram);
}

static void forget_verdicts(struct piece *piece)
{
	for_each_run(run, piece)
		run->verdict = RUN_GOOD;
	piece->file_verdict = FILE_GOOD;
}

void image_end_check(struct image *image, bool done, bool keep_ram)
{
	struct piece *piece, *next;

	for_each_piece_safe(piece, next, image) {
		piece->task = TASK_NONE;
		if (done)
			apply_verdicts(piece, keep_ram);
		else
			forget_verdicts(piece);
	}
}
