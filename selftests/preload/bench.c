// SPDX-License-Identifier: MIT
/*
 * The benchmark of "berth run --share", on the model. It starts itself again for each part.
 * A call's cost is the fastest of 21 batches. A start and a switch are medians. The share of a busy
 * program is its work in one whole round of turns, after two rounds that make the backups.
 */
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>

#include "selftests/bench/timing.h"
#include "selftests/cuda/kernels.h"
#include "selftests/preload/newer.h"
#include "selftests/preload/program.h"

#define CALLS 20000
#define STARTS 301
#define WARM_UP_SWITCHES 4
#define SWITCHES 5
/* A kernel is long beside the time that the host takes to wake a thread, which varies with its load. */
#define KERNEL_NS 2000000
#define FILL_STEP (32 * MiB)
#define END_CUE 1000

static const char usage[] =
	"usage: bench [MIB [SLOWDOWN]]\n"
	"  MIB       the memory of the simulated GPU; default 2048\n"
	"  SLOWDOWN  how much slower than an H100 it runs; default 500.\n"
	"            The host's own copying and hashing must hide in that time\n";

static char self[PATH_MAX], build[PATH_MAX];
static size_t gpu_size;
static double slowdown;
static bool measures_switches;
/* Each program's last time, in the memory that all share. */
#define TIME_OF(index) (*(double *)stage->notes[index])

static int compare_doubles(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return values[count / 2];
}

static void row(const char *work, double ours, double baseline, const char *unit, double figure,
		const char *target)
{
	printf("%-46s %9.2f %9.2f %-5s %8.2f  %s\n", work, ours, baseline, unit, figure, target);
	fflush(stdout);
}

static double time_calls(CUresult (*function)(void))
{
	double best;

	fastest(best)
		for (int i = 0; i < CALLS; i++)
			function();
	return best / CALLS;
}

static void *keep_calling(void *unused)
{
	while (!has_cue(END_CUE))
		time_calls(cuDoNothing);
	return NULL;
}

static void measure_calls(int index)
{
	/* The layer leaves RTLD_NEXT alone. */
	void *real = dlsym(RTLD_NEXT, "cuDoNothing");
	double gated, plain;
	pthread_t other;

	use_gpu(0);
	require(real, "finding the driver's own function");
	for (int threads = 1; threads <= 2; threads++) {
		if (threads == 2)
			MUST(pthread_create(&other, NULL, keep_calling, NULL));
		gated = time_calls(cuDoNothing);
		plain = time_calls(real);
		row(threads == 1 ? "A driver call, on one thread" : "A driver call, on each of two",
		    gated, plain, "ns", gated - plain, "at most 50 more");
	}
}

static double time_start(char *preload)
{
	char *argv[] = { "true", NULL }, *environment[] = { preload, NULL };
	double began = now();
	pid_t pid;

	MUST(posix_spawn(&pid, "/bin/true", NULL, NULL, argv, environment));
	MUST(program_wait(pid));
	return (now() - began) / 1e6;
}

static void measure_starts(void)
{
	double with[STARTS], without[STARTS], ours, plain;
	char preload[2 * PATH_MAX];

	snprintf(preload, sizeof(preload), "LD_PRELOAD=%s/modules/share/libberth-share.so", build);
	for (int i = 0; i < STARTS; i++) {
		with[i] = time_start(preload);
		without[i] = time_start(NULL);
	}
	ours = median(with, STARTS);
	plain = median(without, STARTS);
	row("Start of a process that never uses the GPU", ours, plain, "ms", ours - plain,
	    "at most 1 more");
}

static size_t program_size(void)
{
	return gpu_size / 4 * 3;
}

static void await(const unsigned int *count, unsigned int least)
{
	while (load_acquire(count) < least)
		usleep(10000);
}

/* The wait for the stream follows the launch at once, so it ends with the first kernel. */
static void run_kernel(uint64_t ns)
{
	MUST(cuda_spin(NULL, ns));
	MUST(cuStreamSynchronize(NULL));
}

static void tenant(int index)
{
	CUdeviceptr ptr;

	use_gpu(0);
	MUST(cuda_load_kernels());
	ptr = allocate(program_size());
	/* The model's own write takes no simulated time. Nobody waits for the GPU meanwhile. */
	for (size_t done = 0; done < program_size(); done += FILL_STEP) {
		size_t size = min_size(FILL_STEP, program_size() - done);
		uint32_t *words = make_words(size, done + index, 0);

		MUST(model_cuda()->write(0, (void *)(ptr + done), words, size));
		free(words);
	}
	step(index);
	for (unsigned int turn = index; measures_switches && turn < WARM_UP_SWITCHES + SWITCHES;
	     turn += 2) {
		double began;

		await(&stage->cue, turn + 1);
		began = now();
		run_kernel(1);
		TIME_OF(index) = now() - began;
		step(index);
	}
	await(&stage->cue, END_CUE - 2 + index);
	for (; !has_cue(END_CUE); step(index))
		run_kernel(KERNEL_NS);
	verify(ptr, min_size(FILL_STEP, program_size()), index, 0);
}

/* With pinned memory and one copy, as fast as the link allows. */
static void upload_shortfall(int index)
{
	size_t size = 2 * program_size() - gpu_size;
	CUdeviceptr ptr;
	double began;
	void *host;

	use_gpu(0);
	ptr = allocate(size);
	MUST(cuMemHostAlloc(&host, size, 0));
	memset(host, 1, size);
	began = now();
	MUST(cuMemcpyAsync(ptr, (uintptr_t)host, size, NULL));
	MUST(cuStreamSynchronize(NULL));
	TIME_OF(index) = now() - began;
}

static void measure_switches(const pid_t *pids, double upload)
{
	double times[WARM_UP_SWITCHES + SWITCHES], ours, ram;

	for (unsigned int turn = 0; turn < ARRAY_SIZE(times); turn++) {
		usleep(500000);
		give_cue();
		await(&stage->steps[turn % 2], turn / 2 + 2);
		times[turn] = TIME_OF(turn % 2);
	}
	ours = median(times + WARM_UP_SWITCHES, SWITCHES);
	row("Simulated: a switch; the shortfall's upload", ours / slowdown / 1e6,
	    upload / slowdown / 1e6, "ms", ours / upload, "at most 1.15 times");
	ram = (double)(pool_of(pids[0]).ram_bytes + pool_of(pids[1]).ram_bytes) / MiB;
	row("RAM for backups; what the programs hold", ram, 2.0 * program_size() / MiB, "MiB",
	    ram * MiB / (2.0 * program_size()), "at most 1.05 times");
}

/* Returns when program 0 runs its first kernel after program 1 has had a turn. */
static void await_next_round(void)
{
	await(&stage->steps[1], steps_of(1) + 2);
	await(&stage->steps[0], steps_of(0) + 2);
}

struct tally {
	double time, steps[2];
};

static struct tally take_tally(void)
{
	return (struct tally){ now(), { steps_of(0), steps_of(1) } };
}

/* In kernels for each simulated second. */
static double rate_since(const struct tally *before, const struct tally *after, int index)
{
	return (after->steps[index] - before->steps[index]) / (after->time - before->time) * 1e9 *
	       slowdown;
}

static void measure_shares(void)
{
	struct tally before, after;
	double alone, rates[2];

	store_release(&stage->cue, END_CUE - 2);
	await(&stage->steps[0], steps_of(0) + 2);
	before = take_tally();
	await(&stage->steps[0], steps_of(0) + 200);
	after = take_tally();
	alone = rate_since(&before, &after, 0);

	give_cue();
	/* A slice follows from the last switch, and in the first round that makes a backup. */
	await_next_round();
	await_next_round();
	before = take_tally();
	await_next_round();
	after = take_tally();
	for (int i = 0; i < 2; i++)
		rates[i] = rate_since(&before, &after, i);
	row("Simulated: two busy programs; one alone", rates[0] + rates[1], alone, "1/s",
	    (rates[0] + rates[1]) / alone, "at least 0.85 times");
	row("Simulated: the slower of them; one alone", fmin(rates[0], rates[1]), alone, "1/s",
	    fmin(rates[0], rates[1]) / alone, "at least 0.4 times");
}

static void measure_turns(void)
{
	pid_t pids[2];

	if (measures_switches)
		MUST(program_wait(program_start(upload_shortfall, 2, NULL)));
	for (int i = 0; i < 2; i++) {
		pids[i] = program_start(tenant, i, NULL);
		await(&stage->steps[i], 1);
	}
	if (measures_switches)
		measure_switches(pids, TIME_OF(2));
	else
		measure_shares();
	store_release(&stage->cue, END_CUE);
	MUST(program_wait(pids[0]) || program_wait(pids[1]));
}

static void run_part(char *part, char *mib, double part_slowdown)
{
	char model[PATH_MAX + 16], berth[PATH_MAX + 16], vram[32], slow[32], timed[48];
	char *argv[] = { model, "--vram",  vram, "--set", timed, "h100x1", "--", berth,
			 "run", "--share", "--", self,	  mib,	 slow,	   part, NULL };
	pid_t pid;

	snprintf(model, sizeof(model), "%s/berth-model", build);
	snprintf(berth, sizeof(berth), "%s/berth", build);
	snprintf(vram, sizeof(vram), "%zu", gpu_size);
	snprintf(slow, sizeof(slow), "%.0f", part_slowdown);
	snprintf(timed, sizeof(timed), "timed=%s", slow);
	MUST(posix_spawn(&pid, model, NULL, NULL, argv, environ));
	MUST(program_wait(pid));
}

int main(int argc, char **argv)
{
	char *mib = argc > 1 ? argv[1] : "2048", *slow = argc > 2 ? argv[2] : "500";

	gpu_size = strtoul(mib, NULL, 10) * MiB;
	slowdown = (double)strtoul(slow, NULL, 10);
	if (gpu_size < 64 * MiB || gpu_size % (8 * MiB) || !slowdown) {
		fputs(usage, stderr);
		return 2;
	}
	require(realpath("/proc/self/exe", self) && realpath(self, build), "finding the build");
	dirname(dirname(dirname(build)));
	stage_open();
	if (argc > 3 && !strcmp(argv[3], "calls")) {
		MUST(program_wait(program_start(measure_calls, 0, NULL)));
	} else if (argc > 3) {
		measures_switches = !strcmp(argv[3], "switches");
		measure_turns();
	} else {
		printf("berth run --share, on a model of an H100 with %s MiB.\n%-46s %9s %9s\n",
		       mib, "", "shared", "baseline");
		measure_starts();
		run_part("calls", mib, 1);
		run_part("switches", mib, slowdown);
		/* A slice is ten switches long, whether or not the host's own time shows in those. */
		run_part("shares", mib, ceil(slowdown / 20));
	}
	stage_close();
	return 0;
}
