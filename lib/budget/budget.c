// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/assert.h"
#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/sized.h"
#include "lib/budget/partner.h"
#include "lib/budget/wakeup.h"

/* The largest holders, which a refusal names. */
#define HOLDERS_NAMED 5

/* What one payer holds of a budget for one use. It goes when that is nothing. */
struct account {
	struct list link;	/* In budget->accounts. */
	struct list payer_link; /* In payer->accounts. */
	const struct payer *payer;
	struct budget *budget;
	enum budget_use use;
	uint64_t held;
	uint64_t inherited; /* The part of @held that came with a fork(). */
};

/* Never freed: there are at most two for each node. */
struct budget {
	struct list link;
	struct budget_key key;
	struct berth_usage_info usage;
	uint64_t inherited; /* It counts neither for the group nor as evictable. */
	struct list accounts;
};

static DEFINE_LIST(budgets);
static const struct budget_partner *partner;

/* The parent answers to its group for what it held, so the child must not count that again. */
static void in_child(void)
{
	struct account *account;
	struct budget *budget;

	partner = NULL;
	wakeups_share(NULL);
	list_for_each_entry(budget, &budgets, link) {
		budget->inherited = budget->usage.held_bytes;
		budget->usage.evictable_bytes = 0;
		list_for_each_entry(account, &budget->accounts, link)
			account->inherited = account->held;
	}
}

DEFINE_GLOBAL_LOCK(budget_lock, RANK_LEAF, .child = in_child);

bool budget_is_shared(void)
{
	return load_acquire(&partner);
}

static struct holdings own_holdings(const struct budget *budget, size_t added)
{
	return (struct holdings){ budget->usage.held_bytes - budget->inherited + added,
				  budget->usage.evictable_bytes };
}

static int tell_partner(const struct budget *budget, size_t added)
{
	return partner ? partner->hold(budget->key, own_holdings(budget, added), added) : 0;
}

static uint64_t evictable_part(const struct account *account)
{
	if (!account->payer->evictable || account->use != BUDGET_BACKING)
		return 0;
	return account->held - account->inherited;
}

int budget_share(const struct budget_partner *new)
{
	struct budget *budget;
	int ret = 0;

	pthread_mutex_lock(&budget_lock);
	list_for_each_entry(budget, &budgets, link)
		if (!ret && budget->usage.held_bytes > budget->inherited)
			ret = new->hold(budget->key, own_holdings(budget, 0), 0);
	if (!ret)
		store_release(&partner, new);
	pthread_mutex_unlock(&budget_lock);
	return ret;
}

int budget_move_share(int (*move)(void *data), void *data)
{
	struct budget *budget;
	int ret;

	pthread_mutex_lock(&budget_lock);
	ret = move(data);
	list_for_each_entry(budget, &budgets, link)
		if (budget->usage.held_bytes > budget->inherited)
			tell_partner(budget, 0);
	pthread_mutex_unlock(&budget_lock);
	return ret;
}

static struct budget *budget_find(struct budget_key key)
{
	struct budget *budget;

	list_for_each_entry(budget, &budgets, link)
		if (budget_key_equal(budget->key, key))
			return budget;
	return NULL;
}

static struct budget *budget_get(struct budget_key key)
{
	struct budget *budget = budget_find(key);

	if (budget)
		return budget;
	budget = calloc(1, sizeof(*budget));
	if (!budget)
		return NULL;
	budget->key = key;
	list_init(&budget->accounts);
	list_add(&budget->link, &budgets);
	return budget;
}

void payer_init(struct payer *payer, const char *name)
{
	payer->name = name;
	list_init(&payer->accounts);
}

void payer_set_evictable(struct payer *payer, bool evictable)
{
	struct account *account;

	pthread_mutex_lock(&budget_lock);
	list_for_each_entry(account, &payer->accounts, payer_link)
		account->budget->usage.evictable_bytes -= evictable_part(account);
	payer->evictable = evictable;
	list_for_each_entry(account, &payer->accounts, payer_link) {
		account->budget->usage.evictable_bytes += evictable_part(account);
		tell_partner(account->budget, 0);
	}
	pthread_mutex_unlock(&budget_lock);
}

static struct account *account_find(const struct payer *payer, struct budget_key key,
				    enum budget_use use)
{
	struct account *account;

	list_for_each_entry(account, &payer->accounts, payer_link)
		if (budget_key_equal(account->budget->key, key) && account->use == use)
			return account;
	return NULL;
}

static struct account *account_get(struct payer *payer, struct budget *budget, enum budget_use use)
{
	struct account *account = account_find(payer, budget->key, use);

	if (account)
		return account;
	account = malloc(sizeof(*account));
	if (!account)
		return NULL;
	*account = (struct account){ .payer = payer, .budget = budget, .use = use };
	list_add(&account->link, &budget->accounts);
	list_add(&account->payer_link, &payer->accounts);
	return account;
}

/* Moves the largest account that lies after @pos to just after it. NULL at the end. */
static struct account *next_largest(struct budget *budget, struct list *pos)
{
	struct account *largest = NULL;

	for (struct list *link = pos->next; link != &budget->accounts; link = link->next) {
		struct account *account = container_of(link, struct account, link);

		if (!largest || account->held > largest->held)
			largest = account;
	}
	if (largest) {
		list_del(&largest->link);
		list_add(&largest->link, pos);
	}
	return largest;
}

static void name_holders(struct budget *budget)
{
	struct list *pos = &budget->accounts;
	uint64_t others = budget->usage.held_bytes;
	const char *lead = ":";
	struct account *account;

	for (int i = 0; i < HOLDERS_NAMED && (account = next_largest(budget, pos)); i++) {
		error_set("%s%s %s by %s\"%.47s\"", berth_last_error(), lead,
			  size_text(account->held).s,
			  account->use == BUDGET_BACKUP ? "the backup of " : "",
			  account->payer->name);
		others -= account->held;
		pos = &account->link;
		lead = ",";
	}
	if (others)
		error_set("%s, %s by others", berth_last_error(), size_text(others).s);
}

void budget_name_holders(struct budget_key key)
{
	struct budget *budget;

	pthread_mutex_lock(&budget_lock);
	budget = budget_find(key);
	if (budget)
		name_holders(budget);
	pthread_mutex_unlock(&budget_lock);
}

static int refuse(struct budget *budget, size_t size)
{
	error_set("it needs %s more of %s's %s memory, where the limit is %s and %s is held",
		  size_text(size).s, node_text(budget->key.node).s,
		  budget->key.host ? "host" : "device", size_text(budget->usage.limit).s,
		  size_text(budget->usage.held_bytes).s);
	name_holders(budget);
	return fail(-ENOMEM, "%s; evict or free some, or raise the limit", berth_last_error());
}

static uint64_t room_in(const struct budget *budget, uint64_t returned)
{
	uint64_t held;

	if (!budget || !budget->usage.limit)
		return UINT64_MAX;
	held = budget->usage.held_bytes - min_size(returned, budget->usage.held_bytes);
	return budget->usage.limit - min_size(held, budget->usage.limit);
}

static int charge(struct payer *payer, struct budget_key key, enum budget_use use, size_t size)
{
	struct budget *budget = budget_get(key);
	struct account *account;
	int ret;

	if (!budget)
		return fail_no_metadata();
	if (size > room_in(budget, 0))
		return refuse(budget, size);
	ret = tell_partner(budget, size);
	if (ret)
		return ret;
	account = account_get(payer, budget, use);
	if (!account) {
		tell_partner(budget, 0);
		return fail_no_metadata();
	}
	account->held += size;
	budget->usage.held_bytes += size;
	budget->usage.backup_bytes += use == BUDGET_BACKUP ? size : 0;
	budget->usage.peak_held = max_size(budget->usage.peak_held, budget->usage.held_bytes);
	if (evictable_part(account)) {
		budget->usage.evictable_bytes += size;
		tell_partner(budget, 0);
	}
	return 0;
}

int budget_charge(struct payer *payer, struct budget_key key, enum budget_use use, size_t size)
{
	int ret;

	pthread_mutex_lock(&budget_lock);
	ret = charge(payer, key, use, size);
	pthread_mutex_unlock(&budget_lock);
	return ret;
}

void budget_uncharge(struct payer *payer, struct budget_key key, enum budget_use use, size_t size)
{
	struct account *account;
	uint64_t inherited;

	pthread_mutex_lock(&budget_lock);
	account = account_find(payer, key, use);
	debug_assert(account && account->held >= size);
	account->budget->usage.held_bytes -= size;
	account->budget->usage.backup_bytes -= use == BUDGET_BACKUP ? size : 0;
	account->budget->usage.evictable_bytes -= evictable_part(account);
	account->held -= size;
	inherited = min_size(account->inherited, size);
	account->inherited -= inherited;
	account->budget->inherited -= inherited;
	account->budget->usage.evictable_bytes += evictable_part(account);
	if (inherited < size)
		tell_partner(account->budget, 0);
	if (!account->held) {
		list_del(&account->link);
		list_del(&account->payer_link);
		free(account);
	}
	pthread_mutex_unlock(&budget_lock);
	wakeup_post();
}

int budget_check(struct budget_key key, size_t size)
{
	struct budget *budget;
	int ret;

	pthread_mutex_lock(&budget_lock);
	budget = budget_find(key);
	ret = budget && size > room_in(budget, 0) ? refuse(budget, size) : 0;
	if (!ret && partner)
		ret = partner->check(key, size);
	pthread_mutex_unlock(&budget_lock);
	return ret;
}

int budget_count_buffer(struct budget_key key, int64_t bytes)
{
	struct budget *budget;

	pthread_mutex_lock(&budget_lock);
	budget = budget_get(key);
	if (budget)
		budget->usage.buffer_bytes += bytes;
	pthread_mutex_unlock(&budget_lock);
	return budget ? 0 : fail_no_metadata();
}

uint64_t budget_held_by(const struct payer *payer, struct budget_key key)
{
	const struct account *account;
	uint64_t held;

	pthread_mutex_lock(&budget_lock);
	account = account_find(payer, key, BUDGET_BACKING);
	held = account ? account->held : 0;
	pthread_mutex_unlock(&budget_lock);
	return held;
}

uint64_t budget_own_room(struct budget_key key, uint64_t returned)
{
	uint64_t room;

	pthread_mutex_lock(&budget_lock);
	room = room_in(budget_find(key), returned);
	pthread_mutex_unlock(&budget_lock);
	return room;
}

/* The group's limit, or 0. Without a group, it leaves *@held as it is. */
static uint64_t shared_limit(struct budget_key key, struct holdings *held)
{
	const struct budget_partner *shared = load_acquire(&partner);

	return shared ? shared->limit(key, held) : 0;
}

uint64_t budget_shared_room(struct budget_key key, uint64_t returned)
{
	struct holdings held = { 0 };
	uint64_t limit = shared_limit(key, &held);

	if (!limit)
		return UINT64_MAX;
	return limit - min_size(held.all - min_size(returned, held.all), limit);
}

uint64_t budget_room(struct budget_key key, uint64_t returned)
{
	return min_size(budget_own_room(key, returned), budget_shared_room(key, returned));
}

static struct berth_usage_info usage_of(struct budget_key key)
{
	struct berth_usage_info usage = { 0 };
	const struct budget *budget;

	pthread_mutex_lock(&budget_lock);
	budget = budget_find(key);
	if (budget)
		usage = budget->usage;
	pthread_mutex_unlock(&budget_lock);
	return usage;
}

uint64_t budget_held_by_all(struct budget_key key)
{
	struct holdings held = { usage_of(key).held_bytes };

	shared_limit(key, &held);
	return held.all;
}

int budget_parse_key(int node, enum berth_memory memory, struct budget_key *key)
{
	const struct backend *backend;

	if ((unsigned int)memory > BERTH_MEMORY_SHARED)
		return fail(-EINVAL, "%d is not a memory type; use a BERTH_MEMORY_* value",
			    (int)memory);
	*key = budget_key_for(node, memory);
	return node_open(node, &backend);
}

DEFINE_CALL(berth_node_set_limit, int, node, enum berth_memory, memory, size_t, limit)
{
	struct budget_key key;
	struct budget *budget;
	int ret = budget_parse_key(node, memory, &key);

	if (ret)
		return ret;
	pthread_mutex_lock(&budget_lock);
	budget = budget_get(key);
	if (budget)
		budget->usage.limit = limit;
	pthread_mutex_unlock(&budget_lock);
	wakeup_post();
	return budget ? 0 : fail_no_metadata();
}

DEFINE_CALL(berth_node_usage, int, node, enum berth_memory, memory, struct berth_usage_info *, info)
{
	struct berth_usage_info usage;
	struct holdings held;
	struct budget_key key;
	int ret = budget_parse_key(node, memory, &key);

	if (ret)
		return ret;
	usage = usage_of(key);
	held.evictable = usage.evictable_bytes;
	usage.group_limit = shared_limit(key, &held);
	usage.evictable_bytes = held.evictable;
	return sized_out(info, &usage);
}
