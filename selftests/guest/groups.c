// SPDX-License-Identifier: MIT
/* In the "tiers" guest: a group in a real cgroup, and a second user. */
#include <glob.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "lib/group/message.h"
#include "selftests/group/crowd.h"
#include "selftests/group/puppet.h"
#include "selftests/guest/tiers.h"

#define HOST BERTH_CPU(0), BERTH_MEMORY_HOST
#define OWNER 1000
#define STRANGER 1001

static long cgroup_figure(const char *file, const char *key)
{
	char path[128], line[128];
	long value = -1;
	FILE *stream;

	snprintf(path, sizeof(path), "/sys/fs/cgroup/test-%d/%s", getpid(), file);
	stream = fopen(path, "re");
	while (stream && fgets(line, sizeof(line), stream))
		if (!strncmp(line, key, strlen(key)))
			value = strtol(line + strlen(key), NULL, 10);
	if (stream)
		fclose(stream);
	return value;
}

FIXTURE(cgroup)
{
	struct test_folder folder;
};

FIXTURE_SETUP(cgroup)
{
	test_folder_make(&self->folder);
	ASSERT_EQ(0, cgroup_enter("memory.max", "18M"));
}

FIXTURE_TEARDOWN(cgroup)
{
	TH_LOG("the cgroup held at most %ld KiB", cgroup_figure("memory.peak", "") / 1024);
	EXPECT_EQ(0, cgroup_figure("memory.events", "oom_kill "));
	EXPECT_OK(test_folder_remove(&self->folder, HOST));
}

/*
 * Each pool is one transparent huge page, of which few bytes are live and so go to the slow disk.
 * The processes themselves take about 5 MiB, so the cgroup has no room for eight pools.
 */
TEST_F_TIMEOUT(cgroup, eight_take_1000_turns_in_the_room_of_two, 600)
{
	struct crowd_plan plan = { HOST, .chunks = 1, .block_size = 16 * KiB, .turns = 1000 };

	ASSERT_EQ(0, crowd_run(&plan));
}

static int become(uid_t user)
{
	return setresgid(user, user, user) || setresuid(user, user, user);
}

static void try_as_stranger(struct __test_metadata *_metadata, pid_t member)
{
	struct berth_group_snapshot *snapshot;

	ASSERT_EQ(0, become(STRANGER));
	ASSERT_EQ(-EACCES, berth_group_snapshot_open(NULL, &snapshot));
	ASSERT_EQ(-EACCES, berth_group_evict(NULL, member, NULL, BERTH_TIER_DISCARD));
	ASSERT_EQ(-EACCES, berth_group_set_limit(NULL, HOST, 1));
	ASSERT_FAILS(-EACCES, berth_group_join(NULL), "belongs to user 1000");
}

static void call_as_stranger(struct __test_metadata *_metadata, const struct sockaddr_un *address)
{
	uint32_t list[] = { MESSAGE_VERSION, MESSAGE_LIST };
	int fd;

	ASSERT_EQ(0, become(STRANGER));
	fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	ASSERT_EQ(0, connect(fd, (const struct sockaddr *)address, sizeof(*address)));
	send(fd, list, sizeof(list), MSG_NOSIGNAL);
	ASSERT_GE(0, recv(fd, list, sizeof(list), 0));
}

TEST(only_the_same_user_and_root_get_in)
{
	struct sockaddr_un address = { AF_UNIX };
	struct test_folder folder;
	struct puppet member;
	glob_t files;

	test_folder_make(&folder);
	ASSERT_EQ(0, chown(folder.path, OWNER, OWNER) || chmod(folder.path, 0755));
	puppet_start(&member, NULL);
	ASSERT_EQ(0, DO(&member, BECOME, .user = OWNER));
	ASSERT_EQ(0, DO(&member, CREATE, .units = 1)) TH_LOG("%s", member.reply.error);
	IN_CHILD(try_as_stranger, member.pid);

	/* Root reads and steers the group, but is no member. */
	ASSERT_EQ(1, take_census().pools);
	ASSERT_OK(berth_group_evict(NULL, member.pid, NULL, BERTH_TIER_AUTO));
	ASSERT_OK(berth_group_restore(NULL, member.pid, NULL));
	ASSERT_FAILS(-EACCES, berth_group_join(NULL), "root may only");

	/* The member checks its callers itself, should the modes ever let one through. */
	ASSERT_EQ(0, chdir(folder.path) || glob(GROUP "/????????????????", 0, NULL, &files));
	snprintf(address.sun_path, sizeof(address.sun_path), "%s", files.gl_pathv[0]);
	globfree(&files);
	ASSERT_EQ(0, chmod(GROUP, 0755) || chmod(address.sun_path, 0666));
	IN_CHILD(call_as_stranger, &address);

	ASSERT_EQ(0, DO(&member, CHECK));
	ASSERT_EQ(1, member.reply.info.evictions);
	ASSERT_EQ(0, puppet_end(&member));
	ASSERT_EQ(0, rmdir(folder.path));
}

TEST_HARNESS_MAIN
