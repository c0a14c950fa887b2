// SPDX-License-Identifier: MIT
/*
 * The calls of the C library through which a program reaches the driver. Whatever does not
 * concern the model goes on to the next library.
 *
 * Each is defined under a name of ours, so that the headers' promises about it (such as that a
 * path is never NULL) do not bind us, and is exported under the C library's names.
 */
#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "models/kfd/driver.h"

#define INTERPOSE(name, function)                                                 \
	extern __typeof__(function) interposed_##name __asm__(#name) MODEL_EXPORT \
		__attribute__((alias(#function)))

#define next(name)                                                      \
	({                                                              \
		static void *found;                                     \
		if (!load_relaxed(&found))                              \
			store_relaxed(&found, dlsym(RTLD_NEXT, #name)); \
		(__typeof__(&name))load_relaxed(&found);                \
	})

static long with_errno(long result)
{
	if (result >= 0)
		return result;
	errno = -result;
	return -1;
}

static int open_at(bool at, int folder, const char *name, int flags, mode_t mode)
{
	struct path path;

	path_resolve(&path, name);
	if (path.kind != PATH_PLAIN)
		return with_errno(path_open_special(&path, flags));
	return at ? next(openat)(folder, path.name, flags, mode) :
		    next(open)(path.name, flags, mode);
}

static bool takes_mode(int flags)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
}

static int our_open(const char *name, int flags, ...)
{
	va_list args;
	mode_t mode;

	va_start(args, flags);
	mode = takes_mode(flags) ? va_arg(args, mode_t) : 0;
	va_end(args);
	return open_at(false, AT_FDCWD, name, flags, mode);
}
INTERPOSE(open, our_open);
INTERPOSE(open64, our_open);
INTERPOSE(__open_2, our_open);
INTERPOSE(__open64_2, our_open);

static int our_openat(int folder, const char *name, int flags, ...)
{
	va_list args;
	mode_t mode;

	va_start(args, flags);
	mode = takes_mode(flags) ? va_arg(args, mode_t) : 0;
	va_end(args);
	return open_at(true, folder, name, flags, mode);
}
INTERPOSE(openat, our_openat);
INTERPOSE(openat64, our_openat);
INTERPOSE(__openat_2, our_openat);
INTERPOSE(__openat64_2, our_openat);

static ssize_t read_denied(void *cookie, char *bytes, size_t size)
{
	(void)cookie, (void)bytes, (void)size;
	return with_errno(-EPERM);
}

static FILE *our_fopen(const char *name, const char *mode)
{
	struct path path;

	path_resolve(&path, name);
	if (path.kind == PATH_HIDDEN)
		return fopencookie(NULL, "r", (cookie_io_functions_t){ .read = read_denied });
	return next(fopen)(path.name, mode);
}
INTERPOSE(fopen, our_fopen);
INTERPOSE(fopen64, our_fopen);

static ssize_t our_read(int fd, void *bytes, size_t size)
{
	ssize_t result = next(read)(fd, bytes, size);
	const struct file *file;

	if (result >= 0 || errno != EBADF)
		return result;
	file = file_of(fd);
	return with_errno(file && file->kind == FILE_DENIED ? -EPERM : -EBADF);
}
INTERPOSE(read, our_read);

static int our_close(int fd)
{
	struct file *file = inside() ? NULL : file_of(fd);
	int result = next(close)(fd);

	if (file && !result) {
		enter();
		file_closed(file);
		leave();
	}
	return result;
}
INTERPOSE(close, our_close);

static DIR *our_opendir(const char *name)
{
	struct path path;

	path_resolve(&path, name);
	return next(opendir)(path.name);
}
INTERPOSE(opendir, our_opendir);

static ssize_t our_readlink(const char *name, char *target, size_t size)
{
	struct path path;

	path_resolve(&path, name);
	return next(readlink)(path.name, target, size);
}
INTERPOSE(readlink, our_readlink);

/* The answer lies in the model's tree, and works as a path all the same. */
static char *our_realpath(const char *name, char *resolved)
{
	struct path path;

	path_resolve(&path, name);
	return next(realpath)(path.kind == PATH_PLAIN ? path.name : name, resolved);
}
INTERPOSE(realpath, our_realpath);
INTERPOSE(__realpath_chk, our_realpath);

static int our_faccessat(int folder, const char *name, int mode, int flags)
{
	struct path path;

	path_resolve(&path, name);
	if (path.kind == PATH_KFD || path.kind == PATH_RENDER)
		return with_errno(mode == F_OK ? 0 : path_permission(&path));
	if (folder == AT_FDCWD && !flags)
		return next(access)(path.name, mode);
	return next(faccessat)(folder, path.name, mode, flags);
}
INTERPOSE(faccessat, our_faccessat);

static int our_access(const char *name, int mode)
{
	return our_faccessat(AT_FDCWD, name, mode, 0);
}
INTERPOSE(access, our_access);

/* On the 64-bit machines that KFD serves, every form of stat() fills the kernel's struct. */
static int our_fstatat(int folder, const char *name, struct stat *info, int flags)
{
	struct path path;
	int err;

	path_resolve(&path, name);
	err = raw(newfstatat, folder, path.name, info, flags);
	if (!err && (path.kind == PATH_KFD || path.kind == PATH_RENDER))
		device_stat(info, path.kind == PATH_RENDER, path.gpu);
	else if (!err)
		file_stat(info);
	return with_errno(err);
}
INTERPOSE(fstatat, our_fstatat);
INTERPOSE(fstatat64, our_fstatat);

static int our_stat(const char *name, struct stat *info)
{
	return our_fstatat(AT_FDCWD, name, info, 0);
}
INTERPOSE(stat, our_stat);
INTERPOSE(stat64, our_stat);

static int our_lstat(const char *name, struct stat *info)
{
	return our_fstatat(AT_FDCWD, name, info, AT_SYMLINK_NOFOLLOW);
}
INTERPOSE(lstat, our_lstat);
INTERPOSE(lstat64, our_lstat);

static int our_fstat(int fd, struct stat *info)
{
	return fd < 0 ? with_errno(-EBADF) : our_fstatat(fd, "", info, AT_EMPTY_PATH);
}
INTERPOSE(fstat, our_fstat);
INTERPOSE(fstat64, our_fstat);

/* What programs built for a C library before 2.33 call. */
static int our_xstat(int version, const char *name, struct stat *info)
{
	(void)version;
	return our_stat(name, info);
}
INTERPOSE(__xstat, our_xstat);
INTERPOSE(__xstat64, our_xstat);

static int our_fxstat(int version, int fd, struct stat *info)
{
	(void)version;
	return our_fstat(fd, info);
}
INTERPOSE(__fxstat, our_fxstat);
INTERPOSE(__fxstat64, our_fxstat);

static int our_statx(int folder, const char *name, int flags, unsigned int mask, struct statx *info)
{
	struct stat device = { 0 };
	struct path path;
	int result;

	path_resolve(&path, name);
	result = next(statx)(folder, path.name, flags, mask, info);
	if (result || (path.kind != PATH_KFD && path.kind != PATH_RENDER))
		return result;
	device_stat(&device, path.kind == PATH_RENDER, path.gpu);
	info->stx_mode = device.st_mode;
	info->stx_uid = device.st_uid;
	info->stx_gid = device.st_gid;
	info->stx_rdev_major = major(device.st_rdev);
	info->stx_rdev_minor = minor(device.st_rdev);
	return 0;
}
INTERPOSE(statx, our_statx);

static int our_ioctl(int fd, unsigned long command, ...)
{
	struct file *file = inside() ? NULL : file_of(fd);
	int result, saved = errno;
	va_list args;
	void *arg;

	va_start(args, command);
	arg = va_arg(args, void *);
	va_end(args);
	/* Type 'T' has FIOCLEX and the others that any file takes. */
	if (!file || file->kind == FILE_DENIED || _IOC_TYPE(command) == 'T')
		return next(ioctl)(fd, command, arg);
	enter();
	result = (file->kind == FILE_KFD ? kfd_ioctl : drm_ioctl)(file, command, arg);
	leave();
	errno = saved;
	return with_errno(result);
}
INTERPOSE(ioctl, our_ioctl);

static void *our_mmap(void *addr, size_t size, int prot, int flags, int fd, off_t offset)
{
	void *result;

	if (inside())
		return next(mmap)(addr, size, prot, flags, fd, offset);
	if (flags & MAP_FIXED)
		cpu_invalidating(addr, size);
	if (!(flags & MAP_ANONYMOUS) && device_mmap(&result, addr, size, prot, flags, fd, offset))
		return result;
	result = next(mmap)(addr, size, prot, flags, fd, offset);
	/* Also without MAP_FIXED: malloc() unmaps where we cannot see it. */
	if (result != MAP_FAILED)
		cpu_unmapped(result, size);
	return result;
}
INTERPOSE(mmap, our_mmap);
INTERPOSE(mmap64, our_mmap);

static int our_munmap(void *addr, size_t size)
{
	if (!inside()) {
		cpu_invalidating(addr, size);
		cpu_unmapped(addr, size);
	}
	return next(munmap)(addr, size);
}
INTERPOSE(munmap, our_munmap);

static int our_madvise(void *addr, size_t size, int advice)
{
	if (!inside() && (advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
			  advice == MADV_PAGEOUT))
		cpu_invalidating(addr, size);
	return next(madvise)(addr, size, advice);
}
INTERPOSE(madvise, our_madvise);

/* A thread that is about to wait may be waiting for a queue. */
static int our_sched_yield(void)
{
	return queues_poke() ? 0 : next(sched_yield)();
}
INTERPOSE(sched_yield, our_sched_yield);

static int our_nanosleep(const struct timespec *time, struct timespec *left)
{
	queues_poke();
	return next(nanosleep)(time, left);
}
INTERPOSE(nanosleep, our_nanosleep);

static int our_clock_nanosleep(clockid_t clock, int flags, const struct timespec *time,
			       struct timespec *left)
{
	queues_poke();
	return next(clock_nanosleep)(clock, flags, time, left);
}
INTERPOSE(clock_nanosleep, our_clock_nanosleep);

static int our_usleep(useconds_t time)
{
	queues_poke();
	return next(usleep)(time);
}
INTERPOSE(usleep, our_usleep);
