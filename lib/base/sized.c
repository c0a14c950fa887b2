// SPDX-License-Identifier: MIT
#include <string.h>

#include "lib/base/error.h"
#include "lib/base/sized.h"

/* No struct will grow this far, so a larger @sz was never set. */
#define SIZED_MAX 4096

static size_t size_of(const void *theirs)
{
	return *(const size_t *)theirs;
}

int sized_check_out(const void *theirs, const char *name)
{
	if (!theirs)
		return fail(-EINVAL, "%s is NULL; pass a struct with its sz set", name);
	if (size_of(theirs) < sizeof(size_t) || size_of(theirs) > SIZED_MAX)
		return fail(size_of(theirs) > SIZED_MAX ? -E2BIG : -EINVAL,
			    "%s->sz is %zu; set it to the size of the struct", name,
			    size_of(theirs));
	return 0;
}

int sized_copy_in(void *ours, size_t size, const void *theirs, const char *name)
{
	const unsigned char *bytes = theirs;
	int ret;

	memset(ours, 0, size);
	if (!theirs)
		return 0;
	ret = sized_check_out(theirs, name);
	if (ret)
		return ret;
	for (size_t i = size; i < size_of(theirs); i++)
		if (bytes[i])
			return fail(
				-E2BIG,
				"%s sets byte %zu, but this library knows %zu; zero the newer fields or upgrade Berth",
				name, i, size);
	memcpy(ours, theirs, min_size(size, size_of(theirs)));
	return 0;
}

int sized_copy_out(void *theirs, const void *ours, size_t size, const char *name)
{
	int ret = sized_check_out(theirs, name);
	size_t known;

	if (ret)
		return ret;
	known = min_size(size, size_of(theirs));
	memcpy((char *)theirs + sizeof(size_t), (const char *)ours + sizeof(size_t),
	       known - sizeof(size_t));
	memset((char *)theirs + known, 0, size_of(theirs) - known);
	return 0;
}
