// SPDX-License-Identifier: MIT
/* one-by-one CHUNKS [dedicated]: evicts and awaits a few chunks of a pool, for scale.sh to count. */
#include <stdio.h>
#include <stdlib.h>

#include "selftests/lib/test.h"

#define CHUNK (2 * MiB)
#define CALLS 50

int work_on_chunks(struct berth_pool *pool, void **blocks);

__noinline int work_on_chunks(struct berth_pool *pool, void **blocks)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < CALLS; i++) {
		struct berth_range range = { blocks[i], CHUNK };
		BERTH_OPTS(berth_request, request, .ranges = &range, .range_count = 1);

		ret = berth_evict(pool, &request, NULL);
	}
	for (size_t i = 0; !ret && i < CALLS; i++)
		ret = berth_await(blocks[i], CHUNK);
	return ret;
}

int main(int argc, char **argv)
{
	BERTH_OPTS(berth_pool_opts, opts, .chunk_size = CHUNK,
		   .flags = argc > 2 ? BERTH_POOL_DEDICATED : 0);
	size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : CALLS;
	struct berth_pool *pool;
	void *blocks[CALLS];
	int ret = berth_pool_create(&opts, &pool);

	for (size_t i = 0; !ret && i < max_size(count, CALLS); i++)
		ret = berth_alloc(pool, CHUNK, 0, &blocks[i % CALLS]);
	ret = ret ?: work_on_chunks(pool, blocks) ?: berth_pool_destroy(pool);
	if (ret)
		fprintf(stderr, "%s\n", berth_last_error());
	return !!ret;
}
