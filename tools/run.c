// SPDX-License-Identifier: MIT
/* berth run: sets this thread's memory policy, CPUs and environment, which survive execve(). */
#include <errno.h>
#include <gnu/libc-version.h>
#include <numaif.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tools/affinity.h"
#include "tools/numa-maps.h"
#include "tools/pci.h"
#include "tools/rank.h"
#include "tools/run-share.h"

/* These are newer than some libnuma headers: Linux 6.9 and 5.12. */
#define MODE_WEIGHTED_INTERLEAVE 6
#define FLAG_NUMA_BALANCING (1 << 13)

#define HUGE_TUNABLE "glibc.malloc.hugetlb"

static const char help[] =
	"Usage: berth run OPTION... -- COMMAND [ARGUMENT]...\n"
	"Run a command that takes turns on its GPUs, or with its memory and CPUs placed.\n"
	"\n"
	"  --share            take turns with the other programs of the group; its GPU\n"
	"                     memory sleeps while they need the room\n"
	"  --slice SECONDS    how long it keeps the GPU while it is busy and another\n"
	"                     waits; by default as long as ten switches, at least 2\n"
	"  --idle SECONDS     sleep after so long without work, even if nobody asks\n"
	"  --priority N       a higher one need not wait for the end of a slice\n"
	"  --near NODE        CPUs and memory of the NUMA node nearest amd3, cuda0...\n"
	"  --near PCI         the same for a PCI address, such as a network card's\n"
	"  --near rank        the same for the GPU numbered like the local rank that\n"
	"                     torchrun, MPI, Flux or Slurm set; rank:amd, rank:cuda,\n"
	"                     rank:cpu... says which kind of node the ranks take\n"
	"  --bind LIST        memory only from these nodes (also -m, --membind)\n"
	"  --interleave LIST  memory spread over them (-i)\n"
	"  --weighted-interleave LIST  the same, by the kernel's weights (-w)\n"
	"  --preferred LIST   memory from them while they have room (-p, -P)\n"
	"  --localalloc       memory from the node that first touches it (-l)\n"
	"  --balancing        with --bind, let the kernel move pages among them (-b)\n"
	"  --cpunodebind LIST run on the CPUs of these nodes (-N)\n"
	"  --physcpubind CPUS run on these CPUs (-C)\n"
	"  --all              leave the launcher's CPUs without a warning (-a)\n"
	"  --huge             transparent huge pages for glibc's malloc\n"
	"  --group NAME       take turns with that group of processes ($BERTH_GROUP);\n"
	"                     with --share the default is \"default\"\n"
	"  --strict           fail if --near or --huge cannot be honoured, or if the\n"
	"                     launcher's CPUs would be left; by default it warns\n"
	"  --best-effort      only warn if a policy is refused; by default it fails\n"
	"  --verbose          say on standard error which nodes were chosen\n"
	"\n"
	"A LIST is as in numactl: 0,2-3, all, !1, +0-1, same; or names such as cpu0,amd3.\n"
	"With --near, the command finds that node in $BERTH_NEAR and its NUMA node in\n"
	"$BERTH_NEAR_CPU. The exit status is the command's.\n"
	"Example: berth run --share -- llama-server -m chat.gguf\n"
	"Example: mpirun -n 8 berth run --near rank -- ./train\n";

/* numactl's options have its letters for their values. */
enum {
	OPTION_NEAR = OPTION_FIRST,
	OPTION_HUGE,
	OPTION_GROUP,
	OPTION_STRICT,
	OPTION_BEST_EFFORT,
	OPTION_VERBOSE,
	OPTION_SHARE,
	OPTION_SLICE,
	OPTION_IDLE,
	OPTION_PRIORITY,
};

static const struct option options[] = {
	{ "near", required_argument, NULL, OPTION_NEAR },
	{ "bind", required_argument, NULL, 'm' },
	{ "membind", required_argument, NULL, 'm' },
	{ "interleave", required_argument, NULL, 'i' },
	{ "weighted-interleave", required_argument, NULL, 'w' },
	{ "preferred", required_argument, NULL, 'p' },
	/* With the same value, an abbreviation of both is not ambiguous. */
	{ "preferred-many", required_argument, NULL, 'p' },
	{ "localalloc", no_argument, NULL, 'l' },
	{ "balancing", no_argument, NULL, 'b' },
	{ "cpunodebind", required_argument, NULL, 'N' },
	{ "cpubind", required_argument, NULL, 'N' },
	{ "physcpubind", required_argument, NULL, 'C' },
	{ "all", no_argument, NULL, 'a' },
	{ "huge", no_argument, NULL, OPTION_HUGE },
	{ "group", required_argument, NULL, OPTION_GROUP },
	{ "strict", no_argument, NULL, OPTION_STRICT },
	{ "best-effort", no_argument, NULL, OPTION_BEST_EFFORT },
	{ "verbose", no_argument, NULL, OPTION_VERBOSE },
	{ "share", no_argument, NULL, OPTION_SHARE },
	{ "slice", required_argument, NULL, OPTION_SLICE },
	{ "idle", required_argument, NULL, OPTION_IDLE },
	{ "priority", required_argument, NULL, OPTION_PRIORITY },
	{ NULL },
};

static const char letters[] = "m:i:w:p:P:lbN:C:a";

struct run_args {
	int near;
	const char *near_pci;
	bool by_rank;
	int rank_kind;
	enum berth_policy policy;
	const char *policy_name; /* The option that set the policy, or NULL. */
	const char *list;	 /* The nodes of the policy; NULL for a local one. */
	const char *cpu_nodes, *cpus;
	const char *last_list; /* What "same" stands for. */
	const char *group;
	bool shares;
	const char *share_option; /* The last option that needs --share, or NULL. */
	struct share_args share;
	bool weighted, balancing, any_cpus, huge, strict, best_effort, verbose;
};

static int take_near(struct run_args *args, const char *value)
{
	if (args->near || args->near_pci || args->by_rank)
		return usage_error("--near is given twice");
	if (pci_is_meant(value)) {
		args->near_pci = value;
		return 0;
	}
	args->by_rank = !strncasecmp(value, "rank", strlen("rank"));
	return args->by_rank ? rank_parse_kind(value, &args->rank_kind) :
			       option_node(value, &args->near);
}

static const char *take_list(struct run_args *args, const char *list)
{
	if (!args->last_list || strcmp(list, "same"))
		args->last_list = list;
	return args->last_list;
}

static int take_policy(struct run_args *args, enum berth_policy policy, const char *name,
		       const char *list)
{
	if (args->policy_name)
		return usage_error("--%s and --%s both set the memory policy; give one",
				   args->policy_name, name);
	args->policy = policy;
	args->policy_name = name;
	args->list = list ? take_list(args, list) : NULL;
	return 0;
}

static int take_option(void *data, int option, const char *value)
{
	struct run_args *args = data;

	if ((option == 'N' || option == 'C') && (args->cpu_nodes || args->cpus))
		return usage_error(
			"the CPUs are set twice; give one --cpunodebind or --physcpubind");
	switch (option) {
	case OPTION_NEAR:
		return take_near(args, value);
	case 'm':
		return take_policy(args, BERTH_POLICY_BIND, "bind", value);
	case 'i':
		return take_policy(args, BERTH_POLICY_INTERLEAVE, "interleave", value);
	case 'w':
		args->weighted = true;
		return take_policy(args, BERTH_POLICY_INTERLEAVE, "weighted-interleave", value);
	case 'p':
	case 'P':
		return take_policy(args, BERTH_POLICY_PREFERRED, "preferred", value);
	case 'l':
		return take_policy(args, BERTH_POLICY_LOCAL, "localalloc", NULL);
	case 'N':
		args->cpu_nodes = take_list(args, value);
		return 0;
	case 'C':
		args->cpus = value;
		return 0;
	case OPTION_GROUP:
		args->group = value;
		return *value ? 0 : usage_error("--group needs a name");
	case OPTION_SLICE:
		args->share_option = "--slice";
		return share_parse_seconds("--slice", value, &args->share.slice_ms);
	case OPTION_IDLE:
		args->share_option = "--idle";
		return share_parse_seconds("--idle", value, &args->share.idle_ms);
	case OPTION_PRIORITY:
		args->share_option = "--priority";
		return share_parse_priority(value, &args->share.priority);
	default:
		args->shares |= option == OPTION_SHARE;
		args->balancing |= option == 'b';
		args->any_cpus |= option == 'a';
		args->huge |= option == OPTION_HUGE;
		args->strict |= option == OPTION_STRICT;
		args->best_effort |= option == OPTION_BEST_EFFORT;
		args->verbose |= option == OPTION_VERBOSE;
		return 0;
	}
}

static int set_variable(const char *name, const char *value)
{
	return setenv(name, value, 1) ? job_error("out of memory") : 0;
}

/* It is tried strictly first even where that may fail, since only a failure tells the cause. */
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

static int place_near(const struct run_args *args)
{
	struct berth_placement placement = { .sz = sizeof(placement),
					     .policy = BERTH_POLICY_PREFERRED,
					     .nodes = &args->near,
					     .node_count = 1 };
	int numa_node;

	if (berth_node_near(args->near, &numa_node))
		return library_error();
	if (place(&placement, args->cpu_nodes || args->cpus ? 0 : BERTH_THREAD_CPUS,
		  args->strict) ||
	    set_variable("BERTH_NEAR", node_label(args->near).s) ||
	    set_variable("BERTH_NEAR_CPU", node_label(numa_node).s))
		return EXIT_FAILURE;
	if (args->verbose)
		report("near %s: %s", node_label(args->near).s, node_label(numa_node).s);
	return 0;
}

/* Reads the @list of option @name. The caller frees @nodes, also after a failure. */
static int read_nodes(const struct run_args *args, const char *name, const char *list, int **nodes,
		      size_t *count)
{
	int ret = berth_nodes_parse(list, NULL, count);

	if (ret == -ERANGE) {
		*nodes = must_have(calloc(*count, sizeof(**nodes)));
		ret = berth_nodes_parse(list, *nodes, count);
	}
	if (ret == -EINVAL)
		return usage_error("--%s: %s", name, berth_last_error());
	if (ret)
		return library_error();
	for (size_t i = 0; *nodes && args->verbose && i < *count; i++)
		report("%s: %s", name, node_label((*nodes)[i]).s);
	return 0;
}

static int place_cpus(const struct run_args *args)
{
	int *nodes = NULL, status = 0;
	size_t count = 0;

	if (args->cpus)
		return affinity_set_list(args->cpus);
	/* In a list of nodes, "all" would leave out those that have CPUs and no memory. */
	if (strcmp(args->cpu_nodes, "all"))
		status = read_nodes(args, "cpunodebind", args->cpu_nodes, &nodes, &count);
	if (!status)
		status = affinity_set_nodes(nodes, count);
	free(nodes);
	return status;
}

/* Gives the nodes that the library has resolved and set a @mode for which it has no name. */
static int change_mode(const struct run_args *args, int mode, const char *name)
{
	unsigned long nodes[NUMA_NODES_MAX / (8 * sizeof(long))] = { 0 };

	if (!get_mempolicy(NULL, nodes, NUMA_NODES_MAX + 1, NULL, 0) &&
	    !set_mempolicy(mode, nodes, NUMA_NODES_MAX + 1))
		return 0;
	report("%s--%s: %s; this kernel may be too old for it",
	       args->best_effort ? "warning: " : "", name, strerror(errno));
	return args->best_effort ? 0 : EXIT_FAILURE;
}

static int place_memory(const struct run_args *args)
{
	struct berth_placement placement = { .sz = sizeof(placement), .policy = args->policy };
	int *nodes = NULL, status = 0;

	if (args->list)
		status = read_nodes(args, args->policy_name, args->list, &nodes,
				    &placement.node_count);
	placement.nodes = nodes;
	if (!status)
		status = place(&placement, 0, !args->best_effort);
	free(nodes);
	if (status)
		return status;
	if (args->weighted)
		return change_mode(args, MODE_WEIGHTED_INTERLEAVE, args->policy_name);
	return args->balancing ? change_mode(args, MPOL_BIND | FLAG_NUMA_BALANCING, "balancing") :
				 0;
}

/* Why malloc() would get no transparent huge pages, or NULL. */
static const char *huge_obstacle(void)
{
	FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "re");
	char setting[64];
	bool enabled = file && fgets(setting, sizeof(setting), file) && !strstr(setting, "[never]");

	if (file)
		fclose(file);
	if (!enabled)
		return "transparent huge pages are off; write madvise to /sys/kernel/mm/transparent_hugepage/enabled";
	if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1)
		return "the launcher has turned transparent huge pages off for this process";
	if (strverscmp(gnu_get_libc_version(), "2.35") < 0)
		return "malloc asks for huge pages only since glibc 2.35";
	return NULL;
}

/* Of two settings of one tunable glibc takes the later, so the user's own stays in force. */
static int ask_for_huge_pages(bool strict)
{
	const char *theirs = getenv("GLIBC_TUNABLES"), *obstacle = huge_obstacle();
	char *tunables;
	int status;

	if (obstacle && strict)
		return job_error("--huge: %s", obstacle);
	if (obstacle)
		report("warning: --huge: %s", obstacle);
	if (!theirs || !*theirs)
		return set_variable("GLIBC_TUNABLES", HUGE_TUNABLE "=1");
	if (asprintf(&tunables, HUGE_TUNABLE "=1:%s", theirs) < 0)
		return job_error("out of memory");
	status = set_variable("GLIBC_TUNABLES", tunables);
	free(tunables);
	return status;
}

/* The command would learn of a bad name or an unsafe folder only when it makes its first pool. */
static int enter_group(const char *name)
{
	struct berth_group_snapshot *snapshot;

	if (berth_group_snapshot_open(name, &snapshot))
		return job_error("--group: %s", berth_last_error());
	berth_group_snapshot_close(snapshot);
	return set_variable("BERTH_GROUP", name);
}

static int check_args(const struct run_args *args, bool has_command)
{
	if (args->share_option && !args->shares)
		return usage_error("%s needs --share", args->share_option);
	if (!args->shares && !args->near && !args->near_pci && !args->by_rank &&
	    !args->policy_name && !args->cpu_nodes && !args->cpus && !args->huge && !args->group)
		return usage_error(
			"run needs --near, --bind or another option that says what to set");
	if (args->strict && args->best_effort)
		return usage_error("--strict and --best-effort contradict each other");
	if (args->balancing && args->policy != BERTH_POLICY_BIND)
		return usage_error("--balancing needs --bind");
	return has_command ? 0 : usage_error("run needs a command after --");
}

static int prepare(struct run_args *args)
{
	int status;

	affinity_remember();
	if (args->by_rank && rank_find_node(args->rank_kind, args->strict, &args->near))
		return EXIT_FAILURE;
	status = args->near_pci ? pci_find_node(args->near_pci, args->strict, &args->near) : 0;
	if (status)
		return status;
	if (args->near && place_near(args))
		return EXIT_FAILURE;
	status = args->cpu_nodes || args->cpus ? place_cpus(args) : 0;
	if (status)
		return status;
	if (!args->any_cpus && affinity_check(args->strict))
		return EXIT_FAILURE;
	if (args->huge && ask_for_huge_pages(args->strict))
		return EXIT_FAILURE;
	if (args->shares && !args->group)
		args->group = share_default_group();
	if (args->group && enter_group(args->group))
		return EXIT_FAILURE;
	if (args->shares && share_prepare(&args->share))
		return EXIT_FAILURE;
	/* The policy comes after --near, so that it replaces that preference and the CPUs stay. */
	return args->policy_name ? place_memory(args) : 0;
}

static int run(int argc, char **argv)
{
	struct run_args args = { 0 };
	int status = parse_leading_options(argc, argv, options, letters, take_option, &args);

	if (status)
		return status;
	status = check_args(&args, optind < argc);
	if (status)
		return status;
	status = prepare(&args);
	if (status)
		return status;
	execvp(argv[optind], argv + optind);
	return job_error("cannot run %s: %s", argv[optind], strerror(errno));
}

const struct command run_command = { "run",
				     "run a command that shares a GPU, or on chosen NUMA nodes",
				     help, run };
