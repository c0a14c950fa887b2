// SPDX-License-Identifier: MIT
/* Locking the program's own host memory. */
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/base/call.h"
#include "lib/base/fork.h"
#include "lib/pool/events.h"
#include "lib/share/locked.h"
#include "lib/vm/vm.h"
#include "numa/numa.h"

static DEFINE_LIST(locks);

/*
 * The range in which the registrations do not match the locks, because a driver refused to
 * undo a failed call. It is put right before any other change, so there is at most one.
 */
static struct {
	struct retry retry;
	uintptr_t start, end;
} mismatch;

static void free_lock(struct host_lock *lock)
{
	list_del(&lock->link);
	nodeset_clear(&lock->nodes);
	free(lock);
}

static void forget_locks(void)
{
	struct host_lock *lock, *next;

	list_for_each_entry_safe(lock, next, &locks, link)
		free_lock(lock);
	locked_parts_forget();
}

DEFINE_GLOBAL_LOCK(list_lock, RANK_OUTER, .child = forget_locks);

static struct host_lock *find_lock(const void *ptr, size_t size)
{
	struct host_lock *lock;

	list_for_each_entry(lock, &locks, link)
		if (lock->addr == (uintptr_t)ptr && lock->size == size)
			return lock;
	return NULL;
}

static bool is_berths(uintptr_t start, uintptr_t end)
{
	bool found;

	vm_areas_lock();
	found = vm_areas_first(&vm_reservations, start, end);
	vm_areas_unlock();
	return found || chunk_first(start, end);
}

static int check_memory(void *ptr, size_t size)
{
	uintptr_t start = align_down((uintptr_t)ptr, page_size()), end = (uintptr_t)ptr + size;

	/* This call changes nothing here, and fails only if part of the range is not mapped. */
	if (end > UINTPTR_MAX - page_size() || msync((void *)start, end - start, MS_ASYNC))
		return fail(-EFAULT, "the %s at %p are not all mapped; check the address and size",
			    size_text(size).s, ptr);
	if (is_berths(start, end))
		return fail(
			-EINVAL,
			"the %s at %p are Berth's own memory; use berth_make_resident or berth_vm_set_access",
			size_text(size).s, ptr);
	return 0;
}

/* What the GPUs among @nodes use for the lock's first byte. */
static int device_address(const struct host_lock *lock, const struct nodeset *nodes, void **ptr)
{
	bool known = false;
	uintptr_t shift = 0;
	struct locked_part *part;

	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++) {
		if (!nodeset_of_kind(nodes, kind).count)
			continue;
		for_each_part(part, kind, lock->start, lock->end) {
			uintptr_t own =
				(uintptr_t)part->registration->device_addr - part->area.start;

			if (known && own != shift)
				return fail(
					-EOPNOTSUPP,
					"the GPUs have no one address for the %s at %#zx; lock ranges that share no page, for one kind of GPU",
					size_text(lock->size).s, (size_t)lock->addr);
			known = true;
			shift = own;
		}
	}
	*ptr = (void *)(lock->addr + shift);
	return 0;
}

static int update_all(uintptr_t *start, uintptr_t *end)
{
	int ret = 0;

	for (int kind = BERTH_KIND_CPU; kind < NR_NODE_KINDS && !ret; kind++)
		ret = locked_parts_update(kind, &locks, start, end);
	return ret;
}

static int mend_mismatch(struct retry *retry __maybe_unused)
{
	return update_all(&mismatch.start, &mismatch.end);
}

static void retry_locks(void)
{
	pthread_mutex_lock(&list_lock);
	retry_run(&mismatch);
	pthread_mutex_unlock(&list_lock);
}

DEFINE_POOL_EVENTS(attach_locks, .trim = retry_locks, .locate = locked_parts_locate,
		   .unlocate = locked_parts_unlocate);

/* Gives @lock the nodes in @nodes, and takes its old ones in exchange; or changes nothing. */
static int change_nodes(struct host_lock *lock, struct nodeset *nodes, void **device_ptr)
{
	uintptr_t start = lock->start, end = lock->end;
	struct nodeset old = lock->nodes;
	int ret = retry_run(&mismatch);

	if (ret)
		return ret;
	lock->nodes = *nodes;
	ret = update_all(&start, &end);
	if (!ret && device_ptr)
		ret = device_address(lock, nodes, device_ptr);
	if (!ret) {
		*nodes = old;
		return 0;
	}
	lock->nodes = old;
	mismatch.start = start;
	mismatch.end = end;
	retry_now_or_later(&mismatch.retry, &mismatch, mend_mismatch);
	return ret;
}

static struct host_lock *new_lock(void *ptr, size_t size)
{
	struct host_lock *lock = malloc(sizeof(*lock));
	uintptr_t addr = (uintptr_t)ptr;

	if (!lock)
		return NULL;
	*lock = (struct host_lock){ .addr = addr,
				    .size = size,
				    .start = align_down(addr, page_size()),
				    .end = align_up(addr + size, page_size()) };
	list_add_tail(&lock->link, &locks);
	return lock;
}

/* A registration that is in use cannot change its grain. */
static int check_fine(uintptr_t addr, size_t size, const struct nodeset *nodes)
{
	struct locked_part *part;

	for (int kind = BERTH_KIND_CPU + 1; kind < NR_NODE_KINDS; kind++)
		for_each_part(part, kind, addr, addr + size)
			if (part->coarse && nodeset_of_kind(nodes, kind).count)
				return fail(
					-EBUSY,
					"some of the %s at %#zx are locked coarse-grained; unlock them first, or use berth_host_lock_coarse()",
					size_text(size).s, (size_t)addr);
	return 0;
}

static int lock_range(void *ptr, size_t size, bool coarse, struct nodeset *nodes, void **device_ptr)
{
	struct host_lock *lock = find_lock(ptr, size);
	int ret = coarse ? 0 : check_fine((uintptr_t)ptr, size, nodes);

	if (ret)
		return ret;
	if (!lock)
		lock = new_lock(ptr, size);
	if (!lock)
		return fail_no_metadata();
	lock->coarse = coarse && (lock->coarse || !lock->count);
	ret = nodeset_add_all(nodes, lock->nodes.nodes, lock->nodes.count);
	if (!ret)
		ret = change_nodes(lock, nodes, device_ptr);
	if (!ret)
		lock->count++;
	else if (!lock->count)
		free_lock(lock);
	return ret;
}

static int lock_memory(void *ptr, size_t size, bool coarse, const int *nodes, size_t count,
		       void **device_ptr)
{
	struct room_claim room = { 0 };
	struct nodeset set = { 0 };
	int ret = vm_check_range(ptr, size);

	if (!ret && !count)
		ret = fail(-EINVAL, "berth_host_lock was given no node; name at least one");
	if (!ret)
		ret = nodes_open(nodes, count);
	if (!ret)
		ret = check_memory(ptr, size);
	if (!ret)
		ret = nodeset_add_all(&set, nodes, count);
	/* Locking faults every page in, which the kernel never refuses. */
	if (!ret)
		ret = host_room_claim_pages(&room, ptr, size, PAGES_PINNED | PAGES_FOREIGN);
	if (!ret) {
		pthread_mutex_lock(&list_lock);
		ret = lock_range(ptr, size, coarse, &set, device_ptr);
		pthread_mutex_unlock(&list_lock);
	}
	host_room_release(&room);
	nodeset_clear(&set);
	return ret;
}

DEFINE_CALL(berth_host_lock, void *, ptr, size_t, size, const int *, nodes, size_t, count, void **,
	    device_ptr)
{
	return lock_memory(ptr, size, false, nodes, count, device_ptr);
}

DEFINE_CALL(berth_host_lock_coarse, void *, ptr, size_t, size, const int *, nodes, size_t, count,
	    void **, device_ptr)
{
	return lock_memory(ptr, size, true, nodes, count, device_ptr);
}

static int unlock_range(void *ptr, size_t size)
{
	struct host_lock *lock = find_lock(ptr, size);
	struct nodeset nodes = { 0 };
	int ret;

	if (!lock)
		return fail(
			-EINVAL,
			"the %zu bytes at %p are not locked; give the range of a berth_host_lock",
			size, ptr);
	if (lock->count > 1) {
		lock->count--;
		return 0;
	}
	ret = change_nodes(lock, &nodes, NULL);
	if (!ret)
		free_lock(lock);
	nodeset_clear(&nodes);
	return ret;
}

DEFINE_CALL(berth_host_unlock, void *, ptr, size_t, size)
{
	int ret;

	pthread_mutex_lock(&list_lock);
	ret = unlock_range(ptr, size);
	pthread_mutex_unlock(&list_lock);
	return ret;
}
