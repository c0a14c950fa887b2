// SPDX-License-Identifier: MIT
/* A process lists its own entries, and shows their sum to its group in its stake on the board. */
#include <stdio.h>
#include <string.h>

#include "lib/base/fork.h"
#include "lib/base/thread.h"
#include "lib/group/ledger.h"
#include "lib/room/queue.h"

/* Nobody announces that a taker was killed or stopped, so the next one looks this often. */
#define TAKER_LOOK_NS (50 * NS_PER_MS)
#define RESERVATION_MS 1000

static DEFINE_LIST(entries);

static void in_child(void)
{
	list_init(&entries);
}

/* It nests inside a pool's lock, and the graph of waits inside it. */
DEFINE_GLOBAL_LOCK(queue_lock, RANK_BACKEND, .child = in_child);

static uint64_t least_nonzero(uint64_t a, uint64_t b)
{
	return a && b ? min_size(a, b) : a | b;
}

/* Returns whether @part now comes first. */
static bool add_state(struct queue_state *sum, const struct queue_state *part)
{
	bool earlier = part->first && (!sum->first || part->first < sum->first);

	if (earlier) {
		sum->first = part->first;
		sum->wanted_from = part->wanted_from;
	} else if (part->first == sum->first) {
		sum->wanted_from = least_nonzero(sum->wanted_from, part->wanted_from);
	}
	sum->takers += part->takers;
	sum->blockers += part->blockers;
	sum->blocked += part->blocked;
	sum->least_lacking = least_nonzero(sum->least_lacking, part->least_lacking);
	sum->last_blocker = max_size(sum->last_blocker, part->last_blocker);
	return earlier;
}

/* amd0 and hip0 may be one GPU, and then have one queue. */
static bool waits_under(const struct queue_entry *entry, struct budget_key key)
{
	int device = ledger_device(key);

	return budget_key_equal(entry->key, key) ||
	       (device >= 0 && device == ledger_device(entry->key));
}

static uint64_t unpinned_unless_counted(const struct queue_entry *entry)
{
	const struct queue_entry *other;

	list_for_each_entry(other, &entries, link)
		if (other == entry || (other->pool == entry->pool && other->unpinned))
			break;
	return other == entry ? entry->unpinned : 0;
}

/* A member's entries count only while it lives and gets on. That costs a system call to learn. */
static void add_members(struct queue_state *sum, unsigned int device, struct short_text *first)
{
	struct board *board = &member_board;

	for (unsigned int seat = 0; seat < board_seats(board); seat++) {
		const struct stake *stake = &board->file->stakes[device][seat];
		struct queue_state theirs;

		queue_state_copy(&theirs, &stake->queue);
		if (load_relaxed(&stake->held) < load_relaxed(&stake->reserved_up_to) &&
		    moment_is_within(&stake->reserved_at, RESERVATION_MS))
			add_state(&theirs, &(struct queue_state){ TICKET_FIRST, WANTS_NO_POOL });
		if (seat == board->seat ||
		    (!theirs.takers && !theirs.blockers &&
		     (!theirs.first || (sum->first && sum->first < theirs.first))))
			continue;
		if (stake_is_active(board, device, seat) && add_state(sum, &theirs) && first)
			*first = seat_text(board, seat);
	}
}

/* It shows this process's part before it reads the others', so of two takers one sees the other. */
static struct queue_state look_locked(struct budget_key key, struct short_text *first)
{
	int device = ledger_device(key);
	const struct queue_entry *entry;
	struct queue_state sum = { 0 };

	list_for_each_entry(entry, &entries, link) {
		if (!waits_under(entry, key))
			continue;
		if (add_state(&sum, &entry->state) && first)
			snprintf(first->s, sizeof(first->s), "\"%.45s\"", entry->name);
		sum.blocked += entry->unpinned ? unpinned_unless_counted(entry) : 0;
	}
	if (device >= 0) {
		ledger_show_activity(device);
		queue_state_copy(&ledger_stake(device)->queue, &sum);
		add_members(&sum, device, first);
	}
	return sum;
}

struct queue_state queue_look(struct budget_key key, struct short_text *first)
{
	struct queue_state sum;

	pthread_mutex_lock(&queue_lock);
	sum = look_locked(key, first);
	pthread_mutex_unlock(&queue_lock);
	return sum;
}

static void describe(const struct queue_entry *entry, struct waiter_record *record)
{
	struct berth_group_waiter_info *info = &record->info;

	record->place = entry->state.first ?: entry->ticket;
	record->has_pool = !!entry->pool;
	memcpy(record->pool, entry->name, sizeof(record->pool));
	info->node = entry->key.node;
	info->memory = entry->key.host ? BERTH_MEMORY_HOST : BERTH_MEMORY_DEVICE;
	info->bytes = entry->lacking;
	info->wanted_from = entry->state.wanted_from;
	info->waited_ns = clock_ns() - entry->since_ns;
	if (!entry->state.first)
		info->cause = BERTH_WAIT_FIXED;
	else if (entry->state.wanted_from)
		info->cause = BERTH_WAIT_PINS;
}

bool queue_describe(unsigned int index, struct waiter_record *record)
{
	const struct queue_entry *entry;

	pthread_mutex_lock(&queue_lock);
	list_for_each_entry(entry, &entries, link)
		if (!entry->state.takers && entry->state.wanted_from != WANTS_NO_POOL && !index--)
			break;
	if (entry)
		describe(entry, record);
	pthread_mutex_unlock(&queue_lock);
	return entry;
}

void queue_share_ticket(struct queue_entry *entry)
{
	const struct queue_entry *other;

	pthread_mutex_lock(&queue_lock);
	list_for_each_entry(other, &entries, link)
		if (entry->shared && other->shared && other->pool == entry->pool &&
		    other->state.first)
			entry->ticket = min_size(entry->ticket, other->ticket);
	pthread_mutex_unlock(&queue_lock);
}

static void enter(struct queue_entry *entry)
{
	holding_init(&entry->taking);
	list_add_tail(&entry->link, &entries);
	entry->since_ns = clock_ns();
	entry->queued = true;
}

void queue_update(struct queue_entry *entry, const struct queue_state *state, uint64_t lacking,
		  uint64_t unpinned)
{
	bool lets_pass;

	pthread_mutex_lock(&queue_lock);
	lets_pass = entry->state.first &&
		    (!state->first || state->wanted_from > entry->state.wanted_from);
	if (!entry->queued)
		enter(entry);
	entry->state = *state;
	entry->lacking = lacking;
	entry->unpinned = unpinned;
	look_locked(entry->key, NULL);
	pthread_mutex_unlock(&queue_lock);
	if (lets_pass)
		wakeup_post();
}

static void leave_locked(struct queue_entry *entry)
{
	list_del(&entry->link);
	holding_drop(&entry->taking);
	entry->queued = false;
	look_locked(entry->key, NULL);
	wakeup_post();
}

void queue_leave(struct queue_entry *entry)
{
	if (!entry->queued)
		return;
	pthread_mutex_lock(&queue_lock);
	leave_locked(entry);
	pthread_mutex_unlock(&queue_lock);
}

static struct queue_entry *own_taker(struct budget_key key)
{
	struct queue_entry *entry;

	list_for_each_entry(entry, &entries, link)
		if (entry->state.takers && waits_under(entry, key))
			return entry;
	return NULL;
}

static bool try_to_take(struct queue_entry *entry)
{
	if (look_locked(entry->key, NULL).takers)
		return false;
	entry->state = (struct queue_state){ .takers = 1 };
	enter(entry);
	holding_take(&entry->taking, waiter_self());
	if (look_locked(entry->key, NULL).takers > 1)
		leave_locked(entry);
	return entry->queued;
}

void queue_take(struct queue_entry *entry)
{
	pthread_mutex_lock(&queue_lock);
	for (uint32_t mark = wakeup_mark(); !try_to_take(entry); mark = wakeup_mark()) {
		struct queue_entry *taker = own_taker(entry->key);

		if (taker && !wait_begin(waiter_self(), &taker->taking))
			break;
		pthread_mutex_unlock(&queue_lock);
		wakeup_wait(mark, TAKER_LOOK_NS);
		pthread_mutex_lock(&queue_lock);
		wait_end(waiter_self());
	}
	pthread_mutex_unlock(&queue_lock);
}

void queue_reserve(struct budget_key key, uint64_t bytes)
{
	int device = ledger_device(key);
	struct stake *stake = device < 0 ? NULL : ledger_stake(device);

	if (!stake)
		return;
	moment_set(&stake->reserved_at);
	store_relaxed(&stake->reserved_up_to, load_relaxed(&stake->held) + bytes);
}
