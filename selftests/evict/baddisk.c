// SPDX-License-Identifier: MIT
/* Each file is a memfd, whose descriptor is its inode number. */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse3/fuse_lowlevel.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/evict/baddisk.h"
#include "selftests/evict/mounts.h"

static struct bad_disk *state;
/* The one file that has a name, or 0. */
static fuse_ino_t named;

static struct stat attributes(fuse_ino_t inode)
{
	struct stat attr = { .st_ino = inode, .st_mode = S_IFDIR | 0700, .st_nlink = 1 };

	if (inode != FUSE_ROOT_ID) {
		attr.st_mode = S_IFREG | 0600;
		attr.st_size = lseek(inode, 0, SEEK_END);
	}
	return attr;
}

/* With asynchronous direct I/O, the kernel would turn a short write into EIO. */
static void on_init(void *data, struct fuse_conn_info *connection)
{
	connection->want &= ~FUSE_CAP_ASYNC_DIO;
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct fuse_entry_param entry = { .ino = named };

	if (named)
		entry.attr = attributes(named);
	fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	struct stat attr = attributes(inode);

	fuse_reply_attr(request, &attr, 0);
}

static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *attr, int which,
		       struct fuse_file_info *file)
{
	if (which & FUSE_SET_ATTR_SIZE && ftruncate(inode, attr->st_size))
		fuse_reply_err(request, errno);
	else
		on_getattr(request, inode, file);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *file)
{
	struct fuse_entry_param entry = { .ino = memfd_create(name, 0) };

	entry.attr = attributes(entry.ino);
	named = entry.ino;
	/* Once for the name, once for being open. */
	state->files += 2;
	/* Else a close() in a child would wait for a stalled write. */
	file->noflush = 1;
	fuse_reply_create(request, &entry, file);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	state->files++;
	file->noflush = 1;
	fuse_reply_open(request, file);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	named = 0;
	state->files--;
	fuse_reply_err(request, 0);
}

/* The descriptor stays open, so that no inode number is used twice. */
static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	state->files--;
	fuse_reply_err(request, ftruncate(inode, 0) ? errno : 0);
}

static bool is_hit(off_t offset, size_t size)
{
	return offset + size > state->from;
}

/* Stalls, or answers with an error and returns true. */
static bool refuse(fuse_req_t request, off_t offset, size_t size, const struct fuse_file_info *file)
{
	if (!is_hit(offset, size))
		return false;
	state->faults += state->stall;
	while (state->stall)
		usleep(1000);
	if (!state->error || (state->direct_only && !(file->flags & O_DIRECT)))
		return false;
	state->faults++;
	fuse_reply_err(request, state->error);
	return true;
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
		     off_t offset, struct fuse_file_info *file)
{
	if (refuse(request, offset, size, file))
		return;
	if (is_hit(offset, size) && state->most && size > state->most) {
		size = state->most;
		state->faults++;
	}
	fuse_reply_write(request, pwrite(inode, data, size, offset));
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	char *data;
	ssize_t got;

	if (refuse(request, offset, size, file))
		return;
	data = malloc(size);
	got = pread(inode, data, size, offset);
	if (got > 0 && is_hit(offset, size) && state->flip) {
		data[got / 2] ^= 0x10;
		state->faults++;
	}
	fuse_reply_buf(request, data, got);
	free(data);
}

static int serve(int fd)
{
	static const struct fuse_lowlevel_ops ops = {
		.init = on_init,
		.lookup = on_lookup,
		.getattr = on_getattr,
		.setattr = on_setattr,
		.create = on_create,
		.open = on_open,
		.unlink = on_unlink,
		.release = on_release,
		.write = on_write,
		.read = on_read,
	};
	char path[32], *argv[] = { "baddisk" };
	struct fuse_args args = FUSE_ARGS_INIT(1, argv);
	struct fuse_session *session = fuse_session_new(&args, &ops, sizeof(ops), NULL);

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	snprintf(path, sizeof(path), "/dev/fd/%d", fd);
	return !session || fuse_session_mount(session, path) || fuse_session_loop_mt(session, 0);
}

int bad_disk_mount(const char *dir, struct bad_disk **disk)
{
	int ret = mounts_unshare(), fd;
	char options[96];
	pid_t server;

	if (ret)
		return ret;
	/* It must be opened in the user namespace that mounts it. */
	fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	snprintf(options, sizeof(options), "fd=%d,rootmode=40000,user_id=%u,group_id=%u", fd,
		 geteuid(), getegid());
	if (fd < 0 || mount("baddisk", dir, "fuse", MS_NOSUID | MS_NODEV, options))
		return -errno;
	state = mmap(NULL, sizeof(*state), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	server = state == MAP_FAILED ? -1 : fork();
	if (server < 0)
		abort();
	if (!server)
		_exit(serve(fd));
	close(fd);
	state->server = server;
	*disk = state;
	return 0;
}

void bad_disk_unmount(const char *dir, struct bad_disk *disk)
{
	umount2(dir, MNT_DETACH);
	kill(disk->server, SIGKILL);
	waitpid(disk->server, NULL, 0);
}

static bool await(atomic_int *count, bool nonzero)
{
	for (int i = 0; i < 10000 && !!*count != nonzero; i++)
		usleep(1000);
	return !!*count == nonzero;
}

bool bad_disk_faulted(struct bad_disk *disk)
{
	return await(&disk->faults, true);
}

bool bad_disk_emptied(struct bad_disk *disk)
{
	return await(&disk->files, false);
}
