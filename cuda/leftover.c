// SPDX-License-Identifier: MIT
/* Giving back what a failed operation had obtained. If the driver refuses, it is retried later. */
#include <stdlib.h>

#include "cuda/memory.h"
#include "lib/base/fork.h"
#include "lib/driver/retry.h"

struct leftover {
	struct retry retry;
	struct gpu_device *gpu;
	enum leftover_kind kind;
	unsigned long long what;
	size_t size;
};

/*
 * Held while leftovers are retried, so that no thread goes on while another still has one in hand.
 * Its address is the owner of the entries on the retry list.
 */
DEFINE_GLOBAL_LOCK(leftovers_lock, RANK_BACKEND);

static CUresult unmap_viewed(const struct calls *calls, const struct leftover *leftover)
{
	CUresult result = calls->MemUnmap(leftover->what, leftover->size);
	struct saved_error cause;

	if (result)
		return result;
	/* If this fails, the view goes when the addresses are next mapped or freed. */
	error_save(&cause);
	view_close((void *)(uintptr_t)leftover->what, leftover->size);
	error_restore(&cause);
	return CUDA_SUCCESS;
}

static CUresult undo(const struct calls *calls, const struct leftover *leftover)
{
	switch (leftover->kind) {
	case LEFTOVER_HANDLE:
		return calls->MemRelease(leftover->what);
	case LEFTOVER_MAPPING:
		return calls->MemUnmap(leftover->what, leftover->size);
	case LEFTOVER_VIEWED_MAPPING:
		return unmap_viewed(calls, leftover);
	case LEFTOVER_RESERVATION:
		return calls->MemAddressFree(leftover->what, leftover->size);
	case LEFTOVER_MANAGED:
		return calls->MemFree(leftover->what);
	default:
		return calls->MemHostUnregister((void *)(uintptr_t)leftover->what);
	}
}

static int undo_again(struct retry *retry)
{
	struct leftover *leftover = container_of(retry, struct leftover, retry);
	struct scope scope;
	int ret = scope_enter(&scope, leftover->gpu);

	if (ret)
		return ret;
	ret = undo(scope.calls, leftover) ? -EAGAIN : 0;
	scope_leave(&scope);
	if (!ret)
		free(leftover);
	return ret;
}

void leftover_undo(const struct scope *scope, enum leftover_kind kind, unsigned long long what,
		   size_t size)
{
	struct leftover now = { .gpu = scope->gpu, .kind = kind, .what = what, .size = size };
	struct leftover *later = undo(scope->calls, &now) ? malloc(sizeof(*later)) : NULL;

	if (!later)
		return;
	*later = now;
	retry_later(&later->retry, &leftovers_lock, undo_again);
}

void leftovers_retry(void)
{
	pthread_mutex_lock(&leftovers_lock);
	retry_run_quietly(&leftovers_lock);
	pthread_mutex_unlock(&leftovers_lock);
}
