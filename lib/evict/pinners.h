/* SPDX-License-Identifier: MIT */
/* Counting a pool's pins, and remembering which thread took them. Any thread may end one. */
#ifndef LIB_EVICT_PINNERS_H
#define LIB_EVICT_PINNERS_H

#include "lib/pool/pool.h"

/* Both need the pool's lock. */
void add_pin(struct pool *pool);
void drop_pin(struct pool *pool);

/* Unlocked: whether this thread holds any pin. *@bytes gets its share of those under @key. */
bool thread_holds_pins(struct budget_key key, uint64_t *bytes);
/* The same under a pool's lock, where it cannot see that another thread has ended them. */
bool thread_may_hold_pins(void);

#endif
