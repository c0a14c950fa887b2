// SPDX-License-Identifier: MIT
/* Buffer objects, a GPU's page table, and accesses through it. */
#include <sys/mman.h>

#include "models/kfd/driver.h"

#define VM_SIZE (1ULL << 48)

uint64_t fault_address;

/* Copies between buffers, and fills, go through here. */
static uint32_t bounce[64 * KiB];

void object_count(const struct object *object, int sign)
{
	if (object->permanent || object->queues)
		return;
	if (object->user)
		model_count(registrations, sign);
	else
		model_count(buffers, sign);
	model_count(mappings, sign * (int)object->mappings);
}

void object_add_mapping(struct object *object)
{
	object_count(object, -1);
	object->mappings++;
	object_count(object, 1);
}

static struct offer *offer_of(const struct file *file, const struct model_buffer *buffer)
{
	return ranges_find(&file->offers, buffer->offset, buffer->offset + 1);
}

/* drm_vma_node_allow */
static int add_offer(struct file *file, const struct object *object)
{
	struct model_buffer *buffer = object->buffer;
	struct offer *offer = offer_of(file, buffer);
	struct range range = { buffer->offset, buffer->offset + buffer->size };

	if (!offer)
		return ranges_insert(&file->offers,
				     &(struct offer){ range, buffer, object->foreign, 1 });
	offer->objects++;
	return 0;
}

struct object *object_create(struct file *file, const struct object *model)
{
	struct object *object = malloc(sizeof(*object));

	if (!object || add_offer(file, model)) {
		model_buffer_put(model->buffer);
		free(object);
		return NULL;
	}
	*object = *model;
	object_count(object, 1);
	return object;
}

/* amdgpu_gem_prime_import: on another device it becomes a buffer in GTT, which maps anywhere. */
struct object *object_import(struct file *file, struct model_buffer *buffer, uint64_t va)
{
	bool foreign = !same_package(file->gpu, buffer->tag[TAG_GPU]);
	bool vram =
		!foreign && buffer->tag[TAG_FLAGS] & ALLOC(VRAM) && !machine.gpus[file->gpu].apu;
	struct object model = {
		.buffer = buffer,
		.va = va,
		.flags = (vram ? ALLOC(VRAM) : ALLOC(GTT)) | ALLOC(WRITABLE) | ALLOC(EXECUTABLE),
		.gpu = file->gpu,
		.in_vram = vram,
		.foreign = foreign,
	};

	return object_create(file, &model);
}

void object_destroy(struct file *file, struct object *object)
{
	struct offer *offer = offer_of(file, object->buffer);

	if (!--offer->objects)
		ranges_delete(&file->offers, offer);
	object_count(object, -1);
	if (object->view)
		raw(munmap, object->view, object->view_size);
	if (object->dmabuf)
		model_buffer_put(object->dmabuf);
	model_buffer_put(object->buffer);
	free(object);
}

/* kfd_mem_export_dmabuf: the allocation's flags decide whether the file may be written. */
int buffer_export(struct model_buffer *buffer, int flags)
{
	flags &= O_CLOEXEC;
	if (buffer->tag[TAG_FLAGS] & ALLOC(WRITABLE))
		flags |= O_RDWR;
	return model_buffer_export(buffer, flags);
}

int vm_check(const struct mapping *mapping)
{
	uint64_t start = mapping->range.start, end = mapping->range.end;
	uint64_t offset = start - mapping->base;
	const struct object *object = mapping->object;

	if ((start | end | offset) % GPU_PAGE)
		return refuse(EINVAL, "amdgpu_vm_verify_parameters", "not whole pages");
	if (end <= start || end > VM_SIZE)
		return refuse(EINVAL, "amdgpu_vm_verify_parameters", "no range of the GPU's");
	if (offset > object->buffer->size || end - start > object->buffer->size - offset)
		return refuse(EINVAL, "amdgpu_vm_verify_parameters", "past the end of the buffer");
	return 0;
}

int vm_map(struct file *vm, const struct mapping *mapping)
{
	struct object *object = mapping->object;
	int err = vm_check(mapping);

	if (err)
		return err;
	if (ranges_find(&vm->mappings, mapping->range.start, mapping->range.end))
		return refuse(EINVAL, "amdgpu_vm_bo_map", "it overlaps a mapping");
	if (ranges_insert(&vm->mappings, mapping))
		return -ENOMEM;
	object_add_mapping(object);
	return 0;
}

void vm_unmap(struct file *vm, struct mapping *mapping)
{
	struct object *object = mapping->object;

	object_count(object, -1);
	object->mappings--;
	object->queues -= mapping->queues;
	object_count(object, 1);
	ranges_delete(&vm->mappings, mapping);
}

struct mapping *vm_lookup(int gpu, uint64_t address)
{
	const struct file *vm = process->devices[gpu].vm;

	return vm ? ranges_find(&vm->mappings, address, address + 1) : NULL;
}

bool gpu_sees_vram(int gpu, uint64_t address)
{
	const struct mapping *mapping = tlb_lookup(gpu, address);

	return mapping && mapping->object && mapping->object->buffer->tag[TAG_FLAGS] & ALLOC(VRAM);
}

/* What lies behind a GPU's address: part of a buffer, or the process's own memory. */
struct span {
	struct object *object; /* NULL: @position is a CPU address */
	uint64_t position, size;
};

static int translate(int gpu, uint64_t address, uint64_t size, bool write, struct span *span)
{
	const struct mapping *mapping = tlb_lookup(gpu, address);
	struct object *object;
	int64_t reach;

	fault_address = address;
	if (!mapping) {
		reach = svm_reach(gpu, address, write);
		*span = (struct span){ NULL, address, min_size(size, reach) };
		return reach < 0 ? reach : 0;
	}
	if (!mapping->readable && !mapping->writable)
		return -EFAULT;
	if (!(write ? mapping->writable : mapping->readable))
		return -EACCES;
	object = mapping->object;
	span->object = object->user ? NULL : object;
	span->position = object->user + (address - mapping->base);
	span->size = min_size(size, mapping->range.end - address);
	return 0;
}

static int span_read(const struct span *span, void *to)
{
	if (!span->object)
		return model_copy(to, (void *)span->position, span->size);
	return model_buffer_read(span->object->buffer, span->position, to, span->size);
}

static int span_write(const struct span *span, const void *from)
{
	if (!span->object)
		return model_copy((void *)span->position, from, span->size);
	return model_buffer_write(span->object->buffer, span->position, from, span->size);
}

static int access_bytes(int gpu, uint64_t address, char *bytes, uint64_t size, bool write)
{
	struct span span = { 0 };
	int err = 0;

	for (uint64_t done = 0; done < size && !err; done += span.size) {
		err = translate(gpu, address + done, size - done, write, &span);
		if (!err)
			err = write ? span_write(&span, bytes + done) :
				      span_read(&span, bytes + done);
	}
	return err;
}

int gpu_read(int gpu, void *to, uint64_t address, uint64_t size)
{
	return access_bytes(gpu, address, to, size, false);
}

int gpu_write(int gpu, uint64_t address, const void *from, uint64_t size)
{
	return access_bytes(gpu, address, (char *)from, size, true);
}

/* Zeros are left as holes, so that untouched memory stays free of cost when it is moved. */
static int write_bounced(const struct span *to)
{
	const char *bytes = (const char *)bounce;

	if (to->object && to->size >= 16 * GPU_PAGE && !bytes[0] &&
	    !memcmp(bytes, bytes + 1, to->size - 1))
		return model_buffer_clear(to->object->buffer, to->position, to->size);
	return span_write(to, bounce);
}

static int copy_span(struct span *to, struct span *from)
{
	to->size = min_size(to->size, from->size);
	if (to->object && from->object && to->size > sizeof(bounce)) {
		uint64_t hole = model_buffer_hole(from->object->buffer, from->position);

		to->size = min_size(to->size, hole ?: sizeof(bounce));
		if (hole)
			return model_buffer_clear(to->object->buffer, to->position, to->size);
	}
	from->size = to->size;
	if (!to->object)
		return span_read(from, (void *)to->position);
	if (!from->object)
		return span_write(to, (void *)from->position);
	return span_read(from, bounce) ?: write_bounced(to);
}

int gpu_copy(int gpu, uint64_t to, uint64_t from, uint64_t size)
{
	struct span source, target = { 0 };
	int err = 0;

	for (uint64_t done = 0; done < size && !err; done += target.size) {
		err = translate(gpu, from + done, size - done, false, &source);
		err = err ?: translate(gpu, to + done, size - done, true, &target);
		err = err ?: copy_span(&target, &source);
	}
	return err;
}

/* Whole pages of a buffer become a hole, at no cost in time or memory. */
static int fill_zeros(int gpu, uint64_t to, uint64_t size)
{
	static const char zeros[64 * KiB];
	struct span span = { 0 };
	int err = 0;

	for (uint64_t done = 0; done < size && !err; done += span.size) {
		err = translate(gpu, to + done, size - done, true, &span);
		if (!err && span.object) {
			err = model_buffer_clear(span.object->buffer, span.position, span.size);
		} else if (!err) {
			span.size = min_size(span.size, sizeof(zeros));
			err = span_write(&span, zeros);
		}
	}
	return err;
}

/* @to is aligned for @pattern, unless all its bytes are the same. */
int gpu_fill(int gpu, uint64_t to, uint32_t pattern, uint64_t size)
{
	size_t filled = min_size(align_up(size, sizeof(*bounce)), sizeof(bounce));
	struct span span = { 0 };
	int err = 0;

	if (!pattern)
		return fill_zeros(gpu, to, size);
	for (size_t i = 0; i < filled / sizeof(*bounce); i++)
		bounce[i] = pattern;
	for (uint64_t done = 0; done < size && !err; done += span.size) {
		err = translate(gpu, to + done, min_size(size - done, filled), true, &span);
		err = err ?: write_bounced(&span);
	}
	return err;
}

/* A userptr's page may have gone, or become read-only, since it was mapped. */
static int check_user_word(void *word, bool write)
{
	void *page = (void *)align_down((uintptr_t)word, getpagesize());
	char byte;

	/* With no length, it fails only on a kernel that lacks the advice. */
	if (write && raw(madvise, page, 1L, MADV_POPULATE_WRITE) &&
	    !raw(madvise, page, 0L, MADV_POPULATE_WRITE))
		return -EFAULT;
	return model_copy(&byte, word, 1);
}

static int find_word(int gpu, uint64_t address, size_t size, bool write, void **word)
{
	struct span span;
	int err = translate(gpu, address, size, write, &span);

	if (err || address % size)
		return err ?: -EFAULT;
	if (!span.object) {
		*word = (void *)span.position;
		return check_user_word(*word, write);
	}
	if (!span.object->view) {
		span.object->view = map_view(span.object->buffer);
		span.object->view_size = span.object->buffer->size;
	}
	if (!span.object->view)
		return -ENOMEM;
	*word = span.object->view + span.position;
	return 0;
}

int gpu_store(int gpu, uint64_t address, uint64_t value, size_t size)
{
	void *word;
	int err = find_word(gpu, address, size, true, &word);

	if (!err && size == sizeof(uint32_t))
		store_release((uint32_t *)word, value);
	else if (!err)
		store_release((uint64_t *)word, value);
	return err;
}

int gpu_load(int gpu, uint64_t address, uint64_t *value, size_t size)
{
	void *word;
	int err = find_word(gpu, address, size, false, &word);

	*value = 0;
	if (!err && size == sizeof(uint32_t))
		*value = load_acquire((uint32_t *)word);
	else if (!err)
		*value = load_acquire((uint64_t *)word);
	return err;
}

int gpu_add(int gpu, uint64_t address, uint64_t value)
{
	void *word;
	int err = find_word(gpu, address, sizeof(value), true, &word);

	if (!err)
		__atomic_add_fetch((uint64_t *)word, value, __ATOMIC_SEQ_CST);
	return err;
}
