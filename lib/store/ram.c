// SPDX-License-Identifier: MIT
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base/addresses.h"
#include "lib/store/ram.h"
#include "lib/evict/state.h"
#include "lib/base/fork.h"
#include "lib/driver/node.h"
#include "numa/numa.h"

DEFINE_GLOBAL_LOCK(refused_lock, RANK_LEAF);
static DEFINE_LIST(refused);

int pool_gpu(struct berth_pool *pool)
{
	const struct chunk *chunk;

	list_for_each_entry(chunk, &pool->chunks, link)
		if (!chunk_on_host(chunk))
			return chunk->home.spec.node;
	return 0;
}

int ram_open(struct ram_source *source, struct turn *turn)
{
	const struct memory_spec *home = &turn->pool->home.spec;
	int node = turn->state->opts.backup_node;
	int ret;

	*source = (struct ram_source){ .gpu = pool_gpu(turn->pool) };
	/* Not strict, even if the pool is: a full node is just when eviction is wanted. */
	ret = placement_create(NULL, node ? node : home->node, 0, &source->placement);
	if (ret)
		return ret;
	source->node = placement_node(source->placement);
	source->pin_max = source->gpu ? SIZE_MAX : 0;
	return 0;
}

static void free_pages(void *addr, size_t size)
{
	/* At vm.max_map_count a mapping cannot be split, but its pages can still go. */
	if (size && munmap(addr, size))
		madvise(addr, size, MADV_DONTNEED);
}

int ram_map(struct ram_source *source, size_t size)
{
	void *addr;
	int ret =
		addresses_reserve(size, size >= CHUNK_STEP ? CHUNK_STEP : page_size(), NULL, &addr);

	if (ret)
		return ret;
	ret = host_pages_map(source->placement, addr, size);
	/* After a fork(), copy-on-write would part the pages from what the GPU has pinned. */
	if (!ret && source->gpu && madvise(addr, size, MADV_DONTFORK))
		ret = fail(-ENOMEM, "cannot keep %s out of fork(): %s; check vm.max_map_count",
			   size_text(size).s, errno_text(errno).s);
	if (ret) {
		free_pages(addr, size);
		return ret;
	}
	source->next = addr;
	source->left = size;
	prefault_stop(&source->prefault);
	source->stretch = (struct run){ (uintptr_t)addr, size };
	source->image = (struct runs){ &source->stretch, 1, .size = size };
	prefault_start(&source->prefault, &source->image);
	return 0;
}

/* Shortens the segment if that helps. Pageable memory is only slower, so this cannot fail. */
static void pin_segment(struct ram_source *source, struct segment *segment, size_t least)
{
	const struct backend *backend = backend_of_node(source->gpu);
	const struct memory_spec spec = { source->gpu, BERTH_MEMORY_HOST,
					  .placement = source->placement };

	while (source->pin_max >= least) {
		size_t size = min_size(segment->size, source->pin_max);
		int ret = backend->register_host(&spec, segment->addr, size, 0, &segment->pin);

		if (!ret) {
			segment->size = size;
			return;
		}
		segment->pin = NULL;
		source->pin_max = ret == -E2BIG ? (size_t)1 << ilog2(size - 1) : 0;
	}
}

int ram_cut(struct ram_source *source, size_t size, size_t least, struct segment **result)
{
	struct segment *segment = malloc(sizeof(*segment));

	if (!segment)
		return fail_no_metadata();
	*segment = (struct segment){
		.addr = source->next,
		.size = size,
		.node = source->node,
		.gpu = source->gpu,
		.process = process_generation(),
	};
	list_init(&segment->link);
	prefault_wait(&source->prefault, source->stretch.size - source->left + size);
	if (source->gpu)
		pin_segment(source, segment, least);
	source->next += segment->size;
	source->left -= segment->size;
	*result = segment;
	return 0;
}

void ram_close(struct ram_source *source)
{
	prefault_stop(&source->prefault);
	free_pages(source->next, source->left);
	placement_put(source->placement);
}

static bool is_parents(const struct segment *segment)
{
	return segment->gpu && segment->process != process_generation();
}

bool segment_suits(const struct segment *segment, const struct ram_source *source)
{
	return segment->node == source->node && !is_parents(segment) &&
	       BERTH_NODE_KIND(segment->gpu) == BERTH_NODE_KIND(source->gpu);
}

struct endpoint segment_place(const struct segment *segment, size_t offset, size_t size)
{
	struct endpoint place = { segment->addr + offset, size };

	place.registrations[BERTH_NODE_KIND(segment->gpu)] = segment->pin;
	return place;
}

void segment_count(const struct segment *segment, struct berth_evict_info *info)
{
	info->ram_bytes += segment->size;
	info->pinned_bytes += segment->pin ? segment->size : 0;
}

void segment_abandon(struct segment *segment)
{
	if (segment->payer)
		budget_uncharge_backup(segment->payer, segment->node, segment->size);
	list_del(&segment->link);
	free(segment);
}

static bool unpin_segment(struct segment *segment)
{
	struct saved_error cause;
	int ret;

	if (!segment->pin)
		return true;
	error_save(&cause);
	ret = segment->pin->backend->unregister_host(segment->pin);
	error_restore(&cause);
	return !ret;
}

void segment_release(struct segment *segment)
{
	if (is_parents(segment)) {
		segment_abandon(segment);
	} else if (unpin_segment(segment)) {
		free_pages(segment->addr, segment->size);
		segment_abandon(segment);
	} else {
		list_del(&segment->link);
		pthread_mutex_lock(&refused_lock);
		list_add(&segment->link, &refused);
		pthread_mutex_unlock(&refused_lock);
	}
}

void segments_release(struct list *segments)
{
	struct segment *segment, *next;

	list_for_each_entry_safe(segment, next, segments, link)
		segment_release(segment);
}

void segments_retry(void)
{
	DEFINE_LIST(again);

	pthread_mutex_lock(&refused_lock);
	segments_move(&again, &refused);
	pthread_mutex_unlock(&refused_lock);
	segments_release(&again);
}

void segments_move(struct list *to, struct list *from)
{
	struct segment *segment, *next;

	list_for_each_entry_safe(segment, next, from, link) {
		list_del(&segment->link);
		list_add_tail(&segment->link, to);
	}
}
