/* SPDX-License-Identifier: MIT */
/*
 * A model of Linux's amdkfd and amdgpu drivers, as one process sees them. One lock guards it all:
 * unless a comment says otherwise, what is declared here is used between enter() and leave().
 */
#ifndef MODELS_KFD_DRIVER_H
#define MODELS_KFD_DRIVER_H

#include <string.h>
#include <sys/stat.h>

#include "lib/base/list.h"
#include "models/common/state.h"
#include "models/kfd/hazards.h"
#include "models/kfd/machine.h"
#include "models/kfd/ranges.h"
#include "models/kfd/uapi.h"

/* Small numbers for objects. The lowest free one is used again, as by the kernel's idr. */
struct table {
	void **slots;
	size_t room, first_free;
};

/* What a KFD or a GEM handle stands for. */
struct object {
	struct model_buffer *buffer;
	uint64_t va;	/* KFD: where it is mapped, on every GPU */
	uint64_t user;	/* USERPTR: the CPU's address */
	uint32_t flags; /* as ALLOC's, with one kind */
	int gpu;	/* the one that it was made, or imported, on */
	bool in_vram;	/* so that peers need a path */
	bool foreign;	/* imported from another device */
	bool permanent; /* no leak: its memory is the driver's own */
	unsigned int mappings, queues;
	char *view; /* the model's own mapping, made at need */
	uint64_t view_size;
	/* Of a KFD handle only. */
	uint32_t gem_handle;	     /* in its device's client file */
	struct model_buffer *dmabuf; /* what exporting it gives, from the first time on */
	bool unfenced;
	struct list userptr; /* among the process's, if it is one */
};

/* What importers learn of a buffer. */
enum {
	TAG_FLAGS,
	TAG_GPU
};

struct mapping {
	struct range range;
	uint64_t base; /* the address that the buffer's first byte would have */
	struct object *object;
	bool readable, writable;
	unsigned int queues;
};

/* An offset that mmap() takes on a render file. */
struct offer {
	struct range range;
	struct model_buffer *buffer;
	bool foreign;
	unsigned int objects;
};

enum file_kind {
	FILE_KFD,
	FILE_RENDER,
	FILE_DENIED
};

/* An open file. It is a memfd, so that dup() and its like need no help. Never freed. */
struct file {
	struct file *next;
	enum file_kind kind;
	dev_t device;
	ino_t inode;
	int gpu;
	bool acquired;
	bool inherited;		/* it belongs to a parent's KFD process */
	struct ranges mappings; /* the GPU's page table */
	struct ranges stale;	/* what its TLBs still have of an earlier one */
	struct ranges offers;
	struct table handles; /* GEM */
	size_t handle_count;
};

struct device {
	bool permitted;
	bool has_policy; /* from SET_MEMORY_POLICY */
	struct file *vm;
	struct table handles;
	struct model_buffer *doorbells, *mmio;
	uint64_t *doorbell_view;
};

struct queue {
	struct list link;
	uint32_t id, doorbell;
	int gpu, type;
	int engine, slot; /* SDMA: which engine, and which of its queues */
	uint64_t ring, size, rptr, wptr;
	uint64_t done;	     /* SDMA: bytes; AQL: packets */
	uint64_t rung;	     /* AQL: the doorbell when the ring was last found empty */
	uint64_t busy_until; /* SDMA, timed: when its last copy or fill ends */
	uint64_t backlog;    /* SDMA, timed: the doorbell as last seen before that end */
	uint64_t kernel_end; /* AQL: when the kernel that has begun ends, or 0 */
	uint64_t held[5];
	bool stopped, paused;
};

struct kfd_process {
	struct kfd_process *parent; /* kept only for leak checkers to find */
	struct device devices[MAX_GPUS];
	struct ranges svm, device_vmas;
	struct table queue_ids, events;
	struct list queues, waiters, userptrs;
	struct kfd_hazards hazards;
	uint64_t open_copies; /* see hazards.h */
	struct model_buffer *event_page;
	uint64_t event_page_handle;
	uint64_t *event_slots;
	bool xnack, runtime_enabled, engine_running, ever_imported;
};

extern struct machine machine;
/* NULL until a device is opened. May be read without the lock. */
extern struct kfd_process *process;

/* process.c. The first five need no lock. */
bool attach(void);
bool inside(void);
void enter(void);
bool try_enter(void);
/* Whether the LIST of quirk @key names @gpu. */
bool quirk_names(const char *key, int gpu);
void leave(void);
/* Lets go of the lock until wake_all(), or until @deadline on the monotonic clock. */
void sleep_until(uint64_t deadline);
void wake_all(void);
uint64_t now_ns(void);
int process_create(void);
/* The index of a GPU that this process may use, or -1. */
int gpu_by_id(uint32_t id);
bool same_package(int a, int b);
/* Counts a call. 0, or the error that it is to fail with. */
int injected(const char *name);
/* With the quirk "eintr": true and false by turns, so that a repeated call gets through. */
bool interrupted(void);
int table_add(struct table *table, void *item, size_t lowest);
void *table_get(const struct table *table, size_t id);
void table_remove(struct table *table, size_t id);

/* Logs that the kernel function @rule refuses, and returns -@err. */
static inline int refuse(int err, const char *rule, const char *why)
{
	model_log("refused by %s: %s (errno %d)", rule, why, err);
	return -err;
}

static inline bool since(unsigned int minor_version)
{
	return machine.minor_version >= minor_version;
}

/* files.c. The first three need no lock. */
int file_open(enum file_kind kind, int gpu, int flags);
struct file *file_of(int fd);
void file_stat(struct stat *info);
struct file *first_file(void);
void file_closed(struct file *file);
void files_forked(void);

/* paths.c. Needs no lock. */
struct path {
	enum {
		PATH_PLAIN,
		PATH_KFD,
		PATH_RENDER,
		PATH_HIDDEN
	} kind;
	int gpu;
	const char *name; /* what to give the kernel */
	char buffer[1024];
};

void path_resolve(struct path *path, const char *name);
/* 0, or why the device may not be opened. */
int path_permission(const struct path *path);
int path_open_special(const struct path *path, int flags);
void device_stat(struct stat *info, bool render, int gpu);

/* ioctl.c, drm.c, mmap.c: the file operations. */
int kfd_ioctl(struct file *file, unsigned int command, void *arg);
int drm_ioctl(struct file *file, unsigned int command, void *arg);
void gem_close_all(struct file *file);
/* These three need no lock. The first returns false if @fd is none of the model's. */
bool device_mmap(void **result, void *addr, size_t size, int prot, int flags, int fd, off_t offset);
void cpu_unmapped(void *addr, size_t size);
/* The pages there are about to go, move or lose a right. */
void cpu_invalidating(void *addr, size_t size);
/* 0, or -EFAULT if the range has a hole or device memory in it. */
int check_cpu_range(uint64_t start, uint64_t size);
/* Whether the CPU has device memory mapped at @address, and may write there. */
bool cpu_can_store(uint64_t address);
void *map_view(const struct model_buffer *buffer);

/* memory.c */
int ioctl_acquire_vm(void *data);
int ioctl_alloc(void *data);
int ioctl_free(void *data);
int ioctl_map(void *data);
int ioctl_unmap(void *data);
/* The index of a GPU that can be used, or a negative errno. */
int bound_gpu(uint32_t id);
struct object *object_of(uint64_t handle);
/* Takes over @object, which may be NULL, also on failure. */
int add_handle(struct object *object, bool imported, __u64 *handle);
int device_page(struct model_buffer **page, uint64_t size);

/* quota.c */
int ioctl_available(void *data);
/* What the limits on host memory leave for a buffer of @kind. A GPU's own limit is apart. */
uint64_t quota_left(int gpu, uint32_t kind);

/* dmabuf.c */
int ioctl_dmabuf_info(void *data);
int ioctl_import(void *data);
int ioctl_export(void *data);

/* devices.c: what all processes share. The first needs no lock. */
bool devices_attach(void);
/* Takes back what processes that have ended left behind. */
void devices_reap(void);
/* The lowest free number of @gpu's package, or -ENOMEM. */
int gem_handle_create(int gpu, const struct model_buffer *buffer);
/* 0 if no number stands for @buffer. */
uint32_t gem_handle_find(int gpu, const struct model_buffer *buffer);
/* A new reference to the buffer that has @number now, or NULL. */
struct model_buffer *gem_handle_get(int gpu, uint32_t number);
void gem_handle_delete(int gpu, uint32_t number);
/* False if some process has that queue of the engine. */
bool sdma_slot_take(int gpu, uint32_t engine, uint32_t index);
void sdma_slot_give_back(int gpu, uint32_t engine, uint32_t index);

/* client.c */
int client_create_handle(struct object *object);
int client_import_handle(struct object *object);
void client_delete_handle(const struct object *object);
/* Sets @object->dmabuf. */
int client_export(struct object *object);
void add_eviction_fence(const struct model_buffer *buffer);
void remove_eviction_fence(const struct model_buffer *buffer);
uint64_t count_unfenced(void);

/* tlb.c */
/* GEM_VA is changing @old's range. A mapping without an object stands for a hole. */
void tlb_keep(struct file *vm, const struct mapping *old);
void tlb_flush(int gpu);
/* As vm_lookup(), but what the GPU believes. */
const struct mapping *tlb_lookup(int gpu, uint64_t address);

/* timing.c. An ioctl's costs lie between the first two, and call_end() drops the lock meanwhile. */
void call_begin(void);
void call_end(void);
void call_costs(enum cost_kind kind, uint64_t bytes);
void call_allocates(const struct object *object);
void call_frees(const struct object *object);
/* Whether the time of the queue's last copy or fill is still passing. */
bool engine_is_busy(struct queue *queue);
void engine_costs(struct queue *queue, enum cost_kind kind, uint64_t bytes);

/* vm.c */
/* Takes over the reference to @model's buffer, also on failure. */
struct object *object_create(struct file *file, const struct object *model);
struct object *object_import(struct file *file, struct model_buffer *buffer, uint64_t va);
void object_destroy(struct file *file, struct object *object);
int buffer_export(struct model_buffer *buffer, int flags);
/* Take an object out of the process's counts before a change, and put it back after. */
void object_count(const struct object *object, int sign);
void object_add_mapping(struct object *object);
int vm_check(const struct mapping *mapping);
int vm_map(struct file *vm, const struct mapping *mapping);
void vm_unmap(struct file *vm, struct mapping *mapping);
struct mapping *vm_lookup(int gpu, uint64_t address);

bool gpu_sees_vram(int gpu, uint64_t address);

/* A GPU's own accesses. -EFAULT or -EACCES, with the address in fault_address. */
extern uint64_t fault_address;
int gpu_read(int gpu, void *to, uint64_t address, uint64_t size);
int gpu_write(int gpu, uint64_t address, const void *from, uint64_t size);
int gpu_copy(int gpu, uint64_t to, uint64_t from, uint64_t size);
int gpu_fill(int gpu, uint64_t to, uint32_t pattern, uint64_t size);
/* Atomic, and ordered after all earlier accesses. @size is 4 or 8. */
int gpu_store(int gpu, uint64_t address, uint64_t value, size_t size);
int gpu_load(int gpu, uint64_t address, uint64_t *value, size_t size);
int gpu_add(int gpu, uint64_t address, uint64_t value);

/* svm.c */
struct svm_range {
	struct range range;
	uint32_t preferred, prefetch, flags, granularity;
	uint8_t access[MAX_GPUS]; /* the attribute last set */
	bool mapped[MAX_GPUS];	  /* the GPU has page entries for it */
};

int ioctl_svm(void *data);
int ioctl_xnack(void *data);
bool xnack_possible(void);
/* How many bytes from @address on @gpu reaches through SVM, or a negative errno. */
int64_t svm_reach(int gpu, uint64_t address, bool write);
/* The CPU's pages from @start to @end are gone. */
void svm_forget(uint64_t start, uint64_t end);
bool svm_always_mapped(int gpu, uint64_t start, uint64_t size);

/* events.c */
int ioctl_create_event(void *data);
int ioctl_destroy_event(void *data);
int ioctl_set_event(void *data);
int ioctl_reset_event(void *data);
int ioctl_wait_events(void *data);
void events_interrupt(void);
void events_memory_fault(int gpu, uint64_t address, bool read_only);

/* queue.c */
int ioctl_create_queue(void *data);
int ioctl_update_queue(void *data);
int ioctl_destroy_queue(void *data);
/* Runs the queues until none can go on. True if any did something. */
bool queues_run(void);
/* The same for a thread that is about to wait, if the lock is free. Needs no lock. */
bool queues_poke(void);
uint64_t queue_doorbell(const struct queue *queue);

/* sdma.c, aql.c: run one packet. 1: done; 0: none, or it has to wait; else a GPU's errno. */
int sdma_step(struct queue *queue);
int aql_step(struct queue *queue);
/* Stops the queue for a packet that no hardware would take. Returns 0. */
__printf(2, 3) int queue_reject(struct queue *queue, const char *fmt, ...);

#endif
