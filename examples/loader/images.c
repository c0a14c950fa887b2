// SPDX-License-Identifier: MIT
/*
 * A runtime lends the loader its sampler operations, and the loader stores a
 * sampler's handle in a read-only segment. This runtime has no images.
 *
 *   images NODE
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include <berth/loader.h>

#define MAX_SAMPLERS 16

/* These two are the runtime's own. Berth only passes them on. */
struct sampler_descriptor {
	unsigned int filter;
};

struct runtime {
	const struct sampler_descriptor *samplers[MAX_SAMPLERS];
};

static int sampler_create(void *data, int node, const void *descriptor, uint64_t *sampler)
{
	struct runtime *runtime = data;

	(void)node;
	for (size_t slot = 0; slot < MAX_SAMPLERS; slot++) {
		if (!runtime->samplers[slot]) {
			runtime->samplers[slot] = descriptor;
			*sampler = slot + 1;
			return 0;
		}
	}
	return -ENOSPC;
}

static int sampler_destroy(void *data, int node, uint64_t sampler)
{
	struct runtime *runtime = data;

	(void)node;
	if (!sampler || sampler > MAX_SAMPLERS)
		return -EINVAL;
	runtime->samplers[sampler - 1] = NULL;
	return 0;
}

static void check(int ret)
{
	if (ret)
		errx(1, "%s", berth_last_error());
}

int main(int argc, char **argv)
{
	static const struct sampler_descriptor linear = { .filter = 1 };
	struct runtime runtime = { 0 };
	struct berth_loader_opts opts = { .sz = sizeof(opts),
					  .data = &runtime,
					  .sampler_create = sampler_create,
					  .sampler_destroy = sampler_destroy };
	struct berth_segment *segment;
	struct berth_loader *loader;
	uint64_t sampler, seen, image;
	void *addr;

	if (argc != 2)
		errx(2, "usage: images NODE");
	check(berth_node_parse(argv[1], &opts.node));
	check(berth_loader_create(&opts, &loader));
	check(berth_sampler_create(loader, &linear, &sampler));
	check(berth_segment_alloc(loader, BERTH_SEGMENT_READONLY_AGENT, 64, 0, BERTH_SEGMENT_ZERO,
				  &segment));
	check(berth_segment_copy(segment, 8, &sampler, sizeof(sampler)));
	check(berth_segment_freeze(segment));

	check(berth_segment_address(segment, 8, &addr));
	check(berth_copy(&seen, addr, sizeof(seen)));
	printf("the segment holds sampler %" PRIu64 "\n", seen);
	if (berth_image_create(loader, "descriptor", addr, 0, &image) == -EOPNOTSUPP)
		puts(berth_last_error());

	check(berth_sampler_destroy(loader, sampler));
	check(berth_loader_destroy(loader));
	return 0;
}
