// SPDX-License-Identifier: MIT
/* Which GPUs a process has, and what it is told about those that it has not. */
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/kfd/amd.h"

#define ACQUIRE_VM AMDKFD_IOC_ACQUIRE_VM

/* The GPUs that a new topology has, by their numbers in the fixture's: "1 0". */
static const char *visible(const FIXTURE_DATA(amd) * self)
{
	struct berth_node_info info = { .sz = sizeof(info) };
	static char text[4 * MAX_GPUS + 2];
	struct berth_topology *topology;
	size_t length = 0;

	if (berth_topology_open(NULL, &topology))
		abort();
	for (int i = 0; !berth_topology_find(topology, BERTH_AMD(i), &info); i++) {
		for (size_t j = 0; j < self->gpu_count; j++) {
			if (node_info(self, self->gpus[j]).driver_id == info.driver_id)
				length += snprintf(text + length, sizeof(text) - length, " %zu", j);
		}
	}
	berth_topology_close(topology);
	return length ? text + 1 : "";
}

static bool has_note(const char *words)
{
	struct berth_topology *topology;
	const char *note;
	bool found = false;

	if (berth_topology_open(NULL, &topology))
		abort();
	for (size_t i = 0; (note = berth_topology_note(topology, i)); i++)
		found |= strstr(note, words) != NULL;
	berth_topology_close(topology);
	return found;
}

TEST_F(amd, the_visible_list_is_read_as_rocr_reads_it)
{
	static const char *const lists[][2] = {
		{ "1,0", "1 0" }, { " 1 , 0 ", "1 0" }, { "0x1", "1" },	   { "", "" },
		{ "1,1,0", "1" }, { "1,x,0", "1" },	{ "1,-1,0", "1" }, { "1,,0", "1" },
		{ "999,0", "" },  { "GPU-", "" },	{ "1,", "1" },	   { "1.0", "" },
	};

	REQUIRE_TWO_GPUS();
	REQUIRE_UNFILTERED();
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		setenv("ROCR_VISIBLE_DEVICES", lists[i][0], 1);
		EXPECT_STREQ(lists[i][1], visible(self)) TH_LOG("for \"%s\"", lists[i][0]);
	}
}

TEST_F(amd, a_unique_id_names_a_gpu_unless_partitions_share_it)
{
	uint64_t unique_id = node_info(self, AMD0).unique_id;
	size_t holders = 0;
	char list[32];

	REQUIRE_UNFILTERED();
	for (size_t i = 0; i < self->gpu_count; i++)
		holders += node_info(self, self->gpus[i]).unique_id == unique_id;
	snprintf(list, sizeof(list), "gpu-%016" PRIX64, unique_id);
	setenv("ROCR_VISIBLE_DEVICES", list, 1);
	EXPECT_STREQ(holders == 1 && unique_id != BERTH_UNKNOWN ? "0" : "", visible(self));
}

TEST_F(amd, pools_follow_the_visible_list_as_it_was_at_first_use)
{
	REQUIRE_TWO_GPUS();
	REQUIRE_UNFILTERED();
	setenv("ROCR_VISIBLE_DEVICES", "1", 1);
	EXPECT_TRUE(has_note("ROCR_VISIBLE_DEVICES leaves out"));
	EXPECT_OK(pattern_write(NEW_BLOCK(100, .node = AMD0), 100, 1));
	EXPECT_EQ(node_info(self, AMD1).driver_id, spy_call(ALLOC, 0).alloc.gpu_id);
	EXPECT_EQ(1, spy_count(ACQUIRE_VM));
	unsetenv("ROCR_VISIBLE_DEVICES");
	ASSERT_FAILS(-ENODEV, node_usable(AMD1), "ROCR_VISIBLE_DEVICES leaves 1 of");
	EXPECT_STREQ("1", visible(self));
}

static void check_first_gpu_is_hidden(struct __test_metadata *_metadata, FIXTURE_DATA(amd) * self)
{
	EXPECT_EQ('1', *visible(self));
	EXPECT_TRUE(has_note("cgroup or container hides: 1"));
	EXPECT_OK(pattern_write(NEW_BLOCK(100, .node = AMD0), 100, 1));
	EXPECT_EQ(0, self->model->held(0));
	EXPECT_NE(0, self->model->held(1));
	ASSERT_FAILS(-ENODEV, node_usable(self->gpus[self->gpu_count - 1]), "hides 1 more");
}

TEST_F(amd, a_gpu_that_a_cgroup_denies_is_passed_over)
{
	REQUIRE_MODEL();
	self->model->set("hidden", "0");
	check_first_gpu_is_hidden(_metadata, self);
}

TEST_F(amd, a_gpu_without_a_render_file_is_passed_over)
{
	REQUIRE_MODEL();
	self->model->set("no_render_node", "0");
	check_first_gpu_is_hidden(_metadata, self);
}

TEST_F(amd, a_gpu_past_the_last_is_refused_and_starts_nothing)
{
	ASSERT_FAILS(-ENODEV, node_usable(BERTH_AMD(self->gpu_count)), "there is no amd");
	ASSERT_FAILS(-ENODEV, node_usable(BERTH_AMD(0xffffff)), "there is no amd");
	NEW_BLOCK(100, .node = self->cpu);
	EXPECT_EQ(0, spy_count(AMDKFD_IOC_GET_VERSION));
}

TEST_F(amd, without_permission_the_group_is_named)
{
	const struct group *group;
	struct stat status;
	char advice[64];

	REQUIRE_MODEL();
	ASSERT_EQ(0, stat("/dev/kfd", &status));
	group = status.st_gid ? getgrgid(status.st_gid) : NULL;
	snprintf(advice, sizeof(advice), "usermod -aG %s ", group ? group->gr_name : "render");

	self->model->set("no_kfd_access", "1");
	ASSERT_FAILS(-EACCES, node_usable(AMD0), "/dev/kfd");
	ASSERT_FAILS(-EACCES, node_usable(AMD0), advice);
	EXPECT_EQ('0', *visible(self));
	EXPECT_TRUE(has_note(advice));
	self->model->set("no_kfd_access", NULL);

	self->model->set("no_render_access", "1");
	ASSERT_FAILS(-EACCES, node_usable(AMD0), "/dev/dri/renderD");
	ASSERT_FAILS(-EACCES, node_usable(AMD0), advice);
	self->model->set("no_render_access", NULL);
	EXPECT_OK(node_usable(AMD0));
}

TEST_F(amd, partitions_are_gpus_of_their_own_on_one_board)
{
	struct berth_node_info first = node_info(self, AMD0);

	REQUIRE_TWO_GPUS();
	for (size_t i = 1; i < self->gpu_count; i++) {
		struct berth_node_info other = node_info(self, self->gpus[i]);
		bool sibling =
			other.unique_id == first.unique_id && first.unique_id != BERTH_UNKNOWN;

		EXPECT_NE(first.driver_id, other.driver_id);
		EXPECT_EQ(sibling, !strcmp(first.pci, other.pci));
	}
	NEW_BLOCK(MiB, .node = AMD1);
	EXPECT_EQ(node_info(self, AMD1).driver_id, spy_call(ALLOC, 0).alloc.gpu_id);
}

static int acquired_by_another_file(int fd, unsigned long request, void *args)
{
	return -EBUSY;
}

TEST_F(amd, a_runtime_that_does_not_share_libdrm_is_named)
{
	spy_intercept(ACQUIRE_VM, 1, acquired_by_another_file);
	ASSERT_FAILS(-EBUSY, node_usable(AMD0), "does not share libdrm");
	EXPECT_OK(node_usable(AMD0));
}

static bool without_sys_dev_char;

/* libdrm_amdgpu finds this one first. */
char *drmGetPrimaryDeviceNameFromFd(int fd)
{
	char *(*next)(int) = dlsym(dlopen("libdrm.so.2", RTLD_NOW), __func__);

	return without_sys_dev_char ? NULL : next(fd);
}

TEST_F(amd, one_gpus_file_is_never_used_for_another)
{
	REQUIRE_TWO_GPUS();
	without_sys_dev_char = true;
	ASSERT_OK(node_usable(AMD0));
	ASSERT_FAILS(-ENODEV, node_usable(AMD1), "/sys/dev/char");
	EXPECT_EQ(1, spy_count(ACQUIRE_VM));
}

/* Runs the statements in a child process, and expects all their checks to pass. */
#define IN_CHILD(...)                                         \
	do {                                                  \
		pid_t child = fork();                         \
		int status;                                   \
                                                              \
		if (!child) {                                 \
			__VA_ARGS__;                          \
			_exit(!__test_passed(_metadata));     \
		}                                             \
		ASSERT_EQ(child, waitpid(child, &status, 0)); \
		EXPECT_EQ(0, status);                         \
	} while (0)

TEST_F(amd, a_child_has_the_gpus_if_its_parent_only_looked)
{
	IN_CHILD(EXPECT_OK(node_usable(AMD0)));
	EXPECT_OK(node_usable(AMD0));
}

static void check_child_is_refused(struct __test_metadata *_metadata, struct berth_pool *pool,
				   char *device, char *host)
{
	int gpu = AMD0;
	void *block;

	spy_reset();
	EXPECT_EQ(-ENODEV, node_usable(AMD0));
	EXPECT_TRUE(strstr(berth_last_error(), "fork"));
	EXPECT_EQ(-ENODEV, berth_alloc(pool, 100, 0, &block));
	EXPECT_EQ(-ENODEV, berth_fill(device, 0, 100));
	EXPECT_EQ(-ENODEV, berth_make_unresident(device, &gpu, 1));
	EXPECT_EQ(-ENODEV, berth_pool_evict(pool, BERTH_TIER_DISCARD));
	EXPECT_EQ(-ENODEV, berth_node_available(AMD0, NULL, NULL));
	EXPECT_TRUE(cpu_faults(host, false));
	berth_free(device);
	berth_pool_destroy(pool);
	EXPECT_OK(node_usable(0));
	EXPECT_EQ(0, spy_count(UNMAP) + spy_count(AMDKFD_IOC_FREE_MEMORY_OF_GPU) +
			     spy_count(AMDKFD_IOC_DESTROY_QUEUE));
}

TEST_F(amd, after_use_a_child_is_refused_and_harms_nothing)
{
	char *host = NEW_BLOCK(MiB, .node = AMD0, .memory = BERTH_MEMORY_HOST);
	char *device = NEW_BLOCK(MiB, .node = AMD0);

	ASSERT_OK(pattern_write(device, MiB, 1));
	IN_CHILD(check_child_is_refused(_metadata, LAST_POOL, device, host));
	ASSERT_OK(berth_copy(host, device, MiB));
	EXPECT_OK(pattern_check(host, MiB, 1));
}

TEST_HARNESS_MAIN
