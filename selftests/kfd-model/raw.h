/* SPDX-License-Identifier: MIT */
/* The driver's ioctls with no library in between. Calls return 0 or a negative errno. */
#ifndef SELFTESTS_KFD_MODEL_RAW_H
#define SELFTESTS_KFD_MODEL_RAW_H

#include <fcntl.h>
#include <sys/mman.h>

#include "selftests/kfd-model/log.h"
#include "selftests/lib/test.h"
#include "models/control.h"
#include "models/kfd/uapi.h"

#define VRAM (ALLOC(VRAM) | ALLOC(WRITABLE))
#define GTT (ALLOC(GTT) | ALLOC(WRITABLE))
#define USERPTR (ALLOC(USERPTR) | ALLOC(WRITABLE))
#define NO_SUCH_GPU 0x10000
#define RING_SIZE 4096

struct gpu {
	int index, render_fd;
	uint32_t id, minor, target;
	uint64_t hive;
	bool large_bar;
};

extern struct raw {
	int fd;
	unsigned int minor; /* of the ioctls */
	int gpu_count;
	struct gpu gpus[128];
} raw;

struct bo {
	uint64_t handle, offset;
	char *addr;
	size_t size;
};

struct ring {
	struct bo packets, pointers;
	struct kfd_ioctl_create_queue_args args;
	uint64_t *doorbell, written;
};

int raw_ioctl(int fd, unsigned long command, void *args);
#define kfd(name, args) raw_ioctl(raw.fd, AMDKFD_IOC_##name, args)

/* Opens /dev/kfd and lists the GPUs. */
int raw_connect(void);
/* The same, for a test that does not clean up. */
int raw_open(void);
int open_render(const struct gpu *gpu);
/* With a new render file. */
int acquire(struct gpu *gpu);

/* PROT_NONE, and aligned to 2 MiB. */
char *reserve(size_t size);
/* At @bo->addr as it is. A userptr's pages are at @bo->offset. */
int bo_alloc_at(const struct gpu *gpu, struct bo *bo, uint32_t flags);
/* At a new address. GTT and userptr are open to the CPU there. */
int bo_alloc(const struct gpu *gpu, size_t size, uint32_t flags, struct bo *bo);
int bo_map(const struct bo *bo, const struct gpu *gpu);
int bo_unmap(const struct bo *bo, const struct gpu *gpu);
int bo_free(const struct bo *bo);
/* bo_alloc() and bo_map(). */
int bo_new(const struct gpu *gpu, size_t size, uint32_t flags, struct bo *bo);
/* A descriptor. */
int bo_export(const struct bo *bo);
int bo_import(const struct gpu *gpu, int fd, struct bo *bo);
/* mmap() that gives an errno. */
int try_mmap(size_t size, int prot, int flags, int fd, uint64_t offset);

/* Makes an SDMA queue's buffers, and @ring->args for them. */
int ring_prepare(const struct gpu *gpu, struct ring *ring);
/* ring_prepare(), CREATE_QUEUE, and the doorbell. */
int ring_start(const struct gpu *gpu, struct ring *ring);

/* @call fails with @err. The model also says that the kernel function @rule is the one to refuse. */
#define EXPECT_REFUSED(err, rule, call)                                                   \
	do {                                                                              \
		log_start();                                                              \
		EXPECT_EQ(-(err), call) TH_LOG("%s", log_text());                         \
		EXPECT_TRUE(!model_kfd() || log_find(log_text(), "refused by " rule ":")) \
		TH_LOG("%s", log_text());                                                 \
	} while (0)

#endif
