// SPDX-License-Identifier: MIT
/* The calls of sleeping on several threads at once. ThreadSanitizer runs these too. */
#include <pthread.h>

#include "selftests/evict/fixture.h"
#include "selftests/sleep/weights.h"

#define LAYER (2 * MiB)
#define LAYERS 6
#define ROUNDS 12

struct player {
	pthread_t thread;
	struct tenant *tenant;
	int (*round)(struct player *player);
	uint64_t random;
	char failure[1024];
};

static void *play(void *data)
{
	struct player *player = data;
	int ret = 0;

	for (int i = 0; !ret && i < ROUNDS; i++)
		ret = player->round(player);
	if (ret)
		snprintf(player->failure, sizeof(player->failure), "%d: %s", ret,
			 berth_last_error());
	return NULL;
}

static void play_together(struct __test_metadata *_metadata, struct player *players, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		players[i].random = i;
		ASSERT_EQ(0, pthread_create(&players[i].thread, NULL, play, &players[i]));
	}
	for (size_t i = 0; i < count; i++) {
		pthread_join(players[i].thread, NULL);
		EXPECT_STREQ("", players[i].failure);
	}
}

static int read_a_layer(struct player *player)
{
	struct tenant *tenant = player->tenant;
	size_t index = next_random(&player->random) % LAYERS;
	int ret = berth_pool_pin_lazy(tenant->pool);

	if (ret)
		return ret;
	ret = berth_await(tenant->blocks[index], LAYER) ?: block_check(tenant, index);
	return berth_pool_unpin(tenant->pool) ?: ret;
}

static int sleep_and_wake(struct player *player)
{
	enum berth_tier tier = next_random(&player->random) % BERTH_TIER_DISCARD;
	struct berth_pool *pool = player->tenant->pool;
	struct berth_job *job;
	int ret;

	while ((ret = berth_pool_evict(pool, tier)) == -EBUSY)
		usleep(200);
	return ret ?: berth_restore(pool, NULL, &job) ?: berth_job_wait(job);
}

static int seal_and_save(struct player *player)
{
	struct tenant *tenant = player->tenant;
	void *block = tenant->blocks[next_random(&player->random) % LAYERS];

	return berth_seal(block)							?:
		       berth_save(tenant->pool, REQUEST(.tier = BERTH_TIER_DISK), NULL) ?:
		       berth_unseal(block);
}

TEST_F_TIMEOUT(evict, readers_await_their_layers_while_the_pool_sleeps_and_wakes, 200)
{
	struct tenant *tenant = &self->weights;
	struct player players[] = { { .tenant = tenant, .round = read_a_layer },
				    { .tenant = tenant, .round = read_a_layer },
				    { .tenant = tenant, .round = sleep_and_wake },
				    { .tenant = tenant, .round = seal_and_save } };

	ASSERT_OK(tenant_add(tenant, LAYERS, LAYER));
	ASSERT_OK(berth_pool_evict(self->pool, BERTH_TIER_DISK));
	play_together(_metadata, players, ARRAY_SIZE(players));
	ASSERT_RESTORES(tenant);
}

static int page_a_layer(struct player *player)
{
	struct tenant *tenant = player->tenant;

	return berth_evict(tenant->pool, ONE_BLOCK(tenant, 0, .tier = BERTH_TIER_HOST), NULL) ?:
		       berth_await(tenant->blocks[0], LAYER)				      ?:
		       block_check(tenant, 0);
}

static int use_a_new_block(struct player *player)
{
	struct tenant own = { player->tenant->pool };

	return tenant_add(&own, 1, 1 + next_random(&player->random) % 100000) ?:
		       tenant_check(&own)				      ?:
										tenant_free(&own, 0);
}

static int grow_and_shrink(struct player *player)
{
	struct berth_pool *pool = player->tenant->pool;
	void *block;
	int ret;

	if (!(pool_caps(pool) & BERTH_CAP_SPARSE))
		return 0;
	ret = berth_alloc_sparse(pool, 4 * LAYER, 0, &block) ?: berth_commit(block, LAYER);
	ret = ret ?: bytes_check(block, 4096, 0) ?: berth_decommit(block, LAYER);
	return ret ?: berth_free(block);
}

static int load_a_block(struct player *player)
{
	struct berth_file_block block = { 7, 70000 };
	int fd = weights_create(&block, 1);
	int ret = berth_pool_load(player->tenant->pool, fd, &block, 1, NULL);

	close(fd);
	return ret ?: weights_check(&block, 1) ?: berth_free(block.ptr);
}

/* A change to part of a pool refuses nobody who uses the rest. */
TEST_F_TIMEOUT(evict, the_rest_of_a_pool_works_while_parts_change, 200)
{
	struct tenant *tenant = &self->weights;
	struct player players[] = { { .tenant = tenant, .round = page_a_layer },
				    { .tenant = tenant, .round = use_a_new_block },
				    { .tenant = tenant, .round = grow_and_shrink },
				    { .tenant = tenant, .round = load_a_block } };

	ASSERT_OK(tenant_add(tenant, 1, LAYER));
	play_together(_metadata, players, ARRAY_SIZE(players));
	ASSERT_RESTORES(tenant);
}

#define ROUND_POOLS 4

static int visit_pools(int index, const void *tenants)
{
	int ret = 0;

	for (int turn = 0; !ret && turn < 2 * ROUND_POOLS; turn++) {
		const struct tenant *tenant =
			(const struct tenant *)tenants + (index + turn) % ROUND_POOLS;

		ret = berth_pool_pin_wait(tenant->pool, -1);
		ret = ret ?: tenant_check(tenant) ?: berth_pool_unpin(tenant->pool);
	}
	return ret;
}

TEST_F(evict, host_pools_pass_their_pages_round)
{
	if (variant->node != BERTH_CPU(0))
		SKIP(return, "these are not the host's own pages");
	ASSERT_OK(berth_node_set_limit(variant->node, variant->memory, 20 * MiB));
	for (size_t i = 0; i < ROUND_POOLS; i++) {
		struct tenant *tenant = &self->others[i];

		ADD_POOL(i, .chunk_size = (i / 2 + 1) * 2 * MiB);
		ASSERT_OK(tenant_add(tenant, 2, 4 * MiB - 4097));
		ASSERT_OK(i % 2 ? berth_pool_seal(tenant->pool) : 0);
		ASSERT_OK(berth_pool_set_evict_opts(tenant->pool,
						    EVICT_OPTS(.flags = BERTH_EVICT_AUTO)));
	}
	ASSERT_OK(run_threads(3, visit_pools, self->others));
}

TEST_HARNESS_MAIN
