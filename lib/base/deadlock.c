// SPDX-License-Identifier: MIT
#include "lib/base/deadlock.h"
#include "lib/base/fork.h"

DEFINE_GLOBAL_LOCK(graph_lock, RANK_LEAF);

static __thread struct waiter own_waiter;
static __thread struct waiter *given_waiter;

struct waiter *waiter_self(void)
{
	return given_waiter ?: &own_waiter;
}

void waiter_become(struct waiter *waiter)
{
	given_waiter = waiter;
}

void holding_init(struct holding *holding)
{
	*holding = (struct holding){ 0 };
	list_init(&holding->waiters);
}

/* A thread that takes something is not waiting, so this closes no cycle and needs no lock. */
void holding_take(struct holding *holding, struct waiter *holder)
{
	store_release(&holding->holder, holder);
}

static void unlink_waiter(struct waiter *waiter)
{
	if (!waiter->awaited)
		return;
	list_del(&waiter->link);
	waiter->awaited->nr_waiters--;
	waiter->awaited = NULL;
}

void holding_drop(struct holding *holding)
{
	/* A search reaches a holding only through one of its waiters. */
	if (!holding->nr_waiters) {
		store_release(&holding->holder, NULL);
		return;
	}
	pthread_mutex_lock(&graph_lock);
	store_release(&holding->holder, NULL);
	while (holding->nr_waiters)
		unlink_waiter(list_first_entry(&holding->waiters, struct waiter, link));
	pthread_mutex_unlock(&graph_lock);
}

bool wait_begin(struct waiter *waiter, struct holding *holding)
{
	const struct waiter *holder;

	pthread_mutex_lock(&graph_lock);
	unlink_waiter(waiter);
	/* The graph has no cycle, because no wait that would close one is recorded. */
	holder = load_acquire(&holding->holder);
	while (holder && holder != waiter)
		holder = holder->awaited ? load_acquire(&holder->awaited->holder) : NULL;
	if (!holder) {
		waiter->awaited = holding;
		list_add(&waiter->link, &holding->waiters);
		holding->nr_waiters++;
	}
	pthread_mutex_unlock(&graph_lock);
	return !holder;
}

void wait_end(struct waiter *waiter)
{
	pthread_mutex_lock(&graph_lock);
	unlink_waiter(waiter);
	pthread_mutex_unlock(&graph_lock);
}
