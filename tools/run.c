// SPDX-License-Identifier: MIT
/* berth run: sets this thread's memory policy and CPUs, which survive execve(). */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tools/machine.h"
#include "tools/number.h"

static const char help[] =
	"Usage: berth run OPTION... -- COMMAND [ARGUMENT]...\n"
	"Run a command with its memory, and with --near its CPUs, placed.\n"
	"\n"
	"  --near NODE        CPUs and memory of the NUMA node nearest amd3, cuda0...\n"
	"  --near rank        the same for the GPU numbered like the local rank that\n"
	"                     torchrun, Open MPI, MPICH or Slurm set; rank:amd, rank:cuda\n"
	"                     or rank:cpu says which kind of node the ranks take\n"
	"  --bind LIST        memory only from these nodes\n"
	"  --interleave LIST  memory spread over them\n"
	"  --preferred LIST   memory from them while they have room\n"
	"  --strict           fail if --near cannot be honoured; by default it warns\n"
	"  --best-effort      only warn if a LIST cannot be honoured; by default it fails\n"
	"  --verbose          say on standard error which nodes were chosen\n"
	"\n"
	"A LIST is as in numactl: 0,2-3, all, !1, +0-1; or names such as cpu0,amd3.\n"
	"With --near, the command finds that node in $BERTH_NEAR and its NUMA node in\n"
	"$BERTH_NEAR_CPU. The exit status is the command's.\n"
	"Example: mpirun -n 8 berth run --near rank -- ./train\n";

enum {
	OPTION_NEAR = OPTION_FIRST,
	OPTION_BIND,
	OPTION_INTERLEAVE,
	OPTION_PREFERRED,
	OPTION_STRICT,
	OPTION_BEST_EFFORT,
	OPTION_VERBOSE,
};

static const struct option options[] = {
	{ "near", required_argument, NULL, OPTION_NEAR },
	{ "bind", required_argument, NULL, OPTION_BIND },
	{ "interleave", required_argument, NULL, OPTION_INTERLEAVE },
	{ "preferred", required_argument, NULL, OPTION_PREFERRED },
	{ "strict", no_argument, NULL, OPTION_STRICT },
	{ "best-effort", no_argument, NULL, OPTION_BEST_EFFORT },
	{ "verbose", no_argument, NULL, OPTION_VERBOSE },
	{ NULL },
};

/* The innermost launcher first: torchrun runs under mpirun, and either under Slurm. */
static const char *const rank_variables[] = {
	"LOCAL_RANK",	     "OMPI_COMM_WORLD_LOCAL_RANK",
	"MPI_LOCALRANKID",   "MV2_COMM_WORLD_LOCAL_RANK",
	"PALS_LOCAL_RANKID", "SLURM_LOCALID",
};

struct args {
	int near;
	bool by_rank;
	int rank_kind; /* 0: whichever GPUs there are */
	enum berth_policy policy;
	const char *policy_name;
	const char *list;
	bool strict, best_effort, verbose;
};

static int take_near(struct args *args, const char *value)
{
	static const char *const ranks[] = {
		"rank",
		[BERTH_KIND_CPU] = "rank:cpu",
		[BERTH_KIND_AMD] = "rank:amd",
		[BERTH_KIND_CUDA] = "rank:cuda",
		NULL,
	};

	if (args->near || args->by_rank)
		return usage_error("--near is given twice");
	args->by_rank = !strncasecmp(value, "rank", strlen("rank"));
	return args->by_rank ? option_choice(value, ranks, &args->rank_kind) :
			       option_node(value, &args->near);
}

static int take_policy(struct args *args, enum berth_policy policy, const char *name,
		       const char *list)
{
	if (args->list)
		return usage_error("--%s and --%s both set the memory policy; give one",
				   args->policy_name, name);
	args->policy = policy;
	args->policy_name = name;
	args->list = list;
	return 0;
}

static int take_option(void *data, int option, const char *value)
{
	const char *name = options[option - OPTION_FIRST].name;
	struct args *args = data;

	switch (option) {
	case OPTION_NEAR:
		return take_near(args, value);
	case OPTION_BIND:
		return take_policy(args, BERTH_POLICY_BIND, name, value);
	case OPTION_INTERLEAVE:
		return take_policy(args, BERTH_POLICY_INTERLEAVE, name, value);
	case OPTION_PREFERRED:
		return take_policy(args, BERTH_POLICY_PREFERRED, name, value);
	default:
		args->strict |= option == OPTION_STRICT;
		args->best_effort |= option == OPTION_BEST_EFFORT;
		args->verbose |= option == OPTION_VERBOSE;
		return 0;
	}
}

static int local_rank(uint64_t *rank)
{
	for (size_t i = 0; i < ARRAY_SIZE(rank_variables); i++) {
		const char *value = getenv(rank_variables[i]), *cause;

		if (!value || !*value)
			continue;
		cause = parse_whole(value, &(struct notation){ 0 }, rank);
		return cause ? job_error("%s=\"%s\" %s", rank_variables[i], excerpt(value).s,
					 cause) :
			       0;
	}
	return job_error(
		"--near rank: no local rank is set; start it with torchrun, mpirun, mpiexec or srun, or set LOCAL_RANK");
}

static bool takes_ranks(const struct berth_node_info *node, int kind)
{
	if (BERTH_NODE_KIND(node->node) != kind)
		return false;
	return !is_cpu(node) || (node->flags & BERTH_NODE_ALLOWED && (!node->cpus || *node->cpus));
}

static size_t count_takers(const struct machine *machine, int kind)
{
	size_t count = 0;

	for (size_t i = 0; i < machine->count; i++)
		count += takes_ranks(&machine->nodes[i], kind);
	return count;
}

static int choose_kind(struct args *args, const struct machine *machine)
{
	size_t amd = count_takers(machine, BERTH_KIND_AMD);
	size_t cuda = count_takers(machine, BERTH_KIND_CUDA);

	if (amd && cuda)
		return job_error(
			"--near rank: this machine has AMD and NVIDIA GPUs; write rank:amd or rank:cuda");
	if (amd || cuda) {
		args->rank_kind = amd ? BERTH_KIND_AMD : BERTH_KIND_CUDA;
		return 0;
	}
	if (args->strict)
		return job_error("--near rank: no GPU is visible; \"berth doctor\" says why");
	report("warning: no GPU is visible, so the ranks take NUMA nodes in turn, as with --near rank:cpu");
	args->rank_kind = BERTH_KIND_CPU;
	return 0;
}

/* Ranks wrap around, which also serves a launcher that shows each rank only its own GPU. */
static int choose_node(struct args *args, const struct machine *machine, uint64_t rank)
{
	size_t count = count_takers(machine, args->rank_kind);

	if (!count)
		return job_error("--near rank: no node of that kind is usable; see \"berth topo\"");
	rank %= count;
	for (size_t i = 0; !args->near; i++)
		if (takes_ranks(&machine->nodes[i], args->rank_kind) && !rank--)
			args->near = machine->nodes[i].node;
	return 0;
}

static int resolve_rank(struct args *args)
{
	struct machine machine;
	uint64_t rank = 0;
	int status = 0;

	if (local_rank(&rank) || machine_open(&machine, NULL))
		return EXIT_FAILURE;
	if (!args->rank_kind)
		status = choose_kind(args, &machine);
	if (!status)
		status = choose_node(args, &machine, rank);
	machine_close(&machine);
	return status;
}

/* Strictly first even when that may fail, since only a failure tells what was refused. */
static int place(const struct berth_placement *placement, uint64_t flags, bool strict)
{
	char *cause;
	int status = 0;

	if (!berth_thread_place(placement, flags | BERTH_THREAD_STRICT))
		return 0;
	if (strict)
		return library_error();
	cause = must_have(strdup(berth_last_error()));
	if (berth_thread_place(placement, flags))
		status = library_error();
	else
		report("warning: not placed as asked: %s", cause);
	free(cause);
	return status;
}

static int place_near(const struct args *args)
{
	struct berth_placement placement = { .sz = sizeof(placement),
					     .policy = BERTH_POLICY_PREFERRED,
					     .nodes = &args->near,
					     .node_count = 1 };
	int numa_node;

	if (berth_node_near(args->near, &numa_node))
		return library_error();
	if (place(&placement, BERTH_THREAD_CPUS, args->strict))
		return EXIT_FAILURE;
	if (setenv("BERTH_NEAR", node_label(args->near).s, 1) ||
	    setenv("BERTH_NEAR_CPU", node_label(numa_node).s, 1))
		return job_error("out of memory");
	if (args->verbose)
		report("near %s: %s", node_label(args->near).s, node_label(numa_node).s);
	return 0;
}

static int place_on_list(const struct args *args)
{
	struct berth_placement placement = { .sz = sizeof(placement), .policy = args->policy };
	int *nodes = NULL, status;
	int ret = berth_nodes_parse(args->list, NULL, &placement.node_count);

	if (ret == -ERANGE) {
		nodes = must_have(calloc(placement.node_count, sizeof(*nodes)));
		ret = berth_nodes_parse(args->list, nodes, &placement.node_count);
	}
	placement.nodes = nodes;
	if (ret == -EINVAL)
		status = usage_error("--%s: %s", args->policy_name, berth_last_error());
	else
		status = ret ? library_error() : place(&placement, 0, !args->best_effort);
	for (size_t i = 0; !status && nodes && args->verbose && i < placement.node_count; i++)
		report("%s: %s", args->policy_name, node_label(nodes[i]).s);
	free(nodes);
	return status;
}

static int run(int argc, char **argv)
{
	struct args args = { 0 };
	int status = parse_options(argc, argv, options, true, take_option, &args);

	if (status)
		return status;
	if (!args.near && !args.by_rank && !args.list)
		return usage_error("run needs --near, --bind, --interleave or --preferred");
	if (args.strict && args.best_effort)
		return usage_error("--strict and --best-effort contradict each other");
	if (optind == argc)
		return usage_error("run needs a command after --");
	if (args.by_rank)
		status = resolve_rank(&args);
	if (!status && args.near)
		status = place_near(&args);
	/* Last, so that its policy replaces that of --near and the CPUs stay. */
	if (!status && args.list)
		status = place_on_list(&args);
	if (status)
		return status;
	execvp(argv[optind], argv + optind);
	return job_error("cannot run %s: %s", argv[optind], strerror(errno));
}

const struct command run_command = { "run", "run a command near a GPU or on chosen NUMA nodes",
				     help, run };
