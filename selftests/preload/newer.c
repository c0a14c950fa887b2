// SPDX-License-Identifier: MIT
/* What a driver of the future adds. It takes more arguments than there are registers for. */
#include "selftests/preload/newer.h"

ALL_CALLS(CALL_PROTOTYPE)

CUresult cuFillSum(int a, float b, int c, int d, double e, int f, int g, int h, int i, int j,
		   CUdeviceptr ptr, size_t size)
{
	return cuMemsetD8Async(ptr, a + (int)b + c + d + (int)e + f + g + h + i + j, size, NULL);
}

CUresult cuDoNothing(void)
{
	return CUDA_SUCCESS;
}
