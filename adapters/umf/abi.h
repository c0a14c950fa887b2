/* SPDX-License-Identifier: MIT */
/*
 * Version 1.0 of UMF's provider table, which later releases accept too. A
 * selftest compares it with UMF's header.
 */
#ifndef ADAPTERS_UMF_ABI_H
#define ADAPTERS_UMF_ABI_H

#include <stddef.h>
#include <stdint.h>

#define PROVIDER_VERSION (1U << 16)

enum provider_result {
	PROVIDER_SUCCESS = 0,
	PROVIDER_OUT_OF_HOST_MEMORY = 1,
	PROVIDER_MEMORY_PROVIDER_SPECIFIC = 2,
	PROVIDER_INVALID_ARGUMENT = 3,
	PROVIDER_INVALID_ALIGNMENT = 4,
	PROVIDER_NOT_SUPPORTED = 5,
};

struct provider_ops {
	uint32_t version;
	enum provider_result (*initialize)(const void *params, void **provider);
	enum provider_result (*finalize)(void *provider);
	enum provider_result (*alloc)(void *provider, size_t size, size_t align, void **ptr);
	enum provider_result (*free)(void *provider, void *ptr, size_t size);
	enum provider_result (*get_last_native_error)(void *provider, const char **message,
						      int32_t *error);
	enum provider_result (*get_recommended_page_size)(void *provider, size_t size,
							  size_t *page_size);
	enum provider_result (*get_min_page_size)(void *provider, const void *ptr,
						  size_t *page_size);
	enum provider_result (*get_name)(void *provider, const char **name);
	void *ext_purge_lazy;
	void *ext_purge_force;
	enum provider_result (*ext_allocation_merge)(void *provider, void *low, void *high,
						     size_t size);
	enum provider_result (*ext_allocation_split)(void *provider, void *ptr, size_t size,
						     size_t first_size);
	enum provider_result (*ext_get_ipc_handle_size)(void *provider, size_t *size);
	enum provider_result (*ext_get_ipc_handle)(void *provider, const void *ptr, size_t size,
						   void *handle);
	enum provider_result (*ext_put_ipc_handle)(void *provider, void *handle);
	enum provider_result (*ext_open_ipc_handle)(void *provider, void *handle, void **ptr);
	enum provider_result (*ext_close_ipc_handle)(void *provider, void *ptr, size_t size);
	void *ext_ctl;
};

#endif
