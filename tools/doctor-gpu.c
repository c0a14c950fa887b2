// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "tools/doctor.h"

static const struct vendor {
	enum berth_node_kind kind;
	const char *check;
	const char *device; /* is there once the kernel's driver is */
	const char *remedy;
	const char *upgrade;
} vendors[] = {
	{ BERTH_KIND_AMD, "amd", "/dev/kfd",
	  "join the groups that own /dev/kfd and /dev/dri/renderD*; in a container pass --device /dev/kfd --device /dev/dri; check ROCR_VISIBLE_DEVICES",
	  "boot a newer kernel" },
	{ BERTH_KIND_CUDA, "cuda", "/dev/nvidiactl",
	  "see that nvidia-smi works; in a container pass --gpus all; check CUDA_VISIBLE_DEVICES",
	  "upgrade the NVIDIA driver" },
};

/* No GPU of the kind is listed. Opening one tells why. */
static void explain_absence(struct doctor *doctor, const struct vendor *vendor)
{
	int ret = berth_node_available(BERTH_NODE(vendor->kind, 0), NULL, NULL);
	bool absent = ret == -ENODEV && access(vendor->device, F_OK);

	finding(doctor, vendor->check, absent ? VERDICT_ABSENT : VERDICT_PROBLEM,
		absent ? NULL : vendor->remedy, "%s",
		ret ? berth_last_error() : "the driver starts, but lists no GPU");
}

static void report_working(struct doctor *doctor, const struct vendor *vendor, const bool *working,
			   uint64_t common_caps)
{
	char *list = machine_node_list(&doctor->machine, working);

	if (*list)
		finding(doctor, vendor->check, VERDICT_OK, NULL,
			"%s: allocated, written and read back", list);
	if (!(common_caps & BERTH_CAP_EXPORT))
		finding(doctor, vendor->check, VERDICT_WARNING, vendor->upgrade,
			"this driver cannot share GPU memory with other processes");
	free(list);
}

static void check_vendor(struct doctor *doctor, const struct vendor *vendor)
{
	const struct machine *machine = &doctor->machine;
	bool *working = must_have(calloc(machine->count + 1, sizeof(*working)));
	uint64_t common_caps = UINT64_MAX;
	char last_cause[KiB] = "";
	size_t listed = 0;

	for (size_t i = 0; i < machine->count; i++) {
		struct berth_pool_opts opts = { .node = machine->nodes[i].node };
		uint64_t caps = UINT64_MAX;
		const char *cause;

		if (BERTH_NODE_KIND(opts.node) != (int)vendor->kind)
			continue;
		listed++;
		cause = try_pool(&opts, false, &caps);
		working[i] = !cause;
		common_caps &= caps;
		/* A driver that does not start fails every GPU in the same words. */
		if (cause && strcmp(cause, last_cause)) {
			finding(doctor, vendor->check, VERDICT_PROBLEM, vendor->remedy, "%s",
				cause);
			snprintf(last_cause, sizeof(last_cause), "%s", cause);
		}
	}
	if (listed)
		report_working(doctor, vendor, working, common_caps);
	else
		explain_absence(doctor, vendor);
	free(working);
}

void check_gpus(struct doctor *doctor)
{
	for (size_t i = 0; i < ARRAY_SIZE(vendors); i++)
		check_vendor(doctor, &vendors[i]);
}
