// SPDX-License-Identifier: MIT
#include "lib/base/error.h"
#include "lib/base/fork.h"
#include "lib/driver/retry.h"

DEFINE_GLOBAL_LOCK(retry_lock, RANK_LEAF);
static DEFINE_LIST(waiting);

void retry_later(struct retry *retry, const void *owner, int (*attempt)(struct retry *retry))
{
	retry->owner = owner;
	retry->attempt = attempt;
	pthread_mutex_lock(&retry_lock);
	list_add_tail(&retry->link, &waiting);
	pthread_mutex_unlock(&retry_lock);
}

void retry_now_or_later(struct retry *retry, const void *owner, int (*attempt)(struct retry *retry))
{
	struct saved_error cause;

	error_save(&cause);
	if (attempt(retry))
		retry_later(retry, owner, attempt);
	error_restore(&cause);
}

static void take_entries(const void *owner, struct list *taken)
{
	struct retry *retry, *next;

	pthread_mutex_lock(&retry_lock);
	list_for_each_entry_safe(retry, next, &waiting, link) {
		if (retry->owner != owner)
			continue;
		list_del(&retry->link);
		list_add_tail(&retry->link, taken);
	}
	pthread_mutex_unlock(&retry_lock);
}

/* The list's lock is not held here, since an attempt calls a driver and may queue more work. */
static int attempt_each(struct list *taken)
{
	int error = 0;

	while (!list_empty(taken)) {
		struct retry *retry = list_first_entry(taken, struct retry, link);
		int ret;

		list_del(&retry->link);
		ret = retry->attempt(retry);
		if (ret) {
			retry_later(retry, retry->owner, retry->attempt);
			error = ret;
		}
	}
	return error;
}

int retry_run(const void *owner)
{
	DEFINE_LIST(taken);

	take_entries(owner, &taken);
	return attempt_each(&taken);
}

void retry_run_quietly(const void *owner)
{
	struct saved_error cause;
	DEFINE_LIST(taken);

	take_entries(owner, &taken);
	if (list_empty(&taken))
		return;
	error_save(&cause);
	attempt_each(&taken);
	error_restore(&cause);
}
