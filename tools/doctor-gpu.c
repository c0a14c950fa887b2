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
	const char *remedy;
	const char *upgrade;
} vendors[] = {
	{ BERTH_KIND_AMD, "/dev/kfd",
	  "join the groups that own /dev/kfd and /dev/dri/renderD*; in a container pass --device /dev/kfd --device /dev/dri; check ROCR_VISIBLE_DEVICES",
	  "boot a newer kernel" },
	{ BERTH_KIND_CUDA, "/dev/nvidiactl",
	  "see that nvidia-smi works; in a container pass --gpus all; check CUDA_VISIBLE_DEVICES",
	  "upgrade the NVIDIA driver" },
};

/* No GPU of the kind is listed. Opening one tells why. */
static void explain_absence(struct doctor *doctor, const struct gpu_advice *vendor)
{
	int ret = berth_node_available(BERTH_NODE(vendor->kind, 0), NULL, NULL);
	bool absent = ret == -ENODEV && (!vendor->device || access(vendor->device, F_OK));

	finding(doctor, kind_label(vendor->kind).s, absent ? VERDICT_ABSENT : VERDICT_PROBLEM,
		absent ? NULL : vendor->remedy, "%s",
		ret ? berth_last_error() : "the driver starts, but lists no GPU");
}

/* What became of one vendor's GPUs. The arrays follow the machine's nodes. */
struct outcome {
	bool *working;
	bool cannot_share;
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
		finding(doctor, kind_label(vendor->kind).s, VERDICT_PROBLEM, vendor->remedy,
			"%s: %s", list, outcome->cause);
	memset(outcome->failing, 0, doctor->machine.count * sizeof(*outcome->failing));
	free(list);
}

static void report_working(struct doctor *doctor, const struct gpu_advice *vendor,
			   const struct outcome *outcome)
{
	char *list = machine_node_list(&doctor->machine, outcome->working);

	if (*list)
		finding(doctor, kind_label(vendor->kind).s, VERDICT_OK, NULL,
			"%s: allocated, written and read back", list);
	if (outcome->cannot_share)
		finding(doctor, kind_label(vendor->kind).s, VERDICT_WARNING, vendor->upgrade,
			"this driver cannot share GPU memory with other processes");
	free(list);
}

static bool can_share(int node)
{
	struct berth_pool_opts opts = { .node = node, .flags = BERTH_POOL_EXPORTABLE };
	struct trial trial;

	return !try_pool(&opts, false, &trial) && trial.caps & BERTH_CAP_EXPORT;
}

static void try_gpu(struct doctor *doctor, const struct gpu_advice *vendor, size_t index,
		    struct outcome *outcome)
{
	struct berth_pool_opts opts = { .node = doctor->machine.nodes[index].node };
	struct trial trial;
	const char *cause = try_pool(&opts, false, &trial);

	if (!cause) {
		outcome->working[index] = true;
		outcome->cannot_share |= !can_share(opts.node);
		return;
	}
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
