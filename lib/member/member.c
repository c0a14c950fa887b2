// SPDX-License-Identifier: MIT
/* Joining a group, and what becomes of a member at fork() and exit(). */
#include <string.h>
#include <unistd.h>

#include "lib/base/fork.h"
#include "lib/member/answer.h"
#include "lib/pool/events.h"

static bool seated, joined, leaving;
/* It stays set in the child of a fork(), which joins that group when it makes a pool. */
static char group_name[GROUP_NAME_MAX + 1];

static void in_child(void)
{
	seated = joined = false;
	ledger_reset();
}

DEFINE_GLOBAL_LOCK(member_lock, RANK_BACKEND, .child = in_child);

static int take_seat(const char *name)
{
	struct board *board = &member_board;
	int ret = board_open(board, name, true);

	if (ret)
		return ret;
	if (board->folder.owner != geteuid())
		ret = fail(-EACCES, "it belongs to user %u, and root may only read and steer it",
			   board->folder.owner);
	else
		ret = board_take_seat(board, 0) ?: server_start();
	if (ret) {
		board_close(board);
		return fail_in(ret, "group \"%s\"", name);
	}
	mend_note_files();
	seated = true;
	return 0;
}

/* A seat cannot be given up while the server runs, so after a late failure a retry reuses it. */
static int join(const char *name)
{
	int ret = group_name_resolve(&name);

	if (ret)
		return ret;
	if (seated && strcmp(name, member_board.folder.name))
		return fail(-EBUSY, "this process is in group \"%s\", and can be in only one",
			    member_board.folder.name);
	if (joined)
		return 0;
	if (!seated)
		ret = take_seat(name);
	if (!ret)
		ret = ledger_start();
	if (ret)
		return fail_in(ret, "cannot join");
	memcpy(group_name, member_board.folder.name, sizeof(group_name));
	joined = true;
	return 0;
}

DEFINE_CALL(berth_group_join, const char *, group)
{
	int ret;

	pthread_mutex_lock(&member_lock);
	ret = join(group);
	pthread_mutex_unlock(&member_lock);
	return ret;
}

DEFINE_CALL(berth_group_open_file, const char *, group, const char *, name, int *, fd)
{
	int ret;

	if (!name || !fd)
		return fail(-EINVAL, "the file's name or the place for its descriptor is NULL");
	pthread_mutex_lock(&member_lock);
	ret = join(group) ?: folder_open_shared(&member_board.folder, name, fd);
	pthread_mutex_unlock(&member_lock);
	return ret;
}

void member_mend(int *listener)
{
	pthread_mutex_lock(&member_lock);
	if (joined && !leaving)
		mend_files(listener);
	pthread_mutex_unlock(&member_lock);
}

static int join_if_named(void)
{
	const char *name;
	int ret;

	pthread_mutex_lock(&member_lock);
	name = *group_name ? group_name : group_name_from_environment();
	ret = name ? join(name) : 0;
	pthread_mutex_unlock(&member_lock);
	return ret;
}

/* The seat and its stakes stay until the kernel has taken the process's memory back. */
__attribute__((destructor)) static void leave(void)
{
	pthread_mutex_lock(&member_lock);
	leaving = true;
	if (seated)
		board_leave(&member_board);
	pthread_mutex_unlock(&member_lock);
}

DEFINE_POOL_EVENTS(attach_member, .prepare_create = join_if_named);
