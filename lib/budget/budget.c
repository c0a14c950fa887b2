// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>

#include "lib/budget/budget.h"
#include "lib/base/fork.h"
#include "lib/pool/hooks.h"
#include "lib/driver/node.h"
#include "lib/base/sized.h"

/* The largest holders, which a refusal names. */
#define HOLDERS_NAMED 5

/* What one pool holds of a budget, as backing or as backups. It goes when that is nothing. */
struct account {
	struct list link;
	const struct berth_pool *pool;
	bool backup;
	uint64_t held;
	char name[48]; /* a copy, since a driver's refusal can make it outlive the pool */
};

/* Never freed: there are at most two for each node. */
struct budget {
	struct list link;
	struct budget_key key;
	struct berth_usage_info usage;
	struct list accounts; /* the latest to be used comes first */
};

DEFINE_GLOBAL_LOCK(budget_lock, RANK_LEAF);
static DEFINE_LIST(budgets);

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

static struct account *account_find(struct budget *budget, const struct berth_pool *pool,
				    bool backup)
{
	struct account *account;

	if (!budget)
		return NULL;
	list_for_each_entry(account, &budget->accounts, link)
		if (account->pool == pool && account->backup == backup)
			return account;
	return NULL;
}

static struct account *account_get(struct budget *budget, const struct berth_pool *pool,
				   bool backup)
{
	struct account *account = account_find(budget, pool, backup);

	if (account) {
		list_del(&account->link);
	} else {
		account = malloc(sizeof(*account));
		if (!account)
			return NULL;
		*account = (struct account){ .pool = pool, .backup = backup };
		snprintf(account->name, sizeof(account->name), "%.47s", pool->name);
	}
	list_add(&account->link, &budget->accounts);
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

static int refuse(struct budget *budget, size_t size)
{
	struct list *pos = &budget->accounts;
	uint64_t others = budget->usage.held_bytes;
	const char *lead = ":";
	struct account *account;

	error_set("it needs %s more of %s's %s memory, where the limit is %s and %s is held",
		  size_text(size).s, node_text(budget->key.node).s,
		  budget->key.host ? "host" : "device", size_text(budget->usage.limit).s,
		  size_text(budget->usage.held_bytes).s);
	for (int i = 0; i < HOLDERS_NAMED && (account = next_largest(budget, pos)); i++) {
		error_set("%s%s %s by %s\"%s\"", berth_last_error(), lead,
			  size_text(account->held).s, account->backup ? "the backup of " : "",
			  account->name);
		others -= account->held;
		pos = &account->link;
		lead = ",";
	}
	if (others)
		error_set("%s, %s by others", berth_last_error(), size_text(others).s);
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

static int charge_locked(struct berth_pool *pool, struct budget_key key, bool backup, size_t size)
{
	struct budget *budget = budget_get(key);
	struct account *account;

	if (!budget)
		return fail_no_metadata();
	if (size > room_in(budget, 0))
		return refuse(budget, size);
	account = account_get(budget, pool, backup);
	if (!account)
		return fail_no_metadata();
	account->held += size;
	budget->usage.held_bytes += size;
	budget->usage.backup_bytes += backup ? size : 0;
	budget->usage.peak_held = max_size(budget->usage.peak_held, budget->usage.held_bytes);
	return 0;
}

static int charge(struct berth_pool *pool, struct budget_key key, bool backup, size_t size)
{
	int ret;

	pthread_mutex_lock(&budget_lock);
	ret = charge_locked(pool, key, backup, size);
	pthread_mutex_unlock(&budget_lock);
	return ret;
}

static void uncharge(struct berth_pool *pool, struct budget_key key, bool backup, size_t size)
{
	struct account *account;
	struct budget *budget;

	pthread_mutex_lock(&budget_lock);
	budget = budget_find(key);
	account = account_find(budget, pool, backup);
	if (account) {
		budget->usage.held_bytes -= size;
		budget->usage.backup_bytes -= backup ? size : 0;
		account->held -= size;
		if (!account->held) {
			list_del(&account->link);
			free(account);
		}
	}
	pthread_mutex_unlock(&budget_lock);
}

int budget_charge(struct berth_pool *pool, const struct home *home, size_t size)
{
	return charge(pool, budget_key_of(home), false, size);
}

void budget_uncharge(struct berth_pool *pool, const struct home *home, size_t size)
{
	uncharge(pool, budget_key_of(home), false, size);
}

int budget_check(struct budget_key key, size_t size)
{
	struct budget *budget;
	int ret;

	pthread_mutex_lock(&budget_lock);
	budget = budget_find(key);
	ret = budget && size > room_in(budget, 0) ? refuse(budget, size) : 0;
	pthread_mutex_unlock(&budget_lock);
	return ret;
}

int budget_charge_backup(struct berth_pool *pool, int node, size_t size)
{
	return charge(pool, (struct budget_key){ node, true }, true, size);
}

void budget_uncharge_backup(struct berth_pool *pool, int node, size_t size)
{
	uncharge(pool, (struct budget_key){ node, true }, true, size);
}

uint64_t budget_held_by(const struct berth_pool *pool, struct budget_key key)
{
	const struct account *account;
	uint64_t held;

	pthread_mutex_lock(&budget_lock);
	account = account_find(budget_find(key), pool, false);
	held = account ? account->held : 0;
	pthread_mutex_unlock(&budget_lock);
	return held;
}

uint64_t budget_room(struct budget_key key, uint64_t returned)
{
	uint64_t room;

	pthread_mutex_lock(&budget_lock);
	room = room_in(budget_find(key), returned);
	pthread_mutex_unlock(&budget_lock);
	return room;
}

static int parse_key(int node, enum berth_memory memory, struct budget_key *key)
{
	const struct backend *backend;

	if ((unsigned int)memory > BERTH_MEMORY_SHARED)
		return fail(-EINVAL, "%d is not a memory type; use a BERTH_MEMORY_* value",
			    (int)memory);
	*key = budget_key_for(node, memory);
	return node_open(node, &backend);
}

int berth_node_set_limit(int node, enum berth_memory memory, size_t limit)
{
	struct budget_key key;
	struct budget *budget;
	int ret = parse_key(node, memory, &key);

	if (ret)
		return ret;
	pthread_mutex_lock(&budget_lock);
	budget = budget_get(key);
	if (budget)
		budget->usage.limit = limit;
	pthread_mutex_unlock(&budget_lock);
	return budget ? 0 : fail_no_metadata();
}

int berth_node_usage(int node, enum berth_memory memory, struct berth_usage_info *info)
{
	struct berth_usage_info usage = { 0 };
	const struct budget *budget;
	struct budget_key key;
	int ret = parse_key(node, memory, &key);

	if (ret)
		return ret;
	pthread_mutex_lock(&budget_lock);
	budget = budget_find(key);
	if (budget)
		usage = budget->usage;
	pthread_mutex_unlock(&budget_lock);
	return sized_out(info, &usage);
}
