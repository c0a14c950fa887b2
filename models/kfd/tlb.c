// SPDX-License-Identifier: MIT
/*
 * What a GPU still believes after GEM_VA. amdgpu_vm_tlb_flush() only counts such a change, and
 * leaves the flush to the next kfd_flush_tlb(). With the quirk "stale-tlb" a GPU sees the old
 * state until then, which is the worst that hardware may do.
 */
#include <sys/mman.h>

#include "models/kfd/driver.h"

/* A stale entry holds no reference, so its buffer may be freed under it. */
struct stale_entry {
	struct mapping mapping; /* its object is a copy of the entry's own, or NULL for a hole */
	uint64_t buffer_offset; /* which tells the buffer from a later one in its place */
};

static void add_entry(struct file *vm, const struct mapping *old, uint64_t start, uint64_t end)
{
	struct stale_entry entry = { .mapping = *old };
	struct object *copy = old->object ? malloc(sizeof(*copy)) : NULL;

	if (copy) {
		*copy = (struct object){ .buffer = old->object->buffer };
		entry.buffer_offset = copy->buffer->offset;
	}
	entry.mapping.range = (struct range){ start, end };
	entry.mapping.object = copy;
	vm->stale.item_size = sizeof(entry);
	if (ranges_insert(&vm->stale, &entry))
		free(copy);
}

void tlb_keep(struct file *vm, const struct mapping *old)
{
	uint64_t start = old->range.start, end = old->range.end;

	if (!vm->acquired || !model_number("stale-tlb", 0))
		return;
	/* Where an entry is stale already, the GPU believes that older one. */
	while (start < end) {
		const struct range *next = ranges_find(&vm->stale, start, end);
		uint64_t gap_end = next ? next->start : end, resume = next ? next->end : end;

		if (gap_end > start)
			add_entry(vm, old, start, gap_end);
		start = resume;
	}
}

void tlb_flush(int gpu)
{
	struct file *vm = process->devices[gpu].vm;
	struct stale_entry *entries = vm->stale.items;

	for (size_t i = 0; i < vm->stale.count; i++) {
		struct object *copy = entries[i].mapping.object;

		if (copy && copy->view)
			raw(munmap, copy->view, copy->view_size);
		free(copy);
	}
	vm->stale.count = 0;
}

const struct mapping *tlb_lookup(int gpu, uint64_t address)
{
	static const struct mapping nothing;
	const struct file *vm = process->devices[gpu].vm;
	const struct stale_entry *entry = vm ? ranges_find(&vm->stale, address, address + 1) : NULL;
	const struct object *object = entry ? entry->mapping.object : NULL;

	if (!entry)
		return vm_lookup(gpu, address);
	/* Hardware would reach whatever has the freed memory now. The model faults. */
	return object && object->buffer->offset == entry->buffer_offset ? &entry->mapping :
									  &nothing;
}
