/* SPDX-License-Identifier: MIT */
/* "berth run --near rank": from a launcher's local rank to the node that the rank will use. */
#ifndef TOOLS_RANK_H
#define TOOLS_RANK_H

#include "tools/cli.h"

/* Both return 0 or an exit code. A @kind of 0 stands for whichever GPUs there are. */

/* Reads "rank", or "rank:" and the prefix of a kind's node names. */
int rank_parse_kind(const char *text, int *kind);
/* Where no GPU is visible, the ranks take NUMA nodes, unless @strict. */
int rank_find_node(int kind, bool strict, int *node);

#endif
