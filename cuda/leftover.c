// SPDX-License-Identifier: MIT
/* Undoing half of an operation that failed. No caller knows of it, so none could try again. */
#include <stdlib.h>

#include "cuda/memory.h"
#include "lib/base/fork.h"

struct leftover {
	struct list link;
	struct gpu *gpu;
	enum leftover_kind kind;
	unsigned long long what;
	size_t size;
};

/* Held across the driver calls, so that a thread that retries finds the work done. */
DEFINE_GLOBAL_LOCK(leftovers_lock, RANK_BACKEND);
static DEFINE_LIST(leftovers);

static CUresult undo(const struct calls *calls, const struct leftover *leftover)
{
	switch (leftover->kind) {
	case LEFTOVER_HANDLE:
		return calls->MemRelease(leftover->what);
	case LEFTOVER_MAPPING:
		return calls->MemUnmap(leftover->what, leftover->size);
	case LEFTOVER_RESERVATION:
		return calls->MemAddressFree(leftover->what, leftover->size);
	case LEFTOVER_MANAGED:
		return calls->MemFree(leftover->what);
	default:
		return calls->MemHostUnregister((void *)(uintptr_t)leftover->what);
	}
}

void leftover_undo(const struct scope *scope, enum leftover_kind kind, unsigned long long what,
		   size_t size)
{
	struct leftover now = { .gpu = scope->gpu, .kind = kind, .what = what, .size = size };
	struct leftover *later = undo(scope->calls, &now) ? malloc(sizeof(*later)) : NULL;

	if (!later)
		return;
	*later = now;
	pthread_mutex_lock(&leftovers_lock);
	list_add_tail(&later->link, &leftovers);
	pthread_mutex_unlock(&leftovers_lock);
}

void leftovers_retry(void)
{
	struct leftover *leftover, *next;
	struct saved_error cause;
	struct scope scope;

	error_save(&cause);
	pthread_mutex_lock(&leftovers_lock);
	list_for_each_entry_safe(leftover, next, &leftovers, link) {
		if (scope_enter(&scope, leftover->gpu))
			continue;
		if (!undo(scope.calls, leftover)) {
			list_del(&leftover->link);
			free(leftover);
		}
		scope_leave(&scope);
	}
	pthread_mutex_unlock(&leftovers_lock);
	error_restore(&cause);
}
