// SPDX-License-Identifier: MIT
#include "lib/driver/node.h"
#include "lib/driver/registration.h"

int registration_create(int node, const struct memory_spec *like, void *addr, size_t size,
			size_t least, unsigned int flags, struct registration **result)
{
	const struct backend *backend = backend_of_node(node);
	struct memory_spec spec = like ? *like : (struct memory_spec){ 0 };
	struct registration *registration;
	int ret;

	if (!backend->register_host)
		return fail(-EOPNOTSUPP, "%s cannot map the host's own pages; use berth_copy()",
			    node_text(node).s);
	if (BERTH_NODE_KIND(spec.node) != BERTH_NODE_KIND(node))
		spec.node = node;
	spec.memory = BERTH_MEMORY_HOST;
	while ((ret = backend->register_host(&spec, addr, size, flags, &registration)) == -E2BIG) {
		size = (size_t)1 << ilog2(size - 1);
		/* To the program, -E2BIG would mean that a struct was too large. */
		if (size < least)
			return -ENOMEM;
	}
	/* A copy may look at a chunk's registrations without the pool's lock. */
	if (!ret)
		store_release(result, registration);
	return ret;
}

int registration_end(struct registration **registration)
{
	int ret = *registration ? (*registration)->backend->unregister_host(*registration) : 0;

	if (!ret)
		store_release(registration, NULL);
	return ret;
}

int registration_grant(struct registration **registration, const struct memory_spec *like,
		       const struct mapping *mapping, const int *nodes, size_t count,
		       enum berth_access access)
{
	if (!*registration) {
		int ret = registration_create(nodes[0], like, mapping->addr, mapping->size,
					      mapping->size, REGISTER_SAME_ADDRESS, registration);

		if (ret)
			return ret;
	}
	return (*registration)->backend->register_access(*registration, nodes, count, access);
}
