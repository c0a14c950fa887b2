/* SPDX-License-Identifier: MIT */
/* /dev/kfd and the GPUs behind it. Once open they stay so: the driver cannot undo it. */
#ifndef KFD_DEVICE_H
#define KFD_DEVICE_H

#include "kfd/abi.h"
#include "kfd/libdrm.h"
#include "kfd/machine.h"

struct kfd_gpu {
	const struct kfd_node *node;
	unsigned int index; /* the N of amdN */
	uint32_t id;	    /* gpu_id */
	uint64_t va_limit;  /* the last address that it can map */
	bool hung;	    /* a copy timed out; never cleared */
	bool open;	    /* set last; those below are then fixed */
	bool apu;	    /* its device memory is the host's pages */
	amdgpu_device_handle device;
	int render_fd; /* libdrm's */
};

/* Fixed once any kfd_open() has succeeded. */
extern struct kfd_driver {
	int fd;
	unsigned int minor; /* of the ioctl version */
	struct kfd_machine *machine;
	struct kfd_gpu *gpus; /* in the order of the machine's */
} kfd;

int kfd_open(int node);
/* Opens even the GPUs that ROCR_VISIBLE_DEVICES leaves out. */
int kfd_open_all(void);
/* Whether @kfd is filled in, by this process or an ancestor. */
bool kfd_started(void);
/* Whether it was an ancestor. Nothing that it made may then be touched, locks included. */
bool kfd_inherited(void);
/* -ENODEV if kfd_inherited(). */
int kfd_check_process(void);
/* -EIO if @gpu is hung. */
int kfd_check_gpu(const struct kfd_gpu *gpu);

/* @node is open. */
static inline struct kfd_gpu *kfd_gpu(int node)
{
	return &kfd.gpus[BERTH_NODE_INDEX(node)];
}

/* Opens /dev/kfd and learns its version. Returns the file, which starts nothing by itself. */
int kfd_connect(unsigned int *minor);
/* The address ranges of the GPUs that this process may use. Returns their count; caller frees. */
int kfd_apertures(int fd, struct kfd_process_device_apertures **apertures);
int kfd_xnack(int fd, bool *enabled);
int kfd_free_bytes(int fd, uint32_t gpu_id, uint64_t *bytes);

/* Sends the same @args again when interrupted. 0 or a negative errno; sets no text. */
int kfd_ioctl(int fd, unsigned long request, void *args);

/* -EOPNOTSUPP naming the kernel that @feature needs, unless the driver has @minor. */
int kfd_require(unsigned int minor, const char *feature);
/* Whether a driver at @minor has the feature that came with @needed. */
bool kfd_minor_has(unsigned int minor, unsigned int needed);

/* For a refusal whose cause only the driver knows. */
#define fail_driver(err, fmt, ...) \
	fail(err, fmt ": %s; the kernel log (dmesg) may say why", ##__VA_ARGS__, errno_text(err).s)

#endif
