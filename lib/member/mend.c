// SPDX-License-Identifier: MIT
/*
 * Mending a membership after the program has closed the group's descriptors, as daemons do, or
 * after something has removed the group's files. The member opens the group again. If that has a new
 * board, it takes a seat there and brings its limits along, and so do the other members.
 */
#include <fcntl.h>
#include <unistd.h>

#include "lib/member/answer.h"

static struct board *const board = &member_board;
static struct file_identity folder_identity, parent_identity;
static bool was_missing;

void mend_note_files(void)
{
	fd_identify(board->folder.fd, &folder_identity);
	fd_identify(board->folder.parent_fd, &parent_identity);
	was_missing = false;
}

/* The number may be the program's by now, so it is neither used nor closed again. */
static bool forget_if_lost(int *fd, const struct file_identity *identity)
{
	if (*fd >= 0 && fd_is_lost(*fd, identity)) {
		group_fd_forget(*fd);
		store_relaxed(fd, -1);
	}
	return *fd < 0;
}

/* It takes two looks, so that whoever is removing the folder can finish. */
static bool files_are_gone(void)
{
	struct short_text socket = socket_name(seat_token(board, board->seat));
	bool earlier = was_missing;

	was_missing = !board_is_linked(board) ||
		      (faccessat(board->folder.fd, socket.s, F_OK, AT_EACCESS) && errno == ENOENT);
	return earlier && was_missing;
}

/* Other threads may be using *@fd, so it keeps its number. */
static void replace_descriptor(int *fd, int fresh)
{
	if (*fd < 0) {
		store_relaxed(fd, fresh);
		return;
	}
	dup3(fresh, *fd, O_CLOEXEC);
	group_fd_close(fresh);
}

/* The member's mapping holds its locks, so on its old board it has its seat still. */
static int adopt(struct board *fresh)
{
	bool same = fresh->identity.device == board->identity.device &&
		    fresh->identity.inode == board->identity.inode;
	int ret;

	unlinkat(fresh->folder.fd, socket_name(seat_token(board, board->seat)).s, 0);
	if (same) {
		board_unmap(fresh);
		return 0;
	}
	ret = board_copy_limits(fresh, board) ?: board_take_seat(fresh, board->seat);
	return ret ?: ledger_move(fresh);
}

void mend_files(int *listener)
{
	bool lost = forget_if_lost(&board->fd, &board->identity);
	struct board fresh;

	lost |= forget_if_lost(&board->folder.fd, &folder_identity);
	lost |= forget_if_lost(&board->folder.parent_fd, &parent_identity);
	if (!lost && *listener >= 0 && !files_are_gone())
		return;
	if (board_reopen(&fresh, board))
		return;
	if (adopt(&fresh)) {
		board_close(&fresh);
		return;
	}
	replace_descriptor(&board->fd, fresh.fd);
	replace_descriptor(&board->folder.fd, fresh.folder.fd);
	replace_descriptor(&board->folder.parent_fd, fresh.folder.parent_fd);
	board->identity = fresh.identity;
	mend_note_files();
	group_fd_close(*listener);
	*listener = wire_listen(board);
	wakeup_post();
}
