// SPDX-License-Identifier: MIT
/* The benchmark of groups. selftests/bench/README.md gives its method. */
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "selftests/group/bench.h"
#include "selftests/group/puppet.h"

#define BLOCK_SIZE (16 * MiB)
/* Each pool has then been evicted and restored once, and so has had its first faults. */
#define WARM_UP_ROUNDS 2
#define FEW 10
#define MANY 100
#define CROWD_ROUNDS 51

static const char usage[] = "usage: bench [-m MIB] [-n NODE] [-r ROUNDS]\n"
			    "  -m  a multiple of 16, up to 512\n"
			    "  -n  only the handover on this GPU\n";

struct config config = { .size = 512 * MiB, .rounds = 7 };

static const char *node_name;
static enum berth_memory memory;

static void order(struct puppet *puppet, struct order what)
{
	what.node = config.node;
	what.memory = memory;
	puppet_send(puppet, &what);
	if (!puppet_result(puppet))
		return;
	fprintf(stderr, "bench: a member failed: %s\n", puppet->reply.error);
	exit(1);
}

/* The seconds of a pin that has to evict another pool and restore this one. */
static double time_handover(struct puppet *puppet, int pool, bool verify)
{
	uint64_t restores;
	double seconds;

	order(puppet, (struct order){ ORDER_LOOK, pool });
	restores = puppet->reply.info.restores;
	order(puppet, (struct order){ ORDER_PIN, pool });
	seconds = puppet->reply.seconds;
	errno = EINVAL;
	check_system(puppet->reply.info.restores > restores, "the pool had not been evicted");
	if (verify)
		order(puppet, (struct order){ ORDER_CHECK, pool });
	order(puppet, (struct order){ ORDER_UNPIN, pool });
	return seconds;
}

static void end(struct puppet *puppets, int count)
{
	for (int i = 0; i < count; i++)
		check_system(!puppet_end(&puppets[i]), "a member did not end well");
	check(berth_group_set_limit(GROUP, config.node, memory, 0));
}

/* Two members have a pool each, and a process outside the group has both. */
static void bench_handover(const char *name)
{
	struct order create = { ORDER_CREATE, .units = (int)(config.size / BLOCK_SIZE),
				.unit = BLOCK_SIZE };
	struct puppet puppets[3], *alone = &puppets[2];
	struct series between, within;

	check(berth_group_set_limit(GROUP, config.node, memory, config.size));
	puppet_start(alone, "BERTH_GROUP=");
	order(alone, (struct order){ ORDER_SET_LIMIT, .units = (int)(config.size / UNIT) });
	for (int i = 0; i < 2; i++) {
		puppet_start(&puppets[i], NULL);
		create.pool = i;
		order(&puppets[i], create);
		order(alone, create);
	}
	for (int round = -WARM_UP_ROUNDS; round < config.rounds; round++) {
		int turn = round & 1, slot = round < 0 ? 0 : round;
		bool verify = round >= config.rounds - 2;

		/* Each goes first in every other round. */
		if (turn)
			within.values[slot] = time_handover(alone, turn, verify);
		between.values[slot] = time_handover(&puppets[turn], turn, verify);
		if (!turn)
			within.values[slot] = time_handover(alone, turn, verify);
	}
	print_times(name, &between, &within, AT_MOST(1.1));
	end(puppets, 3);
}

/* All members but one are resident, so that a handover has to ask them all. */
static void time_crowd(int count, struct series *snapshots, struct series *handovers)
{
	static struct puppet puppets[MANY];

	for (int i = 0; i < count; i++) {
		if (i == count - 1)
			check(berth_group_set_limit(GROUP, config.node, memory,
						    take_census().held_bytes));
		puppet_start(&puppets[i], NULL);
		order(&puppets[i], (struct order){ ORDER_CREATE, .units = 1, .unit = 64 * KiB });
	}
	for (int round = 0; round < config.rounds; round++) {
		double start = now();
		int pools = take_census().pools;

		snapshots->values[round] = now() - start;
		errno = EINVAL;
		check_system(pools == count, "a snapshot lacks some pools");
		handovers->values[round] = time_handover(&puppets[round % count], 0, true);
	}
	end(puppets, count);
}

static void bench_members(void)
{
	struct series snapshots[2], handovers[2];

	config.rounds = CROWD_ROUNDS;
	time_crowd(FEW, &snapshots[0], &handovers[0]);
	time_crowd(MANY, &snapshots[1], &handovers[1]);
	printf("\nA group of %d members, each with 64 KiB of host memory\n", MANY);
	print_heading("10 members");
	print_times("snapshot, as by berth ps", &snapshots[1], &snapshots[0],
		    AT_MOST((double)MANY / FEW));
	print_times("handover", &handovers[1], &handovers[0], AT_MOST((double)MANY / FEW));
}

/* Runs this program again on a model. */
static void bench_model(const char *machine, const char *node)
{
	char self[PATH_MAX], launcher[PATH_MAX + 32], mib[24], rounds[24];
	pid_t child;

	check_system(realpath("/proc/self/exe", self), "cannot find this program");
	snprintf(launcher, sizeof(launcher), "%.*s/../../berth-model",
		 (int)(strrchr(self, '/') - self), self);
	snprintf(mib, sizeof(mib), "-m%zu", config.size / MiB);
	snprintf(rounds, sizeof(rounds), "-r%d", config.rounds);
	child = fork();
	if (!child) {
		execl(launcher, launcher, "--vram", "2G", machine, "--", self, mib, rounds, "-n",
		      node, NULL);
		_exit(1);
	}
	check_system(child > 0 && !await_exit(child), "the run on a model failed");
}

static bool parse_arguments(int argc, char **argv)
{
	int option;

	while ((option = getopt(argc, argv, "m:n:r:")) != -1) {
		if (option == 'm')
			config.size = strtoul(optarg, NULL, 10) * MiB;
		else if (option == 'r')
			config.rounds = (int)strtol(optarg, NULL, 10);
		else if (option == 'n' && !berth_node_parse(optarg, &config.node))
			node_name = optarg;
		else
			return false;
	}
	return optind == argc && config.rounds > 0 && config.rounds <= ROUNDS_MAX && config.size &&
	       config.size <= TENANT_BLOCKS * BLOCK_SIZE && !(config.size % BLOCK_SIZE);
}

int main(int argc, char **argv)
{
	struct test_folder folder;

	if (!parse_arguments(argc, argv)) {
		fputs(usage, stderr);
		return 2;
	}
	setlinebuf(stdout);
	test_folder_make(&folder);
	if (config.node) {
		char name[64];

		memory = BERTH_MEMORY_DEVICE;
		snprintf(name, sizeof(name), "%s%s, through RAM", node_name,
			 model_of(config.node) ? " on a model" : "");
		bench_handover(name);
	} else {
		config.node = BERTH_CPU(0);
		memory = BERTH_MEMORY_HOST;
		printf("A handover of %zu MiB between two processes\n", config.size / MiB);
		print_heading("within one");
		bench_handover("host memory, through the disk");
		bench_model("h100x1", "cuda0");
		bench_model("mi210x8", "amd0");
		bench_members();
		bench_switches();
	}
	check_system(!rmdir(folder.path), "cannot remove the group's folder");
	return 0;
}
