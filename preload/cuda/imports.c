// SPDX-License-Identifier: MIT
/*
 * A library that is linked with a newer driver may import a function that the shim does not
 * export, and one that was loaded with RTLD_DEEPBIND ignores the shim. The loader binds such an
 * import to the driver itself, so the front rewrites it.
 */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "preload/cuda/call.h"

/* Both supported machines are 64-bit, and have relocations with addends. */
struct loaded_object {
	uintptr_t base;
	const Elf64_Dyn *dynamic;
	uintptr_t relro_start, relro_end;
	char *path;
};

struct loaded_objects {
	struct loaded_object *items;
	size_t count;
	unsigned long long loads, unloads; /* The loader's counts when they were listed. */
};

/* Those that have been checked. A thread that finds the lock taken leaves the work to its holder. */
static struct loaded_objects checked;
static pthread_mutex_t checked_lock = PTHREAD_MUTEX_INITIALIZER;

static int count_loads(struct dl_phdr_info *info, size_t size __maybe_unused, void *loads)
{
	*(unsigned long long *)loads = info->dlpi_adds;
	return 1;
}

static int list_object(struct dl_phdr_info *info, size_t size __maybe_unused, void *data)
{
	struct loaded_object object = { info->dlpi_addr, .path = strdup(info->dlpi_name) };
	struct loaded_objects *objects = data;

	objects->items = reallocarray(objects->items, objects->count + 1, sizeof(object));
	if (!object.path || !objects->items)
		gate_die("cannot share the GPU: out of host memory");
	for (size_t i = 0; i < info->dlpi_phnum; i++) {
		const Elf64_Phdr *header = &info->dlpi_phdr[i];
		uintptr_t start = object.base + header->p_vaddr;

		if (header->p_type == PT_DYNAMIC)
			object.dynamic = (const Elf64_Dyn *)start;
		if (header->p_type == PT_GNU_RELRO) {
			object.relro_start = align_down(start, getpagesize());
			object.relro_end = align_down(start + header->p_memsz, getpagesize());
		}
	}
	objects->items[objects->count++] = object;
	objects->loads = info->dlpi_adds;
	objects->unloads = info->dlpi_subs;
	return 0;
}

static uint64_t entry_value(const struct loaded_object *object, int64_t tag)
{
	const Elf64_Dyn *entry = object->dynamic;

	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_tag ? entry->d_un.d_val : 0;
}

/* The loader has added the base already, unless the section is read-only. */
static const void *entry_address(const struct loaded_object *object, int64_t tag)
{
	uintptr_t value = entry_value(object, tag);

	return (const void *)(value && value < object->base ? value + object->base : value);
}

static void rewrite(const struct loaded_object *object, void **place, void *thunk)
{
	uintptr_t page = align_down((uintptr_t)place, getpagesize());
	bool sealed = page >= object->relro_start && page < object->relro_end;

	if (sealed && mprotect((void *)page, getpagesize(), PROT_READ | PROT_WRITE))
		gate_die("cannot share the GPU: %s calls the driver in a way that cannot be gated",
			 object->path);
	store_release(place, thunk);
	if (sealed)
		mprotect((void *)page, getpagesize(), PROT_READ);
}

/* An import that is bound lazily still points into its own object. */
static bool awaits_binding(const struct loaded_object *object, void *target)
{
	struct link_map *owner;
	Dl_info info;

	return dladdr1(target, &info, (void **)&owner, RTLD_DL_LINKMAP) &&
	       owner->l_ld == object->dynamic;
}

static void check_import(const struct loaded_object *object, const char *name, void **place)
{
	void *library = dlopen(library_of(name), RTLD_LAZY | RTLD_NOLOAD), *real;

	if (!library)
		return;
	real = load_relaxed(&shim)->real_dlsym(library, name);
	if (real && (*place == real || awaits_binding(object, *place)))
		rewrite(object, place, route_symbol(name, real));
	dlclose(library);
}

static void check_relocations(const struct loaded_object *object, int64_t table, int64_t size,
			      size_t from)
{
	const Elf64_Rela *relocations = entry_address(object, table);
	const Elf64_Sym *symbols = entry_address(object, DT_SYMTAB);
	const char *names = entry_address(object, DT_STRTAB);
	size_t count = entry_value(object, size) / sizeof(*relocations);

	for (size_t i = from; relocations && i < count; i++) {
		const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];

		if (symbol->st_shndx == SHN_UNDEF && library_of(names + symbol->st_name))
			check_import(object, names + symbol->st_name,
				     (void **)(object->base + relocations[i].r_offset));
	}
}

/* Opening the object waits for a thread that is still relocating it, and keeps it loaded. */
static void check_object(const struct loaded_object *object)
{
	void *handle = dlopen(*object->path ? object->path : NULL, RTLD_LAZY | RTLD_NOLOAD);
	struct link_map *map;

	if (!handle)
		return;
	if (!dlinfo(handle, RTLD_DI_LINKMAP, &map) && map->l_ld == object->dynamic) {
		check_relocations(object, DT_RELA, DT_RELASZ, entry_value(object, DT_RELACOUNT));
		check_relocations(object, DT_JMPREL, DT_PLTRELSZ, 0);
	}
	dlclose(handle);
}

/* After an unload, another object may have come to the same address. */
static bool was_checked(const struct loaded_objects *now, const struct loaded_object *object)
{
	for (size_t i = 0; i < checked.count; i++)
		if (checked.items[i].dynamic == object->dynamic)
			return now->unloads == checked.unloads;
	return false;
}

void imports_check(void)
{
	struct loaded_objects now = { 0 };

	if (pthread_mutex_trylock(&checked_lock))
		return;
	dl_iterate_phdr(count_loads, &now.loads);
	if (now.loads != checked.loads) {
		dl_iterate_phdr(list_object, &now);
		for (size_t i = 0; i < now.count; i++) {
			if (now.items[i].dynamic && !was_checked(&now, &now.items[i]))
				check_object(&now.items[i]);
			free(now.items[i].path);
		}
		free(checked.items);
		checked = now;
	}
	pthread_mutex_unlock(&checked_lock);
}
