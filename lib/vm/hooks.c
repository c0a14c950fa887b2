// SPDX-License-Identifier: MIT
/* With no explicit mappings yet, whatever is not in a pool is plain host memory. */
#include "lib/hooks.h"

int vm_locate(struct place *place, bool write)
{
	return 0;
}
void vm_unlocate(const struct place *place)
{
}
