// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>

#include "selftests/faults/inject.h"

/* The library's own threads count too, hence the atomics. */
static struct {
	const struct model_control *model;
	enum fault fault;
	uint64_t nth, count, calls_at_resume;
	bool onward, running, ended;
	const char *first;
} plan;

void inject_plan(enum fault fault, uint64_t nth, bool onward, const struct model_control *model)
{
	plan.model = fault == FAULT_DRIVER ? model : NULL;
	plan.fault = fault;
	plan.nth = nth;
	plan.onward = onward;
}

void inject_resume(void)
{
	if (plan.ended)
		return;
	__atomic_store_n(&plan.running, true, __ATOMIC_SEQ_CST);
	if (!plan.model)
		return;
	plan.calls_at_resume = plan.model->calls();
	if (plan.count < plan.nth)
		plan.model->fail(plan.nth - plan.count, plan.onward);
	else if (plan.onward)
		plan.model->fail(1, true);
}

void inject_pause(void)
{
	if (!__atomic_exchange_n(&plan.running, false, __ATOMIC_SEQ_CST) || !plan.model)
		return;
	plan.model->fail(0, false);
	plan.count += plan.model->calls() - plan.calls_at_resume;
	if (plan.count >= plan.nth)
		plan.first = "a driver call";
}

void inject_end(void)
{
	plan.ended = true;
}

const char *inject_first(void)
{
	return plan.first;
}

static bool fails(enum fault fault, const char *name, int err)
{
	uint64_t number;

	if (fault != plan.fault || !__atomic_load_n(&plan.running, __ATOMIC_SEQ_CST))
		return false;
	number = __atomic_add_fetch(&plan.count, 1, __ATOMIC_SEQ_CST);
	if (number == plan.nth)
		plan.first = name;
	if (plan.onward ? number < plan.nth : number != plan.nth)
		return false;
	errno = err;
	return true;
}

/* Each of these functions takes at most seven integers or pointers, and returns one. */
#define WRAP(name, fault, err, failure)                                                           \
	long __real_##name(long a, long b, long c, long d, long e, long f, long g);               \
	long __wrap_##name(long a, long b, long c, long d, long e, long f, long g)                \
	{                                                                                         \
		return fails(fault, #name, err) ? (failure) : __real_##name(a, b, c, d, e, f, g); \
	}
#define WRAP_METADATA(name, failure) WRAP(name, FAULT_METADATA, ENOMEM, failure)
#define WRAP_SYSTEM(name, err) WRAP(name, FAULT_SYSTEM, err, -1)
#define WRAP_RETURNING(name, err, failure) WRAP(name, FAULT_SYSTEM, err, failure)

/* The Kbuild file reads the names from these lines. */
WRAP_METADATA(aligned_alloc, 0)
WRAP_METADATA(calloc, 0)
WRAP_METADATA(malloc, 0)
WRAP_METADATA(realloc, 0)
WRAP_METADATA(reallocarray, 0)
WRAP_METADATA(strdup, 0)
WRAP_METADATA(tsearch, 0)
WRAP_METADATA(vasprintf, -1)

WRAP_SYSTEM(eventfd, EMFILE)
WRAP_SYSTEM(fallocate, ENOSPC)
WRAP_SYSTEM(fdatasync, EIO)
WRAP_SYSTEM(fstat, ENOMEM)
WRAP_SYSTEM(fstatfs, ENOMEM)
WRAP_SYSTEM(ftruncate, ENOSPC)
WRAP_SYSTEM(get_mempolicy, ENOMEM)
WRAP_SYSTEM(madvise, ENOMEM)
WRAP_SYSTEM(mbind, ENOMEM)
WRAP_SYSTEM(memfd_create, EMFILE)
WRAP_SYSTEM(mincore, EAGAIN)
WRAP_SYSTEM(mkostemp, EMFILE)
WRAP_SYSTEM(mlock, ENOMEM)
WRAP_SYSTEM(mlock2, ENOMEM)
WRAP_SYSTEM(mmap, ENOMEM)
WRAP_SYSTEM(move_pages, ENOMEM)
WRAP_SYSTEM(mprotect, ENOMEM)
WRAP_SYSTEM(mremap, ENOMEM)
WRAP_SYSTEM(munlock, ENOMEM)
WRAP_SYSTEM(munmap, ENOMEM)
WRAP_SYSTEM(open, EMFILE)
WRAP_SYSTEM(pread, EIO)
WRAP_SYSTEM(pwrite, EIO)
WRAP_SYSTEM(read, EIO)
WRAP_SYSTEM(set_mempolicy, ENOMEM)
WRAP_SYSTEM(stat, ENOMEM)
WRAP_SYSTEM(sync_file_range, EIO)
WRAP_SYSTEM(syscall, ENOMEM)
/* The kernel refuses none of the other commands that the library gives on an open file. */
WRAP(fcntl, b == F_DUPFD_CLOEXEC ? FAULT_SYSTEM : NR_FAULTS, EMFILE, -1)
WRAP_RETURNING(fopen, EMFILE, 0)
WRAP_RETURNING(opendir, EMFILE, 0)
WRAP_RETURNING(io_uring_queue_init, ENOMEM, -ENOMEM)
WRAP_RETURNING(io_uring_register_buffers, ENOMEM, -ENOMEM)
WRAP_RETURNING(io_uring_submit, ENOMEM, -ENOMEM)
WRAP_RETURNING(pthread_create, EAGAIN, EAGAIN)
