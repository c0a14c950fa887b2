// SPDX-License-Identifier: MIT
/*
 * The GEM handles behind KFD's buffers. Since Linux 6.8 those of a device are all in one file,
 * adev->kfd.client.file, which does not count a handle's users. The driver shares that file
 * among all processes; the model has one in each.
 */
#include "models/kfd/driver.h"

static struct table *client_of(int gpu)
{
	int first = 0;

	while (!same_package(first, gpu))
		first++;
	return &process->devices[first].client;
}

int client_create_handle(struct object *object)
{
	int id = table_add(client_of(object->gpu), object->buffer, 1);

	object->gem_handle = id < 0 ? 0 : id;
	return id < 0 ? id : 0;
}

/* drm_gem_prime_fd_to_handle: a dma-buf that the file knows gives the handle that it has. */
int client_import_handle(struct object *object)
{
	const struct table *client = client_of(object->gpu);

	model_buffer_get(object->buffer);
	object->dmabuf = object->buffer;
	for (size_t id = 1; id < client->room; id++) {
		if (table_get(client, id) == object->buffer) {
			object->gem_handle = id;
			return 0;
		}
	}
	return client_create_handle(object);
}

/* drm_gem_handle_delete: the number goes, whichever buffer has it by now. */
void client_delete_handle(const struct object *object)
{
	struct table *client = client_of(object->gpu);

	if (table_get(client, object->gem_handle))
		table_remove(client, object->gem_handle);
}

/* kfd_mem_export_dmabuf: only the first export looks the number up. */
int client_export(struct object *object)
{
	struct model_buffer *found = object->buffer;

	if (object->dmabuf)
		return 0;
	if (since(SINCE_GEM_VA))
		found = table_get(client_of(object->gpu), object->gem_handle);
	if (!found)
		return refuse(ENOENT, "kfd_mem_export_dmabuf",
			      "another FREE deleted its GEM handle");
	if (found->gpu == MODEL_LENT)
		return refuse(EPERM, "amdgpu_gem_prime_export", "it is a userptr");
	model_buffer_get(found);
	object->dmabuf = found;
	return 0;
}

static void set_fenced(const struct model_buffer *buffer, bool fenced)
{
	for (int gpu = 0; gpu < machine.gpu_count; gpu++) {
		const struct table *handles = &process->devices[gpu].handles;

		for (size_t id = 0; id < handles->room; id++) {
			struct object *object = table_get(handles, id);

			if (object && object->buffer == buffer)
				object->unfenced = !fenced;
		}
	}
}

/* import_obj_create */
void add_eviction_fence(const struct model_buffer *buffer)
{
	process->ever_imported = true;
	set_fenced(buffer, true);
}

/* amdgpu_amdkfd_remove_eviction_fence takes the fence off the memory, and so off every handle. */
void remove_eviction_fence(const struct model_buffer *buffer)
{
	if (process->ever_imported)
		set_fenced(buffer, false);
}

uint64_t count_unfenced(void)
{
	uint64_t count = 0;

	for (int gpu = 0; gpu < machine.gpu_count; gpu++) {
		const struct table *handles = &process->devices[gpu].handles;

		for (size_t id = 0; id < handles->room; id++) {
			const struct object *object = table_get(handles, id);

			count += object && object->unfenced;
		}
	}
	return count;
}
