// SPDX-License-Identifier: MIT
/* Shared virtual memory, after kfd_svm.c. Attributes and access are modelled; no page moves. */
#include "models/kfd/driver.h"

#define ATTR(name) KFD_IOCTL_SVM_ATTR_##name
#define UNDEFINED KFD_IOCTL_SVM_LOCATION_UNDEFINED

/* kfd_process_xnack_mode: gfx9 retries faults, later GPUs do not. */
bool xnack_possible(void)
{
	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		if (process->devices[gpu].permitted && machine.gpus[gpu].gfx >= 100101)
			return false;
	return true;
}

/* KFD_SUPPORT_XNACK_PER_PROCESS */
static bool xnack_switchable(void)
{
	for (int gpu = 0; gpu < machine.gpu_count; gpu++) {
		uint32_t gfx = machine.gpus[gpu].gfx;

		if (process->devices[gpu].permitted && gfx != 90010 && gfx / 100 != 904)
			return model_number("xnack", 0) && xnack_possible();
	}
	return true;
}

int ioctl_xnack(void *data)
{
	struct kfd_ioctl_set_xnack_mode_args *args = data;

	if (args->xnack_enabled < 0) {
		args->xnack_enabled = process->xnack;
		return 0;
	}
	if (!list_empty(&process->queues))
		return refuse(EBUSY, "kfd_ioctl_set_xnack_mode", "the process has a queue");
	if (args->xnack_enabled && !xnack_switchable())
		return refuse(EPERM, "kfd_ioctl_set_xnack_mode", "a GPU cannot retry faults");
	process->xnack = args->xnack_enabled;
	return 0;
}

/* svm_range_new */
static struct svm_range new_range(uint64_t start, uint64_t end)
{
	struct svm_range range = {
		.range = { start, end },
		.preferred = UNDEFINED,
		.prefetch = UNDEFINED,
		.flags = KFD_IOCTL_SVM_FLAG_HOST_ACCESS | KFD_IOCTL_SVM_FLAG_COHERENT,
		.granularity = 9,
	};

	memset(range.access, process->xnack ? ATTR(ACCESS) : ATTR(NO_ACCESS), sizeof(range.access));
	return range;
}

int64_t svm_reach(int gpu, uint64_t address, bool write)
{
	struct svm_range *range = ranges_find(&process->svm, address, address + 1);
	uint64_t page = align_down(address, GPU_PAGE);

	/* svm_range_restore_pages: a fault that is retried makes a range of any plain page. */
	if (!range && process->xnack && machine.gpus[gpu].svm && !check_cpu_range(page, GPU_PAGE))
		return page + GPU_PAGE - address;
	if (!range || !process->devices[gpu].vm)
		return -EFAULT;
	/* NO_ACCESS unmaps nothing. It only keeps a GPU from getting page entries. */
	range->mapped[gpu] |= range->access[gpu] != ATTR(NO_ACCESS);
	if (!range->mapped[gpu])
		return -EFAULT;
	if (write && range->flags & KFD_IOCTL_SVM_FLAG_GPU_RO)
		return -EACCES;
	return range->range.end - address;
}

/* svm_range_unmap_from_gpus visits only the GPUs that still have access. */
void svm_forget(uint64_t start, uint64_t end)
{
	const struct svm_range *range;

	for (uint64_t from = start; from < end && (range = ranges_find(&process->svm, from, end));
	     from = range->range.end)
		for (int gpu = 0; gpu < machine.gpu_count; gpu++)
			process->hazards.dangling_svm +=
				range->mapped[gpu] && range->access[gpu] == ATTR(NO_ACCESS);
	ranges_cut(&process->svm, start, end);
}

bool svm_always_mapped(int gpu, uint64_t start, uint64_t size)
{
	for (uint64_t end = start + size; start < end;) {
		const struct svm_range *range = ranges_find(&process->svm, start, start + 1);

		if (!range || range->access[gpu] == ATTR(NO_ACCESS) ||
		    !(range->flags & KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED))
			return false;
		start = range->range.end;
	}
	return true;
}

static int check_range(uint64_t start, uint64_t size)
{
	if (check_cpu_range(start, size))
		return refuse(EFAULT, "svm_range_is_valid", "a hole, or device memory");
	for (int gpu = 0; gpu < machine.gpu_count; gpu++) {
		const struct file *vm = process->devices[gpu].vm;

		if (vm && ranges_find(&vm->mappings, start, start + size))
			return refuse(EADDRINUSE, "svm_range_check_vm", "a buffer is mapped there");
	}
	return 0;
}

static int check_attribute(const struct kfd_ioctl_svm_attribute *attr)
{
	int gpu = gpu_by_id(attr->value);

	if (attr->type > ATTR(GRANULARITY))
		return refuse(EINVAL, "svm_range_check_attr", "no such attribute");
	if (attr->type >= ATTR(SET_FLAGS) || (attr->type <= ATTR(PREFETCH_LOC) && !attr->value) ||
	    (attr->type == ATTR(PREFERRED_LOC) && attr->value == UNDEFINED))
		return 0;
	if (gpu < 0 || !machine.gpus[gpu].svm)
		return refuse(EINVAL, "svm_range_check_attr", "no such GPU, or one without SVM");
	return 0;
}

/* svm_range_apply_attrs */
static void apply(struct svm_range *range, const struct kfd_ioctl_svm_attribute *attr)
{
	switch (attr->type) {
	case ATTR(PREFERRED_LOC):
		range->preferred = attr->value;
		break;
	case ATTR(PREFETCH_LOC):
		range->prefetch = attr->value;
		break;
	case ATTR(SET_FLAGS):
		range->flags |= attr->value;
		break;
	case ATTR(CLR_FLAGS):
		range->flags &= ~attr->value;
		break;
	case ATTR(GRANULARITY):
		range->granularity = min_size(attr->value, 0x3f);
		break;
	default:
		range->access[gpu_by_id(attr->value)] = attr->type;
		/* With XNACK the entries come with the first fault. */
		range->mapped[gpu_by_id(attr->value)] |=
			attr->type != ATTR(NO_ACCESS) && !process->xnack;
	}
}

/* svm_range_add: afterwards ranges cover @start to @end, and none lies across either. */
static int cover(uint64_t start, uint64_t end)
{
	if (ranges_split(&process->svm, start) || ranges_split(&process->svm, end))
		return -ENOMEM;
	while (start < end) {
		const struct range *next = ranges_find(&process->svm, start, end);
		struct svm_range range = new_range(start, next ? next->start : end);

		start = next ? next->end : end;
		if (range.range.start == range.range.end)
			continue;
		if (!process->xnack &&
		    range.range.end - range.range.start > quota_left(0, ALLOC(USERPTR)))
			return refuse(ENOMEM, "svm_range_new", "over the quota of host memory");
		if (ranges_insert(&process->svm, &range))
			return -ENOMEM;
	}
	return 0;
}

/* svm_range_map_to_gpus ends with kfd_flush_tlb() on each GPU that got page entries. */
static void flush_mapped(const struct svm_range *range)
{
	for (int gpu = 0; gpu < machine.gpu_count; gpu++)
		if (range->mapped[gpu] && process->devices[gpu].vm)
			tlb_flush(gpu);
}

static int set_attributes(const struct kfd_ioctl_svm_args *args)
{
	uint64_t start = args->start_addr, end = start + args->size;
	struct svm_range *range;
	int err = 0;

	for (uint32_t i = 0; i < args->nattr && !err; i++) {
		const struct kfd_ioctl_svm_attribute *attr = &args->attrs[i];

		model_log("svm va=%#lx size=%llu attribute=%u value=%#x gpu=%d", start, args->size,
			  attr->type, attr->value,
			  attr->type < ATTR(SET_FLAGS) ? gpu_by_id(attr->value) : -1);
		err = check_attribute(attr);
	}
	err = err ?: check_range(start, args->size) ?: cover(start, end);
	for (; !err && (range = ranges_find(&process->svm, start, end)); start = range->range.end) {
		struct svm_range before = *range;

		for (uint32_t i = 0; i < args->nattr; i++)
			apply(range, &args->attrs[i]);
		if (memcmp(before.mapped, range->mapped, sizeof(before.mapped)))
			flush_mapped(range);
	}
	return err;
}

/* What all ranges from @start to @end have in common. *@any_flags is what any of them has. */
static struct svm_range summarise(uint64_t start, uint64_t end, uint32_t *any_flags)
{
	const struct svm_range *range = ranges_find(&process->svm, start, end);
	struct svm_range all = range ? *range : new_range(start, end);

	*any_flags = all.flags;
	for (; (range = ranges_find(&process->svm, start, end)); start = range->range.end) {
		all.preferred = range->preferred == all.preferred ? all.preferred : UNDEFINED;
		all.prefetch = range->prefetch == all.prefetch ? all.prefetch : UNDEFINED;
		all.granularity = min_size(all.granularity, range->granularity);
		all.flags &= range->flags;
		*any_flags |= range->flags;
		for (int gpu = 0; gpu < machine.gpu_count; gpu++)
			if (range->access[gpu] != all.access[gpu])
				all.access[gpu] = ATTR(NO_ACCESS);
	}
	return all;
}

static int get_attributes(struct kfd_ioctl_svm_args *args)
{
	uint32_t any_flags;
	struct svm_range all =
		summarise(args->start_addr, args->start_addr + args->size, &any_flags);
	const uint32_t values[] = {
		[ATTR(PREFERRED_LOC)] = all.preferred, [ATTR(PREFETCH_LOC)] = all.prefetch,
		[ATTR(SET_FLAGS)] = all.flags,	       [ATTR(CLR_FLAGS)] = ~any_flags,
		[ATTR(GRANULARITY)] = all.granularity,
	};
	int err = check_range(args->start_addr, args->size);

	for (uint32_t i = 0; i < args->nattr && !err; i++) {
		struct kfd_ioctl_svm_attribute *attr = &args->attrs[i];
		int gpu = gpu_by_id(attr->value);

		if (attr->type == ATTR(ACCESS) && gpu >= 0)
			attr->type = all.access[gpu];
		else if (attr->type <= ATTR(PREFETCH_LOC) ||
			 (attr->type >= ATTR(SET_FLAGS) && attr->type <= ATTR(GRANULARITY)))
			attr->value = values[attr->type];
		else
			err = refuse(EINVAL, "svm_range_get_attr", "no such attribute or GPU");
	}
	return err;
}

int ioctl_svm(void *data)
{
	struct kfd_ioctl_svm_args *args = data;

	if (!args->start_addr || !args->size || (args->start_addr | args->size) % GPU_PAGE)
		return refuse(EINVAL, "kfd_ioctl_svm", "not whole pages");
	if (args->op == KFD_IOCTL_SVM_OP_SET_ATTR)
		return set_attributes(args);
	if (args->op == KFD_IOCTL_SVM_OP_GET_ATTR)
		return get_attributes(args);
	return refuse(EINVAL, "svm_ioctl", "no such operation");
}
