// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/array.h"
#include "lib/store/lists.h"
#include "lib/store/plan.h"

/* The most that a backup leaves free when it has no budget but the machine's. */
#define SPARE_MAX (512 * MiB)

#define for_each_planned(piece, plan)                 \
	for (size_t _i = 0; _i < (plan)->count; _i++) \
		for_each_piece(piece, (plan)->images[_i])

int store_claim_room(struct room_claim *claim, uint64_t bytes, uint64_t spare)
{
	int ret = host_room_claim(claim, bytes, spare);

	return ret && chores_finish() ? host_room_claim(claim, bytes, spare) : ret;
}

int plan_add(struct plan *plan, struct image *image)
{
	if (!array_reserve(plan->images, plan->count, plan->capacity))
		return fail_no_metadata();
	plan->images[plan->count++] = image;
	return 0;
}

static bool wants_ram(const struct plan *plan, const struct piece *piece)
{
	if (piece->ram || piece->zero)
		return false;
	return piece->task == TASK_NEW || piece->task == TASK_PREPARE ||
	       plan->tier == BERTH_TIER_HOST;
}

static void set_ram(struct piece *piece, struct ram *ram)
{
	piece->ram = ram;
	if (piece->task == TASK_PREPARE)
		return;
	/* The memory is nearer than any disk, but only while it is sure to match the file. */
	piece->task = piece->task == TASK_NEW || piece->image->memory_is_still ? TASK_SAVE_TO_RAM :
										 TASK_FILE_TO_RAM;
}

static uint64_t bytes_wanting_ram(const struct plan *plan)
{
	const struct piece *piece;
	uint64_t bytes = 0;

	for_each_planned(piece, plan)
		bytes += wants_ram(plan, piece) ? piece->size : 0;
	return bytes;
}

/* The store's RAM that is not spare. */
static uint64_t ram_in_use(const struct store *store)
{
	uint64_t bytes = load_relaxed(&store->ram_bytes);
	const struct ram *ram;

	list_for_each_entry(ram, &store->spare, link)
		bytes -= ram->size;
	return bytes;
}

/* Returns what is left of @allowed. */
static uint64_t use_spare(struct plan *plan, uint64_t allowed)
{
	struct piece *piece;

	for_each_planned(piece, plan) {
		struct ram *ram;

		if (!wants_ram(plan, piece) || list_empty(&plan->store->spare))
			continue;
		ram = ram_take_spare(plan->store, plan->source, piece->size);
		if (ram && ram->size > allowed) {
			ram_drop(ram);
		} else if (ram) {
			allowed -= ram->size;
			set_ram(piece, ram);
		}
	}
	return allowed;
}

/* Cuts a piece of one run after @size bytes. The rest becomes a piece that follows it. */
static int split(struct piece *piece, size_t size)
{
	struct run *run = &piece->runs[0];
	struct run rest = { .offset = run->offset + size, .size = run->size - size };
	struct piece *next = piece_add(piece->image, piece->task);

	if (!next)
		return fail_no_metadata();
	if (piece_add_run(next, &rest)) {
		piece_drop(next, false);
		return -ENOMEM;
	}
	list_del(&next->link);
	list_add(&next->link, &piece->link);
	run->size = size;
	piece->end = piece->size = size;
	return 0;
}

/* Gives @bytes of new RAM to the first pieces that want some. */
static int use_new_ram(struct plan *plan, uint64_t bytes)
{
	struct piece *piece;

	for_each_planned(piece, plan) {
		struct ram *ram;
		int ret = 0;

		if (!wants_ram(plan, piece))
			continue;
		if (!bytes || (piece->size > bytes && piece->nr_runs > 1))
			return 0;
		if (piece->size > bytes)
			ret = split(piece, bytes);
		if (ret)
			return ret;
		ret = ram_take(plan->source, plan->store, piece->size, bytes - piece->size, &ram);
		if (ret)
			return ret;
		set_ram(piece, ram);
		bytes -= piece->size;
	}
	return 0;
}

/* What stays free of the @room that the machine and the cgroup have. */
static uint64_t margin(const struct plan *plan, uint64_t room)
{
	if (room == BERTH_UNKNOWN)
		return 0;
	if (plan->tier == BERTH_TIER_AUTO && !plan->ram_limit && !plan->frees_ram)
		return room / 2;
	/* With no margin at all, a claim would count on swap. */
	return max_size(min_size(room / 64, SPARE_MAX), SPARE_NO_SWAP);
}

/* Has caches make way for as much of @bytes as the node's limit and the machine have no room for. */
static void drop_caches(const struct plan *plan, uint64_t bytes)
{
	uint64_t room = budget_room((struct budget_key){ plan->source->node, true }, 0), spare;

	if (bytes > room)
		plan->drop_caches(plan->source->node, bytes - room);
	room = host_room();
	spare = margin(plan, room);
	/* The margin may grow with the room, by at most half of it. */
	if (bytes > room - min_size(room, spare))
		plan->drop_caches(0, 2 * (bytes + spare - room));
}

static int place_all_in_ram(struct plan *plan, uint64_t bytes)
{
	struct budget_key key = { plan->source->node, true };
	int ret = plan->store->payer ? budget_check(key, bytes) : 0;

	if (ret)
		return ret;
	ret = store_claim_room(&plan->claim, bytes, margin(plan, host_room()));
	if (ret)
		return fail_in(
			ret,
			"its backup needs %s more RAM than the machine and the cgroup can spare",
			size_text(bytes).s);
	return use_new_ram(plan, bytes);
}

static int place_some_in_ram(struct plan *plan, uint64_t bytes)
{
	struct budget_key key = { plan->source->node, true };
	uint64_t room = host_room(), spare = margin(plan, room);
	int ret;

	if (bytes > room - min_size(room, spare) && chores_finish()) {
		room = host_room();
		spare = margin(plan, room);
	}
	bytes = min_size(min_size(bytes, budget_room(key, 0)), room - min_size(room, spare));
	/* Other processes may be claiming the same room at this moment. */
	while ((bytes = align_down(bytes, page_size())) &&
	       host_room_claim(&plan->claim, bytes, spare))
		bytes = bytes > 2 * PIECE_MAX ? bytes / 2 : 0;
	ret = use_new_ram(plan, bytes);
	/* Whatever got no RAM goes to disk. */
	return ret == -ENOMEM ? 0 : ret;
}

static int place_in_ram(struct plan *plan)
{
	uint64_t in_use = ram_in_use(plan->store), allowed = UINT64_MAX, bytes;
	bool all = plan->tier == BERTH_TIER_HOST;

	if (plan->ram_limit)
		allowed = plan->ram_limit - min_size(in_use, plan->ram_limit);
	bytes = bytes_wanting_ram(plan);
	if (all && bytes > allowed)
		return fail(
			-ENOMEM,
			"its backup needs %s of RAM, but its ram_limit is %s; raise that, or use BERTH_TIER_AUTO",
			size_text(in_use + bytes).s, size_text(plan->ram_limit).s);
	allowed = use_spare(plan, allowed);
	if (plan->last_use)
		ram_drop_spare(plan->store);
	bytes = bytes_wanting_ram(plan);
	if (!bytes)
		return 0;
	bytes = all ? bytes : min_size(bytes, allowed);
	if (plan->drop_caches)
		drop_caches(plan, bytes);
	return all ? place_all_in_ram(plan, bytes) : place_some_in_ram(plan, bytes);
}

static bool wants_file(const struct plan *plan, const struct piece *piece)
{
	if (piece->task)
		return piece->task == TASK_NEW;
	return plan->empties_ram && piece->ram;
}

bool plan_has_work(const struct plan *plan, const struct image *image)
{
	const struct piece *piece;

	for_each_piece(piece, image)
		if (piece->task || wants_ram(plan, piece) || wants_file(plan, piece))
			return true;
	return false;
}

static int place_in_file(struct plan *plan)
{
	uint64_t bytes = 0, offset = 0;
	struct piece *piece;
	int ret;

	for_each_planned(piece, plan)
		bytes += wants_file(plan, piece) && !piece->file ? piece->size : 0;
	ret = bytes ? spill_reserve(plan->store, plan->spill_dir, bytes, plan->inheritable,
				    &plan->file, &offset) :
		      0;
	if (ret)
		return ret;
	for_each_planned(piece, plan) {
		if (!wants_file(plan, piece))
			continue;
		if (piece->file) {
			piece->task = TASK_LEAVE_RAM;
			continue;
		}
		ret = piece_set_file(piece, plan->file, offset);
		if (ret)
			return ret;
		piece->task = piece->ram ? TASK_RAM_TO_FILE : TASK_SAVE_TO_FILE;
		offset += piece->size;
	}
	return 0;
}

/* RAM is the last resort, and if that is short too the disk's reason is the one to tell. */
static int place_on_disk_first(struct plan *plan)
{
	struct saved_error cause;
	int ret = place_in_file(plan);

	if (!ret || plan->file || ret == -ENOMEM)
		return ret;
	error_save(&cause);
	if (!place_in_ram(plan) && !bytes_wanting_ram(plan))
		return 0;
	error_restore(&cause);
	return ret;
}

int plan_place(struct plan *plan)
{
	if (plan->tier == BERTH_TIER_DISK)
		return place_in_file(plan);
	if (plan->tier == BERTH_TIER_AUTO && plan->frees_ram)
		return place_on_disk_first(plan);
	return place_in_ram(plan) ?: place_in_file(plan);
}

int plan_finish(struct plan *plan, int ret)
{
	if (plan->file) {
		ret = ret ?: file_finish_writing(plan->file);
		file_put(plan->file);
	}
	host_room_release(&plan->claim);
	lists_finish();
	free(plan->images);
	plan->file = NULL;
	plan->images = NULL;
	plan->count = plan->capacity = 0;
	return ret;
}
