// SPDX-License-Identifier: MIT
/*
 * Three models take turns on a node that has room for one: switch [NODE]
 *
 * Each model's pools opt in to automatic eviction. Serving a request pins
 * them, which brings them back and sends another model away. No pointer changes.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <berth.h>

#define MIB ((size_t)1 << 20)
#define LAYERS 4
#define LAYER_SIZE (4 * MIB)
#define CACHE_SIZE (8 * MIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct model {
	const char *name;
	enum berth_tier tier; /* where its weights sleep */
	struct berth_pool *weights, *cache;
	void *layers[LAYERS], *keys;
};

static void check(int ret)
{
	if (ret) {
		fprintf(stderr, "switch: %s\n", berth_last_error());
		exit(1);
	}
}

/* The pool comes pinned: one that may be evicted at any time is used only so. */
static struct berth_pool *new_pool(const char *name, int node, enum berth_tier tier, int priority)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .name = name, .node = node };
	struct berth_evict_opts evict = { .sz = sizeof(evict),
					  .flags = BERTH_EVICT_AUTO,
					  .auto_tier = tier,
					  .priority = priority };
	struct berth_pool *pool;

	check(berth_pool_create(&opts, &pool));
	check(berth_pool_pin(pool));
	check(berth_pool_set_evict_opts(pool, &evict));
	return pool;
}

static void unpin(const struct model *model)
{
	check(berth_pool_unpin(model->cache));
	check(berth_pool_unpin(model->weights));
}

static unsigned char weight(const struct model *model, int layer)
{
	return model->name[0] + layer;
}

static void load(struct model *model, int node)
{
	model->weights = new_pool(model->name, node, model->tier, 1);
	/* A cache is cheap to lose, so it goes first and is not saved. */
	model->cache = new_pool("kv-cache", node, BERTH_TIER_DISCARD, 0);
	for (int i = 0; i < LAYERS; i++) {
		check(berth_alloc(model->weights, LAYER_SIZE, 0, &model->layers[i]));
		check(berth_fill(model->layers[i], weight(model, i), LAYER_SIZE));
	}
	check(berth_alloc(model->cache, CACHE_SIZE, 0, &model->keys));
	unpin(model);
}

/* Stands for the kernels, which would be given the same pointers every time. */
static void infer(const struct model *model)
{
	static unsigned char layer[LAYER_SIZE];

	for (int i = 0; i < LAYERS; i++) {
		check(berth_copy(layer, model->layers[i], LAYER_SIZE));
		for (size_t at = 0; at < LAYER_SIZE; at++) {
			if (layer[at] != weight(model, i)) {
				fprintf(stderr, "switch: %s has lost its weights\n", model->name);
				exit(1);
			}
		}
	}
	check(berth_fill(model->keys, 1, CACHE_SIZE));
}

static void serve(const struct model *model)
{
	struct berth_evict_info info = { .sz = sizeof(info) };
	const char *where = "already resident";

	check(berth_pool_evict_info(model->weights, &info));
	if (info.state == BERTH_STATE_EVICTED)
		where = info.disk_bytes ? "woken from disk" : "woken from RAM";

	check(berth_pool_pin(model->weights));
	check(berth_pool_pin(model->cache));
	infer(model);
	printf("%-6s %-17s weights intact at %p\n", model->name, where, model->layers[0]);
	unpin(model);
}

int main(int argc, char **argv)
{
	struct model models[] = {
		{ "chat", BERTH_TIER_AUTO },
		{ "vision", BERTH_TIER_AUTO },
		{ "embed", BERTH_TIER_DISK },
	};
	static const int requests[] = { 0, 1, 1, 2, 0 };
	const size_t model_size = LAYERS * LAYER_SIZE + CACHE_SIZE;
	struct berth_usage_info usage = { .sz = sizeof(usage) };
	int node;

	check(berth_node_parse(argc > 1 ? argv[1] : "cpu0", &node));
	/* Without a limit, the same happens once the GPU is full. */
	check(berth_node_set_limit(node, BERTH_MEMORY_DEVICE, model_size));
	for (size_t i = 0; i < COUNT(models); i++)
		load(&models[i], node);
	for (size_t i = 0; i < COUNT(requests); i++)
		serve(&models[requests[i]]);

	check(berth_node_usage(node, BERTH_MEMORY_DEVICE, &usage));
	printf("%zu MiB of models ran in %" PRIu64 " MiB\n", COUNT(models) * model_size / MIB,
	       usage.peak_held / MIB);
	for (size_t i = 0; i < COUNT(models); i++) {
		check(berth_pool_destroy(models[i].cache));
		check(berth_pool_destroy(models[i].weights));
	}
	return 0;
}
