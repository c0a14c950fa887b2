// SPDX-License-Identifier: MIT
/*
 * A KV cache that grows and shrinks in place: kv-cache [NODE]
 *
 * It reserves addresses for the longest context, and backs only the tokens that
 * there are. Kernels see one flat array, whose address never changes.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth.h>

#define TOKEN_SIZE ((size_t)16 << 10)
#define MAX_TOKENS ((size_t)1 << 20)

struct cache {
	struct berth_buffer_opts memory;
	char *base;
	size_t page; /* the step in which it grows */
	size_t mapped;
	size_t tokens;
};

static void check(int ret)
{
	if (ret) {
		fprintf(stderr, "kv-cache: %s\n", berth_last_error());
		exit(1);
	}
}

static int add_page(struct cache *cache)
{
	char *end = cache->base + cache->mapped;
	struct berth_buffer *buffer;
	int ret = berth_buffer_create(&cache->memory, cache->page, &buffer);

	if (ret)
		return ret;
	ret = berth_vm_map(end, cache->page, buffer, 0);
	/* The mapping keeps the memory, so unmapping is all it takes to give it back. */
	check(berth_buffer_release(buffer));
	if (ret)
		return ret;
	ret = berth_vm_set_access(end, cache->page, &cache->memory.node, 1,
				  BERTH_ACCESS_READ_WRITE);
	if (ret)
		check(berth_vm_unmap(end, cache->page));
	else
		cache->mapped += cache->page;
	return ret;
}

/* After -ENOMEM the cache is whole, so a server can shrink another and try again. */
static int append(struct cache *cache, const void *token)
{
	size_t offset = cache->tokens * TOKEN_SIZE;
	int ret = offset + TOKEN_SIZE > cache->mapped ? add_page(cache) : 0;

	if (!ret)
		ret = berth_copy(cache->base + offset, token, TOKEN_SIZE);
	cache->tokens += !ret;
	return ret;
}

static int truncate_to(struct cache *cache, size_t tokens)
{
	size_t needed = (tokens * TOKEN_SIZE + cache->page - 1) / cache->page * cache->page;

	if (needed < cache->mapped) {
		int ret = berth_vm_unmap(cache->base + needed, cache->mapped - needed);

		if (ret)
			return ret;
		cache->mapped = needed;
	}
	cache->tokens = tokens;
	return 0;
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
		check(truncate_to(cache, tokens));
	while (cache->tokens < tokens) {
		compute(token, cache->tokens);
		check(append(cache, token));
	}
	for (size_t i = 0; i < tokens; i++) {
		compute(token, i);
		check(berth_copy(stored, cache->base + i * TOKEN_SIZE, TOKEN_SIZE));
		if (memcmp(token, stored, TOKEN_SIZE) != 0) {
			fprintf(stderr, "kv-cache: token %zu has changed\n", i);
			exit(1);
		}
	}
	printf("%zu tokens in %zu MiB at %p\n", tokens, cache->mapped >> 20, (void *)cache->base);
}

int main(int argc, char **argv)
{
	struct cache cache = { .memory.sz = sizeof(cache.memory) };
	void *base;

	check(berth_node_parse(argc > 1 ? argv[1] : "cpu0", &cache.memory.node));
	check(berth_vm_granularity(&cache.memory, NULL, &cache.page));
	check(berth_vm_reserve(cache.memory.node, MAX_TOKENS * TOKEN_SIZE, 0, NULL, &base));
	cache.base = base;

	resize(&cache, 100);
	resize(&cache, 1000);
	resize(&cache, 200);
	resize(&cache, 600);
	resize(&cache, 0);
	check(berth_vm_free(base, MAX_TOKENS * TOKEN_SIZE));
	return 0;
}
