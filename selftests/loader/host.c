// SPDX-License-Identifier: MIT
/* A loader on a CPU node: its code really runs, and images and samplers go to the runtime. */
#include <berth/loader.h>

#include "selftests/lib/harness.h"

#if defined(__x86_64__)
static const unsigned char return_42[] = { 0xb8, 42, 0, 0, 0, 0xc3 };
#define HAVE_MACHINE_CODE
#elif defined(__aarch64__)
static const uint32_t return_42[] = { 0x52800540, 0xd65f03c0 };
#define HAVE_MACHINE_CODE
#endif

struct runtime {
	int result, node;
	const void *descriptor, *pixels;
	unsigned int permission;
	uint64_t destroyed_image, destroyed_sampler;
};

static int image_create(void *data, int node, const void *descriptor, const void *pixels,
			unsigned int permission, uint64_t *image)
{
	struct runtime *runtime = data;

	*runtime = (struct runtime){ runtime->result, node, descriptor, pixels, permission };
	*image = 1001;
	return runtime->result;
}

static int image_destroy(void *data, int node, uint64_t image)
{
	struct runtime *runtime = data;

	runtime->destroyed_image = image;
	return runtime->result;
}

static int sampler_create(void *data, int node, const void *descriptor, uint64_t *sampler)
{
	struct runtime *runtime = data;

	*runtime = (struct runtime){ runtime->result, node, descriptor };
	*sampler = 2002;
	return runtime->result;
}

static int sampler_destroy(void *data, int node, uint64_t sampler)
{
	struct runtime *runtime = data;

	runtime->destroyed_sampler = sampler;
	return runtime->result;
}

FIXTURE(host)
{
	struct berth_loader_opts opts;
	struct berth_loader *bare, *loader;
	struct runtime runtime;
};

FIXTURE_SETUP(host)
{
	self->opts = (struct berth_loader_opts){ .sz = sizeof(self->opts), .data = &self->runtime };
	ASSERT_OK(berth_node_near(0, &self->opts.node));
	ASSERT_OK(berth_loader_create(&self->opts, &self->bare));
	self->opts.image_create = image_create;
	self->opts.image_destroy = image_destroy;
	self->opts.sampler_create = sampler_create;
	self->opts.sampler_destroy = sampler_destroy;
	ASSERT_OK(berth_loader_create(&self->opts, &self->loader));
}

FIXTURE_TEARDOWN(host)
{
	ASSERT_OK(berth_loader_destroy(self->bare));
	ASSERT_OK(berth_loader_destroy(self->loader));
}

TEST_F(host, frozen_code_runs_and_cannot_be_written)
{
#ifdef HAVE_MACHINE_CODE
	struct berth_segment *code;
	void *addr;

	ASSERT_OK(berth_segment_alloc(self->bare, BERTH_SEGMENT_CODE_AGENT, 8200, 0, 0, &code));
	ASSERT_OK(berth_segment_copy(code, 8192, return_42, sizeof(return_42)));
	ASSERT_OK(berth_segment_address(code, 8192, &addr));
	ASSERT_FALSE(cpu_faults(addr, true));
	ASSERT_OK(berth_segment_freeze(code));
	ASSERT_TRUE(cpu_faults(addr, true));
	ASSERT_EQ(42, ((int (*)(void))addr)());
#else
	SKIP(return, "the test has no machine code for this processor");
#endif
}

TEST_F(host, images_and_samplers_go_to_the_runtime)
{
	uint64_t image, sampler;
	char descriptor = 0, pixels = 0;

	ASSERT_OK(berth_image_create(self->loader, &descriptor, &pixels, 3, &image));
	ASSERT_EQ(1001, image);
	ASSERT_EQ(self->opts.node, self->runtime.node);
	ASSERT_EQ(&descriptor, self->runtime.descriptor);
	ASSERT_EQ(&pixels, self->runtime.pixels);
	ASSERT_EQ(3, self->runtime.permission);
	ASSERT_OK(berth_sampler_create(self->loader, &pixels, &sampler));
	ASSERT_EQ(2002, sampler);
	ASSERT_EQ(&pixels, self->runtime.descriptor);

	ASSERT_OK(berth_image_destroy(self->loader, image));
	ASSERT_OK(berth_sampler_destroy(self->loader, sampler));
	ASSERT_EQ(1001, self->runtime.destroyed_image);
	ASSERT_EQ(2002, self->runtime.destroyed_sampler);
}

TEST_F(host, the_runtimes_errors_come_back)
{
	uint64_t handle = 7;

	self->runtime.result = -ENOSPC;
	ASSERT_FAILS(-ENOSPC, berth_image_create(self->loader, "", "", 1, &handle), "image_create");
	ASSERT_FAILS(-ENOSPC, berth_sampler_create(self->loader, "", &handle), "sampler_create");
	ASSERT_FAILS(-ENOSPC, berth_image_destroy(self->loader, 1), "image_destroy");
	ASSERT_FAILS(-ENOSPC, berth_sampler_destroy(self->loader, 1), "sampler_destroy");
	ASSERT_FAILS(-EINVAL, berth_image_create(self->loader, NULL, "", 1, &handle), "NULL");
	ASSERT_EQ(7, handle);
}

TEST_F(host, without_operations_they_are_unsupported)
{
	struct berth_loader *half;
	uint64_t handle;

	ASSERT_FAILS(-EOPNOTSUPP, berth_image_create(self->bare, "", "", 1, &handle), "no image");
	ASSERT_FAILS(-EOPNOTSUPP, berth_image_destroy(self->bare, 1), "no image");
	ASSERT_FAILS(-EOPNOTSUPP, berth_sampler_create(self->bare, "", &handle), "no sampler");
	ASSERT_FAILS(-EOPNOTSUPP, berth_sampler_destroy(self->bare, 1), "no sampler");
	self->opts.image_destroy = NULL;
	ASSERT_FAILS(-EINVAL, berth_loader_create(&self->opts, &half), "both");
}

TEST_F(host, a_cpu_supports_no_gpu_isa)
{
	struct berth_isa isa = { .sz = sizeof(isa) };

	ASSERT_FAILS(-EINVAL, berth_isa_supported(&isa, self->opts.node), "berth_isa_parse");
	ASSERT_OK(berth_isa_parse("amdgcn-amd-amdhsa--gfx90a", &isa));
	ASSERT_FAILS(-ENOEXEC, berth_isa_supported(&isa, self->opts.node), "not a known GPU");
	ASSERT_EQ(-ENODEV, berth_isa_supported(&isa, BERTH_AMD(5000)));
}

TEST_HARNESS_MAIN
