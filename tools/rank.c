// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <string.h>

#include "tools/machine.h"
#include "tools/number.h"
#include "tools/rank.h"

/*
 * The innermost launcher comes first, since the variables of those around it are
 * left over: torchrun runs under mpirun, either under Flux, and Flux under Slurm.
 */
static const char *const rank_variables[] = {
	"LOCAL_RANK",	      "OMPI_COMM_WORLD_LOCAL_RANK",
	"MPI_LOCALRANKID",    "MV2_COMM_WORLD_LOCAL_RANK",
	"FLUX_TASK_LOCAL_ID", "PALS_LOCAL_RANKID",
	"SLURM_LOCALID",
};

/* The nodes that the ranks take in turn, in the order in which the program numbers them. */
struct rank_nodes {
	const struct berth_node_info **nodes;
	size_t count;
};

int rank_parse_kind(const char *text, int *kind)
{
	struct label choices = { "rank" };

	*kind = 0;
	if (!strcasecmp(text, "rank"))
		return 0;
	for (int candidate = BERTH_KIND_CPU; kind_exists(candidate); candidate++) {
		struct label choice = format_label("rank:%s", kind_label(candidate).s);

		if (!strcasecmp(text, choice.s)) {
			*kind = candidate;
			return 0;
		}
		choices = format_label("%s, %s", choices.s, choice.s);
	}
	return usage_error("--near \"%s\" is not one of %s", excerpt(text).s, choices.s);
}

static int local_rank(uint64_t *rank)
{
	for (size_t i = 0; i < ARRAY_SIZE(rank_variables); i++) {
		const char *value = getenv(rank_variables[i]), *cause;

		if (!value || !*value)
			continue;
		cause = parse_whole(value, &(struct notation){ 0 }, rank);
		if (cause)
			return job_error("%s=\"%s\" %s", rank_variables[i], excerpt(value).s,
					 cause);
		return 0;
	}
	return job_error(
		"--near rank: no local rank is set; start it with torchrun, mpirun, mpiexec, flux run or srun, or set LOCAL_RANK");
}

/* HIP takes an index in plain decimal, or the first GPU whose UUID starts with the word. */
static const struct berth_node_info *hip_lookup(const struct rank_nodes *gpus, const char *word)
{
	for (size_t i = 0; i < gpus->count; i++) {
		struct label uuid = format_label("GPU-%016" PRIx64, gpus->nodes[i]->unique_id);

		if (!strcmp(word, format_label("%zu", i).s) ||
		    (strstr(word, "GPU-") && strstr(uuid.s, word)))
			return gpus->nodes[i];
	}
	return NULL;
}

/*
 * The amdN nodes are those that ROCR_VISIBLE_DEVICES leaves. HIP picks from them
 * again by HIP_VISIBLE_DEVICES or, if that is empty, by CUDA_VISIBLE_DEVICES. It
 * skips a repeated entry and stops at a bad one.
 */
static void apply_hip_list(struct rank_nodes *gpus)
{
	const char *list = getenv("HIP_VISIBLE_DEVICES");
	const struct berth_node_info *gpu;
	struct rank_nodes shown = { 0 };
	char *copy, *rest, *word;

	if (!list || !*list)
		list = getenv("CUDA_VISIBLE_DEVICES");
	if (!list || !*list)
		return;
	shown.nodes = must_have(calloc(gpus->count + 1, sizeof(void *)));
	rest = copy = must_have(strdup(list));
	while ((word = strsep(&rest, ",")) && (gpu = hip_lookup(gpus, word))) {
		size_t at = 0;

		while (at < shown.count && shown.nodes[at] != gpu)
			at++;
		if (at == shown.count)
			shown.nodes[shown.count++] = gpu;
	}
	free(copy);
	free(gpus->nodes);
	*gpus = shown;
}

static bool takes_ranks(const struct berth_node_info *node)
{
	return !is_cpu(node) || (node->flags & BERTH_NODE_ALLOWED && (!node->cpus || *node->cpus));
}

/* The caller frees the list's @nodes. */
static struct rank_nodes list_nodes(const struct machine_view *machine, int kind)
{
	struct rank_nodes list = { must_have(calloc(machine->count + 1, sizeof(void *))) };

	for (size_t i = 0; i < machine->count; i++) {
		const struct berth_node_info *node = &machine->nodes[i];

		if (BERTH_NODE_KIND(node->node) == kind && takes_ranks(node))
			list.nodes[list.count++] = node;
	}
	if (kind == BERTH_KIND_AMD)
		apply_hip_list(&list);
	return list;
}

/* Ranks wrap around, which also serves a launcher that shows each rank only its own GPU. */
static int node_of_rank(const struct machine_view *machine, int kind, uint64_t rank)
{
	struct rank_nodes list = list_nodes(machine, kind);
	int node = list.count ? list.nodes[rank % list.count]->node : BERTH_NODE_NONE;

	free(list.nodes);
	return node;
}

static int find_any_gpu(const struct machine_view *machine, uint64_t rank, bool strict, int *node)
{
	for (int kind = BERTH_KIND_CPU; kind_exists(kind); kind++) {
		int gpu = kind == BERTH_KIND_CPU ? 0 : node_of_rank(machine, kind, rank);

		/* HIP's nodes are the AMD GPUs once more. */
		if (!gpu || (kind == BERTH_KIND_HIP && BERTH_NODE_KIND(*node) == BERTH_KIND_AMD))
			continue;
		if (*node)
			return job_error(
				"--near rank: this machine has several kinds of GPU; write rank:%s or rank:%s",
				kind_label(BERTH_NODE_KIND(*node)).s, kind_label(kind).s);
		*node = gpu;
	}
	if (*node)
		return 0;
	if (strict)
		return job_error(
			"--near rank: no GPU is visible; check the *_VISIBLE_DEVICES variables, and \"berth doctor\"");
	report("warning: no GPU is visible, so the ranks take NUMA nodes in turn, as with --near rank:cpu");
	*node = node_of_rank(machine, BERTH_KIND_CPU, rank);
	return 0;
}

int rank_find_node(int kind, bool strict, int *node)
{
	struct machine_view machine;
	uint64_t rank = 0;
	int status = 0;

	if (local_rank(&rank) || machine_open(&machine, NULL))
		return EXIT_FAILURE;
	*node = kind ? node_of_rank(&machine, kind, rank) : BERTH_NODE_NONE;
	if (!kind)
		status = find_any_gpu(&machine, rank, strict, node);
	/* The command loads no HIP runtime for this, and so may know those GPUs only as amdN. */
	if (kind == BERTH_KIND_HIP && !*node)
		*node = node_of_rank(&machine, BERTH_KIND_AMD, rank);
	machine_close(&machine);
	if (!status && !*node)
		return job_error("--near rank: no node of that kind is usable; see \"berth topo\"");
	return status;
}
