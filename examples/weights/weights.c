// SPDX-License-Identifier: MIT
/*
 * Loads a model from a file, puts it to sleep for free, and uses its first
 * layer while the others are still waking: weights [NODE]
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <berth.h>

#define LAYERS 8
#define LAYER_SIZE ((size_t)4 << 20)
/* A real file begins with a header, so the layers lie at odd offsets. */
#define HEADER_SIZE 1001

static char bytes[LAYER_SIZE];

static void check(int ret)
{
	if (ret) {
		fprintf(stderr, "weights: %s\n", berth_last_error());
		exit(1);
	}
}

/* Stands for a checkpoint: each layer's weights are one byte, repeated. */
static int make_file(struct berth_file_block *layers)
{
	char path[] = "/var/tmp/weights-XXXXXX";
	int fd = mkstemp(path);
	int failed = fd < 0 || unlink(path);

	for (int i = 0; !failed && i < LAYERS; i++) {
		layers[i] = (struct berth_file_block){ HEADER_SIZE + i * LAYER_SIZE, LAYER_SIZE };
		memset(bytes, i + 1, LAYER_SIZE);
		failed = pwrite(fd, bytes, LAYER_SIZE, layers[i].offset) != LAYER_SIZE;
	}
	if (failed) {
		perror(path);
		exit(1);
	}
	return fd;
}

/* Stands for a forward pass, which needs only one layer at a time. */
static void forward(const struct berth_file_block *layers)
{
	for (int i = 0; i < LAYERS; i++) {
		check(berth_await(layers[i].ptr, layers[i].size));
		check(berth_copy(bytes, layers[i].ptr, layers[i].size));
		if (bytes[0] != i + 1 || memcmp(bytes, bytes + 1, LAYER_SIZE - 1) != 0) {
			fprintf(stderr, "weights: layer %d has changed\n", i);
			exit(1);
		}
		printf("layer %d is intact at %p\n", i, layers[i].ptr);
	}
}

int main(int argc, char **argv)
{
	BERTH_OPTS(berth_pool_opts, opts, .name = "weights");
	BERTH_OPTS(berth_evict_info, info);
	struct berth_file_block layers[LAYERS];
	int fd = make_file(layers);
	struct berth_pool *pool;
	struct berth_job *wake;

	check(berth_node_parse(argc > 1 ? argv[1] : "cpu0", &opts.node));
	check(berth_pool_create(&opts, &pool));
	check(berth_pool_load(pool, fd, layers, LAYERS, NULL));
	close(fd);
	printf("loaded %zu MiB\n", LAYERS * LAYER_SIZE >> 20);

	check(berth_evict(pool, NULL, NULL));
	check(berth_pool_evict_info(pool, &info));
	printf("asleep: %" PRIu64 " MiB held, %" PRIu64 " bytes copied, %" PRIu64
	       " bytes written\n",
	       info.present_bytes >> 20, info.copied_bytes, info.written_bytes);

	check(berth_restore(pool, NULL, &wake));
	forward(layers);
	check(berth_job_wait(wake));
	check(berth_pool_destroy(pool));
	return 0;
}
