// SPDX-License-Identifier: MIT
/* The group as the partner of this process's ledger: what it holds, and shared limits. */
#include <string.h>
#include <sys/mman.h>

#include "lib/group/ledger.h"

#define HOLDERS_NAMED 5
/* A process may know one GPU by two kinds of node. */
#define ALIASES_MAX (2 * DEVICES_MAX)

/* One of this process's budgets, and the device on the board that it stands for. */
struct alias {
	/* The key above the device, in one word so that adding it needs no lock. */
	uint64_t entry;
	struct holdings held; /* Under the ledger's lock. */
	bool emptied;	      /* Its last bytes have gone since ledger_trim_idle() looked. */
};

struct board member_board;

static struct alias aliases[ALIASES_MAX];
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

	for_each_alias(alias) {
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
	int ret = budget_is_shared() ? alias_get(key, &alias) : -ENOENT;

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
	for_each_alias(alias)
		*alias = (struct alias){ 0 };
}

struct stake *ledger_stake(unsigned int device)
{
	return &board->file->stakes[device][board->seat];
}

void ledger_show_activity(unsigned int device)
{
	moment_set(&ledger_stake(device)->active);
}

void ledger_trim_idle(void)
{
	for_each_alias(alias) {
		const struct backend *backend = backend_of_node(alias_key(alias).node);

		if (__atomic_exchange_n(&alias->emptied, false, __ATOMIC_RELAXED) && backend->trim)
			backend->trim();
	}
}

void ledger_name_silent(struct budget_key key)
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

static void name_members(unsigned int device)
{
	unsigned int named = 0;

	for (unsigned int seat = 0; seat < board_seats(board) && named < HOLDERS_NAMED; seat++) {
		uint64_t held = stake_held(board, device, seat);

		if (held && !seat_is_silent(board, seat))
			error_set("%s%s %s by %s", berth_last_error(), named++ ? "," : ":",
				  size_text(held).s, seat_text(board, seat).s);
	}
}

void ledger_name_holders(struct budget_key key)
{
	int device = ledger_device(key);

	if (device < 0)
		budget_name_holders(key);
	else
		name_members(device);
}

static int refuse(struct budget_key key, unsigned int device, uint64_t limit, uint64_t size)
{
	error_set(
		"it needs %s more of %s's %s memory, where the limit of group \"%s\" is %s and %s is held",
		size_text(size).s, node_text(key.node).s, key.host ? "host" : "device",
		board->folder.name, size_text(limit).s, size_text(device_held(board, device)).s);
	name_members(device);
	error_set("%s; unpin or free some, or raise the limit", berth_last_error());
	ledger_name_silent(key);
	return -ENOMEM;
}

static bool fits(unsigned int device, uint64_t limit, uint64_t size)
{
	return !limit || (size <= limit && device_held(board, device) <= limit - size);
}

static int check(struct budget_key key, uint64_t size)
{
	unsigned int device;
	struct alias *alias;
	uint64_t limit;
	int ret = alias_get(key, &alias);

	if (ret)
		return ret;
	device = alias_device(alias);
	limit = load_relaxed(&board->file->devices[device].limit);
	if (!size || fits(device, limit, size))
		return 0;
	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		if (stake_held(board, device, seat))
			seat_is_alive(board, seat, seat_token(board, seat));
	return fits(device, limit, size) ? 0 : refuse(key, device, limit, size);
}

static void publish(struct alias *changed, struct holdings held)
{
	unsigned int device = alias_device(changed);
	struct holdings sum = { 0 };

	changed->held = held;
	for_each_alias(alias) {
		if (alias_device(alias) != device)
			continue;
		sum.all += alias->held.all;
		sum.evictable += alias->held.evictable;
	}
	__atomic_store_n(&ledger_stake(device)->held, sum.all, __ATOMIC_SEQ_CST);
	store_relaxed(&ledger_stake(device)->evictable, sum.evictable);
	ledger_show_activity(device);
	store_relaxed(&changed->emptied, !held.all);
}

/*
 * A member writes its charge before it adds up everybody's, so of two that charge at once at least
 * one sees the other. If both step back, they try again.
 */
static int hold(struct budget_key key, struct holdings held, uint64_t added)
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
		publish(alias, (struct holdings){ held.all - added, held.evictable });
		wakeup_post();
	}
}

static uint64_t shared_limit(struct budget_key key, struct holdings *held)
{
	int device = ledger_device(key);

	if (device < 0)
		return 0;
	*held = (struct holdings){ device_held(board, device) };
	for (unsigned int seat = 0; seat < board_seats(board); seat++)
		if (stake_held(board, device, seat))
			held->evictable +=
				load_relaxed(&board->file->stakes[device][seat].evictable);
	return load_relaxed(&board->file->devices[device].limit);
}

int ledger_start(void)
{
	static const struct budget_partner partner = { hold, check, shared_limit };

	wakeups_share(&board->file->wakeups);
	return budget_share(&partner);
}

/* Other threads use the board without a lock, so the new one takes the address of the old. */
static int move(void *data)
{
	struct board *fresh = data;

	for_each_alias(alias)
		if (board_device(fresh, alias_key(alias)) < 0)
			return -ENOSPC;
	if (mremap(fresh->file, sizeof(*fresh->file), sizeof(*fresh->file),
		   MREMAP_MAYMOVE | MREMAP_FIXED, board->file) == MAP_FAILED)
		return -errno;
	store_relaxed(&board->seat, fresh->seat);
	fresh->file = board->file;
	for_each_alias(alias) {
		int device = board_device(fresh, alias_key(alias));

		if (device >= 0)
			store_release(&alias->entry, alias->entry - alias_device(alias) + device);
	}
	wakeups_share(&board->file->wakeups);
	return 0;
}

int ledger_move(struct board *fresh)
{
	return budget_move_share(move, fresh);
}
