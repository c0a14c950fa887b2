// SPDX-License-Identifier: MIT
/* Which paths lead into the model's own tree, and who may open them. */
#include <stdio.h>
#include <sys/sysmacros.h>

#include "models/kfd/driver.h"

/* The model's alone, whatever the real machine has there. */
static const char *const owned[] = {
	"/dev/kfd",	  "/dev/dri",		"/sys/class/kfd", "/sys/devices/virtual/kfd",
	"/sys/class/drm", "/sys/dev/char/226:", "/proc/modules",  "/sys/module/amdgpu",
};

/* The real machine's, but for the entries that the model adds. */
static const char *const shared[] = {
	"/sys/bus/pci/devices/",
	"/sys/devices/platform/",
	"/sys/devices/system/node/node",
};

static const char *after(const char *name, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(name, prefix, length) ? NULL : name + length;
}

static bool redirect(struct path *path, const char *name, int length)
{
	return attach() && snprintf(path->buffer, sizeof(path->buffer), "%s/root%.*s",
				    model_folder(), length, name) < (int)sizeof(path->buffer);
}

static bool is_ours(struct path *path, const char *name)
{
	const char *rest;

	for (size_t i = 0; i < ARRAY_SIZE(owned); i++) {
		rest = after(name, owned[i]);
		if (rest && (!*rest || *rest == '/' || rest[-1] == ':'))
			return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
		rest = after(name, shared[i]);
		if (rest && *rest)
			return redirect(path, name, strchrnul(rest, '/') - name) &&
			       !raw(faccessat, AT_FDCWD, path->buffer, F_OK);
	}
	return false;
}

static void find_render_node(struct path *path, const char *number)
{
	char *end;
	unsigned long minor = strtoul(number, &end, 10);

	for (int gpu = 0; gpu < machine.gpu_count && !*end; gpu++) {
		if (machine.gpus[gpu].minor != minor)
			continue;
		if (quirk_names("no-render-node", gpu))
			path->name = "/proc/self/no-render-node";
		else
			path->kind = PATH_RENDER;
		path->gpu = gpu;
	}
}

/* node_show and its kin: a denied GPU keeps its files, but they cannot be read. */
static void find_hidden(struct path *path, const char *name)
{
	const char *rest = strstr(name, "/topology/nodes/");
	struct stat info;

	for (int gpu = 0; rest && gpu < machine.gpu_count; gpu++)
		if (machine.gpus[gpu].node ==
			    strtoul(rest + strlen("/topology/nodes/"), NULL, 10) &&
		    quirk_names("hidden", gpu) &&
		    !raw(newfstatat, AT_FDCWD, path->name, &info, 0) && S_ISREG(info.st_mode))
			path->kind = PATH_HIDDEN;
}

void path_resolve(struct path *path, const char *name)
{
	int saved = errno;
	const char *rest;

	path->kind = PATH_PLAIN;
	path->name = name;
	path->gpu = 0;
	if (!name || name[0] != '/')
		return;
	while (name[1] == '/')
		name++;
	if (is_ours(path, name) && redirect(path, name, strlen(name))) {
		path->name = path->buffer;
		rest = after(name, "/dev/dri/renderD");
		if (rest)
			find_render_node(path, rest);
		else if (!strcmp(name, "/dev/kfd"))
			path->kind = PATH_KFD;
		else
			find_hidden(path, name);
	}
	errno = saved;
}

int path_permission(const struct path *path)
{
	if (path->kind == PATH_KFD && model_number("no-kfd-access", 0))
		return -EACCES;
	if (path->kind == PATH_RENDER && model_number("no-render-access", 0))
		return -EACCES;
	if (path->kind == PATH_RENDER && quirk_names("hidden", path->gpu))
		return refuse(EPERM, "devcgroup_inode_permission", "the cgroup denies this GPU");
	return 0;
}

int path_open_special(const struct path *path, int flags)
{
	static const enum file_kind kinds[] = {
		[PATH_KFD] = FILE_KFD,
		[PATH_RENDER] = FILE_RENDER,
		[PATH_HIDDEN] = FILE_DENIED,
	};

	return path_permission(path) ?: file_open(kinds[path->kind], path->gpu, flags);
}

void device_stat(struct stat *info, bool render, int gpu)
{
	info->st_mode = S_IFCHR | 0660;
	info->st_nlink = 1;
	info->st_uid = 0;
	info->st_gid = machine.group;
	info->st_rdev = render ? makedev(DRM_MAJOR_NUMBER, machine.gpus[gpu].minor) :
				 makedev(KFD_MAJOR_NUMBER, 0);
}
