// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <string.h>

#include "tools/doctor.h"
#include "tools/json.h"
#include "tools/verify.h"

static const char help[] =
	"Usage: berth doctor [OPTION]...\n"
	"Try what Berth needs of this machine: GPU drivers and permissions, a sleep and\n"
	"a wake on each GPU, NUMA policy calls, huge pages, locked memory, io_uring and\n"
	"the spill folder. Each warning and problem comes with its remedy. It changes\n"
	"no setting.\n"
	"\n"
	"  --spill-dir DIR  the folder to try (default: $BERTH_SPILL_DIR, else /var/tmp)\n"
	"  --json           answer in JSON\n"
	"\n"
	"The exit status is 1 if there is a problem. Warnings and absent GPUs leave it 0.\n";

enum {
	OPTION_SPILL_DIR = OPTION_FIRST,
	OPTION_JSON
};

static const struct option options[] = {
	{ "spill-dir", required_argument, NULL, OPTION_SPILL_DIR },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ NULL },
};

static const char *const verdict_names[] = { "ok", "absent", "warning", "problem" };

struct doctor_args {
	const char *spill_dir;
	bool json;
};

void finding(struct doctor *doctor, const char *check, enum verdict verdict, const char *remedy,
	     const char *fmt, ...)
{
	char detail[8 * KiB], *shown;
	va_list args;

	va_start(args, fmt);
	vsnprintf(detail, sizeof(detail), fmt, args);
	va_end(args);
	doctor->counts[verdict]++;
	if (doctor->checks) {
		struct json_object *object = json_add_object(doctor->checks, NULL);

		json_add_text(object, "check", check);
		json_add_text(object, "status", verdict_names[verdict]);
		json_add_text(object, "detail", detail);
		json_add_text(object, "remedy", remedy);
		return;
	}
	shown = must_have(printable(detail));
	printf("%-8s %-13s %s\n", verdict_names[verdict], check, shown);
	if (remedy)
		printf("%22s -> %s\n", "", remedy);
	free(shown);
}

static const char *try_block(struct berth_pool *pool, int tier, struct trial *trial)
{
	struct berth_pool_info info = { .sz = sizeof(info) };
	struct berth_evict_info evict = { .sz = sizeof(evict) };
	/* A smaller spill would not try io_uring. */
	struct id_record block = { .line = 1, .size = tier == BERTH_TIER_DISK ? MiB : 16 * KiB };
	const char *cause;

	if (berth_pool_info(pool, &info) || berth_alloc(pool, block.size, 0, &block.ptr))
		return berth_last_error();
	trial->caps = info.caps;
	cause = verify_write(&block, false);
	if (!cause && tier != NO_SLEEP && info.caps & BERTH_CAP_EVICT &&
	    (berth_pool_evict(pool, tier) || berth_pool_restore(pool) ||
	     berth_pool_evict_info(pool, &evict)))
		cause = berth_last_error();
	trial->io = evict.io;
	return cause ?: verify_pattern(&block, false);
}

const char *try_pool(struct berth_pool_opts *opts, int tier, struct trial *trial)
{
	struct berth_pool *pool = NULL;
	static char kept[KiB];
	const char *cause;

	opts->sz = sizeof(*opts);
	opts->name = "doctor";
	cause = berth_pool_create(opts, &pool) ? berth_last_error() : try_block(pool, tier, trial);
	if (cause)
		snprintf(kept, sizeof(kept), "%s", cause);
	if (berth_pool_destroy(pool) && !cause)
		return berth_last_error();
	return cause ? kept : NULL;
}

static int take_option(void *data, int option, const char *value)
{
	struct doctor_args *args = data;

	if (option == OPTION_JSON)
		args->json = true;
	else
		args->spill_dir = value;
	return 0;
}

static void conclude(const struct doctor *doctor, struct json_object *root)
{
	size_t problems = doctor->counts[VERDICT_PROBLEM],
	       warnings = doctor->counts[VERDICT_WARNING];

	if (!root) {
		printf("\n%zu problem%s, %zu warning%s\n", problems, plural(problems), warnings,
		       plural(warnings));
		return;
	}
	json_add_number(root, "problems", problems);
	json_add_number(root, "warnings", warnings);
	json_print(root);
}

static int run(int argc, char **argv)
{
	struct doctor_args args = { getenv("BERTH_SPILL_DIR") };
	struct json_object *root = NULL;
	struct doctor doctor = { 0 };
	int status = parse_options(argc, argv, options, false, take_option, &args);

	if (status)
		return status;
	if (optind < argc)
		return usage_error("unexpected \"%s\"", argv[optind]);
	if (machine_open(&doctor.machine, NULL))
		return EXIT_FAILURE;
	doctor.spill_dir = args.spill_dir && *args.spill_dir ? args.spill_dir : "/var/tmp";
	if (args.json) {
		root = json_new();
		json_add_text(root, "version", berth_version());
		doctor.checks = json_add_array(root, "checks");
	}
	check_gpus(&doctor);
	check_host(&doctor);
	check_spill(&doctor);
	conclude(&doctor, root);
	machine_close(&doctor.machine);
	return doctor.counts[VERDICT_PROBLEM] ? EXIT_FAILURE : 0;
}

const struct command doctor_command = { "doctor", "try what works on this machine, with remedies",
					help, run };
