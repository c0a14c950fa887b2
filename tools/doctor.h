/* SPDX-License-Identifier: MIT */
/* berth doctor tries things, since a setting that reads well can still be refused. */
#ifndef TOOLS_DOCTOR_H
#define TOOLS_DOCTOR_H

#include "tools/machine.h"

enum verdict {
	VERDICT_OK,
	VERDICT_ABSENT,	 /* not on this machine, and nothing is amiss */
	VERDICT_WARNING, /* Berth works, with less */
	VERDICT_PROBLEM, /* something that the machine has cannot be used */
	VERDICT_COUNT,
};

struct doctor {
	struct machine_view machine;
	const char *spill_dir;
	struct json_object *checks; /* NULL: print each finding */
	size_t counts[VERDICT_COUNT];
};

/* A warning and a problem come with a @remedy. */
__printf(5, 6) void finding(struct doctor *doctor, const char *check, enum verdict verdict,
			    const char *remedy, const char *fmt, ...);

#define NO_SLEEP (-1)

struct trial {
	uint64_t caps; /* BERTH_CAP_* */
	uint64_t io;   /* BERTH_IO_*, of its spill */
};

/*
 * Makes a pool of @opts, writes a block and reads it back. Unless @tier is NO_SLEEP,
 * the pool sleeps there in between, if it can. NULL, or the cause of the failure, good until the next call.
 */
const char *try_pool(struct berth_pool_opts *opts, int tier, struct trial *trial);

void check_host(struct doctor *doctor);
void check_gpus(struct doctor *doctor);
void check_spill(struct doctor *doctor);

#endif
