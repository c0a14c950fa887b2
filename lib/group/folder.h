/* SPDX-License-Identifier: MIT */
/* Where a group keeps its files, who may open them, and the descriptors that a child must close. */
#ifndef LIB_GROUP_FOLDER_H
#define LIB_GROUP_FOLDER_H

#include <limits.h>
#include <sys/stat.h>

#include "lib/base/error.h"

#define GROUP_NAME_MAX 64
#define BOARD_NAME "board"
/* systemd-tmpfiles leaves a file with the sticky bit alone, however old it is. */
#define GROUP_FILE_MODE (S_ISVTX | 0600)

struct group_folder {
	char name[GROUP_NAME_MAX + 1];
	char parent[PATH_MAX]; /* The folder of the user's groups. */
	int parent_fd, fd;
	uid_t owner; /* The caller, unless that is root looking into a user's group. */
};

/* $BERTH_GROUP, or NULL. */
const char *group_name_from_environment(void);
/* Checks a caller's *@name, and puts the default in place of NULL. */
int group_name_resolve(const char **name);

/*
 * A NULL @parent is the environment's. -ENOENT if it is missing, which with @create means that somebody has just removed it.
 * folder_close() must follow, also after a failure.
 */
int folder_open(struct group_folder *folder, const char *parent, const char *name, bool create);
void folder_close(struct group_folder *folder);
/* The files of berth_group_open_file(). */
int folder_open_shared(const struct group_folder *folder, const char *name, int *fd);
void folder_remove_shared(const struct group_folder *folder);
/* Refuses an entry that is not of @type, is another's, or is open to others. */
int folder_check_entry(const struct group_folder *folder, const char *entry, mode_t type);
/* The same for an entry that is open already. */
int folder_check_status(const struct group_folder *folder, const char *entry, mode_t type,
			const struct stat *status);

/*
 * Wraps a system call that returns a new descriptor, so that the child of a fork() closes it.
 * A child that kept one would keep its parent's seat taken. It yields that or a negative errno.
 */
#define group_fd(call) (group_fd_begin(), group_fd_end(call))
void group_fd_begin(void);
int group_fd_end(int fd);
/* A negative @fd is fine. */
void group_fd_close(int fd);
/* For one that the program has closed. */
void group_fd_forget(int fd);

#endif
