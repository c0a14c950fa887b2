// SPDX-License-Identifier: MIT
/* berth replay: its options and its answers. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/json.h"
#include "tools/replay.h"

static const char help[] =
	"Usage: berth replay TRACE [OPTION]...\n"
	"Run an allocation trace through a pool. TRACE is CSV with the columns\n"
	"op,id,size,stream, or a log of RMM; \"-\" is standard input.\n"
	"BERTH_TRACE=FILE records one.\n"
	"\n"
	"  --node NODE           as \"berth topo\" names it (default: host memory)\n"
	"  --memory KIND         on a GPU: device (default), host or shared\n"
	"  --limit SIZE          most backing that the pool may hold\n"
	"  --chunk-size SIZE     largest driver buffer, a multiple of 2M\n"
	"  --verify              write patterns; check them at free and after restores\n"
	"  --evict-every EVENTS  evict the pool and restore it this often\n"
	"  --tier TIER           where to: auto (default), host, disk or discard\n"
	"  --ram-limit SIZE      most RAM for the backup; auto spills the rest\n"
	"  --spill-dir DIR       for disk (default: $BERTH_SPILL_DIR, else /var/tmp)\n"
	"  --plot FILE.svg       draw live and held bytes, with evictions\n"
	"  --json                answer in JSON\n"
	"\n"
	"Sizes are bytes, or 512K, 64MiB, 1.5G, in powers of 1024.\n"
	"Example: berth replay train.csv --node amd0 --verify --evict-every 500\n";

enum {
	OPTION_NODE = OPTION_FIRST,
	OPTION_MEMORY,
	OPTION_LIMIT,
	OPTION_CHUNK_SIZE,
	OPTION_VERIFY,
	OPTION_EVICT_EVERY,
	OPTION_TIER,
	OPTION_RAM_LIMIT,
	OPTION_SPILL_DIR,
	OPTION_PLOT,
	OPTION_JSON,
};

static const struct option options[] = {
	{ "node", required_argument, NULL, OPTION_NODE },
	{ "memory", required_argument, NULL, OPTION_MEMORY },
	{ "limit", required_argument, NULL, OPTION_LIMIT },
	{ "chunk-size", required_argument, NULL, OPTION_CHUNK_SIZE },
	{ "verify", no_argument, NULL, OPTION_VERIFY },
	{ "evict-every", required_argument, NULL, OPTION_EVICT_EVERY },
	{ "tier", required_argument, NULL, OPTION_TIER },
	{ "ram-limit", required_argument, NULL, OPTION_RAM_LIMIT },
	{ "spill-dir", required_argument, NULL, OPTION_SPILL_DIR },
	{ "plot", required_argument, NULL, OPTION_PLOT },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ NULL },
};

struct replay_args {
	struct replay replay;
	struct plot plot;
	const char *plot_path;
	const char *eviction_option; /* one that needs --evict-every */
	bool json;
};

static int take_option(void *data, int option, const char *value)
{
	struct replay_args *args = data;
	struct replay *replay = &args->replay;
	int choice = 0, ret = 0;

	if (option == OPTION_TIER || option == OPTION_RAM_LIMIT || option == OPTION_SPILL_DIR)
		args->eviction_option = options[option - OPTION_FIRST].name;
	switch (option) {
	case OPTION_NODE:
		return option_node(value, &replay->opts.node);
	case OPTION_MEMORY:
		ret = option_choice(value, memory_names, &choice);
		replay->opts.memory = choice;
		break;
	case OPTION_LIMIT:
		return option_size(value, &replay->opts.limit);
	case OPTION_CHUNK_SIZE:
		ret = option_size(value, &replay->opts.chunk_size);
		if (!ret && replay->opts.chunk_size % (2 * MiB))
			return usage_error("--chunk-size %s is not a multiple of 2M", value);
		break;
	case OPTION_VERIFY:
		replay->verify = true;
		break;
	case OPTION_EVICT_EVERY:
		return option_count(value, &replay->evict_every);
	case OPTION_TIER:
		ret = option_choice(value, tier_names, &choice);
		replay->tier = choice;
		break;
	case OPTION_RAM_LIMIT:
		return option_size(value, &replay->ram_limit);
	case OPTION_SPILL_DIR:
		replay->opts.spill_dir = value;
		break;
	case OPTION_PLOT:
		replay->plot = &args->plot;
		return option_svg_path(value, &args->plot_path);
	case OPTION_JSON:
		args->json = true;
		break;
	}
	return ret;
}

static void print_json(const struct replay *replay)
{
	struct json_object *root = json_new();

	json_add_text(root, "trace", replay->name);
	json_add_node(root, "node", replay->info.node);
	json_add_text(root, "memory", memory_names[replay->info.memory]);
	json_add_number(root, "limit", replay->opts.limit ?: BERTH_UNKNOWN);
	json_add_number(root, "events", replay->trace.events);
	json_add_number(root, "streams", replay->stream_count);
	json_add_number(root, "peak_live", replay->trace.peak_live);
	json_add_number(root, "peak_blocks", replay->trace.peak_blocks);
	json_add_number(root, "peak_held", replay->stats.peak_held);
	json_add_number(root, "chunks_created", replay->stats.chunks_created);
	json_add_number(root, "driver_calls", replay->stats.driver_calls);
	json_add_number(root, "unfreed_blocks", replay->left_blocks);
	json_add_number(root, "unfreed_bytes", replay->trace.live_bytes);
	json_add_number(root, "evictions", replay->evictions);
	json_add_number(root, "evicted_to_ram", replay->evicted_to_ram);
	json_add_number(root, "evicted_to_disk", replay->evicted_to_disk);
	json_add_number(root, "discarded", replay->discarded);
	json_add_bool(root, "verified", replay->verify);
	json_add_seconds(root, "seconds", replay->seconds);
	json_print(root);
}

static void print_evictions(const struct replay *replay)
{
	printf("  evictions  %s", human_count(replay->evictions).s);
	if (replay->evicted_to_ram)
		printf(", %s to RAM", human_size(replay->evicted_to_ram).s);
	if (replay->evicted_to_disk)
		printf(", %s to disk", human_size(replay->evicted_to_disk).s);
	if (replay->discarded)
		printf(", %s discarded", human_size(replay->discarded).s);
	puts(replay->evictions ? "; restored at the same addresses" : "");
}

/* "amd0", or "amd0 (host memory)". */
static struct label pool_label(const struct replay *replay)
{
	if (replay->info.memory == BERTH_MEMORY_DEVICE)
		return node_label(replay->info.node);
	return format_label("%s (%s memory)", node_label(replay->info.node).s,
			    memory_names[replay->info.memory]);
}

static void print_summary(const struct replay *replay)
{
	const struct trace *trace = &replay->trace;
	char *name = must_have(printable(replay->name));

	printf("%s: %s event%s on %s in %.2f s\n", name, human_count(trace->events).s,
	       plural(trace->events), pool_label(replay).s, replay->seconds);
	free(name);
	printf("  peak live  %s\n", human_size(trace->peak_live).s);
	printf("  peak held  %s", human_size(replay->stats.peak_held).s);
	if (trace->peak_live)
		printf(", %.3f times live",
		       (double)replay->stats.peak_held / (double)trace->peak_live);
	if (replay->opts.limit)
		printf(", limit %s", human_size(replay->opts.limit).s);
	printf("\n  chunks     %s created\n", human_count(replay->stats.chunks_created).s);
	if (replay->stream_count > 1)
		printf("  streams    %s\n", human_count(replay->stream_count).s);
	if (replay->evict_every)
		print_evictions(replay);
	if (replay->left_blocks)
		printf("  unfreed    %s in %s block%s\n", human_size(trace->live_bytes).s,
		       human_count(replay->left_blocks).s, plural(replay->left_blocks));
	if (replay->verify)
		printf("  verified   %s block check%s, all intact\n", human_count(replay->checks).s,
		       plural(replay->checks));
}

static int write_plot(const struct replay_args *args)
{
	const struct replay *replay = &args->replay;
	FILE *out = output_open(args->plot_path);
	char title[2 * KiB];

	if (!out)
		return EXIT_FAILURE;
	snprintf(title, sizeof(title), "%s on %s", basename(replay->name), pool_label(replay).s);
	plot_draw(&args->plot, out, title, replay->opts.limit);
	return output_close(out, args->plot_path);
}

/* Before a long replay, and without emptying a file that a failed one would leave alone. */
static int check_plot_path(const struct replay_args *args, FILE *trace)
{
	const char *path = args->plot_path;
	struct stat input, output;
	int fd;

	if (!strcmp(path, "-"))
		return args->json ? usage_error("--plot - and --json both need standard output") :
				    0;
	if (!stat(path, &output)) {
		if (!fstat(fileno(trace), &input) && input.st_dev == output.st_dev &&
		    input.st_ino == output.st_ino)
			return usage_error("--plot %s would overwrite the trace", path);
		errno = EISDIR;
		if (!S_ISDIR(output.st_mode) && !access(path, W_OK))
			return 0;
	} else {
		fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd >= 0) {
			close(fd);
			unlink(path);
		}
		if (fd >= 0 || errno == EEXIST)
			return 0;
	}
	return job_error("cannot write %s: %s", path, strerror(errno));
}

static int replay_file(struct replay_args *args, FILE *file)
{
	int status = args->plot_path ? check_plot_path(args, file) : 0;

	if (!status)
		status = replay_run(&args->replay, file);
	if (status)
		return status;
	if (args->json)
		print_json(&args->replay);
	else if (!args->plot_path || strcmp(args->plot_path, "-"))
		print_summary(&args->replay);
	return args->plot_path ? write_plot(args) : 0;
}

static int run(int argc, char **argv)
{
	static struct replay_args args;
	FILE *file;
	int status;

	args.replay.opts = (struct berth_pool_opts){ sizeof(args.replay.opts), "replay" };
	status = parse_options(argc, argv, options, false, take_option, &args);
	if (status)
		return status;
	if (optind == argc)
		return usage_error("replay needs a trace file, or \"-\" for standard input");
	if (optind + 1 < argc)
		return usage_error("replay takes one trace; \"%s\" is a second", argv[optind + 1]);
	if (args.eviction_option && !args.replay.evict_every)
		report("warning: --%s does nothing without --evict-every", args.eviction_option);
	if (!strcmp(argv[optind], "-")) {
		args.replay.name = "<stdin>";
		return replay_file(&args, stdin);
	}
	args.replay.name = argv[optind];
	file = fopen(argv[optind], "re");
	if (!file)
		return job_error("cannot read %s: %s", argv[optind], strerror(errno));
	status = replay_file(&args, file);
	fclose(file);
	return status;
}

const struct command replay_command = { "replay", "run an allocation trace through a pool", help,
					run };
