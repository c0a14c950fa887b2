// SPDX-License-Identifier: MIT
/* What kfd/abi.h declares, held against the header of the kernel source in build/kselftest. */
#include <kfd_ioctl.h>

#include "kfd/abi.h"
#include "selftests/lib/harness.h"

#if KFD_IOCTL_MINOR_VERSION >= KFD_MINOR_CONTIGUOUS

#define SAME_FIELD(name)                                                       \
	do {                                                                   \
		EXPECT_EQ(offsetof(struct kfd_ioctl_export_dmabuf_args, name), \
			  offsetof(struct kfd_export_args, name));             \
		EXPECT_EQ(sizeof(theirs.name), sizeof(ours.name));             \
	} while (0)

/* As an enumerator, the header's shift is worked out by the compiler and not under UBSan. */
enum {
	THEIR_WRITABLE = KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
};

TEST(flags_equal_the_kernels)
{
	EXPECT_EQ((uint32_t)THEIR_WRITABLE, KFD_ALLOC_WRITABLE);
	EXPECT_EQ(KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT, KFD_ALLOC_EXT_COHERENT);
	EXPECT_EQ(KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS, KFD_ALLOC_CONTIGUOUS);
	EXPECT_EQ(KFD_IOCTL_SVM_FLAG_EXT_COHERENT, KFD_SVM_EXT_COHERENT);
}

TEST(export_equals_the_kernels)
{
	struct kfd_ioctl_export_dmabuf_args theirs;
	struct kfd_export_args ours;

	EXPECT_EQ(AMDKFD_IOC_EXPORT_DMABUF, KFD_EXPORT_DMABUF);
	EXPECT_EQ(sizeof(theirs), sizeof(ours));
	SAME_FIELD(handle);
	SAME_FIELD(flags);
	SAME_FIELD(dmabuf_fd);
}

#if KFD_IOCTL_MINOR_VERSION >= KFD_MINOR_ENGINE_ID
#define SAME_QUEUE_FIELD(name)                                        \
	EXPECT_EQ(offsetof(struct kfd_ioctl_create_queue_args, name), \
		  offsetof(struct kfd_queue_args, name))

TEST(create_queue_equals_the_kernels)
{
	EXPECT_EQ(KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID, KFD_QUEUE_TYPE_SDMA_BY_ENGINE);
	EXPECT_EQ(AMDKFD_IOC_CREATE_QUEUE, KFD_CREATE_QUEUE);
	SAME_QUEUE_FIELD(write_pointer_address);
	SAME_QUEUE_FIELD(read_pointer_address);
	SAME_QUEUE_FIELD(doorbell_offset);
	SAME_QUEUE_FIELD(gpu_id);
	SAME_QUEUE_FIELD(queue_type);
	SAME_QUEUE_FIELD(queue_id);
	SAME_QUEUE_FIELD(sdma_engine_id);
}
#endif

#else

TEST(declarations_equal_the_kernels)
{
	SKIP(return, "the kernel source is older than Linux 6.11");
}

#endif

/* The library fills in one struct for both. */
TEST(map_and_unmap_take_the_same_arguments)
{
	struct kfd_ioctl_unmap_memory_from_gpu_args unmap;
	struct kfd_ioctl_map_memory_to_gpu_args map;

	EXPECT_EQ(sizeof(map), sizeof(unmap));
	EXPECT_EQ(offsetof(__typeof__(map), handle), offsetof(__typeof__(unmap), handle));
	EXPECT_EQ(offsetof(__typeof__(map), device_ids_array_ptr),
		  offsetof(__typeof__(unmap), device_ids_array_ptr));
	EXPECT_EQ(offsetof(__typeof__(map), n_devices), offsetof(__typeof__(unmap), n_devices));
	EXPECT_EQ(offsetof(__typeof__(map), n_success), offsetof(__typeof__(unmap), n_success));
}

TEST_HARNESS_MAIN
