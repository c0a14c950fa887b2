// SPDX-License-Identifier: MIT
/* Buffers by file descriptor, and imported blocks: each a reservation with one view. */
#include <inttypes.h>

#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/base/sized.h"
#include "lib/driver/node.h"
#include "lib/vm/vm.h"
#include "numa/numa.h"

DEFINE_CALL(berth_buffer_export, struct berth_buffer *, handle, int *, fd)
{
	struct vm_buffer *buffer;
	int ret;

	if (!fd)
		return fail(-EINVAL, "berth_buffer_export needs a place for the descriptor");
	vm_lock();
	ret = vm_buffer_find(handle, &buffer);
	if (!ret && !buffer->exportable)
		ret = fail(-EINVAL, "the buffer is private; create it with BERTH_POOL_EXPORTABLE");
	if (!ret)
		ret = buffer->buffer->backend->export_fd(buffer->buffer, fd);
	vm_unlock();
	return ret;
}

DEFINE_CALL(berth_buffer_import, int, node, int, fd, size_t, size, struct berth_buffer **, handle)
{
	struct vm_buffer *buffer;
	int ret;

	if (!handle)
		return fail(-EINVAL, "berth_buffer_import needs a place for the buffer");
	vm_lock();
	ret = vm_buffer_import(node, fd, size, &buffer);
	if (!ret)
		*handle = buffer->handle;
	vm_unlock();
	return ret;
}

static int check_share(const struct berth_share *share)
{
	if (share->flags & ~BERTH_SHARE_HOST)
		return fail(-EINVAL, "unknown flags %#x; pass the share as it was exported",
			    share->flags & ~BERTH_SHARE_HOST);
	if (!share->size || share->offset > share->buffer_size ||
	    share->size > share->buffer_size - share->offset)
		return fail(-EINVAL,
			    "%" PRIu64 " bytes at offset %" PRIu64
			    " are no block in a buffer of %" PRIu64
			    "; pass the share as it was exported",
			    share->size, share->offset, share->buffer_size);
	return 0;
}

static int remove_import(struct reservation *reservation)
{
	int ret = vm_views_unmap(reservation->area.start, reservation->area.end);

	return ret ? ret : vm_reservation_destroy(reservation);
}

static int undo_import(struct retry *retry)
{
	struct reservation *reservation = container_of(retry, struct reservation, retry);

	if (reservation->epoch != process_epoch())
		return vm_fail_forked();
	return remove_import(reservation);
}

static int map_import(struct vm_buffer *buffer, int node, struct reservation **result)
{
	size_t size = buffer->buffer->size;
	/* Huge pages, and a block's own alignment, both divide the buffer's size. */
	size_t align = min_size(size & -size, GiB);
	bool on_host = buffer->buffer->memory == BERTH_MEMORY_HOST;
	int nodes[] = { node, node };
	struct reservation *reservation;
	int ret = on_host ? host_local_node(&nodes[1]) : 0;

	if (!ret)
		ret = vm_reservation_create(&buffer->home, size, align, NULL, &reservation);
	if (ret)
		return ret;
	ret = vm_views_map((void *)reservation->area.start, size, buffer, 0);
	if (!ret)
		ret = vm_views_set_access(reservation->area.start, reservation->area.end, nodes,
					  ARRAY_SIZE(nodes), BERTH_ACCESS_READ_WRITE);
	if (ret)
		retry_later(&reservation->retry, &vm_reservations, undo_import);
	else
		*result = reservation;
	return ret;
}

static int import(const struct berth_share *share, int node, int owner, void **ptr)
{
	struct reservation *reservation;
	struct vm_buffer *buffer;
	int ret = vm_buffer_import(owner, share->fd, share->buffer_size, &buffer);

	if (ret)
		return ret;
	ret = map_import(buffer, node, &reservation);
	vm_buffer_disown(buffer);
	retry_run_quietly(&vm_reservations);
	if (ret)
		return ret;
	reservation->imported = (void *)(reservation->area.start + share->offset);
	*ptr = reservation->imported;
	return 0;
}

DEFINE_CALL(berth_import, const struct berth_share *, theirs, int, node, void **, ptr)
{
	struct berth_share share;
	int owner = node;
	int ret;

	if (!theirs || !ptr)
		return fail(-EINVAL, "berth_import needs a share and a place for the address");
	ret = sized_in(&share, theirs);
	if (!ret)
		ret = check_share(&share);
	if (!ret)
		ret = nodes_open(&node, 1);
	if (ret)
		return ret;
	if (share.flags & BERTH_SHARE_HOST)
		ret = host_near_node(node, &owner);
	else if (node_is_cpu(node))
		ret = fail(-EINVAL, "a GPU's driver exported this block; import it on such a GPU");
	if (ret)
		return ret;
	vm_lock();
	ret = import(&share, node, owner, ptr);
	vm_unlock();
	return ret;
}

static int find_import(void *ptr, struct reservation **reservation)
{
	int ret = vm_reservation_find(ptr, 1, reservation);

	if (ret == -EINVAL || (!ret && (*reservation)->imported != ptr))
		return fail(-EINVAL, "%p is not an imported block; pass what berth_import gave",
			    ptr);
	return ret;
}

DEFINE_CALL(berth_unimport, void *, ptr)
{
	struct reservation *reservation;
	int ret;

	if (!ptr)
		return 0;
	vm_lock();
	ret = find_import(ptr, &reservation);
	if (!ret)
		ret = vm_views_drain(reservation->area.start, reservation->area.end);
	if (!ret)
		ret = find_import(ptr, &reservation);
	if (!ret)
		ret = remove_import(reservation);
	vm_unlock();
	return ret;
}
