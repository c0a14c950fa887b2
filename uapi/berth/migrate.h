/* SPDX-License-Identifier: MIT */
/* Moving memory to another node at the same address. Part of <berth.h>. */
#ifndef BERTH_MIGRATE_H
#define BERTH_MIGRATE_H

#include <berth.h>

#ifdef __cplusplus
extern "C" {
#endif

enum berth_advice {
	BERTH_ADVICE_NONE,	  /* undo the three below */
	BERTH_ADVICE_PREFERRED,	  /* keep the pages on the node */
	BERTH_ADVICE_ACCESSED_BY, /* let the node use them where they are */
	BERTH_ADVICE_READ_MOSTLY, /* copies on several nodes are fine */
};

#ifdef __cplusplus
}
#endif

#endif
