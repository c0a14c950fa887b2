// SPDX-License-Identifier: MIT
#include "models/kfd/driver.h"

static int access_as(int gpu, uint64_t address, void *bytes, size_t size, bool write)
{
	int err = -EFAULT;

	if (gpu < 0 || gpu >= machine.gpu_count)
		return -ENODEV;
	enter();
	if (process)
		err = write ? gpu_write(gpu, address, bytes, size) :
			      gpu_read(gpu, bytes, address, size);
	leave();
	return err;
}

static int read_as(int gpu, void *to, const void *address, size_t size)
{
	return access_as(gpu, (uintptr_t)address, to, size, false);
}

static int write_as(int gpu, void *address, const void *from, size_t size)
{
	return access_as(gpu, (uintptr_t)address, (void *)from, size, true);
}

MODEL_EXPORT void berth_model_kfd_hazards(struct kfd_hazards *hazards);
void berth_model_kfd_hazards(struct kfd_hazards *hazards)
{
	enter();
	if (process) {
		*hazards = process->hazards;
		hazards->unfenced = count_unfenced();
	}
	leave();
}

MODEL_EXPORT uint64_t berth_model_kfd_open_copies(void);
uint64_t berth_model_kfd_open_copies(void)
{
	uint64_t count;

	enter();
	count = process ? process->open_copies : 0;
	leave();
	return count;
}

extern const struct model_control berth_model_kfd;
MODEL_EXPORT const struct model_control berth_model_kfd = {
	MODEL_COMMON_CONTROL,
	.read = read_as,
	.write = write_as,
};
