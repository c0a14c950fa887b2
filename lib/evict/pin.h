/* SPDX-License-Identifier: MIT */
#ifndef LIB_EVICT_PIN_H
#define LIB_EVICT_PIN_H

#include "lib/evict/operation.h"

/* Locked: restores and pins the pool, without waiting for room. @survey may be NULL. */
int pin_now(struct pool *pool, struct room_survey *survey);

#endif
