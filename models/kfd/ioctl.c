// SPDX-License-Identifier: MIT
/* kfd_ioctl(), and the calls that are too small for a file of their own. */
#include "models/kfd/driver.h"

#define RUNTIME_ENABLE_BIT 1

static int ioctl_version(void *data)
{
	struct kfd_ioctl_get_version_args *args = data;

	args->major_version = 1;
	args->minor_version = machine.minor_version;
	return 0;
}

static int ioctl_clock(void *data)
{
	struct kfd_ioctl_get_clock_counters_args *args = data;

	args->cpu_clock_counter = now_ns();
	args->system_clock_counter = args->cpu_clock_counter;
	args->system_clock_freq = 1000000000;
	args->gpu_clock_counter = gpu_by_id(args->gpu_id) < 0 ? 0 : args->cpu_clock_counter / 10;
	return 0;
}

/* kfd_init_apertures_v9 */
static struct kfd_process_device_apertures apertures_of(int gpu)
{
	return (struct kfd_process_device_apertures){
		.lds_base = 1ULL << 48,
		.lds_limit = 1ULL << 48 | UINT32_MAX,
		.scratch_base = 2ULL << 48,
		.scratch_limit = 2ULL << 48 | UINT32_MAX,
		.gpuvm_base = 64 * KiB,
		.gpuvm_limit = (1ULL << 47) - 1,
		.gpu_id = machine.gpus[gpu].id,
	};
}

static int ioctl_apertures(void *data)
{
	struct kfd_ioctl_get_process_apertures_new_args *args = data;
	struct kfd_process_device_apertures list[MAX_GPUS];
	uint32_t count = 0, room = args->num_of_nodes;

	if (since(SINCE_LINUX_6_12) && room > machine.gpus[machine.gpu_count - 1].node + 1)
		return refuse(EINVAL, "kfd_ioctl_get_process_apertures_new",
			      "room for more than the machine's nodes");
	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		if (process->devices[gpu].permitted)
			list[count++] = apertures_of(gpu);
	args->num_of_nodes = room ? min_size(room, count) : count;
	return model_copy((void *)args->kfd_process_device_apertures_ptr, list,
			  min_size(room, count) * sizeof(*list));
}

/* For calls that set up shaders, which the model does not run. */
static int check_bound(uint32_t gpu_id, int unbound)
{
	int gpu = gpu_by_id(gpu_id);

	if (gpu < 0)
		return refuse(EINVAL, "kfd_process_device_data_by_id", "no such GPU");
	if (!process->devices[gpu].vm)
		return refuse(unbound, "kfd_bind_process_to_device", "no ACQUIRE_VM yet");
	return 0;
}

static int ioctl_memory_policy(void *data)
{
	const struct kfd_ioctl_set_memory_policy_args *args = data;
	int err;

	if (args->default_policy > KFD_IOC_CACHE_POLICY_NONCOHERENT ||
	    args->alternate_policy > KFD_IOC_CACHE_POLICY_NONCOHERENT)
		return refuse(EINVAL, "kfd_ioctl_set_memory_policy", "no such policy");
	err = check_bound(args->gpu_id, ESRCH);
	if (!err)
		process->devices[gpu_by_id(args->gpu_id)].has_policy = true;
	return err;
}

static int ioctl_trap_handler(void *data)
{
	return check_bound(((struct kfd_ioctl_set_trap_handler_args *)data)->gpu_id, ESRCH);
}

static int ioctl_scratch(void *data)
{
	return check_bound(((struct kfd_ioctl_set_scratch_backing_va_args *)data)->gpu_id, ENODEV);
}

static int ioctl_tile_config(void *data)
{
	struct kfd_ioctl_get_tile_config_args *args = data;

	*args = (struct kfd_ioctl_get_tile_config_args){ args->tile_config_ptr,
							 args->macro_tile_config_ptr,
							 .gpu_id = args->gpu_id };
	if (gpu_by_id(args->gpu_id) < 0)
		return refuse(EINVAL, "kfd_ioctl_get_tile_config", "no such GPU");
	return 0;
}

static int ioctl_cu_mask(void *data)
{
	const struct kfd_ioctl_set_cu_mask_args *args = data;

	if (!args->num_cu_mask || args->num_cu_mask % 32)
		return refuse(EINVAL, "kfd_ioctl_set_cu_mask", "not a multiple of 32 bits");
	if (!table_get(&process->queue_ids, args->queue_id))
		return refuse(EFAULT, "pqm_update_mqd", "no such queue");
	return 0;
}

static int ioctl_runtime(void *data)
{
	const struct runtime_args *args = data;
	bool enable = args->mode_mask & RUNTIME_ENABLE_BIT;

	if (enable && process->runtime_enabled)
		return refuse(EBUSY, "runtime_enable", "it is enabled already");
	if (enable && !list_empty(&process->queues))
		return refuse(EEXIST, "runtime_enable", "the process has a queue");
	process->runtime_enabled = enable;
	return 0;
}

static const struct call {
	const char *name;
	unsigned int command, since;
	int (*run)(void *data);
} calls[] = {
#define CALL(name, run, since)                       \
	{                                            \
#name, AMDKFD_IOC_##name, since, run \
	}
	CALL(GET_VERSION, ioctl_version, 0),
	CALL(GET_CLOCK_COUNTERS, ioctl_clock, 0),
	CALL(GET_PROCESS_APERTURES_NEW, ioctl_apertures, 0),
	CALL(SET_MEMORY_POLICY, ioctl_memory_policy, 0),
	CALL(SET_TRAP_HANDLER, ioctl_trap_handler, 0),
	CALL(SET_SCRATCH_BACKING_VA, ioctl_scratch, 0),
	CALL(GET_TILE_CONFIG, ioctl_tile_config, 0),
	CALL(SET_CU_MASK, ioctl_cu_mask, 0),
	CALL(ACQUIRE_VM, ioctl_acquire_vm, 0),
	CALL(ALLOC_MEMORY_OF_GPU, ioctl_alloc, 0),
	CALL(FREE_MEMORY_OF_GPU, ioctl_free, 0),
	CALL(MAP_MEMORY_TO_GPU, ioctl_map, 0),
	CALL(UNMAP_MEMORY_FROM_GPU, ioctl_unmap, 0),
	CALL(AVAILABLE_MEMORY, ioctl_available, SINCE_AVAILABLE_MEMORY),
	CALL(GET_DMABUF_INFO, ioctl_dmabuf_info, 0),
	CALL(IMPORT_DMABUF, ioctl_import, 0),
	CALL(CREATE_QUEUE, ioctl_create_queue, 0),
	CALL(UPDATE_QUEUE, ioctl_update_queue, 0),
	CALL(DESTROY_QUEUE, ioctl_destroy_queue, 0),
	CALL(CREATE_EVENT, ioctl_create_event, 0),
	CALL(DESTROY_EVENT, ioctl_destroy_event, 0),
	CALL(SET_EVENT, ioctl_set_event, 0),
	CALL(RESET_EVENT, ioctl_reset_event, 0),
	CALL(WAIT_EVENTS, ioctl_wait_events, 0),
	CALL(SVM, ioctl_svm, SINCE_SVM),
	CALL(SET_XNACK_MODE, ioctl_xnack, SINCE_SVM),
	{ "EXPORT_DMABUF", IOC_EXPORT_DMABUF, SINCE_EXPORT, ioctl_export },
	{ "RUNTIME_ENABLE", IOC_RUNTIME_ENABLE, SINCE_RUNTIME_ENABLE, ioctl_runtime },
#undef CALL
};

static const struct call *find_call(unsigned int command)
{
	for (const struct call *call = calls; call < calls + ARRAY_SIZE(calls); call++)
		if (_IOC_NR(call->command) == _IOC_NR(command) && since(call->since))
			return call;
	return NULL;
}

static int run_call(const struct call *call, void *data, size_t size)
{
	const struct kfd_ioctl_svm_args *svm = data;

	if (call->run == ioctl_svm &&
	    size < sizeof(*svm) + (size_t)svm->nattr * sizeof(*svm->attrs))
		return refuse(EINVAL, "kfd_ioctl_svm_validate", "the size leaves out attributes");
	/* These two fail part of the way through their GPUs. */
	if (call->run == ioctl_map || call->run == ioctl_unmap)
		return call->run(data);
	return injected(call->name) ?: call->run(data);
}

/* Only the number picks the call. The caller's size is copied both ways, even on failure. */
int kfd_ioctl(struct file *file, unsigned int command, void *arg)
{
	const struct call *call = find_call(command);
	size_t size = _IOC_SIZE(command), room = max_size(size, 128);
	void *data;
	int err = 0;

	if (!call)
		return refuse(ENOTTY, "kfd_ioctl", "no such call in this version, or in the model");
	if (file->inherited)
		return refuse(EBADF, "kfd_ioctl", "another process opened this file");
	data = __builtin_memset(__builtin_alloca(room), 0, room);
	if (call->command & IOC_IN && model_copy(data, arg, size))
		return -EFAULT;
	call_begin();
	err = run_call(call, data, size);
	call_end();
	if (call->command & IOC_OUT && model_copy(arg, data, size))
		err = -EFAULT;
	model_log("%s = %d", call->name, err);
	return err;
}
