// SPDX-License-Identifier: MIT
/*
 * The GEM handles behind KFD's buffers. Since Linux 6.8 those of a device are all in one file,
 * adev->kfd.client.file, which all processes share and which does not count a handle's users.
 */
#include "models/kfd/driver.h"

int client_create_handle(struct object *object)
{
	int number = gem_handle_create(object->gpu, object->buffer);

	object->gem_handle = number < 0 ? 0 : number;
	return number < 0 ? number : 0;
}

/* drm_gem_prime_fd_to_handle: a dma-buf that the file knows gives the handle that it has. */
int client_import_handle(struct object *object)
{
	model_buffer_get(object->buffer);
	object->dmabuf = object->buffer;
	object->gem_handle = gem_handle_find(object->gpu, object->buffer);
	return object->gem_handle ? 0 : client_create_handle(object);
}

/* drm_gem_handle_delete: the number goes, whichever buffer has it by now. */
void client_delete_handle(const struct object *object)
{
	if (object->gem_handle)
		gem_handle_delete(object->gpu, object->gem_handle);
}

/* kfd_mem_export_dmabuf: only the first export looks the number up. */
int client_export(struct object *object)
{
	struct model_buffer *found = object->buffer;

	if (object->dmabuf)
		return 0;
	if (since(SINCE_GEM_VA))
		found = gem_handle_get(object->gpu, object->gem_handle);
	else
		model_buffer_get(found);
	if (!found)
		return refuse(ENOENT, "kfd_mem_export_dmabuf",
			      "another FREE deleted its GEM handle");
	if (found->gpu == MODEL_LENT) {
		model_buffer_put(found);
		return refuse(EPERM, "amdgpu_gem_prime_export", "it is a userptr");
	}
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
