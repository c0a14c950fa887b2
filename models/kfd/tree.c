// SPDX-License-Identifier: MIT
/* Writes the files that the model shows in /sys, /dev and /proc, below the run's "root". */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "models/kfd/topology.h"

#define KFD_DEVICE "sys/devices/virtual/kfd/kfd"

/* The first failure. Later steps are tried anyway, which keeps the callers plain. */
static int failure;

static void check(bool failed)
{
	if (failed && !failure)
		failure = errno;
}

/* Makes the missing folders on the way to @path. */
static void make_parents(char *path)
{
	char *slash = strrchr(path, '/');

	*slash = '\0';
	if (mkdir(path, 0755) && errno == ENOENT) {
		make_parents(path);
		mkdir(path, 0755);
	}
	*slash = '/';
}

static __printf(2, 0) void make_path(char *path, const char *fmt, va_list args)
{
	int length = snprintf(path, PATH_MAX / 2, "%s/root/", model_folder());

	vsnprintf(path + min_size(length, PATH_MAX / 2), PATH_MAX / 2, fmt, args);
	make_parents(path);
}

static __printf(2, 3) void put_file(const char *contents, const char *fmt, ...)
{
	ssize_t length = strlen(contents);
	char path[PATH_MAX];
	va_list args;
	int fd;

	va_start(args, fmt);
	make_path(path, fmt, args);
	va_end(args);
	fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
	check(fd < 0 || write(fd, contents, length) != length);
	if (fd >= 0)
		close(fd);
}

static __printf(2, 3) void put_link(const char *target, const char *fmt, ...)
{
	char path[PATH_MAX];
	va_list args;

	va_start(args, fmt);
	make_path(path, fmt, args);
	va_end(args);
	check(symlink(target, path));
}

/* Text that lasts until the next call. */
static __printf(1, 2) const char *line(const char *fmt, ...)
{
	static char buffer[256];
	va_list args;

	va_start(args, fmt);
	vsnprintf(buffer, sizeof(buffer), fmt, args);
	va_end(args);
	return buffer;
}

static void put_node(struct node *node, size_t index)
{
	char *folder = text(KFD_DEVICE "/topology/nodes/%zu", index);

	for (enum part part = 0; part < PART_KINDS; part++) {
		const char *name = part_folders[part];
		char *path = text("%s/root/%s/%s/", model_folder(), folder, name);

		make_parents(path);
		free(path);
		set_property(&node->properties, line("%s_count", name), node->parts[part].count);
		for (size_t i = 0; i < node->parts[part].count; i++)
			put_file(node->parts[part].properties[i], "%s/%s/%zu/properties", folder,
				 name, i);
	}
	put_file(node->properties, "%s/properties", folder);
	put_file(node->name, "%s/name", folder);
	put_file(line("%u\n", node->gpu_id), "%s/gpu_id", folder);
	free(folder);

	/* libhsakmt takes a CPU node's number for a NUMA node's, and needs a CPU in there. */
	if (!is_gpu_node(node) && access(line("/sys/devices/system/node/node%zu", index), F_OK))
		put_link("/sys/devices/system/cpu/cpu0", "sys/devices/system/node/node%zu/cpu0",
			 index);
}

/* Returns the device's folder below sys/. */
static char *put_pci_device(const struct gpu *gpu, int numa)
{
	char *address = text("%04x:%02x:%02x.0", gpu->package >> 16, gpu->package >> 8 & 0xff,
			     gpu->package >> 3 & 0x1f);
	char *folder = text("bus/pci/devices/%s", address);

	put_file(line("%d\n", numa), "sys/%s/numa_node", folder);
	put_file("0x1002\n", "sys/%s/vendor", folder);
	put_file("0x1002\n", "sys/%s/subsystem_vendor", folder);
	put_file(line("0x%04x\n", gpu->device_id), "sys/%s/device", folder);
	put_file("0x0c34\n", "sys/%s/subsystem_device", folder);
	/* An APU that uses host memory still has a small carve-out. */
	put_file(line("%lu\n", gpu->apu ? 512 * MiB : gpu->vram), "sys/%s/mem_info_vram_total",
		 folder);
	put_file("0x00\n", "sys/%s/revision", folder);
	put_file(line("DRIVER=amdgpu\nPCI_SLOT_NAME=%s\n", address), "sys/%s/uevent", folder);
	put_link("../../../pci", "sys/%s/subsystem", folder);
	free(address);
	return folder;
}

static void put_drm_node(const char *device, const char *kind, unsigned int minor)
{
	char *name = text("%s%u", kind, minor);

	put_file(line("MAJOR=%d\nMINOR=%u\nDEVNAME=dri/%s\n", DRM_MAJOR_NUMBER, minor, name),
		 "sys/%s/drm/%s/uevent", device, name);
	put_link("../..", "sys/%s/drm/%s/device", device, name);
	put_link(line("../../%s/drm/%s", device, name), "sys/class/drm/%s", name);
	put_link(line("../../%s/drm/%s", device, name), "sys/dev/char/%d:%u", DRM_MAJOR_NUMBER,
		 minor);
	free(name);
}

static void put_gpu(const struct machine *machine, int index, int numa)
{
	const struct gpu *gpu = &machine->gpus[index];
	bool first = true;
	char *device;

	for (int i = 0; i < index; i++)
		first &= machine->gpus[i].package != gpu->package;
	/* amdgpu_xcp_dev_alloc: a package's further partitions are platform devices. */
	device = first ? put_pci_device(gpu, numa) : text("devices/platform/amdgpu_xcp_%d", index);
	put_drm_node(device, "card", index);
	put_drm_node(device, "renderD", gpu->minor);
	put_file("", "dev/dri/renderD%u", gpu->minor);
	free(device);
}

/* rocminfo asks lsmod, or sysfs, whether the driver is loaded. */
static void put_module(void)
{
	put_file("amdgpu 15000000 0 - Live 0x0000000000000000\n", "proc/modules");
	put_file("live\n", "sys/module/amdgpu/initstate");
	put_file("0\n", "sys/module/amdgpu/refcnt");
	put_file("15000000\n", "sys/module/amdgpu/coresize");
	put_file("", "sys/module/amdgpu/holders/.none");
}

int write_tree(struct topology *topology, const struct machine *machine)
{
	char *path = text("%s/machine", model_folder());
	FILE *file = fopen(path, "we");

	check(!file || fwrite(machine, sizeof(*machine), 1, file) != 1);
	check(file && fclose(file));
	free(path);

	put_module();
	put_file("", "dev/kfd");
	put_link("../../devices/virtual/kfd/kfd", "sys/class/kfd/kfd");
	put_file(line("%zu\n", topology->count), KFD_DEVICE "/topology/generation_id");
	put_file("platform_oem 0\nplatform_id 0\nplatform_rev 2\n",
		 KFD_DEVICE "/topology/system_properties");
	for (size_t i = 0; i < topology->count; i++)
		put_node(&topology->nodes[i], i);
	for (int i = 0; i < machine->gpu_count; i++)
		put_gpu(machine, i, topology->nodes[machine->gpus[i].node].numa);
	if (failure)
		model_say("cannot write in %s: %s", model_folder(), strerror(failure));
	return failure ? -1 : 0;
}
