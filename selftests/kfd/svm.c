// SPDX-License-Identifier: MIT
/* Shared memory, checked by asking the driver for the attributes of its pages. */
#include <unistd.h>

#include "selftests/kfd/amd.h"

#define ATTR(name) KFD_IOCTL_SVM_ATTR_##name
#define SVM_FLAG(name) KFD_IOCTL_SVM_FLAG_##name
#define SIZE (4 * MiB)

#define SHARED_BLOCK(...) NEW_BLOCK(SIZE, .node = AMD0, .memory = BERTH_MEMORY_SHARED, __VA_ARGS__)

#define REQUIRE_SVM()                                                                    \
	do {                                                                             \
		struct berth_pool *probe = NULL;                                         \
		if (berth_pool_create(OPTS(.node = AMD0, .memory = BERTH_MEMORY_SHARED), \
				      &probe) == -EOPNOTSUPP)                            \
			SKIP(return, "the driver has no SVM");                           \
		ASSERT_OK(berth_pool_destroy(probe));                                    \
	} while (0)

/* Of the page at @ptr. */
static struct kfd_ioctl_svm_attribute ask(const void *ptr, uint32_t type, uint32_t value)
{
	struct kfd_ioctl_svm_args *args = alloca(sizeof(*args) + sizeof(args->attrs[0]));

	*args = (struct kfd_ioctl_svm_args){ align_down((uintptr_t)ptr, getpagesize()),
					     getpagesize(), KFD_IOCTL_SVM_OP_GET_ATTR, 1 };
	args->attrs[0] = (struct kfd_ioctl_svm_attribute){ type, value };
	if (spy_ask(AMDKFD_IOC_SVM + (sizeof(args->attrs[0]) << _IOC_SIZESHIFT), args))
		abort();
	return args->attrs[0];
}

#define ID(node) ((uint32_t)node_info(self, node).driver_id)
#define VALUE(ptr, name) ask(ptr, ATTR(name), 0).value
#define ACCESS(ptr, node) ask(ptr, ATTR(ACCESS), ID(node)).type

TEST_F(amd, shared_memory_is_plain_pages_with_attributes)
{
	char *block;

	REQUIRE_SVM();
	block = SHARED_BLOCK();
	EXPECT_EQ(0, spy_count(ALLOC));
	EXPECT_FALSE(cpu_faults(block + SIZE - 1, true));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD0));
	EXPECT_EQ(SVM_FLAG(HOST_ACCESS) | SVM_FLAG(COHERENT), VALUE(block, SET_FLAGS));
	EXPECT_GPU(READ_WRITE, AMD0, block + SIZE - 1);
}

TEST_F(amd, grain_and_flags_reach_the_driver)
{
	REQUIRE_SVM();
	EXPECT_EQ(SVM_FLAG(HOST_ACCESS),
		  VALUE(SHARED_BLOCK(.grain = BERTH_GRAIN_COARSE), SET_FLAGS));
	EXPECT_NE(0, VALUE(SHARED_BLOCK(.flags = BERTH_POOL_EXECUTABLE), SET_FLAGS) &
			     SVM_FLAG(GPU_EXEC));
	if (self->minor > KFD_MINOR_EXT_COHERENT)
		EXPECT_NE(0, VALUE(SHARED_BLOCK(.grain = BERTH_GRAIN_EXTENDED_FINE), SET_FLAGS) &
				     KFD_SVM_EXT_COHERENT);
}

TEST_F(amd, flags_that_need_fixed_pages_are_refused)
{
	const uint64_t flags[] = { BERTH_POOL_EXPORTABLE, BERTH_POOL_UNCACHED, BERTH_POOL_RDMA };
	struct berth_pool *pool;

	REQUIRE_SVM();
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		ASSERT_FAILS(-EOPNOTSUPP,
			     berth_pool_create(OPTS(.node = AMD0, .memory = BERTH_MEMORY_SHARED,
						    .flags = flags[i]),
					       &pool),
			     "shared memory moves");
}

TEST_F(amd, residency_is_one_call_for_all_gpus)
{
	int last = self->gpus[self->gpu_count - 1];
	char *block;

	REQUIRE_SVM();
	REQUIRE_TWO_GPUS();
	block = SHARED_BLOCK(.flags = BERTH_POOL_DEDICATED);
	spy_reset();
	ASSERT_OK(berth_make_resident(block, self->gpus, self->gpu_count, BERTH_ACCESS_READ_WRITE));
	EXPECT_EQ(1, spy_count(AMDKFD_IOC_SVM));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, last));
	ASSERT_OK(berth_make_unresident(block, &last, 1));
	/* NO_ACCESS would leave the page entries, and keep the driver from ever clearing them. */
	EXPECT_EQ(1, spy_count(AMDKFD_IOC_SVM));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, last));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD0));
}

/* As svm_range_set_attr() does when it cannot map the pages. */
static int apply_and_fail(int fd, unsigned long request, void *args)
{
	int ret = spy_pass(fd, request, args);

	return ret ? ret : -ENOMEM;
}

TEST_F(amd, a_failed_call_promises_nothing_and_revokes_nothing)
{
	enum berth_access access;
	char *block;

	REQUIRE_SVM();
	block = SHARED_BLOCK(.flags = BERTH_POOL_DEDICATED);
	ASSERT_OK(berth_make_unresident(block, self->gpus, 1));
	spy_intercept(AMDKFD_IOC_SVM, 1, apply_and_fail);
	ASSERT_FAILS(-ENOMEM, berth_make_resident(block, self->gpus, 1, BERTH_ACCESS_READ_WRITE),
		     "shared memory");
	ASSERT_OK(berth_get_residency(block, AMD0, &access));
	EXPECT_EQ(BERTH_ACCESS_NONE, access);
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD0));
}

TEST_F(amd, prefetch_names_the_pages_and_their_place)
{
	char *block;

	REQUIRE_SVM();
	block = SHARED_BLOCK();
	ASSERT_OK(pattern_write(block, SIZE, 1));
	ASSERT_OK(berth_prefetch(block + 2 * MiB + 1, 2 * MiB - 1, AMD0));
	EXPECT_EQ(ID(AMD0), VALUE(block + 2 * MiB, PREFETCH_LOC));
	EXPECT_EQ(KFD_IOCTL_SVM_LOCATION_UNDEFINED, VALUE(block, PREFETCH_LOC));
	ASSERT_OK(berth_prefetch(block, SIZE, self->cpu));
	EXPECT_EQ(KFD_IOCTL_SVM_LOCATION_SYSMEM, VALUE(block + 2 * MiB, PREFETCH_LOC));
	EXPECT_OK(pattern_check(block, SIZE, 1));
}

TEST_F(amd, advice_is_given_and_taken_back)
{
	char *block;

	REQUIRE_SVM();
	block = SHARED_BLOCK();
	ASSERT_OK(berth_advise(block, SIZE, BERTH_ADVICE_PREFERRED, AMD0));
	ASSERT_OK(berth_advise(block, SIZE, BERTH_ADVICE_ACCESSED_BY, AMD0));
	ASSERT_OK(berth_advise(block, SIZE, BERTH_ADVICE_READ_MOSTLY, 0));
	ASSERT_OK(berth_advise(block, 2 * MiB, BERTH_ADVICE_NONE, 0));

	EXPECT_EQ(KFD_IOCTL_SVM_LOCATION_UNDEFINED, VALUE(block, PREFERRED_LOC));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD0));
	EXPECT_EQ(0, VALUE(block, SET_FLAGS) & SVM_FLAG(GPU_READ_MOSTLY));
	block += 2 * MiB;
	EXPECT_EQ(ID(AMD0), VALUE(block, PREFERRED_LOC));
	EXPECT_EQ(ATTR(ACCESS_IN_PLACE), ACCESS(block, AMD0));
	EXPECT_NE(0, VALUE(block, SET_FLAGS) & SVM_FLAG(GPU_READ_MOSTLY));
}

TEST_F(amd, migration_between_gpus_copies_nothing)
{
	char *block;

	REQUIRE_SVM();
	REQUIRE_TWO_GPUS();
	block = SHARED_BLOCK(.flags = BERTH_POOL_DEDICATED);
	ASSERT_OK(pattern_write(block, SIZE, 2));
	ASSERT_OK(berth_migrate(block, AMD1));
	EXPECT_EQ(0, spy_count(AMDKFD_IOC_CREATE_QUEUE));
	EXPECT_EQ(ID(AMD1), VALUE(block, PREFETCH_LOC));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD1));
	EXPECT_OK(pattern_check(block, SIZE, 2));
}

/* The driver lets no buffer and no SVM range share an address. */
TEST_F(amd, shared_memory_goes_to_the_host_and_back)
{
	char *block;

	REQUIRE_SVM();
	block = SHARED_BLOCK(.flags = BERTH_POOL_DEDICATED);
	ASSERT_OK(pattern_write(block, SIZE, 3));
	ASSERT_OK(berth_migrate(block, self->cpu));
	EXPECT_OK(pattern_check(block, SIZE, 3));
	EXPECT_GPU(READ_WRITE, AMD0, block);
	ASSERT_OK(berth_migrate(block, AMD0));
	EXPECT_OK(pattern_check(block, SIZE, 3));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD0));
}

TEST_F(amd, restore_sets_the_attributes_again)
{
	char *block;

	REQUIRE_SVM();
	block = SHARED_BLOCK(.grain = BERTH_GRAIN_COARSE);
	ASSERT_OK(pattern_write(block, SIZE, 4));
	ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_HOST));
	EXPECT_GPU(NONE, AMD0, block);
	ASSERT_OK(berth_pool_restore(LAST_POOL));
	EXPECT_OK(pattern_check(block, SIZE, 4));
	EXPECT_EQ(ATTR(ACCESS), ACCESS(block, AMD0));
	EXPECT_EQ(SVM_FLAG(HOST_ACCESS), VALUE(block, SET_FLAGS));
}

/* With XNACK a new range is open to every GPU, and the driver uses the address space of each. */
TEST_F(amd, all_gpus_are_acquired_only_with_xnack)
{
	bool xnack = node_info(self, AMD0).flags & BERTH_NODE_XNACK;

	REQUIRE_SVM();
	REQUIRE_UNFILTERED();
	SHARED_BLOCK();
	EXPECT_EQ(xnack ? self->gpu_count : 1, spy_count(AMDKFD_IOC_ACQUIRE_VM));
}

static char *watched;
static unsigned int zeros_seen;

/* The restore makes this call for each chunk, before or after it has filled it. */
static int look_before_call(int fd, unsigned long request, void *args)
{
	zeros_seen += !cpu_faults(watched, false) && !*watched;
	return spy_pass(fd, request, args);
}

TEST_F(amd, shared_memory_faults_until_its_bytes_are_back)
{
	watched = NEW_BLOCK(2 * MiB, .node = AMD0, .memory = BERTH_MEMORY_SHARED);
	memset(watched, 7, 2 * MiB);
	ASSERT_OK(berth_pool_evict(LAST_POOL, BERTH_TIER_DISK));
	spy_reset();
	spy_intercept(AMDKFD_IOC_SVM, 1, look_before_call);
	ASSERT_OK(berth_pool_restore(LAST_POOL));
	ASSERT_LE(1, spy_count(AMDKFD_IOC_SVM));
	EXPECT_EQ(0, zeros_seen);
	EXPECT_OK(bytes_check(watched, 2 * MiB, 7));
	EXPECT_GPU(READ_WRITE, AMD0, watched);
}

TEST_HARNESS_MAIN
