// SPDX-License-Identifier: MIT
/* The group as the partner of this process's ledger: shared limits, and the queue for room. */
#include <string.h>

#include "lib/base/thread.h"
#include "lib/group/member.h"

#define HOLDERS_NAMED 5
#define FRONT_LOOK_MS 50
/* A process may know one GPU by two kinds of node. */
#define ALIASES_MAX (2 * DEVICES_MAX)

/* One of this process's budgets, and the device on the board that it stands for. */
struct alias {
	/* The key above the device, in one word so that adding it needs no lock. */
	uint64_t entry;
	uint64_t held;		    /* Under the ledger's lock. */
	struct queue_summary queue; /* Under the queue's lock. */
	bool emptied;		    /* Its last bytes have gone since ledger_trim_idle() looked. */
};

static struct alias aliases[ALIASES_MAX];
static uint64_t own_releases;
static struct board *const board = &member_board;

#define for_each_alias(alias)               \
	for (struct alias *alias = aliases; \
	     alias < aliases + ALIASES_MAX && load_acquire(&alias->entry); alias++)

static unsigned int alias_device(const struct alias *alias)
{
	return load_relaxed(&alias->entry) % DEVICES_MAX;
}

static struct budget_key alias_key(const struct alias *alias)
{
	uint64_t key = load_relaxed(&alias->entry) / DEVICES_MAX;

	return (struct budget_key){ key / 2, key % 2 };
}

static int alias_get(struct budget_key key, struct alias **found)
{
	uint64_t entry;
	int device;

	for_each_alias(alias)
	{
		*found = alias;
		if (budget_key_equal(alias_key(alias), key))
			return 0;
	}
	device = board_device(board, key);
	if (device < 0)
		return device;
	entry = ((uint64_t)key.node * 2 + key.host) * DEVICES_MAX + device;
	for (*found = aliases; *found < aliases + ALIASES_MAX; ++*found) {
		uint64_t seen = 0;

		if (__atomic_compare_exchange_n(&(*found)->entry, &seen, entry, false,
						__ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE) ||
		    seen == entry)
			return 0;
	}
	return fail_no_metadata();
}

int ledger_device(struct budget_key key)
{
	struct alias *alias;
	int ret = alias_get(key, &alias);

	return ret ? ret : (int)alias_device(alias);
}

bool ledger_next_key(unsigned int device, unsigned int *at, struct budget_key *key)
{
	while (*at < ALIASES_MAX && load_acquire(&aliases[*at].entry)) {
		const struct alias *alias = &aliases[(*at)++];

		*key = alias_key(alias);
		if (alias_device(alias) == device)
			return true;
	}
	return false;
}

void ledger_reset(void)
{
	for_each_alias(alias) *alias = (struct alias){ 0 };
	own_releases = 0;
}

void ledger_show_activity(unsigned int device)
{
	store_relaxed(&board->file->stakes[device][board->seat].active_ns, clock_ns());
}

void ledger_trim_idle(void)
{
	for_each_alias(alias)
	{
		const struct backend *backend = backend_of_node(alias_key(alias).node);

		if (__atomic_exchange_n(&alias->emptied, false, __ATOMIC_RELAXED) && backend->trim)
			backend->trim();
	}
}

static uint64_t held_by_silent(struct budget_key key)
{
	int device = ledger_device(key);
	uint64_t held = 0;

	for (unsigned int seat = 0; device >= 0 && seat < board_seats(board); seat++)
		if (seat_is_silent(board, seat))
			held += stake_held(board, device, seat);
	return held;
}

static void name_silent(struct budget_key key)
{
	int device = ledger_device(key);

	for (unsigned int seat = 0; device >= 0 && seat < board_seats(board); seat++) {
		struct short_text who;

		if (!stake_held(board, device, seat) || !seat_is_silent(board, seat))
			continue;
		who = seat_text(board, seat);
		if (!strstr(berth_last_error(), who.s))
			error_prefix("%s is stopped or hung, and holds %s", who.s,
				     size_text(stake_held(board, device, seat)).s);
	}
}

static int refuse(struct budget_key key, unsigned int device, uint64_t limit, uint64_t size)
{
	unsigned int named = 0;

	error_set(
		"it needs %s more of %s's %s memory, where the limit of group \"%s\" is %s and %s is held",
		size_text(size).s, node_text(key.node).s, key.host ? "host" : "device",
		board->folder.name, size_text(limit).s, size_text(device_held(board, device)).s);
	for (unsigned int seat = 0; seat < board_seats(board) && named < HOLDERS_NAMED; seat++) {
		uint64_t held = stake_held(board, device, seat);

		if (held && !seat_is_silent(board, seat))
			error_set("%s%s %s by %s", berth_last_error(), named++ ? "," : ":",
				  size_text(held).s, seat_text(board, seat).s);
	}
	error_set("%s; unpin or free some, or raise the limit", berth_last_error());
	name_silent(key);
	return -ENOMEM;
}

static bool fits(unsigned int device, uint64_t limit, uint64_t size)
{
	return !limit || (size <= limit && device_held(board, device) <= limit - size);
}

static int check(struct budget_key key, uint64_t size)
{
	int device = ledger_device(key);
	uint64_t limit;

	if (device < 0)
		return device;
	limit = load_relaxed(&board->file->devices[device].limit);
	if (!size || fits(device, limit, size))
		return 0;
	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		if (stake_held(board, device, seat))
			seat_is_alive(board, seat, seat_token(board, seat));
	return fits(device, limit, size) ? 0 : refuse(key, device, limit, size);
}

static void publish(struct alias *changed, uint64_t held)
{
	unsigned int device = alias_device(changed);
	bool released = held < changed->held;
	uint64_t sum = 0;

	changed->held = held;
	for_each_alias(alias) sum += alias_device(alias) == device ? alias->held : 0;
	__atomic_store_n(&board->file->stakes[device][board->seat].held, sum, __ATOMIC_SEQ_CST);
	ledger_show_activity(device);
	store_relaxed(&changed->emptied, !held);
	if (released) {
		__atomic_add_fetch(&own_releases, 1, __ATOMIC_RELAXED);
		__atomic_add_fetch(&board->file->releases, 1, __ATOMIC_RELAXED);
	}
}

/*
 * A member writes its claim before it adds up everybody's, so of two that claim at once at least
 * one sees the other. If both step back, they try again.
 */
static int hold(struct budget_key key, uint64_t held, uint64_t added)
{
	struct alias *alias;
	int ret = alias_get(key, &alias);

	if (ret)
		return ret;
	for (;;) {
		unsigned int device = alias_device(alias);

		ret = check(key, added);
		if (ret)
			return ret;
		publish(alias, held);
		if (!added || fits(device, load_relaxed(&board->file->devices[device].limit), 0))
			return 0;
		publish(alias, held - added);
	}
}

static uint64_t shared_limit(struct budget_key key, uint64_t *held)
{
	int device = ledger_device(key);

	if (device < 0)
		return 0;
	*held = device_held(board, device);
	return load_relaxed(&board->file->devices[device].limit);
}

static uint64_t releases(void)
{
	return load_relaxed(&board->file->releases) - load_relaxed(&own_releases);
}

/* Whether a member's place in a queue still counts. */
static bool is_active(unsigned int device, uint64_t token)
{
	unsigned int seat = token % SEATS_MAX;
	uint64_t active = load_relaxed(&board->file->stakes[device][seat].active_ns);

	return seat_is_alive(board, seat, token) && !seat_is_stopped(board, seat) &&
	       active + HUNG_MS * NS_PER_MS >= clock_ns();
}

static void copy_summary(struct queue_summary *to, const struct queue_summary *from)
{
	store_relaxed(&to->pinners, load_relaxed(&from->pinners));
	store_relaxed(&to->pinned, load_relaxed(&from->pinned));
	store_relaxed(&to->least_needed, load_relaxed(&from->least_needed));
	store_relaxed(&to->last_pinner, load_relaxed(&from->last_pinner));
	store_relaxed(&to->first, load_relaxed(&from->first));
}

static void exchange(struct budget_key key, struct queue_summary *summary)
{
	struct stake *stakes;
	unsigned int device;
	struct alias *own;

	if (alias_get(key, &own))
		return;
	device = alias_device(own);
	stakes = board->file->stakes[device];
	own->queue = *summary;
	for_each_alias(alias) if (alias != own && alias_device(alias) == device)
		queue_summary_add(summary, &alias->queue);
	ledger_show_activity(device);
	copy_summary(&stakes[board->seat].queue, summary);
	for (unsigned int seat = 0; seat < board_seats(board); seat++) {
		struct queue_summary theirs;

		copy_summary(&theirs, &stakes[seat].queue);
		if (seat == board->seat || !theirs.first)
			continue;
		/* Whether a member lives costs a system call, so only those that matter are asked. */
		if (!theirs.pinners && summary->first && summary->first < theirs.first)
			continue;
		if (is_active(device, seat_token(board, seat)))
			queue_summary_add(summary, &theirs);
	}
}

static void take_front(struct budget_key key)
{
	uint64_t token = seat_token(board, board->seat);
	int index = ledger_device(key);

	while (index >= 0) {
		struct shared_device *device = &board->file->devices[index];
		uint64_t holder = load_acquire(&device->front);
		uint32_t mark = news_mark();

		ledger_show_activity(index);
		if (holder && holder != token && is_active(index, holder)) {
			__atomic_store_n(&device->front_wanted, 1, __ATOMIC_SEQ_CST);
			if (__atomic_load_n(&device->front, __ATOMIC_SEQ_CST) == holder)
				news_wait(mark, FRONT_LOOK_MS * NS_PER_MS);
		} else if (__atomic_compare_exchange_n(&device->front, &holder, token, false,
						       __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
			return;
		}
	}
}

static void drop_front(struct budget_key key)
{
	uint64_t token = seat_token(board, board->seat);
	int index = ledger_device(key);
	struct shared_device *device;

	if (index < 0)
		return;
	device = &board->file->devices[index];
	if (__atomic_compare_exchange_n(&device->front, &token, 0, false, __ATOMIC_SEQ_CST,
					__ATOMIC_SEQ_CST) &&
	    __atomic_exchange_n(&device->front_wanted, 0, __ATOMIC_SEQ_CST))
		news_announce();
}

int ledger_start(void)
{
	static struct budget_partner partner = {
		.hold = hold,
		.check = check,
		.limit = shared_limit,
		.releases = releases,
		.held_by_silent = held_by_silent,
		.name_silent = name_silent,
		.exchange = exchange,
		.take_front = take_front,
		.drop_front = drop_front,
	};

	partner.news = &board->file->news;
	return budget_share(&partner);
}
