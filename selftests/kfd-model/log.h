/* SPDX-License-Identifier: MIT */
/* What the KFD model logs while a test watches. On hardware it stays empty. */
#ifndef SELFTESTS_KFD_MODEL_LOG_H
#define SELFTESTS_KFD_MODEL_LOG_H

/* Forgets what came before. */
void log_start(void);
/* The lines since log_start(). They last until the next call. */
const char *log_text(void);
/* The first line from @text on that begins with @prefix, less the prefix; or NULL. */
const char *log_find(const char *text, const char *prefix);

#endif
