// SPDX-License-Identifier: MIT
/* The model shows what the driver accepts and hardware pays for. */
#include "models/kfd/hazards.h"
#include "selftests/kfd-model/raw.h"
#include "selftests/lib/harness.h"

#define SIZE (2 * MiB)

static struct gpu *const gpu = raw.gpus;

FIXTURE(model)
{
	struct bo vram;
};

FIXTURE_SETUP(model)
{
	if (!model_kfd())
		SKIP(return, "not on the model");
	ASSERT_EQ(0, raw_open() ?: acquire(gpu) ?: bo_new(gpu, SIZE, VRAM, &self->vram));
}

FIXTURE_TEARDOWN(model)
{
}

static int flush(void)
{
	struct bo page;

	return bo_new(gpu, 4096, GTT, &page);
}

TEST_F(model, a_tlb_is_stale_from_gem_va_until_a_map)
{
	struct drm_prime_handle prime = { .fd = bo_export(&self->vram) };
	char *addr = reserve(SIZE);
	struct drm_amdgpu_gem_va va = {
		.operation = AMDGPU_VA_OP_MAP,
		.flags = AMDGPU_VM_PAGE_READABLE,
		.va_address = (uintptr_t)addr,
		.map_size = SIZE,
	};

	ASSERT_EQ(0, model_kfd()->set("stale-tlb", "1"));
	ASSERT_EQ(0, raw_ioctl(gpu->render_fd, DRM_IOCTL_PRIME_FD_TO_HANDLE, &prime));
	va.handle = prime.handle;
	ASSERT_EQ(0, raw_ioctl(gpu->render_fd, DRM_IOCTL_AMDGPU_GEM_VA, &va));
	EXPECT_EQ(BERTH_ACCESS_NONE, model_access(model_kfd(), BERTH_AMD(0), addr));
	ASSERT_EQ(0, flush());
	va.operation = AMDGPU_VA_OP_UNMAP;
	ASSERT_EQ(0, raw_ioctl(gpu->render_fd, DRM_IOCTL_AMDGPU_GEM_VA, &va));
	EXPECT_EQ(BERTH_ACCESS_READ, model_access(model_kfd(), BERTH_AMD(0), addr));
	ASSERT_EQ(0, flush());
	EXPECT_EQ(BERTH_ACCESS_NONE, model_access(model_kfd(), BERTH_AMD(0), addr));
}

TEST_F(model, freeing_an_import_takes_the_exporters_fence_and_gem_handle)
{
	struct bo import = { .addr = reserve(SIZE) }, victim;

	ASSERT_EQ(0, bo_import(gpu, bo_export(&self->vram), &import) ?: bo_free(&import));
	EXPECT_EQ(1, model_kfd_hazards().unfenced);
	ASSERT_EQ(0, bo_alloc(gpu, SIZE, VRAM, &victim));
	ASSERT_EQ(0, bo_unmap(&self->vram, gpu) ?: bo_free(&self->vram));
	EXPECT_REFUSED(ENOENT, "kfd_mem_export_dmabuf", bo_export(&victim));
}

TEST_F(model, changing_a_userptrs_pages_stops_the_queues)
{
	char *pages = reserve(2 * SIZE);
	struct bo bo = { .addr = pages, .offset = (uintptr_t)pages, .size = SIZE / 2 };

	ASSERT_EQ(0, mprotect(pages, 2 * SIZE, PROT_READ | PROT_WRITE));
	ASSERT_EQ(0, bo_alloc_at(gpu, &bo, USERPTR));
	EXPECT_EQ(SIZE / 2, model_kfd_hazards().registered_bytes);
	munmap(pages + SIZE, SIZE);
	EXPECT_EQ(0, model_kfd_hazards().queue_stops);
	madvise(pages, 4096, MADV_DONTNEED);
	EXPECT_EQ(1, model_kfd_hazards().queue_stops);
	/* These are not its pages, but they share a huge page with them. */
	munmap(pages + SIZE / 2, SIZE / 2);
	EXPECT_EQ(2, model_kfd_hazards().queue_stops);
	ASSERT_EQ(0, bo_free(&bo));
	munmap(pages, SIZE / 2);
	EXPECT_EQ(2, model_kfd_hazards().queue_stops);
	EXPECT_EQ(0, model_kfd_hazards().registered_bytes);
}

TEST_HARNESS_MAIN
