// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/store/backup.h"
#include "lib/evict/state.h"
#include "numa/numa.h"

/* Also the step of progress and of cancellation. */
#define RAM_PIECE (32 * MiB)
/* Free RAM is looked up again after each, since others may be filling it too. */
#define STRETCH (256 * MiB)
/* The most that a backup leaves free when it has no budget but the machine's. */
#define SPARE_MAX (512 * MiB)

/* The filling of a backup's pieces in RAM. */
struct filler {
	struct backup *backup;
	struct turn *turn;
	struct ram_source source;
	struct list *kept;
	uint64_t allowed; /* further bytes, by the pool's own limit */
	uint64_t spare;	  /* what is to stay free on the machine; 0 until it is first looked up */
	uint64_t end;	  /* of the image in RAM, by that first look */
	struct image_copy copy;
	size_t unflushed;
};

int backup_create(struct berth_pool *pool, struct backup **result)
{
	struct backup *backup = calloc(1, sizeof(*backup));
	int ret;

	if (!backup)
		return fail_no_metadata();
	backup->file.fd = -1;
	ret = runs_collect(pool, &backup->runs);
	if (ret)
		free(backup);
	else
		*result = backup;
	return ret;
}

static int add_piece(struct backup *backup, uint64_t offset, size_t size, struct segment *ram)
{
	if (backup->count == backup->room) {
		size_t room = max_size(16, 2 * backup->room);
		struct piece *pieces = reallocarray(backup->pieces, room, sizeof(*pieces));

		if (!pieces)
			return fail_no_metadata();
		backup->pieces = pieces;
		backup->room = room;
	}
	backup->pieces[backup->count++] = (struct piece){ offset, size, .ram = ram };
	return 0;
}

static int flush_pieces(struct image_copy *copy, size_t *unflushed)
{
	size_t bytes = *unflushed;
	int ret = image_flush(copy);

	*unflushed = 0;
	return ret ? ret : turn_advance(copy->turn, bytes);
}

static int copy_piece(struct image_copy *copy, const struct piece *piece, size_t *unflushed)
{
	struct endpoint part = segment_place(piece->ram, 0, piece->size);
	int ret = image_copy(copy, piece->offset, &part);

	*unflushed += piece->size;
	return ret || *unflushed < RAM_PIECE ? ret : flush_pieces(copy, unflushed);
}

/* What may still be taken of the RAM that the machine and the cgroup have free. */
static uint64_t machine_allows(struct filler *filler)
{
	uint64_t room = host_room();
	bool by_default =
		filler->turn->tier == BERTH_TIER_AUTO && !filler->turn->state->opts.ram_limit;

	if (room == BERTH_UNKNOWN)
		return UINT64_MAX;
	if (!filler->spare) {
		filler->spare = by_default ? room / 2 : min_size(room / 8, SPARE_MAX);
		filler->end = filler->backup->ram_end + room - filler->spare;
	}
	/* The kernel's figures lag behind what was just taken. */
	return min_size(room - min_size(room, filler->spare),
			filler->end - filler->backup->ram_end);
}

/* -ENOMEM, saying which budget is short, unless @size more bytes may be taken. */
static int check_budgets(struct filler *filler, uint64_t size)
{
	uint64_t total = filler->backup->runs.size, room;

	if (size > filler->allowed)
		return fail(
			-ENOMEM,
			"its backup needs %s of RAM, but its ram_limit is %s; raise that, or use BERTH_TIER_AUTO",
			size_text(total).s, size_text(filler->turn->state->opts.ram_limit).s);
	room = machine_allows(filler);
	if (size > room)
		return fail(
			-ENOMEM,
			"its backup needs %s more RAM, but the machine and the cgroup can spare only %s; use BERTH_TIER_AUTO",
			size_text(size).s, size_text(room).s);
	return budget_check((struct budget_key){ filler->source.node, true }, size);
}

static int map_stretch(struct filler *filler)
{
	uint64_t size = filler->backup->runs.size - filler->backup->ram_end;
	struct budget_key key = { filler->source.node, true };
	int ret = 0;

	if (filler->turn->tier == BERTH_TIER_HOST) {
		ret = check_budgets(filler, size);
	} else {
		size = min_size(min_size(size, filler->allowed), budget_room(key, 0));
		size = align_down(min_size(size, machine_allows(filler)), page_size());
		if (!size)
			ret = fail(-ENOMEM, "its budget of RAM is spent");
	}
	return ret ? ret : ram_map(&filler->source, min_size(size, STRETCH));
}

static int new_segment(struct filler *filler, struct segment **segment)
{
	struct ram_source *source = &filler->source;
	const struct backup *backup = filler->backup;
	int ret = source->left ? 0 : map_stretch(filler);
	size_t size;

	if (ret)
		return ret;
	size = runs_cut(&backup->runs, backup->ram_end, min_size(source->left, RAM_PIECE));
	ret = ram_cut(source, size, page_size(), segment);
	if (ret)
		return ret;
	ret = budget_charge_backup(filler->turn->pool, source->node, (*segment)->size);
	if (ret)
		segment_release(*segment);
	else
		(*segment)->payer = filler->turn->pool;
	return ret;
}

/* If the blocks are the same as last time, each kept segment meets the piece that it had. */
static int next_segment(struct filler *filler, struct segment **segment)
{
	while (!list_empty(filler->kept)) {
		*segment = list_first_entry(filler->kept, struct segment, link);
		list_del(&(*segment)->link);
		if (segment_suits(*segment, &filler->source) && (*segment)->size <= filler->allowed)
			return 0;
		segment_release(*segment);
	}
	return new_segment(filler, segment);
}

static int fill_ram(struct filler *filler)
{
	struct backup *backup = filler->backup;

	while (backup->ram_end < backup->runs.size) {
		struct segment *segment;
		size_t size;
		int ret = next_segment(filler, &segment);

		if (ret == -ENOMEM && filler->turn->tier == BERTH_TIER_AUTO)
			break;
		if (ret)
			return ret;
		size = min_size(segment->size, backup->runs.size - backup->ram_end);
		ret = add_piece(backup, backup->ram_end, size, segment);
		if (ret) {
			segment_release(segment);
			return ret;
		}
		filler->allowed -= segment->size;
		backup->node = segment->node;
		backup->ram_end += size;
		ret = copy_piece(&filler->copy, &backup->pieces[backup->nr_in_ram++],
				 &filler->unflushed);
		if (ret)
			return ret;
	}
	return flush_pieces(&filler->copy, &filler->unflushed);
}

static int save_to_ram(struct backup *backup, struct turn *turn, struct list *kept)
{
	uint64_t limit = turn->state->opts.ram_limit;
	struct filler filler = {
		.backup = backup,
		.turn = turn,
		.kept = kept,
		.allowed = limit ? limit : UINT64_MAX,
		.copy = { turn, &backup->runs, .saving = true },
	};
	int ret = ram_open(&filler.source, turn);

	if (ret)
		return ret;
	ret = fill_ram(&filler);
	ram_close(&filler.source);
	for (size_t i = 0; turn->device_lost && i < backup->nr_in_ram; i++) {
		segment_abandon(backup->pieces[i].ram);
		backup->pieces[i].ram = NULL;
	}
	return ret;
}

static int save_to_disk(struct backup *backup, struct turn *turn)
{
	struct image_copy copy = { turn, &backup->runs, .saving = true };
	uint64_t offset = backup->ram_end;
	int ret = spill_file_open(&backup->file, turn->pool->spill_dir, backup->runs.size - offset);

	while (!ret && offset < backup->runs.size) {
		size_t size = runs_cut(&backup->runs, offset, SPILL_PIECE);

		ret = add_piece(backup, offset, size, NULL);
		offset += size;
	}
	return ret ? ret : spill_move(backup, &copy);
}

int backup_save(struct backup *backup, struct turn *turn, struct list *kept)
{
	int ret = 0;

	store_relaxed(&turn->total, backup->runs.size);
	if (backup->runs.size && turn->tier != BERTH_TIER_DISK)
		ret = save_to_ram(backup, turn, kept);
	if (!ret && backup->ram_end < backup->runs.size)
		ret = save_to_disk(backup, turn);
	return ret;
}

int backup_load(struct backup *backup, struct turn *turn, const struct runs *live)
{
	struct image_copy copy = { turn, live };
	size_t unflushed = 0;
	int ret = 0;

	if (!pool_gpu(turn->pool))
		prefault_start(&backup->prefault, live);
	for (size_t i = 0; !ret && i < backup->nr_in_ram; i++) {
		const struct piece *piece = &backup->pieces[i];

		prefault_wait(&backup->prefault, piece->offset + piece->size);
		if (!piece->dropped)
			ret = copy_piece(&copy, piece, &unflushed);
	}
	if (!ret)
		ret = flush_pieces(&copy, &unflushed);
	if (!ret && backup->file.fd >= 0)
		ret = spill_move(backup, &copy);
	prefault_stop(&backup->prefault);
	return ret;
}

void backup_take_segments(struct backup *backup, struct list *segments)
{
	for (size_t i = 0; i < backup->nr_in_ram; i++) {
		if (backup->pieces[i].ram)
			list_add_tail(&backup->pieces[i].ram->link, segments);
		backup->pieces[i].ram = NULL;
	}
}

void backup_free(struct backup *backup)
{
	DEFINE_LIST(segments);

	if (!backup)
		return;
	backup_take_segments(backup, &segments);
	segments_release(&segments);
	spill_file_close(&backup->file);
	runs_free(&backup->runs);
	free(backup->pieces);
	free(backup);
}

/* The index of the piece that holds @offset. */
static size_t piece_at(const struct backup *backup, uint64_t offset)
{
	size_t low = 0, high = backup->count;

	while (high - low > 1) {
		size_t middle = low + (high - low) / 2;

		if (backup->pieces[middle].offset <= offset)
			low = middle;
		else
			high = middle;
	}
	return low;
}

/* The indexes [@first, @end) of pieces. */
struct piece_span {
	size_t first, end;
};

/* Adds a block's bytes to its pieces, or with a @sign of -1 takes them off. */
static struct piece_span weigh_block(struct backup *backup, uintptr_t addr, size_t size, int sign)
{
	const struct runs *runs = &backup->runs;
	const struct run *run = run_at_addr(runs, addr);
	struct piece_span span = { 0 };

	for (; run && run < runs->items + runs->count && run->addr < addr + size; run++) {
		uint64_t from = run->offset + (max_size(addr, run->addr) - run->addr);
		uint64_t to = run->offset + min_size(run->size, addr + size - run->addr);
		size_t i = piece_at(backup, from);

		if (!span.end)
			span.first = i;
		for (; from < to; i++) {
			struct piece *piece = &backup->pieces[i];
			size_t bytes = min_size(to, piece->offset + piece->size) - from;

			piece->live += sign * (int)bytes;
			from += bytes;
		}
		span.end = i;
	}
	return span;
}

static int attach_block(void *backup, uintptr_t addr, size_t size)
{
	weigh_block(backup, addr, size, 1);
	return 0;
}

void backup_attach(struct backup *backup, struct berth_pool *pool)
{
	pool_walk_live(pool, attach_block, backup);
	backup_sweep(backup);
}

static void drop_unheld(struct backup *backup, struct piece_span span)
{
	uint64_t hole = 0, hole_size = 0;

	for (size_t i = span.first; i < span.end; i++) {
		struct piece *piece = &backup->pieces[i];

		if (piece->live || piece->dropped)
			continue;
		piece->dropped = true;
		if (piece->ram) {
			segment_release(piece->ram);
			piece->ram = NULL;
			continue;
		}
		if (hole + hole_size != piece->offset - backup->ram_end) {
			spill_file_punch(&backup->file, hole, hole_size);
			hole = piece->offset - backup->ram_end;
			hole_size = 0;
		}
		hole_size += piece->size;
	}
	spill_file_punch(&backup->file, hole, hole_size);
}

void backup_forget(struct backup *backup, uintptr_t addr, size_t size, bool drop)
{
	struct piece_span span = weigh_block(backup, addr, size, -1);

	if (drop)
		drop_unheld(backup, span);
}

void backup_sweep(struct backup *backup)
{
	drop_unheld(backup, (struct piece_span){ 0, backup->count });
}

void backup_count(const struct backup *backup, struct berth_evict_info *info)
{
	for (size_t i = 0; i < backup->count; i++) {
		const struct piece *piece = &backup->pieces[i];

		if (piece->ram)
			segment_count(piece->ram, info);
		else if (!piece->dropped)
			info->disk_bytes += piece->size;
	}
}

bool backup_is_inherited(const struct backup *backup)
{
	for (size_t i = 0; i < backup->nr_in_ram; i++)
		if (backup->pieces[i].ram && backup->pieces[i].ram->gpu)
			return false;
	return backup->nr_in_ram == backup->count;
}
