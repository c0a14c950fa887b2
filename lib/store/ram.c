// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/base/fork.h"
#include "lib/driver/registration.h"
#include "lib/store/ram.h"
#include "numa/numa.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* The most that is mapped at a time. */
#define MAPPING_MAX (256 * MiB)
/* Spare RAM lies in about the order in which it is wanted, so a short search will do. */
#define SPARE_PROBES 256

/*
 * Guards the two variables below, and each RAM's @store, @refs, @will_register and the setting
 * of its @registration.
 */
DEFINE_GLOBAL_LOCK(ram_lock, RANK_LEAF);
static DEFINE_LIST(idle_staging);
/* Each open source with a GPU stands for a sleep or a wake that is under way. */
static int gpu_sources;

static void count_source(const struct ram_source *source, int change)
{
	pthread_mutex_lock(&ram_lock);
	gpu_sources += source->gpu ? change : 0;
	pthread_mutex_unlock(&ram_lock);
}

int ram_open(struct ram_source *source, int near, int gpu)
{
	int ret;

	*source = (struct ram_source){ 0 };
	/* It is never strict, because a full node is just when an eviction is wanted. */
	ret = placement_create(NULL, near, 0, &source->placement);
	if (ret)
		return ret;
	source->node = placement_node(source->placement);
	source->gpu = gpu;
	count_source(source, 1);
	return 0;
}

void ram_close(struct ram_source *source)
{
	count_source(source, -1);
	addresses_drop(source->next, source->left);
	placement_put(source->placement);
	*source = (struct ram_source){ 0 };
}

static int map_pages(struct ram_source *source, size_t size)
{
	size_t align = size >= CHUNK_STEP ? CHUNK_STEP : page_size();
	void *addr;
	int ret = addresses_reserve(size, align, NULL, &addr);

	if (ret)
		return ret;
	ret = host_pages_map(source->placement, addr, size);
	/* After a fork(), copy-on-write would part the pages from those that the GPU knows. */
	if (!ret && source->gpu && madvise(addr, size, MADV_DONTFORK))
		ret = fail(-ENOMEM, "cannot keep %s out of fork(): %s; check vm.max_map_count",
			   size_text(size).s, errno_text(errno).s);
	if (ret) {
		addresses_drop(addr, size);
		return ret;
	}
	addresses_drop(source->next, source->left);
	source->next = addr;
	source->left = size;
	return 0;
}

static struct budget_key budget_of(int node)
{
	return (struct budget_key){ node, true };
}

int ram_take(struct ram_source *source, struct store *store, size_t size, size_t more,
	     struct ram **result)
{
	struct ram *ram = malloc(sizeof(*ram));
	int ret = 0;

	if (!ram)
		return fail_no_metadata();
	if (source->left < size)
		ret = map_pages(source, max_size(size, min_size(size + more, MAPPING_MAX)));
	if (!ret && store && store->payer)
		ret = budget_charge(store->payer, budget_of(source->node), BUDGET_BACKUP, size);
	if (ret) {
		free(ram);
		return ret;
	}
	*ram = (struct ram){ .addr = source->next,
			     .size = size,
			     .node = source->node,
			     .gpu = source->gpu,
			     .epoch = process_epoch(),
			     .store = store,
			     .refs = 1 };
	list_init(&ram->link);
	if (store)
		store_count(&store->ram_bytes, size);
	source->next += size;
	source->left -= size;
	*result = ram;
	return 0;
}

static bool is_parents(const struct ram *ram)
{
	return ram->gpu && ram->epoch != process_epoch();
}

static bool suits(const struct ram *ram, const struct ram_source *source, size_t size)
{
	return ram->size >= size && ram->node == source->node && !is_parents(ram) &&
	       BERTH_NODE_KIND(ram->gpu) == BERTH_NODE_KIND(source->gpu);
}

struct ram *ram_take_spare(struct store *store, const struct ram_source *source, size_t size)
{
	struct ram *ram, *best = NULL;
	unsigned int probes = 0;

	list_for_each_entry(ram, &store->spare, link) {
		if (suits(ram, source, size) && (!best || ram->size < best->size))
			best = ram;
		if ((best && best->size == size) || ++probes == SPARE_PROBES)
			break;
	}
	if (best)
		list_del(&best->link);
	return best;
}

static int try_free(struct retry *retry)
{
	struct ram *ram = container_of(retry, struct ram, retry);

	if (!ram->abandoned && !is_parents(ram)) {
		int ret = registration_end(&ram->registration);

		if (ret)
			return ret;
		addresses_drop(ram->addr, ram->size);
	}
	free(ram);
	return 0;
}

static void free_now(struct chore *chore)
{
	retry_now_or_later(&container_of(chore, struct ram, free_chore)->retry, &ram_lock,
			   try_free);
}

static void ram_put(struct ram *ram)
{
	bool last;

	pthread_mutex_lock(&ram_lock);
	last = !--ram->refs;
	pthread_mutex_unlock(&ram_lock);
	if (last)
		chore_add(&ram->free_chore, free_now, ram->size);
}

void ram_drop(struct ram *ram)
{
	struct store *store = ram->store;

	list_del(&ram->link);
	if (store) {
		pthread_mutex_lock(&ram_lock);
		store_count(&store->ram_bytes, -ram->size);
		store_count(&store->registered_bytes, ram->registration ? -ram->size : 0);
		ram->store = NULL;
		pthread_mutex_unlock(&ram_lock);
		if (store->payer)
			budget_uncharge(store->payer, budget_of(ram->node), BUDGET_BACKUP,
					ram->size);
	}
	if (chore_cancel(&ram->register_chore))
		ram_put(ram);
	ram_put(ram);
}

uint64_t ram_drop_some_spare(struct store *store, int node, uint64_t bytes)
{
	struct ram *ram, *next;
	uint64_t dropped = 0;

	list_for_each_entry_safe(ram, next, &store->spare, link) {
		if (dropped >= bytes || !ram_is_on(ram, node))
			continue;
		dropped += ram->size;
		ram_drop(ram);
	}
	return dropped;
}

void ram_drop_spare(struct store *store)
{
	ram_drop_some_spare(store, 0, UINT64_MAX);
}

void pages_prefault(void *addr, size_t size)
{
	uintptr_t start = align_down((uintptr_t)addr, page_size());

	if (size >= 64 * KiB)
		madvise((void *)start, (uintptr_t)addr + size - start, MADV_POPULATE_WRITE);
}

/* Pageable memory is only slower, so a refusal is no failure. */
static void try_register(struct ram *ram)
{
	struct registration *registration;

	if (registration_create(ram->gpu, NULL, ram->addr, ram->size, ram->size, 0, &registration))
		return;
	pthread_mutex_lock(&ram_lock);
	store_release(&ram->registration, registration);
	if (ram->store)
		store_count(&ram->store->registered_bytes, ram->size);
	pthread_mutex_unlock(&ram_lock);
}

static bool take_on_registering(struct ram *ram)
{
	bool taken;

	if (!ram->gpu || backend_of_node(ram->gpu)->registrations_stall)
		return false;
	pthread_mutex_lock(&ram_lock);
	taken = ram->will_register;
	ram->will_register = true;
	pthread_mutex_unlock(&ram_lock);
	return !taken;
}

void ram_register(struct ram *ram)
{
	if (take_on_registering(ram))
		try_register(ram);
}

/*
 * A driver's other calls queue behind a registration, which would slow a wake to a third. So
 * this gives way, and the RAM is offered again after its pool's next sleep or wake. The
 * program's launches queue behind it too, and get their turn in the rests between optional chores.
 */
static void register_now(struct chore *chore)
{
	struct ram *ram = container_of(chore, struct ram, register_chore);
	bool wanted;

	pthread_mutex_lock(&ram_lock);
	wanted = ram->store && !is_parents(ram) && !gpu_sources;
	ram->will_register = wanted;
	pthread_mutex_unlock(&ram_lock);
	if (wanted)
		try_register(ram);
	ram_put(ram);
}

void ram_register_later(struct ram *ram)
{
	if (!take_on_registering(ram))
		return;
	pthread_mutex_lock(&ram_lock);
	ram->refs++;
	pthread_mutex_unlock(&ram_lock);
	chore_add_optional(&ram->register_chore, register_now, ram->size);
}

struct endpoint ram_endpoint(const struct ram *ram)
{
	struct endpoint end = { ram->addr, ram->size };

	end.registrations[BERTH_NODE_KIND(ram->gpu)] = load_acquire(&ram->registration);
	return end;
}

unsigned int staging_count_idle(const struct ram_source *source, size_t size)
{
	unsigned int count = 0;
	struct ram *ram;

	pthread_mutex_lock(&ram_lock);
	list_for_each_entry(ram, &idle_staging, link)
		count += suits(ram, source, size);
	pthread_mutex_unlock(&ram_lock);
	return count;
}

/* Returns idle staging that will do, and else one that is too small and should make way. */
static struct ram *take_idle(const struct ram_source *source, size_t size)
{
	struct ram *ram, *best = NULL;

	pthread_mutex_lock(&ram_lock);
	list_for_each_entry(ram, &idle_staging, link)
		if (suits(ram, source, 0) && (!best || best->size < size))
			best = ram;
	if (best)
		list_del(&best->link);
	pthread_mutex_unlock(&ram_lock);
	return best;
}

int staging_get(const struct ram_source *source, size_t size, struct ram **staging)
{
	struct ram_source own = { source->placement, source->node, source->gpu };
	struct ram *ram = take_idle(source, size);
	int ret;

	if (ram && ram->size >= size) {
		*staging = ram;
		return 0;
	}
	if (ram)
		ram_drop(ram);
	ret = ram_take(&own, NULL, size, 0, &ram);
	if (ret) {
		addresses_drop(own.next, own.left);
		return ret;
	}
	pages_prefault(ram->addr, size);
	if (ram->gpu)
		try_register(ram);
	*staging = ram;
	return 0;
}

void staging_put(struct ram *staging)
{
	if (!staging->registration || staging->abandoned) {
		ram_drop(staging);
		return;
	}
	pthread_mutex_lock(&ram_lock);
	list_add(&staging->link, &idle_staging);
	pthread_mutex_unlock(&ram_lock);
}

void ram_trim(void)
{
	struct ram *ram, *next;
	DEFINE_LIST(idle);

	pthread_mutex_lock(&ram_lock);
	list_splice_tail(&idle_staging, &idle);
	pthread_mutex_unlock(&ram_lock);
	list_for_each_entry_safe(ram, next, &idle, link)
		ram_drop(ram);
	chores_finish();
	retry_run_quietly(&ram_lock);
}
