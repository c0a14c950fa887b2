// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "kfd/device.h"
#include "lib/base/addresses.h"
#include "lib/base/fork.h"

#define KFD_PATH "/dev/kfd"
#define FIRST_RENDER_MINOR 128
/* EAGAIN means that pages moved while the driver collected them. */
#define MAX_RETRIES 1000

struct kfd_driver kfd;

/* Serialises starting the driver and opening GPUs. */
DEFINE_GLOBAL_LOCK(open_lock, RANK_BACKEND);
static unsigned int started_in; /* a process_epoch(), or 0 */

int kfd_ioctl(int fd, unsigned long request, void *args)
{
	int retries = 0;

	while (ioctl(fd, request, args) < 0) {
		if (errno == EAGAIN && retries++ < MAX_RETRIES)
			sched_yield();
		else if (errno != EINTR)
			return errno ? -errno : -EIO;
	}
	return 0;
}

static struct short_text group_of(const char *path)
{
	struct short_text name = { "render" };
	struct group entry, *found;
	struct stat status;
	char buf[4096];

	if (stat(path, &status) || !status.st_gid)
		return name;
	if (!getgrgid_r(status.st_gid, &entry, buf, sizeof(buf), &found) && found)
		snprintf(name.s, sizeof(name.s), "%s", found->gr_name);
	else
		snprintf(name.s, sizeof(name.s), "%u", status.st_gid);
	return name;
}

static int open_device(const char *path)
{
	int fd = TEMP_FAILURE_RETRY(open(path, O_RDWR | O_CLOEXEC));
	int err = errno ? -errno : -EIO;
	struct short_text group;

	if (fd >= 0)
		return fd;
	if (err == -ENOENT || err == -EPERM)
		return fail(-ENODEV, "cannot open %s: %s; start a container with --device %s", path,
			    errno_text(err).s, path);
	if (err != -EACCES)
		return fail_driver(err, "cannot open %s", path);
	group = group_of(path);
	return fail(-EACCES,
		    "no permission to open %s; join the group %s (sudo usermod -aG %s $USER, then "
		    "log in again), or start a container with --group-add",
		    path, group.s, group.s);
}

int kfd_connect(unsigned int *minor)
{
	struct kfd_ioctl_get_version_args version = { 0 };
	int fd = open_device(KFD_PATH);
	int ret;

	if (fd < 0)
		return fd;
	ret = kfd_ioctl(fd, AMDKFD_IOC_GET_VERSION, &version);
	if (!ret && version.major_version == 1) {
		*minor = version.minor_version;
		return fd;
	}
	close(fd);
	if (ret)
		return fail_driver(ret, KFD_PATH " does not tell its version");
	return fail(-EOPNOTSUPP, KFD_PATH " has version %u, and Berth knows only 1; update Berth",
		    version.major_version);
}

int kfd_apertures(int fd, struct kfd_process_device_apertures **apertures)
{
	struct kfd_ioctl_get_process_apertures_new_args args = { 0 };
	int ret = kfd_ioctl(fd, AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &args);

	*apertures = NULL;
	if (!ret && args.num_of_nodes) {
		*apertures = calloc(args.num_of_nodes, sizeof(**apertures));
		if (!*apertures)
			return fail_no_metadata();
		args.kfd_process_device_apertures_ptr = (uintptr_t)*apertures;
		ret = kfd_ioctl(fd, AMDKFD_IOC_GET_PROCESS_APERTURES_NEW, &args);
	}
	if (!ret)
		return *apertures ? (int)args.num_of_nodes : 0;
	free(*apertures);
	*apertures = NULL;
	return fail_driver(ret, KFD_PATH " does not list its GPUs");
}

/* A negative mode only asks. A kernel without SVM refuses even that, and never retries. */
int kfd_xnack(int fd, bool *enabled)
{
	struct kfd_ioctl_set_xnack_mode_args args = { .xnack_enabled = -1 };
	int ret = kfd_ioctl(fd, AMDKFD_IOC_SET_XNACK_MODE, &args);

	*enabled = !ret && args.xnack_enabled > 0;
	if (ret && ret != -EPERM && ret != -ENOTTY)
		return fail_driver(ret, KFD_PATH " does not tell its XNACK mode");
	return 0;
}

int kfd_free_bytes(int fd, uint32_t gpu_id, uint64_t *bytes)
{
	struct kfd_ioctl_get_available_memory_args args = { .gpu_id = gpu_id };
	int ret = kfd_ioctl(fd, AMDKFD_IOC_AVAILABLE_MEMORY, &args);

	if (ret)
		return fail_driver(ret, KFD_PATH " does not tell the free memory of GPU %u",
				   gpu_id);
	*bytes = args.available;
	return 0;
}

static int check_listed(const struct kfd_machine *machine, unsigned int index)
{
	if (index < machine->visible_count)
		return 0;
	if (machine->visible_count < machine->gpu_count)
		return fail(-ENODEV,
			    "there is no amd%u: ROCR_VISIBLE_DEVICES leaves %zu of %zu AMD GPUs, "
			    "numbered from 0; change it before the first use of one",
			    index, machine->visible_count, machine->gpu_count);
	if (machine->hidden_count)
		return fail(-ENODEV,
			    "there is no amd%u: this process has %zu AMD GPUs, and a cgroup or "
			    "container hides %zu more; pass their /dev/dri/renderD* files in",
			    index, machine->gpu_count, machine->hidden_count);
	if (machine->gpu_count)
		return fail(
			-ENODEV,
			"there is no amd%u: the last AMD GPU is amd%zu; \"berth topo\" lists them",
			index, machine->gpu_count - 1);
	return fail(
		-ENODEV,
		"there is no amd%u: %s; to try without a GPU, run under \"berth-model mi210x8 --\"",
		index,
		machine->tree ? "the amdgpu driver lists no GPU" :
				"the amdgpu driver is not loaded");
}

static int create_gpus(int fd, const struct kfd_machine *machine, struct kfd_gpu **result)
{
	struct kfd_process_device_apertures *apertures;
	int count = kfd_apertures(fd, &apertures);
	struct kfd_gpu *gpus;

	if (count < 0)
		return count;
	gpus = calloc(machine->gpu_count, sizeof(*gpus));
	for (size_t i = 0; gpus && i < machine->gpu_count; i++) {
		gpus[i].node = machine->gpus[i];
		gpus[i].index = i;
		gpus[i].id = machine->gpus[i]->gpu_id;
		for (int j = 0; apertures && j < count; j++) {
			if (apertures[j].gpu_id == gpus[i].id)
				gpus[i].va_limit = apertures[j].gpuvm_limit;
		}
	}
	free(apertures);
	*result = gpus;
	return gpus ? 0 : fail_no_metadata();
}

static int start_with(struct kfd_machine *machine)
{
	int fd = kfd_connect(&kfd.minor);
	int ret;

	if (fd < 0)
		return fd;
	ret = kfd_libdrm_load();
	if (!ret)
		ret = create_gpus(fd, machine, &kfd.gpus);
	if (ret) {
		close(fd);
		return ret;
	}
	kfd.fd = fd;
	kfd.machine = machine;
	store_release(&started_in, process_epoch());
	return 0;
}

/* Asking for a GPU that is not there starts nothing, so children may still use those that are. */
static int start(unsigned int index)
{
	struct kfd_machine *machine;
	int ret = kfd_machine_read(NULL, &machine);

	if (ret)
		return ret;
	ret = check_listed(machine, index);
	if (!ret)
		ret = start_with(machine);
	if (ret)
		kfd_machine_free(machine);
	return ret;
}

/*
 * libdrm tells GPUs apart by names from /sys/dev/char, and without those hands
 * out another GPU's file. ACQUIRE_VM would not notice.
 */
static int check_render_file(const struct kfd_gpu *gpu)
{
	struct stat status;

	if (fstat(gpu->render_fd, &status) || minor(status.st_rdev) < FIRST_RENDER_MINOR ||
	    minor(status.st_rdev) == gpu->node->render_minor)
		return 0;
	return fail(-ENODEV,
		    "amd%u: libdrm takes %s for another GPU's file; check that /sys/dev/char is "
		    "mounted",
		    gpu->index, kfd_render_path(gpu->node).s);
}

static int acquire_vm(struct kfd_gpu *gpu)
{
	struct kfd_ioctl_acquire_vm_args args = { .drm_fd = gpu->render_fd, .gpu_id = gpu->id };
	int ret = kfd_ioctl(kfd.fd, AMDKFD_IOC_ACQUIRE_VM, &args);

	if (ret == -EBUSY)
		return fail(ret,
			    "amd%u is held by a runtime in this process that does not share "
			    "libdrm's render file; use ROCm 6.3 or later, and one copy of libdrm",
			    gpu->index);
	if (ret == -EINVAL)
		return fail(ret,
			    "amd%u: the driver refuses libdrm's file for %s; check that no other "
			    "library used the GPU before a fork()",
			    gpu->index, kfd_render_path(gpu->node).s);
	return ret ? fail_driver(ret, "amd%u: cannot acquire its address space", gpu->index) : 0;
}

static int open_gpu(struct kfd_gpu *gpu)
{
	struct amdgpu_gpu_info info;
	uint32_t major, minor;
	int fd, ret;

	if (gpu->open)
		return 0;
	if (!gpu->va_limit)
		return fail(-ENODEV,
			    "amd%u: the driver keeps it from this process; check its device cgroup",
			    gpu->index);
	fd = open_device(kfd_render_path(gpu->node).s);
	if (fd < 0)
		return fd;
	ret = kfd_drm.device_initialize(fd, &major, &minor, &gpu->device);
	close(fd);
	/* Some of libdrm's paths give a bare -1. */
	if (ret)
		return fail_driver(ret < -1 ? ret : -EIO, "amd%u: libdrm cannot use %s", gpu->index,
				   kfd_render_path(gpu->node).s);
	gpu->render_fd = kfd_drm.device_get_fd(gpu->device);
	gpu->apu = gpu->node->apu ||
		   (!gpu->node->own_vram && !kfd_drm.query_gpu_info(gpu->device, &info) &&
		    (info.ids_flags & AMDGPU_IDS_FLAGS_FUSION));
	ret = check_render_file(gpu);
	if (!ret)
		ret = acquire_vm(gpu);
	if (ret)
		kfd_drm.device_deinitialize(gpu->device);
	else
		store_release(&gpu->open, true);
	return ret;
}

bool kfd_started(void)
{
	return load_acquire(&started_in);
}

bool kfd_inherited(void)
{
	return kfd_started() && started_in != process_epoch();
}

int kfd_check_process(void)
{
	if (!kfd_inherited())
		return 0;
	return fail(-ENODEV,
		    "AMD GPUs were used before this process was made by fork(), and the driver "
		    "gives a child none of that; fork before their first use, or exec");
}

int kfd_check_gpu(const struct kfd_gpu *gpu)
{
	if (!load_relaxed(&gpu->hung))
		return 0;
	return fail(-EIO, "amd%u is out of use since a copy on it timed out; restart the process",
		    gpu->index);
}

int kfd_open(int node)
{
	unsigned int index = BERTH_NODE_INDEX(node);
	int ret = kfd_check_process();

	if (ret)
		return ret;
	if (kfd_started() && index < kfd.machine->visible_count &&
	    load_acquire(&kfd.gpus[index].open))
		return 0;
	pthread_mutex_lock(&open_lock);
	ret = kfd_started() ? check_listed(kfd.machine, index) : start(index);
	if (!ret)
		ret = open_gpu(&kfd.gpus[index]);
	pthread_mutex_unlock(&open_lock);
	return ret;
}

int kfd_open_all(void)
{
	int ret = 0;

	pthread_mutex_lock(&open_lock);
	for (size_t i = 0; i < kfd.machine->gpu_count && !ret; i++)
		ret = open_gpu(&kfd.gpus[i]);
	pthread_mutex_unlock(&open_lock);
	return ret;
}

bool kfd_minor_has(unsigned int minor, unsigned int needed)
{
	if (minor != needed || needed != KFD_MINOR_EXT_COHERENT)
		return minor >= needed;
	return kernel_is_at_least("6.7");
}

int kfd_require(unsigned int minor, const char *feature)
{
	static const char *const kernels[] = {
		[KFD_MINOR_AVAILABLE] = "6.0",	  [KFD_MINOR_EXPORT] = "6.4",
		[KFD_MINOR_EXT_COHERENT] = "6.7", [KFD_MINOR_GEM_VA] = "6.9",
		[KFD_MINOR_CONTIGUOUS] = "6.11",
	};

	if (kfd_minor_has(kfd.minor, minor))
		return 0;
	return fail(-EOPNOTSUPP,
		    "%s on an AMD GPU needs Linux %s or later (KFD 1.%u); this kernel has KFD 1.%u",
		    feature, kernels[minor], minor, kfd.minor);
}
