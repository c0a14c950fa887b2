// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <berth.h>

#include "lib/base/array.h"
#include "lib/base/call.h"
#include "lib/base/descriptor.h"
#include "lib/base/fork.h"
#include "lib/group/folder.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define DEFAULT_PARENT "/tmp/berth-"
#define SHARED_PREFIX "shared-"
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

static void unlist(int fd, bool and_close)
{
	pthread_mutex_lock(&fds_lock);
	for (size_t i = nr_fds; i--;) {
		if (fds[i] == fd) {
			fds[i] = fds[--nr_fds];
			if (and_close)
				close(fd);
			break;
		}
	}
	pthread_mutex_unlock(&fds_lock);
}

void group_fd_close(int fd)
{
	unlist(fd, true);
}

void group_fd_forget(int fd)
{
	unlist(fd, false);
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

static bool is_name(const char *text)
{
	return *text && *text != '.' && strlen(text) <= GROUP_NAME_MAX &&
	       !text[strspn(text, NAME_CHARACTERS)];
}

int group_name_resolve(const char **name)
{
	const char *text = *name ?: group_name_from_environment();

	if (!text)
		return fail(-EINVAL, "no group is named; give a name, or set BERTH_GROUP");
	if (!is_name(text))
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
	char what[3 * GROUP_NAME_MAX];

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

/*
 * The default does not depend on a session, so a user's services and logins agree on it, and it
 * outlives a logout. Returns whether the caller or the environment chose another.
 */
static bool find_parent(char path[PATH_MAX], const char *chosen)
{
	chosen = chosen ?: setting("BERTH_RUNTIME_DIR");
	if (chosen)
		snprintf(path, PATH_MAX, "%s", chosen);
	else
		snprintf(path, PATH_MAX, DEFAULT_PARENT "%u", geteuid());
	/* A slash at the end would make open() follow a link. */
	for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
		path[end - 1] = 0;
	return chosen;
}

/* The user for whom a missing folder is meant, by its name or by the folder that it would lie in. */
static unsigned long intended_owner(const char *path)
{
	char above[PATH_MAX], *end;
	struct stat status;

	if (!strncmp(path, DEFAULT_PARENT, strlen(DEFAULT_PARENT))) {
		unsigned long user = strtoul(path + strlen(DEFAULT_PARENT), &end, 10);

		if (!*end)
			return user;
	}
	snprintf(above, sizeof(above), "%s", path);
	return stat(dirname(above), &status) ? 0 : status.st_uid;
}

/* One that root made in a user's place would lock that user out of every group. */
static int make_parent(const char *path)
{
	unsigned long user = geteuid() || !access(path, F_OK) ? 0 : intended_owner(path);

	if (user)
		return fail(
			-EACCES,
			"%s does not exist, and root would lock user %lu out by making it; run this as that user",
			path, user);
	return mkdir(path, 0700) && errno != EEXIST ? fail_to_open(-errno, path) : 0;
}

/* Root may look into another user's folder, but only one that it named itself. */
static int open_parent(struct group_folder *folder, const char *parent, bool create)
{
	char path[PATH_MAX];
	bool chosen = find_parent(path, parent);
	int ret = create ? make_parent(path) : 0;
	struct stat status;

	if (ret)
		return ret;
	folder->parent_fd = group_fd(open(path, FOLDER_FLAGS));
	if (folder->parent_fd == -EACCES && !lstat(path, &status))
		ret = check_status(&status, path, S_IFDIR, geteuid(), 0);
	if (folder->parent_fd < 0)
		return ret ?: fail_to_open(folder->parent_fd, path);
	if (fstat(folder->parent_fd, &status))
		return fail_to_open(-errno, path);
	/* A member finds it again by this, even after a chdir(). */
	if (*path == '/' || !realpath(path, folder->parent))
		memcpy(folder->parent, path, sizeof(path));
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

int folder_open(struct group_folder *folder, const char *parent, const char *name, bool create)
{
	int ret;

	*folder = (struct group_folder){ .parent_fd = -1, .fd = -1, .owner = geteuid() };
	snprintf(folder->name, sizeof(folder->name), "%s", name);
	ret = open_parent(folder, parent, create);
	return ret ? ret : open_own(folder, create);
}

void folder_close(struct group_folder *folder)
{
	group_fd_close(folder->fd);
	group_fd_close(folder->parent_fd);
}

int folder_open_shared(const struct group_folder *folder, const char *name, int *opened)
{
	int ret, fd, flags = O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK;
	char entry[sizeof(SHARED_PREFIX) + GROUP_NAME_MAX];
	struct stat status;

	if (!is_name(name))
		return fail(-EINVAL,
			    "\"%.80s\" is no name for a group's file; form it as a group's name",
			    name);
	snprintf(entry, sizeof(entry), SHARED_PREFIX "%s", name);
	fd = fd_above_streams(openat(folder->fd, entry, flags, GROUP_FILE_MODE));
	if (fd < 0)
		return fail_to_open(-errno, entry);
	ret = fstat(fd, &status) ? fail_to_open(-errno, entry) :
				   folder_check_status(folder, entry, S_IFREG, &status);
	if (ret)
		close(fd);
	else
		*opened = fd;
	return ret;
}

void folder_remove_shared(const struct group_folder *folder)
{
	struct dirent **entries;
	int count = scandirat(folder->fd, ".", &entries, NULL, NULL);

	for (int i = 0; i < count; i++) {
		if (!strncmp(entries[i]->d_name, SHARED_PREFIX, strlen(SHARED_PREFIX)))
			unlinkat(folder->fd, entries[i]->d_name, 0);
		free(entries[i]);
	}
	if (count >= 0)
		free(entries);
}

/* A user may keep other things in the folder, such as spill files, so a group is known by its board. */
static bool is_group(const struct group_folder *folder, const char *name)
{
	char board[GROUP_NAME_MAX + sizeof("/" BOARD_NAME)];

	snprintf(board, sizeof(board), "%.*s/" BOARD_NAME, GROUP_NAME_MAX, name);
	return is_name(name) && !faccessat(folder->parent_fd, board, F_OK, AT_EACCESS);
}

typedef int group_visitor(const char *group, void *data);

DEFINE_CALL(berth_group_list, group_visitor *, visit, void *, data)
{
	struct group_folder folder = { .parent_fd = -1, .fd = -1 };
	struct dirent **entries = NULL;
	int count = 0, ret;

	if (!visit)
		return fail(-EINVAL, "the function to call is NULL");
	ret = open_parent(&folder, NULL, false);
	if (!ret)
		count = scandirat(folder.parent_fd, ".", &entries, NULL, alphasort);
	if (count < 0)
		ret = fail_to_open(-errno, folder.parent);
	else if (ret == -ENOENT)
		ret = 0;
	for (int i = 0; i < count; i++) {
		if (!ret && is_group(&folder, entries[i]->d_name))
			ret = visit(entries[i]->d_name, data);
		free(entries[i]);
	}
	free(entries);
	folder_close(&folder);
	return ret;
}
