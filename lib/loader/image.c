// SPDX-License-Identifier: MIT
/* Images and samplers. Their layouts belong to the runtime's image library, so it makes them. */
#include "lib/base/call.h"
#include "lib/base/error.h"
#include "lib/loader/loader.h"

static int no_operations(const char *what)
{
	return fail(
		-EOPNOTSUPP,
		"the runtime supplies no %s operations; set %s_create and %s_destroy in struct berth_loader_opts",
		what, what, what);
}

DEFINE_CALL(berth_image_create, struct berth_loader *, handle, const void *, descriptor,
	    const void *, pixels, unsigned int, permission, uint64_t *, image)
{
	uint64_t made = 0;
	struct loader *loader;
	int ret = loader_find(handle, &loader);

	if (ret)
		return ret;
	if (!loader->opts.image_create)
		return no_operations("image");
	if (!descriptor || !pixels || !image)
		return fail(-EINVAL,
			    "descriptor, pixels or image is NULL; an image needs all three");
	ret = loader->opts.image_create(loader->opts.data, loader->opts.node, descriptor, pixels,
					permission, &made);
	if (!ret)
		*image = made;
	return loader_operation_result(loader, "image_create", ret);
}

DEFINE_CALL(berth_image_destroy, struct berth_loader *, handle, uint64_t, image)
{
	struct loader *loader;
	int ret = loader_find(handle, &loader);

	if (ret)
		return ret;
	if (!loader->opts.image_destroy)
		return no_operations("image");
	ret = loader->opts.image_destroy(loader->opts.data, loader->opts.node, image);
	return loader_operation_result(loader, "image_destroy", ret);
}

DEFINE_CALL(berth_sampler_create, struct berth_loader *, handle, const void *, descriptor,
	    uint64_t *, sampler)
{
	uint64_t made = 0;
	struct loader *loader;
	int ret = loader_find(handle, &loader);

	if (ret)
		return ret;
	if (!loader->opts.sampler_create)
		return no_operations("sampler");
	if (!descriptor || !sampler)
		return fail(-EINVAL, "descriptor or sampler is NULL; a sampler needs both");
	ret = loader->opts.sampler_create(loader->opts.data, loader->opts.node, descriptor, &made);
	if (!ret)
		*sampler = made;
	return loader_operation_result(loader, "sampler_create", ret);
}

DEFINE_CALL(berth_sampler_destroy, struct berth_loader *, handle, uint64_t, sampler)
{
	struct loader *loader;
	int ret = loader_find(handle, &loader);

	if (ret)
		return ret;
	if (!loader->opts.sampler_destroy)
		return no_operations("sampler");
	ret = loader->opts.sampler_destroy(loader->opts.data, loader->opts.node, sampler);
	return loader_operation_result(loader, "sampler_destroy", ret);
}
