// SPDX-License-Identifier: MIT
/* What a group meets over months: cleaners, daemons, containers, other releases and root. */
#include <fcntl.h>
#include <sys/stat.h>

#include "selftests/group/fixture.h"

#define HOST BERTH_CPU(0), BERTH_MEMORY_HOST
#define USER 61001

static void await_members(int count)
{
	while (take_census().members != count)
		usleep(20000);
}

static double cpu_seconds(pid_t pid)
{
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) || clock_gettime(clock, &used))
		abort();
	return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

TEST_F(group, a_member_that_closes_its_descriptors_neither_spins_nor_drops_out)
{
	double before;

	SET_LIMIT(1);
	ADD_EVICTED(B, 0, .units = 1);
	for (int reopened = 0; reopened <= 8; reopened += 8) {
		ADD_POOL(A, .units = 1);
		ASSERT_DOES(A, CLOSE_ALL, .units = reopened);
		ASSERT_TAKES_TURN(B, 0);
		ASSERT_TAKES_TURN(A, 0);
		ASSERT_EQ(2, take_census().members);
		before = cpu_seconds(A->pid);
		usleep(300000);
		ASSERT_LT(cpu_seconds(A->pid) - before, 0.05);
		ASSERT_EQ(0, puppet_end(A));
	}
}

TEST_F(group, members_mend_a_folder_that_was_removed_and_keep_its_limit)
{
	char folder[128];
	size_t limit;

	SET_LIMIT(1);
	ADD_POOL(A, .units = 1);
	ADD_POOL(B, .units = 1);
	/* They stand still, or a slow removal would find new files in its way. */
	ASSERT_TRUE(stop_process(A->pid) && stop_process(B->pid));
	snprintf(folder, sizeof(folder), "rm -r %s", self->folder.path);
	ASSERT_EQ(0, system(folder)); /* NOLINT(cert-env33-c) */
	ASSERT_EQ(0, kill(A->pid, SIGCONT) || kill(B->pid, SIGCONT));
	await_members(2);

	ASSERT_OK(berth_group_get_limit(NULL, HOST, &limit));
	ASSERT_EQ(UNIT, limit);
	ASSERT_EQ(UNIT, take_census().held_bytes);
	ADD_POOL(C, .units = 1);
	ASSERT_STATE(EVICTED, B, 0);
	ASSERT_TAKES_TURN(A, 0);
	ASSERT_TAKES_TURN(B, 0);
	ASSERT_EQ(UNIT, take_census().held_bytes);
}

TEST_F(group, members_with_other_clocks_and_the_same_process_id_take_turns)
{
	BERTH_OPTS(berth_group_member_info, member);
	struct berth_group_snapshot *snapshot;

	if (!puppet_start_contained(A) || !puppet_start_contained(B))
		SKIP(return, "only root can make namespaces");
	SET_LIMIT(1);
	ADD_POOL(A, .units = 1);
	ADD_POOL(C, .units = 1);
	ADD_POOL(B, .units = 1);
	ASSERT_EQ(1, B->reply.thread);
	ASSERT_DOES(A, PIN);
	ASSERT_QUEUES(C, 0);
	ASSERT_GETS(-ETIMEDOUT, B, PIN_WAIT, .timeout_ms = 0);
	ASSERT_SAID(B, "behind others");
	ASSERT_DOES(A, UNPIN);
	ASSERT_RESULT(0, C);
	ASSERT_DOES(C, UNPIN);
	ASSERT_TAKES_TURN(B, 0);

	/* From outside, each has the id that it has here. B came third. */
	ASSERT_OK(berth_group_snapshot_open(NULL, &snapshot));
	ASSERT_OK(berth_group_snapshot_member(snapshot, 2, &member));
	berth_group_snapshot_close(snapshot);
	ASSERT_EQ(0, member.flags);
	ASSERT_GT(member.pid, 1);
	ASSERT_OK(berth_group_evict(NULL, member.pid, NULL, BERTH_TIER_AUTO));
	ASSERT_STATE(EVICTED, B, 0);
}

TEST_F(group, the_board_of_another_release_is_refused_by_name_and_left_alone)
{
	static const struct {
		uint64_t version;
		char release[24], words[24];
	} boards[] = { { 0x6265727468000001, "", "of Berth 0.2," },
		       { 0x6265727468000009, "1.4.0", "of Berth 1.4.0," } };
	struct stat status;

	ASSERT_EQ(0, chdir(self->folder.path) || mkdir(GROUP, 0700));
	for (size_t i = 0; i < ARRAY_SIZE(boards); i++) {
		int fd = open(GROUP "/board", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

		ASSERT_EQ(32, write(fd, &boards[i], 32));
		ASSERT_FAILS(-EPROTO, berth_group_join(NULL), boards[i].words);
		ASSERT_FAILS(-EPROTO, berth_group_set_limit(NULL, HOST, UNIT), self->folder.path);
		ASSERT_EQ(0, fstat(fd, &status) || close(fd));
		ASSERT_TRUE(status.st_size == 32 && status.st_nlink == 1);
	}
	ASSERT_EQ(0, unlink(GROUP "/board"));
}

TEST_F(group, root_makes_no_folder_in_a_users_place)
{
	char path[128];

	ASSERT_EQ(0, chdir(self->folder.path) || mkdir("home", 0700));
	if (chown("home", USER, -1)) {
		ASSERT_EQ(0, rmdir("home"));
		SKIP(return, "only root can give a file away");
	}
	snprintf(path, sizeof(path), "%s/home/berth", self->folder.path);
	setenv("BERTH_RUNTIME_DIR", path, 1);
	ASSERT_FAILS(-EACCES, berth_group_set_limit(NULL, HOST, UNIT), "lock user 61001 out");
	setenv("BERTH_RUNTIME_DIR", "/tmp/berth-61999/", 1);
	ASSERT_FAILS(-EACCES, berth_group_set_limit(NULL, HOST, UNIT), "lock user 61999 out");
	setenv("BERTH_RUNTIME_DIR", self->folder.path, 1);
	ASSERT_EQ(0, rmdir("home"));
}

static int count_name(const char *group, void *name)
{
	return !strcmp(group, name);
}

/* A service has no XDG_RUNTIME_DIR, a login has one, and sudo may leave another user's. */
TEST_F(group, the_default_folder_is_the_same_in_every_session)
{
	char name[32];
	size_t limit;

	snprintf(name, sizeof(name), "selftest-%s", strrchr(self->folder.path, '-') + 1);
	unsetenv("BERTH_RUNTIME_DIR");
	setenv("XDG_RUNTIME_DIR", self->folder.path, 1);
	ASSERT_OK(berth_group_set_limit(name, HOST, UNIT));
	unsetenv("XDG_RUNTIME_DIR");
	EXPECT_OK(berth_group_get_limit(name, HOST, &limit));
	EXPECT_EQ(UNIT, limit);
	EXPECT_EQ(1, berth_group_list(count_name, name));
	ASSERT_OK(berth_group_set_limit(name, HOST, 0));
	ASSERT_EQ(0, berth_group_list(count_name, name));
	setenv("BERTH_RUNTIME_DIR", self->folder.path, 1);
}

static void write_or_read(struct __test_metadata *_metadata, bool writes)
{
	char byte = 'x';
	int fd;

	ASSERT_FAILS(-EINVAL, berth_group_open_file(NULL, "../board", &fd), "no name");
	ASSERT_OK(berth_group_open_file(NULL, "board", &fd));
	ASSERT_EQ(1, writes ? write(fd, &byte, 1) : read(fd, &byte, 1));
	ASSERT_EQ('x', byte);
}

/* The fixture fails if the file is left in the folder. */
TEST_F(group, a_shared_file_lasts_as_long_as_the_group)
{
	ADD_POOL(A, .units = 0);
	IN_CHILD(write_or_read, true);
	IN_CHILD(write_or_read, false);
}

TEST_HARNESS_MAIN
