// SPDX-License-Identifier: MIT
/* Who is a member, and which names, folders and files a group refuses. */
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include "selftests/group/fixture.h"

#define HOST BERTH_CPU(0), BERTH_MEMORY_HOST
#define STRANGER 12345

/* A visitor, a setter of limits and a new member all get @err. */
#define ASSERT_ALL_REFUSED(err, words)                                                \
	do {                                                                          \
		struct berth_group_snapshot *snapshot;                                \
                                                                                      \
		ASSERT_FAILS(err, berth_group_snapshot_open(NULL, &snapshot), words); \
		ASSERT_FAILS(err, berth_group_set_limit(NULL, HOST, UNIT), words);    \
		ASSERT_FAILS(err, berth_group_restore(NULL, 1, NULL), words);         \
		ASSERT_FAILS(err, berth_group_join(NULL), words);                     \
	} while (0)

TEST_F(group, a_name_is_never_a_path)
{
	static const char *const names[] = { "",     ".",    "..",  "../team", "a/b",
					     "/tmp", ".hid", "a b", "a\nb" };
	char longest[66] = "";

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		ASSERT_FAILS(-EINVAL, berth_group_join(names[i]), "is not a group's name");
		ASSERT_FAILS(-EINVAL, berth_group_set_limit(names[i], HOST, UNIT), "name");
	}
	memset(longest, 'x', 64);
	ASSERT_OK(berth_group_set_limit(longest, HOST, 0));
	longest[64] = 'x';
	ASSERT_FAILS(-EINVAL, berth_group_join(longest), "up to 64");

	puppet_start(A, "BERTH_GROUP=../team");
	ASSERT_CREATE_GETS(-EINVAL, A);
	unsetenv("BERTH_GROUP");
	ASSERT_ALL_REFUSED(-EINVAL, "no group is named");
}

TEST_F(group, files_are_private_and_only_a_limit_outlives_the_members)
{
	struct stat status;
	glob_t files;

	ASSERT_EQ(0, chdir(self->folder.path));
	umask(0);
	ADD_POOL(A, .units = 1);
	ASSERT_EQ(0, glob("{" GROUP "," GROUP "/*}", GLOB_BRACE, NULL, &files));
	ASSERT_EQ(3, files.gl_pathc);
	for (size_t i = 0; i < files.gl_pathc; i++) {
		ASSERT_EQ(0, lstat(files.gl_pathv[i], &status));
		ASSERT_EQ(0, status.st_mode & 077);
	}
	globfree(&files);
	ASSERT_EQ(0, puppet_end(A));
	ASSERT_EQ(-1, access(GROUP, F_OK));

	/* The next visitor clears up after a member that was killed. */
	ADD_POOL(A, .units = 1);
	puppet_kill(A);
	ASSERT_EQ(0, take_census().members);
	ASSERT_EQ(-1, access(GROUP, F_OK));

	SET_LIMIT(1);
	ADD_POOL(A, .units = 1);
	ASSERT_EQ(0, puppet_end(A));
	ASSERT_CREATE_GETS(-ENOMEM, A, .units = 2);
}

TEST_F(group, a_folder_or_board_that_is_open_to_others_is_refused)
{
	ASSERT_EQ(0, chdir(self->folder.path));
	SET_LIMIT(1);
	ASSERT_EQ(0, chmod(".", 0770));
	ASSERT_ALL_REFUSED(-EACCES, "mode 770");
	ASSERT_EQ(0, chmod(".", 0755) || chmod(GROUP, 0750));
	ASSERT_ALL_REFUSED(-EACCES, "mode 750");
	ASSERT_EQ(0, chmod(GROUP, 0700) || chmod(GROUP "/board", 0604));
	ASSERT_ALL_REFUSED(-EACCES, "mode 604");
	ASSERT_EQ(0, chmod(GROUP "/board", 0600));
}

TEST_F(group, a_link_in_place_of_a_folder_or_the_board_is_refused)
{
	char path[128];

	ASSERT_EQ(0, chdir(self->folder.path));
	SET_LIMIT(1);
	ASSERT_EQ(0, symlink(".", "link"));
	snprintf(path, sizeof(path), "%s/link/", self->folder.path);
	setenv("BERTH_RUNTIME_DIR", path, 1);
	ASSERT_ALL_REFUSED(-EACCES, "is a link");
	setenv("BERTH_RUNTIME_DIR", self->folder.path, 1);
	ASSERT_EQ(0, unlink("link"));

	ASSERT_EQ(0, rename(GROUP, "real") || symlink("real", GROUP));
	ASSERT_ALL_REFUSED(-EACCES, "is a link");
	ASSERT_EQ(0, unlink(GROUP) || rename("real", GROUP));

	ASSERT_EQ(0, rename(GROUP "/board", "real") || symlink("../real", GROUP "/board"));
	ASSERT_ALL_REFUSED(-EACCES, "is a link");
	ASSERT_EQ(0, rename("real", GROUP "/board"));
}

TEST_F(group, a_socket_that_is_open_to_others_or_a_link_is_refused)
{
	struct berth_group_snapshot *snapshot;
	char path[64];
	glob_t files;

	ASSERT_EQ(0, chdir(self->folder.path));
	ADD_POOL(A, .units = 1);
	ASSERT_EQ(0, glob(GROUP "/????????????????", 0, NULL, &files));
	snprintf(path, sizeof(path), "%s", files.gl_pathv[0]);
	globfree(&files);

	ASSERT_EQ(0, chmod(path, 0666));
	ASSERT_FAILS(-EACCES, berth_group_snapshot_open(NULL, &snapshot), "mode 666");
	ASSERT_EQ(0, chmod(path, 0600) || rename(path, "real") || symlink("../real", path));
	ASSERT_FAILS(-EACCES, berth_group_evict(NULL, A->pid, NULL, BERTH_TIER_AUTO), "is a link");
	ASSERT_EQ(0, rename("real", path));
	if (!chown(path, STRANGER, -1)) {
		ASSERT_FAILS(-EACCES, berth_group_restore(NULL, A->pid, NULL), "user 12345");
		ASSERT_EQ(0, chown(path, geteuid(), -1));
	}
	ASSERT_STATE(RESIDENT, A, 0);
	ASSERT_EQ(1, take_census().pools);
}

TEST_F(group, another_users_folder_or_board_is_refused)
{
	ASSERT_EQ(0, chdir(self->folder.path));
	SET_LIMIT(1);
	if (chown(GROUP, STRANGER, -1))
		SKIP(return, "only root can give a file away");
	ASSERT_ALL_REFUSED(-EACCES, "belongs to user 12345");
	ASSERT_EQ(0, chown(GROUP, geteuid(), -1) || chown(GROUP "/board", STRANGER, -1));
	ASSERT_ALL_REFUSED(-EACCES, "belongs to user 12345");
	ASSERT_EQ(0, chown(GROUP "/board", geteuid(), -1));
}

TEST_F(group, a_damaged_board_is_refused)
{
	int fd;

	ASSERT_EQ(0, chdir(self->folder.path));
	SET_LIMIT(1);
	fd = open(GROUP "/board", O_WRONLY);
	ASSERT_EQ(1, write(fd, "?", 1));
	ASSERT_ALL_REFUSED(-EPROTO, "another version");
	ASSERT_EQ(0, ftruncate(fd, 100) || close(fd));
	ASSERT_ALL_REFUSED(-EPROTO, "damaged");
	ASSERT_EQ(0, unlink(GROUP "/board"));
}

/* Descriptors of the group's folder, its board or any socket. */
static int group_descriptors(void)
{
	int count = 0;

	for (int fd = 3; fd < 256; fd++) {
		char link[32], target[256] = "";

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (readlink(link, target, sizeof(target) - 1) > 0)
			count += strstr(target, "/berth-test-") || strstr(target, "socket:");
	}
	return count;
}

static void join_late(struct __test_metadata *_metadata, int descriptors)
{
	struct tenant tenant = { 0 };

	unsetenv("BERTH_GROUP");
	ASSERT_OK(berth_pool_create(NULL, &tenant.pool));
	ASSERT_OK(tenant_add(&tenant, 1, UNIT));
	ASSERT_EQ(0, take_census().members);
	ASSERT_EQ(descriptors, group_descriptors());

	ASSERT_OK(berth_group_join(GROUP));
	ASSERT_OK(berth_group_join(GROUP));
	ASSERT_FAILS(-EBUSY, berth_group_join("other"), "only one");
	ASSERT_EQ(1, take_census().members);
	ASSERT_EQ(pool_stats(tenant.pool).held_bytes, take_census().held_bytes);
}

TEST_F(group, a_process_keeps_nothing_until_it_joins_and_then_counts_what_it_holds)
{
	IN_CHILD(join_late, group_descriptors());
}

static void join_without_streams(struct __test_metadata *_metadata, const char *name)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	ASSERT_OK(berth_group_join(name));
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		ASSERT_EQ(-1, write(fd, "stray output", 12));
	ASSERT_EQ(1, take_census().members);
}

TEST_F(group, output_to_a_closed_stream_does_not_reach_the_board)
{
	IN_CHILD(join_without_streams, GROUP);
}

static void be_child(struct __test_metadata *_metadata, int descriptors, struct tenant *inherited)
{
	uint64_t parents = take_census().held_bytes;
	struct tenant tenant = { 0 };

	ASSERT_EQ(descriptors, group_descriptors());
	ASSERT_EQ(1, take_census().members);
	ASSERT_OK(tenant_check(inherited));

	ASSERT_OK(berth_pool_create(NULL, &tenant.pool));
	ASSERT_OK(tenant_add(&tenant, 1, UNIT));
	ASSERT_EQ(2, take_census().members);
	ASSERT_EQ(parents + pool_stats(tenant.pool).held_bytes, take_census().held_bytes);
	ASSERT_OK(tenant_destroy(inherited));
	ASSERT_EQ(parents + pool_stats(tenant.pool).held_bytes, take_census().held_bytes);
}

/* It leaves a child behind, which lives until the test closes its end of @lifeline. */
static void be_parent(struct __test_metadata *_metadata, int descriptors, const int *lifeline)
{
	struct tenant tenant = { 0 };
	int started[2];
	char byte;

	unsetenv("BERTH_GROUP");
	ASSERT_OK(berth_group_join(GROUP));
	ASSERT_OK(berth_pool_create(NULL, &tenant.pool));
	ASSERT_OK(tenant_add(&tenant, 1, UNIT));
	IN_CHILD(be_child, descriptors, &tenant);

	ASSERT_EQ(0, pipe(started));
	if (!fork()) {
		close(started[1]);
		close(lifeline[1]);
		_exit(read(lifeline[0], &byte, 1));
	}
	close(started[1]);
	ASSERT_EQ(0, read(started[0], &byte, 1));
}

TEST_F(group, a_forked_child_is_no_member_until_it_makes_a_pool)
{
	int lifeline[2];

	ASSERT_EQ(0, pipe(lifeline));
	IN_CHILD(be_parent, group_descriptors(), lifeline);
	/* The child that lives on does not keep its parent's claims alive. */
	ASSERT_EQ(0, take_census().held_bytes);
	ASSERT_EQ(0, take_census().members);
	close(lifeline[1]);
}

TEST_HARNESS_MAIN
