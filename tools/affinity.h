/* SPDX-License-Identifier: MIT */
/* The CPUs of "berth run". Functions that return an int give 0 or an exit code. */
#ifndef TOOLS_AFFINITY_H
#define TOOLS_AFFINITY_H

#include "tools/cli.h"

/* Notes the CPUs that the launcher gave this process. It comes before the other calls. */
void affinity_remember(void);

/* Runs on the CPUs of @nodes, or of all nodes if it is NULL: on the launcher's, if any are there. */
int affinity_set_nodes(const int *nodes, size_t count);
/* Runs on the CPUs of a list in numactl's form. */
int affinity_set_list(const char *list);

/* Warns, or fails if @strict, where the process is now on CPUs that the launcher did not give it. */
int affinity_check(bool strict);

#endif
