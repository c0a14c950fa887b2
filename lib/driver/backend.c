// SPDX-License-Identifier: MIT
/* The back ends of this build, and the operations that have a default. */
#include "lib/base/addresses.h"
#include "lib/driver/backend.h"

DECLARE_REGISTRY(backends, struct backend_entry);

const struct backend *backend_of_kind(int kind)
{
	for_each_registered(entry, backends)
		if ((int)(*entry)->kind == kind)
			return (*entry)->backend;
	return NULL;
}

int backend_reserve(const struct backend *backend, const struct memory_spec *spec, size_t size,
		    size_t align, void *hint, void **addr)
{
	if (backend->reserve)
		return backend->reserve(spec, size, align, hint, addr);
	return addresses_reserve(size, align, hint, addr);
}

int backend_unreserve(const struct backend *backend, const struct memory_spec *spec, void *addr,
		      size_t size)
{
	if (backend->unreserve)
		return backend->unreserve(spec, addr, size);
	return addresses_free(addr, size);
}

void backends_trim(void)
{
	for_each_registered(entry, backends)
		if ((*entry)->backend->trim)
			(*entry)->backend->trim();
}
