// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/array.h"
#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/group/folder.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

static int *fds;
static size_t nr_fds, capacity;

static void in_child(void)
{
	while (nr_fds)
		close(fds[--nr_fds]);
}

DEFINE_GLOBAL_LOCK(fds_lock, RANK_LEAF, .child = in_child);

void group_fd_begin(void)
{
	pthread_mutex_lock(&fds_lock);
}

int group_fd_end(int fd)
{
	fd = fd_above_streams(fd);
	if (fd < 0)
		fd = -errno;
	if (fd >= 0 && array_reserve(fds, nr_fds, capacity)) {
		fds[nr_fds++] = fd;
	} else if (fd >= 0) {
		close(fd);
		fd = -ENOMEM;
	}
	pthread_mutex_unlock(&fds_lock);
	return fd;
}

void group_fd_close(int fd)
{
	pthread_mutex_lock(&fds_lock);
	for (size_t i = nr_fds; i--;) {
		if (fds[i] == fd) {
			fds[i] = fds[--nr_fds];
			close(fd);
			break;
		}
	}
	pthread_mutex_unlock(&fds_lock);
}

static const char *setting(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

const char *group_name_from_environment(void)
{
	return setting("BERTH_GROUP");
}

int group_name_resolve(const char **name)
{
	const char *text = *name ?: group_name_from_environment();

	if (!text)
		return fail(-EINVAL, "no group is named; give a name, or set BERTH_GROUP");
	if (!*text || *text == '.' || strlen(text) > GROUP_NAME_MAX ||
	    text[strspn(text, NAME_CHARACTERS)])
		return fail(
			-EINVAL,
			"\"%.80s\" is not a group's name; use up to %d letters, digits, _, - and dots, and no dot first",
			text, GROUP_NAME_MAX);
	*name = text;
	return 0;
}

static int check_status(const struct stat *status, const char *what, mode_t type, uid_t owner,
			mode_t forbidden)
{
	if ((status->st_mode & S_IFMT) != type)
		return fail(-EACCES, "%s is a link or the wrong kind of file; remove it", what);
	if (status->st_uid != owner)
		return fail(
			-EACCES,
			"%s belongs to user %u, not %u; set BERTH_RUNTIME_DIR to your own folder",
			what, status->st_uid, owner);
	if (status->st_mode & forbidden)
		return fail(-EACCES,
			    "%s has mode %o, which lets other users in; remove it, or chmod go-rwx",
			    what, status->st_mode & 07777);
	return 0;
}

static int fail_to_open(int err, const char *what)
{
	if (err == -ELOOP || err == -ENOTDIR)
		return fail(-EACCES, "%s is a link or no folder; remove it", what);
	return fail(err, "cannot open %s: %s", what, errno_text(err).s);
}

int folder_check_status(const struct group_folder *folder, const char *entry, mode_t type,
			const struct stat *status)
{
	char what[2 * GROUP_NAME_MAX];

	snprintf(what, sizeof(what), "the file %s/%s", folder->name, entry);
	return check_status(status, what, type, folder->owner, 077);
}

int folder_check_entry(const struct group_folder *folder, const char *entry, mode_t type)
{
	struct stat status;

	if (fstatat(folder->fd, entry, &status, AT_SYMLINK_NOFOLLOW))
		return fail_to_open(-errno, entry);
	return folder_check_status(folder, entry, type, &status);
}

/* Root may look into another user's folder, but only one that it named itself. */
static int open_parent(struct group_folder *folder, bool create)
{
	const char *chosen = setting("BERTH_RUNTIME_DIR"), *runtime = setting("XDG_RUNTIME_DIR");
	char path[PATH_MAX];
	struct stat status;

	if (chosen)
		snprintf(path, sizeof(path), "%s", chosen);
	else if (runtime)
		snprintf(path, sizeof(path), "%s/berth", runtime);
	else
		snprintf(path, sizeof(path), "/tmp/berth-%u", geteuid());
	/* A slash at the end would make open() follow a link. */
	for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
		path[end - 1] = 0;
	if (create && mkdir(path, 0700) && errno != EEXIST)
		return fail_to_open(-errno, path);
	folder->parent_fd = group_fd(open(path, FOLDER_FLAGS));
	if (folder->parent_fd < 0)
		return fail_to_open(folder->parent_fd, path);
	if (fstat(folder->parent_fd, &status))
		return fail_to_open(-errno, path);
	folder->owner = chosen && !geteuid() ? status.st_uid : geteuid();
	return check_status(&status, path, S_IFDIR, folder->owner, 022);
}

static int open_own(struct group_folder *folder, bool create)
{
	char what[2 * GROUP_NAME_MAX];
	struct stat status;

	snprintf(what, sizeof(what), "the folder %s", folder->name);
	if (create && folder->owner == geteuid() &&
	    mkdirat(folder->parent_fd, folder->name, 0700) && errno != EEXIST)
		return fail_to_open(-errno, what);
	folder->fd = group_fd(openat(folder->parent_fd, folder->name, FOLDER_FLAGS));
	if (folder->fd < 0)
		return fail_to_open(folder->fd, what);
	if (fstat(folder->fd, &status))
		return fail_to_open(-errno, what);
	return check_status(&status, what, S_IFDIR, folder->owner, 077);
}

int folder_open(struct group_folder *folder, const char *name, bool create)
{
	int ret;

	*folder = (struct group_folder){ .parent_fd = -1, .fd = -1, .owner = geteuid() };
	snprintf(folder->name, sizeof(folder->name), "%s", name);
	ret = open_parent(folder, create);
	return ret ? ret : open_own(folder, create);
}

void folder_close(struct group_folder *folder)
{
	group_fd_close(folder->fd);
	group_fd_close(folder->parent_fd);
}
