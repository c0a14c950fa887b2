// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tools/doctor.h"
#include "tools/number.h"

/* What is known of the drivers of some kinds of node. Any other kind is tried all the same. */
static const struct gpu_advice {
	int kind;
	const char *device; /* It is there once the kernel's driver is. May be NULL. */
	const char *remedy; /* For a fault that names none of its own. */
	const char *upgrade;
} vendors[] = {
	{ BERTH_KIND_AMD, "/dev/kfd",
	  "join the groups that own /dev/kfd and /dev/dri/renderD*; in a container pass --device /dev/kfd --device /dev/dri; check ROCR_VISIBLE_DEVICES",
	  "boot a newer kernel" },
	{ BERTH_KIND_CUDA, "/dev/nvidiactl",
	  "see that nvidia-smi works; in a container pass --gpus all; check CUDA_VISIBLE_DEVICES",
	  "upgrade the NVIDIA driver" },
};

/* Faults for which an operator can do more than the library's message tells a programmer. */
static const struct {
	const char *words; /* In that message. The numbers are CUDA's error codes. */
	const char *remedy;
} known_faults[] = {
	{ "(802)",
	  "start nvidia-fabricmanager, of the driver's version, and wait until it is ready" },
	{ "(803)",
	  "libcuda and the kernel module differ in version: reboot after a driver update; in a container, use the host's libcuda" },
	{ "(804)",
	  "this GPU cannot use the forward-compatible libcuda: take cuda-compat out of the library path" },
	{ "(999)",
	  "look for NVRM or Xid lines in dmesg, and reload the nvidia_uvm module or reboot" },
	{ "OUT_OF_MEMORY", "stop a program that holds the GPU's memory" },
	{ "timed out",
	  "look for a GPU fault or reset in dmesg, and reset the GPU; if it is only slow, raise BERTH_KFD_TIMEOUT_MS" },
};

/* Reports the library's @message, which has the form "CAUSE; REMEDY", about @nodes or NULL. */
static void report_problem(struct doctor *doctor, const struct gpu_advice *vendor,
			   const char *nodes, const char *message)
{
	const char *end = strstr(message, "; ") ?: message + strlen(message);
	const char *remedy = *end ? end + strlen("; ") : vendor->remedy;

	for (size_t i = 0; i < ARRAY_SIZE(known_faults); i++) {
		if (strstr(message, known_faults[i].words))
			remedy = known_faults[i].remedy;
	}
	finding(doctor, kind_label(vendor->kind).s, VERDICT_PROBLEM, remedy, "%s%s%.*s",
		nodes ?: "", nodes ? ": " : "", (int)(end - message), message);
}

/* Skips the name of @node, with which the library begins some messages. */
static const char *without_node(const char *message, int node)
{
	struct label prefix = format_label("%s: ", node_label(node).s);

	return strncmp(message, prefix.s, strlen(prefix.s)) ? message : message + strlen(prefix.s);
}

/* A library without a GPU behind it is no fault: it says NO_DEVICE, or is the toolkit's stub. */
static bool fails_to_start(const char *message)
{
	return strstr(message, "cannot start the driver") && !strstr(message, "NO_DEVICE") &&
	       !strstr(message, "stub library");
}

/* No GPU of the kind is listed. Opening one tells why. */
static void explain_absence(struct doctor *doctor, const struct gpu_advice *vendor)
{
	int node = BERTH_NODE(vendor->kind, 0), ret = berth_node_available(node, NULL, NULL);
	const char *message = ret ? berth_last_error() : "the driver starts, but lists no GPU";

	if (ret == -ENODEV && !fails_to_start(message) &&
	    (!vendor->device || access(vendor->device, F_OK)))
		finding(doctor, kind_label(vendor->kind).s, VERDICT_ABSENT, NULL, "%s", message);
	else
		report_problem(doctor, vendor, NULL, without_node(message, node));
}

/* What became of one vendor's GPUs. The arrays follow the machine's nodes. */
struct outcome {
	bool *working;
	bool cannot_sleep, cannot_share;
	bool *failing; /* those not yet reported, which fail like @cause */
	char cause[KiB];
};

/* One fault, such as a missing group, fails each GPU in the same words but for its numbers. */
static bool fail_alike(const char *a, const char *b)
{
	for (;; a++, b++) {
		a += strspn(a, DIGITS);
		b += strspn(b, DIGITS);
		if (*a != *b || !*a)
			return *a == *b;
	}
}

static void report_failing(struct doctor *doctor, const struct gpu_advice *vendor,
			   struct outcome *outcome)
{
	char *list = machine_node_list(&doctor->machine, outcome->failing);

	if (*list)
		report_problem(doctor, vendor, list, outcome->cause);
	memset(outcome->failing, 0, doctor->machine.count * sizeof(*outcome->failing));
	free(list);
}

static void report_working(struct doctor *doctor, const struct gpu_advice *vendor,
			   const struct outcome *outcome)
{
	char *list = machine_node_list(&doctor->machine, outcome->working);

	if (*list)
		finding(doctor, kind_label(vendor->kind).s, VERDICT_OK, NULL,
			"%s: allocated, written, %sand read back", list,
			outcome->cannot_sleep ? "" : "put to sleep, woken ");
	if (outcome->cannot_sleep)
		finding(doctor, kind_label(vendor->kind).s, VERDICT_WARNING, vendor->upgrade,
			"with this driver a GPU's memory cannot sleep");
	if (outcome->cannot_share)
		finding(doctor, kind_label(vendor->kind).s, VERDICT_WARNING, vendor->upgrade,
			"this driver cannot share GPU memory with other processes");
	free(list);
}

static bool can_share(int node)
{
	struct berth_pool_opts opts = { .node = node, .flags = BERTH_POOL_EXPORTABLE };
	struct trial trial;

	return !try_pool(&opts, NO_SLEEP, &trial) && trial.caps & BERTH_CAP_EXPORT;
}

static void try_gpu(struct doctor *doctor, const struct gpu_advice *vendor, size_t index,
		    struct outcome *outcome)
{
	struct berth_pool_opts opts = { .node = doctor->machine.nodes[index].node };
	struct trial trial;
	const char *cause = try_pool(&opts, BERTH_TIER_AUTO, &trial);

	if (!cause) {
		outcome->working[index] = true;
		outcome->cannot_sleep |= !(trial.caps & BERTH_CAP_EVICT);
		outcome->cannot_share |= !can_share(opts.node);
		return;
	}
	cause = without_node(cause, opts.node);
	if (!fail_alike(cause, outcome->cause)) {
		report_failing(doctor, vendor, outcome);
		snprintf(outcome->cause, sizeof(outcome->cause), "%s", cause);
	}
	outcome->failing[index] = true;
}

static void check_vendor(struct doctor *doctor, const struct gpu_advice *vendor)
{
	const struct machine_view *machine = &doctor->machine;
	struct outcome outcome = { .working = machine_new_marks(machine),
				   .failing = machine_new_marks(machine) };
	bool listed = false;

	for (size_t i = 0; i < machine->count; i++) {
		if (BERTH_NODE_KIND(machine->nodes[i].node) != vendor->kind)
			continue;
		listed = true;
		try_gpu(doctor, vendor, i, &outcome);
	}
	report_failing(doctor, vendor, &outcome);
	report_working(doctor, vendor, &outcome);
	if (!listed)
		explain_absence(doctor, vendor);
	free(outcome.working);
	free(outcome.failing);
}

static struct gpu_advice advice_for(int kind)
{
	for (size_t i = 0; i < ARRAY_SIZE(vendors); i++) {
		if (vendors[i].kind == kind)
			return vendors[i];
	}
	return (struct gpu_advice){ kind, NULL,
				    "check that its driver is loaded, and open to this user",
				    "upgrade its driver" };
}

void check_gpus(struct doctor *doctor)
{
	for (int kind = BERTH_KIND_CPU; kind_exists(kind); kind++) {
		struct gpu_advice vendor = advice_for(kind);

		/* HIP's nodes depend on the runtime that a program loads. */
		if (kind != BERTH_KIND_CPU && kind != BERTH_KIND_HIP)
			check_vendor(doctor, &vendor);
	}
}
