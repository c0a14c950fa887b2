// SPDX-License-Identifier: MIT
/*
 * A KV cache that grows, shrinks and sleeps in place: kv-cache [NODE]
 *
 * It reserves addresses for the longest context, and backs only the tokens that
 * there are. Kernels see one flat array, whose address never changes.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth.h>

#define TOKEN_SIZE ((size_t)16 << 10)
#define MAX_TOKENS ((size_t)1 << 20)
#define STEP ((size_t)2 << 20)
#define LIMIT (8 * STEP)

struct cache {
	struct berth_pool *pool;
	char *base;
	size_t committed;
	size_t tokens;
};

static void check(int ret)
{
	if (ret) {
		fprintf(stderr, "kv-cache: %s\n", berth_last_error());
		exit(1);
	}
}

/* After -ENOMEM the cache is whole, so a server can shrink another and try again. */
static int append(struct cache *cache, const void *token)
{
	size_t offset = cache->tokens * TOKEN_SIZE;
	int ret;

	if (offset == cache->committed) {
		ret = berth_commit(cache->base + offset, STEP);
		if (ret)
			return ret;
		cache->committed += STEP;
	}
	ret = berth_copy(cache->base + offset, token, TOKEN_SIZE);
	cache->tokens += !ret;
	return ret;
}

static void truncate_to(struct cache *cache, size_t tokens)
{
	size_t needed = (tokens * TOKEN_SIZE + STEP - 1) / STEP * STEP;

	check(berth_decommit(cache->base + needed, cache->committed - needed));
	cache->committed = needed;
	cache->tokens = tokens;
}

/* Stands for a model: each token's keys and values are one byte, repeated. */
static void compute(char *token, size_t position)
{
	memset(token, (int)(position % 251), TOKEN_SIZE);
}

static void resize(struct cache *cache, size_t tokens)
{
	static char token[TOKEN_SIZE], stored[TOKEN_SIZE];

	if (tokens < cache->tokens)
		truncate_to(cache, tokens);
	while (cache->tokens < tokens) {
		int ret;

		compute(token, cache->tokens);
		ret = append(cache, token);
		if (ret == -ENOMEM) {
			printf("the limit allows no more: %s\n", berth_last_error());
			break;
		}
		check(ret);
	}
	for (size_t i = 0; i < cache->tokens; i++) {
		compute(token, i);
		check(berth_copy(stored, cache->base + i * TOKEN_SIZE, TOKEN_SIZE));
		if (memcmp(token, stored, TOKEN_SIZE) != 0) {
			fprintf(stderr, "kv-cache: token %zu has changed\n", i);
			exit(1);
		}
	}
	printf("%zu tokens in %zu MiB at %p\n", cache->tokens, cache->committed >> 20,
	       (void *)cache->base);
}

static void sleep_and_wake(struct cache *cache)
{
	BERTH_OPTS(berth_evict_info, info);

	check(berth_pool_evict(cache->pool, BERTH_TIER_AUTO));
	check(berth_pool_evict_info(cache->pool, &info));
	printf("asleep: %" PRIu64 " MiB held, %" PRIu64 " MiB saved\n", info.present_bytes >> 20,
	       (info.ram_bytes + info.disk_bytes + (1 << 20) - 1) >> 20);
	check(berth_pool_restore(cache->pool));
}

int main(int argc, char **argv)
{
	BERTH_OPTS(berth_pool_opts, opts, .name = "kv-cache", .limit = LIMIT);
	struct cache cache = { 0 };
	void *base;

	check(berth_node_parse(argc > 1 ? argv[1] : "cpu0", &opts.node));
	check(berth_pool_create(&opts, &cache.pool));
	check(berth_alloc_sparse(cache.pool, MAX_TOKENS * TOKEN_SIZE, 0, &base));
	cache.base = base;

	resize(&cache, 100);
	resize(&cache, 1000);
	resize(&cache, 200);
	resize(&cache, 600);
	sleep_and_wake(&cache);
	resize(&cache, 2000);
	resize(&cache, 0);
	check(berth_pool_destroy(cache.pool));
	return 0;
}
