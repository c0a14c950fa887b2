// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/fork.h"
#include "lib/base/thread.h"
#include "lib/budget/partner.h"

#define NEWS_SLEEPERS 1U
#define NEWS_STEP 2U

static DEFINE_LIST(places);
static struct news own_news;
static __thread uint32_t announced; /* What this thread has added to the word of the news. */

static void in_child(void)
{
	list_init(&places);
}

DEFINE_GLOBAL_LOCK(queue_lock, RANK_LEAF, .child = in_child);

uint64_t queue_stamp(void)
{
	static uint64_t latest;
	uint64_t now = clock_ns(), seen = load_relaxed(&latest), stamp;

	do
		stamp = max_size(now, seen + 1);
	while (!__atomic_compare_exchange_n(&latest, &seen, stamp, true, __ATOMIC_RELAXED,
					    __ATOMIC_RELAXED));
	return stamp;
}

static uint64_t least_nonzero(uint64_t a, uint64_t b)
{
	return a && b ? min_size(a, b) : a | b;
}

void queue_summary_add(struct queue_summary *sum, const struct queue_summary *part)
{
	sum->first = least_nonzero(sum->first, part->first);
	sum->pinners += part->pinners;
	sum->pinned += part->pinned;
	sum->least_needed = least_nonzero(sum->least_needed, part->least_needed);
	sum->last_pinner = max_size(sum->last_pinner, part->last_pinner);
}

static struct queue_summary look_locked(struct budget_key key)
{
	const struct budget_partner *partner = budget_partner();
	struct queue_summary sum = { 0 };
	const struct queue_place *place;

	list_for_each_entry(place, &places, link) {
		struct queue_summary one = { .first = place->ticket };

		if (!budget_key_equal(place->key, key) || load_relaxed(&place->aside))
			continue;
		if (place->pinned) {
			one.pinners = 1;
			one.pinned = place->pinned;
			one.least_needed = place->needed;
			one.last_pinner = place->ticket;
		}
		queue_summary_add(&sum, &one);
	}
	if (partner)
		partner->exchange(key, &sum);
	return sum;
}

struct queue_summary queue_look(struct budget_key key)
{
	struct queue_summary sum;

	pthread_mutex_lock(&queue_lock);
	sum = look_locked(key);
	pthread_mutex_unlock(&queue_lock);
	return sum;
}

void queue_enter(struct queue_place *place)
{
	pthread_mutex_lock(&queue_lock);
	list_add_tail(&place->link, &places);
	look_locked(place->key);
	pthread_mutex_unlock(&queue_lock);
}

void queue_leave(struct queue_place *place)
{
	pthread_mutex_lock(&queue_lock);
	list_del(&place->link);
	look_locked(place->key);
	pthread_mutex_unlock(&queue_lock);
	news_announce();
}

static struct news *current_news(void)
{
	const struct budget_partner *partner = budget_partner();

	return partner ? partner->news : &own_news;
}

/* A futex, unlike a condition variable, survives a process that is killed while it waits. */
void news_post(struct news *news)
{
	if (news == current_news())
		announced += NEWS_STEP;
	if (!(__atomic_fetch_add(&news->word, NEWS_STEP, __ATOMIC_SEQ_CST) & NEWS_SLEEPERS))
		return;
	__atomic_and_fetch(&news->word, ~NEWS_SLEEPERS, __ATOMIC_SEQ_CST);
	syscall(SYS_futex, &news->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void news_announce(void)
{
	news_post(current_news());
}

uint32_t news_mark(void)
{
	return (load_acquire(&current_news()->word) & ~NEWS_SLEEPERS) - announced;
}

void news_wait(uint32_t mark, uint64_t ns)
{
	struct timespec timeout = { ns / (1000 * NS_PER_MS), ns % (1000 * NS_PER_MS) };
	struct news *news = current_news();
	uint32_t unchanged = (mark + announced) | NEWS_SLEEPERS;

	if (__atomic_or_fetch(&news->word, NEWS_SLEEPERS, __ATOMIC_SEQ_CST) == unchanged)
		syscall(SYS_futex, &news->word, FUTEX_WAIT, unchanged, &timeout, NULL, 0);
}
