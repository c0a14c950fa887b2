// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <sys/sysinfo.h>

#include "lib/base/call.h"
#include "lib/driver/node.h"
#include "lib/pool/home.h"
#include "numa/numa.h"

#define POOL_FLAGS                                                          \
	(BERTH_POOL_STRICT | BERTH_POOL_DEDICATED | BERTH_POOL_EXPORTABLE | \
	 BERTH_POOL_EXECUTABLE | BERTH_POOL_CONTIGUOUS | BERTH_POOL_UNCACHED | BERTH_POOL_RDMA)

static int check_spec(const struct memory_spec *spec)
{
	if (spec->flags & ~POOL_FLAGS)
		return fail(-EINVAL,
			    "unknown flags %#" PRIx64 "; use the BERTH_POOL_* of this version",
			    (uint64_t)(spec->flags & ~POOL_FLAGS));
	if ((unsigned int)spec->memory > BERTH_MEMORY_SHARED)
		return fail(-EINVAL, "unknown memory type %d; use a BERTH_MEMORY_* value",
			    (int)spec->memory);
	if ((unsigned int)spec->grain > BERTH_GRAIN_KERNARG)
		return fail(-EINVAL, "unknown grain %d; use a BERTH_GRAIN_* value",
			    (int)spec->grain);
	return 0;
}

int home_open(struct home *home, const struct memory_spec *asked,
	      const struct berth_placement *placement)
{
	struct memory_spec spec = *asked;
	const struct backend *backend;
	int ret;

	spec.placement = NULL;
	ret = check_spec(&spec);
	if (!ret && !spec.node)
		ret = host_local_node(&spec.node);
	if (!ret)
		ret = node_open(spec.node, &backend);
	if (ret)
		return ret;

	if (node_is_cpu(spec.node) || spec.memory != BERTH_MEMORY_DEVICE)
		ret = placement_create(placement, asked->node, spec.flags, &spec.placement);
	else if (placement)
		ret = fail(
			-EINVAL,
			"a placement is for host pages, not for %s's own memory; drop it or ask for BERTH_MEMORY_HOST",
			node_text(spec.node).s);
	if (ret)
		return ret;
	/* With no node named, the memory is at home where its placement puts it. */
	if (!asked->node)
		spec.node = placement_node(spec.placement);
	ret = home_init(home, backend, &spec);
	placement_put(spec.placement);
	return ret;
}

int home_init(struct home *home, const struct backend *backend, const struct memory_spec *spec)
{
	struct home described = { .spec = *spec };
	int ret = backend->describe(spec, &described.traits);

	if (ret)
		return ret;
	if (!(spec->flags & BERTH_POOL_EXPORTABLE))
		described.traits.caps &= ~BERTH_CAP_EXPORT;
	home_copy(home, &described);
	return 0;
}

void home_copy(struct home *copy, const struct home *home)
{
	*copy = *home;
	if (copy->spec.placement)
		placement_get(copy->spec.placement);
}

void home_exit(struct home *home)
{
	placement_put(home->spec.placement);
	home->spec.placement = NULL;
}

bool home_is_private(const struct home *home)
{
	return node_is_cpu(home->spec.node) && backend_is_host(home->traits.backend) &&
	       !home->keeps && !(home->spec.flags & BERTH_POOL_EXPORTABLE);
}

bool home_is_anonymous(const struct home *home)
{
	return backend_is_host(home->traits.backend) &&
	       !(home->spec.flags & BERTH_POOL_EXPORTABLE) &&
	       !placement_huge_size(home->spec.placement);
}

int home_claim_room(const struct home *home, const void *addr, size_t size, bool pinned,
		    struct room_claim *claim)
{
	unsigned int flags = pinned ? PAGES_PINNED : 0;

	*claim = (struct room_claim){ 0 };
	if (!backend_is_host(home->traits.backend) || placement_huge_size(home->spec.placement))
		return 0;
	if (home->spec.flags & BERTH_POOL_EXPORTABLE)
		flags |= PAGES_SHARED;
	return host_room_claim_pages(claim, addr, size, flags);
}

bool home_reaches(const struct home *home, int node)
{
	if (node_is_cpu(node))
		return home->traits.caps & (BERTH_CAP_CPU_ACCESS | BERTH_CAP_CPU_RESIDENT);
	return backend_is_host(home->traits.backend) ||
	       home->traits.backend == backend_of_node(node);
}

/*
 * The kernel refuses one mapping larger than RAM and swap, but would let the
 * same size through in chunks. On a GPU this saves filling it up to find out.
 */
int home_check_size(const struct home *home, size_t size)
{
	const struct backend *backend = home->traits.backend;
	uint64_t unused, total;
	struct sysinfo info;

	if (size < GiB)
		return 0;
	call_hold_cancel();
	if (home->spec.placement) {
		if (sysinfo(&info))
			return 0;
		total = ((uint64_t)info.totalram + info.totalswap) * info.mem_unit;
	} else if (!backend->available || backend->available(home->spec.node, &unused, &total)) {
		return 0;
	}
	if (size <= total)
		return 0;
	return fail(-ENOMEM, "%s has only %s in all; ask for less",
		    home->spec.placement ? "the host" : node_text(home->spec.node).s,
		    size_text(total).s);
}
