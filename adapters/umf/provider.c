// SPDX-License-Identifier: MIT
/* A memory provider for oneAPI's Unified Memory Framework. UMF checks for NULL results itself. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "adapters/umf/abi.h"
#include "adapters/umf/provider.h"

struct provider {
	struct berth_pool *pool;
	struct splits splits;
};

/* The errno that goes with this thread's berth_last_error(). */
static __thread int last_errno;

static enum provider_result result(int ret)
{
	if (!ret)
		return PROVIDER_SUCCESS;
	last_errno = -ret;
	if (ret == -EINVAL)
		return PROVIDER_INVALID_ARGUMENT;
	if (ret == -EOPNOTSUPP)
		return PROVIDER_NOT_SUPPORTED;
	/* Out of memory too: UMF promises the caller a native message only with this code. */
	return PROVIDER_MEMORY_PROVIDER_SPECIFIC;
}

static int pool_of(const struct provider *provider, struct berth_pool **pool)
{
	*pool = pool_if_alive(provider->pool);
	if (!*pool)
		return fail(-ENOENT,
			    "the provider's pool is destroyed; destroy the provider first");
	return 0;
}

static int block_of(const struct provider *provider, const void *ptr, struct berth_ptr_info *block)
{
	struct berth_pool *pool;
	int ret = pool_of(provider, &pool);

	if (ret)
		return ret;
	block->sz = sizeof(*block);
	if (berth_query(ptr, block) || block->pool != pool)
		return fail(-EINVAL, "%p is not in a live block of this provider; pass one that is",
			    ptr);
	return 0;
}

static enum provider_result provider_initialize(const void *params, void **handle)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct berth_pool *pool = (struct berth_pool *)params;
	struct provider *provider;
	int ret;

	ret = pool ? berth_pool_info(pool, &info) : berth_current_get(BERTH_CURRENT_HOST, &pool);
	if (ret)
		return result(ret);
	provider = malloc(sizeof(*provider));
	if (!provider)
		return PROVIDER_OUT_OF_HOST_MEMORY;
	provider->pool = pool;
	splits_init(&provider->splits);
	*handle = provider;
	return PROVIDER_SUCCESS;
}

static enum provider_result provider_finalize(void *handle)
{
	struct provider *provider = handle;

	splits_destroy(&provider->splits);
	free(provider);
	return PROVIDER_SUCCESS;
}

static enum provider_result provider_alloc(void *provider, size_t size, size_t align, void **ptr)
{
	struct berth_pool *pool;
	int ret;

	*ptr = NULL;
	if (align && !is_power_of_2(align)) {
		result(fail(-EINVAL, "alignment %zu is not a power of two; round it up", align));
		return PROVIDER_INVALID_ALIGNMENT;
	}
	ret = pool_of(provider, &pool);
	/* UMF's pools take for granted that a provider's blocks begin on a page. */
	if (!ret && size)
		ret = berth_alloc(pool, size, max_size(align, getpagesize()), ptr);
	return result(ret);
}

static enum provider_result provider_free(void *handle, void *ptr, size_t size __maybe_unused)
{
	struct provider *provider = handle;
	struct berth_ptr_info block;
	int ret;

	if (!ptr)
		return PROVIDER_SUCCESS;
	ret = block_of(provider, ptr, &block);
	return result(ret ? ret : piece_free(&provider->splits, &block, ptr));
}

static enum provider_result provider_error(void *provider __maybe_unused, const char **message,
					   int32_t *error)
{
	if (!message || !error)
		return PROVIDER_INVALID_ARGUMENT;
	*message = berth_last_error();
	*error = last_errno;
	return PROVIDER_SUCCESS;
}

/* Berth packs blocks into chunks itself, so a larger step would only waste memory. */
static enum provider_result provider_best_page(void *provider __maybe_unused,
					       size_t size __maybe_unused, size_t *page_size)
{
	*page_size = getpagesize();
	return PROVIDER_SUCCESS;
}

static enum provider_result provider_min_page(void *provider, const void *ptr __maybe_unused,
					      size_t *page_size)
{
	return provider_best_page(provider, 0, page_size);
}

static enum provider_result provider_name(void *provider __maybe_unused, const char **name)
{
	*name = "berth";
	return PROVIDER_SUCCESS;
}

static enum provider_result provider_merge(void *handle, void *low, void *high, size_t size)
{
	struct provider *provider = handle;
	struct berth_ptr_info block;
	int ret = block_of(provider, low, &block);

	return result(ret ? ret : piece_merge(&provider->splits, &block, low, high, size));
}

static enum provider_result provider_split(void *handle, void *ptr, size_t size, size_t first_size)
{
	struct provider *provider = handle;
	struct berth_ptr_info block;
	int ret = block_of(provider, ptr, &block);

	return result(ret ? ret : piece_split(&provider->splits, &block, ptr, size, first_size));
}

static enum provider_result provider_handle_size(void *provider __maybe_unused, size_t *size)
{
	*size = sizeof(struct ipc_handle);
	return PROVIDER_SUCCESS;
}

/* In these three, @bytes may have any alignment. */
static enum provider_result provider_get_handle(void *provider, const void *ptr, size_t size,
						void *bytes)
{
	struct berth_ptr_info block;
	struct ipc_handle handle;
	struct call call;
	int ret;

	call_enter(&call);
	ret = block_of(provider, ptr, &block);
	if (!ret)
		ret = ipc_export(&block, ptr, size, &handle);
	if (!ret)
		memcpy(bytes, &handle, sizeof(handle));
	return result(call_leave(&call, ret));
}

static enum provider_result provider_put_handle(void *provider __maybe_unused, void *bytes)
{
	struct ipc_handle handle;
	struct call call;

	call_enter(&call);
	memcpy(&handle, bytes, sizeof(handle));
	return result(call_leave(&call, ipc_unexport(&handle)));
}

static enum provider_result provider_open_handle(void *provider, void *bytes, void **ptr)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct ipc_handle handle;
	struct berth_pool *pool;
	struct call call;
	int ret;

	call_enter(&call);
	memcpy(&handle, bytes, sizeof(handle));
	ret = pool_of(provider, &pool);
	if (!ret)
		ret = berth_pool_info(pool, &info);
	return result(call_leave(&call, ret ? ret : ipc_import(&handle, info.node, ptr)));
}

static enum provider_result provider_close_handle(void *provider __maybe_unused, void *ptr,
						  size_t size __maybe_unused)
{
	return result(berth_unimport(ptr));
}

static const struct provider_ops ops = {
	.version = PROVIDER_VERSION,
	.initialize = provider_initialize,
	.finalize = provider_finalize,
	.alloc = provider_alloc,
	.free = provider_free,
	.get_last_native_error = provider_error,
	.get_recommended_page_size = provider_best_page,
	.get_min_page_size = provider_min_page,
	.get_name = provider_name,
	.ext_allocation_merge = provider_merge,
	.ext_allocation_split = provider_split,
	.ext_get_ipc_handle_size = provider_handle_size,
	.ext_get_ipc_handle = provider_get_handle,
	.ext_put_ipc_handle = provider_put_handle,
	.ext_open_ipc_handle = provider_open_handle,
	.ext_close_ipc_handle = provider_close_handle,
};

const struct umf_memory_provider_ops_t *berth_umf_provider(void)
{
	return (const void *)&ops;
}
