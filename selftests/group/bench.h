/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_GROUP_BENCH_H
#define SELFTESTS_GROUP_BENCH_H

#include "selftests/evict/sleep-bench/bench.h"

/* From bench-switches.c: how often and how much pools move, in a process that is in no group. */
void bench_switches(void);

#endif
