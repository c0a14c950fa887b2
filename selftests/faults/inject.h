/* SPDX-License-Identifier: MIT */
/* Fails the nth call of one sort that the library makes. */
#ifndef SELFTESTS_FAULTS_INJECT_H
#define SELFTESTS_FAULTS_INJECT_H

#include "models/control.h"

enum fault {
	FAULT_METADATA, /* malloc() and its relatives */
	FAULT_SYSTEM,
	FAULT_DRIVER,
	NR_FAULTS,
};

/* Once in a process. With @onward, all later calls fail too. @model is for FAULT_DRIVER. */
void inject_plan(enum fault fault, uint64_t nth, bool onward, const struct model_control *model);
/* Only calls between these two are counted, or failed. */
void inject_resume(void);
void inject_pause(void);
/* Paused: no call fails from now on. */
void inject_end(void);
/* Paused: the name of the first call that was failed, or NULL. */
const char *inject_first(void);

#endif
