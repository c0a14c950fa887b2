// SPDX-License-Identifier: MIT
/* Open device files, known by the inode of the memfd that stands in for each. */
#include <dirent.h>
#include <stdio.h>
#include <sys/mman.h>

#include "models/kfd/driver.h"

/* Only ever added to, so readers take no lock. */
static struct file *files;

struct file *first_file(void)
{
	return load_acquire(&files);
}

static struct file *find_file(const struct stat *info)
{
	struct file *file = first_file();

	while (file && (file->inode != info->st_ino || file->device != info->st_dev))
		file = file->next;
	return file;
}

struct file *file_of(int fd)
{
	struct stat info;

	return first_file() && !raw(fstat, fd, &info) ? find_file(&info) : NULL;
}

void file_stat(struct stat *info)
{
	const struct file *file = find_file(info);

	if (file && file->kind != FILE_DENIED)
		device_stat(info, file->kind == FILE_RENDER, file->gpu);
}

/* Makes @fd write-only: read() then fails, and our read() gives the right errno. */
static int forbid_reading(int fd, int flags)
{
	char path[32];
	int closed_to_reading;

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	closed_to_reading = raw(openat, AT_FDCWD, path, O_WRONLY | (flags & O_CLOEXEC));
	raw(close, fd);
	return closed_to_reading;
}

int file_open(enum file_kind kind, int gpu, int flags)
{
	static const char *const names[] = { "kfd", "render", "denied" };
	int fd = raw(memfd_create, names[kind], flags & O_CLOEXEC ? MFD_CLOEXEC : 0);
	struct stat info;
	struct file *file;
	int err;

	if (fd >= 0 && kind == FILE_DENIED)
		fd = forbid_reading(fd, flags);
	if (fd < 0)
		return fd;
	raw(fstat, fd, &info);
	enter();
	err = kind == FILE_DENIED ? 0 : process_create();
	file = err ? NULL : malloc(sizeof(*file));
	if (file) {
		*file = (struct file){ files, kind, info.st_dev, info.st_ino, gpu };
		file->mappings = RANGES_OF(struct mapping);
		file->offers = RANGES_OF(struct offer);
		store_release(&files, file);
	}
	leave();
	if (!file)
		raw(close, fd);
	return file ? fd : -ENOMEM;
}

static bool is_still_open(const struct file *file)
{
	DIR *folder = opendir("/proc/thread-self/fd");
	bool found = !folder;
	struct dirent *entry;

	while (!found && (entry = readdir(folder)))
		found = entry->d_name[0] != '.' && file_of(atoi(entry->d_name)) == file;
	if (folder)
		closedir(folder);
	return found;
}

/* drm_file_free, on the last close. KFD keeps a file that it has acquired. */
void file_closed(struct file *file)
{
	if (file->handle_count && !file->acquired && !file->inherited && !is_still_open(file))
		gem_close_all(file);
}

/* What the parent had in a file stays in the parent, and is left here as it is. */
void files_forked(void)
{
	for (struct file *file = files; file; file = file->next)
		file->inherited |= file->kind == FILE_KFD || file->acquired || file->handle_count;
}
