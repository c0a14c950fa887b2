/* SPDX-License-Identifier: MIT */
/*
 * Stands between the library and /dev/kfd, so that a test can see the ioctls
 * and upset them. It works the same on a model and on a real driver.
 */
#ifndef SELFTESTS_KFD_SPY_H
#define SELFTESTS_KFD_SPY_H

#include <stddef.h>
#include <sys/ioctl.h>

#include "kfd/abi.h"

/* The arguments are as the library sent them. */
struct spy_call {
	unsigned long request;
	int result;
	union {
		struct kfd_ioctl_alloc_memory_of_gpu_args alloc;
		struct kfd_ioctl_map_memory_to_gpu_args map; /* and UNMAP */
		struct kfd_ioctl_create_queue_args queue;
		struct kfd_ioctl_import_dmabuf_args import;
	};
};

void spy_reset(void);
/* Of calls since the reset. Those to a render node count too. */
size_t spy_count(unsigned long request);
/* The @index-th call of that kind since the reset; all zeros if there is none. */
struct spy_call spy_call(unsigned long request, size_t index);

/* Has @stand_in answer the @nth call of that kind from now, with 0 or a negative errno. */
void spy_intercept(unsigned long request, unsigned int nth,
		   int (*stand_in)(int fd, unsigned long request, void *args));
/* Straight to the driver, unrecorded. 0 or a negative errno. */
int spy_pass(int fd, unsigned long request, void *args);
/* The same, on a /dev/kfd of the test's own. */
int spy_ask(unsigned long request, void *args);

#endif
