// SPDX-License-Identifier: MIT
/* The host back end's table, and its answers about nodes. */
#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "numa/host.h"
#include "numa/mlock.h"

static int host_open(int node)
{
	const struct host_machine *machine;
	int ret = machine_get(&machine);

	if (ret || idset_has(&machine->ids, BERTH_NODE_INDEX(node)))
		return ret;
	return fail(-ENODEV, "cpu%d is not there: this machine's NUMA nodes are %s",
		    BERTH_NODE_INDEX(node), idset_text(&machine->ids).s);
}

static int host_near(int node)
{
	return BERTH_NODE_INDEX(node);
}

static int host_available(int node, uint64_t *free_bytes, uint64_t *total_bytes)
{
	const struct host_machine *machine;
	const struct host_node *info;
	struct idset only = { 0 };
	int ret = machine_get(&machine);

	if (ret)
		return ret;
	info = machine_node(machine, BERTH_NODE_INDEX(node));
	idset_add(&only, info->id);
	*total_bytes = info->memory_bytes;
	*free_bytes = nodes_room(machine, &only);
	if (*free_bytes == BERTH_UNKNOWN)
		*free_bytes = info->free_bytes;
	return 0;
}

static int host_describe(const struct memory_spec *spec, struct memory_traits *traits)
{
	size_t huge_size = placement_huge_size(spec->placement);

	if (spec->flags & BERTH_POOL_CONTIGUOUS)
		return fail(
			-EOPNOTSUPP,
			"host memory is contiguous only within a page; drop BERTH_POOL_CONTIGUOUS "
			"and ask for huge pages");
	traits->backend = &host_backend;
	traits->granule = max_size(page_size(), huge_size);
	traits->best_granule = max_size(CHUNK_STEP, huge_size);
	traits->caps = BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT | BERTH_CAP_EVICT |
		       BERTH_CAP_MIGRATE | BERTH_CAP_MIGRATE_HOST | BERTH_CAP_VM |
		       BERTH_CAP_VM_PARTIAL;
	if (spec->flags & BERTH_POOL_EXPORTABLE)
		traits->caps |= BERTH_CAP_EXPORT;
	traits->zeroed = true;
	traits->counts_as_host = true;
	return 0;
}

const struct backend host_backend = {
	.name = "host",
	.open = host_open,
	.scan = host_scan,
	.near = host_near,
	.available = host_available,
	.describe = host_describe,
	.create = host_create,
	.release = host_release,
	.map = host_map,
	.unmap = host_unmap,
	.set_access = host_set_access,
	.move = host_move,
	.purge = host_purge,
	.copy = host_copy,
	.fill = host_fill,
	.export_fd = host_export_fd,
	.import_fd = host_import_fd,
	.register_host = host_register,
	.unregister_host = host_unregister,
};
REGISTER_BACKEND(BERTH_KIND_CPU, host_backend);
