/* SPDX-License-Identifier: MIT */
/*
 * What the driver models share: options, call counting and failure, leak counts, and device
 * memory that all processes of one run draw on. All of it is thread-safe and follows fork().
 */
#ifndef MODELS_COMMON_MODEL_H
#define MODELS_COMMON_MODEL_H

#include <sys/types.h>

#include "lib/base/compiler.h"
#include "models/control.h"

#define MODEL_EXPORT __attribute__((visibility("default")))
#define MODEL_MAX_GPUS 128
/* In place of a GPU: host memory that the driver allocates, and that a program lends it. */
#define MODEL_HOST MODEL_MAX_GPUS
#define MODEL_LENT (MODEL_MAX_GPUS + 1)

/* The launcher's view of a model. Each has one, in a family.c that is linked into both. */
struct model_name {
	const char *name; /* NULL ends a list */
	const char *help;
};

struct model_family {
	const char *variable;		   /* carries the options, a KEY=VALUE on each line */
	const char *module;		   /* below the modules folder */
	bool preload;			   /* else its folder joins LD_LIBRARY_PATH */
	const struct model_name *machines; /* for --list */
	const struct model_name *options;  /* the keys of --set */
	bool (*has_machine)(const char *machine);
	/*
	 * Runs in the launcher, once. Checks the options, calls model_add_gpu() for each GPU,
	 * and may fill model_folder(). Returns 0, or says what is wrong and returns -1.
	 */
	int (*prepare)(const char *machine);
};

extern const struct model_family kfd_family, cuda_family, hip_family;

/* Joins the run. Call it before all else; again is fine. False outside berth-model. */
bool model_attach(const struct model_family *family);
/* A private folder that lasts as long as the run. */
const char *model_folder(void);
/* Prints "berth-model: ..." and a newline on stderr. */
__printf(1, 2) void model_say(const char *fmt, ...);

/* "machine", "driver", "vram" and those of --set. NULL if not given. */
const char *model_option(const char *key);
/* A count, or a size such as 1.5G. */
uint64_t model_number(const char *key, uint64_t fallback);
int model_parse_size(const char *text, uint64_t *size);
int model_set(const char *key, const char *value);

/* Counts a driver call. True if it is to fail. @name must be a literal. */
bool model_call(const char *name);
uint64_t model_calls(void);
uint64_t model_calls_named(const char *name);
void model_fail(uint64_t nth, bool onward);
uint64_t model_failed(void);
/* Adds a line to the file of --log, if there is one. */
__printf(1, 2) void model_log(const char *fmt, ...);
/* Counts a fault of queued work, and tells of it on stderr. */
__printf(1, 2) void model_fault(const char *fmt, ...);
uint64_t model_faults(void);
/* Counts a kernel that was passed over. The launcher warns of them at the end. */
void model_skip_kernel(void);

/* This process's counts, zero again after fork(): model_count(buffers, +1). */
#define model_count(field, change) \
	((void)__atomic_add_fetch(&model_own_counts()->field, change, __ATOMIC_RELAXED))
struct model_counts *model_own_counts(void);
void model_get_counts(struct model_counts *counts);
void model_allow_leaks(void);

void model_add_gpu(uint64_t capacity);
int model_gpu_count(void);
uint64_t model_capacity(int gpu);
uint64_t model_held(int gpu);
uint64_t model_available(int gpu);
/* What rounding each charge up to 2 MiB would add to model_held(). */
uint64_t model_slack(int gpu);
void model_rival(int gpu, uint64_t leave);

/*
 * A buffer is sparse and starts as zeros. It lives, and is charged to its GPU, while any
 * process has a reference, a CPU mapping or an exported descriptor. A process that dies
 * loses its references, and a forked child starts with none.
 */
struct model_buffer {
	uint64_t size;
	uint64_t charge;
	uint64_t offset; /* in the backing file; never reused, so it names the buffer */
	int gpu;
	uint64_t tag[2]; /* the model's own, seen by importers too */
};

/* The offset of MODEL_NOTES_SIZE further bytes, in which a model may keep notes on @buffer. */
#define MODEL_NOTES_SIZE (2 * MiB)

static inline uint64_t model_buffer_notes(const struct model_buffer *buffer)
{
	return align_up(buffer->size, 2 * MiB);
}

/* -ENOMEM if @charge is more than @gpu has left. */
int model_buffer_create(int gpu, uint64_t size, uint64_t charge, struct model_buffer **buffer);
void model_buffer_get(struct model_buffer *buffer);
void model_buffer_put(struct model_buffer *buffer);
/* As mmap() with MAP_SHARED added to @flags. */
void *model_buffer_mmap(struct model_buffer *buffer, void *addr, size_t size, int prot, int flags,
			uint64_t offset);
/* These return -EFAULT, rather than crash, on a bad pointer. Reading backs no page. */
int model_buffer_read(const struct model_buffer *buffer, uint64_t offset, void *to, size_t size);
int model_buffer_write(struct model_buffer *buffer, uint64_t offset, const void *from, size_t size);
int model_buffer_clear(struct model_buffer *buffer, uint64_t offset, uint64_t size);
/* How many bytes from @offset on have never been written, and so are zeros. May say too few. */
uint64_t model_buffer_hole(const struct model_buffer *buffer, uint64_t offset);
/* A new descriptor, or a negative errno. @flags: O_CLOEXEC, O_RDWR. */
int model_buffer_export(struct model_buffer *buffer, int flags);
/* Takes a reference. -EBADF, or -EINVAL if @fd is not an exported buffer. */
int model_buffer_import(int fd, struct model_buffer **buffer);
/* memcpy() that returns -EFAULT on a bad pointer. */
int model_copy(void *to, const void *from, size_t size);

/* The fields of struct model_control that need nothing of the model: all but read and write. */
#define MODEL_COMMON_CONTROL                                                                  \
	.calls = model_calls, .calls_named = model_calls_named, .fail = model_fail,           \
	.failed = model_failed, .counts = model_get_counts, .allow_leaks = model_allow_leaks, \
	.held = model_held, .available = model_available, .rival = model_rival,               \
	.faults = model_faults, .set = model_set

#endif
