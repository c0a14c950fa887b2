/* SPDX-License-Identifier: MIT */
#ifndef MODELS_LAUNCHER_LAUNCHER_H
#define MODELS_LAUNCHER_LAUNCHER_H

#include <stdio.h>

#include "models/common/state.h"

#define EXIT_USAGE 2

/* Puts the model and its options in the environment. */
int export_model(const struct model_family *family);
/* Returns the command's exit status, as a shell would give it. */
int run_command(char **command);

int write_report(FILE *file, int status);
/* Tells of leaks on stderr. True if there were any. */
bool report_leaks(void);

#endif
