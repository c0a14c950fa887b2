// SPDX-License-Identifier: MIT
/* The GEM handles and SDMA queues that the processes of a run compete for. */
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>

#include "models/kfd/devices.h"
#include "models/kfd/driver.h"

static struct shared_device *shared_devices;

bool devices_attach(void)
{
	size_t size = machine.gpu_count * sizeof(*shared_devices);
	char path[PATH_MAX];
	long addr;
	int fd;

	snprintf(path, sizeof(path), "%s/devices", model_folder());
	fd = raw(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
	addr = raw(mmap, NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0L);
	raw(close, fd);
	if (addr < 0)
		return false;
	raw(madvise, addr, size, MADV_DONTDUMP);
	shared_devices = (struct shared_device *)addr;
	return true;
}

/* Needs state_lock(). */
static struct tenant this_tenant(void)
{
	int slot = state_own_slot();

	return (struct tenant){ state->processes[slot].pid, slot };
}

/* Needs state_lock(). It is as recent as the last state_reap(). */
static bool is_alive(struct tenant tenant)
{
	return tenant.pid && state->processes[tenant.slot].pid == tenant.pid;
}

static struct shared_device *package_of(int gpu)
{
	int first = 0;

	while (!same_package(first, gpu))
		first++;
	return &shared_devices[first];
}

static void gem_clear(struct shared_device *device, uint32_t number)
{
	device->gem[number] = (struct gem_handle){ 0 };
	device->gem_first_free = min_size(device->gem_first_free, number);
}

/*
 * A program that calls exec() keeps its pid and may get its old slot again. So each new KFD process
 * also clears what stands under its own name.
 */
void devices_reap(void)
{
	struct tenant self;

	state_lock();
	self = this_tenant();
	state_reap();
	for (int gpu = 0; gpu < machine.gpu_count; gpu++) {
		struct shared_device *device = &shared_devices[gpu];

		for (uint32_t number = 1; number < device->gem_end; number++)
			if (!is_alive(device->gem[number].tenant) ||
			    device->gem[number].tenant.slot == self.slot)
				gem_clear(device, number);
		for (uint32_t i = 0; i < device->sdma_end; i++)
			if (device->sdma[i].tenant.slot == self.slot)
				device->sdma[i].tenant.pid = 0;
	}
	state_unlock();
}

static uint32_t buffer_index(const struct model_buffer *buffer)
{
	return container_of(buffer, struct shared_buffer, buffer) - state->buffers;
}

int gem_handle_create(int gpu, const struct model_buffer *buffer)
{
	struct shared_device *device = package_of(gpu);
	uint32_t number;

	state_lock();
	number = max_size(device->gem_first_free, 1);
	while (number < MAX_BUFFERS && is_alive(device->gem[number].tenant))
		number++;
	if (number < MAX_BUFFERS) {
		device->gem[number] = (struct gem_handle){ this_tenant(), buffer_index(buffer) };
		device->gem_first_free = number + 1;
		device->gem_end = max_size(device->gem_end, number + 1);
	}
	state_unlock();
	return number < MAX_BUFFERS ? (int)number : -ENOMEM;
}

uint32_t gem_handle_find(int gpu, const struct model_buffer *buffer)
{
	const struct shared_device *device = package_of(gpu);
	uint32_t number, index = buffer_index(buffer);

	state_lock();
	for (number = device->gem_end ? device->gem_end - 1 : 0; number; number--)
		if (device->gem[number].buffer == index && is_alive(device->gem[number].tenant))
			break;
	state_unlock();
	return number;
}

void gem_handle_delete(int gpu, uint32_t number)
{
	state_lock();
	gem_clear(package_of(gpu), number);
	state_unlock();
}

struct model_buffer *gem_handle_get(int gpu, uint32_t number)
{
	const struct gem_handle *handle = &package_of(gpu)->gem[number];
	struct model_buffer *buffer = NULL;

	state_lock();
	if (is_alive(handle->tenant)) {
		buffer = &state->buffers[handle->buffer].buffer;
		buffer_hold(buffer);
	}
	state_unlock();
	return buffer;
}

static struct sdma_slot *sdma_slot_find(struct shared_device *device, uint32_t engine,
					uint32_t index)
{
	for (struct sdma_slot *slot = device->sdma; slot < device->sdma + device->sdma_end; slot++)
		if (is_alive(slot->tenant) && slot->engine == engine && slot->index == index)
			return slot;
	return NULL;
}

bool sdma_slot_take(int gpu, uint32_t engine, uint32_t index)
{
	struct shared_device *device = &shared_devices[gpu];
	struct sdma_slot *slot = device->sdma;
	bool taken = false;

	state_lock();
	if (sdma_slot_find(device, engine, index))
		state_reap();
	while (slot < device->sdma + MAX_SDMA_QUEUES && is_alive(slot->tenant))
		slot++;
	if (slot < device->sdma + MAX_SDMA_QUEUES && !sdma_slot_find(device, engine, index)) {
		*slot = (struct sdma_slot){ this_tenant(), engine, index };
		device->sdma_end = max_size(device->sdma_end, slot - device->sdma + 1);
		taken = true;
	}
	state_unlock();
	return taken;
}

void sdma_slot_give_back(int gpu, uint32_t engine, uint32_t index)
{
	struct sdma_slot *slot;

	state_lock();
	slot = sdma_slot_find(&shared_devices[gpu], engine, index);
	if (slot)
		slot->tenant.pid = 0;
	state_unlock();
}
