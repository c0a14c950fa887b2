// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <string.h>

#include "lib/base/error.h"
#include "lib/base/stable.h"
#include "lib/heap/slab.h"

#define LINEAR_CLASSES 16
#define CLASSES_PER_DOUBLING (1 << CLASS_SHIFT)
#define SLAB_MIN (SLOTS_MAX * SMALL_STEP)
#define SLOTS_MIN 8

uint8_t size_classes[SMALL_MAX / SMALL_STEP];

static struct stable_list unused_slabs[NR_CLASSES];

size_t class_size(unsigned int size_class)
{
	unsigned int above = size_class - LINEAR_CLASSES;
	size_t step;

	if (size_class < LINEAR_CLASSES)
		return (size_class + 1) * SMALL_STEP;
	step = (size_t)LINEAR_CLASSES * SMALL_STEP / CLASSES_PER_DOUBLING
	       << above / CLASSES_PER_DOUBLING;
	return step * (CLASSES_PER_DOUBLING + above % CLASSES_PER_DOUBLING + 1);
}

static void fill_size_classes(void)
{
	unsigned int size_class = 0;

	for (size_t i = 0; i < ARRAY_SIZE(size_classes); i++) {
		if ((i + 1) * SMALL_STEP > class_size(size_class))
			size_class++;
		size_classes[i] = size_class;
	}
}

void size_classes_init(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_size_classes);
}

static size_t slab_size(unsigned int size_class)
{
	return max_size(SLAB_MIN, align_up(SLOTS_MIN * class_size(size_class), INDEX_PAGE));
}

static struct slab *slab_record(unsigned int size_class)
{
	size_t size = class_size(size_class), nr_slots = slab_size(size_class) / size;
	struct slab *slab = stable_get(&unused_slabs[size_class],
				       sizeof(*slab) + nr_slots * sizeof(slab->states[0]));

	if (slab && !slab->size) {
		slab->reciprocal = ((1ULL << RECIPROCAL_SHIFT) + size - 1) / size;
		slab->size = size;
		slab->nr_slots = nr_slots;
		slab->size_class = size_class;
	}
	return slab;
}

static int slab_create(struct heap *heap, struct heap_source *source, unsigned int size_class,
		       struct slab **created)
{
	struct slab *slab = slab_record(size_class);
	struct extent *extent;
	struct interval unused;
	int ret;

	if (!slab)
		return fail_no_metadata();
	ret = heap_alloc(heap, source, slab_size(size_class), INDEX_PAGE, &extent, &unused);
	if (ret) {
		stable_put(&unused_slabs[size_class], slab);
		return ret;
	}
	extent->kind = EXTENT_SLAB;
	extent->slab = slab;

	store_release(&slab->addr, extent->addr);
	store_release(&slab->heap, heap);
	store_release(&slab->heap_slot, heap->slot);
	list_init(&slab->link);
	slab->extent = extent;
	slab->nr_free = slab->nr_slots;
	memset(slab->free_map, 0, sizeof(slab->free_map));
	memset(slab->free_map, 0xff, slab->nr_slots / 64 * sizeof(slab->free_map[0]));
	if (slab->nr_slots % 64)
		slab->free_map[slab->nr_slots / 64] = (1ULL << slab->nr_slots % 64) - 1;
	index_set_slab(extent->addr, extent->size, slab);
	*created = slab;
	return 0;
}

void slab_destroy(struct heap *heap, struct slab *slab)
{
	for (size_t i = 0; slab->nr_free < slab->nr_slots && i < slab->nr_slots; i++)
		store_release(&slab->states[i], 0);
	list_del(&slab->link);
	index_set_slab(slab->addr, slab->extent->size, NULL);
	heap_free(heap, slab->extent, false);
	stable_put(&unused_slabs[slab->size_class], slab);
}

/* Puts a slab that nobody owns where it belongs. */
static void slab_settle(struct heap *heap, struct slab *slab)
{
	if (slab->nr_free == slab->nr_slots)
		slab_destroy(heap, slab);
	else if (slab->nr_free && list_empty(&slab->link))
		list_add(&slab->link, &heap->partial[slab->size_class]);
}

void slab_disown(struct heap *heap, struct slab **owned)
{
	if (!*owned)
		return;
	(*owned)->owned = false;
	slab_settle(heap, *owned);
	*owned = NULL;
}

/* Takes a slab off the partial list, parking those that @source bars. NULL if none is left. */
static int take_partial(struct heap *heap, struct heap_source *source, unsigned int size_class,
			struct slab **taken)
{
	struct list *partial = &heap->partial[size_class];

	*taken = NULL;
	while (!*taken && !list_empty(partial)) {
		struct slab *slab = list_first_entry(partial, struct slab, link);
		struct interval barred;
		int ret = 0;

		if (unlikely(source->admit))
			ret = source->admit(source, slab->addr, slab->extent->size, &barred);
		if (ret < 0)
			return ret;
		list_del(&slab->link);
		if (ret)
			list_add(&slab->link, &heap->parked_slabs);
		else
			*taken = slab;
	}
	return 0;
}

static int slab_adopt(struct heap *heap, struct heap_source *source, unsigned int size_class,
		      struct slab **owned)
{
	struct slab *slab;
	int ret;

	slab_disown(heap, owned);
	ret = take_partial(heap, source, size_class, &slab);
	if (!ret && !slab)
		ret = slab_create(heap, source, size_class, &slab);
	if (ret)
		return ret;
	slab->owned = true;
	*owned = slab;
	return 0;
}

int slab_take(struct heap *heap, struct heap_source *source, unsigned int size_class,
	      struct slab **owned, struct slot *slots, unsigned int count)
{
	struct slab *slab;
	uint64_t *word;

	if (!*owned || !(*owned)->nr_free) {
		int ret = slab_adopt(heap, source, size_class, owned);

		if (ret)
			return ret;
	}
	slab = *owned;
	count = min_size(count, slab->nr_free);
	slab->nr_free -= count;
	word = slab->free_map;
	/* Backwards, so that a cache hands them out in rising order. */
	for (struct slot *slot = slots + count; slot-- > slots;) {
		size_t index;

		while (!*word)
			word++;
		index = (word - slab->free_map) * 64 + __builtin_ctzll(*word);
		*word &= *word - 1;
		slot->ptr = (void *)(slab->addr + index * slab->size);
		slot->state = &slab->states[index];
	}
	return count;
}

void slab_give(struct heap *heap, void *ptr)
{
	struct slab *slab = entry_slab(index_entry((uintptr_t)ptr));
	size_t index = slab_slot(slab, (uintptr_t)ptr - slab->addr);

	slab->free_map[index / 64] |= 1ULL << index % 64;
	slab->nr_free++;
	if (!slab->owned)
		slab_settle(heap, slab);
}
