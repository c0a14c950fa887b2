/* SPDX-License-Identifier: MIT */
/* Reservations, the buffers mapped in them, and who may use those. */
#ifndef LIB_VM_VM_H
#define LIB_VM_VM_H

#include "lib/driver/retry.h"
#include "lib/pool/home.h"
#include "lib/vm/area.h"

/* The object behind a struct berth_buffer. */
struct vm_buffer {
	struct berth_buffer *handle; /* It goes stale when the caller releases the buffer. */
	struct retry retry;	     /* If the driver refuses to take the memory back. */
	struct buffer *buffer;
	struct home home;
	size_t refs; /* The caller's handle counts as one, and so does each view. */
	unsigned int epoch;
	bool exportable;
	bool imported; /* Its memory is counted by the process that made it. */
};

struct reservation {
	struct area area;
	const struct backend *backend; /* The one that reserved the addresses. */
	struct memory_spec spec;
	void *imported;	    /* the block that berth_import() made it for, or NULL */
	struct retry retry; /* If the driver refuses to undo a failed import. */
	unsigned int epoch;
};

/* A node's access to a view. All CPU nodes share one grant. */
struct grant {
	int node;
	enum berth_access access;
	enum berth_access before; /* What a failed call goes back to. */
};

/* A buffer at an address. Its fields change only while its area is closed. */
struct view {
	struct area area;
	struct mapping map;
	struct vm_buffer *owner;
	bool mapped;
	struct registration *registrations[NR_NODE_KINDS]; /* of host pages, with GPU drivers */
	struct grant *grants;
	size_t nr_grants;
};

extern struct areas vm_reservations, vm_views;

/* The first view that overlaps [@start, @end), or NULL. */
static inline struct view *view_first(uintptr_t start, uintptr_t end)
{
	struct area *area = vm_areas_first(&vm_views, start, end);

	return area ? container_of(area, struct view, area) : NULL;
}

#define for_each_view(view, from, to) \
	for (view = view_first(from, to); view; view = view_first(view->area.end, to))

/*
 * Guards all of the above. It is held across driver calls, and dropped for a drain. But a back end
 * may itself wait for a GPU before it changes a live mapping between read-only and writable.
 */
void vm_lock(void);
void vm_unlock(void);

/* -EINVAL unless @value, the caller's @what, is a multiple of @granule. */
int vm_check_multiple(const char *what, size_t value, size_t granule);
/* -EINVAL if the range is empty or wraps around. */
int vm_check_range(const void *addr, size_t size);
int vm_fail_forked(void);

/* The calls below need vm_lock(). */

/* A reservation for buffers of @home. */
int vm_reservation_create(const struct home *home, size_t size, size_t align, void *hint,
			  struct reservation **reservation);
int vm_reservation_destroy(struct reservation *reservation);
/* Finds the reservation that holds all of the range. vm_areas_lock() will do as well. */
int vm_reservation_find(const void *addr, size_t size, struct reservation **reservation);

/* -EINVAL unless the caller still holds @handle. */
int vm_buffer_find(const struct berth_buffer *handle, struct vm_buffer **buffer);
int vm_buffer_import(int node, int fd, size_t size, struct vm_buffer **buffer);
/* Drops the caller's handle. What the driver refuses to take back waits for vm_retry_buffers(). */
void vm_buffer_disown(struct vm_buffer *buffer);
void vm_buffer_put(struct vm_buffer *buffer);
/* The last error stays as it is. */
void vm_retry_buffers(void);

int vm_views_map(void *addr, size_t size, struct vm_buffer *buffer, size_t offset);
/* These three take a range that cuts no view. The first drops the lock while it waits. */
int vm_views_drain(uintptr_t start, uintptr_t end);
int vm_views_unmap(uintptr_t start, uintptr_t end);
int vm_views_set_access(uintptr_t start, uintptr_t end, const int *nodes, size_t count,
			enum berth_access access);
/* -EINVAL if either end of the range lies inside a view. */
int vm_views_check_whole(uintptr_t start, uintptr_t end);

enum berth_access vm_view_access(const struct view *view, int node);
/* The first notes each node's access to a closed view. The second restores it, if it can. */
void vm_view_checkpoint(struct view *view);
void vm_view_roll_back(struct view *view);
/* Takes away the access that GPUs have through registrations. */
int vm_view_unregister(struct view *view);

#endif
