// SPDX-License-Identifier: MIT
/* berth where */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "tools/json.h"
#include "tools/machine.h"
#include "tools/numa-maps.h"
#include "tools/number.h"
#include "tools/table.h"

#define KFD_PROCESSES "/sys/class/kfd/kfd/proc"

static const char help[] =
	"Usage: berth where PID [OPTION]...\n"
	"Show where a process's memory is now: its resident pages by NUMA node, by page\n"
	"size and by policy, and its memory on each AMD GPU. THP is the part that is in\n"
	"transparent huge pages. A note names the GPUs that cannot be shown.\n"
	"\n"
	"  --root DIR  read a capture: a folder that holds a copy of proc/PID\n"
	"  --json      answer in JSON\n";

enum {
	OPTION_ROOT = OPTION_FIRST,
	OPTION_JSON
};

static const struct option options[] = {
	{ "root", required_argument, NULL, OPTION_ROOT },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ NULL },
};

struct node_share {
	int node;
	uint64_t bytes;
	const uint64_t *by_kind; /* NULL for a GPU */
};

struct where {
	const char *root;
	bool json;
	int pid;
	char path[PATH_MAX]; /* the last that was opened */
	char name[64];
	struct numa_maps maps;
	struct node_share *shares;
	size_t count;
	uint64_t total;
	bool knows_huge; /* The process's smaps could be read. */
	char *notes[2];
	size_t note_count;
};

static int take_option(void *data, int option, const char *value)
{
	struct where *where = data;

	if (option == OPTION_JSON)
		where->json = true;
	else
		where->root = value;
	return 0;
}

static FILE *open_entry(struct where *where, const char *folder, const char *entry)
{
	if (snprintf(where->path, sizeof(where->path), "%s%s/%d/%s", where->root ? where->root : "",
		     folder, where->pid, entry) < PATH_MAX)
		return fopen(where->path, "re");
	errno = ENAMETOOLONG;
	return NULL;
}

static bool has_entry(struct where *where, const char *folder, const char *entry)
{
	FILE *file = open_entry(where, folder, entry);

	if (file)
		fclose(file);
	return file;
}

/* A short file, less its last newline. */
static bool read_entry(struct where *where, const char *folder, const char *entry, char *text,
		       size_t size)
{
	FILE *file = open_entry(where, folder, entry);
	size_t length;

	if (!file)
		return false;
	length = fread(text, 1, size - 1, file);
	fclose(file);
	text[length - (length && text[length - 1] == '\n')] = '\0';
	return true;
}

static uint64_t status_bytes(const char *status, const char *key)
{
	const char *at = strstr(status, key);

	return at ? strtoull(at + strlen(key), NULL, 10) * KiB : 0;
}

/* A kernel without NUMA has no numa_maps, and one node. */
static int read_status(struct where *where)
{
	uint64_t *bytes = where->maps.bytes[0];
	char status[64 * KiB];

	if (!read_entry(where, "/proc", "status", status, sizeof(status)))
		return job_error("there is no process %d%s%s", where->pid,
				 where->root ? " under " : "", where->root ? where->root : "");
	bytes[MAPPING_ANONYMOUS] = status_bytes(status, "\nRssAnon:");
	bytes[MAPPING_FILE] =
		status_bytes(status, "\nRssFile:") + status_bytes(status, "\nRssShmem:");
	bytes[MAPPING_HUGETLB] = status_bytes(status, "\nHugetlbPages:");
	for (size_t i = 0; i < where->maps.huge_count; i++)
		where->maps.transparent[0] += where->maps.huge[i].bytes;
	return 0;
}

static void read_huge(struct where *where)
{
	FILE *file = open_entry(where, "/proc", "smaps");

	if (!file)
		return;
	where->knows_huge = !numa_maps_read_huge(&where->maps, file);
	fclose(file);
}

static int read_host(struct where *where)
{
	FILE *file = open_entry(where, "/proc", "numa_maps");
	int ret = file ? numa_maps_read(&where->maps, file) : -errno;

	if (file)
		fclose(file);
	if (ret == -ENOENT)
		return read_status(where);
	if (ret == -EBADMSG)
		return job_error("%s:%" PRIu64 ": this is not a line of numa_maps", where->path,
				 where->maps.line);
	if (ret)
		return job_error("cannot read %s: %s%s", where->path, strerror(-ret),
				 ret == -EACCES ? "; run as the process's user, or as root" : "");
	return 0;
}

static void add_share(struct where *where, int node, uint64_t bytes, const uint64_t *by_kind)
{
	if (!bytes)
		return;
	where->shares =
		must_have(reallocarray(where->shares, where->count + 1, sizeof(*where->shares)));
	where->shares[where->count++] = (struct node_share){ node, bytes, by_kind };
	where->total += bytes;
}

/* KFD keeps a file vram_GPUID for each process that has opened it. No other driver is asked. */
static bool read_gpu(struct where *where, const struct berth_node_info *node, uint64_t *bytes)
{
	char text[32];

	return BERTH_NODE_KIND(node->node) == BERTH_KIND_AMD &&
	       read_entry(where, KFD_PROCESSES, format_label("vram_%" PRIu64, node->driver_id).s,
			  text, sizeof(text)) &&
	       !parse_whole(text, &(struct notation){ 0 }, bytes);
}

static void note_unshown(struct where *where, const struct machine_view *machine, const bool *nodes,
			 const char *why)
{
	char *list = machine_node_list(machine, nodes);

	if (*list &&
	    asprintf(&where->notes[where->note_count++], "%s: not shown, as %s", list, why) < 0)
		exit(job_error("out of memory"));
	free(list);
}

static int add_gpus(struct where *where)
{
	struct machine_view machine;
	bool *unrecorded, *untold;

	/* A capture need not hold more than the process. */
	if (where->root && !has_entry(where, KFD_PROCESSES, "."))
		return 0;
	if (machine_open(&machine, where->root))
		return EXIT_FAILURE;
	unrecorded = machine_new_marks(&machine);
	untold = machine_new_marks(&machine);
	for (size_t i = 0; i < machine.count; i++) {
		const struct berth_node_info *node = &machine.nodes[i];
		uint64_t bytes;

		if (read_gpu(where, node, &bytes))
			add_share(where, node->node, bytes, NULL);
		else if (BERTH_NODE_KIND(node->node) == BERTH_KIND_AMD)
			unrecorded[i] = true;
		else
			untold[i] = !is_cpu(node);
	}
	note_unshown(
		where, &machine, unrecorded,
		KFD_PROCESSES
		" has no record of the process there; it has not opened those GPUs, or they are berth-model's, which keeps no such records");
	note_unshown(
		where, &machine, untold,
		"that driver tells no other process's memory through sysfs; use its vendor's tool, such as nvidia-smi");
	free(unrecorded);
	free(untold);
	machine_close(&machine);
	return 0;
}

/* The part of a NUMA node's share that is in transparent huge pages. */
static uint64_t transparent_bytes(const struct where *where, const struct node_share *share)
{
	return where->knows_huge ? where->maps.transparent[BERTH_NODE_INDEX(share->node)] :
				   BERTH_UNKNOWN;
}

static void print_json(const struct where *where)
{
	static const char *const keys[] = { "anonymous_bytes", "file_bytes", "hugetlb_bytes" };
	struct json_object *root = json_new(), *array, *object;

	json_add_number(root, "pid", where->pid);
	json_add_text(root, "command", *where->name ? where->name : NULL);
	json_add_number(root, "total_bytes", where->total);
	array = json_add_array(root, "nodes");
	for (size_t i = 0; i < where->count; i++) {
		const struct node_share *share = &where->shares[i];

		object = json_add_object(array, NULL);
		json_add_node(object, "name", share->node);
		json_add_number(object, "bytes", share->bytes);
		for (int kind = 0; share->by_kind && kind < MAPPING_KINDS; kind++)
			json_add_number(object, keys[kind], share->by_kind[kind]);
		if (share->by_kind)
			json_add_number(object, "transparent_huge_bytes",
					transparent_bytes(where, share));
	}
	array = json_add_array(root, "policies");
	for (size_t i = 0; i < where->maps.policy_count; i++) {
		object = json_add_object(array, NULL);
		json_add_text(object, "policy", where->maps.policies[i].name);
		json_add_number(object, "bytes", where->maps.policies[i].bytes);
	}
	array = json_add_array(root, "notes");
	for (size_t i = 0; i < where->note_count; i++)
		json_add_text(array, NULL, where->notes[i]);
	json_print(root);
}

static void print_tables(const struct where *where)
{
	static const char *const node_headings[] = { "NODE",  ">RESIDENT", ">SHARE", ">ANONYMOUS",
						     ">FILE", ">HUGETLB",  ">THP",   NULL };
	static const char *const policy_headings[] = { "POLICY", ">RESIDENT", NULL };
	struct text_table nodes = { node_headings }, policies = { policy_headings };
	char *name = must_have(printable(where->name));

	printf("%d (%s): %s resident\n", where->pid, name, human_size(where->total).s);
	free(name);
	for (size_t i = 0; i < where->count; i++) {
		const struct node_share *share = &where->shares[i];

		table_add(&nodes, node_label(share->node).s);
		table_add(&nodes, human_size(share->bytes).s);
		table_add(&nodes,
			  format_label("%.1f%%", 100 * (double)share->bytes / (double)where->total)
				  .s);
		for (int kind = 0; kind < MAPPING_KINDS; kind++) {
			uint64_t bytes = share->by_kind ? share->by_kind[kind] : 0;

			table_add(&nodes, bytes ? human_size(bytes).s : "");
		}
		table_add(&nodes,
			  share->by_kind ? size_label(transparent_bytes(where, share)).s : "");
	}
	for (size_t i = 0; i < where->maps.policy_count; i++) {
		table_add(&policies, where->maps.policies[i].name);
		table_add(&policies, human_size(where->maps.policies[i].bytes).s);
	}
	table_print_below(&nodes);
	table_print_below(&policies);
	fflush(stdout);
	for (size_t i = 0; i < where->note_count; i++)
		report("%s", where->notes[i]);
}

static int show(struct where *where)
{
	read_huge(where);
	if (read_host(where))
		return EXIT_FAILURE;
	read_entry(where, "/proc", "comm", where->name, sizeof(where->name));
	for (int id = 0; id < NUMA_NODES_MAX; id++) {
		const uint64_t *bytes = where->maps.bytes[id];

		add_share(where, BERTH_CPU(id),
			  bytes[MAPPING_ANONYMOUS] + bytes[MAPPING_FILE] + bytes[MAPPING_HUGETLB],
			  bytes);
	}
	if (add_gpus(where))
		return EXIT_FAILURE;
	(where->json ? print_json : print_tables)(where);
	return 0;
}

static int run(int argc, char **argv)
{
	static struct where where;
	int status = parse_options(argc, argv, options, false, take_option, &where);

	if (status)
		return status;
	if (argc - optind != 1)
		return usage_error("where takes one process id");
	if (operand_pid(argv[optind], &where.pid))
		return EXIT_USAGE;
	status = show(&where);
	while (where.note_count)
		free(where.notes[--where.note_count]);
	free(where.maps.huge);
	free(where.shares);
	return status;
}

const struct command where_command = { "where", "show a process's memory by node", help, run };
