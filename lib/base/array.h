/* SPDX-License-Identifier: MIT */
/* Arrays that grow. */
#ifndef LIB_BASE_ARRAY_H
#define LIB_BASE_ARRAY_H

#include <stdlib.h>

#include "lib/base/compiler.h"

/* Makes sure that @items, which has @count entries, has @capacity for one more. False: no memory. */
#define array_reserve(items, count, capacity)                                           \
	({                                                                              \
		size_t _wanted = max_size(4, 2 * (size_t)(count));                      \
		void *_larger = (count) < (capacity) ?                                  \
					NULL :                                          \
					reallocarray(items, _wanted, sizeof(*(items))); \
		if (_larger) {                                                          \
			(items) = _larger;                                              \
			(capacity) = _wanted;                                           \
		}                                                                       \
		(count) < (capacity);                                                   \
	})

#endif
