// SPDX-License-Identifier: MIT
/* berth-model: runs a command on a modelled machine. */
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <sys/statvfs.h>

#include "models/launcher/launcher.h"

/* A tree may be built without the CUDA model. */
#pragma weak cuda_family
#pragma weak hip_family

static const struct model_family *const families[] = { &kfd_family, &cuda_family, &hip_family,
						       NULL };

static const char usage[] =
	"usage: berth-model [OPTION]... MACHINE -- COMMAND...\n"
	"Runs COMMAND on a model of a GPU driver. MACHINE is a built-in name, or a folder that\n"
	"holds a captured sys/class/kfd/kfd/topology.\n"
	"\n"
	"  --driver VERSION  of KFD's ioctls, such as 1.11, or of CUDA, such as 12.2\n"
	"  --vram SIZE       the memory of each GPU\n"
	"  --fail N[+]       fail the Nth driver call; with +, all later ones too\n"
	"  --set KEY=VALUE   turn on a quirk\n"
	"  --log FILE        write a line for each call and packet\n"
	"  --report FILE     write calls, peak memory and leaks as JSON; - is standard error\n"
	"  --no-leaks        fail if a process ends while it holds memory\n"
	"  --list            show the machines and quirks\n"
	"  --help, --version\n";

struct job {
	const struct model_family *family;
	const char *machine;
	char **command;
	char *quirks[48];
	size_t quirk_count;
	const char *report_path;
	FILE *report;
	bool no_leaks;
};

#define usage_error(...) (model_say(__VA_ARGS__), exit(EXIT_USAGE))

static void list_names(const struct model_name *names, const char *title, const char *module)
{
	printf("%s of %s:\n", title, module);
	for (; names && names->name; names++)
		printf("  %-18s %s\n", names->name, names->help);
}

static void list_families(void)
{
	for (const struct model_family *const *family = families; *family; family++) {
		const char *name = strrchr((*family)->variable, '_') + 1;

		list_names((*family)->machines, family == families ? "Machines" : "\nMachines",
			   name);
		list_names((*family)->options, "\nQuirks", name);
	}
}

static void put(const char *key, const char *value)
{
	if (options_put(key, value))
		usage_error("%s is too long, or has a line break in it", key);
}

static void put_vram(const char *text)
{
	uint64_t size;

	if (model_parse_size(text, &size) || size < 2 * MiB || size > 4096 * GiB)
		usage_error("--vram takes a size from 2M to 4T, not '%s'", text);
	put("vram", text);
}

static void put_fail(const char *text)
{
	const char *end = text + strspn(text, "0123456789");

	if (!strtoull(text, NULL, 10) || end == text || (*end && strcmp(end, "+")))
		usage_error("--fail takes a number from 1, such as 7 or 7+, not '%s'", text);
	put("fail", text);
}

static FILE *create_output(const char *path)
{
	FILE *file = fopen(path, "we");

	if (!file) {
		model_say("cannot write %s: %s", path, strerror(errno));
		exit(EXIT_FAILURE);
	}
	return file;
}

/* The command may change its folder, so it gets the full path. */
static void put_log(const char *path)
{
	char full[PATH_MAX];

	if (!strncmp(path, "/dev/", strlen("/dev/"))) {
		put("log", path);
		return;
	}
	fclose(create_output(path));
	put("log", realpath(path, full) ?: path);
}

static void parse_option(struct job *job, int option, char *value)
{
	switch (option) {
	case 'd':
		put("driver", value);
		break;
	case 'm':
		put_vram(value);
		break;
	case 'f':
		put_fail(value);
		break;
	case 's':
		if (job->quirk_count == ARRAY_SIZE(job->quirks))
			usage_error("--set may be given %zu times", job->quirk_count);
		job->quirks[job->quirk_count++] = value;
		break;
	case 'g':
		put_log(value);
		break;
	case 'r':
		job->report_path = value;
		break;
	case 'n':
		job->no_leaks = true;
		break;
	case 'l':
		list_families();
		exit(0);
	case 'h':
		fputs(usage, stdout);
		exit(0);
	case 'v':
		printf("berth-model %d.%d.%d\n", BERTH_VERSION_MAJOR, BERTH_VERSION_MINOR,
		       BERTH_VERSION_PATCH);
		exit(0);
	case ':':
		usage_error("%s needs a value; see berth-model --help", value);
		break;
	default:
		usage_error("cannot use the option %s; see berth-model --help", value);
	}
}

/* Options may stand on either side of the machine. */
static void parse_arguments(struct job *job, int argc, char **argv)
{
	static const struct option options[] = { { "driver", required_argument, NULL, 'd' },
						 { "vram", required_argument, NULL, 'm' },
						 { "fail", required_argument, NULL, 'f' },
						 { "set", required_argument, NULL, 's' },
						 { "log", required_argument, NULL, 'g' },
						 { "report", required_argument, NULL, 'r' },
						 { "no-leaks", no_argument, NULL, 'n' },
						 { "list", no_argument, NULL, 'l' },
						 { "help", no_argument, NULL, 'h' },
						 { "version", no_argument, NULL, 'v' },
						 { 0 } };
	int option;

	/* The colon keeps getopt from printing a wrong option itself, with its control characters. */
	while ((option = getopt_long(argc, argv, "-:h", options, NULL)) != -1) {
		char *value = option == '?' || option == ':' ? argv[optind - 1] : optarg ?: "";

		if (option != 1)
			parse_option(job, option, value);
		else if (job->machine)
			usage_error("put -- between the machine and the command: %s -- %s",
				    job->machine, value);
		else
			job->machine = value;
	}
	if (!job->machine || optind == argc) {
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
	job->command = argv + optind;
}

static void choose_family(struct job *job)
{
	const struct model_family *const *family = families;

	while (*family && !(*family)->has_machine(job->machine))
		family++;
	if (!*family)
		usage_error("'%s' is neither a built-in machine nor a captured root; see "
			    "berth-model --list",
			    job->machine);
	job->family = *family;
	options_init(job->family);
	put("machine", job->machine);
	for (size_t i = 0; i < job->quirk_count; i++) {
		char *value = job->quirks[i], *key = strsep(&value, "=");

		if (model_set(key, value ?: "1"))
			usage_error("cannot set '%s' on %s; see berth-model --list", key,
				    job->machine);
	}
}

static int run(const struct job *job, const char *folder)
{
	int status, err = state_create(folder);

	if (err) {
		model_say("cannot create the model's memory: %s", strerror(-err));
		return EXIT_FAILURE;
	}
	if (job->family->prepare(job->machine))
		return EXIT_USAGE;
	if (export_model(job->family))
		return EXIT_FAILURE;
	status = run_command(job->command);
	state_finish();
	if (state->kernels)
		model_say("kernels dispatched, none of which the model ran: %lu", state->kernels);
	if (job->report && write_report(job->report, status)) {
		model_say("cannot write %s: %s", job->report_path, strerror(errno));
		status = status ?: EXIT_FAILURE;
	}
	if (job->no_leaks && report_leaks())
		status = status ?: EXIT_FAILURE;
	return status;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	(void)info, (void)type, (void)walk;
	remove(path);
	return 0;
}

/* A large machine is thousands of small files, which take seconds to make on a disk. */
static const char *scratch_place(void)
{
	const char *tmp = getenv("TMPDIR");
	struct statvfs memory;

	if (!access("/dev/shm", W_OK) && !statvfs("/dev/shm", &memory) &&
	    memory.f_bavail * memory.f_frsize >= 40 * MiB)
		return "/dev/shm";
	return tmp && *tmp ? tmp : "/tmp";
}

int main(int argc, char **argv)
{
	const char *tmp = scratch_place();
	char pattern[PATH_MAX], folder[PATH_MAX];
	static struct job job;
	int status;

	parse_arguments(&job, argc, argv);
	choose_family(&job);
	if (job.report_path)
		job.report = strcmp(job.report_path, "-") ? create_output(job.report_path) : stderr;
	snprintf(pattern, sizeof(pattern), "%s/berth-model.XXXXXX", tmp);
	if (!mkdtemp(pattern) || !realpath(pattern, folder)) {
		model_say("cannot make a folder in %s: %s; set TMPDIR", tmp, strerror(errno));
		return EXIT_FAILURE;
	}
	status = run(&job, folder);
	nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
	return status;
}
