// SPDX-License-Identifier: MIT
/* Images and samplers. Their layouts belong to the runtime's image library, so it makes them. */
#include "lib/base/error.h"
#include "lib/loader/loader.h"

static int no_loader(void)
{
	return fail(-EINVAL, "loader is NULL; pass one from berth_loader_create()");
}

static int no_operations(const char *what)
{
	return fail(
		-EOPNOTSUPP,
		"the runtime supplies no %s operations; set %s_create and %s_destroy in struct berth_loader_opts",
		what, what, what);
}

int berth_image_create(struct berth_loader *loader, const void *descriptor, const void *pixels,
		       unsigned int permission, uint64_t *image)
{
	uint64_t handle = 0;
	int ret;

	if (!loader)
		return no_loader();
	if (!loader->opts.image_create)
		return no_operations("image");
	if (!descriptor || !pixels || !image)
		return fail(-EINVAL,
			    "descriptor, pixels or image is NULL; an image needs all three");
	ret = loader->opts.image_create(loader->opts.data, loader->opts.node, descriptor, pixels,
					permission, &handle);
	if (!ret)
		*image = handle;
	return loader_operation_result(loader, "image_create", ret);
}

int berth_image_destroy(struct berth_loader *loader, uint64_t image)
{
	int ret;

	if (!loader)
		return no_loader();
	if (!loader->opts.image_destroy)
		return no_operations("image");
	ret = loader->opts.image_destroy(loader->opts.data, loader->opts.node, image);
	return loader_operation_result(loader, "image_destroy", ret);
}

int berth_sampler_create(struct berth_loader *loader, const void *descriptor, uint64_t *sampler)
{
	uint64_t handle = 0;
	int ret;

	if (!loader)
		return no_loader();
	if (!loader->opts.sampler_create)
		return no_operations("sampler");
	if (!descriptor || !sampler)
		return fail(-EINVAL, "descriptor or sampler is NULL; a sampler needs both");
	ret = loader->opts.sampler_create(loader->opts.data, loader->opts.node, descriptor,
					  &handle);
	if (!ret)
		*sampler = handle;
	return loader_operation_result(loader, "sampler_create", ret);
}

int berth_sampler_destroy(struct berth_loader *loader, uint64_t sampler)
{
	int ret;

	if (!loader)
		return no_loader();
	if (!loader->opts.sampler_destroy)
		return no_operations("sampler");
	ret = loader->opts.sampler_destroy(loader->opts.data, loader->opts.node, sampler);
	return loader_operation_result(loader, "sampler_destroy", ret);
}
