// SPDX-License-Identifier: MIT
/* The back ends of this build, and the operations that have a default. */
#include "lib/base/addresses.h"
#include "lib/driver/backend.h"

/* Written only by constructors, so it needs no lock. */
static const struct backend *backends[NR_NODE_KINDS];

void backend_register(enum berth_node_kind kind, const struct backend *backend)
{
	backends[kind] = backend;
}

const struct backend *backend_of_kind(int kind)
{
	return kind_is_valid(kind) ? backends[kind] : NULL;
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
	for (int kind = 0; kind < NR_NODE_KINDS; kind++)
		if (backends[kind] && backends[kind]->trim)
			backends[kind]->trim();
}
