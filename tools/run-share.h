/* SPDX-License-Identifier: MIT */
/* berth run --share: the environment that makes a command and its children take turns. */
#ifndef TOOLS_RUN_SHARE_H
#define TOOLS_RUN_SHARE_H

/* Zero means the default. */
struct share_args {
	int slice_ms, idle_ms, priority;
};

/* These report, and return 0 or an exit code. */
int share_parse_seconds(const char *option, const char *text, int *ms);
int share_parse_priority(const char *text, int *priority);
int share_prepare(const struct share_args *args);

const char *share_default_group(void);

#endif
