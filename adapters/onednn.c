// SPDX-License-Identifier: MIT
/* oneDNN's graph allocator for the host, and for SYCL devices that share the host's memory. */
#include "adapters/common.h"
#include "lib/base/fork.h"
#include "lib/base/sized.h"

DEFINE_GLOBAL_LOCK(sycl_lock, RANK_LEAF);
static struct berth_sycl_ops sycl;

void *berth_onednn_alloc(size_t size, size_t align)
{
	struct berth_pool *pool;
	void *ptr;

	if (berth_current_get(BERTH_CURRENT_HOST, &pool) ||
	    berth_alloc(pool, max_size(size, 1), align, &ptr))
		return NULL;
	return ptr;
}

void berth_onednn_free(void *ptr)
{
	berth_free(ptr);
}

int berth_onednn_clear_cache(void)
{
	struct berth_pool *pool;
	int ret = berth_current_get(BERTH_CURRENT_HOST, &pool);

	return ret ? ret : berth_pool_trim(pool);
}

DEFINE_CALL(berth_onednn_sycl_init, const struct berth_sycl_ops *, ops)
{
	struct berth_sycl_ops ours;
	int ret = sized_in(&ours, ops);

	if (ret)
		return ret;
	if (!ours.reaches_host || !ours.fence)
		return fail(-EINVAL, "struct berth_sycl_ops lacks reaches_host or fence; set both");
	pthread_mutex_lock(&sycl_lock);
	sycl = ours;
	pthread_mutex_unlock(&sycl_lock);
	return 0;
}

static int sycl_ops(struct berth_sycl_ops *ops)
{
	pthread_mutex_lock(&sycl_lock);
	*ops = sycl;
	pthread_mutex_unlock(&sycl_lock);
	if (!ops->fence)
		return fail(
			-EOPNOTSUPP,
			"Berth cannot look into SYCL's objects; call berth_onednn_sycl_init() first");
	return 0;
}

static int check_sycl_device(const void *device, const void *context)
{
	struct berth_sycl_ops ops;
	int ret = sycl_ops(&ops);

	if (ret || (device && ops.reaches_host(device, context)))
		return ret;
	return fail(
		-EOPNOTSUPP,
		"this SYCL device cannot use ordinary host pointers (usm_system_allocations); use oneDNN's own allocator for it");
}

void *berth_onednn_sycl_alloc(size_t size, size_t align, const void *device, const void *context)
{
	struct call call;

	call_enter(&call);
	if (check_sycl_device(device, context))
		return call_leave_with(&call, NULL);
	return call_leave_with(&call, berth_onednn_alloc(size, align));
}

static int free_after_sycl_event(void *ptr, void *event)
{
	struct berth_fence fence = { .sz = sizeof(fence) };
	struct berth_sycl_ops ops;
	int ret = sycl_ops(&ops);

	if (ret)
		return ret;
	ret = ops.fence(event, &fence);
	if (ret)
		return fail(-EIO, "no fence for the SYCL event: %s; %p stays allocated",
			    errno_text(ret).s, ptr);
	return free_after_or_wait(ptr, &fence);
}

void berth_onednn_sycl_free(void *ptr, const void *device __maybe_unused,
			    const void *context __maybe_unused, void *event)
{
	struct call call;

	call_enter(&call);
	call_leave(&call, ptr && event ? free_after_sycl_event(ptr, event) : berth_free(ptr));
}
