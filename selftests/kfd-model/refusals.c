// SPDX-License-Identifier: MIT
/*
 * What the driver refuses, and with which errno, as read from Linux 6.1 and 6.12. No queue is
 * given work, so this also runs on a real GPU, where a failure shows a fault in the model.
 */
#include "selftests/kfd-model/raw.h"
#include "selftests/lib/harness.h"

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define REQUIRE_MINOR(version)                                      \
	do {                                                        \
		if (raw.minor < (version))                          \
			SKIP(return, "this driver lacks the call"); \
	} while (0)

static struct gpu *const gpu = raw.gpus;

FIXTURE(driver){};

FIXTURE_SETUP(driver)
{
	if (raw_open() || !raw.gpu_count)
		SKIP(return, "no AMD GPU");
	ASSERT_EQ(0, acquire(gpu));
}

FIXTURE_TEARDOWN(driver)
{
}

TEST(nothing_works_before_acquire_vm)
{
	struct bo bo;

	if (raw_open() || !raw.gpu_count)
		SKIP(return, "no AMD GPU");
	EXPECT_REFUSED(ENODEV, "kfd_bind_process_to_device", bo_alloc(gpu, PAGE, VRAM, &bo));
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_acquire_vm",
		       kfd(ACQUIRE_VM, (&(struct kfd_ioctl_acquire_vm_args){ -1, gpu->id })));
	EXPECT_REFUSED(EINVAL, "amdgpu_file_to_fpriv",
		       kfd(ACQUIRE_VM, (&(struct kfd_ioctl_acquire_vm_args){ raw.fd, gpu->id })));
}

TEST_F(driver, a_gpu_takes_one_render_file_for_good)
{
	struct kfd_ioctl_acquire_vm_args again = { dup(gpu->render_fd), gpu->id };

	EXPECT_EQ(0, kfd(ACQUIRE_VM, &again));
	EXPECT_REFUSED(EBUSY, "kfd_ioctl_acquire_vm", acquire(gpu));
	close(again.drm_fd);
	close(gpu->render_fd);
	close(raw.fd);
	ASSERT_EQ(0, raw_open());
	EXPECT_REFUSED(EBUSY, "kfd_ioctl_acquire_vm", acquire(gpu));
}

TEST_F(driver, calls_follow_the_version)
{
	struct runtime_args runtime = { 0 };
	struct bo bo;

	ASSERT_EQ(0, bo_alloc(gpu, PAGE, VRAM, &bo));
	EXPECT_REFUSED(ENOTTY, "kfd_ioctl", raw_ioctl(raw.fd, AMDKFD_IO(0x7f), NULL));
	EXPECT_EQ(raw.minor < SINCE_EXPORT, bo_export(&bo) == -ENOTTY);
	EXPECT_EQ(raw.minor < SINCE_RUNTIME_ENABLE,
		  raw_ioctl(raw.fd, IOC_RUNTIME_ENABLE, &runtime) == -ENOTTY);
	EXPECT_EQ(-EFAULT, kfd(GET_VERSION, reserve(PAGE)));
}

TEST_F(driver, alloc)
{
	static const struct gpu absent = { .id = NO_SUCH_GPU };
	struct bo bo = { .addr = reserve(PAGE), .size = PAGE };

	EXPECT_REFUSED(EINVAL, "amdgpu_amdkfd_gpuvm_alloc_memory_of_gpu",
		       bo_alloc_at(gpu, &bo, USERPTR));
	EXPECT_REFUSED(EINVAL, "amdgpu_amdkfd_gpuvm_alloc_memory_of_gpu",
		       bo_alloc(gpu, PAGE, ALLOC(WRITABLE), &bo));
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_alloc_memory_of_gpu", bo_alloc(gpu, 0, VRAM, &bo));
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_alloc_memory_of_gpu",
		       bo_alloc(gpu, PAGE, ALLOC(DOORBELL), &bo));
	EXPECT_REFUSED(EINVAL, "kfd_process_device_data_by_id", bo_alloc(&absent, PAGE, VRAM, &bo));
	bo.size = 16384 * GiB;
	EXPECT_REFUSED(ENOMEM, "amdgpu_amdkfd_reserve_mem_limit", bo_alloc_at(gpu, &bo, VRAM));
	EXPECT_REFUSED(ENOMEM, "amdgpu_amdkfd_reserve_mem_limit", bo_alloc_at(gpu, &bo, GTT));
	EXPECT_EQ(0, bo_alloc(gpu, 1, VRAM | 1 << 12, &bo)) TH_LOG("an unknown flag counts");
	if (gpu->large_bar)
		EXPECT_EQ(0, bo_alloc(gpu, PAGE, VRAM | ALLOC(PUBLIC), &bo));
	if (!gpu->large_bar)
		EXPECT_REFUSED(EINVAL, "kfd_ioctl_alloc_memory_of_gpu",
			       bo_alloc(gpu, PAGE, VRAM | ALLOC(PUBLIC), &bo));
}

TEST_F(driver, a_userptr_needs_writable_pages_whatever_its_flags)
{
	struct bo bo = { .addr = reserve(2 * PAGE), .size = 2 * PAGE };

	bo.offset = (uintptr_t)bo.addr;
	mprotect(bo.addr, bo.size, PROT_READ);
	EXPECT_REFUSED(EPERM, "hmm_vma_fault", bo_alloc_at(gpu, &bo, ALLOC(USERPTR)));
	mprotect(bo.addr, bo.size, RW);
	munmap(bo.addr + PAGE, PAGE);
	EXPECT_REFUSED(EFAULT, "hmm_range_fault", bo_alloc_at(gpu, &bo, USERPTR));
}

TEST_F(driver, a_bad_address_shows_at_map_and_not_at_alloc)
{
	struct bo first, bo = { .size = PAGE };

	ASSERT_EQ(0, bo_alloc_at(gpu, &bo, VRAM));
	EXPECT_REFUSED(EINVAL, "kfd_mem_attach", bo_map(&bo, gpu));
	bo.addr = reserve(2 * PAGE) + 256;
	ASSERT_EQ(0, bo_alloc_at(gpu, &bo, VRAM));
	EXPECT_REFUSED(EINVAL, "amdgpu_vm_verify_parameters", bo_map(&bo, gpu));
	ASSERT_EQ(0, bo_new(gpu, 2 * PAGE, VRAM, &first));
	bo.addr = first.addr + PAGE;
	ASSERT_EQ(0, bo_alloc_at(gpu, &bo, VRAM));
	EXPECT_REFUSED(EINVAL, "amdgpu_vm_bo_map", bo_map(&bo, gpu));
}

TEST_F(driver, mappings_are_not_counted_and_hold_their_buffer)
{
	struct bo bo;

	ASSERT_EQ(0, bo_new(gpu, PAGE, VRAM, &bo));
	EXPECT_EQ(0, bo_map(&bo, gpu));
	EXPECT_REFUSED(EBUSY, "amdgpu_amdkfd_gpuvm_free_memory_of_gpu", bo_free(&bo));
	EXPECT_EQ(0, bo_unmap(&bo, gpu));
	EXPECT_REFUSED(EINVAL, "amdgpu_amdkfd_gpuvm_unmap_memory_from_gpu", bo_unmap(&bo, gpu));
	EXPECT_EQ(0, bo_free(&bo));
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_free_memory_of_gpu", bo_free(&bo));
	EXPECT_REFUSED(ENOMEM, "kfd_ioctl_map_memory_to_gpu", bo_map(&bo, gpu));
	EXPECT_REFUSED(ENOMEM, "kfd_ioctl_unmap_memory_from_gpu", bo_unmap(&bo, gpu));
}

TEST_F(driver, map_stops_at_a_bad_gpu_and_undoes_nothing)
{
	const uint32_t ids[] = { gpu->id, NO_SUCH_GPU };
	struct kfd_ioctl_map_memory_to_gpu_args args = { .device_ids_array_ptr = (uintptr_t)ids };
	struct bo bo;

	ASSERT_EQ(0, bo_alloc(gpu, PAGE, VRAM, &bo));
	args.handle = bo.handle;
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_map_memory_to_gpu", kfd(MAP_MEMORY_TO_GPU, &args));
	args.n_devices = 2;
	EXPECT_REFUSED(EINVAL, "kfd_process_device_data_by_id", kfd(MAP_MEMORY_TO_GPU, &args));
	EXPECT_EQ(1, args.n_success);
	EXPECT_EQ(-EBUSY, bo_free(&bo));
	args.n_success = 3;
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_map_memory_to_gpu", kfd(MAP_MEMORY_TO_GPU, &args));
}

TEST_F(driver, host_memory_maps_anywhere_and_vram_needs_a_path)
{
	struct gpu *last = &raw.gpus[raw.gpu_count - 1];
	struct bo host, vram;

	if (last == gpu)
		SKIP(return, "one GPU");
	ASSERT_EQ(0, bo_alloc(gpu, PAGE, GTT, &host));
	ASSERT_EQ(0, bo_alloc(gpu, PAGE, VRAM, &vram));
	EXPECT_REFUSED(ENODEV, "kfd_bind_process_to_device", bo_map(&host, last));
	ASSERT_EQ(0, acquire(last));
	EXPECT_EQ(0, bo_map(&host, last));
	if (gpu->hive && gpu->hive == last->hive)
		EXPECT_EQ(0, bo_map(&vram, last));
	if (!gpu->hive && !gpu->large_bar)
		EXPECT_REFUSED(EINVAL, "kfd_mem_attach", bo_map(&vram, last));
}

TEST_F(driver, mmap)
{
	uint64_t doorbells = MMAP_OFFSET(MMAP_DOORBELL, gpu->id);
	int fd = gpu->render_fd;
	struct bo bo, user;

	ASSERT_EQ(0, bo_alloc(gpu, 2 * PAGE, GTT, &bo));
	ASSERT_EQ(0, bo_alloc(gpu, PAGE, USERPTR, &user));
	EXPECT_REFUSED(EINVAL, "drm_gem_mmap", try_mmap(3 * PAGE, RW, MAP_SHARED, fd, bo.offset));
	EXPECT_REFUSED(EINVAL, "drm_gem_mmap",
		       try_mmap(PAGE, RW, MAP_SHARED, fd, bo.offset + PAGE));
	EXPECT_REFUSED(EACCES, "drm_gem_mmap",
		       try_mmap(PAGE, RW, MAP_SHARED, open_render(gpu), bo.offset));
	EXPECT_REFUSED(EPERM, "amdgpu_gem_object_mmap",
		       try_mmap(PAGE, RW, MAP_SHARED, fd, user.offset));
	EXPECT_REFUSED(EINVAL, "ttm_bo_mmap_obj",
		       try_mmap(PAGE, PROT_READ, MAP_PRIVATE, fd, bo.offset));
	EXPECT_EQ(0, try_mmap(PAGE, PROT_NONE, MAP_PRIVATE, fd, bo.offset));
	EXPECT_REFUSED(EINVAL, "kfd_doorbell_mmap",
		       try_mmap(PAGE, RW, MAP_SHARED, raw.fd, doorbells));
}

TEST_F(driver, dma_buf)
{
	struct kfd_ioctl_get_dmabuf_info_args info = { .dmabuf_fd = raw.fd };
	struct bo bo;

	REQUIRE_MINOR(SINCE_EXPORT);
	EXPECT_REFUSED(EINVAL, "amdgpu_amdkfd_get_dmabuf_info", kfd(GET_DMABUF_INFO, &info));
	EXPECT_REFUSED(EINVAL, "dma_buf_get", bo_import(gpu, raw.fd, &bo));
	EXPECT_REFUSED(EBADF, "dma_buf_get", bo_import(gpu, -1, &bo));
	ASSERT_EQ(0, bo_alloc(gpu, PAGE, USERPTR, &bo));
	EXPECT_REFUSED(EPERM, "amdgpu_gem_prime_export", bo_export(&bo));
	ASSERT_EQ(0, bo_alloc(gpu, PAGE + 1, ALLOC(GTT), &bo));
	info.dmabuf_fd = bo_export(&bo);
	ASSERT_EQ(0, kfd(GET_DMABUF_INFO, &info));
	EXPECT_EQ(2 * PAGE, info.size);
	EXPECT_EQ(ALLOC(GTT), info.flags);
	EXPECT_REFUSED(EACCES, "do_mmap", try_mmap(PAGE, RW, MAP_SHARED, info.dmabuf_fd, 0));
	EXPECT_REFUSED(EINVAL, "dma_buf_mmap_internal",
		       try_mmap(2 * PAGE, PROT_READ, MAP_SHARED, info.dmabuf_fd, PAGE));
}

TEST_F(driver, gtt_of_a_gpu_that_can_be_partitioned_is_told_as_the_first_gpus)
{
	struct gpu *last = &raw.gpus[raw.gpu_count - 1];
	struct kfd_ioctl_get_dmabuf_info_args info = { 0 };
	struct bo bo;

	REQUIRE_MINOR(SINCE_LINUX_6_12);
	ASSERT_EQ(0, last == gpu ? 0 : acquire(last));
	ASSERT_EQ(0, bo_alloc(last, PAGE, GTT, &bo));
	info.dmabuf_fd = bo_export(&bo);
	ASSERT_EQ(0, kfd(GET_DMABUF_INFO, &info));
	EXPECT_EQ(last->target == 90402 ? gpu->id : last->id, info.gpu_id);
}

static int gem_va(uint32_t handle, int operation, const char *addr, uint64_t offset, uint64_t size)
{
	struct drm_amdgpu_gem_va args = {
		.handle = handle,
		.operation = operation,
		.flags = AMDGPU_VM_PAGE_READABLE,
		.va_address = (uintptr_t)addr,
		.offset_in_bo = offset,
		.map_size = size,
	};

	return raw_ioctl(gpu->render_fd, DRM_IOCTL_AMDGPU_GEM_VA, &args);
}

TEST_F(driver, gem_va)
{
	const int map = AMDGPU_VA_OP_MAP, unmap = AMDGPU_VA_OP_UNMAP;
	struct drm_prime_handle prime = { 0 };
	char *addr = reserve(8 * PAGE);
	struct bo bo;

	REQUIRE_MINOR(SINCE_GEM_VA);
	ASSERT_EQ(0, bo_alloc(gpu, 4 * PAGE, VRAM, &bo));
	prime.fd = bo_export(&bo);
	ASSERT_EQ(0, raw_ioctl(gpu->render_fd, DRM_IOCTL_PRIME_FD_TO_HANDLE, &prime));
	EXPECT_REFUSED(EINVAL, "amdgpu_gem_va_ioctl",
		       gem_va(prime.handle, map, (char *)PAGE, 0, PAGE));
	EXPECT_REFUSED(ENOENT, "amdgpu_gem_va_ioctl", gem_va(prime.handle + 1, map, addr, 0, PAGE));
	EXPECT_REFUSED(EINVAL, "amdgpu_vm_verify_parameters",
		       gem_va(prime.handle, map, addr, 1, PAGE));
	EXPECT_REFUSED(EINVAL, "amdgpu_vm_verify_parameters",
		       gem_va(prime.handle, map, addr, PAGE, 4 * PAGE));
	ASSERT_EQ(0, gem_va(prime.handle, map, addr, PAGE, 2 * PAGE));
	EXPECT_REFUSED(EINVAL, "amdgpu_vm_bo_map", gem_va(prime.handle, map, addr + PAGE, 0, PAGE));
	EXPECT_REFUSED(ENOENT, "amdgpu_vm_bo_unmap",
		       gem_va(prime.handle, unmap, addr + PAGE, 0, PAGE));
	EXPECT_EQ(0, gem_va(prime.handle, map, addr + 2 * PAGE, 0, 4 * PAGE));
	EXPECT_EQ(0, gem_va(prime.handle, unmap, addr, 0, PAGE));
}

static int svm_set(const char *addr, size_t size, uint32_t type, uint32_t value)
{
	struct kfd_ioctl_svm_attribute attribute = { type, value };
	struct kfd_ioctl_svm_args *args = calloc(1, sizeof(*args) + sizeof(attribute));
	int ret;

	*args = (struct kfd_ioctl_svm_args){ (uintptr_t)addr, size, KFD_IOCTL_SVM_OP_SET_ATTR, 1 };
	args->attrs[0] = attribute;
	ret = raw_ioctl(raw.fd, AMDKFD_IOC_SVM + (sizeof(attribute) << _IOC_SIZESHIFT), args);
	free(args);
	return ret;
}

TEST_F(driver, svm_and_buffers_keep_out_of_each_other)
{
	const uint32_t access = KFD_IOCTL_SVM_ATTR_ACCESS;
	struct bo user, bo = { .addr = reserve(2 * PAGE), .size = PAGE };

	mprotect(bo.addr, PAGE, RW);
	munmap(bo.addr + PAGE, PAGE);
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_svm", svm_set(bo.addr + 1, PAGE, access, gpu->id));
	EXPECT_REFUSED(EINVAL, "svm_range_check_attr", svm_set(bo.addr, PAGE, 99, 0));
	EXPECT_REFUSED(EINVAL, "svm_range_check_attr", svm_set(bo.addr, PAGE, access, NO_SUCH_GPU));
	EXPECT_REFUSED(EFAULT, "svm_range_is_valid", svm_set(bo.addr, 2 * PAGE, access, gpu->id));
	ASSERT_EQ(0, bo_new(gpu, PAGE, USERPTR, &user));
	EXPECT_REFUSED(EADDRINUSE, "svm_range_check_vm", svm_set(user.addr, PAGE, access, gpu->id));
	ASSERT_EQ(0, svm_set(bo.addr, PAGE, access, gpu->id));
	EXPECT_REFUSED(EADDRINUSE, "kfd_ioctl_alloc_memory_of_gpu", bo_alloc_at(gpu, &bo, VRAM));
	munmap(bo.addr, PAGE);
	EXPECT_EQ(0, bo_alloc_at(gpu, &bo, VRAM));
}

/* CREATE_QUEUE with @ring's arguments, but for one field. */
#define create_with(ring, field, value)                                \
	({                                                             \
		struct kfd_ioctl_create_queue_args args = (ring).args; \
		args.field = value;                                    \
		kfd(CREATE_QUEUE, &args);                              \
	})

TEST_F(driver, queue_properties)
{
	struct ring ring;

	ASSERT_EQ(0, ring_prepare(gpu, &ring));
	EXPECT_REFUSED(EINVAL, "set_queue_properties_from_user",
		       create_with(ring, ring_size, 3072));
	EXPECT_REFUSED(EINVAL, "set_queue_properties_from_user",
		       create_with(ring, queue_priority, 16));
	EXPECT_REFUSED(EINVAL, "set_queue_properties_from_user",
		       create_with(ring, queue_percentage, 101));
	EXPECT_REFUSED(ENOTSUPP, "set_queue_properties_from_user",
		       create_with(ring, queue_type, 99));
	EXPECT_REFUSED(EINVAL, "kfd_ioctl_create_queue", create_with(ring, gpu_id, NO_SUCH_GPU));
	EXPECT_REFUSED(EINVAL, "pqm_destroy_queue",
		       kfd(DESTROY_QUEUE, &(struct kfd_ioctl_destroy_queue_args){ 5 }));
}

TEST_F(driver, queue_buffers)
{
	struct ring ring;
	struct bo large;

	REQUIRE_MINOR(SINCE_LINUX_6_12);
	ASSERT_EQ(0, ring_prepare(gpu, &ring));
	ASSERT_EQ(0, bo_new(gpu, 2 * PAGE, GTT, &large));
	EXPECT_REFUSED(EINVAL, "kfd_queue_acquire_buffers",
		       create_with(ring, ring_base_address, (uintptr_t)large.addr));
	EXPECT_REFUSED(EINVAL, "kfd_queue_acquire_buffers",
		       create_with(ring, read_pointer_address, (uintptr_t)large.addr));
	/* It has no save area. */
	EXPECT_REFUSED(EINVAL, "kfd_queue_acquire_buffers",
		       create_with(ring, queue_type, KFD_IOC_QUEUE_TYPE_COMPUTE_AQL));
	ASSERT_EQ(0, kfd(CREATE_QUEUE, &ring.args));
	EXPECT_REFUSED(EBUSY, "unmap_bo_from_gpuvm", bo_unmap(&ring.packets, gpu));
	ASSERT_EQ(0,
		  kfd(DESTROY_QUEUE, &(struct kfd_ioctl_destroy_queue_args){ ring.args.queue_id }));
	EXPECT_EQ(0, bo_unmap(&ring.packets, gpu));
}

TEST_F(driver, a_queue_bars_what_a_runtime_does_at_its_start)
{
	struct kfd_ioctl_set_xnack_mode_args xnack = { 0 };
	struct runtime_args runtime = { .mode_mask = 1 };
	struct ring ring;

	ASSERT_EQ(0, ring_start(gpu, &ring));
	EXPECT_REFUSED(EBUSY, "kfd_ioctl_set_xnack_mode", kfd(SET_XNACK_MODE, &xnack));
	if (raw.minor >= SINCE_RUNTIME_ENABLE)
		EXPECT_REFUSED(EEXIST, "runtime_enable",
			       raw_ioctl(raw.fd, IOC_RUNTIME_ENABLE, &runtime));
	ASSERT_EQ(0,
		  kfd(DESTROY_QUEUE, &(struct kfd_ioctl_destroy_queue_args){ ring.args.queue_id }));
	EXPECT_EQ(0, kfd(SET_XNACK_MODE, &xnack));
	if (raw.minor >= SINCE_RUNTIME_ENABLE)
		EXPECT_EQ(0, raw_ioctl(raw.fd, IOC_RUNTIME_ENABLE, &runtime));
}

TEST_F(driver, there_is_one_event_page_for_good)
{
	struct kfd_ioctl_create_event_args event = { .event_type = KFD_IOC_EVENT_SIGNAL };
	struct bo page;

	ASSERT_EQ(0, bo_alloc(gpu, KFD_SIGNAL_EVENT_LIMIT * 8, GTT, &page));
	event.event_page_offset = page.handle;
	ASSERT_EQ(0, kfd(CREATE_EVENT, &event));
	event.event_page_offset = page.handle;
	EXPECT_REFUSED(EINVAL, "kfd_kmap_event_page", kfd(CREATE_EVENT, &event));
	EXPECT_REFUSED(EPERM, "kfd_ioctl_free_memory_of_gpu", bo_free(&page));
}

TEST_F(driver, a_child_needs_files_of_its_own)
{
	struct kfd_ioctl_acquire_vm_args inherited = { gpu->render_fd, gpu->id };
	struct bo bo;
	int status;

	if (!fork()) {
		if (bo_alloc(gpu, PAGE, VRAM, &bo) != -EBADF)
			_exit(1);
		if (raw_open() || kfd(ACQUIRE_VM, &inherited) != -EINVAL)
			_exit(2);
		_exit(acquire(gpu) || bo_new(gpu, PAGE, VRAM, &bo) ? 3 : 0);
	}
	ASSERT_LT(0, wait(&status));
	ASSERT_EQ(0, status);
}

TEST_HARNESS_MAIN
