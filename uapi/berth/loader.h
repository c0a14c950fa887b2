/* SPDX-License-Identifier: MIT */
/* What a code-object loader needs from memory: ISA names, segments, images and samplers. */
#ifndef BERTH_LOADER_H
#define BERTH_LOADER_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

enum berth_isa_feature {
	BERTH_ISA_ABSENT, /* the processor does not have it */
	BERTH_ISA_ANY,	  /* the code runs with it on or off */
	BERTH_ISA_OFF,
	BERTH_ISA_ON,
};

#define BERTH_ISA_GENERIC (1ULL << 0) /* it stands for a family of processors */

struct berth_isa {
	size_t sz;
	char processor[32]; /* "gfx90a", "gfx11-generic" */
	uint64_t flags;	    /* BERTH_ISA_GENERIC */
	enum berth_isa_feature sramecc;
	enum berth_isa_feature xnack;
};

/* From a name such as "amdgcn-amd-amdhsa--gfx90a:xnack-". Starts no driver. */
BERTH_API int berth_isa_parse(const char *name, struct berth_isa *isa);

#ifdef __cplusplus
}
#endif

#endif
