/* SPDX-License-Identifier: MIT */
/* What waiting for room needs of pins. Neither call may hold a lock. */
#ifndef LIB_EVICT_PIN_H
#define LIB_EVICT_PIN_H

#include "lib/budget/budget.h"

/* The work of berth_pool_pin(). */
int pin_now(struct berth_pool *handle);
/* Whether this thread holds any pin. *@bytes gets its share of what is pinned under @key. */
bool thread_holds_pins(struct budget_key key, uint64_t *bytes);

#endif
