// SPDX-License-Identifier: MIT
/* hold MIB [keep]: maps that much of the first GPU's VRAM and, unless told to keep it, frees it. */
#include <stdio.h>
#include <string.h>

#include "selftests/kfd-model/raw.h"

int main(int argc, char **argv)
{
	struct gpu *gpu = raw.gpus;
	struct bo bo;
	int ret;

	if (argc < 2)
		return 2;
	ret = raw_connect() ?: acquire(gpu);
	ret = ret ?: bo_new(gpu, strtoul(argv[1], NULL, 10) * MiB, VRAM, &bo);
	if (!ret && argc < 3)
		ret = bo_unmap(&bo, gpu) ?: bo_free(&bo);
	if (ret)
		fprintf(stderr, "hold: %s\n", strerror(-ret));
	return !!ret;
}
