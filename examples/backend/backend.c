// SPDX-License-Identifier: MIT
/* The table through which lib/ reaches this back end, and its answers about nodes. */
#include "examples/backend/memfd.h"
#include "lib/base/fork.h"
#include "lib/driver/node.h"

/*
 * lib/ calls this before it uses a node, and a real back end would load its driver on the first
 * call. A driver's state does not survive fork(), so a child is turned away.
 */
static int memfd_open(int node)
{
	static unsigned int started_in;

	if (BERTH_NODE_INDEX(node) >= MEMFD_DEVICES)
		return fail(-ENODEV, "%s is not there: there are %d such devices",
			    node_text(node).s, MEMFD_DEVICES);
	if (!load_relaxed(&started_in))
		store_relaxed(&started_in, process_epoch());
	if (load_relaxed(&started_in) != process_epoch())
		return fail(-ENODEV, "%s was started before a fork(); call exec() first",
			    node_text(node).s);
	return 0;
}

/*
 * lib/ never asks whose memory it has. It learns here what the memory can do, and refuses the
 * calls that need a missing capability before they reach the back end.
 */
static int memfd_describe(const struct memory_spec *spec, struct memory_traits *traits)
{
	const struct backend *host = backend_of_kind(BERTH_KIND_CPU);

	if (spec->memory == BERTH_MEMORY_SHARED)
		return fail(-EOPNOTSUPP, "%s has no shared memory; use device or host memory",
			    node_text(spec->node).s);
	/* The host back end creates host pages, and lib/ then passes them to memfd_register(). */
	if (spec->memory == BERTH_MEMORY_HOST || node_is_cpu(spec->node)) {
		int ret = host->describe(spec, traits);

		/* berth_buffer_create() makes such pages only for a CPU node. */
		traits->caps &= ~(BERTH_CAP_VM | BERTH_CAP_VM_PARTIAL);
		return ret;
	}

	*traits = (struct memory_traits){
		.backend = &memfd_backend,
		.granule = MEMFD_GRANULE,
		.best_granule = MEMFD_GRANULE,
		.caps = BERTH_CAP_EVICT | BERTH_CAP_MIGRATE | BERTH_CAP_MIGRATE_HOST |
			BERTH_CAP_EXPORT | BERTH_CAP_VM | BERTH_CAP_VM_PARTIAL,
		.zeroed = true,
	};
	return 0;
}

/*
 * The operations that are left out are optional. With no reserve(), lib/ takes ordinary
 * inaccessible addresses, which lets a pool migrate between here and the host in place.
 */
const struct backend memfd_backend = {
	.name = "memfd",
	.open = memfd_open,
	.scan = memfd_scan,
	.available = memfd_available,
	.describe = memfd_describe,
	.create = memfd_new_buffer,
	.release = memfd_release,
	.map = memfd_map,
	.unmap = memfd_unmap,
	.set_access = memfd_set_access,
	.copy = memfd_copy,
	.fill = memfd_fill,
	.export_fd = memfd_export,
	.import_fd = memfd_import,
	.register_host = memfd_register,
	.register_access = memfd_register_access,
	.unregister_host = memfd_unregister,
};
REGISTER_BACKEND(BERTH_KIND_MEMFD, memfd_backend);
